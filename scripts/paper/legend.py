"""The legend below a panel, which accounts for every line on it."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from mcjax import plot
from paper.panel import Panel

_LETTERS_PER_INCH = 17
_HANDLE_WIDTH = 0.4  # in inches, as all sizes here
_NARROWEST_COLUMN = 0.8
_GAP = 0.12  # between the legends of neighbouring panels


def entries(ax: Axes, panel: Panel) -> dict[str, Line2D]:
    """A sample of each line by its text: first those with their own label, then the keys."""
    named = {}
    keyed: dict[str, list[Line2D]] = {}
    for line in ax.lines:
        label = str(line.get_label())
        if label not in panel.curves:  # the crosses on the frame, labelled "curve: meaning"
            keyed.setdefault(label.rpartition(": ")[2], []).append(line)
        elif label in panel.keys:
            keyed.setdefault(panel.keys[label], []).append(line)
        else:
            named[label] = line
    return named | {key: plot.sample_of(lines) for key, lines in keyed.items()}


def common_entries(panels: Sequence[dict[str, Line2D]]) -> dict[str, Line2D] | None:
    """One legend for several panels, if one panel has all the entries and they look alike."""
    fullest = max(panels, key=len)
    are_alike = all(
        text in fullest and _look(line) == _look(fullest[text])
        for lines in panels
        for text, line in lines.items()
    )
    return fullest if are_alike and len(panels) > 1 else None


def _look(line: Line2D) -> tuple[object, ...]:
    dashes = line._unscaled_dash_pattern  # get_linestyle calls every custom pattern "--"
    return line.get_color(), line.get_marker(), line.get_linewidth(), dashes


def draw_legend(ax: Axes, lines: dict[str, Line2D], width: float, margin: float) -> float:
    """Fill empty axes with a legend in as many columns as fit, and return its height.

    Args:
        width: That of the panel, or of all the panels that share the legend.
        margin: The part of the width that lies left of the axes.
    """
    ax.set_axis_off()
    inches = ax.figure.dpi_scale_trans.inverted()
    letters = int(_LETTERS_PER_INCH * (width - _HANDLE_WIDTH - _GAP))
    texts = [textwrap.fill(text, letters) for text in lines]
    for columns in range(min(len(texts), round(width / _NARROWEST_COLUMN)), 0, -1):
        legend = _legend(ax, list(lines.values()), texts, columns)
        size = legend.get_window_extent().transformed(inches)
        if size.width <= width - _GAP:
            break
    overhang = min(max(size.width - (width - margin - _GAP), 0), margin)
    legend.set_bbox_to_anchor((0, 1), offset_copy(ax.transAxes, ax.figure, x=-overhang))
    legend.set_in_layout(False)
    return size.height + _GAP / 2


def _legend(ax: Axes, lines: list[Line2D], texts: list[str], columns: int) -> Legend:
    legend = ax.legend(
        lines,
        texts,
        ncols=columns,
        loc="upper left",
        frameon=False,
        fontsize=7,
        borderpad=0,
        borderaxespad=0,
        columnspacing=1,
        labelspacing=0.35,
        handlelength=2.6,
        handletextpad=0.5,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return legend
