"""Intervals from one run: each against plain NumPy on the same path, and against its limit."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats
from support import FALSE_ALARM, KEY, counts_agree, sign_problem

import mcjax
from mcjax import InputError, chains, methods, problems, schedules, studies
from mcjax.studies._coverage._intervals import random_scaling_quantile
from mcjax.studies.jobs import _tallied

CHEAP = ["true covariance", "batch means", "random scaling"]
SIZES = schedules.power(a=1, k0=2, b=0.6)
AVERAGED = mcjax.sgd(SIZES, average="uniform")
KOLMOGOROV = "Kolmogorov distance"
SMALL = {"runs": 200, "steps": 200, "key": KEY}


def flipping(**options):
    """The field x -+ 1 on two states that flip with probability 0.1, whose covariance is 9."""
    return problems.linear(chains.sticky(2, stay=0.8), A=[1, 1], b=[1, -1], **options)


def garnet_td(**options):
    return problems.td(problems.garnet(10, 2, 3), discount=0.9, features=3, **options)


def every_run(problem, method, **settings):
    """The errors and half-widths that the study counts."""
    job = studies.coverage.plan(problem, method, **settings).jobs["intervals"]
    return studies.Job(job.problem, runs=job.runs, steps=job.steps, record=job.record)


def paths(problem, method, runs, steps, **options):
    """x_1..x_steps of `simulate`, as (runs, steps, d)."""
    watched = problems.with_metrics(problem, {"x": lambda x: x})
    options |= {"runs": runs, "steps": steps, "record": range(1, steps + 1)}
    return mcjax.simulate(watched, method, key=KEY, **options)["x"]


def is_near(finding, runs, limit, bias):
    """Whether a share of runs is within `bias` of its limit, but for sampling error."""
    error = stats.norm.isf(FALSE_ALARM / 2) * np.sqrt(limit * (1 - limit) / runs)
    return abs(finding.value - limit) <= bias + error


class Independent(studies.Interval):
    """The textbook interval, as if the iterates were independent."""

    def init(self, x0, oracle):
        return 0.0

    def update(self, squares, step):
        return squares + step.value**2

    def half_width(self, squares, n, level):
        return stats.norm.ppf((1 + level) / 2).item() * jnp.sqrt(squares) / n


class Fixed(studies.Interval):
    name: str
    size: object

    def init(self, x0, oracle):
        return None

    def update(self, state, step):
        return None

    def half_width(self, state, n, level):
        return self.size


# Against plain NumPy


@pytest.mark.parametrize("burn_in", [0, 37])
def test_the_online_intervals_are_those_of_the_whole_path(burn_in, backend):
    problem = garnet_td()
    u = np.array([1.0, -2.0, 0.5])
    settings = {"direction": u, "intervals": [*CHEAP, Independent()], "batches": 7}
    method = methods.averaged(mcjax.sgd(SIZES), burn_in)
    result = every_run(problem, method, runs=8, steps=300, **settings).run(KEY, backend=backend)
    values = paths(problem, mcjax.sgd(SIZES), 8, 300)[:, burn_in:] @ u

    assert len(result.steps) == 6
    for column, n in enumerate(result.steps - burn_in):
        s = np.arange(1, n + 1)
        means = values[:, :n].cumsum(axis=1) / s
        mean = means[:, -1:]
        batches = np.split(values[:, :n] - mean, np.arange(1, 7) * n // 7, axis=1)
        between = sum(batch.shape[1] * batch.mean(axis=1) ** 2 for batch in batches) / 6
        scaling = np.sum(s**2 * (means - mean) ** 2, axis=1) / n**2
        expected = {
            "true covariance": 1.959964 * np.sqrt(u @ problem.averaged_covariance @ u / n),
            "batch means": stats.t.ppf(0.975, 6) * np.sqrt(between / n),
            "random scaling": random_scaling_quantile(0.95) * np.sqrt(scaling / n),
            "Independent": 1.959964 * np.sqrt(np.sum(values[:, :n] ** 2, axis=1)) / n,
        }
        np.testing.assert_allclose(result["error"][:, column], mean[:, 0] - u @ problem.x_star)
        for name, half_width in expected.items():
            np.testing.assert_allclose(result[f"half-width of {name}"][:, column], half_width, 1e-6)


def test_the_report_counts_what_the_runs_give():
    settings = {"intervals": ["batch means"], "record": [50], "runs": 3000, "steps": 400}
    result = every_run(flipping(x0=3), AVERAGED, **settings).run(KEY)
    report = studies.coverage(flipping(x0=3), AVERAGED, key=KEY, **settings)
    half_widths = result["half-width of batch means"]

    covered = report.curves["coverage"]["batch means"]
    assert covered.x.tolist() == [50, 400]
    np.testing.assert_array_equal(covered.value, np.mean(abs(result["error"]) <= half_widths, 0))
    widths = report.curves["median width"]["batch means"].value
    np.testing.assert_allclose(widths, 2 * np.median(half_widths, axis=0), rtol=0.005)
    distance = stats.kstest(result["error"][:, 0] * np.sqrt(50 / 9), "norm").statistic
    assert report.curves[KOLMOGOROV]["to the normal limit"].value[0] == pytest.approx(
        distance, abs=2**-13
    )


@pytest.mark.parametrize(
    ("level", "quantile"), [(0.8, 3.875), (0.9, 5.323), (0.95, 6.747), (0.98, 8.613)]
)
def test_random_scaling_has_the_tabulated_quantiles(level, quantile):
    assert random_scaling_quantile(level) == pytest.approx(quantile, abs=1e-3)


def test_a_bootstrap_keeps_each_weight_for_a_block():
    """With a constant field, a replica's path is the sum of its weights."""
    problem = mcjax.Problem(chains.iid(1), x0=0.0, loss=lambda x, z: -x, gap=jnp.abs)
    method = mcjax.sgd(1.0, average="uniform")
    settings = {"intervals": ["block bootstrap"], "block": 5, "x_star": 0.0, "replicas": 79}
    job = every_run(problem, method, runs=50, steps=10, **settings)
    ends = [job.run(KEY, steps=k, record=[k]).final.intervals["block bootstrap"] for k in (5, 10)]
    first, both = (np.asarray(end.states.inner.x) for end in ends)

    assert set(np.unique([first, both - first])) == {0, 10}
    pairs = (first / 5 + (both - first) / 10).astype(int)
    assert counts_agree(np.bincount(pairs.ravel()), pairs.size, np.full(4, 0.25))
    assert np.unique(pairs, axis=1).shape[1] == 79
    distances = np.sort(abs(ends[1].states.mean.total - 5.5), axis=1)
    np.testing.assert_allclose(
        job.run(KEY)["half-width of block bootstrap"][:, -1], distances[:, 75]
    )


