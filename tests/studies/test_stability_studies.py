import dataclasses
import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import networkx
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from support import KEY, reference

import mcjax
from mcjax import chains, problems, studies
from mcjax.engine._staging import stage
from mcjax.theory.stability import Constants

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(12, 2))
GAME = RNG.normal(size=(5, 2, 2)), RNG.normal(size=(5, 2)), RNG.normal(size=(5, 2))
numbers = np.vectorize(lambda text: float(Fraction(text)))


def tight(name):
    return functools.partial(problems.nearly_tight, name)


def near(finding, truth):
    """Within twice the 99% interval's reach, which is beyond a false-alarm rate of 1e-6."""
    low, high = (2 * limit - finding.value for limit in (finding.low, finding.high))
    return low - 1e-12 <= truth <= high + 1e-12


def enumerated(case):
    given = case["inputs"]
    shares = [Fraction(p) for p in given["probs"]]
    rows = numbers([[point.get(name, "0") for name in "abcqhm"] for point in given["points"]])
    rows = np.repeat(rows, [int(p * shares[0].denominator) for p in shares], axis=0)
    chain = chains.finite(numbers(given["P"]), start=numbers(given["pi1"]))
    r_w, r_v = numbers([given["r_w"], given["r_v"]])
    if r_v:
        return problems.saddle_family(
            rows[:, 0, None, None], rows[:, 1:2], rows[:, 2:3], radii=(r_w, r_v)
        ), chain

    def loss(w, z):
        return z[1] * w + z[3] * w**2 / 2 + z[4] * jnp.abs(w - z[5])

    project = mcjax.projections.box(-r_w, r_w)
    return problems.Learning(
        loss, rows, x0=0.0, project=project, x_star=numbers(given["w_star"])
    ), chain


EXACT = {case["inputs"]["name"]: case for case in reference("stability")["exact"]}
GAMES = [name for name, case in EXACT.items() if "weak_pd_population" in case["values"]]


@pytest.mark.slow
@pytest.mark.parametrize("indices", [1, "all"])
@pytest.mark.parametrize("name", EXACT)
def test_the_estimators_match_exact_enumeration(name, indices, backend):
    assert_matches_enumeration(EXACT[name], indices, backend)


@pytest.mark.parametrize("name", [next(iter(EXACT)), GAMES[0]])
def test_one_twin_matches_exact_enumeration(name):
    assert_matches_enumeration(EXACT[name], 1, "auto")


def assert_matches_enumeration(case, indices, backend):
    (task, chain), given = enumerated(case), case["inputs"]
    options = {"steps": given["T"], "schedule": float(Fraction(given["eta"])), "indices": indices}
    report = studies.generalization(
        task, {"P": chain}, key=KEY, runs=100_000, backend=backend, **options
    )
    exact = {name: value["float"] for name, value in case["values"].items()}
    if task.saddle:
        expected = {
            "weak_risk": exact["weak_pd_population"],
            "weak_empirical_risk": exact["weak_pd_empirical"],
            "weak_generalization_gap": exact["weak_pd_generalization"],
            "strong_gap": exact["strong_gap_population"],
            "strong_empirical_gap": exact["strong_gap_empirical"],
            "primal_risk": exact["primal_population"],
            "primal_generalization_gap": exact["primal_population"] - exact["primal_empirical"],
        }
    else:
        expected = {
            name: exact[name]
            for name in ("generalization_gap", "optimization_error", "excess_risk")
        }
        expected["direct_generalization_gap"] = exact["generalization_gap"]
    for name, truth in (expected | {"stability": exact["stability"]}).items():
        assert near(report[name], truth), name
        assert not near(report[name], truth + 0.03), name


