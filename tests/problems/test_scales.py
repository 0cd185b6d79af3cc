"""Ranks and optima do not depend on units or on rounding."""

from fractions import Fraction

import numpy as np
import pytest

import mcjax
from mcjax import chains, problems
from mcjax.problems._least_squares import LeastSquares
from mcjax.problems._rank import canonical
from mcjax.problems.learning._saddle_sections import on_ball

ROW = np.arange(200)
TIMES = 1.7e9 + 60 * ROW
ONES = np.ones(200)
TARGETS = 0.05 * ROW + (-1.0) ** ROW
SLOPE = (0.05 - 6 / 39_999) / 60
INTERCEPT = TARGETS.mean() - SLOPE * TIMES.mean()
F_STAR = (1 - 3 / 39_999) / 2


def test_a_timestamp_and_an_intercept_have_rank_two():
    problem = problems.token_regression(np.c_[TIMES, ONES], TARGETS)
    assert problem.f_star == pytest.approx(F_STAR, rel=1e-9)
    np.testing.assert_allclose(problem.x_star, [SLOPE, INTERCEPT], rtol=1e-8)
    assert problem.constants.mu == pytest.approx(TIMES.var() / np.mean(TIMES**2), rel=1e-8, abs=0)
    assert problem.gap(problem.x0) == pytest.approx(np.mean(TARGETS**2) / 2 - F_STAR, rel=1e-8)
    with pytest.raises(mcjax.InputError, match="lost to rounding"):
        problem.limit_law()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ((TIMES, TIMES, ONES), [SLOPE / 2, SLOPE / 2, INTERCEPT]),
        ((TIMES, ONES, 3 * TIMES, 0 * ONES), [SLOPE / 10, INTERCEPT, 0.3 * SLOPE, 0]),
        ((ONES, TIMES, 2 * ONES), [INTERCEPT / 5, SLOPE, 2 * INTERCEPT / 5]),
    ],
)
def test_dependent_columns_in_other_units_keep_the_least_norm(columns, expected):
    problem = problems.token_regression(np.column_stack(columns), TARGETS)
    assert problem.f_star == pytest.approx(F_STAR, rel=1e-9)
    np.testing.assert_allclose(problem.x_star, expected, rtol=1e-7, atol=1e-20)


@pytest.mark.parametrize("rows", [30, 100_000])
def test_dummies_beside_an_intercept_are_dependent_without_a_warning(rows):
    rng = np.random.default_rng(0)
    features = np.c_[np.eye(3)[np.arange(rows) % 3], np.ones(rows), rng.normal(size=rows)]
    targets = rng.normal(size=rows)
    expected = np.linalg.lstsq(features, targets)[0]
    np.testing.assert_allclose(LeastSquares(features, targets).x_star, expected, atol=1e-12)


def test_a_rank_that_float64_cannot_tell_is_announced():
    with pytest.warns(mcjax.SimulationWarning, match="rounding affects their rank"):
        problems.token_regression(np.c_[1.7e15 + ROW, ONES], TARGETS)


@pytest.mark.parametrize("shape", [(4, 4), (2, 5)])
def test_the_root_of_the_gap_forgets_signs_and_rotations(shape):
    rng = np.random.default_rng(1)
    root = rng.normal(size=shape)
    root[:, 0] *= shape[0] == shape[1]
    rotation = np.linalg.qr(rng.normal(size=(len(root), len(root))))[0]
    np.testing.assert_allclose(canonical(rotation @ root), canonical(-root), atol=1e-12)
    np.testing.assert_allclose(canonical(root).T @ canonical(root), root.T @ root, atol=1e-12)


@pytest.mark.parametrize("units", [(1, 1e-8, 1e9), (1e-9, 1e9, 1), (1e9, 1, 1e-9)])
def test_a_quadratic_in_uneven_units(units):
    units = np.array(units)
    balanced = np.array([[2.0, 1, 0.5], [1, 2, 1], [0.5, 1, 2]])
    optimum = np.array([1.0, -2, 3])
    hessian = balanced * np.outer(units, units)
    problem = problems.quadratic(None, [hessian], [units * (balanced @ optimum)])
    np.testing.assert_allclose(problem.x_star * units, optimum, rtol=1e-10)
    assert problem.f_star == pytest.approx(-optimum @ balanced @ optimum / 2, rel=1e-10)
    assert problem.gap(problem.x0) == pytest.approx(-problem.f_star, rel=1e-10)
    mu = 1 / np.linalg.norm(np.linalg.inv(balanced) / np.outer(units, units), 2)
    assert problem.constants.mu == pytest.approx(mu, rel=1e-10, abs=0)


def test_a_flat_quadratic_keeps_the_least_norm():
    problem = problems.quadratic(None, [np.outer([0.1, 0.3], [0.1, 0.3])], [[0.1, 0.3]])
    np.testing.assert_allclose(problem.x_star, [1, 3])


def test_a_curvature_that_is_taken_as_zero_is_announced():
    with pytest.warns(mcjax.SimulationWarning, match="too small for float64"):
        problems.quadratic(None, [np.diag([1, 1e-14, 0])], [[1, 1e-14, 0]])


def test_small_targets_do_not_hide_a_walk_that_aims_elsewhere():
    problem = problems.token_regression([[1], [1]], [1e-16, -1e-16], chains.iid([0.9, 0.1]))
    with pytest.raises(mcjax.InputError, match="does not vanish"):
        problem.limit_law()


def test_a_tangent_kernel_with_ignored_directions_is_announced():
    with pytest.warns(mcjax.SimulationWarning, match="tangent kernel"):
        problems.supervised_model(
            lambda x, row: x @ row,
            np.c_[TIMES, ONES],
            TARGETS,
            chains.min_sep(200, 2, 0.1),
            x0=np.zeros(2),
            least_loss=F_STAR,
        )


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_minimiser_on_a_ball_at_any_scale(scale):
    hessian = scale * np.diag([1.0, 2, 0])
    np.testing.assert_allclose(on_ball(hessian, -scale * np.array([1, 1, 0]), 9), [1, 0.5, 0])
    np.testing.assert_allclose(on_ball(hessian, -scale * np.array([6, 12, 0]), 5), [3, 4, 0])


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_a_row_at_the_mean_is_standardized_to_zero(scale):
    task = problems.linear_model(scale * np.array([[0.1], [0.2], [0.3]]), [0, 1, 1], "sigmoid")
    np.testing.assert_array_equal(task.population[:, 0], [-1, 0, 1])


def test_rounding_is_not_standardized_into_a_feature():
    with pytest.warns(mcjax.SimulationWarning, match="last bits"):
        task = problems.linear_model([[0.3], [0.1 + 0.2]], [0, 1], "sigmoid")
    np.testing.assert_allclose(task.population[:, 0], [1, 1])


def test_the_covariance_of_a_system_that_nearly_flips_its_sign():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(12, 12)))[0]
    poles = np.r_[-1 + 1e-8, 1 - 1e-6, np.linspace(0, 0.5, 10)]
    facts = problems.system_identification(basis * poles @ basis.T, noise="gaussian").constants
    assert facts.mu == pytest.approx(1, rel=1e-6)
    assert pytest.approx(float(1 / (1 - Fraction(poles[0]) ** 2)), rel=1e-6) == facts.L


def test_a_covariance_that_rounding_decides_is_not_passed_in_silence():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    dynamics = basis @ (0.5 * np.eye(12) + 3 * np.eye(12, k=1)) @ basis.T
    with pytest.raises((mcjax.InputError, mcjax.SimulationWarning), match="amplifies"):
        problems.system_identification(dynamics)
