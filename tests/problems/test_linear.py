"""Linear stochastic approximation and TD(0), against enumeration, closed forms and simulation."""

import itertools

import jax
import numpy as np
import pytest
from support import KEY, law_agrees, means_agree, paths

import mcjax
from mcjax import chains, methods, problems, schedules
from mcjax.theory import markov

P = np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.4, 0.1, 0.5]])
A = np.array([[[0.5, 1], [-1, 0.5]], [[1.5, -0.5], [0.5, 2]], [[1, 0.8], [0, 0.2]]])
B = np.array([[1.0, -1], [-1, 2], [0.5, 0]])
X0 = np.array([1.0, -2])
SCHEDULE = schedules.power(0.8, 2, 0.7)


def linear(chain=None, **options):
    return problems.linear(chains.finite(P) if chain is None else chain, A, B, **options)


def outputs(problem, method, runs, steps):
    result = mcjax.simulate(problem, method, key=KEY, runs=runs, steps=steps, backend="fused")
    return result.final.average - problem.x_star, result


def enumerated_gap(matrix, first, steps, weights):
    """The mean gap of a weighted mean of x_1..x_steps, over every path."""
    law = markov.analyze(matrix).stationary
    x_star = np.linalg.solve(np.tensordot(law, A, 1), law @ B)
    mean = 0
    for path in itertools.product(range(3), repeat=steps):
        probability = first[path[0]] * np.prod(matrix[path[:-1], path[1:]])
        iterates = [X0]
        for k, z in enumerate(path):
            iterates.append(iterates[-1] - SCHEDULE(k) * (A[z] @ iterates[-1] - B[z]))
        mean += probability * np.sum((np.average(iterates[1:], 0, weights) - x_star) ** 2) / 2
    return mean


@pytest.mark.parametrize(
    ("method", "weights"),
    [
        (mcjax.sgd(SCHEDULE), [0, 0, 0, 0, 1]),
        (mcjax.sgd(SCHEDULE, average="uniform"), [1, 1, 1, 1, 1]),
        (mcjax.sgd(SCHEDULE, average="step"), SCHEDULE(np.arange(5))),
        (methods.averaged(mcjax.sgd(SCHEDULE), start=2), [0, 0, 1, 1, 1]),
        (methods.averaged(mcjax.sgd(SCHEDULE), start=5), [0, 0, 0, 0, 1]),
    ],
)
@pytest.mark.parametrize("chain", [chains.finite(P, start=1), chains.iid([0.2, 0.3, 0.5])])
def test_the_exact_mean_is_that_over_all_paths(chain, method, weights):
    expected = enumerated_gap(chain.analysis.matrix.toarray(), chain.start, 5, weights)
    found = linear(chain, x0=X0).exact_mean(method, steps=[3, 5])[-1]
    assert found == pytest.approx(expected, rel=1e-12)


def test_an_average_of_something_else_has_no_exact_mean():
    for inner in (mcjax.sgd(0.1, average="uniform"), methods.extragradient(0.1)):
        with pytest.raises(mcjax.InputError, match="exact mean is for SGD"):
            linear().exact_mean(methods.averaged(inner), steps=[1])


def test_the_averaged_covariance_sums_all_lags():
    problem = linear()
    law = problem.chain.analysis.stationary
    residuals = A @ problem.x_star - B
    lags = [(residuals.T * law) @ np.linalg.matrix_power(P, k) @ residuals for k in range(200)]
    noise = sum(lags) + sum(lags[1:]).T
    inverse = np.linalg.inv(np.tensordot(law, A, 1))
    np.testing.assert_allclose(problem.averaged_covariance, inverse @ noise @ inverse.T, 1e-10)


def test_the_runs_have_the_averaged_covariance_and_not_that_of_independent_samples():
    problem = linear()
    method = methods.averaged(mcjax.sgd(schedules.power(1, 10, 0.6)), start=2000)
    errors, _ = outputs(problem, method, runs=2000, steps=22_000)
    products = 20_000 * errors[:, :, None] * errors[:, None, :]
    assert means_agree(products, problem.averaged_covariance)
    independent = linear(chains.iid(problem.chain.analysis.stationary))
    assert not means_agree(products, independent.averaged_covariance)


