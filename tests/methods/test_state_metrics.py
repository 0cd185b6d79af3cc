"""A metric with a parameter `state` sees the method's state."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mcjax
from mcjax import chains, experiments, methods, problems, studies

HESSIANS = np.array([1.0, 2.0, 3.0])
OFFSETS = np.array([1.0, -2.0, 0.5])
STEPS = 12
OPTIONS = {"key": jax.random.key(0), "runs": 3, "steps": STEPS}


def watching(**metrics):
    chain = chains.sticky([0.5, 0.3, 0.2], 0.3)
    problem = problems.quadratic(chain, HESSIANS, OFFSETS, x0=1)
    return problems.with_metrics(problem, {"z": lambda x, *, state: state.z, **metrics})


def every_step(problem, method, **options):
    return mcjax.simulate(problem, method, record=range(STEPS + 1), **OPTIONS, **options)


def test_the_table_of_sag_follows_a_numpy_loop(backend):
    problem = watching(table=lambda x, state: state.memory.table[:, 0])
    result = every_step(problem, methods.sag(0.2), backend=backend)
    for path, tables in zip(result["z"], result["table"]):
        x, table = 1.0, np.zeros(3)
        for z, recorded in zip(path, tables):
            np.testing.assert_allclose(recorded, table, atol=1e-13)
            table[z] = HESSIANS[z] * x - OFFSETS[z]
            x -= 0.2 * table @ [0.5, 0.3, 0.2]


def test_momentum_the_iterate_and_the_average_follow_a_numpy_loop():
    def parts(x, *, state):
        (momentum,) = jax.tree.leaves(state.memory.optax)
        return jnp.concatenate([momentum, state.x, state.average, x])

    method = mcjax.sgd(0.1, transform=optax.trace(0.9), average="uniform")
    result = every_step(watching(parts=parts), method)
    for path, found in zip(result["z"], result["parts"]):
        x, momentum, iterates = 1.0, 0.0, []
        for z, recorded in zip(path, found[1:]):
            momentum = 0.9 * momentum + HESSIANS[z] * x - OFFSETS[z]
            x -= 0.1 * momentum
            iterates.append(x)
            mean = np.mean(iterates)
            np.testing.assert_allclose(recorded, [momentum, x, mean, mean], atol=1e-13)


def test_the_state_is_that_of_the_result_in_a_game_with_data():
    game = mcjax.SaddleProblem(
        chains.iid(2),
        x0=1.0,
        y0=2.0,
        loss=lambda x, y, z, data: x * y + data * x,
        data=jax.random.normal,
        metrics={
            "points": lambda x, y, data, state: jnp.stack([*state.x, *state.average]),
            "data": lambda x, y, state: state,  # here `state` is merely the name of the data
        },
    )
    result = every_step(game, methods.averaged(mcjax.sgda(0.1), start=3))
    final = np.stack([*result.final.x, *result.final.average], axis=1)
    np.testing.assert_allclose(result["points"][:, -1], final, rtol=1e-14)
    assert result["data"].shape == (3, STEPS + 1)


def test_a_parameter_with_a_default_keeps_it():
    problem = watching(first=lambda state: state[0], fixed=lambda x, state=7.0: state)
    found = problem.measurements(jnp.ones(1), state=mcjax.engine.State(None, None, None, 2))
    assert (found["first"], found["fixed"], found["z"]) == (1, 7, 2)


def test_a_ready_problem_keeps_its_facts_and_its_new_metrics_are_checked():
    assert watching().constants.mu == pytest.approx(1.7)
    with pytest.raises(mcjax.InputError, match=r"'odd' must take \(x\)"):
        watching(odd=lambda x, y: x)


EXPERIMENT = """
[study]
use = "convergence"
runs = 3
steps = 12
method = { use = "sag", schedule = 0.2 }

[study.problem]
use = "with_metrics"
problem = { use = "quadratic", chain = { use = "iid", law = 2 }, hessians = [1, 2], offsets = [1, -1] }
metrics = { table = { function = "watch:table" } }
"""


def test_a_study_and_a_batch_record_the_state(tmp_path):
    (tmp_path / "watch.py").write_text("def table(x, *, state):\n    return state.memory.table\n")
    (tmp_path / "experiment.toml").write_text(EXPERIMENT)
    experiments.run(tmp_path / "experiment.toml", tmp_path / "out")
    (stored,) = experiments.load(tmp_path / "out").values()

    problem = problems.quadratic(chains.iid(2), [1, 2], [1, -1])
    watched = problems.with_metrics(problem, {"table": lambda x, *, state: state.memory.table})
    direct = studies.convergence(watched, methods.sag(0.2), **OPTIONS)
    for report in (stored, direct):
        (result,) = report.results.values()
        assert result["table"][:, -1].any()
        np.testing.assert_array_equal(result["table"][:, -1], result.final.memory.table)
