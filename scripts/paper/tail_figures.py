"""The panels of the figure on deep tails."""

import numpy as np

from paper.choosing import Layout, Reports
from paper.panel import Panel, known

_RECURSION = "exact"


def tail(reports: Reports) -> list[Panel]:
    panels = {
        "uniform quantile": Panel("The uniform quantile", "1 - delta quantile of S"),
        "probability": Panel("The tail", "P(S > c)", xscale="linear", yscale="log"),
        "probability / exact": Panel("The error of splitting", "estimated / exact probability"),
    }
    for quantity, panel in panels.items():
        for colour, (point, report) in enumerate(reports.items()):
            panel.add(_chain_name(point), report.curves[quantity]["measured"], colour)
        for point, report in reports.items():
            if exact := report.curves[quantity].get("exact"):
                panel.add(f"exact, {_chain_name(point)}", exact, key=_RECURSION)
    _add_unity(panels["probability / exact"])
    return list(panels.values())


def _chain_name(point: str) -> str:
    flip = float(point.removeprefix("flip="))
    return "two states, iid" if flip == 0.5 else f"two states, flip {flip:g}"


def _add_unity(panel: Panel) -> None:
    """The line of no error, across the panel's ratios."""
    curves = list(panel.curves.values())
    x = np.concatenate([curve.x for curve in curves])
    panel.add(_RECURSION, known(curves[0].axis, [x.min(), x.max()], [1, 1]))


LAYOUTS: dict[str, Layout] = {
    "03-tail": tail,
}
