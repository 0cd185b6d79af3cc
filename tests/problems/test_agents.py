"""The joint optimum, gap and exact answers of many agents, and tables that are divided."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from scipy import optimize
from support import KEY, harmonic, law_agrees, means_agree, paths

import mcjax
from mcjax import InputError, chains, io, methods, problems, studies

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(30, 3))
TARGETS = ROWS @ [1, -2, 0.5] + RANDOM.normal(size=30)
POINT = np.array([0.3, -0.2, 1.0])


def mean_field(problem, x, runs=1):
    """The stationary mean of the field at x, as one step of size 1 shows it in each run."""
    moved = mcjax.Problem(problem.chain, x0=x, grad=problem.grad, gap=jnp.sum)
    return x - mcjax.simulate(moved, mcjax.sgd(1.0), key=KEY, runs=runs, steps=1).final.x


def small_team(noise=0.0):
    first = problems.linear(chains.sticky(2, 0.6, start=0), A=[1, 3], b=[0, 2], x0=2)
    moves = [[0.1, 0.9, 0], [0, 0.5, 0.5], [0.7, 0, 0.3]]
    second = problems.linear(chains.finite(moves), A=[0.5, 1, 2], b=[3, -1, 4], x0=0)
    return problems.agents([first, problems.with_noise(second, B=noise, C=noise), first])


def test_the_chains_are_independent_and_each_its_own():
    laws = [[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]]
    own = [chains.sticky(laws[0], 0.5), chains.iid(laws[1]), chains.sticky(laws[2], 0.1)]
    team = problems.agents([problems.quadratic(chain, [1, 1], [0, 1]) for chain in own])
    z = paths(team.chain, runs=20_000, steps=3)
    for step in (0, 3):
        assert law_agrees(z[:, step] @ [4, 2, 1], np.kron(np.kron(*laws[:2]), laws[2]))


def test_td_agents_seek_the_root_of_their_mean_field():
    features = RANDOM.normal(size=(6, 3))
    worlds = [problems.garnet(6, 2, branches, seed=branches) for branches in (2, 3, 2)]
    A, b = 0, 0
    for world in worlds:
        P = world.transitions.mean(axis=1)
        weighted = features.T * chains.finite(P).analysis.stationary
        A += weighted @ (features - 0.9 * P @ features)
        b += weighted @ (world.transitions * world.rewards).sum(axis=2).mean(axis=1)
    team = problems.agents([problems.td(world, 0.9, features=features) for world in worlds])
    np.testing.assert_allclose(team.x_star, np.linalg.solve(A, b))
    assert team.gap(POINT) == pytest.approx(np.sum((POINT - team.x_star) ** 2) / 2)
    assert means_agree(mean_field(team, POINT, 20_000), (A @ POINT - b) / 3)


def test_least_squares_agents_have_the_mean_objective_though_none_has_full_rank():
    parts = [slice(0, 2), slice(2, 3), slice(3, 5)]
    team = problems.agents([problems.token_regression(ROWS[own], TARGETS[own]) for own in parts])

    def objective(x):
        return np.mean([np.mean((ROWS[own] @ x - TARGETS[own]) ** 2) / 2 for own in parts])

    least = optimize.minimize(objective, np.zeros(3), tol=1e-12)
    np.testing.assert_allclose(team.x_star, least.x, atol=1e-5)
    assert team.f_star == pytest.approx(least.fun)
    assert team.gap(POINT) == pytest.approx(objective(POINT) - least.fun)


@pytest.mark.slow
def test_logistic_agents_have_the_mean_objective():
    parts = {0.1: slice(0, 10), 0.3: slice(10, 30)}
    signs = np.sign(TARGETS)
    team = problems.agents(
        [
            problems.token_learning(ROWS[p], signs[p], chains.iid(2), ridge=r)
            for r, p in parts.items()
        ]
    )

    def objective(x):
        losses = np.logaddexp(0, -signs * (ROWS @ x))
        return np.mean([losses[own].mean() + ridge * x @ x / 2 for ridge, own in parts.items()])

    least = optimize.minimize(objective, np.zeros(3), tol=1e-12)
    assert team.gap(POINT) == pytest.approx(objective(POINT) - least.fun)
    assert means_agree(mean_field(team, team.x_star, 10_000), 0)


def test_agents_with_one_optimum_have_the_mean_of_their_gaps():
    alone = problems.nonconvex_pl()
    team = problems.agents([alone, problems.with_noise(alone, C=1)])
    assert team.gap(alone.x0) == pytest.approx(float(alone.gap(alone.x0)))


@pytest.mark.parametrize("average", [None, "uniform"])
def test_the_exact_mean_is_that_of_the_runs(average):
    team, method = small_team(noise=2.0), harmonic(average=average)
    result = mcjax.simulate(team, method, key=KEY, runs=50_000, steps=30)
    assert means_agree(result["gap"], team.exact_mean(method, steps=result.steps))
    assert not means_agree(result["gap"], small_team().exact_mean(method, steps=result.steps))


def test_the_limit_law_is_that_of_the_exact_mean_and_needs_no_joint_chain():
    team = small_team(noise=2.0)
    (late,) = team.exact_mean(harmonic(), steps=[100_000])
    assert team.limit_law(harmonic()).mean == pytest.approx(100_010 * late, rel=1e-3)

    alone = problems.td(problems.garnet(30, 2, 2), 0.9, features=8)
    many = problems.agents([alone] * 100)
    np.testing.assert_allclose(many.averaged_covariance, alone.averaged_covariance / 100)
    with pytest.raises(InputError, match="joint states"):
        many.exact_mean(steps=[10])


def own_loss(centre, x, z):
    return jnp.sum((x["w"] - centre - z.astype(float)) ** 2) / 2


def own_problem(centre, **options):
    options = {"x0": {"w": np.zeros(2)}, "gap": lambda x: 0.0} | options
    return mcjax.Problem(chains.iid(1), loss=Partial(own_loss, centre), **options)


def test_own_problems_take_a_gap_or_an_optimum_and_keep_their_loss():
    members = [own_problem(centre) for centre in (1.0, 2.0, 6.0)]
    with pytest.raises(InputError, match="Give gap="):
        problems.agents(members)
    team = problems.agents(members, x_star={"w": [3, 3]})
    assert team.gap(team.x0) == 9
    assert team.oracle(KEY, jnp.zeros(3, int)).value(team.x0) == pytest.approx(41 / 3)
    searching = methods.local(mcjax.sgd(optax.polyak_sgd()), 1)
    final = mcjax.simulate(team, searching, key=KEY, runs=1, steps=1).final
    np.testing.assert_allclose(final.x["w"], 1.5)


def test_an_agent_that_indexes_beyond_its_table_is_warned_of():
    def loss(x, z):
        return (x - jnp.array([1.0, 2.0])[z]) ** 2

    team = problems.agents([mcjax.Problem(chains.iid(3), x0=0, loss=loss, gap=abs)] * 2, gap=abs)
    with pytest.warns(UserWarning, match="indexed out of range"):
        mcjax.simulate(team, mcjax.sgd(0.1), key=KEY, runs=2, steps=2)


def test_the_program_does_not_grow_with_the_agents():
    members = [problems.td(problems.garnet(8, 2, 2, seed=n), 0.5, features=3) for n in range(12)]
    method = methods.local(mcjax.sgd(0.1), 10)

    def equations(team):
        def step(key):
            z = team.chain.init(key)
            oracle = team.oracle(key, z)
            state = method.init(jnp.zeros(3), oracle)
            return method.step(key, jnp.int32(0), state, oracle), team.chain.step(key, z)

        return len(jax.make_jaxpr(step)(KEY).eqns)

    assert equations(problems.agents(members[:3])) == equations(problems.agents(members))


def test_many_kinds_of_agent_are_warned_of():
    members = [
        mcjax.Problem(chains.iid(1), x0=0, loss=lambda x, z, c=c: (x - c) ** 2, gap=abs)
        for c in range(13)
    ]
    with pytest.warns(UserWarning, match="13 kinds"):
        problems.agents(members, gap=abs)


def scalar(chain=None, **options):
    return problems.linear(chain or chains.iid(2), [1, 1], [0, 1], **options)


def rotating(A):
    return problems.linear(chains.iid(1), [A], [[0, 0]])


PAIRS = chains.transitions(chains.iid(2))
REFUSED = {
    "a list with a problem": lambda: [],
    "Agent 1 must be a mcjax.Problem": lambda: [scalar(), chains.iid(2)],
    r"iterates must have one shape.*float64\[1\].*agent 1": lambda: [scalar(), rotating(np.eye(2))],
    "samples must have": lambda: [scalar(), problems.linear(PAIRS, np.ones((2, 2)), np.eye(2))],
    "cannot be worked out": lambda: [scalar(), problems.quadratic(None, [1], [3])],
    "their mean is not": lambda: [rotating([[1, 9], [0, 1]]), rotating([[1, 0], [9, 1]])],
    "itself a team": lambda: [problems.agents([scalar()])],
    "draw their starts": lambda: [
        own_problem(1.0, x0=lambda key: {"w": jnp.ones(2)}) for _ in "ab"
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_agents_are_refused(message):
    with pytest.raises(InputError, match=message):
        problems.agents(REFUSED[message]())


SITES = np.repeat([7.0, 2.0, 5.0], [20, 3, 7])
TABLE = io.Table(np.c_[SITES, ROWS], TARGETS, ("site", "a", "b", "c"), "y")


def test_a_table_divided_by_a_column_weights_all_rows_alike():
    team = problems.divided(TABLE, "site", stay=0.5)
    best, (squares,), *_ = np.linalg.lstsq(ROWS, TARGETS)
    np.testing.assert_allclose(team.x_star, best)
    assert team.gap(POINT) == pytest.approx((np.sum((ROWS @ POINT - TARGETS) ** 2) - squares) / 60)
    assert means_agree(mean_field(team, POINT, 20_000), ROWS.T @ (ROWS @ POINT - TARGETS) / 30)

    z = paths(team.chain, runs=20_000, steps=1)
    assert law_agrees(z[:, 1, 1] - 3, np.full(7, 1 / 7))
    assert law_agrees((z[:, 0, 0] == z[:, 1, 0]).astype(int), [1 / 3, 2 / 3])


@pytest.mark.parametrize("sites", [["Bern", "Oslo", "Rome"], ["2", "10", "30"]])
def test_a_file_is_divided_by_a_column_that_is_no_feature(tmp_path, sites):
    a, b, c = sites
    path = tmp_path / "rows.csv"
    path.write_text(f"site,dose,y\n{c},1,7\n{a},,0\n{b},1,5\n{a},1,2\n{c},1,7\n")
    team = problems.divided(mcjax.io.read_table(path, "y", features="dose"), "site")
    method = mcjax.methods.local(mcjax.sgd(1.0), every=2)
    result = mcjax.simulate(team, method, key=jax.random.key(0), runs=1, steps=1)
    weights = np.array([1, 1, 2]) * 3 / 4
    np.testing.assert_allclose(result.final.memory.agents.x.ravel(), weights * [2, 5, 7], rtol=1e-6)


@pytest.mark.parametrize(("name", "message"), [("site", "line 3 has 'NA'"), ("sight", "'site'")])
def test_a_text_column_with_a_gap_or_a_wrong_name_is_refused(tmp_path, name, message):
    (tmp_path / "rows.csv").write_text("site,dose,y\nOslo,1,2\nNA,2,3\nRome,3,5\n")
    with pytest.raises(mcjax.InputError, match=message):
        problems.divided(mcjax.io.read_table(tmp_path / "rows.csv", "y"), name)


def test_a_divided_table_has_the_limit_of_its_agents_built_one_by_one():
    members = []
    for site in np.unique(SITES):
        own = site == SITES
        scale = np.sqrt(own.sum() / 10)
        chain = chains.sticky(own.sum(), 0.5)
        members.append(problems.token_regression(scale * ROWS[own], scale * TARGETS[own], chain))
    np.testing.assert_allclose(
        problems.divided((ROWS, TARGETS), SITES, stay=0.5).averaged_covariance,
        problems.agents(members).averaged_covariance,
    )


@pytest.mark.slow
def test_an_even_division_has_the_objective_of_a_token():
    options = {"ridge": 0.1, "loss": "logistic"}
    team = problems.divided((ROWS, TARGETS > 0), 4, **options)
    token = problems.token_learning(ROWS, TARGETS > 0, chains.iid(4), **options)
    assert team.agent_count == 4
    assert team.gap(POINT) == pytest.approx(float(token.gap(POINT)))
    assert means_agree(mean_field(team, token.x_star, 10_000), 0)


@pytest.mark.parametrize(
    ("message", "agents", "options"),
    [
        ("no column 'sit'. Did you mean 'site'", "sit", {}),
        ("agents must be", 31, {}),
        ("each of the 30 rows", [1, 2], {}),
        ("none missing", np.r_[np.nan, SITES[1:]], {}),
        ("needs a ridge", 3, {"loss": "softmax"}),
        ("Leave out split", "site", {"split": "label"}),
    ],
)
def test_bad_divisions_are_refused(message, agents, options):
    with pytest.raises(InputError, match=message):
        problems.divided(TABLE, agents, **options)


@pytest.mark.slow
def test_the_bias_study_takes_agents():
    team = small_team()
    report = studies.bias(team, [0.05, 0.2], runs=40_000, steps=2000, key=KEY)
    measured, exact = (report.curves["|bias|"][name] for name in ("SGD", "SGD, exact"))
    assert np.all(abs(measured.value - exact.value) < measured.high - measured.low)  # five errors
    assert np.all(measured.low > 0)
