import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax import InputError, chains, problems, studies


def noiseless(method=None, **changes):
    """With sgd(0.1) the gap is 0.81^k / 2."""
    problem = problems.quadratic(chains.iid(1), [1], [0], x0=1)
    options = {"accuracy": 1e-6, "runs": 200, "steps": 200, "key": KEY} | changes
    return studies.sample_complexity(problem, method or mcjax.sgd(0.1), **options)


class Scripted(mcjax.Process):
    """Every run has the roots of these as its gaps, from step 0 on, and then the last for ever."""

    squares: np.ndarray

    def init(self, key):
        return 0

    def step(self, key, k, state):
        return jnp.minimum(state + 1, len(self.squares) - 1)

    def observe(self, state):
        return {"gap": jnp.sqrt(jnp.asarray(self.squares)[state])}


def test_without_noise_the_answer_is_exact(precision):
    report = noiseless(precision=precision)
    for finding in report["steps"], report["first passage"]:
        assert (finding.value, finding.low, finding.high) == (63, 63, 63)
        assert not finding.caveats


@pytest.mark.parametrize(
    ("squares", "steps", "first_passage"),
    [
        ([0, 0], 0, 0),
        ([2, 1], 1, 1),
        ([0, 0, 2, 0], 3, 0),
        ([2, 2, 0, -1, 0], 4, 2),
    ],
)
def test_the_start_counts_and_so_does_a_gap_that_is_nan(squares, steps, first_passage):
    process = Scripted(np.array(squares, float))
    report = studies.sample_complexity(process, accuracy=1, runs=200, steps=10, key=KEY)
    assert (report["steps"].value, report["first passage"].value) == (steps, first_passage)


def test_the_quantiles_are_those_of_the_whole_paths(backend):
    options = {"runs": 1000, "steps": 1500, "key": KEY}
    accuracies = [0.4, 0.2, 0.1]
    report = studies.sample_complexity(
        sign_problem(), harmonic(), accuracy=accuracies, delta=0.1, backend=backend, **options
    )
    gaps = mcjax.simulate(sign_problem(), harmonic(), record=range(1501), **options)["gap"]

    for place, accuracy in enumerate(accuracies):
        is_within = gaps <= accuracy
        stays = np.logical_and.accumulate(is_within[:, ::-1], axis=1)[:, ::-1]
        has_been = np.logical_or.accumulate(is_within, axis=1)
        for name, succeeded in {"steps": stays, "first passage": has_been}.items():
            least = np.argmax(succeeded.sum(axis=0) >= 900)
            assert report.curves["steps"][name].value[place] == least
    curve = report.curves["share of runs"]["above 0.1 now or later"]
    np.testing.assert_allclose(curve.value, 1 - stays.mean(axis=0)[curve.x], atol=1e-12)
    assert report["first passage"].high < report["steps"].low


def test_the_exponent_of_a_power_law():
    """With the step size 1 / (k + 2), the gap is 1 / (2 (k + 1)^2)."""
    with pytest.warns(mcjax.SimulationWarning, match="a\\*mu"):
        report = noiseless(harmonic(1, 2), accuracy=[1e-5, 1e-6, 1e-12], runs=400, steps=2000)
    np.testing.assert_array_equal(report.curves["steps"]["steps"].value, [223, 707, np.nan])
    assert report["exponent"].value == pytest.approx(np.log10(707 / 223))
    assert "from accuracy 1e-05 to 1e-06" in report["exponent"].detail


@pytest.mark.parametrize(
    ("changes", "low", "reason"),
    [
        ({"steps": 62}, 63, "200 of 200 runs have not got there"),
        ({"steps": 100}, 63, "last half of the steps"),
        ({"delta": 1e-4}, 63, "do not resolve delta"),
    ],
)
def test_what_the_runs_cannot_tell_is_unresolved(changes, low, reason):
    finding = noiseless(**changes)["steps"]
    assert np.isnan(finding.value)
    assert (finding.low, finding.high) == (low, np.inf)
    assert reason in finding.caveats[0]


def test_a_constant_step_size_passes_an_accuracy_that_it_never_keeps():
    options = {"accuracy": 0.3, "runs": 500, "steps": 2000, "key": KEY}
    report = studies.sample_complexity(sign_problem(), mcjax.sgd(0.05), **options)
    assert np.isnan(report["steps"].value)
    assert report["first passage"].high < 100


def test_a_gap_that_rounds_to_zero_reaches_no_accuracy():
    problem = mcjax.Problem(
        chains.iid(1), x0=1.0, loss=lambda x, z: x**2 / 2, gap=lambda x: (1 + x**2 / 2) - 1
    )
    options = {"accuracy": 1e-20, "runs": 200, "steps": 1000, "key": KEY}
    for finding in studies.sample_complexity(problem, mcjax.sgd(0.1), **options).values():
        assert np.isnan(finding.value)
        assert "rounding error" in finding.caveats[0]


@pytest.mark.parametrize("accuracy", [0, -1, [], [[1]], np.nan, "small"])
def test_a_bad_accuracy_is_refused(accuracy):
    with pytest.raises(InputError, match="accuracy must be"):
        noiseless(accuracy=accuracy)


EXPERIMENT = """
batch = { chunk_runs = 100 }
sweep.accuracy = [1e-3, 1e-6]

[study]
use = "sample_complexity"
runs = 200
steps = 200
problem = { use = "quadratic", chain = { use = "replay", n = 1 }, hessians = [1], offsets = [0], x0 = 1 }
method = { use = "sgd", schedule = 0.1 }
"""


def test_an_experiment_file_sweeps_the_accuracy(tmp_path):
    (tmp_path / "e.toml").write_text(EXPERIMENT)
    mcjax.experiments.run(tmp_path / "e.toml", tmp_path / "out")
    reports = mcjax.experiments.load(tmp_path / "out").values()
    assert [report["steps"].value for report in reports] == [30, 63]
    assert all("this record alone" in report.notes[0] for report in reports)


def test_runs_that_are_resumed_between_recorded_steps_keep_their_times():
    plan = studies.sample_complexity.plan(
        sign_problem(), harmonic(), accuracy=0.1, runs=50, steps=300
    )
    job = plan.jobs["gap"]
    resumed = job.run(KEY, resume=job.run(KEY, steps=100, record=[0]))
    np.testing.assert_equal(resumed.accumulators, job.run(KEY).accumulators)
