import jax
import numpy as np
import pytest
from scipy import stats
from support import KEY, counts_agree, harmonic, means_agree

import mcjax
from mcjax import InputError, problems

LEVELS = np.array([-100, -10, -2, -1.1, -0.3, 0, 0.3, 1.1, 2, 10, 100])


def noisy(d=1, **options):
    return problems.with_noise(problems.quadratic(None, [np.eye(d)], np.zeros((1, d))), **options)


def probability_above(family, index):
    if family == "student":
        return stats.t(index).sf(LEVELS)
    one_side = stats.pareto(index).sf(np.abs(LEVELS)) / 2
    return np.where(LEVELS < 0, 1 - one_side, one_side)


@pytest.mark.parametrize("family", ["pareto", "student"])
def test_the_entries_are_independent_and_have_their_law(family, precision):
    problem = noisy(d=2, C=8, **{family: 1.5})
    runs = 200_000
    draw = jax.jit(jax.vmap(lambda key: problem.grad(np.zeros(2), 0, key)))
    first, second = np.asarray(draw(jax.random.split(KEY, runs))).T / 2
    above = (first[:, None] > LEVELS).sum(axis=0)
    assert counts_agree(above, runs, probability_above(family, 1.5))
    assert not counts_agree(above, runs, probability_above(family, 1.6))
    both_above = (np.minimum(first, second)[:, None] > LEVELS).sum(axis=0)
    assert counts_agree(both_above, runs, probability_above(family, 1.5) ** 2)


@pytest.mark.parametrize("family", ["pareto", "student"])
def test_the_exact_answers_use_the_true_variance(family):
    problem = noisy(B=1, C=1, **{family: 10})
    result = mcjax.simulate(problem, harmonic(), key=KEY, runs=20_000, steps=50, backend="fused")
    gaps = result["gap"][:, -1]
    assert means_agree(gaps, problem.exact_mean(harmonic(), steps=[50]))
    signs = noisy(B=1, C=1)
    assert not means_agree(gaps, signs.exact_mean(harmonic(), steps=[50]))
    assert problem.limit_law().mean == pytest.approx(1.25 * signs.limit_law().mean)
    np.testing.assert_allclose(problem.constants.C, 1.25 * signs.constants.C)
    assert not problem.facts.has_bounded_noise


@pytest.mark.slow
def test_an_infinite_variance_leaves_no_exact_answer_and_no_theorem():
    problem = problems.with_noise(noisy(C=1, pareto=2), C=1)
    for answer in (problem.limit_law, lambda: problem.exact_mean(steps=[1])):
        with pytest.raises(InputError, match="infinite variance"):
            answer()
    with pytest.warns(UserWarning, match="mean is infinite"):
        report = mcjax.studies.convergence(problem, key=KEY, runs=50, steps=20)
    for name in ("Theorem A.4", "Theorem B.1", "Theorem D.1"):
        assert report[name].verdict == "not applicable"
        assert "finite variance" in report[name].detail


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 1, "pareto": 1}, "above 1"),
        ({"C": 1, "student": True}, "above 1"),
        ({"C": 1, "pareto": 3, "student": 3}, "only one"),
        ({"C": 1, "student": 3, "gaussian": True}, "only one"),
        ({"student": 3}, "no size"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        noisy(**options)
