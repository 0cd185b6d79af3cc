"""`simulate` through the real launch code, against a stand-in for the driver."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stand_in
from support import KEY, harmonic, run_python, sign_problem

import mcjax
from mcjax import backends
from mcjax.backends.fused import _functions, cuda_driver, cuda_kernel

RUNS = 1001
TRIAL_LAUNCHES = 2


def run(problem=None, a=2.0, **options):
    defaults = {"runs": RUNS, "steps": 300, "record": [7, 300], "envelopes": {"e": lambda k: 1 / k}}
    return mcjax.simulate(problem or sign_problem(), harmonic(a), key=KEY, **defaults | options)


def assert_agree(ours, theirs):
    np.testing.assert_allclose(ours["gap"], theirs["gap"], rtol=1e-9, atol=1e-20)
    np.testing.assert_allclose(ours.sup("e"), theirs.sup("e"), rtol=1e-9)
    np.testing.assert_array_equal(ours.final.z, theirs.final.z)


@pytest.fixture(scope="module")
def on_the_cpu():
    with jax.enable_x64(True):
        return run(backend="fused")


def test_auto_launches_a_grid_with_a_ragged_last_block(on_the_cpu, driver):
    result = run()
    assert result.backend == "fused"
    assert_agree(result, on_the_cpu)
    assert {launch[1:] for launch in driver.launches[TRIAL_LAUNCHES:]} == {(RUNS, 16)}


def test_a_kernel_is_tried_once_and_its_state_stays_on_the_gpu(driver, monkeypatch):
    given = []
    advance = backends.fused._on_cuda._CudaExecutable.advance

    def watched(self, shared, data, carry, *ends):
        given.extend([*shared, *data, *carry])
        return advance(self, shared, data, carry, *ends)

    run()
    driver.launches.clear()
    monkeypatch.setattr(backends.fused._on_cuda._CudaExecutable, "advance", watched)
    run(a=3.0)
    assert len(driver.launches) > 2  # in stretches, for Ctrl-C
    assert {runs for _, runs, _ in driver.launches} == {RUNS}
    assert all(isinstance(array, jax.Array) for array in given)


def test_the_kernel_runs_under_jit_and_vmap_and_scan_gives_the_derivative(on_the_cpu, driver):
    assert_agree(jax.jit(lambda a: run(a=a))(2.0), on_the_cpu)
    assert [runs for _, runs, _ in driver.launches] == [101] * TRIAL_LAUNCHES + [RUNS] * 2

    def last_gap(a):
        return run(a=a)["gap"][:, -1].mean()

    driver.launches.clear()
    lower, higher = jax.vmap(last_gap)(jnp.array([2 - 1e-6, 2 + 1e-6]))
    assert [runs for _, runs, _ in driver.launches if runs != 101] == [2 * RUNS] * 2
    assert jax.grad(last_gap)(2.0) == pytest.approx(float(higher - lower) / 2e-6, rel=1e-6)


def test_the_carry_is_copied_where_xla_does_not_alias_it(on_the_cpu, driver, monkeypatch):
    def without_aliases(*arguments, input_output_aliases, **options):
        return stand_in.as_on_a_gpu(*arguments, **options)

    monkeypatch.setattr(cuda_kernel, "buffer_callback", without_aliases)
    results = jax.vmap(lambda a: run(a=a, backend="fused"))(jnp.array([3.0, 2.0]))
    assert_agree(jax.tree.map(lambda array: array[1], results), on_the_cpu)


def test_each_launch_gets_its_own_numbers_in_constant_memory(driver):
    def gaps(scale, backend):
        H = scale * (np.eye(8) + 0.1)
        problem = sign_problem(x0=np.ones(8), loss=lambda x, z: x @ H @ x / 2, gap=lambda x: x @ x)
        return run(problem, backend=backend)["gap"]

    scales = jnp.array([1.0, 0.5])
    fused = jax.lax.map(lambda scale: gaps(scale, "fused"), scales)
    np.testing.assert_allclose(fused, [gaps(scale, "scan") for scale in (1.0, 0.5)], rtol=1e-9)
    assert any("ld.const" in ptx for _, ptx, _ in driver._modules.values())


@pytest.mark.parametrize(("gigabytes", "fewest", "most"), [(80, 4000, 4000), (0.01, 500, 1400)])
def test_a_launch_is_as_wide_as_free_memory_allows(driver, monkeypatch, gigabytes, fewest, most):
    """A run holds 2,400 bytes, of which a launch needs three copies."""
    monkeypatch.setattr(backends._placement, "free_bytes", lambda: gigabytes * 1e9)
    problem = sign_problem(x0=np.ones(300), loss=lambda x, z: x @ x, gap=lambda x: x[0])
    run(problem, runs=4000, steps=10, record=[10], backend="fused")
    (width,) = {runs for _, runs, _ in driver.launches[TRIAL_LAUNCHES:]}
    assert fewest <= width <= most


def test_lowering_for_cuda_calls_back_on_the_stream_and_an_export_does_not(driver, monkeypatch):
    run()
    monkeypatch.setattr(_functions, "on_host_or_else", mcjax._util.calls_to_python.on_host_or_else)
    gaps = jax.jit(lambda a: run(a=a, record=[300])["gap"])
    lowered = gaps.trace(2.0).lower(lowering_platforms=("cuda",)).as_text()
    assert "xla_buffer_python_gpu_callback" in lowered
    assert "callback" not in jax.export.export(gaps, platforms=["cuda"])(2.0).mlir_module()


def test_two_gpus_share_the_runs():
    if not stand_in.IS_AVAILABLE:
        pytest.skip("needs the stand-in")
    output = run_python(
        """
        import numpy as np, pytest, stand_in, mcjax
        from support import KEY, harmonic, sign_problem

        def gaps(backend):
            problem = sign_problem(x0=np.ones(100), loss=lambda x, z: ((x - z) ** 2).sum(), gap=sum)
            options = dict(key=KEY, runs=131, steps=40, record=[40], backend=backend)
            return mcjax.simulate(problem, harmonic(), **options)["gap"]

        on_the_cpu = gaps("fused")
        driver = stand_in.install(pytest.MonkeyPatch())
        np.testing.assert_allclose(gaps("fused"), on_the_cpu, rtol=1e-12)
        print(sorted(set(driver.launches)))
        """,
        JAX_NUM_CPU_DEVICES="2",
        JAX_ENABLE_X64="1",
    )
    launches = [(context, runs, 2) for context in (1001, 1002) for runs in (66, 101)]
    assert output.strip() == str(launches)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("cuModuleLoadData", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"),
        ("cuLaunchKernel", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
    ],
)
def test_a_drivers_error_makes_auto_take_scan_and_fused_raise(on_the_cpu, driver, call, error):
    driver.failures[call] = error
    with pytest.warns(mcjax.SimulationWarning, match=f"{call} returned {error}.*Scan takes"):
        result = run()
    assert result.backend == "scan"
    assert error in result.backend_reason
    assert_agree(result, on_the_cpu)
    with pytest.raises(mcjax.InputError, match=f'{error}.*Use backend="scan"'):
        run(backend="fused")

    driver.failures.clear()
    assert run().backend == "fused"


def test_a_launch_that_fails_later_is_never_taken_for_a_step(driver):
    run()
    driver.failures["cuLaunchKernel"] = "CUDA_ERROR_OUT_OF_MEMORY"
    with pytest.raises(Exception, match="cuLaunchKernel returned CUDA_ERROR_OUT_OF_MEMORY"):
        run()


def replacing(pattern, replacement):
    def sabotage(text):
        changed = re.sub(pattern, replacement, text, count=1)
        assert changed != text
        return changed

    return sabotage


SABOTAGES = {
    "a sign": replacing("fsub contract", "fadd contract"),
    "the draws": replacing("xor i32", "or i32"),
    "the last run": replacing(r"(%\w+) = icmp ult i64 (%\w+), %runs", r"\1 = icmp ult i64 \2, 100"),
    "the last step": replacing(r"add i32 (%\w+), 1\n", r"add i32 \1, 2\n"),
}


@pytest.mark.parametrize("fault", SABOTAGES)
def test_a_wrong_kernel_is_caught_however_small_the_steps(driver, precision, fault):
    driver.sabotage = SABOTAGES[fault]
    with pytest.raises(mcjax.InputError, match="gave other numbers on the cpu as a kernel"):
        run(sign_problem(x0=0.0), a=1e-7, backend="fused")


def test_a_wrong_kernel_is_caught_under_jit(on_the_cpu, driver):
    driver.sabotage = SABOTAGES["a sign"]
    with pytest.warns(mcjax.SimulationWarning, match="gave other numbers"):
        result = jax.jit(lambda a: run(a=a))(2.0)
    assert result.backend == "scan"
    assert_agree(result, on_the_cpu)


class Relaxing(mcjax.Process):
    x0: float
    target: float
    waits: bool = False

    def init(self, key):
        return jnp.asarray(self.x0, float), jnp.nan  # as for a time that has not come yet

    def step(self, key, k, state):
        x, time = state
        if self.waits:
            x = jax.lax.while_loop(lambda x: x > self.target, lambda x: x - self.x0, x)
        return x - (x - self.target) * jax.random.uniform(key, dtype=x.dtype), time

    def observe(self, state):
        return {"x": state[0]}

    def diverged(self, state):
        return ~jnp.isfinite(state[0])


def relax(*numbers, backend="fused"):
    return mcjax.simulate(
        Relaxing(*numbers), key=KEY, runs=RUNS, steps=300, record=[], backend=backend
    )


def test_only_a_trial_with_real_numbers_that_moved_counts_for_plain_calls(driver):
    def trials(call, *numbers):
        driver.launches.clear()
        call(*numbers)
        return [runs for _, runs, _ in driver.launches].count(101) // TRIAL_LAUNCHES

    x0, target = jnp.array([1.0, 2.0])
    assert trials(jax.jit(relax), x0, target) == 1
    assert trials(relax, x0, x0) == 1
    assert trials(relax, x0, target) == 1
    assert trials(relax, x0, target) == 0


def test_made_up_numbers_differ_and_never_enter_a_while_loop(driver):
    with pytest.raises(mcjax.InputError, match="one call outside jit"):
        jax.jit(lambda x0: relax(x0, 2.0, True))(1.0)
    assert not driver.launches
    driver.sabotage = SABOTAGES["the draws"]
    with pytest.raises(mcjax.InputError, match="gave other numbers"):
        jax.jit(relax)(1.0, 2.0)


def test_a_gap_that_cancels_raises_no_false_alarm(driver):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(6, 6))
    H = (root @ root.T + np.eye(6)).astype("f4")
    optimum = 10 * rng.normal(size=6).astype("f4")

    def f(x):
        return x @ H @ x / 2 - (H @ optimum) @ x

    with jax.enable_x64(False):
        problem = sign_problem(
            x0=optimum + 0.01, loss=lambda x, z: f(x), gap=lambda x: f(x) - f(optimum)
        )
        assert run(problem, a=0.1, backend="fused").backend == "fused"


def test_auto_leaves_to_scan_what_would_spill_or_loop_too_long(driver):
    def reason(problem=None, **options):
        result = run(problem, **options)
        assert result.backend == "scan"
        return result.backend_reason

    driver.local_bytes = 4000
    assert "would spill 4,000 bytes" in reason()
    assert run(backend="fused").backend == "fused"
    wide = sign_problem(x0=np.ones(5000), loss=lambda x, z: x @ x, gap=lambda x: x[0])
    assert "too long for a GPU thread" in reason(wide, runs=32, steps=7000, record=[1])
    plan = mcjax.explain(wide, harmonic(), target="cuda")
    assert plan.fuses
    assert "auto takes scan: the step loops over" in plan.reason


def test_without_the_extra_auto_says_so_and_fused_runs_on_the_cpu(on_the_cpu, driver, monkeypatch):
    monkeypatch.setattr(cuda_driver, "_driver", lambda: __import__("no_such_module"))
    assert "pip install cuda-bindings" in run().backend_reason
    with pytest.warns(mcjax.SimulationWarning, match="run on the CPU"):
        assert_agree(run(backend="fused"), on_the_cpu)
    assert not driver.launches


def test_explain_gives_the_ptx_that_is_launched(driver):
    plan = mcjax.explain(sign_problem(), harmonic(), target="cuda")
    run(envelopes=None)
    assert ".visible .entry kernel(" in plan.assembly
    assert cuda_kernel.kernel.cache_info().currsize == 1


@pytest.mark.slow
@pytest.mark.usefixtures("usual_promotion")
def test_no_workload_fails_its_trial(driver, precision):
    for make in pytest.importorskip("workloads").WORKLOADS.values():
        workload = make()
        simulation = mcjax.engine.Simulation(
            workload.problem, workload.method, KEY, workload.envelopes
        )
        assert simulation.choose("fused", runs=64, steps=1, threads=1).name == "fused"