PATHWISE = {
    "smooth": lambda: problems.linear_model(FEATURES, FEATURES[:, 0] > 0, radius=1),
    "non-smooth": lambda: problems.linear_model(FEATURES, FEATURES[:, 0], "absolute", radius=1),
    "pairs": lambda: problems.pairwise_auc(FEATURES, FEATURES[:, 0] > 0),
    "smooth saddle": lambda: problems.saddle_family(*GAME, rho=0.3),
    "non-smooth saddle": lambda: problems.saddle_family(*GAME, kappa=0.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PATHWISE)
def test_theorems_1_and_6_hold_on_every_replicate(name):
    task, rng = PATHWISE[name](), np.random.default_rng(0)
    paths = {str(i): chains.finite(rng.dirichlet(np.full(4, 0.3), 4), start=i) for i in range(3)}
    for schedule in (0.03, mcjax.schedules.power(0.1, 1, 0.7)):
        options = {"runs": 300, "steps": [1, 3, 12], "schedule": schedule, "indices": "all"}
        report = studies.generalization(task, paths, key=KEY, **options)
        for label, curve in report.curves["stability"].items():
            if curve.kind == "bound":
                worst = [
                    report.results[f"{label[-2]}, n=4, T={T}"]["stability"].max() for T in curve.x
                ]
                assert np.all(worst <= curve.value * (1 + 1e-12)), label
                assert {each.status for each in report[label].hypotheses} == {"certified"}


def ratio(finding):
    return 1 / finding.looseness


def test_the_linear_instance_is_tight_on_any_chain():
    n, walks = 32, {"cycle": chains.lazy_cycle, "cold": lambda n: chains.sticky(n, 0.9, start=3)}
    report = studies.generalization(tight("linear"), walks, key=KEY, runs=20_000, n=n)
    for chain in walks:
        sharp = report[f"Theorem 1 sharp [{chain}]"]
        assert near(sharp, sharp.bound / 2)
        assert not near(sharp, 0.6 * sharp.bound)  # a root mean square would give 0.71 or more
        assert near(report[f"generalization_gap [{chain}]"], sharp.bound / 2)
        assert report[f"Theorem 1 [{chain}]"].bound * (n + 1) / (4 * n) == pytest.approx(
            sharp.bound / 2
        )
        assert report[f"Lemma A.4 [{chain}]"].verdict == "inconclusive"  # it is an equality


def test_opposite_data_sets_attain_the_sharp_form():
    task = dataclasses.replace(tight("linear")(steps=9, step_size=0.1), _fixed_rows=(0, 1))
    report = studies.generalization(task, key=KEY, runs=5, n=4, steps=9, indices="all")
    assert ratio(report["Theorem 1 sharp"]) == pytest.approx(1, rel=1e-12)


@pytest.mark.slow
def test_the_linear_saddle_adds_both_players_distances():
    report = studies.generalization(tight("linear saddle"), key=KEY, runs=20_000, n=64)
    sharp = report["Theorem 6 sharp"]
    assert near(sharp, sharp.bound / 2)
    assert near(report["weak_generalization_gap"], sharp.bound / 2)
    assert sharp.bound / 2 / report["Theorem 6"].bound == pytest.approx(0.065, abs=0.002)


@pytest.mark.parametrize(
    ("name", "printed", "sharp"), [("bassily", 0.17, 0.33), ("staircase", 0.20, 0.38)]
)
@pytest.mark.slow
def test_the_non_smooth_instances_reach_their_ratios(name, printed, sharp):
    report = studies.generalization(tight(name), key=KEY, runs=12, n=256, steps=4096, indices=1)
    for theorem, expected in (("Theorem 1", printed), ("Theorem 1 sharp", sharp)):
        assert report[theorem].verdict == "holds"
        assert near(report[theorem], expected * report[theorem].bound)
        assert not near(report[theorem], 2 * expected * report[theorem].bound)


@pytest.mark.parametrize(
    ("name", "theorem", "ratios"),
    [
        ("absolute", "Theorem B.1", [0.968, 0.997]),
        ("absolute saddle", "Theorem C.3", [0.470, 0.497]),
    ],
)
@pytest.mark.slow
def test_the_optimization_bounds_are_nearly_attained(name, theorem, ratios):
    report = studies.optimization(
        tight(name), key=KEY, runs=2, n=64, steps=[4096, 65_536], schedule=0.01
    )
    curves = next(curves for curves in report.curves.values() if theorem in curves)
    np.testing.assert_allclose(curves["iid"].value / curves[theorem].value, ratios, atol=6e-4)
    assert (report[theorem].verdict, report[theorem].proved) == (
        ("holds", True) if name == "absolute" else ("vacuous", False)  # the gap is at most G D
    )


@functools.cache
def cancer():
    return problems.linear_model(*load_breast_cancer(return_X_y=True), radius=2)


@pytest.mark.slow
def test_the_lazy_cycles_risk_bounds_are_vacuous():
    walks = {
        "iid": chains.iid,
        "cycle": chains.lazy_cycle,
        "karate": chains.simple_walk(networkx.karate_club_graph()),
    }
    report = studies.generalization(cancer(), walks, key=KEY, runs=100, n=[64, 4096], indices=2)

    def verdicts(theorem):
        return [report[f"Theorem {theorem} [{name}]"].verdict for name in walks]

    assert verdicts("1") == ["holds"] * 3
    assert verdicts("3") == verdicts("B.1") == ["holds", "vacuous", "not applicable"]


@pytest.mark.slow
def test_the_tail_test_counts_paths_and_can_fail():
    options = {"key": KEY, "runs": 400, "n": 64, "steps": 20_000}
    assert studies.optimization(cancer(), **options)["Theorem B.2"].verdict == "holds"
    lie = dataclasses.replace(cancer().constants, G=1e-3, B=1e-3, D0=0)
    assert (
        studies.optimization(dataclasses.replace(cancer(), constants=lie), **options)[
            "Theorem B.2"
        ].verdict
        == "violated"
    )


def test_a_quantile_beyond_the_runs_is_unresolved():
    options = {"runs": 40, "n": 8, "steps": [50, 100]}
    results = studies.optimization(cancer(), key=KEY, **options).results
    for delta, level in {0.25: "0.75", 0.01: "0.99", 1e-9: "0.999999999"}.items():
        report = studies.optimization.plan(cancer(), delta=delta, **options).conclude(results)
        curve = report.curves[f"{level} quantile"]["iid"]
        assert np.isnan(curve.value).tolist() == [40 * delta < 1] * 2
        assert np.isfinite(curve.low).all()


def test_a_pairwise_loss_doubles_the_bound_and_stays_within_it():
    task = PATHWISE["pairs"]()
    options = {"runs": 300, "n": 32, "steps": 40, "schedule": 0.003, "indices": 2}
    report = studies.generalization(task, key=KEY, **options)
    assert report["Theorem 1"].bound == pytest.approx(2 * 2 * task.constants.G * 40 * 0.003 / 32)
    assert report["Theorem 1"].verdict == "holds"
    assert report["stability"].low > 0


@pytest.mark.parametrize(("G", "verdict"), [(1, "holds"), (1e-3, "violated")])
def test_a_tail_bound_is_judged_by_its_constants(G, verdict):
    constants = Constants(G=G, L=1, B=G, f0=G, D0=0)
    task = problems.Learning(
        lambda w, z: jnp.abs(w - z), [0.0, 0.0], x0=0.0, x_star=0.0, constants=constants
    )
    task = dataclasses.replace(task, grad=lambda w, z: -1e-3)  # it drifts by 1e-5 a step
    report = studies.optimization(task, key=KEY, runs=200, n=2, steps=999, schedule=0.01)
    assert report["optimization_error"].value == pytest.approx(0.005)
    assert report["Theorem B.2"].verdict == verdict


def own(loss=lambda x, z: z * x, population=(-1.0, 1.0), method=None, chain=None, **options):
    options = {"x0": 0.0, "key": KEY, "runs": 4000, "steps": 16} | options
    return studies.stability(
        loss, population, chain or chains.iid(16), method or mcjax.sgd(0.1), **options
    )


def test_a_users_loss_and_the_last_iterate():
    report = own()
    assert near(report["stability"], 0.1)  # the sum of the steps, over n
    assert near(report["generalization_gap"], 0.1)


def test_coupled_runs_share_their_path():
    report = own(loss=lambda x, z: (x - z) ** 2, population=[1.0], chain=chains.lazy_cycle(16))
    assert report["stability"].high == 0


def test_a_replacement_may_equal_the_example():
    per_run = own(chain=chains.iid(1), steps=1).results["measured, n=1, T=1"]["stability"]
    assert set(per_run.ravel()) == {0, 0.2}


@pytest.mark.slow
def test_a_negative_weak_empirical_risk_is_not_clipped():
    task = problems.saddle_family(
        np.ones((4, 1, 1)), [[1], [1], [-1], [-1]], [[1], [-1], [1], [-1]]
    )
    report = studies.generalization(task, key=KEY, runs=100_000, n=64, indices=1, schedule=0.0613)
    assert report["weak_empirical_risk"].high < 0 < report["weak_risk"].value
    assert near(report["weak_empirical_risk"], -0.015)
    assert near(report["weak_risk"], 0)
    assert report["strong_gap"].low > 0.3


def test_stability_is_measured_in_float64_and_a_zero_norm_is_safe():
    with jax.enable_x64(False):
        assert near(own(x0=1e4, method=mcjax.sgd(1e-6))["stability"], 1e-6)
    kinked = problems.saddle_family(*GAME, kappa=0.5)
    assert np.isfinite(
        jax.tree.leaves(jax.grad(kinked.loss)(kinked.x0, kinked.population[0]))
    ).all()


def test_a_small_ball_hides_the_instability():
    drifting = {"population": [1.0] * 9 + [-1.0], "steps": 256, "chain": chains.iid(256)}
    free, caged = (
        own(method=mcjax.sgd(0.03, project=project, average="step"), **drifting)["stability"]
        for project in (None, mcjax.projections.ball(0.05))
    )
    assert near(free, 0.36 * 0.03 * 257 / 2 / 256)
    assert caged.high < free.low / 20


def test_rounding_violates_no_lemma():
    report = studies.generalization(tight("absolute"), key=KEY, runs=16, n=37)
    assert report["stability"].value == 0
    assert report["Lemma A.4"].verdict == "vacuous"  # with one row, no gap is possible


def test_the_mean_squared_gradient_covers_every_step():
    constants = Constants(G=1, L=1, f0=0.5, convex=False)
    task = problems.Learning(lambda w, z: (w - z) ** 2 / 2, [1.0], x0=0.0, constants=constants)
    schedule, T = mcjax.schedules.harmonic(0.6, 1), 5000
    report = studies.optimization(task, key=KEY, runs=2000, n=4, steps=T, schedule=schedule)
    sizes = schedule(np.arange(T))
    squares = np.cumprod(1 - sizes) ** 2
    assert near(report["mean_squared_gradient"], np.average(squares, weights=sizes))
    assert not near(report["mean_squared_gradient"], np.average(squares, weights=sizes) * 0.999)
    assert report["least_squared_gradient"].value == pytest.approx(squares[-1])
    theorem = report["Theorem B.3 mean"]
    assert theorem.value == report["mean_squared_gradient"].value
    assert (theorem.verdict, theorem.bound > constants.G**2) == ("vacuous", True)


def test_the_least_squared_gradient_allows_for_unrecorded_steps():
    constants = Constants(G=1.5, L=0.5, f0=20, convex=False)
    task = problems.Learning(lambda w, z: w + jnp.sin(w) / 2, [0.0], x0=0.0, constants=constants)
    report = studies.optimization(task, key=KEY, runs=2, n=2, steps=2100, schedule=0.002)
    w, squares = 0.0, []
    for _ in range(2100):
        w -= 0.002 * (1 + np.cos(w) / 2)
        squares.append((1 + np.cos(w) / 2) ** 2)
    finding = report["least_squared_gradient"]
    assert 0.8 * min(squares) < finding.low <= min(squares) < finding.value


@pytest.mark.parametrize("chain", [chains.iid, chains.lazy_cycle, lambda n: chains.sticky(n, 0.5)])
def test_all_sizes_of_a_sweep_share_one_program(chain):
    task = tight("linear")(steps=1, step_size=1)
    plan = studies.generalization.plan(task, {"P": chain}, runs=2, n=[16, 100], indices=2)
    small, large = (stage(job.problem, KEY, {}).program for job in plan.jobs.values())
    assert small == large


@pytest.mark.parametrize("n", [5, 70])
def test_a_data_sets_shares_count_each_example_once(n):
    task = problems.Learning(jnp.multiply, np.arange(8), x0=0.0)
    examples = np.asarray(task.examples(KEY, jnp.arange(n)), int)
    _, shares = task.whole(KEY, n)
    np.testing.assert_allclose(shares, np.bincount(examples, minlength=8) / n, rtol=1e-6)


def test_a_projection_rules_out_theorem_b3():
    options = {"x0": 0.0, "constants": Constants(G=1, L=0.01, f0=0, convex=False), "x_star": 0.0}
    task = problems.Learning(jnp.multiply, [1.0], project=mcjax.projections.box(0, 1), **options)
    report = studies.optimization(task, key=KEY, runs=2, n=4, steps=200, schedule=0.01)
    assert report["Theorem B.3"].verdict == "not applicable"
    with pytest.raises(mcjax.InputError, match="nothing projects"):
        problems.Learning(jnp.multiply, [1.0], x0=0.0, constants=Constants(G=1, diameter=1))


def test_a_changed_task_is_declared_and_an_untested_theorem_is_named():
    task = tight("linear")(steps=4, step_size=0.1)
    options = {"key": KEY, "runs": 50, "n": 4, "indices": "all"}
    for changed, status in ((task, "certified"), (dataclasses.replace(task, x0=1.0), "declared")):
        report = studies.generalization(changed, **options)
        assert report["Theorem 1"].hypotheses[0].status == status
    assert "Theorem 3 was not tested: it needs x_star." in report.notes


def test_a_diverged_run_counts_in_every_risk():
    task = problems.Learning(
        lambda w, z: (w - z) ** 2, [0.0, 1.0], x0=5.0, x_star=0.5, constants=Constants(G=1, L=2)
    )
    with pytest.warns(mcjax.SimulationWarning, match="diverged"):
        report = studies.generalization(task, key=KEY, runs=4, n=2, steps=400, schedule=1e3)
    assert report["excess_risk"].value == report["generalization_gap"].value == np.inf
    assert report["Lemma A.4"].verdict == "inconclusive"


def test_a_list_of_chains_is_a_sweep_along_lambda():
    task = problems.linear_model(FEATURES, FEATURES[:, 0] > 0, "logistic")
    fast, slow = chains.sticky(8, 0.5), chains.sticky(8, 0.9)
    options = {"runs": 32, "steps": 64, "key": KEY}
    swept = studies.optimization(task, {"sticky": [slow, fast]}, **options)
    apart = studies.optimization(task, {"fast": fast, "slow": slow}, **options)
    curves, singles = (report.curves["optimization_error"] for report in (swept, apart))
    np.testing.assert_allclose(curves["sticky"].x, [2 / (1 - 0.5), 2 / (1 - 0.9)])
    for place, name in enumerate(["fast", "slow"]):
        assert curves["sticky"].value[place] == pytest.approx(singles[name].value[0])
        assert curves["Theorem B.1"].value[place] == singles[f"Theorem B.1 [{name}]"].value[0]


@pytest.mark.parametrize(
    "listed, message",
    [
        ([], "one size"),
        ([chains.iid(4), chains.sticky(8, 0.5)], "one size"),
        ([chains.iid(4), chains.sticky(4, 0)], "same lambda"),
        ([chains.finite([[0, 1], [1, 0]])], "periodic"),
        ([chains.lazy_cycle], "finite chain"),
    ],
)
def test_a_list_of_chains_that_is_no_sweep_is_refused(listed, message):
    with pytest.raises(mcjax.InputError, match=message):
        studies.generalization.plan(tight("linear"), {"list": listed}, runs=8)
