"""Agents in comparisons, deep tails, searches and experiment files."""

import networkx
import numpy as np
import pytest
from support import KEY, TESTS, harmonic

import mcjax
from mcjax import InputError, chains, methods, problems, sgd, studies


def agrees(estimate, truth):
    """A whole 99% interval is over five standard errors wide."""
    return abs(estimate.value - truth) < estimate.high - estimate.low


def falling(copies=None):
    """Without noise, a step of size a multiplies its gap, 2 at the start, by (1 - a)^2."""
    problem = problems.quadratic(None, [1], [0], x0=2)
    return problem if copies is None else problems.agents(problem, copies=copies)


ENTRIES = {
    "token": (falling(), sgd(0.001)),
    "shared": (falling(4), sgd(0.001)),
    "local": (falling(4), methods.averaged(methods.local(sgd(0.001), every=5), start=10**6)),
    "gossip": (falling(4), methods.gossip(sgd(0.001), networkx.path_graph(4))),
}
PROBLEMS, METHODS = ({name: pair[i] for name, pair in ENTRIES.items()} for i in (0, 1))


@pytest.mark.parametrize(
    ("axis", "label", "steps", "spent"),
    [
        (None, "steps taken", [50, 50, 50, 50], [50] * 4),
        ("samples", "samples used", [50, 12, 12, 12], [50, 48, 48, 48]),
        ("rounds", "rounds of communication", [50, 50, 250, 50], [50] * 4),
        ("messages", "messages sent", [50, 6, 30, 8], [50, 48, 48, 48]),
    ],
)
def test_each_entry_takes_the_steps_that_the_budget_buys(axis, label, steps, spent):
    report = studies.compare(PROBLEMS, METHODS, runs=2, steps=50, axis=axis, key=KEY)
    for name, taken, used in zip(ENTRIES, steps, spent):
        curve = report.curves["mean gap"][name]
        assert report[name].value == pytest.approx(2 * 0.999 ** (2 * taken), rel=1e-12)
        assert (curve.axis, curve.x[-1]) == (label, used)
    assert any("more samples in a step" in note for note in report.notes) == (axis is None)


@pytest.mark.parametrize(
    ("method", "costs"),
    [
        (methods.averaged(methods.blocks(0.1, length=5)), (4, 5, 8)),
        (methods.local(methods.richardson_romberg(0.1), every=5), (4, 5, 16)),
    ],
)
def test_a_round_costs_what_is_sent_when_it_is_sent(method, costs):
    assert methods.costs_of(falling(4), method) == costs


def test_a_budget_below_one_round_and_unmatched_methods_are_refused():
    with pytest.raises(InputError, match="'shared': It needs 8 messages"):
        studies.compare.plan(PROBLEMS, METHODS, runs=2, steps=7, axis="messages")
    with pytest.raises(InputError, match="under the same names"):
        studies.compare.plan(PROBLEMS, {"token": sgd(0.1)}, runs=2, steps=7)


def test_the_area_is_that_of_the_mean_gap_and_tunes_for_an_early_fall():
    problem = problems.quadratic(chains.iid(2), [1, 1], [1, -1], x0=10)
    sizes = [0.01, 0.2]
    entries = {
        "exact": [sgd(size) for size in sizes],
        "sampled": [methods.delayed(sgd(size), 0) for size in sizes],
    }
    options = {"runs": 400, "steps": 1000, "key": KEY}
    by_area = studies.compare(problem, entries, criterion="area", **options)
    by_last = studies.compare(problem, entries, **options)
    area = np.trapezoid(problem.exact_mean(sgd(0.2), steps=range(1001))) / 1000
    assert by_area["exact"].value == pytest.approx(area, rel=0.01)
    assert agrees(by_area["sampled"], by_area["exact"].value)
    assert by_area["sampled"].high - by_area["sampled"].low < 0.05 * area
    for name in entries:
        assert (by_area[f"{name}: choice"].value, by_last[f"{name}: choice"].value) == (2, 1)


def signs(stay, copies):
    alone = problems.quadratic(chains.sticky(2, stay), [1, 1], [1, -1])
    return problems.agents(alone, copies=copies)


