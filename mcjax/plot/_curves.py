"""The curves of a study."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.markers import CARETUPBASE

from mcjax._util import checks
from mcjax.plot import _style
from mcjax.plot._style import Scale
from mcjax.studies import AXES, Curve, Report

# The first of each kind is its usual style. The others tell apart curves of one kind and colour.
_LINE_STYLES = {
    "measured": ("-",),
    "exact": (
        ":",
        (0, (4, 1.2, 1, 1.2)),
        (0, (1, 1, 1, 3.5)),
        (0, (4, 1.2, 1, 1.2, 1, 1.2)),
        (0, (1, 4)),
        (0, (1, 1, 1, 1, 1, 3.5)),
    ),
    "bound": ("--", (0, (8, 2)), (0, (2.5, 3.5))),
}
_MOST_MARKED_POINTS = 12
_MARKERS_OF_AN_ENTRY = 6
_LOGARITHM = "log(1/delta)"  # along this axis, the question is whether a curve is straight


def curves(
    report: Report, quantity: str, *, labels: Iterable[str] | None = None, ax: Axes | None = None
) -> Axes:
    """The curves of `report.curves[quantity]`, or those with the given labels.

    Measurements are solid with their intervals, and bounds dashed. Exact values are black, each
    with its own pattern of dots. An unresolved point has no value: only its band, and a cross on
    the upper frame. A point by splitting whose band plain runs do not confirm has an arrowhead on
    that band. The entries of a comparison each have their own dashes and marker, so that they can
    be printed in grey.

    Args:
        report: What a study returned.
        quantity: One of `report.curves`, such as "gap".
        labels: The curves to draw, in this order; by default all.
        ax: Where to draw; by default in a new figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from mcjax.studies import Curve, Report
        >>> k = np.array([1, 10, 100])
        >>> report = Report({}, {"gap": {"1/k": Curve("step", k, 1 / k, 1 / k, 1 / k, "bound")}})
        >>> curves(report, "gap", ax=Figure().add_subplot()).get_yscale()
        'log'
    """
    available = report.curves[checks.one_of("quantity", quantity, report.curves)]
    if labels is None:
        return draw_curves(available, quantity, ax)
    chosen = [checks.one_of("label", label, available) for label in labels]
    return draw_curves({label: available[label] for label in chosen}, quantity, ax)


def draw_curves(
    curves: Mapping[str, Curve],
    quantity: str,
    ax: Axes | None,
    *,
    colours: Mapping[str, int] | None = None,
    variants: Mapping[str, int] | None = None,
    xscale: Scale | None = None,
    yscale: Scale | None = None,
) -> Axes:
    """Draw any curves, by their labels, as `curves` draws a report's.

    Args:
        colours: Some labels' places in the palette. The others go by their order, but exact
            values are black.
        variants: Some labels' places among the line styles of their kind. The others go by their
            order among the curves of one kind and colour.
        xscale: By default logarithmic if the values are spread wide; and so is `yscale`.
            Against log(1/delta) both are linear.
    """
    ax = _style.styled(ax)
    colours = colours or {}
    variants = variants or {}
    curves = {label: curve for label, curve in curves.items() if len(curve.x)}
    axis = next((curve.axis for curve in curves.values()), "")
    if axis == _LOGARITHM:
        xscale = xscale or "linear"
        yscale = yscale or "linear"
    if quantity == "coverage":  # what matters is its distance from a level near 1
        yscale = yscale or "linear"
    ax.set_xscale(xscale or _scale_for(curve.x for curve in curves.values()))
    ax.set_yscale(yscale or _scale_for(curve.value for curve in curves.values()))

    measurements = []
    alike = Counter()
    for order, (label, curve) in enumerate(curves.items()):
        place = colours.get(label, order) % len(_style.COLOURS)
        is_black = curve.kind == "exact" and label not in colours
        colour = "black" if is_black else _style.COLOURS[place]
        variant = variants.get(label, alike[curve.kind, colour])
        alike[curve.kind, colour] += 1
        is_entry = axis in AXES.values() and curve.kind == "measured"
        line = _entry_line(curve, order) if is_entry else _usual_line(curve, place, variant)
        value = _style.drawable(curve.value)
        ax.plot(curve.x, value, label=label, color=colour, linewidth=1.2, **line)
        if curve.kind == "measured":
            measurements.append((curve, colour))
            _mark_unresolved(ax, label, curve, colour)
            _mark_unconfirmed(ax, label, curve, colour)
    for curve, colour in measurements:
        _style.add_band(ax, curve.x, curve.low, curve.high, color=colour, alpha=0.2)

    ax.tick_params(axis="x", which="minor", labelbottom=False)
    _style.set_labels(ax, axis, quantity)
    _style.add_legend(ax)
    return ax


def _usual_line(curve: Curve, place: int, variant: int) -> dict[str, Any]:
    styles = _LINE_STYLES[curve.kind]
    return {
        "linestyle": styles[variant % len(styles)],
        "marker": _style.MARKERS[place] if _needs_markers(curve) else None,
        "markersize": 3,
    }


def _entry_line(curve: Curve, order: int) -> dict[str, Any]:
    """The markers are staggered, so that curves which coincide all show."""
    spacing = max(len(curve.x) // _MARKERS_OF_AN_ENTRY, 1)
    return {
        "linestyle": _style.DASHES[order % len(_style.DASHES)],
        "marker": _style.MARKERS[order % len(_style.MARKERS)],
        "markersize": 3.5,
        "markevery": (2 * order % spacing, spacing),
    }


def _mark_unresolved(ax: Axes, label: str, curve: Curve, colour: str) -> None:
    """Put a cross on the upper frame for each point that has a limit but no value."""
    x = curve.x[np.isnan(curve.value) & (np.isfinite(curve.low) | np.isfinite(curve.high))]
    if len(x):
        ax.plot(
            x,
            np.ones(len(x)),
            "x",
            transform=ax.get_xaxis_transform(),
            clip_on=False,
            color=colour,
            markersize=4,
            label=f"{label}: unresolved",
        )


def _mark_unconfirmed(ax: Axes, label: str, curve: Curve, colour: str) -> None:
    """Put an arrowhead on each upper limit by splitting that is below that of plain runs."""
    if curve.plain_high is None or not (is_open := curve.high < curve.plain_high).any():
        return
    ax.plot(
        curve.x[is_open],
        _style.drawable(curve.high[is_open]),
        linestyle="none",
        marker=CARETUPBASE,
        markerfacecolor="none",
        color=colour,
        markersize=7,
        label=f"{label}: by splitting, may be higher",
    )


def _needs_markers(curve: Curve) -> bool:
    has_few_measurements = curve.kind == "measured" and len(curve.x) <= _MOST_MARKED_POINTS
    return has_few_measurements or len(curve.x) == 1


def _scale_for(arrays: Iterable[np.ndarray]) -> Scale:
    """Logarithmic if most values are positive, and those span more than a factor of 3."""
    values = _style.drawable(np.concatenate([[], *arrays]))
    positive = values[values > 0]
    is_mostly_positive = len(positive) > 0.8 * len(values)
    return "log" if is_mostly_positive and positive.max() > 3 * positive.min() else "linear"
