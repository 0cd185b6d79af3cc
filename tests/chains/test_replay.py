import numpy as np
import pytest
from support import KEY, harmonic, paths

import mcjax
from mcjax import chains, problems, studies
from mcjax.theory.markov import analyze


def test_it_takes_the_rows_in_order_and_wraps_around():
    seen = paths(chains.replay(7), runs=100, steps=20)
    assert set(seen[:, 0]) == set(range(7))
    np.testing.assert_array_equal(seen, (seen[:, :1] + np.arange(21)) % 7)
    assert paths(chains.replay(3, start=2), runs=1, steps=3).tolist() == [[2, 0, 1, 2]]


@pytest.mark.parametrize("n", [1, 2, 7])
def test_its_analysis_is_that_of_its_matrix(n):
    ours = chains.replay(n).analysis
    general = analyze(np.roll(np.eye(n), 1, axis=1))
    values = np.random.default_rng(0).normal(size=(n, 2))
    np.testing.assert_array_equal(ours.matrix.toarray(), general.matrix.toarray())
    np.testing.assert_allclose(ours.stationary, general.stationary)
    np.testing.assert_allclose(ours.poisson(values), general.poisson(values), atol=1e-12)
    np.testing.assert_allclose(ours.advance(values), general.advance(values))
    assert (ours.period, ours.mixing_time) == (general.period, general.mixing_time)


def test_a_study_has_the_mean_over_all_windows_and_says_that_they_overlap():
    record = np.sin(np.arange(50) / 8) + np.random.default_rng(0).normal(size=50)
    problem = problems.token_regression(np.ones((50, 1)), record, chains.replay(50))
    report = studies.convergence(problem, harmonic(), runs=500, steps=80, key=KEY)

    x = np.zeros(50)
    for k in range(80):
        x -= 2 / (k + 10) * (x - np.roll(record, -k))
    gaps = (x - record.mean()) ** 2 / 2
    assert report.curves["gap"]["exact mean"].value[-1] == pytest.approx(gaps.mean())
    np.testing.assert_allclose(np.unique(report.results["gap"]["gap"][:, -1]), np.sort(gaps))
    assert problem.averaged_covariance == 0  # exactly, or coverage would divide by its rounding
    assert "this record alone" in report.notes[-1]
    assert report["Theorem A.4"].verdict == "not applicable"


@pytest.mark.parametrize("n", [0, 2.5, [1, 2]])
def test_a_bad_length_is_refused(n):
    with pytest.raises(mcjax.InputError, match="n must be a whole number"):
        chains.replay(n)
