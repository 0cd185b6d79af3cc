"""What 0.2.0 added keeps its draws, and what it stored, in format version 2, still opens."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import mcjax
from mcjax import chains, experiments, methods, problems, schedules

may_warn = pytest.mark.filterwarnings("ignore::mcjax.SimulationWarning")

STORED = Path(__file__).with_name("0.2.0")
SHIFTS = [1.0, -2.0, 0.5]
FEATURES = np.array([[i % 5 - 2, (i * i) % 7 - 3] for i in range(12)]) / 2
LABELS = np.array([1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0])


def chain():
    """It starts from a state: a stationary vector's last bit depends on the processor."""
    return chains.finite([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.4, 0.0, 0.6]], start=0)


def quadratic():
    return problems.quadratic(chain(), [1, 2, 3], SHIFTS, x0=1)


def game():
    def loss(x, y, z):
        return x * y + jnp.asarray(SHIFTS)[z] * x + (x**2 - y**2) / 4

    return mcjax.SaddleProblem(chain(), x0=1.0, y0=-0.5, loss=loss, gap=lambda x, y: x**2 + y**2)


def garnet():
    return problems.garnet(6, 2, 3, seed=1)


def uneven_token():
    options = {"ridge": 0.1, "nodes": "dirichlet", "concentration": 0.5, "seed": 3, "batch": 2}
    return problems.token_learning(FEATURES, LABELS, nx.path_graph(3), **options)


def repellent():
    walk = problems.quadratic(chains.lazy_cycle(3, start=0), [1, 2, 3], SHIFTS, x0=1)
    return problems.with_repellence(walk, 2)


CALLS = {
    "sag": lambda: (quadratic(), methods.sag(0.1)),
    "blocks": lambda: (quadratic(), methods.blocks(0.2, 3, clip=1)),
    "skipping": lambda: (quadratic(), methods.skipping(0.2, 3)),
    "mag": lambda: (quadratic(), methods.mag(0.5, longest=8)),
    "reverse replay": lambda: (quadratic(), methods.reverse_replay(0.1, 4, skip=1)),
    "richardson-romberg": lambda: (quadratic(), methods.richardson_romberg(0.1)),
    "averaged": lambda: (quadratic(), methods.averaged(mcjax.sgd(0.1), 7, record_last=True)),
    "extragradient": lambda: (game(), methods.extragradient(0.2)),
    "two timescales": lambda: (game(), methods.two_timescales(0.2, 0.05)),
    "pareto": lambda: (problems.with_noise(quadratic(), C=1, pareto=4.5), mcjax.sgd(0.1)),
    "student": lambda: (problems.with_noise(quadratic(), C=1, student=5), mcjax.sgd(0.1)),
    "repellent": lambda: (repellent(), mcjax.sgd(0.1)),
    "td": lambda: (problems.td(garnet(), 0.9, features=2, start=0), mcjax.sgd(0.1)),
    "q-learning": lambda: (problems.q_learning(garnet(), 0.9, schedule=0.3, epsilon=0.5), None),
    "token learning": lambda: (uneven_token(), mcjax.sgd(0.3)),
}


def simulate(name, *, runs=3, steps=30, **options):
    record = [k for k in (0, 5, 20, 30) if k <= steps]
    key = jax.random.key(2027)
    return mcjax.simulate(*CALLS[name](), key=key, runs=runs, steps=steps, record=record, **options)


def recorded(result):
    return {name: result[name] for name in result.names}


def deep_tail(ensembles, **options):
    return mcjax.deep_tail(
        problems.with_noise(quadratic(), C=1, gaussian=True),
        mcjax.sgd(schedules.harmonic(1, 10)),
        key=jax.random.key(5),
        steps=30,
        after=10,
        envelope=lambda k: 1 / (k + 10),
        down_to=1e-6,
        ensembles=ensembles,
        **options,
    )


def estimates(tail):
    return [tail.constant(delta, confidence=1 - 1e-6) for delta in (1e-2, 1e-4, 1e-6)]


@pytest.mark.parametrize("name", CALLS)
def test_a_method_or_a_problem(name, backend, assert_released):
    assert_released(f"0.2.0, {name}", recorded(simulate(name, backend=backend)))


@may_warn
@pytest.mark.parametrize("name", ["sag", "mag", "averaged", "repellent"])
def test_a_result_joins_and_resumes(name, assert_released):
    stored = mcjax.load(STORED / f"{name}.nc")  # runs 0 and 1, after 20 steps
    joined = mcjax.join([stored, simulate(name, runs=range(2, 3), steps=20)])
    assert_released(f"0.2.0, {name}", recorded(simulate(name, resume=joined)))


@may_warn
def test_a_deep_tail_joins_new_ensembles():
    stored, new = mcjax.load(STORED / "deep-tail.nc"), deep_tail(32)
    joined = mcjax.join([stored, deep_tail(range(8, 32))])
    assert joined.passages.by_gap_alone.tolist() == [True] * 8 + [False] * 24
    kept = np.isin(stored.levels, joined.levels)
    assert kept.mean() > 0.4
    np.testing.assert_array_equal(joined.passages.weights[:8], stored.passages.weights[:, kept])
    plain_counts = new.passages.plain_counts[np.isin(new.levels, joined.levels)]
    np.testing.assert_array_equal(joined.passages.plain_counts, plain_counts)
    for ours, theirs in zip(estimates(joined), estimates(new)):
        assert ours.low < theirs.value < ours.high < 3 * ours.low


@may_warn
def test_a_half_finished_batch_resumes(tmp_path):
    folder = shutil.copytree(STORED / "batch", tmp_path / "batch")
    counts = experiments.run(folder / "experiment.toml", folder / "out")
    assert (counts["chunks"], counts["computed"]) == (18, 16)  # one chunk of each job is stored
    (report,) = experiments.load(folder / "out").values()
    tail = report.results["tail"]
    assert tail.passages.by_gap_alone.tolist() == [True] * 4 + [False] * 60
    _, low, high = tail.constant(1e-6, confidence=1 - 1e-6)
    assert low < 54.125 < high < 1.05 * low  # what 0.2.0 found with all its ensembles
