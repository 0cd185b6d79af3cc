"""TD(0) on transitions that are drawn independently."""

import numpy as np
import pytest
from support import KEY, law_agrees, means_agree, paths

import mcjax
from mcjax import problems

MATRIX = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.3, 0, 0.7]])
STATIONARY = np.array([6, 3, 2]) / 11
REWARDS = np.array([0.0, 1, 3])
PHI = np.array([[1.0, 0], [1, 1], [0, 1]])
CORRIDOR = [[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]]


def td(**options):
    return problems.td(problems.mdp(MATRIX, REWARDS), 0.5, features=PHI, **options)


def test_consecutive_moves_are_independent_and_stationary():
    moves = (STATIONARY[:, None] * MATRIX)[MATRIX > 0]
    pairs = np.outer(moves, moves).ravel()

    def agrees(problem):
        z = paths(problem.chain, runs=20_000, steps=1)
        return law_agrees(6 * z[:, 0] + z[:, 1], pairs)

    assert agrees(td(independent=True, start=0))
    assert not agrees(td())


def test_the_covariance_has_only_the_lag_zero():
    problem = td(independent=True)
    source, target = np.nonzero(MATRIX)
    weights = STATIONARY[source] * MATRIX[source, target]
    differences = PHI[source] - 0.5 * PHI[target]
    inverse = np.linalg.inv(PHI[source].T * weights @ differences)
    fields = PHI[source] * (differences @ problem.x_star - REWARDS[source])[:, None]

    np.testing.assert_array_equal(problem.x_star, td().x_star)
    expected = inverse @ (fields.T * weights @ fields) @ inverse.T
    np.testing.assert_allclose(problem.averaged_covariance, expected)
    assert not np.allclose(td().averaged_covariance, expected, rtol=0.1)
    np.testing.assert_allclose(problem.bias(0.1), 0, atol=1e-12)


def test_episodes_keep_their_fixed_point_and_their_exact_mean():
    world = problems.mdp(CORRIDOR, rewards=[0, 0, 0.5, 0])
    problem = problems.td(world, 0.9, start=1, independent=True)
    method = mcjax.sgd(0.2)
    result = mcjax.simulate(problem, method, key=KEY, runs=20_000, steps=100, record=[2, 100])
    np.testing.assert_array_equal(problem.x_star, problems.td(world, 0.9, start=1).x_star)
    assert means_agree(result["gap"], problem.exact_mean(method, steps=[2, 100]))


def test_only_a_boolean_is_taken():
    with pytest.raises(mcjax.InputError, match="independent cannot be"):
        td(independent="false")
