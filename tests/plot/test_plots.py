import io

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from support import KEY, harmonic, sign_problem

import mcjax

NAME = "<b>$x_{1$"


def test_the_fan_draws_the_median_and_keeps_names_as_text():
    problem = sign_problem(metrics={NAME: abs})
    result = mcjax.simulate(problem, harmonic(), key=KEY, runs=51, steps=100, record=[0, 10, 100])
    ax = mcjax.plot.fan(result, NAME, ax=Figure().add_subplot())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), np.median(result[NAME], axis=0)[1:])
    assert (ax.get_ylabel(), len(ax.collections)) == (NAME, 3)
    ax.figure.savefig(io.BytesIO())


def test_a_reports_curves_are_drawn():
    report = mcjax.studies.convergence(sign_problem(), harmonic(), key=KEY, runs=20, steps=100)
    ax = mcjax.plot.curves(report, "gap", labels=["mean", "quantile 0.99"])
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), report.curves["gap"]["mean"].value)
    assert ax.get_ylim()[1] < 100  # though the upper limit of the quantile is infinite
    ax.figure.savefig(io.BytesIO())


def test_growth_in_log_delta_is_drawn_straight_and_without_its_unresolved_points():
    x = np.array([2.0, 5, 10, 20, 28])
    law = 2 + 7.8 * x
    value = np.r_[law[:3], np.inf, np.nan]
    high = np.r_[law[:3] + 1, np.inf, np.inf]
    curve = mcjax.studies.Curve("log(1/delta)", x, value, law - 1, high, "measured")
    report = mcjax.studies.Report({}, {"quantile": {"every step": curve}})
    ax = mcjax.plot.curves(report, "quantile", ax=Figure().add_subplot())
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "linear")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [*law[:3], np.nan, np.nan])
    assert ax.get_xlim()[1] > 28
    assert ax.get_ylim()[1] < 100
    crosses = ax.lines[1]
    assert (crosses.get_label(), [*crosses.get_xdata()]) == ("every step: unresolved", [28])


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_fans_share_axes_under_their_own_labels_and_colours():
    result = mcjax.simulate(sign_problem(), harmonic(), key=KEY, runs=20, steps=100)
    ax = Figure().add_subplot()
    for label, colour in {NAME: None, "b": None, "c": "black"}.items():
        mcjax.plot.fan(result, ax=ax, label=label, colour=colour)
    assert legend_of(ax) == [f"{label} (20 runs)" for label in (NAME, "b", "c")]
    colours = [line.get_color() for line in ax.get_legend().get_lines()]
    assert colours == [*mcjax.plot.COLOURS[:2], "black"]
    ax.figure.savefig(io.BytesIO())


def test_the_entries_of_a_comparison_differ_without_colour():
    entries = {NAME: harmonic(2.0), "_b": harmonic(3.0), "diverges": harmonic(1e30)}
    report = mcjax.studies.compare(sign_problem(), entries, key=KEY, runs=20, steps=100)
    ax = mcjax.plot.curves(report, "mean gap", ax=Figure().add_subplot())
    assert legend_of(ax) == list(entries)
    assert len({line.get_marker() for line in ax.lines}) == len(ax.collections) == 3
    assert [line.get_linestyle() == "-" for line in ax.lines] == [True, False, False]
    assert ax.get_xlabel() == "samples used"
    ax.figure.savefig(io.BytesIO())


def curve(values, kind="measured", axis="n", x=(64, 256, 1024)):
    values = np.array(values, float)
    spread = 1.5 if kind == "measured" else 1
    return mcjax.studies.Curve(axis, np.array(x), values, values / spread, values * spread, kind)


def drawn(curves):
    report = mcjax.studies.Report({}, {"gap": curves})
    return mcjax.plot.curves(report, "gap", ax=Figure().add_subplot())


def test_like_companions_share_an_entry_and_have_the_colours_of_their_measurements():
    curves = {}
    for size, name in enumerate(["a", NAME], start=1):
        curves[name] = curve([4, 2, 1])
        curves[f"common [{name}]"] = curve([40, 20, 10], "bound")
        curves[f"own [{name}]"] = curve([8 * size, 4, 2], "bound")
        curves[f"{name}, exact"] = curve([4, 2, 1], "exact")
    ax = drawn(curves)
    assert legend_of(ax) == ["a", NAME, "common", "own", "exact"]
    lines = dict(zip(curves, ax.lines))
    for name in ("a", NAME):
        assert lines[f"own [{name}]"].get_color() == lines[name].get_color()
        assert lines[f"{name}, exact"].get_color() != lines[name].get_color()
    assert lines["common [a]"].get_color() == lines[f"common [{NAME}]"].get_color()
    assert lines["a"].get_markersize() > lines[NAME].get_markersize()  # which lies on top of it
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["64", "256", "1024"]
    assert ax.get_ylim()[0] < 1 / 1.5


def test_higher_quantiles_are_darker():
    ax = drawn({f"quantile {level}": curve([4, 2, 1]) for level in (0.9, 0.5, 0.99)})
    middle, lowest, highest = (sum(to_rgb(line.get_color())) for line in ax.lines)
    assert lowest > middle > highest


def test_geometric_convergence_is_drawn_straight():
    k = np.geomspace(1, 1000, 31)
    for values, scale in ((0.97**k, "linear"), (k**-3, "log")):
        assert drawn({"SAG": curve(values, axis="samples used", x=k)}).get_xscale() == scale


def test_the_bounds_of_tails_are_drawn_where_they_are_claimed():
    options = {"runs": 20, "steps": 100, "after": 10, "record": [5, 20]}
    options["bounds"] = {"mine": lambda k: 9 / k}
    report = mcjax.studies.tails(sign_problem(), harmonic(), key=KEY, **options)
    bound = report.curves["gap"]["mine"]
    assert (bound.kind, bound.x.tolist()) == ("bound", [20, 100])
    np.testing.assert_allclose(bound.value, [0.45, 0.09])