@pytest.mark.parametrize("b", [1, 0.6])
def test_the_exact_mean_of_the_last_iterate_tends_to_the_limit_law(b):
    problem = linear(chains.iid(3))
    method = mcjax.sgd(schedules.power(1.5, 5, b))
    scaled = 20_005**b * problem.exact_mean(method, steps=[20_000])[0]
    assert scaled == pytest.approx(problem.limit_law(method).mean, rel=0.02)


def test_the_bias_is_where_the_mean_recursion_settles():
    problem = linear()
    law = problem.chain.analysis.stationary
    masses = np.zeros((3, 2))
    for _ in range(1000):
        masses = P.T @ (masses - 0.2 * (np.einsum("zij,zj->zi", A, masses) - law[:, None] * B))
    np.testing.assert_allclose(problem.bias(0.2), masses.sum(0) - problem.x_star, 1e-10)
    np.testing.assert_allclose(linear(chains.iid(3)).bias(0.2), 0, atol=1e-14)


def test_pairs_have_the_analysis_of_their_matrix():
    analysis = chains.transitions(chains.finite(P)).analysis
    pairs = np.argwhere(P)
    np.testing.assert_array_equal(np.c_[analysis.source, analysis.target], pairs)
    matrix = np.array([[P[c, d] * (b == c) for c, d in pairs] for _, b in pairs])
    plain = markov.analyze(matrix)
    values = np.random.default_rng(0).normal(size=(len(pairs), 2))
    np.testing.assert_allclose(analysis.matrix.toarray(), matrix)
    np.testing.assert_allclose(analysis.stationary, plain.stationary)
    np.testing.assert_allclose(analysis.poisson(values), plain.poisson(values))
    np.testing.assert_allclose(analysis.advance(values), matrix.T @ values)
    assert analysis.spectral_gap == pytest.approx(plain.spectral_gap)
    assert analysis.mixing_time == plain.mixing_time


@pytest.mark.parametrize("states", [20, 400], ids=["a row for each move", "for each state"])
def test_the_field_of_td_is_the_temporal_difference(states):
    world = problems.garnet(states, 2, 3)
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(states, 5))
    x = rng.normal(size=5)
    problem = problems.td(world, 0.9, features=phi)
    moves = np.argwhere(world.transitions)
    for z in (0, 7, len(moves) - 1):
        here, action, there = moves[z]
        difference = world.rewards[here, action, there] + (0.9 * phi[there] - phi[here]) @ x
        found = problem.oracle(jax.random.key(0), np.int32(z)).field(x)
        np.testing.assert_allclose(found, -difference * phi[here])


def test_td_is_the_linear_problem_on_pairs():
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(3, 2))
    rewards = rng.normal(size=(3, 3))
    matrices = phi[:, None, :, None] * (phi[:, None] - 0.8 * phi)[:, :, None, :]
    pairs = chains.transitions(chains.finite(P, start=2))
    by_hand = problems.linear(pairs, matrices, rewards[..., None] * phi[:, None])
    ready = problems.td(problems.mdp(P, rewards), 0.8, features=phi, start=2)
    np.testing.assert_allclose(ready.x_star, by_hand.x_star)
    np.testing.assert_allclose(ready.averaged_covariance, by_hand.averaged_covariance)
    np.testing.assert_allclose(ready.bias(0.1), by_hand.bias(0.1))

    method = methods.averaged(mcjax.sgd(0.2), start=20)
    _, result = outputs(by_hand, method, runs=20_000, steps=100)
    assert means_agree(result["gap"], ready.exact_mean(method, steps=result.steps))


@pytest.mark.parametrize("features", [None, 3])
def test_td_on_a_garnet_has_its_exact_mean_and_bias(features):
    world = problems.garnet(5, 2, 3)
    problem = problems.td(world, 0.5, features=features, start=0)
    method = methods.averaged(mcjax.sgd(0.5), start=400)
    errors, result = outputs(problem, method, runs=10_000, steps=1000)
    assert means_agree(result["gap"], problem.exact_mean(method, steps=result.steps))
    assert means_agree(errors, problem.bias(0.5))
    assert not means_agree(errors, problem.bias(0.25))

    mean_rewards = problems.mdp(world.transitions.mean(1), world.rewards[..., 0].mean(1))
    too_calm = problems.td(mean_rewards, 0.5, features=features, start=0)
    assert not means_agree(result["gap"], too_calm.exact_mean(method, steps=result.steps))