# The limits


def test_the_plain_bootstrap_fails_under_markov_noise_and_the_others_do_not():
    runs = 1500
    method = mcjax.sgd(schedules.power(a=1, k0=2, b=0.5), average="uniform")
    report = studies.coverage(flipping(), method, runs=runs, steps=20_000, key=KEY)

    assert list(report) == [*CHEAP, "bootstrap", "block bootstrap", KOLMOGOROV]
    assert report.curves["median width"]["true covariance"].value[-1] == pytest.approx(
        2 * 1.959964 * np.sqrt(9 / 20_000)
    )
    assert is_near(report["bootstrap"], runs, 0.486, bias=0.01)
    for name in [*CHEAP, "block bootstrap"]:
        assert is_near(report[name], runs, 0.95, bias=0.015), name
    assert np.isnan(report[KOLMOGOROV].value)
    assert report[KOLMOGOROV].low == 0
    assert not report.notes


@pytest.mark.slow
def test_the_plain_bootstrap_covers_with_independent_transitions():
    runs = 2000
    method = methods.averaged(mcjax.sgd(schedules.power(a=3, k0=20, b=0.6)), start=1000)
    options = {"runs": runs, "steps": 16_000, "key": KEY, "level": 0.8}
    report = studies.coverage(
        garnet_td(independent=True), method, intervals=["bootstrap"], **options
    )
    assert is_near(report["bootstrap"], runs, 0.8, bias=0.02)


