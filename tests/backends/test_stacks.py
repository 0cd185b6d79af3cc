"""The runs of many instances go into one launch, and each instance gives what it gives alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax import chains, problems
from mcjax.backends.fused import cpu
from mcjax.engine import Simulation, can_stack

RUNS = 13  # so that a vector of runs spans two instances
OPTIONS = {"key": KEY, "runs": RUNS, "steps": 30, "record": [7, 30]}


def instance(seed, states=3, d=2):
    rng = np.random.default_rng(seed)
    chain = chains.finite(rng.dirichlet(np.ones(states), states))
    A = np.eye(d) + rng.normal(size=(states, d, d)) / (4 * d)
    problem = problems.linear(chain, A, rng.normal(size=(states, d)), x0=rng.normal(size=d))
    return problem, mcjax.sgd(rng.uniform(0.05, 0.2))


def outputs(member, backend, **options):
    envelopes = {"1/k": lambda k: 1 / k}
    result = mcjax.simulate(*member, envelopes=envelopes, backend=backend, **OPTIONS | options)
    return result["gap"], result.sup("1/k"), result.final.x, result.final.z


def assert_as_alone(stacked, alone):
    for together, *each in zip(stacked, *alone, strict=True):
        np.testing.assert_allclose(together, each, rtol=1e-10)
        assert not np.array_equal(each[0], each[1])


@pytest.fixture
def cpu_launches(monkeypatch):
    """The runs of each call of a CPU kernel."""
    launches = []
    advance = cpu.Kernel.advance

    def counted(kernel, shared, data, carry, start, stop):
        launches.append(len(carry[0]))
        return advance(kernel, shared, data, carry, start, stop)

    monkeypatch.setattr(cpu.Kernel, "advance", counted)
    return launches


@pytest.mark.parametrize("shape", [(3, 2), (40, 33)], ids=["small tables", "large tables"])
def test_a_stack_is_one_launch_on_a_cpu(shape, cpu_launches):
    members = [instance(seed, *shape) for seed in range(3)]
    stacked = jax.vmap(lambda member: outputs(member, "fused", threads=1))(mcjax.stack(members))
    assert_as_alone(stacked, [outputs(member, "scan") for member in members])
    assert cpu_launches == [3 * RUNS] * 2


def test_a_stack_is_one_launch_on_a_gpu_after_a_trial_of_its_own(driver):
    members = [instance(seed) for seed in range(3)]
    stacked = jax.vmap(lambda member: outputs(member, "fused"))(mcjax.stack(members))
    assert_as_alone(stacked, [outputs(member, "scan") for member in members])
    assert [runs for _, runs, _ in driver.launches] == [101] * 4 + [3 * RUNS] * 2


def test_a_stacked_kernel_that_fails_its_trial_is_not_used(driver):
    def gaps(a, backend="fused"):
        return mcjax.simulate(sign_problem(), harmonic(a), backend=backend, **OPTIONS)["gap"]

    jax.vmap(gaps)(jnp.ones(3))  # the kernel of one instance passes its trial here
    driver.sabotage = lambda text: text.replace("fadd", "fsub")
    with pytest.warns(mcjax.SimulationWarning, match="stacked step gave other numbers"):
        stacked = jax.vmap(gaps)(jnp.array([2.0, 3.0]))
    np.testing.assert_allclose(stacked, [gaps(2.0, "scan"), gaps(3.0, "scan")], rtol=1e-10)


def test_nested_maps_over_keys_and_instances_are_one_launch(cpu_launches):
    members = [instance(seed) for seed in range(2)]
    keys = jax.random.split(KEY, 3)

    def of_all(key):
        run = jax.vmap(lambda member: outputs(member, "fused", key=key, threads=1)[0])
        return run(mcjax.stack(members))

    alone = [[outputs(member, "scan", key=key)[0] for member in members] for key in keys]
    np.testing.assert_allclose(jax.vmap(of_all)(keys), alone, rtol=1e-10)
    assert cpu_launches == [6 * RUNS] * 2


def test_simulations_stack_unless_their_equations_or_large_tables_differ():
    def simulation(*member):
        return Simulation(*member, KEY, None)

    assert can_stack(simulation(*instance(0)), simulation(*instance(1)))
    assert not can_stack(simulation(*instance(0)), simulation(*instance(0, d=3)))
    large, method = instance(0, 40, 33)
    assert can_stack(simulation(large, method), simulation(large, mcjax.sgd(0.3)))
    assert not can_stack(simulation(large, method), simulation(*instance(1, 40, 33)))


def test_a_comparison_on_a_gpu_runs_its_settings_as_one_stack(request):
    def compared(backend):
        entries = {"tuned": [mcjax.sgd(size) for size in (0.01, 0.1, 3.0)], "other": harmonic()}
        options = {"runs": 40, "tuning_runs": 10, "steps": 10, "key": KEY, "backend": backend}
        return mcjax.studies.compare(sign_problem(), entries, **options).results

    alone = compared("scan")
    driver = request.getfixturevalue("driver")
    together = compared("fused")
    assert {runs for _, runs, _ in driver.launches} == {101, 3 * 50, 50}
    assert list(together) == list(alone)
    for name, result in together.items():
        np.testing.assert_allclose(result["gap"], alone[name]["gap"], rtol=1e-10)
        np.testing.assert_allclose(result.final.x, alone[name].final.x, rtol=1e-10)
        assert result.settings["fingerprint"] == alone[name].settings["fingerprint"]
