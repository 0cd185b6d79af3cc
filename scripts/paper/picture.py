"""Panels laid out for print."""

import re

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mcjax.plot import _style
from mcjax.plot._curves import draw
from paper.panels import Panel

_SYMBOLS = {"a mu": "aμ", "delta": "δ", "lambda": "λ", "mu": "μ", "k0": "k₀", "iid": "i.i.d."}
_BELOW = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.22),
    "ncols": 2,
    "columnspacing": 0.8,
    "handlelength": 1.4,
}


def typeset(text: str) -> str:
    text = re.sub(rf"\b({'|'.join(_SYMBOLS)})\b", lambda word: _SYMBOLS[word[0]], text)
    return re.sub(r"(?<!\S)-", "−", text).replace("^2", "²").replace("^b", "ᵇ")


def picture(panels: list[Panel]) -> Figure:
    """One column wide for one panel, and two for more."""
    rows, columns = (2, 2) if len(panels) == 4 else (1, len(panels))
    figure = Figure(
        figsize=(3.5 if columns == 1 else 7.2, 3.2 if columns == 3 else 2.7 * rows),
        layout="constrained",
    )
    for ax, panel in zip(figure.subplots(rows, columns, squeeze=False).flat, panels):
        draw(panel.curves, panel.quantity, ax, panel.colours, **panel.scales)
        _show_whole_bands(ax, panel)
        _place_ticks(ax, panel)
        _style.label(ax, *map(typeset, (ax.get_xlabel(), panel.quantity, panel.title)))
        _style.legend(ax, omit=panel.unnamed, **(_BELOW if columns == 3 else {}))
        for text in ax.get_legend().get_texts():
            text.set_text(typeset(text.get_text()))
    return figure


def _show_whole_bands(ax: Axes, panel: Panel) -> None:
    for curve in panel.curves.values():
        for limit in (curve.low, curve.high):
            is_shown = np.isfinite(limit) & ((limit > 0) | (ax.get_yscale() != "log"))
            ax.update_datalim(np.c_[curve.x, limit][is_shown])
    ax.autoscale_view()


def _place_ticks(ax: Axes, panel: Panel) -> None:
    """On a short logarithmic axis, the powers of ten are too few to read it by."""
    xs = np.unique(np.concatenate([curve.x for curve in panel.curves.values()]))
    if ax.get_xscale() == "log" and len(xs) <= 6:
        ax.set_xticks(xs, [f"{x:g}" for x in xs])
        ax.set_xticks([], minor=True)
    bottom, top = ax.get_ylim()
    if ax.get_yscale() == "log" and top < 100 * bottom:
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())