def test_a_step_size_that_falls_too_fast_doubles_the_variance():
    runs = 100_000
    problem = problems.with_noise(problems.quadratic(None, [1], [0]), C=1, gaussian=True)
    method = mcjax.sgd(schedules.harmonic(1, 1), average="uniform")
    with pytest.warns(mcjax.SimulationWarning, match="a\\*mu"):
        report = studies.coverage(
            problem, method, runs=runs, steps=1000, key=KEY, intervals=["true covariance"]
        )

    # At n = 1000 the variance is still 0.4% short of its limit.
    assert is_near(report["true covariance"], runs, 0.834, bias=0.002)
    margin = np.sqrt(np.log(2 / FALSE_ALARM) / (2 * runs))
    assert report[KOLMOGOROV].value == pytest.approx(0.083, abs=margin + 0.001)
    assert "need not tend to the level" in report.notes[0]


def test_td_from_afar_covers_too_seldom_as_in_plain_numpy():
    runs, steps = 2000, 4096
    world = problems.garnet(10, 2, 3)
    phi = np.random.default_rng(1).normal(size=(10, 3))
    phi /= np.linalg.norm(phi, axis=1, keepdims=True)
    problem = problems.td(world, 0.9, features=phi, start=0, x0=[20, 20, 20])
    method = mcjax.sgd(schedules.power(a=3, k0=20, b=0.6), average="uniform")
    found = studies.coverage(
        problem, method, runs=runs, steps=steps, key=KEY, intervals=["true covariance"]
    )["true covariance"]

    rng = np.random.default_rng(0)
    cumulative = world.transitions.cumsum(axis=2)
    x, total, state = np.full((runs, 3), 20.0), np.zeros(runs), np.zeros(runs, int)
    for k in range(steps):
        action = rng.integers(2, size=runs)
        following = np.sum(rng.random((runs, 1)) > cumulative[state, action, :-1], axis=1)
        difference = np.sum((0.9 * phi[following] - phi[state]) * x, axis=1)
        difference += world.rewards[state, action, following]
        x += 3 / (k + 20) ** 0.6 * difference[:, None] * phi[state]
        total += x[:, 0]
        state = following
    half_width = 1.959964 * np.sqrt(problem.averaged_covariance[0, 0] / steps)
    covered = np.sum(abs(total / steps - problem.x_star[0]) <= half_width)

    ours = round(found.value * runs)
    table = [[ours, runs - ours], [covered, runs - covered]]
    assert stats.fisher_exact(table).pvalue > FALSE_ALARM
    assert found.high < 0.9


# Any problem, method and interval


def test_a_problem_of_ones_own_needs_its_optimum_and_may_give_its_covariance():
    problem = sign_problem(x0=0.0)
    with pytest.raises(InputError, match="Pass x_star="):
        studies.coverage(problem, AVERAGED, **SMALL)
    plan = studies.coverage.plan(problem, AVERAGED, runs=10, steps=20, x_star=0)
    assert "true covariance" not in plan.jobs["intervals"].problem.intervals
    with pytest.raises(InputError, match="pass covariance="):
        studies.coverage(problem, AVERAGED, x_star=0, intervals=CHEAP, **SMALL)

    report = studies.coverage(problem, AVERAGED, x_star=0, intervals=["batch means"], **SMALL)
    assert list(report) == ["batch means"]
    assert "are left out" in report.notes[0]
    known = studies.coverage(problem, AVERAGED, x_star=0, covariance=9, intervals=[], **SMALL)
    assert list(known) == [KOLMOGOROV]


def test_a_pytree_and_an_optax_rule_in_float32():
    def loss(x, z):
        return (x["a"] - z.astype(float)) ** 2 + jnp.sum((x["b"] - 3) ** 2)

    problem = mcjax.Problem(
        chains.iid(2), x0={"a": 0.0, "b": np.zeros(2)}, loss=loss, gap=lambda x: x["a"] ** 2
    )
    report = studies.coverage(
        problem,
        methods.averaged(mcjax.sgd(0.05, transform=optax.trace(0.5)), start=100),
        **SMALL | {"steps": 1100},
        direction={"a": 1, "b": [0, 2]},
        x_star=[0.5, 3, 3],
        intervals=["random scaling", "bootstrap"],
        precision="float32",
    )
    assert is_near(report["random scaling"], 200, 0.95, bias=0.02)
    assert is_near(report["bootstrap"], 200, 0.95, bias=0.02)


