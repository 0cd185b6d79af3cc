"""Labels are heeded, and no cast changes what a value means."""

import networkx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mcjax
from mcjax import chains, problems
from mcjax.theory.markov import analyze

MATRIX = np.array([[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.6, 0.0, 0.4]])
NAMES = ["sun", "rain", "fog"]
FRAME = pd.DataFrame(MATRIX, NAMES, NAMES)
LAW = pd.Series([0.5, 0.3, 0.2], NAMES)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME[sorted(NAMES)],
        pd.DataFrame(MATRIX).iloc[[2, 0, 1]],
        pd.DataFrame(MATRIX, columns=["0", "1", "2"])[["2", "0", "1"]],
        pd.DataFrame(MATRIX, columns=NAMES),
        pd.DataFrame(MATRIX, columns=[1, 2, 3]),
    ],
)
def test_columns_are_matched_to_rows(frame):
    for analysis in (analyze(frame), chains.finite(frame).analysis):
        np.testing.assert_allclose(analysis.matrix.toarray(), MATRIX)


def test_labels_that_match_in_part_are_refused():
    with pytest.raises(mcjax.InputError, match="cannot be matched"):
        chains.finite(FRAME.set_axis(["rain", "fog", "hail"], axis=1))


def test_an_adjacency_frame_is_matched_too():
    path = networkx.path_graph(NAMES)
    walk = chains.simple_walk(networkx.to_pandas_adjacency(path)[sorted(NAMES)])
    np.testing.assert_allclose(walk.analysis.stationary, [0.25, 0.5, 0.25])


def test_a_series_is_matched_to_the_states():
    shuffled = LAW.sort_index()
    path = networkx.path_graph(NAMES)
    laws = [
        chains.finite(FRAME, start=shuffled).start,
        chains.sticky(LAW, 0.5, start=shuffled).start,
        chains.lazy_walk(path, start=shuffled).start,
        chains.metropolis_walk(path, shuffled).analysis.stationary,
    ]
    np.testing.assert_allclose(laws, [LAW] * 4)
    values = pd.Series([1.0, 2.0, 4.0], NAMES)
    problem = problems.quadratic(chains.iid(LAW), [1, 1, 1], values.sort_index())
    np.testing.assert_allclose(problem.x_star, [LAW @ values])
    expected = analyze(MATRIX).poisson([1, 2, 4])
    np.testing.assert_allclose(analyze(FRAME).poisson(values.sort_index()), expected)


@pytest.mark.parametrize("make", [problems.quadratic, problems.linear])
def test_the_coordinates_of_an_affine_field_are_matched(make):
    matrix = pd.DataFrame(MATRIX @ MATRIX.T, NAMES, NAMES)
    shuffled = [matrix.loc[sorted(NAMES)], matrix[sorted(NAMES)]]
    problem = make(chains.iid(2), shuffled, [LAW, LAW.sort_index()], x0=LAW.sort_index())
    np.testing.assert_allclose(problem.x_star, np.linalg.solve(matrix, LAW))
    np.testing.assert_array_equal(problem.x0, LAW)


def test_counted_values_are_a_law_on_those_values():
    counted = pd.Series([2, 2, 2, 0, 0, 1]).value_counts(normalize=True)
    for chain in (chains.iid(counted), chains.lazy_cycle(3, start=counted)):
        np.testing.assert_allclose(chain.start, [2 / 6, 1 / 6, 3 / 6])


def test_targets_are_matched_to_the_features():
    features = pd.DataFrame({"size": [1.0, 2, 4]}, NAMES)
    targets = 3 * features["size"]
    assert problems.token_regression(features, targets.sort_index()).x_star == pytest.approx(3)
    reset = targets.reset_index(drop=True)
    assert problems.token_regression(features, reset).x_star == pytest.approx(3)
    with pytest.warns(mcjax.SimulationWarning, match="matched by label"):
        problem = problems.token_regression(features.reset_index(drop=True), reset[::-1])
    assert problem.x_star == pytest.approx(3)
    with pytest.raises(mcjax.InputError, match="cannot be matched"):
        problems.token_regression(features, targets.set_axis(["fog", "sun", "hail"]))


def test_a_lagged_series_is_taken_by_position():
    series = pd.Series(2.0 ** np.arange(6), pd.date_range("2020", periods=6))
    problem = problems.token_regression(series.iloc[:-1].to_frame(), series.iloc[1:])
    assert problem.x_star == pytest.approx(2)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array([1 + 2j, 1]), "must be real"),
        (np.array([np.complex128(2j), 1], object), "must be real"),
        (np.ma.array([1.0, -999], mask=[0, 1]), "masked"),
        ([np.ma.array([1.0, -999], mask=[0, 1])], "masked"),
        (np.array(["2020", "2021"], "datetime64[D]"), "dates"),
        (pd.Series(pd.to_timedelta([1, 2], "s")), "dates"),
        (np.array([np.datetime64("2020"), 1.0], object), "dates"),
        (pd.Series(pd.date_range("2020", periods=2, tz="UTC")), "numbers"),
    ],
)
def test_values_that_are_not_real_numbers_are_refused(values, message):
    with pytest.raises(mcjax.InputError, match=message):
        problems.quadratic(None, [np.eye(2)], [[0, 0]], x0=values)
    with pytest.raises(mcjax.InputError, match=message):
        mcjax.stats.mean(values)


def test_other_ways_in_are_closed_too():
    with pytest.raises(mcjax.InputError, match="x0 must be real"):
        mcjax.Problem(chains.iid(2), x0=1j, grad=lambda x, z, key: x, gap=abs)
    with pytest.raises(mcjax.InputError, match="must be real"):
        chains.finite(sparse.csr_array(MATRIX + 1j))
    with pytest.raises(mcjax.InputError, match="stay"):
        chains.lazy_walk([[0, 1], [1, 0]], stay=np.ma.masked)


def test_a_cast_that_loses_nothing_is_made():
    for law in (np.array([0.25, 0.75], complex), np.ma.array([0.25, 0.75])):
        np.testing.assert_array_equal(chains.iid(law).start, [0.25, 0.75])
