"""The panels of the figures on deep tails, against delta and against the mixing time."""

import numpy as np

from mcjax.studies import Report
from paper.choosing import GREY, Layout, Reports
from paper.panel import Panel, known

_RECURSION = "exact"
_NOISE_COLOURS = (5, GREY)  # which no rule for k0 has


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


def mixing_time(reports: Reports) -> list[Panel]:
    """The points are named for their kinds of noise."""
    return [
        *(_against_mixing_time(noise, report) for noise, report in reports.items()),
        _against_k0(reports),
        *(_by_rule(noise, report, fixed="t") for noise, report in reports.items()),
        _error_of_splitting(reports),
    ]


def _against_mixing_time(noise: str, report: Report) -> Panel:
    panel = _by_rule(noise, report, fixed="delta")
    first = next(iter(panel.curves.values()))
    square = known("t", first.x, first.value[0] * first.x / first.x[0], "bound")
    panel.add("quantile ∝ t^2", square, GREY)
    panel.ylim = (1, None)  # from the Gaussian limit up
    return panel


def _by_rule(noise: str, report: Report, fixed: str) -> Panel:
    """The paths on which t or delta is fixed, with a colour for each rule for k0."""
    (setting,) = (name for name in report.curves if name.startswith(f"{fixed} = "))
    curves = report.curves[setting]
    panel = _excess_panel(f"{noise.capitalize()}, sticky chain, {setting}")
    rules = [label for label in curves if not label.startswith("exact")]
    for colour, rule in enumerate(rules):
        if curves[rule].kind == "exact":
            panel.add(f"{rule}, exact only", curves[rule], colour + 1)  # no other panel's colour
        else:
            panel.add(rule.replace("t^1.5", "t√t"), curves[rule], colour)
            panel.add(f"exact, {rule}", curves[f"exact, {rule}"], key=_RECURSION)
    return panel


def _against_k0(reports: Reports) -> Panel:
    panel = _excess_panel("Sticky chain, all the points of (a) and (b)")
    for colour, (noise, report) in zip(_NOISE_COLOURS, reports.items()):
        panel.add(f"{noise}, exact", report.curves["against k0"]["exact"], colour)
    return panel


def _excess_panel(title: str) -> Panel:
    quantity = "excess over Gaussian limit"
    return Panel(title, quantity, xscale="log", yscale="log", marks_open_bands=True)


def _error_of_splitting(reports: Reports) -> Panel:
    quantity = "estimated / exact quantile"
    panel = Panel("The error of splitting", quantity, xscale="log", marks_open_bands=True)
    for colour, (noise, report) in zip(_NOISE_COLOURS, reports.items()):
        panel.add(noise, report.curves["splitting / exact"]["all"], colour)
    _add_unity(panel)
    return panel


def _add_unity(panel: Panel) -> None:
    """The line of no error, across the panel's ratios."""
    curves = list(panel.curves.values())
    x = np.concatenate([curve.x for curve in curves])
    panel.add(_RECURSION, known(curves[0].axis, [x.min(), x.max()], [1, 1]))


LAYOUTS: dict[str, Layout] = {
    "03-tail": tail,
    "04-mixing-time": mixing_time,
}
