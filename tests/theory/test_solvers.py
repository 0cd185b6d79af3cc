"""Chains on which a general-purpose solver returns rounding."""

import numpy as np
import pytest
from scipy import sparse

import mcjax
from mcjax.theory.markov import analyze


def clipped_walk(n, probabilities):
    states = np.arange(n)
    targets = np.concatenate([(states + move).clip(0, n - 1) for move in probabilities])
    weights = np.concatenate(
        [np.broadcast_to(probability, n) for probability in probabilities.values()]
    )
    return sparse.csr_array((weights, (np.tile(states, len(probabilities)), targets)), shape=(n, n))


@pytest.mark.parametrize("n", [1500, 2500])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_drifting_chain_has_its_mass_at_the_end(n, direction):
    matrix = clipped_walk(n, {direction: 0.7, -direction: 0.2, -2 * direction: 0.1})
    law = analyze(matrix).stationary[::direction]
    np.testing.assert_allclose(law[-3:], [48 / 343, 9 / 49, 3 / 7], rtol=1e-10)


@pytest.mark.parametrize("n", [1200, 2400])
def test_two_wells_share_the_mass_across_a_valley_that_underflows(n):
    is_low = np.arange(n) < n // 2
    outward = {1: 0.69, 2: 0.3, -1: 0.01}
    probabilities = {
        move: np.where(is_low, outward.get(-move, 0), outward.get(move, 0))
        for move in (-2, -1, 1, 2)
    }
    law = analyze(clipped_walk(n, probabilities)).stationary
    np.testing.assert_allclose([law[is_low].sum(), law[-1]], [0.5, law[0]], rtol=1e-8)


@pytest.mark.parametrize(("n", "reach"), [(2500, 40), (300, 40), (100, 70)])
def test_a_wide_band_has_the_law_that_its_holding_times_give(n, reach):
    rates = 10.0 ** np.random.default_rng(0).uniform(-18, -1, n)
    moves = sum(sparse.csr_array(np.roll(np.eye(n), shift, 1)) for shift in (1, reach)) / 2
    matrix = sparse.diags_array(1 - rates) + sparse.diags_array(rates) @ moves
    expected = 1 / rates / np.sum(1 / rates)
    np.testing.assert_allclose(analyze(matrix).stationary, expected, rtol=1e-11)


@pytest.mark.parametrize("back", [1e-17, 3e-17])
def test_rare_moves_decide_though_the_columns_sum_to_one(back):
    ring = np.roll(np.eye(1100), 1, axis=1)
    matrix = sparse.block_diag([sparse.csr_array(ring)] * 2, "lil")
    matrix[0, 1100] = 1e-17
    matrix[1100, 0] = back
    share = analyze(matrix).stationary[:1100].sum()
    assert share == pytest.approx(back / (back + 1e-17), rel=1e-10)


def test_poissons_equation_on_a_nearly_reducible_chain():
    rare = 1e-17
    solution = analyze([[1, rare], [3 * rare, 1]]).poisson([1.0, -3.0])
    np.testing.assert_allclose(solution, np.array([1, -3]) / (4 * rare), rtol=1e-13)


def test_poissons_equation_with_a_transient_first_state():
    solution = analyze([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]]).poisson([2.0, 1.0, -1.0])
    np.testing.assert_allclose(solution, [4.5, 0.5, -0.5])


def test_the_spectral_gap_of_a_reversible_chain_with_a_drift():
    gap = analyze(clipped_walk(400, {1: 0.8, -1: 0.2})).spectral_gap
    assert gap == pytest.approx(1 - 0.8 * np.cos(np.pi / 400), rel=1e-12)


def test_the_spectral_gap_of_a_chain_that_ages():
    assert analyze(clipped_walk(200, {0: 0.25, 1: 0.75})).spectral_gap == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (clipped_walk(300, {1: 0.7, -1: 0.2, -2: 0.1}), "far from reversible"),
        ([[1, 1e-17], [1e-17, 1]], "too slowly"),
    ],
)
def test_a_spectral_gap_that_rounding_decides_is_announced(matrix, cause):
    with pytest.warns(mcjax.SimulationWarning, match=cause):
        _ = analyze(matrix).spectral_gap
