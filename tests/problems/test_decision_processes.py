"""Labelled and sparse tables, terminal states and forbidden actions."""

from fractions import Fraction
from itertools import product

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jax.experimental.sparse import BCOO
from scipy import sparse
from support import KEY, counts_agree, means_agree, paths

import mcjax
from mcjax import InputError, chains, problems

RANDOM = np.random.default_rng(0)
P = RANDOM.dirichlet(np.ones(3), (3, 2))
R = RANDOM.normal(size=(3, 2, 3))
STATES, ACTIONS = list("abc"), ["stay", "go"]
SHUFFLED = list("cab")


def frame(matrix):
    return pd.DataFrame(matrix, STATES, STATES)


def cube(array):
    return xr.DataArray(array, {"state": STATES, "action": ACTIONS, "next": STATES})


def by_action(array, convert):
    return [convert(matrix) for matrix in array.swapaxes(0, 1)]


def shuffled_frame(matrix):
    return frame(matrix).loc[SHUFFLED, list("bac")]


@pytest.mark.parametrize(
    ("transitions", "rewards"),
    [
        (cube(P), cube(R).sel(state=SHUFFLED, action=ACTIONS[::-1], next=list("bca"))),
        (cube(P).sel(next=SHUFFLED), R),
        (P, cube(R).sel(next=SHUFFLED)),
        ([frame(P[:, 0]), shuffled_frame(P[:, 1])], by_action(R, shuffled_frame)),
        ([pd.DataFrame(p, ACTIONS, STATES) for p in P], cube(R).sel(action=ACTIONS[::-1])),
        (by_action(P, sparse.csr_matrix), by_action(R, sparse.lil_array)),
        ([sparse.csr_array(p) for p in P], sparse.coo_array(R)),
        (BCOO.fromdense(jnp.asarray(P)), R),
    ],
)
def test_every_form_of_the_tables_gives_one_process(transitions, rewards):
    world = problems.mdp(transitions, rewards)
    np.testing.assert_allclose(world.transitions, P)
    np.testing.assert_allclose(world.rewards, R)


@pytest.mark.parametrize(
    ("transitions", "rewards"),
    [
        (frame(P[:, 0]), shuffled_frame(R[:, 0])),
        (P[:, 0], frame(R[:, 0])[SHUFFLED]),
        (P[:, 0], pd.DataFrame(R[:, 0]).iloc[[2, 0, 1], [1, 0, 2]]),
        (pd.DataFrame(P[:, 0], columns=STATES), shuffled_frame(R[:, 0])),
        (pd.DataFrame(P[:, 0], columns=STATES), pd.DataFrame(R[:, 0]).iloc[[2, 0, 1]]),
    ],
)
def test_the_rewards_of_a_reward_process_are_matched_on_both_axes(transitions, rewards):
    np.testing.assert_allclose(problems.mdp(transitions, rewards).rewards[:, 0], R[:, 0])


def test_policies_starts_and_features_are_matched_to_the_names_in_the_rewards():
    def table(array):
        return pd.DataFrame(array, STATES, ACTIONS)

    policy = RANDOM.dirichlet(np.ones(2), 3)
    world = problems.mdp(P, table(R[..., 0]))
    mixed_policy = table(policy).loc[SHUFFLED, ACTIONS[::-1]]
    x0 = pd.Series([1.0, 2, 3], STATES)
    problem = problems.td(world, 0.5, policy=mixed_policy, x0=x0[SHUFFLED])
    matrix = np.einsum("sa,sat->st", policy, P)
    values = np.linalg.solve(np.eye(3) - matrix / 2, np.vecdot(policy, R[..., 0]))
    np.testing.assert_allclose(problem.x_star, values)
    np.testing.assert_array_equal(problem.x0, x0)
    features = frame(np.eye(3)).loc[SHUFFLED]
    problem = problems.td(world, 0.5, policy=policy, features=features, x0=x0[SHUFFLED])
    np.testing.assert_allclose(problem.x_star, values)
    np.testing.assert_array_equal(problem.x0, x0)
    np.testing.assert_array_equal(problems.q_learning(world, 0.5, x0=mixed_policy).x0, policy)


