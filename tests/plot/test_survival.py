import io

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import mcjax
from mcjax.stats import Passages

NAME = "_<b>$x_{1$"
RUNS = 100_000
LEVELS = np.unique(np.r_[0, 2.0 ** np.arange(-40, 50), np.geomspace(2.0**-8, 2.0**14, 4000)])


def tail_of(law, *, splitting_works=True):
    """A tail whose counts and weights are their expectations, with far levels as a pilot's are."""
    probabilities = law(LEVELS)
    found = np.where((probabilities > 1e-15) & splitting_works, probabilities, 0)
    weights = np.outer(np.linspace(0.8, 1.2, 64), found)
    counts = np.floor(RUNS * probabilities)
    passages = Passages(LEVELS, weights, found**2 / 1e3, counts, RUNS, np.zeros(64, bool))
    return mcjax.DeepTail(
        ensembles=range(64),
        horizon=10,
        after=0,
        down_to=1e-12,
        backend="scan",
        settings={},
        passages=passages,
    )


def exponential(c):
    return np.exp(-c)


def pareto(c):
    return (1 + c) ** -1.25


def drawn(tail, **options):
    ax = mcjax.plot.survival(tail, Figure().add_subplot(), **options)
    ax.figure.savefig(io.BytesIO())
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_light_tail_is_drawn_from_sure_to_the_probability_that_was_asked_for():
    tail = tail_of(exponential)
    ax = drawn(tail, confidence=0.9)
    line, guarantee = ax.lines
    assert guarantee.get_ydata()[-1] == pytest.approx(1 - 0.05 ** (1 / RUNS))
    assert legend(ax) == ["estimate", "estimate: upper limit of plain runs"]
    c, probability = line.get_data()
    np.testing.assert_allclose(probability, exponential(c), rtol=2e-3)
    assert probability[0] > 0.98
    assert 5e-13 < probability[-1] <= 1e-12
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")
    _, low, high = tail.survival(c, confidence=0.9)
    outline = ax.collections[0].get_paths()[0].vertices[:-1, 1]
    np.testing.assert_array_equal(outline, np.r_[low, high[::-1]])


def test_an_unresolved_tail_has_only_its_upper_limit():
    tail = tail_of(pareto, splitting_works=False)
    ax = drawn(tail, label="Pareto")
    estimate, limit = ax.lines
    assert estimate.get_ydata().min() == pytest.approx(10 / RUNS)
    c, heights = limit.get_data()
    assert np.isnan(tail.survival(c).value).all()
    np.testing.assert_array_equal(heights, tail.survival(c).high)
    assert (heights > pareto(c)).all()
    assert 5 * c[0] < c[-1] < 20 * c[0]
    assert ax.collections[0].get_paths()[0].vertices[:, 0].max() < c[0]
    assert (ax.get_xscale(), limit.get_linestyle()) == ("log", "--")
    assert legend(ax) == ["Pareto", "Pareto: unresolved, upper limit"]


def test_tails_share_axes_in_their_own_colours_and_names_stay_text():
    tail = tail_of(exponential)
    ax = drawn(tail, label=NAME)
    mcjax.plot.survival(tail, ax, label="second")
    mcjax.plot.survival(tail, ax, label="third", colour="red")
    first, second, third = (to_rgb(line.get_color()) for line in ax.lines[::2])
    assert first != second
    assert third == (1, 0, 0)
    assert legend(ax)[::2] == [NAME, "second", "third"]


def test_diverged_runs_do_not_stretch_the_axis_to_the_farthest_level():
    ax = drawn(tail_of(lambda c: 0.1 + 0.9 * exponential(c)))
    c, probability = ax.lines[0].get_data()
    assert 5 < c[-1] < 50
    assert probability[-1] == pytest.approx(0.1)


def test_a_gap_that_is_always_zero_has_no_estimate():
    assert legend(drawn(tail_of(np.zeros_like))) == ["estimate: unresolved, upper limit"]


def test_only_a_tail_is_taken():
    with pytest.raises(mcjax.InputError, match="what deep_tail returned; got a dict"):
        mcjax.plot.survival({})