@pytest.mark.slow
def test_the_deep_tail_of_local_steps_is_the_exact_one_of_the_mean_noise():
    """The mean iterate is the mean of 32 signs, so the gap is 1/2 only if they all agree."""
    alone = problems.quadratic(chains.iid(2), [1, 1], [1, -1])
    team = problems.agents(alone, copies=4)
    method = methods.local(sgd(lambda k: 1 / (k + 1)), every=3)
    options = {"steps": 8, "after": 7, "envelope": lambda k: 0.5 + 0 * k, "down_to": 1e-9}
    tail = mcjax.deep_tail(team, method, key=KEY, ensembles=32, **options)
    survival = tail.survival(0.99)
    assert agrees(survival, 2.0**-31)
    assert 2.0**-31 / 10 < survival.low < survival.high < 10 * 2.0**-31


@pytest.mark.slow
def test_one_agents_rare_start_is_independent_of_anothers_start():
    """Only b = 2 and b = 4 together give x_1 = 3, whose gap is 4.5."""
    fair = problems.linear(chains.iid(2), A=[1, 1], b=[2, 0])
    rare = problems.linear(chains.finite([[1 - 1e-6, 1e-6]] * 2), A=[1, 1], b=[0, 4])
    team = problems.agents([fair, rare], x_star=[0.0])
    tail = mcjax.deep_tail(team, sgd(1.0), key=KEY, steps=1, envelope=lambda k: 1, down_to=1e-6)
    assert agrees(tail.survival(4.0), 5e-7)


@pytest.mark.slow
@pytest.mark.parametrize("method", [harmonic(), methods.local(harmonic(), 4)])
def test_the_studies_take_agents_whose_joint_chain_is_too_large(method):
    options = {"runs": 400, "steps": 300, "key": KEY}
    bounds = {"tight": lambda k: 1e-3 / k}
    report = studies.convergence(signs(0.5, 40), method, bounds=bounds, **options)
    (exact,) = signs(0.5, 1).exact_mean(harmonic(), steps=[300]) / 40
    assert agrees(report["mean"], exact)
    assert report["tight"].verdict == "violated"


@pytest.mark.slow
def test_the_search_finds_the_slowest_chain_of_gossiping_agents():
    method = methods.gossip(harmonic(), networkx.path_graph(3))

    def instance(stay):
        return signs(stay, 3), method, lambda k: 1 / k

    box = {"stay": (0.1, 0.8)}
    report = studies.worst_case(
        instance, box, steps=50, evaluations=16, restarts=1, runs=2**14, key=KEY
    )
    steps = np.arange(1, 51)
    exact = np.max(steps * signs(0.8, 1).exact_mean(harmonic(), steps=steps)) / 3
    assert report["stay"].value == pytest.approx(0.8, abs=0.01)
    assert report["ratio"].value == pytest.approx(exact, rel=0.07)  # six standard errors


@pytest.mark.slow
def test_the_bootstrap_weights_each_agents_field():
    """Identical agents with additive noise have the same mean iterate, whatever their rounds."""
    method = sgd(mcjax.schedules.power(0.5, 10, 0.7))
    options = {"runs": 50, "steps": 200, "intervals": ["bootstrap"], "key": KEY}
    shared, local = (
        studies.coverage(signs(0.5, 3), methods.averaged(each), **options).curves["median width"]
        for each in (method, methods.local(method, 4))
    )
    assert shared["bootstrap"].value[-1] > 0.01
    np.testing.assert_allclose(local["bootstrap"].value, shared["bootstrap"].value, rtol=1e-9)


@pytest.mark.slow
def test_the_example_of_control_variates_removes_the_bias(tmp_path):
    mcjax.experiments.run(TESTS.parent / "examples/local_bias.toml", tmp_path)
    (report,) = mcjax.experiments.load(tmp_path).values()
    assert report["with control variates"].high < report["100 local steps"].low / 100


def test_an_experiment_file_divides_a_table_by_a_column(tmp_path):
    (tmp_path / "rows.csv").write_text("site,dose,y\nOslo,1,2\nOslo,2,4\nRome,3,6\nBern,1.5,3\n")
    (tmp_path / "e.toml").write_text("""
        [study]
        use = "compare"
        runs = 2
        steps = 100
        axis = "rounds"
        entries.local = { use = "local", method = { use = "sgd", schedule = 0.1 }, every = 2 }
        [study.problem]
        use = "divided"
        table = { use = "read_table", path = "rows.csv", target = "y" }
        agents = "site"
    """)
    mcjax.experiments.run(tmp_path / "e.toml", tmp_path / "out")
    (report,) = mcjax.experiments.load(tmp_path / "out").values()
    curve = report.curves["mean gap"]["local"]
    assert curve.high[-1] < 1e-10 < curve.value[0]