def test_an_interval_does_not_depend_on_which_others_are_measured():
    def widths(intervals):
        job = every_run(flipping(), AVERAGED, runs=4, steps=30, intervals=intervals)
        return job.run(KEY)["half-width of bootstrap"]

    np.testing.assert_allclose(widths(["bootstrap"]), widths(["block bootstrap", "bootstrap"]))


def test_a_run_that_diverges_is_not_covered():
    method = mcjax.sgd(1000.0, average="uniform")
    with pytest.warns(mcjax.SimulationWarning, match="blow up"):
        report = studies.coverage(flipping(), method, intervals=[Fixed("all", np.inf)], **SMALL)
    assert report["all"].value == 0
    assert "200 of 200 runs diverged" in report.notes[-1]


def test_what_rounding_decides_is_unresolved():
    problem = problems.linear(chains.iid(2), A=[1, 1], b=[1e6 + 1, 1e6 - 1], x0=1e6)
    options = SMALL | {"intervals": ["true covariance"]}
    for finding in studies.coverage(problem, AVERAGED, precision="float32", **options).values():
        assert np.isnan(finding.value)
        assert "rounding" in finding.caveats[0]
    assert studies.coverage(problem, AVERAGED, **options)["true covariance"].low > 0.8


def test_replicas_share_the_keys_that_a_method_keeps():
    """The field is zero, so its weights change nothing, and each replica is the run itself."""
    problem = mcjax.Problem(chains.iid(2), x0=0.0, loss=lambda x, z: 0 * x, gap=abs)
    method = mcjax.sgd(0.1, transform=optax.add_noise(1.0, 0.0, key=0), average="uniform")
    options = SMALL | {"intervals": ["bootstrap"], "replicas": 19, "x_star": 0.0}
    report = studies.coverage(problem, method, **options)
    assert np.all(report.curves["median width"]["bootstrap"].value < 1e-12)


def test_a_small_difference_of_large_entries_is_as_rounded_as_they_are():
    x_star = np.array([1e6 + 0.03, 1e6])
    offsets = x_star + np.array([[1, 0], [-1, 0]])
    problem = problems.linear(chains.iid(2), A=[np.eye(2)] * 2, b=offsets, x0=x_star)
    options = SMALL | {"intervals": ["true covariance"], "direction": [1, -1]}
    for finding in studies.coverage(problem, AVERAGED, precision="float32", **options).values():
        assert np.isnan(finding.value)
        assert "rounding" in finding.caveats[0]


def test_the_labels_of_a_direction_are_not_dropped_in_silence():
    problem = problems.linear(chains.iid(1), A=[np.eye(2)], b=[[3, 5]])

    def truth(direction):
        plan = studies.coverage.plan(problem, AVERAGED, runs=10, steps=10, direction=direction)
        return plan.jobs["intervals"].problem.truth

    assert truth(pd.Series({1: 1.0, 0: 0.0})) == 5
    with pytest.raises(mcjax.InputError, match="labels of direction cannot be matched"):
        truth(pd.Series({"b": 1.0, "a": 0.0}))


