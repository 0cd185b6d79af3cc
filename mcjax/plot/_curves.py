"""The curves of a study."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.markers import CARETUPBASE

from mcjax._util import checks
from mcjax.plot import _style
from mcjax.plot._companions import Companion, companions
from mcjax.plot._style import Colour, Scale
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
_LINE_WIDTHS = {"measured": 1.5, "exact": 1.0, "bound": 1.1}  # a measurement shows under the rest
_MOST_MARKED_POINTS = 12
_MARKERS_OF_AN_ENTRY = 6
_HIDDEN_WITHIN = 0.1  # the relative distance at which one curve's markers cover another's
_BAND_REACH = 3  # the factor by which a logarithmic axis goes beyond a line to show its band
_GEOMETRIC_FALL = 1e3  # over the last half of the steps, which is more than a power law's
_QUANTILE = re.compile(r"quantile (0\.\d+)")
_LOGARITHM = "log(1/delta)"  # along this axis, the question is whether a curve is straight


def curves(
    report: Report, quantity: str, *, labels: Iterable[str] | None = None, ax: Axes | None = None
) -> Axes:
    """The curves of `report.curves[quantity]`, or those with the given labels.

    Measurements are solid with their intervals, bounds dashed, and exact values dotted. Quantiles
    are shades of blue. A measurement's own exact value has a darker shade of its colour, and those
    of several share one entry in the legend.

    An unresolved point has no value: only its band, and a cross on the upper frame. A point by
    splitting whose band plain runs do not confirm has an arrowhead on that band. The entries of a
    comparison each have their own dashes and marker, so that they can be printed in grey. If one
    converges geometrically, the steps are on a linear axis, where it is straight.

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
    if labels is not None:
        chosen = [checks.one_of("label", label, available) for label in labels]
        available = {label: available[label] for label in chosen}
    shown = {label: curve for label, curve in available.items() if len(curve.x)}
    accompanying = companions(shown)
    colours = _colours([label for label in shown if label not in accompanying], shown)
    for label, (_, owner) in accompanying.items():
        colours[label] = _style.KEY_COLOUR if owner is None else colours[owner]
    variants = _variants(shown, accompanying)
    ax = draw_curves(shown, quantity, ax, colours=colours, variants=variants)
    _share_legend_entries(ax, accompanying)
    _make_room_for_bands(ax, shown.values())
    _style.place_ticks(ax, [curve.x for curve in shown.values()])
    _style.add_legend(ax)
    return ax


def _colours(labels: list[str], curves: Mapping[str, Curve]) -> dict[str, Colour]:
    """Shades of blue for several quantiles, and the rest of the palette in order for the others."""
    coloured = [label for label in labels if curves[label].kind != "exact"]
    levels = {label: float(found[1]) for label in coloured if (found := _QUANTILE.fullmatch(label))}
    if len(levels) < 2:
        return {label: place for place, label in enumerate(coloured)}
    shades = dict(zip(sorted(levels, key=levels.__getitem__), _style.shades(len(levels))))
    others = [label for label in coloured if label not in levels]
    return {**shades, **{label: place for place, label in enumerate(others, start=1)}}


def _variants(curves: Mapping[str, Curve], accompanying: Mapping[str, Companion]) -> dict[str, int]:
    """If there are companions, a line style for each role, and for each other curve of its kind."""
    variants = {}
    roles: dict[str, list[str]] = {kind: [] for kind in _LINE_STYLES}
    for label, curve in curves.items() if accompanying else ():
        role = accompanying[label].role if label in accompanying else label
        if role not in roles[curve.kind]:
            roles[curve.kind].append(role)
        variants[label] = roles[curve.kind].index(role)
    return variants


def _share_legend_entries(ax: Axes, accompanying: Mapping[str, Companion]) -> None:
    """List each role once, in place of the curves that have it."""
    lines: dict[str, list[Line2D]] = {}
    for line in ax.lines:
        if companion := accompanying.get(str(line.get_label())):
            lines.setdefault(companion.role, []).append(line)
    for role, own in lines.items():
        sample = ax.add_line(_style.sample_of(own))
        sample.set_label(role)
        for line in own:
            _style.leave_out_of_legend(line)


