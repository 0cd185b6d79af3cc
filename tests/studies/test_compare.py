import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM, KEY, means_agree, sign_problem

import mcjax
from mcjax import InputError, chains, experiments, sgd
from mcjax.experiments._run._planning import prepare
from mcjax.studies import compare, grid
from mcjax.studies._compare._entries import bare

STEPS = 200
SIZES = [1e-4, 0.02, 0.5]  # too short to arrive, about right, and noisy


def quadratic(stay=0.8):
    return mcjax.problems.quadratic(chains.sticky(2, stay), [1, 1], [1, -1], x0=2)


def exact(problem, size):
    return problem.exact_mean(sgd(size), steps=[STEPS])[0]


def run(*arguments, **options):
    return compare(*arguments, **({"runs": 400, "steps": STEPS, "key": KEY} | options))


def repeated(plan, repeats):
    """The plan's reports on disjoint ranges of runs."""
    (runs,) = {job.runs for job in plan.jobs.values()}
    results = {name: job.run(KEY, runs=repeats * runs) for name, job in plan.jobs.items()}

    def part(result, start):
        rows = jax.tree.map(lambda array: array[start : start + runs], result)
        return dataclasses.replace(rows, runs=range(runs))

    return [
        plan.conclude({name: part(result, i * runs) for name, result in results.items()})
        for i in range(repeats)
    ]


def test_an_entry_is_its_last_mean_gap_and_a_difference_is_paired():
    report = run(sign_problem(), {"a": sgd(0.1), "b": sgd(0.101)})
    a, b = (
        mcjax.simulate(sign_problem(), sgd(size), key=KEY, runs=400, steps=STEPS)["gap"][:, -1]
        for size in (0.1, 0.101)
    )
    assert list(report) == ["a", "b", "a - b"]
    assert report["a"].value == pytest.approx(a.mean())
    assert report["a - b"].value == pytest.approx((a - b).mean())
    assert report["a"].high > report["b"].low
    assert "a is better" in report["a - b"].detail


def test_the_paired_intervals_cover_the_exact_differences_at_once():
    problem = quadratic()
    sizes = {"a": 0.02, "b": 0.03, "c": 0.2}
    entries = {name: sgd(size) for name, size in sizes.items()}
    reports = repeated(compare.plan(bare(problem), entries, runs=100, steps=STEPS), 200)
    means = {name: exact(problem, size) for name, size in sizes.items()}

    def misses(scale):
        return sum(
            any(
                not r[f"{a} - {b}"].low <= scale * (means[a] - means[b]) <= r[f"{a} - {b}"].high
                for a, b in ("ab", "ac", "bc")
            )
            for r in reports
        )

    assert misses(1) <= stats.binom.isf(FALSE_ALARM, len(reports), 0.01) < misses(0.5)


class Coordinate(mcjax.Method):
    """Stays at the start and shows one of its coordinates, which all have the same law."""

    weights: jax.Array

    def init(self, x0, oracle):
        return x0

    def step(self, key, k, state, oracle):
        return state

    def output(self, state):
        return self.weights * state


def test_tuning_among_settings_of_one_law_does_not_flatter_the_measurement():
    problem = mcjax.Problem(
        chains.iid(2),
        x0=lambda key: jax.random.normal(key, (6,)),
        loss=lambda x, z: x @ x,
        gap=lambda x: x @ x,
    )
    entries = {"any": [Coordinate(row) for row in jnp.eye(6)]}
    plan = compare.plan(problem, entries, runs=8, tuning_runs=8, steps=1)
    assert means_agree([report["any"].value for report in repeated(plan, 200)], 1)

    gaps = [job.run(KEY, runs=200 * 16)["gap"][:, -1] for job in plan.jobs.values()]
    best_on_all_runs = np.reshape(gaps, (6, 200, 16)).mean(axis=2).min(axis=0)
    assert not means_agree(best_on_all_runs, 1)


@pytest.mark.parametrize("make", [lambda problem: problem, bare], ids=["exact", "sampled"])
def test_the_choice_is_reported_and_so_is_an_edge(make):
    problem = quadratic()
    entries = {
        "inside": grid(sgd, schedule=SIZES),
        "low": grid(sgd, schedule=np.array([0.2, 0.02, 0.5])),
        "high": grid(sgd, schedule=SIZES[:2]),
        "listed": [sgd(size) for size in SIZES[1:]],
    }
    report = run(make(problem), entries)
    assert [report[f"{name}: schedule"].value for name in ("inside", "low", "high")] == [0.02] * 3
    assert report["inside"].low <= exact(problem, 0.02) <= report["inside"].high
    assert "schedule=0.02" in report["inside"].detail
    assert [note.partition(" tried")[0] for note in report.notes if "edge" in note] == [
        "low: the best schedule, 0.02, is the least",
        "high: the best schedule, 0.02, is the largest",
        "listed: the best choice, #1, is the first",
    ]


