"""The panels of the figure on the mixing time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mcjax.stats import Finding
from mcjax.studies import Report
from paper.choosing import GREY, Layout, Reports
from paper.panel import Panel, known, measured

_LEAD = "k0 / (t log(1/delta))"
_DEPTH = "Λ = log(1/delta)"
_TWO_STATES = "two states"
_ANEW = "searched anew"
_BY_SPLITTING = "rotating"


class Setting(NamedTuple):
    t: float
    delta: float
    lead: float


Ratios = Mapping[Setting, Finding]


def ratios_of(report: Report) -> dict[Setting, Finding]:
    """R by its setting, the searched one first. The other findings are the search's parameters."""
    named = (name for name in report if name[0].isdigit())
    return {Setting(*map(float, name.split(","))): report[name] for name in named}


def mixing_time(reports: Reports) -> list[Panel]:
    ratios = _ratios_called(_TWO_STATES, reports)
    anew = _ratios_called(_ANEW, reports)
    searched = next(iter(ratios))
    at_one_delta = f"Two states, delta = {_power(searched.delta)}"
    return [
        _against_k0(ratios, searched),
        _families(reports, searched.delta),
        _growth(at_one_delta, "t", ratios, anew, searched),
        _growth(f"Two states, t = {searched.t:g}", _DEPTH, ratios, anew, searched),
    ]


def _ratios_called(name: str, reports: Reports) -> Ratios:
    searches = [ratios_of(each) for point, each in reports.items() if point.startswith(name)]
    return dict(item for search in searches for item in search.items())


def _power(delta: float) -> str:
    return f"1e{math.log10(delta):.0f}"


def _k0(lead: float) -> str:
    return "k0 = tΛ" if lead == 1 else f"k0 = {lead:g} tΛ"


def _add(panel: Panel, label: str, axis: str, values: Mapping[float, float], colour: int) -> None:
    """Values of the exact recursion, without its limits, which are far wider than its error."""
    points = {x: Finding(value, value, value) for x, value in sorted(values.items())}
    panel.add(label, measured(axis, points), colour)


def _against_k0(ratios: Ratios, searched: Setting) -> Panel:
    panel = Panel("Two states: R against k0", "R", xscale="log", yscale="log")
    pairs = dict.fromkeys(setting[:2] for setting in ratios)
    lines = {
        pair: {each.lead: ratio.value for each, ratio in ratios.items() if each[:2] == pair}
        for pair in pairs
    }
    whole = {pair: line for pair, line in lines.items() if len(line) == len(lines[searched[:2]])}
    for colour, ((t, delta), line) in enumerate(whole.items()):
        source = ", searched" if (t, delta) == searched[:2] else ""
        _add(panel, f"t = {t:g}, delta = {_power(delta)}{source}", _LEAD, line, colour)
    return panel


def _growth(title: str, axis: str, ratios: Ratios, anew: Ratios, searched: Setting) -> Panel:
    """R over its first value, along t or along delta, for each k0 and for the new searches."""
    panel = Panel(title, "R / its first value", xscale="log", yscale="log")

    def growth(among: Ratios, lead: float) -> dict[float, float]:
        home = searched._replace(lead=lead)
        if axis == "t":
            line = {each.t: among[each] for each in among if each[1:] == home[1:]}
        else:
            own = (each for each in among if each._replace(delta=home.delta) == home)
            line = {round(-math.log(each.delta), 1): among[each] for each in own}
        return {x: ratio.value / ratios[home].value for x, ratio in line.items()}

    leads = sorted({setting.lead for setting in ratios})
    for colour, lead in enumerate(leads):
        _add(panel, _k0(lead), axis, growth(ratios, lead), colour)
    _add(panel, f"{_k0(1)}, {_ANEW}", axis, growth(anew, 1), len(leads))
    x = np.unique(np.concatenate([curve.x for curve in panel.curves.values()]))
    panel.add(f"R ∝ {axis[0]}", known(axis, x, x / x[0], "bound"), GREY)
    return panel


def _families(reports: Reports, delta: float) -> Panel:
    title = f"Six families, k0 = tΛ, delta = {_power(delta)}"
    panel = Panel(title, "R", xscale="log", yscale="log")
    lines = {
        point.partition(":")[0]: line
        for point, report in reports.items()
        if not point.startswith(_ANEW)
        and (line := {s.t: ratio for s, ratio in ratios_of(report).items() if s[1:] == (delta, 1)})
    }
    for colour, (family, line) in enumerate(lines.items()):
        if family.startswith(_BY_SPLITTING):
            panel.add(family, measured("t", line), colour)
        else:
            _add(panel, family, "t", {t: ratio.value for t, ratio in line.items()}, colour)
    return panel


LAYOUTS: dict[str, Layout] = {"04-mixing-time": mixing_time}