def _make_room_for_bands(ax: Axes, curves: Iterable[Curve]) -> None:
    if ax.get_yscale() != "log":
        return
    for curve in curves:
        value = _style.drawable(curve.value)
        for limit in (curve.low, curve.high):
            near = np.clip(limit, value / _BAND_REACH, value * _BAND_REACH)
            ax.update_datalim(np.c_[curve.x, near][(near > 0) & (limit > 0) & np.isfinite(limit)])
    ax.autoscale_view()


def draw_curves(
    curves: Mapping[str, Curve],
    quantity: str,
    ax: Axes | None,
    *,
    colours: Mapping[str, Colour] | None = None,
    variants: Mapping[str, int] | None = None,
    xscale: Scale | None = None,
    yscale: Scale | None = None,
) -> Axes:
    """Draw any curves, by their labels, as `curves` draws a report's.

    Args:
        colours: Some labels' colours, or places in the palette. The others go by their order, but
            exact values are black. An exact value's colour is darkened, so that it shows on top
            of a measurement.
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
    if axis in AXES.values() and any(map(_falls_geometrically, curves.values())):
        xscale = xscale or "linear"
    ax.set_xscale(xscale or _scale_for(curve.x for curve in curves.values()))
    ax.set_yscale(yscale or _scale_for(curve.value for curve in curves.values()))

    measured = [curve for curve in curves.values() if curve.kind == "measured"]
    measurements = []
    alike = Counter()
    for order, (label, curve) in enumerate(curves.items()):
        given = colours.get(label, order)
        place = (order if isinstance(given, str) else given) % len(_style.COLOURS)
        colour = given if isinstance(given, str) else _style.COLOURS[place]
        if curve.kind == "exact":
            colour = _style.darker(colour) if label in colours else "black"
        variant = variants.get(label, alike[curve.kind, colour])
        alike[curve.kind, colour] += 1
        if axis in AXES.values() and curve.kind == "measured":
            line = _entry_line(curve, len(measurements), len(measured), ax.get_xscale())
        else:
            line = _usual_line(curve, place, variant, on_top=measured[len(measurements) + 1 :])
        ax.plot(curve.x, _style.drawable(curve.value), label=label, color=colour, **line)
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


def _usual_line(curve: Curve, place: int, variant: int, on_top: list[Curve]) -> dict[str, Any]:
    """Markers that those of later measurements would hide are larger."""
    styles = _LINE_STYLES[curve.kind]
    hiding = sum(_hides(other, curve) for other in on_top) if curve.kind == "measured" else 0
    return {
        "linestyle": styles[variant % len(styles)],
        "linewidth": _LINE_WIDTHS[curve.kind],
        "marker": _style.MARKERS[place] if _needs_markers(curve) else None,
        "markersize": 3 + 2 * min(hiding, 3),
    }


def _entry_line(curve: Curve, order: int, entries: int, scale: str) -> dict[str, Any]:
    """The markers are staggered, so that curves which coincide all show."""
    along = np.log(curve.x) if scale == "log" else curve.x
    shares = (np.arange(_MARKERS_OF_AN_ENTRY) + (order + 1) / entries) / _MARKERS_OF_AN_ENTRY
    wanted = along[0] + shares * (along[-1] - along[0])
    return {
        "linestyle": _style.DASHES[order % len(_style.DASHES)],
        "linewidth": _LINE_WIDTHS["measured"],
        "marker": _style.MARKERS[order % len(_style.MARKERS)],
        "markersize": 3.5,
        "markevery": np.abs(along - wanted[:, None]).argmin(axis=1).tolist(),
    }


def _hides(upper: Curve, lower: Curve) -> bool:
    if not np.array_equal(upper.x, lower.x):
        return False
    return np.allclose(upper.value, lower.value, rtol=_HIDDEN_WITHIN, atol=0)


def _falls_geometrically(curve: Curve) -> bool:
    halfway = curve.value[np.searchsorted(curve.x, curve.x[-1] / 2)]
    return bool(0 < curve.value[-1] < halfway / _GEOMETRIC_FALL < np.inf)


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
