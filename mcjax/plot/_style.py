"""One style for every plot. Names may be the user's, so a dollar sign is never mathematics."""

from collections.abc import Container, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

Scale = Literal["linear", "log"]
Colour = int | str  # a place in the palette, or any colour of matplotlib

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
KEY_COLOUR = "0.3"  # of a line that stands for lines of several colours
MARKERS = "os^DvPX"
# Their number has no factor in common with that of the markers, so 35 curves differ in grey.
DASHES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (5, 1.5, 1, 1.5)), (0, (9, 2)))
_FONT_SIZE = 8
_LARGEST_DRAWABLE = 1e150
_MOST_TICKED_POINTS = 6
_LONGEST_TICK = 5  # in letters; longer labels at every point would run into each other
_UNLABELLED = "_child"  # how matplotlib's label for an artist without one begins


def styled(ax: Axes | None) -> Axes:
    """The axes, or those of a new figure, with a light grid and an open frame."""
    if ax is None:
        from matplotlib import pyplot  # only here, since it picks a window system

        ax = pyplot.figure(figsize=(5, 3.5), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.tick_params(which="both", labelsize=_FONT_SIZE)
    return ax


def set_labels(ax: Axes, x: str, y: str, title: str = "") -> None:
    """Name the two axes, and give the plot a title."""
    ax.set_xlabel(x, fontsize=_FONT_SIZE + 1, parse_math=False)
    ax.set_ylabel(y, fontsize=_FONT_SIZE + 1, parse_math=False)
    if title:
        ax.set_title(title, fontsize=_FONT_SIZE + 1, loc="left", parse_math=False)


def shades(count: int) -> list[str]:
    """Blues from light to dark, for curves that have an order."""
    return [colors.to_hex(colormaps["Blues"](depth)) for depth in np.linspace(0.45, 0.9, count)]


def darker(colour: str) -> str:
    red, green, blue = (0.55 * part for part in colors.to_rgb(colour))
    return colors.to_hex((red, green, blue))


def place_ticks(ax: Axes, points: Sequence[np.ndarray]) -> None:
    """Add ticks to a short logarithmic axis, whose powers of ten are too few to read it by.

    Args:
        points: Each curve's places on the horizontal axis.
    """
    xs = np.unique(np.concatenate([[], *points]))
    texts = [f"{x:g}" for x in xs]
    are_few = 0 < len(xs) <= _MOST_TICKED_POINTS and max(map(len, texts)) <= _LONGEST_TICK
    if ax.get_xscale() == "log" and are_few and xs[0] > 0 and xs[-1] < 10 ** (_LONGEST_TICK - 1):
        ax.set_xticks(xs, texts)
        ax.set_xticks([], minor=True)
    elif ax.get_xscale() == "log":
        _tick_within_decades(ax.xaxis)
    if ax.get_yscale() == "log":
        _tick_within_decades(ax.yaxis, widest=300)


def _tick_within_decades(axis: Axis, widest: float = 30) -> None:
    least, most = axis.get_view_interval()
    if 3 * least < most < widest * least:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def sample_of(lines: Sequence[Line2D]) -> Line2D:
    """An empty line that stands for these in a legend."""
    sample = Line2D([], [])
    sample.update_from(lines[0])
    if len({colors.to_hex(line.get_color()) for line in lines}) > 1:
        sample.set_color(KEY_COLOUR)
    return sample


def leave_out_of_legend(line: Line2D) -> None:
    line.set_label(f"{_UNLABELLED} {line.get_label()}")


def add_legend(ax: Axes, omit: Container[str] = (), **options: Any) -> None:
    """List the labelled bands and lines, also those whose label begins with an underscore.

    Args:
        omit: Labels to leave out.
        options: For `Axes.legend`.
    """
    artists = []
    labels = []
    for artist in (*ax.collections, *ax.lines):
        label = str(artist.get_label())
        if not label.startswith(_UNLABELLED) and label not in omit:
            artists.append(artist)
            labels.append(label)
    defaults = {
        "fontsize": _FONT_SIZE - 1,
        "framealpha": 0.8,
        "edgecolor": "none",
        "handlelength": 3,  # long enough to show a pattern of dashes
    }
    # Matplotlib 3.9 drops a label that begins with an underscore, so they are filled in afterwards.
    legend = ax.legend(artists, ["label"] * len(labels), **(defaults | options))
    for text, label in zip(legend.get_texts(), labels):
        text.set_text(label)
        text.set_parse_math(False)


def add_band(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, **options: Any) -> None:
    """Shade from low to high, without stretching the axes. An infinite limit runs off the plot.

    Draw the lines first, since they set the axes' limits. `options` are for `PolyCollection`.
    """
    along = np.concatenate([x, np.flip(x)])
    heights = np.concatenate([low, np.flip(high)])
    if ax.get_yscale() == "log":
        bottom, top = ax.get_ylim()
        heights = np.clip(heights, bottom / 1e9, top * 1e9)
    else:
        heights = np.clip(heights, -1e12, 1e12)
    outline = np.column_stack([along, heights])[~np.isnan(heights)]
    ax.add_collection(PolyCollection([outline], linewidth=0, **options), autolim=False)


def drawable(values: ArrayLike) -> np.ndarray:
    """The values, with gaps in the line in place of those beyond what an axis can span."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < _LARGEST_DRAWABLE, values, np.nan)
