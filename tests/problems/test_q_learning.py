import jax
import numpy as np
import pytest
from support import KEY, counts_agree, paths

import mcjax
from mcjax import InputError, problems

DISCOUNT = 0.7
RANDOM = np.random.default_rng(0)
TRANSITIONS = problems.garnet(4, 2, 3).transitions
REWARDS = RANDOM.normal(size=(4, 2, 4))
WORLD = problems.mdp(TRANSITIONS, REWARDS)
POLICY = np.array([[0.2, 0.8], [0.5, 0.5], [0.7, 0.3], [0.4, 0.6]])
SCHEDULE = mcjax.schedules.power(5, 20, 0.7)


def value_iteration(discount, sweeps):
    q = np.zeros((4, 2))
    for _ in range(sweeps):
        q = np.sum(TRANSITIONS * (REWARDS + discount * q.max(axis=1)), axis=2)
    return q


def triples(z):
    return (2 * z.state + z.action) * 4 + z.following


@pytest.mark.parametrize("discount", [0, 0.7, 0.999])
def test_q_star_is_that_of_value_iteration(discount):
    problem = problems.q_learning(WORLD, discount)
    np.testing.assert_allclose(problem.x_star, value_iteration(discount, 40_000), atol=1e-9)
    assert problem.tolerance < 1e-9


@pytest.mark.parametrize(
    "precision", ["float32", pytest.param("float64", marks=pytest.mark.slow)], indirect=True
)
def test_it_equals_a_plain_loop_on_the_same_path_and_so_does_sgd(precision):
    problem = problems.q_learning(WORLD, DISCOUNT, schedule=SCHEDULE, policy=POLICY, x0=1)
    options = {"key": KEY, "runs": 2, "steps": 60, "backend": "fused"}
    q = np.ones((4, 2))
    for k, triple in enumerate(paths(problem.chain, 2, 59, view=triples, backend="fused")[1]):
        state, action, following = np.unravel_index(triple, (4, 2, 4))
        target = REWARDS[state, action, following] + DISCOUNT * q[following].max()
        q[state, action] += SCHEDULE(k) * (target - q[state, action])
    for method in (None, mcjax.sgd(SCHEDULE)):
        found = mcjax.simulate(problem, method, **options).final.x[1]
        np.testing.assert_allclose(found, q, atol=100 * np.finfo(precision).eps)


@pytest.mark.parametrize("epsilon", [pytest.param(None, marks=pytest.mark.slow), 0.3])
def test_actions_and_next_states_have_their_law(epsilon):
    chain = problems.q_learning(WORLD, DISCOUNT, policy=POLICY, epsilon=epsilon, start=2).chain
    best = [1, 0, 1, 0]
    q = () if epsilon is None else (np.eye(2)[best],)

    def second(key):
        first_key, second_key = jax.random.split(key)
        return triples(chain.step(second_key, chain.init(first_key), *q))

    runs = 50_000
    counts = np.bincount(jax.jit(jax.vmap(second))(jax.random.split(KEY, runs)), minlength=32)

    def law(epsilon):
        actions = epsilon * POLICY + (1 - epsilon) * np.eye(2)[best]
        states = POLICY[2] @ TRANSITIONS[2]
        return ((states[:, None] * actions)[..., None] * TRANSITIONS).ravel()

    assert counts_agree(counts, runs, law(epsilon or 1))
    assert not counts_agree(counts, runs, law(0.4))


@pytest.mark.parametrize("epsilon", [pytest.param(None, marks=pytest.mark.slow), 0.5])
def test_runs_approach_q_star_and_no_other_table(epsilon):
    schedule = mcjax.schedules.harmonic(100, 100)
    problem = problems.q_learning(WORLD, DISCOUNT, schedule=schedule, epsilon=epsilon)
    result = mcjax.simulate(problem, key=KEY, runs=64, steps=200_000, backend="fused")
    tables = np.asarray(result.final.x)

    def lies_among_the_runs(table):
        # Near the limit each run falls on either side of an entry, with about equal probabilities.
        return counts_agree((tables > table).sum(axis=0), 64, 0.5)

    assert lies_among_the_runs(problem.x_star)
    assert not lies_among_the_runs(value_iteration(0.75, 200))
    errors = np.abs(tables - problem.x_star)
    np.testing.assert_allclose(result["largest_error"][:, -1], errors.max(axis=(1, 2)))
    np.testing.assert_allclose(result["gap"][:, -1], np.sum(errors**2, axis=(1, 2)) / 2)


def test_entries_that_stay_unvisited_are_warned_of():
    with pytest.warns(mcjax.SimulationWarning, match="never takes action 1 in state 0"):
        problems.q_learning(WORLD, DISCOUNT, policy=np.eye(2)[[0, 0, 0, 0]])
    with pytest.warns(mcjax.SimulationWarning, match="leave state 0 for good"):
        problems.q_learning(problems.mdp([[0.5, 0.5], [0, 1]], [0, 1]), DISCOUNT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mdp": TRANSITIONS}, "problems.mdp"),
        ({"discount": 1}, "below 1"),
        ({"epsilon": 0}, "above 0"),
        ({"policy": POLICY.T}, r"\(4, 2\)"),
        ({"policy": 2 * POLICY}, "sum to 1"),
        ({"start": 4}, "start"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        problems.q_learning(**({"mdp": WORLD, "discount": DISCOUNT} | options))