MATRIX = np.array([[0.5, 0.5, 0], [0.25, 0.5, 0.25], [0, 0.5, 0.5]])
VECTOR = np.array([0.25, 0.75, 0])
SPD = MATRIX @ MATRIX.T + np.eye(3)
WALK = chains.finite(MATRIX)
LABELS = np.array([0.0, 1, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda s: chains.sticky(s(VECTOR), 0.5, start=s(VECTOR)).start,
        lambda s: chains.finite([s(row) for row in MATRIX]).start,
        lambda s: chains.metropolis_walk(s(MATRIX), s(np.array([0.2, 0.3, 0.5]))).start,
        lambda s: WALK.analysis.poisson(s(MATRIX)),
        lambda s: problems.quadratic(WALK, [s(SPD)] * 3, s(MATRIX), x0=s(VECTOR)).x_star,
        lambda s: problems.linear(WALK, s(np.stack([SPD] * 3)), s(MATRIX)).x_star,
        lambda s: problems.linear(chains.transitions(WALK), s(SPD), s(MATRIX)).x_star,
        lambda s: problems.token_regression(s(SPD), s(VECTOR), s(MATRIX), x0=s(VECTOR)).x_star,
        lambda s: problems.supervised(s(SPD), s(VECTOR), chains.reshuffling(3, 1)).x_star,
        lambda s: problems.system_identification(s(MATRIX / 2), x0=s(MATRIX), z0=s(VECTOR)).x0,
        lambda s: problems.linear_model(s(SPD), s(LABELS), "sigmoid").population,
        lambda s: problems.Learning(jnp.dot, s(MATRIX), x0=VECTOR).population,
        lambda s: problems.saddle_family([s(SPD)], s(VECTOR[None]), s(VECTOR[None])).population,
        lambda s: problems.td(problems.mdp(P, R), 0.5, features=s(SPD), start=s(VECTOR)).x_star,
        lambda s: problems.q_learning(problems.mdp(P, R), 0.5, x0=s(R[..., 0])).x0,
        lambda s: problems.td(problems.mdp(P, R), 0.5, policy=s(np.eye(2)[[0, 1, 0]])).x_star,
    ],
)
def test_a_sparse_array_means_what_the_dense_one_does(make):
    np.testing.assert_allclose(make(sparse.coo_array), make(np.asarray))


# Sutton and Barto's random walk, with a drift: it ends in state 0 or 4, and pays 1 for the latter.
CORRIDOR = (
    np.diag([0, 0.6, 0.6, 0.6], 1) + np.diag([0.4, 0.4, 0.4, 0], -1) + np.diag([1, 0, 0, 0, 1])
)
PAYS = np.zeros((5, 5))
PAYS[3, 4] = 1
FEATURES = np.c_[np.ones(5), np.arange(5) ** 2 / 8]  # not 0 in the terminal states


def episodic_td(phi, first, size, runs, steps):
    """The textbook's loop, with the discount 0.9."""
    random = np.random.default_rng(1)
    x = np.zeros((runs, phi.shape[1]))
    state = random.choice(5, runs, p=first)
    for _ in range(steps):
        following = state + random.choice([-1, 1], runs, p=[0.4, 0.6])
        ends = following % 4 == 0
        target = (following == 4) + np.where(ends, 0, 0.9 * np.vecdot(phi[following], x))
        x += size * (target - np.vecdot(phi[state], x))[:, None] * phi[state]
        state = np.where(ends, random.choice(5, runs, p=first), following)
    return x