def test_tabular_td_finds_the_values_of_the_policy_and_draws_its_moves():
    world = problems.garnet(4, 3, 3, seed=1)
    policy = np.random.default_rng(0).dirichlet(np.ones(3), 4)
    problem = problems.td(world, 0.9, policy=policy)
    probabilities = policy[..., None] * world.transitions
    matrix = probabilities.sum(1)
    rewards = (probabilities * world.rewards).sum((1, 2))
    np.testing.assert_allclose(problem.x_star, rewards + 0.9 * matrix @ problem.x_star)
    law = np.linalg.matrix_power(matrix, 500)[0][:, None, None] * probabilities
    assert law_agrees(paths(problem.chain, 20_000, 3)[:, -1], law[probabilities > 0])


def test_hundreds_of_states_need_no_matrix_for_each_move():
    problem = problems.td(problems.garnet(300, 4, 5), 0.9)
    assert np.linalg.eigvalsh(problem.averaged_covariance).min() > 0
    with pytest.raises(mcjax.InputError, match="Take fewer features"):
        problem.bias(0.1)


FLIP = chains.finite([[0, 1], [1, 0]])
WORLD = problems.garnet(3, 2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: problems.linear(chains.iid(3), -A, B), "not stable"),
        (lambda: problems.linear(chains.iid(1), [[[0, 1], [-1, 0]]], [[0, 0]]), "not stable"),
        (lambda: problems.linear(chains.iid(2), A, B), r"A must be \(2, d, d\)"),
        (lambda: linear(chains.transitions(chains.iid(3))), r"A must be \(3, 3, d, d\)"),
        (lambda: linear().bias(3.0), "diverges"),
        # The mean matrix is stable, but the chain lingers where the iterate grows.
        (lambda: problems.linear(chains.sticky(2, 0.99), [-1, 2], [0, 1]).bias(0.1), "diverges"),
        (lambda: problems.linear(FLIP, [1, 2], [0, 1]).bias(0.1), "period 2"),
        (lambda: linear().limit_law(methods.averaged(mcjax.sgd(0.1))), "1/2 < b < 1"),
        (lambda: linear().limit_law(mcjax.sgd(SCHEDULE, average="step")), "equal weights"),
        (lambda: problems.td(WORLD, 0.9, features=np.ones((3, 2))), "linearly independent"),
        (lambda: problems.td(problems.mdp([[0, 1], [0, 1]], [0, 1]), 0.9), "such as state 0"),
        (lambda: problems.td(WORLD, 1), "discount"),
        (lambda: problems.td(WORLD, 0.9, policy=np.ones((3, 2))), r"policy\[0\]"),
        (lambda: problems.td(P, 0.9), "problems.mdp"),
        (lambda: problems.mdp(np.ones((2, 3, 3)) / 3, [0, 1]), "action comes first"),
        (lambda: problems.mdp(P, [0, 1]), "rewards must have the shape"),
        (lambda: problems.garnet(3, 2, 4), "branches"),
    ],
)
def test_what_has_no_answer_is_refused(call, message):
    with pytest.raises(mcjax.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "make",
    [
        lambda: problems.linear(chains.sticky(2, 0.5), [1, 3], [0, 2]),
        lambda: problems.td(problems.mdp(P, np.arange(3.0)), 0.5, features=np.ones((3, 1))),
    ],
    ids=["linear", "td"],
)
def test_small_steps_are_cautioned_only_where_they_slow_the_rate(make):
    problem = make()
    slow, fast = (mcjax.sgd(schedules.harmonic(a / problem.facts.mu, 10)) for a in (0.2, 1))
    (caution,) = problem.cautions(slow, 1000)
    assert "decays like k^-0.4, not 1/k. Take" in caution
    early, late = problem.exact_mean(slow, steps=[1000, 10_000])
    assert np.log10(late / early) == pytest.approx(-0.4, abs=0.02)
    assert not problem.cautions(fast, 1000)
