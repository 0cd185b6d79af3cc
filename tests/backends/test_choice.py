import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, harmonic, run_python, sign_problem

import mcjax
from mcjax import backends
from mcjax.backends.fused import cpu
from mcjax.engine import Simulation

SORTS = {"x0": np.ones(3), "loss": lambda x, z: jnp.sort(x)[0] ** 2, "gap": jnp.sum}


def run(problem=None, a=2.0, **options):
    options = {"key": KEY, "runs": 1000, "steps": 5000, "record": [1]} | options
    return mcjax.simulate(problem or sign_problem(), harmonic(a), **options)


def test_auto_says_what_it_chose_and_why():
    def chosen(result):
        return f"{result.backend}: {result.backend_reason}"

    assert chosen(run()).startswith("fused: the step fuses")
    assert chosen(run(steps=10)).startswith("fused: the step fuses")
    in_jit = jax.jit(lambda: run(steps=10))()
    assert chosen(in_jit) == "scan: the job is too short to repay compiling"
    assert chosen(run(sign_problem(**SORTS))).startswith("scan: the step uses the primitive 'sort'")


def test_auto_fuses_under_jit_and_vmap_and_leaves_derivatives_to_scan():
    def last_gap(a, **options):
        return run(a=a, runs=100, steps=2000, record=[2000], **options)["gap"].mean()

    assert jax.jit(run)().backend == "fused"
    sizes = jnp.array([2.0, 3.0])
    for transformed in (jax.jit(jax.vmap(last_gap)), jax.jit(lambda sizes: last_gap(sizes[0]))):
        assert f"python_{jax.default_backend()}_callback" in transformed.lower(sizes).as_text()
    expected = [last_gap(a, backend="scan") for a in sizes]
    np.testing.assert_allclose(jax.vmap(last_gap)(sizes), expected, rtol=1e-10)
    slope = (last_gap(2 + 1e-6) - last_gap(2 - 1e-6)) / 2e-6
    assert jax.grad(jax.jit(last_gap))(2.0) == pytest.approx(slope, rel=1e-6)


def test_an_export_of_auto_runs_without_this_process():
    early = run(steps=10)
    gaps = jax.jit(lambda a: run(a=a, record=[1, 5000], resume=early)["gap"])
    exported = jax.export.export(gaps)(2.0)
    assert "python_cpu_callback" not in exported.mlir_module()
    np.testing.assert_allclose(exported.call(2.0), gaps(2.0), rtol=1e-10)
    assert np.isinf(exported.call(3.0)[:, -1]).all()  # it is another problem


def test_explain_names_the_line_that_prevents_fusing():
    def loss(x, z):
        ordered = jnp.sort(x)
        return ordered[0] ** 2

    plan = mcjax.explain(sign_problem(**SORTS | {"loss": loss}), harmonic())
    assert (plan.fuses, plan.assembly) == (False, None)
    assert "'sort'" in plan.reason
    assert plan.reason.endswith(f"{__file__}:{loss.__code__.co_firstlineno + 1}")


def test_explain_counts_the_gap_only_with_envelopes():
    problem = sign_problem(x0=np.ones(3), loss=lambda x, z: x @ x, gap=lambda x: jnp.sort(x)[0])
    plan = mcjax.explain(problem, harmonic())
    assert plan.fuses
    assert "kernel:" in plan.assembly
    assert not mcjax.explain(problem, harmonic(), envelopes={"one": lambda k: 1}).fuses


def long_loss(x, z):
    for _ in range(30):
        x = jnp.tanh(x)
    return x @ x


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SORTS, "the primitive 'sort'"),
        (
            {"x0": np.ones(30), "loss": long_loss, "gap": jnp.sum},
            "size exceeds 30,000",
        ),
        ({"loss": lambda x, z: x.astype("float16") ** 2}, "the type float16"),
    ],
)
def test_an_impossible_request_names_the_obstacle(options, message):
    with pytest.raises(mcjax.InputError, match=message):
        run(sign_problem(**options), steps=2 * 10**9, backend="fused")


def test_differentiation_says_to_use_scan():
    def objective(a):
        return run(a=a, steps=10, backend="fused")["gap"].mean()

    for derivative in (jax.grad(objective), jax.grad(jax.jit(objective))):
        with pytest.raises(mcjax.InputError, match='Use backend="scan"'):
            derivative(2.0)


def test_the_back_ends_agree_on_an_index_beyond_int32_under_jit():
    def loss(x, z):
        index = jnp.asarray(z > 0, "uint64") + 2**32
        return (x - jnp.take(jnp.array([3.0, 4.0]), index, fill_value=5)) ** 2 / 2

    def gaps(backend):
        return run(sign_problem(loss=loss), runs=5, steps=3, backend=backend)["gap"]

    np.testing.assert_allclose(jax.jit(gaps, static_argnums=0)("fused"), gaps("scan"), rtol=1e-12)


def test_a_sweep_reuses_one_kernel():
    def kernel(problem, a):
        return cpu.kernel(Simulation(problem, harmonic(a), KEY, None).program)

    assert kernel(sign_problem(flip=0.3), 0.5) is kernel(sign_problem(), 2.0)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert backends.cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_scan_works_without_llvmlite():
    output = run_python("""
        import sys
        sys.modules["llvmlite"] = None
        import mcjax
        from support import KEY, harmonic, sign_problem
        result = mcjax.simulate(sign_problem(), harmonic(), key=KEY, runs=1000, steps=5000)
        print(result.backend, result.backend_reason)
    """)
    assert output.startswith("scan the step needs llvmlite")


def test_auto_fuses_a_step_that_is_mostly_normal_draws():
    def grad(x, z, key):
        return x - jax.random.normal(key, x.shape)

    problem = sign_problem(x0=np.zeros(8), loss=None, grad=grad, gap=lambda x: x @ x)
    simulation = Simulation(problem, harmonic(), KEY, None)
    assert simulation.choose("auto", runs=10**5, steps=10**5, threads=1).name == "fused"


def chosen_for(loss, x0, runs, steps):
    problem = sign_problem(x0=x0, loss=loss, gap=jnp.sum)
    choice = Simulation(problem, harmonic(), KEY, None).choose("auto", runs, steps, threads=1)
    return f"{choice.name}: {choice.reason}"


def test_auto_fuses_a_runs_own_matrices_even_in_a_job_of_few_steps():
    def loss(x, z):
        return jnp.sum(jnp.tanh(x @ x) * z.astype(float))

    assert chosen_for(loss, np.eye(60), runs=100, steps=500).startswith("fused")


def test_a_short_job_takes_scan_if_its_kernel_would_compile_for_longer():
    def loss(x, z):
        return jnp.sum(jnp.tanh(jnp.tanh(x @ x) @ x))

    assert chosen_for(loss, np.eye(8), runs=10, steps=5).startswith("scan: the job is too short")
    assert chosen_for(loss, np.eye(8), runs=1000, steps=10**5).startswith("fused")


def test_runs_that_the_kernel_takes_at_once_are_not_shared_among_threads():
    simulation = Simulation(sign_problem(), harmonic(), KEY, None)
    lanes = cpu.kernel(simulation.program).lanes
    for runs, workers in [(lanes, 1), (lanes + 1, 2), (100 * lanes, 4)]:
        assert simulation.choose("fused", runs, 10, threads=4).executable.workers == workers


def test_auto_leaves_a_large_shared_matrix_to_xla():
    matrix = np.eye(500)
    chosen = chosen_for(lambda x, z: x @ (matrix @ x), np.ones(500), runs=1000, steps=1000)
    assert chosen == "scan: XLA takes this step faster"