@pytest.mark.parametrize("features", [None, np.eye(5), FEATURES], ids=["table", "one-hot", "two"])
def test_td_restarts_at_terminal_states_as_the_textbook_does(features):
    first = np.array([0, 0.7, 0.3, 0, 0])
    problem = problems.td(problems.mdp(CORRIDOR, PAYS), 0.9, features=features, start=first)
    phi = np.eye(5) if features is None else features
    inner = CORRIDOR[1:4, 1:4]
    weighted = phi[1:4].T * np.linalg.solve(np.eye(3) - inner.T, first[1:4])
    mean_matrix = weighted @ (phi[1:4] - 0.9 * inner @ phi[1:4])
    fixed_point = np.linalg.lstsq(mean_matrix, weighted @ [0, 0, 0.6])[0]
    np.testing.assert_allclose(problem.x_star, fixed_point, atol=1e-14)

    method = mcjax.sgd(0.3)
    exact = problem.exact_mean(method, steps=[12])[0]

    def gaps(first):
        return np.sum((episodic_td(phi, first, 0.3, 20_000, 12) - fixed_point) ** 2, axis=1) / 2

    assert means_agree(gaps(first), exact)
    assert not means_agree(gaps(np.eye(5)[3]), exact)
    result = mcjax.simulate(problem, method, key=KEY, runs=20_000, steps=12)
    assert means_agree(result["gap"][:, -1], exact)


def test_episodic_td_has_the_exact_answers_of_the_states_that_are_not_terminal():
    problem = problems.td(problems.mdp(CORRIDOR, PAYS), 0.9, x0=1)
    inner = problems.td(problems.mdp(CORRIDOR, PAYS), 0.9, features=np.eye(5)[:, 1:4])
    np.testing.assert_array_equal(problem.x0, [0, 1, 1, 1, 0])
    assert problem.facts.mu == pytest.approx(inner.facts.mu)
    covariance = np.pad(inner.averaged_covariance, 1)
    np.testing.assert_allclose(problem.averaged_covariance, covariance, atol=1e-12)
    errors = episodic_td(np.eye(5), [0, 1 / 3, 1 / 3, 1 / 3, 0], 0.5, 20_000, 300) - problem.x_star
    assert means_agree(errors[:, 1:4], problem.bias(0.5)[1:4])
    assert not means_agree(errors[:, 1:4], 0)


def maze():
    """Action 0 goes left and action 1 right; state 3 is terminal, and left of 0 is forbidden."""
    transitions = np.zeros((4, 2, 4))
    transitions[[1, 2, 3], 0, [0, 1, 3]] = transitions[[0, 1, 2, 3], 1, [1, 2, 3, 3]] = 1
    return problems.mdp(transitions, [[-np.inf, -1], [-1, -1], [-1, -1], [0, 0]])


@pytest.mark.parametrize("epsilon", [None, 0.5])
def test_q_learning_restarts_and_leaves_out_forbidden_actions(epsilon):
    problem = problems.q_learning(maze(), 0.5, schedule=1.0, epsilon=epsilon, start=0, x0=5)
    q_star = [[-np.inf, -1.75], [-1.875, -1.5], [-1.75, -1], [0, 0]]
    np.testing.assert_allclose(problem.x_star, q_star)
    assert problem.tolerance < 1e-14
    result = mcjax.simulate(problem, key=KEY, runs=8, steps=1000)
    np.testing.assert_allclose(result.final.x[0], np.nan_to_num(q_star, neginf=0))
    np.testing.assert_allclose(result["gap"][:, -1], 0, atol=1e-20)


def test_each_episode_of_q_learning_begins_as_start_says():
    world = problems.mdp([[0, 0, 1], [0, 0, 1], [0, 0, 1]], [1, 2, 0])
    chain = problems.q_learning(world, 0.5, start=[0.15, 0.35, 0.5]).chain
    counts = np.bincount(paths(chain, 5000, 3, view=lambda z: z.state)[:, -1], minlength=3)
    assert counts[2] == 0
    assert counts_agree(counts[:2], 5000, np.array([0.3, 0.7]))
    assert not counts_agree(counts[:2], 5000, np.array([0.5, 0.5]))