def test_widths_that_are_no_numbers_are_pointed_out():
    intervals = [Fixed("nan", np.nan), Fixed("negative", -1.0), Fixed("all", np.inf)]
    report = studies.coverage(flipping(), AVERAGED, intervals=intervals, **SMALL)
    assert [report[name].value for name in ("nan", "negative", "all")] == [0, 0, 1]
    assert "NaN or negative" in report["nan"].caveats[0]
    assert "infinite" in report["all"].caveats[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": mcjax.sgd(0.1)}, "methods.averaged"),
        ({"method": mcjax.sgd(0.1, average="step")}, "equal weights"),
        ({"method": methods.averaged(mcjax.sgd(0.1), 195)}, "after the burn-in"),
        ({"record": [5]}, "got step 5"),
        ({"direction": [1, 0]}, "shaped like x0"),
        ({"direction": 0}, "direction is zero"),
        ({"direction": [np.nan]}, "must be finite"),
        ({"covariance": -1}, "negative eigenvalue"),
        ({"covariance": np.eye(2)}, r"\(1, 1\)"),
        ({"covariance": 0, "intervals": CHEAP}, "zero in this direction"),
        ({"covariance": 0, "intervals": []}, "nothing to measure"),
        ({"level": 95}, "level must be"),
        ({"level": 0.99, "replicas": 50}, "at least 99"),
        ({"block": 0}, "block must be"),
        ({"block": lambda k: jnp.sqrt(k - 5)}, "a length at every step"),
        ({"intervals": "bootstrap"}, "must be a list"),
        ({"intervals": ["batch_means"]}, "Did you mean 'batch means'"),
        ({"intervals": [Independent]}, "an instance"),
        ({"intervals": [Independent(), Independent()]}, "Two intervals"),
        ({"intervals": [Fixed("bootstrap", 1.0)]}, "cannot be called"),
        ({"intervals": [Fixed("pair", np.ones(2))]}, "one number"),
        ({"intervals": [], "backend": "fast"}, "backend cannot be"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        studies.coverage(**{"problem": flipping(), "method": AVERAGED} | SMALL | changes)


# Many runs


@pytest.mark.slow
def test_pieces_give_the_same_report_in_memory_that_does_not_grow(monkeypatch):
    def measured(runs):
        tracemalloc.start()
        options = {"runs": runs, "steps": 20, "key": KEY, "intervals": CHEAP, "threads": 1}
        report = studies.coverage(flipping(), AVERAGED, **options)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return report, peak

    whole = studies.coverage(flipping(), AVERAGED, runs=8000, steps=20, key=KEY, intervals=CHEAP)
    monkeypatch.setattr(_tallied, "_PIECE_BYTES_ON_A_CPU", 2**20)
    in_pieces, few = measured(8000)
    _, many = measured(160_000)  # whose results alone take 70 MB
    assert in_pieces.to_dataframe().equals(whole.to_dataframe())
    assert many < few + 10**7


@pytest.mark.slow
def test_every_interval_goes_on_from_a_checkpoint_on_any_back_end(backend, tmp_path):
    job = every_run(garnet_td(), methods.averaged(mcjax.sgd(SIZES), 30), runs=5, steps=130)
    whole = job.run(KEY, backend="scan")
    job.run(KEY, steps=70, record=job.record[:2], backend=backend).save(tmp_path / "begun.nc")
    resumed = job.run(KEY, resume=mcjax.load(tmp_path / "begun.nc"), backend=backend)
    assert len(whole.names) == 7
    for name in whole.names:
        np.testing.assert_allclose(resumed[name], whole[name], rtol=1e-9)


OWN_INTERVAL = """
import mcjax

class Width(mcjax.studies.Interval):
    size: float

    def init(self, x0, oracle):
        return None

    def update(self, state, step):
        return None

    def half_width(self, state, n, level):
        return self.size / n**0.5
"""
EXPERIMENT = """
batch = { chunk_runs = 100, summary = SUMMARY }

[study]
use = "coverage"
runs = 300
steps = 100
intervals = ["true covariance", "batch means", { use = "own_width:Width", size = 5.879892 }]
problem = { use = "linear", chain = { use = "sticky", law = 2, stay = 0.8 }, A = [1, 1], b = [1, -1] }
method = { use = "sgd", schedule = { use = "power", a = 1, k0 = 2, b = 0.6 }, average = "uniform" }
"""


@pytest.mark.parametrize("summary", ["true", pytest.param("false", marks=pytest.mark.slow)])
def test_a_batch_in_shards_gives_the_numbers_of_a_direct_call(summary, tmp_path):
    path = tmp_path / "e.toml"
    path.write_text(EXPERIMENT.replace("SUMMARY", summary))
    (tmp_path / "own_width.py").write_text(OWN_INTERVAL)
    mcjax.experiments.run(path, tmp_path / "out", shard=(0, 2))
    (unfinished,) = mcjax.experiments.load(tmp_path / "out").values()
    assert "200 of 300 runs" in unfinished.notes[0]
    assert mcjax.experiments.run(path, tmp_path / "out")["computed"] == 1
    (stored,) = mcjax.experiments.load(tmp_path / "out").values()

    key = jax.random.key(0)
    direct = studies.coverage(
        flipping(), AVERAGED, runs=300, steps=100, key=key, intervals=CHEAP[:2]
    )
    assert not stored.notes
    assert stored.to_dataframe().drop("Width").equals(direct.to_dataframe())
    assert stored["Width"].value == direct["true covariance"].value