@pytest.mark.parametrize("criterion", ["mean", "median"])
def test_a_diverged_setting_loses_and_a_grid_of_them_is_named(criterion):
    entries = {"some": grid(sgd, schedule=[1e9, 0.5]), "all": grid(sgd, schedule=[1e9, 1e10])}
    report = run(quadratic(), entries, criterion=criterion)
    assert report["some: schedule"].value == 0.5
    assert report["all"].value == np.inf
    assert report["some - all"].value == -np.inf
    notes = " ".join(report.notes)
    assert "some: 1 of 2 settings diverged" in notes
    assert "all: every setting diverged" in notes


def test_chains_are_compared_directly_or_as_problems():
    stays = {"slow": 0.9, "fast": 0.1}
    method = grid(sgd, schedule=SIZES)
    direct = run(quadratic(), {n: chains.sticky(2, s) for n, s in stays.items()}, method=method)
    assert dict(direct) == dict(run({n: quadratic(s) for n, s in stays.items()}, method=method))
    truth = exact(quadratic(0.9), 0.02) - exact(quadratic(0.1), 0.02)
    assert direct["slow - fast"].value == pytest.approx(truth, rel=1e-12)
    sampled = run(
        bare(quadratic()), {n: chains.sticky(2, s) for n, s in stays.items()}, method=method
    )
    assert 0 < sampled["slow - fast"].low < truth < sampled["slow - fast"].high


def test_grids_nest_and_keep_their_axes_apart():
    inner = grid(dict, size=[1, 2], fixed=(3, 4))
    both = grid(dict, x=inner, y=inner, flag=[True, None])
    assert both.describe(both.settings[3]) == "x.size=1, y.size=2, flag=None"
    assert both.settings[3].value["y"] == {"size": 2, "fixed": (3, 4)}
    assert both.axes[2].edge(0) is None


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        ({}, {}, "Name what to compare"),
        ({"a": 0.1}, {}, "The entry 'a': method must be"),
        ({"a": []}, {}, "must hold from 1"),
        ({"a": chains.iid([0.9, 0.1])}, {}, "stationary distribution differs"),
        ({"a": chains.iid(3)}, {}, "3 states"),
        ({"a": sgd(0.1)}, {"method": sgd(0.1)}, "Leave it out"),
        ({"a": sgd(0.1)}, {"criterion": "medain"}, "Did you mean 'median'"),
        ({"a": sgd(0.1)}, {"criterion": 50}, "below 1"),
        (dict.fromkeys(["a", "b", "a - b"], sgd(0.1)), {}, "Rename"),
    ],
)
def test_bad_input_is_refused(entries, options, message):
    with pytest.raises(InputError, match=message):
        compare.plan(quadratic(), entries, runs=10, steps=10, **options)


EXPERIMENT = """
[study]
use = "compare"
runs = 400
steps = 200
problem = { use = "quadratic", chain = { use = "sticky", law = 2, stay = 0.8 }, hessians = [1, 1], offsets = [1, -1], x0 = 2 }
[study.entries]
"$x_{1$" = { use = "sgd", schedule = { use = "constant", size = { grid = [0.02, 1e9] } } }
list = [{ use = "sgd", schedule = 0.5 }, { use = "sgd", schedule = 0.2 }]
"""


def test_a_batch_gives_the_report_of_the_call(tmp_path):
    (tmp_path / "e.toml").write_text(EXPERIMENT)
    experiments.run(tmp_path / "e.toml", tmp_path / "out")
    (stored,) = experiments.report(tmp_path / "out")["reports"].values()
    entries = {
        "$x_{1$": grid(lambda size: sgd(size), size=[0.02, 1e9]),
        "list": [sgd(0.5), sgd(0.2)],
    }
    direct = run(quadratic(), entries)
    assert list(stored) == list(direct)
    for name, finding in direct.items():
        assert dataclasses.astuple(stored[name])[:3] == pytest.approx(
            dataclasses.astuple(finding)[:3]
        )
    assert len(list((tmp_path / "out/report/figures").glob("*.pdf"))) == 1


def test_an_experiment_may_name_problems_and_tune_their_chains(tmp_path):
    (tmp_path / "e.toml").write_text("""
        [study]
        use = "compare"
        runs = 10
        steps = 10
        method = { use = "sgd", schedule = { grid = [0.1, 0.2] } }
        [study.problem.sticky]
        use = "quadratic"
        chain = { use = "sticky", law = 2, stay = { grid = [0.5] } }
        hessians = [1, { grid = [3] }]
        offsets = [1, -1]
    """)
    cuts = prepare(tmp_path / "e.toml", None).manifest.jobs
    assert [cut.job for cut in cuts] == [
        f"sticky: stay=0.5, hessians[1]=3, schedule={size}" for size in (0.1, 0.2)
    ]


def test_a_comparison_of_chains_keeps_the_problems_cautions():
    signs = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
    problem = mcjax.problems.with_noise(signs, C=1e-4, pareto=1.9)
    entries = {"a": mcjax.chains.sticky(2, 0.1), "b": mcjax.chains.sticky(2, 0.8)}
    options = {"method": mcjax.sgd(0.1), "key": KEY, "runs": 50, "steps": 10}
    assert "tail index 1.9" in " ".join(mcjax.studies.compare(problem, entries, **options).notes)