def test_td_evaluates_the_uniform_policy_on_the_allowed_actions():
    matrix = np.array([[0, 1, 0], [0.5, 0, 0.5], [0, 0.5, 0]])
    values = np.linalg.solve(np.eye(3) - matrix / 2, -np.ones(3))
    np.testing.assert_allclose(problems.td(maze(), 0.5).x_star, [*values, 0])


def exact_q_star(following, rewards, discount):
    """That of a deterministic process, from every policy's values in rational arithmetic."""

    def value(policy, state):
        path = []
        while state not in path:
            path.append(state)
            state = following[state, policy[state]]
        paid = [discount**k * Fraction(rewards[s, policy[s]]) for k, s in enumerate(path)]
        entry = path.index(state)
        return sum(paid[:entry]) + sum(paid[entry:]) / (1 - discount ** (len(path) - entry))

    n, actions = rewards.shape
    policies = list(product(range(actions), repeat=n))
    values = np.array([max(value(policy, state) for policy in policies) for state in range(n)])
    return (np.vectorize(Fraction)(rewards) + discount * values[following]).astype(float)


@pytest.mark.parametrize("huge", [-1e20, -1e300, 1e20])
@pytest.mark.filterwarnings("ignore:A trajectory can leave")
def test_huge_rewards_leave_every_entry_of_q_star_its_digits(huge):
    random = np.random.default_rng(0)
    for _ in range(20):
        following = random.integers(5, size=(5, 2))
        following[0] = 0  # a trap, whose value is huge
        rewards = np.where(random.random((5, 2)) < 0.2, huge, random.normal(size=(5, 2)))
        rewards[0] = huge
        problem = problems.q_learning(problems.mdp(np.eye(5)[following], rewards), 0.9)
        q_star = exact_q_star(following, rewards, Fraction(0.9))
        np.testing.assert_allclose(problem.x_star, q_star, rtol=1e-11)
        assert np.abs(problem.x_star - q_star).max() <= problem.tolerance


TWO_TRAPS = problems.mdp(CORRIDOR, [-1, 0, 0, 0, 1])
TRANSPOSED = pd.DataFrame(np.zeros((3, 3)), ["left", "right", "up"], STATES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: problems.td(TWO_TRAPS, 0.9, start=2), "2 closed classes.*with the reward 0"),
        (lambda: problems.td(maze(), 0.9, start=3), "start is terminal"),
        (lambda: problems.td(maze(), 0.9, policy=np.ones((4, 2)) / 2), "-inf forbids"),
        (lambda: problems.td(maze(), 0.9, features=np.eye(4)[:, 3:]), "features are 0"),
        (lambda: problems.mdp(P[:, 0], [0, -np.inf, 0]), "every action in state 1"),
        (lambda: problems.mdp(P[:, 0], [0, np.inf, 0]), "must be finite"),
        (lambda: problems.mdp([[0, 1], [0, 0]], [1, 0]), "1 on the diagonal"),
        (lambda: problems.mdp([sparse.eye_array(2)] * 2, [0, 1]), "one for each action or"),
        (lambda: problems.mdp([frame(MATRIX)] * 3, TRANSPOSED), "Transpose it"),
        (lambda: problems.mdp(MATRIX, pd.Series([0, 1, 2], [2, 3, 1])), "cannot be matched"),
        (lambda: problems.mdp(sparse.eye_array(10**6), 0), "dense form of the sparse"),
        (lambda: chains.finite(sparse.coo_array(P)), "with 2 axes"),
        (lambda: problems.q_learning(problems.mdp([[1]], [-1e308]), 0.9), "overflow"),
    ],
)
def test_refusals_give_the_true_reason(call, message):
    with pytest.raises(InputError, match=message):
        call()
