"""One finding at each value of a parameter."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from mcjax.plot import _style
from mcjax.stats import Finding, Verdict

Value = float | str
Series = Mapping[Value, Finding | None]

_MOST_LOOSENESS = 100  # a bound further off would flatten the measurements
_CLEARLY_BETTER = 1.4  # times the narrowest gap, for which a plainer scale is given up
_ROOM_FOR_A_TICK = 0.08  # of the axis
_SIDE_BY_SIDE = 0.5  # the width that the series share at a text value
_MOST_LEVEL_TEXTS = 5
_KEY_COLOUR = "black"  # of a legend entry that stands for all the series
_ABSENT = Finding(math.nan, math.nan, math.nan)


class _Line(NamedTuple):
    """A series as arrays, with NaN where it has nothing."""

    label: str
    colour: str
    marker: str
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    plain_high: np.ndarray
    bound: np.ndarray
    is_unresolved: np.ndarray

    @property
    def beyond(self) -> np.ndarray:
        """The values that no axis can span."""
        return np.where(np.isnan(_style.drawable(self.value)), self.value, np.nan)


def draw_findings(series: Mapping[str, Series], along: Sequence[Value], ax: Axes) -> Axes:
    """Draw findings with their intervals and bounds, against numbers or against texts.

    An unresolved finding has only a dotted interval, and a cross on the upper frame. Above a
    finding by splitting, a pale bar reaches up to the limit of plain runs.

    Args:
        series: By its label, each series' findings at its values. None leaves a gap.
        along: All the values, in order.
    """
    ax = _style.styled(ax)
    is_numeric = all(not isinstance(x, str) and np.isfinite(_style.drawable(x)) for x in along)
    lines = []
    for order, (label, findings) in enumerate(series.items()):
        shift = _SIDE_BY_SIDE * ((order + 0.5) / len(series) - 0.5)
        places = {
            value: float(value) if is_numeric else place + shift
            for place, value in enumerate(along)
        }
        lines.append(_line(label, order, findings, places))
    lines = _without_far_bounds(lines)

    if is_numeric:
        _set_number_axis(ax, np.array(along, float))
    else:
        _set_text_axis(ax, [x if isinstance(x, str) else f"{x:.12g}" for x in along])
    _set_finding_axis(ax, lines)
    for line in lines:
        _draw_values(ax, line, is_joined=is_numeric)
        _draw_intervals(ax, line)
    _draw_guarantees(ax, lines)
    _draw_bounds(ax, lines, is_joined=is_numeric)
    _mark_frame(ax, lines, "unresolved", "x", height=1, where=lambda line: line.is_unresolved)
    _mark_frame(ax, lines, "above the scale", "^", height=1, where=lambda line: line.beyond > 0)
    _mark_frame(ax, lines, "below the scale", "v", height=0, where=lambda line: line.beyond < 0)
    return ax


def _line(label: str, order: int, series: Series, places: Mapping[Value, float]) -> _Line:
    values = sorted(series, key=places.__getitem__)
    findings = [series[value] or _ABSENT for value in values]
    bounds = [None if f.verdict == Verdict.NOT_APPLICABLE else f.bound for f in findings]
    return _Line(
        label=textwrap.fill(label, 32, max_lines=4),
        colour=_style.COLOURS[order % len(_style.COLOURS)],
        marker=_style.MARKERS[order % len(_style.MARKERS)],
        x=np.array([places[value] for value in values]),
        value=np.array([finding.value for finding in findings], float),
        low=np.array([finding.low for finding in findings], float),
        high=np.array([finding.high for finding in findings], float),
        plain_high=np.array([finding.plain_high for finding in findings], float),
        bound=_style.drawable(np.array(bounds, float)),
        is_unresolved=np.array([f is not _ABSENT and math.isnan(f.value) for f in findings]),
    )


def _without_far_bounds(lines: Sequence[_Line]) -> list[_Line]:
    measured = _finite([part for line in lines for part in (line.value, line.low, line.high)])
    reach = _MOST_LOOSENESS * np.abs(measured).max(initial=0)
    return [
        line._replace(bound=np.where(np.abs(line.bound) <= reach, line.bound, np.nan))
        for line in lines
    ]


def _set_number_axis(ax: Axes, x: np.ndarray) -> None:
    """Take the plainest scale, unless another spreads the values clearly better."""
    scales: dict[str, dict[str, float]] = {"linear": {}}
    if x[0] > 0:
        scales["log"] = {}
    if x[0] == 0:
        scales["symlog"] = {"linthresh": x[1]}
    if x[0] > 0 and x[-1] < 1:
        scales["logit"] = {}

    best = "linear"
    room = 0.0
    for scale, options in scales.items():
        ax.set_xscale(scale, **options)
        places = ax.xaxis.get_transform().transform(x)
        narrowest_gap = np.diff(places).min() / np.ptp(places)
        if narrowest_gap > _CLEARLY_BETTER * room:
            best = scale
            room = narrowest_gap
    ax.set_xscale(best, **scales[best])

    transform = ax.xaxis.get_transform()
    ends = transform.transform(x[[0, -1]])
    margins = 0.05 * np.ptp(ends) * np.array([-1, 1])
    ax.set_xlim(*transform.inverted().transform(ends + margins))
    if room >= _ROOM_FOR_A_TICK:
        ax.set_xticks(x, [f"{value:.6g}" for value in x])
        ax.set_xticks([], minor=True)


def _set_text_axis(ax: Axes, texts: Sequence[str]) -> None:
    is_crowded = len(texts) > _MOST_LEVEL_TEXTS
    width = 30 if is_crowded else 60 // len(texts)
    ax.set_xticks(
        range(len(texts)),
        [textwrap.fill(text, width, max_lines=5) for text in texts],
        parse_math=False,
        rotation=45 if is_crowded else 0,
        horizontalalignment="right" if is_crowded else "center",
    )
    ax.set_xlim(-0.5, len(texts) - 0.5)


def _set_finding_axis(ax: Axes, lines: Sequence[_Line]) -> None:
    """Logarithmic if the values are spread wide and none would be lost. It spans the limits too."""
    values = _finite([part for line in lines for part in (line.value, line.bound)])
    limits = _finite([part for line in lines for part in (line.low, line.high)])
    if len(values) and 0 < 10 * values.min() <= values.max():
        ax.set_yscale("log")
        limits = limits[limits > 0]
    heights = np.concatenate([values, limits])
    ax.update_datalim(np.column_stack([np.ones(len(heights)), heights]), updatex=False)
    ax.autoscale_view(scalex=False)
    ax.set_autoscaley_on(False)


def _draw_values(ax: Axes, line: _Line, is_joined: bool) -> None:
    ax.plot(
        line.x,
        _style.drawable(line.value),
        label=line.label,
        color=line.colour,
        linestyle="-" if is_joined else "none",
        linewidth=1.2,
        marker=line.marker,
        markersize=4,
    )


def _draw_bounds(ax: Axes, lines: Sequence[_Line], is_joined: bool) -> None:
    style = "_--" if is_joined else "_"
    bounded = [line for line in lines if np.isfinite(line.bound).any()]
    for line in bounded:
        ax.plot(line.x, line.bound, style, color=line.colour, linewidth=1, markersize=12)
    if bounded:
        ax.plot([], [], "--", color=_KEY_COLOUR, linewidth=1, label="bound")


def _draw_intervals(ax: Axes, line: _Line) -> None:
    """A limit that the axis cannot show runs to the frame."""
    low, high = np.clip([line.low, line.high], *ax.get_ylim())
    for chosen, style in ((~line.is_unresolved, "solid"), (line.is_unresolved, "dotted")):
        bars = ax.vlines(line.x[chosen], low[chosen], high[chosen], line.colour)
        bars.set(linestyle=style, linewidth=1)
    # Without caps, a narrow interval that has no value would not be seen at all.
    for limit in (line.low, line.high):
        caps = np.where(line.is_unresolved, _style.drawable(limit), np.nan)
        ax.plot(line.x, caps, "_", color=line.colour, markersize=4)


def _draw_guarantees(ax: Axes, lines: Sequence[_Line]) -> None:
    look: dict[str, Any] = {"linewidth": 4, "alpha": 0.25}
    split = [line for line in lines if np.any(line.high < line.plain_high)]
    for line in split:
        is_open = line.high < line.plain_high
        found, guaranteed = np.clip([line.high, line.plain_high], *ax.get_ylim())[:, is_open]
        ax.vlines(line.x[is_open], found, guaranteed, line.colour, **look)
    if split:
        ax.plot([], [], color=_KEY_COLOUR, label="not excluded by plain runs", **look)


def _mark_frame(
    ax: Axes,
    lines: Sequence[_Line],
    meaning: str,
    marker: str,
    height: float,
    where: Callable[[_Line], np.ndarray],
) -> None:
    """Mark some points on the frame, with one entry in the legend for all the lines."""
    look: dict[str, Any] = {"markerfacecolor": "none", "markersize": 5}
    marked = [line for line in lines if where(line).any()]
    for line in marked:
        x = line.x[where(line)]
        heights = np.full(len(x), height)
        frame = ax.get_xaxis_transform()
        ax.plot(x, heights, marker, transform=frame, clip_on=False, color=line.colour, **look)
    if marked:
        ax.plot([], [], marker, color=_KEY_COLOUR, label=meaning, **look)


def _finite(arrays: Sequence[np.ndarray]) -> np.ndarray:
    values = _style.drawable(np.concatenate(arrays))
    return values[np.isfinite(values)]
