"""Panels laid out for print."""

import dataclasses
import math
import re
import string
import textwrap
from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mcjax import plot
from mcjax.studies import Curve
from paper.legend import common_entries, draw_legend, entries
from paper.panel import Panel

_SYMBOLS = {"a mu": "aμ", "delta": "δ", "lambda": "λ", "mu": "μ", "k0": "k₀", "iid": "i.i.d."}
_COLUMNS = {1: 1, 2: 2, 3: 3, 4: 2, 5: 3, 6: 3}  # by the number of panels
_FIGURE_WIDTH = {1: 3.5, 2: 7.2, 3: 7.2}  # by the number of columns, in inches as all sizes here
_AXES_HEIGHT = {1: 2.0, 2: 1.9, 3: 1.6}
_ROOM_FOR_LABELS = 2  # in each row: more than enough, since what is left over is cut off
_TITLE_LETTERS_PER_INCH = 15
_MARGIN = 0.55  # of a panel, left of its axes
_TRIVIAL_LOOK = {"linestyle": "-", "linewidth": 3.5, "alpha": 0.3, "zorder": 1.5}
_TRIVIAL_COLOUR = "0.3"


def typeset(text: str) -> str:
    """The text with Greek letters, minus signs and exponents in place of their ASCII spellings."""
    text = re.sub(rf"\b({'|'.join(_SYMBOLS)})\b", lambda word: _SYMBOLS[word[0]], text)
    text = re.sub(r"(?<!\S)-", "−", text)
    return text.replace("^2", "²").replace("^b", "ᵇ")


def picture(panels: list[Panel]) -> Figure:
    """The figure of one to six panels: one column of a paper wide for one panel, else two."""
    if len(panels) not in _COLUMNS:
        raise ValueError(f"A figure has one to six panels; got {len(panels)}.")
    columns = _COLUMNS[len(panels)]
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(_FIGURE_WIDTH[columns], 3), layout="constrained")
    figure.get_layout_engine().set(hspace=0)
    width = _FIGURE_WIDTH[columns] / columns
    # Each row of plots has a row of legends below it, so that no legend can cover data.
    grid = figure.add_gridspec(2 * rows, columns)
    heights = [_AXES_HEIGHT[columns], 0.0] * rows
    legends = []
    for place, panel in enumerate(panels):
        row, column = divmod(place, columns)
        ax = figure.add_subplot(grid[2 * row, column])
        _draw(ax, panel)
        _set_title(ax, panel, place if len(panels) > 1 else None, width)
        legends.append((figure.add_subplot(grid[2 * row + 1, column]), _typeset_entries(ax, panel)))
    for row in range(rows):
        heights[2 * row + 1] = _draw_legends(legends[row * columns : (row + 1) * columns], width)
    grid.set_height_ratios(heights)
    _fit_height(figure, heights)
    return figure


def _draw_legends(row: list[tuple[Axes, dict[str, Line2D]]], width: float) -> float:
    """Draw a row's legends, or one for all its panels if they agree, and return the height."""
    places, lines = zip(*row)
    if common := common_entries(lines):
        for unused in places[1:]:
            unused.set_axis_off()
        return draw_legend(places[0], common, len(row) * width, _MARGIN)
    return max(draw_legend(below, own, width, _MARGIN) for below, own in row)


def _fit_height(figure: Figure, heights: list[float]) -> None:
    """Make the figure as high as it must be for its rows of axes to have these heights."""
    figure.set_figheight(sum(heights) + _ROOM_FOR_LABELS * len(heights) / 2)
    figure.draw_without_rendering()
    stretch = figure.axes[0].get_position().height * figure.get_figheight() / heights[0]
    figure.set_figheight(figure.get_figheight() - (stretch - 1) * sum(heights))


def _draw(ax: Axes, panel: Panel) -> None:
    curves = panel.curves
    if panel.marks_open_bands:
        curves = {label: _without_open_band(curve) for label, curve in curves.items()}
    plot.draw_curves(
        curves,
        panel.quantity,
        ax,
        colours=panel.colours,
        variants=_variants(panel),
        xscale=panel.xscale,
        yscale=panel.yscale,
    )
    ax.get_legend().remove()
    for line in ax.lines:
        if line.get_label() in panel.trivial:
            line.set(**_TRIVIAL_LOOK)
            if line.get_label() not in panel.colours:
                line.set_color(_TRIVIAL_COLOUR)
    if panel.marks_open_bands:
        _mark_open_bands(ax, panel)
    _show_whole_bands(ax, panel)
    ax.set_ylim(*panel.ylim)
    plot.place_ticks(ax, [curve.x for curve in curves.values()])
    plot.set_labels(ax, typeset(ax.get_xlabel()), typeset(panel.quantity))


def _without_open_band(curve: Curve) -> Curve:
    """The curve with its band closed to nothing where that has no upper limit."""
    is_open = np.isposinf(curve.high)
    low, high = np.where(is_open, curve.value, [curve.low, curve.high])
    return dataclasses.replace(curve, low=low, high=high)


def _mark_open_bands(ax: Axes, panel: Panel) -> None:
    colours = {line.get_label(): line.get_color() for line in ax.lines}
    look = {"transform": ax.get_xaxis_transform(), "clip_on": False, "markersize": 4}
    for label, curve in panel.curves.items():
        x = curve.x[np.isposinf(curve.high)]
        if len(x):
            name = f"{label}: no upper limit"
            ax.plot(x, np.ones(len(x)), "x", color=colours[label], label=name, **look)


def _typeset_entries(ax: Axes, panel: Panel) -> dict[str, Line2D]:
    return {typeset(text): line for text, line in entries(ax, panel).items()}


def _variants(panel: Panel) -> dict[str, int]:
    """A line style for each key, and after those for each curve that could be taken for one."""
    variants = {}
    for kind in ("exact", "bound"):
        labels = [
            label
            for label, curve in panel.curves.items()
            if curve.kind == kind and label not in panel.trivial
        ]
        keys = list(dict.fromkeys(panel.keys[label] for label in labels if label in panel.keys))
        if not keys:
            continue
        alike = Counter()
        for label in labels:
            if label in panel.keys:
                variants[label] = keys.index(panel.keys[label])
            else:
                colour = panel.colours.get(label)
                variants[label] = len(keys) + alike[colour]
                alike[colour] += 1
    return variants


def _set_title(ax: Axes, panel: Panel, place: int | None, width: float) -> None:
    if not panel.title.strip():
        raise ValueError(f"The panel of {panel.quantity!r} needs a title.")
    letter = "" if place is None else f"({string.ascii_lowercase[place]}) "
    letters = round(_TITLE_LETTERS_PER_INCH * (width - _MARGIN))
    title = textwrap.fill(letter + typeset(panel.title), letters, break_long_words=False)
    ax.set_title(title, fontsize=8.5, loc="left", parse_math=False)


def _show_whole_bands(ax: Axes, panel: Panel) -> None:
    """Widen the axes to every limit of an interval that they can show."""
    is_linear = ax.get_yscale() != "log"
    for curve in panel.curves.values():
        for limit in (curve.low, curve.high):
            is_shown = np.isfinite(limit) & ((limit > 0) | is_linear)
            ax.update_datalim(np.c_[curve.x, limit][is_shown])
    ax.autoscale_view()
