"""The recursion against which the Gaussian limit of `mixing_scaling` is tested."""

import numpy as np
import pytest
from gaussian_tail import gaussian_probability, gaussian_quantile
from scipy import stats
from support import counts_agree


@pytest.mark.parametrize("delta", [1e-2, 1e-12])
def test_the_quantile_of_one_step_is_a_chi_squares(delta):
    found = gaussian_quantile(delta, k0=4, steps=1)
    assert found == pytest.approx(5 * 0.5**2 / 2 * stats.chi2.isf(delta, 1), rel=1e-3)


def test_the_probability_agrees_with_a_plain_loop():
    runs = 200_000
    rng = np.random.default_rng(0)
    x = np.zeros(runs)
    largest = np.zeros(runs)
    for k in range(100):
        x -= 2 / (k + 30) * (x - rng.standard_normal(runs))
        largest = np.maximum(largest, (k + 1 + 30) * x**2 / 2)
    levels = [1, 3, 6]
    counts = [np.sum(largest > c) for c in levels]

    def probabilities(steps):
        return [gaussian_probability(c, 30, steps) for c in levels]

    assert counts_agree(counts, runs, probabilities(100))
    assert not counts_agree(counts, runs, probabilities(90))


def test_the_probability_is_right_far_out():
    """Two steps of the sizes 1/2 and 2/5, by a fine quadrature over the first."""
    c = 40
    first_edge, second_edge = np.sqrt(2 * c / np.array([5, 6]))
    x = np.linspace(-first_edge, first_edge, 100_001)
    beyond = 2 * stats.norm.sf(second_edge, 0.6 * x, 0.4)
    truth = 2 * stats.norm.sf(first_edge, 0, 0.5) + np.trapezoid(
        stats.norm.pdf(x, 0, 0.5) * beyond, x
    )
    assert truth < 1e-11
    assert gaussian_probability(c, 4, 2) == pytest.approx(truth, rel=1e-3, abs=0)
