"""Which figures show a batch's findings across its sweep, and the lines in each."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mcjax.experiments._spec._parameters import CASE, Parameters, Value
from mcjax.experiments._spec._sweeps import spelled
from mcjax.stats import Finding
from mcjax.studies import Report

Series = dict[Value, Finding | None]  # None at a point that lacks the finding


class Chart(NamedTuple):
    """One finding against one parameter.

    Attributes:
        number: From 1, among the charts that share out the series of these two.
        along: The parameter's values, in order.
        series: By a label that names the case and the other parameters' values.
    """

    finding: str
    parameter: str
    number: int
    along: list[Value]
    series: dict[str, Series]

    @property
    def description(self) -> str:
        text = f"{self.finding} against {self.parameter}"
        return text if self.number == 1 else f"{text}, part {self.number}"


def charts(
    reports: Mapping[str, Report], parameters: Parameters, most_series: int
) -> Iterator[Chart]:
    """The charts of each finding against each parameter at two of whose values it is known."""
    for finding in dict.fromkeys(name for report in reports.values() for name in report):
        for name, parameter in parameters.items():
            labels = _points_along(name, parameters)
            measured = [label for label in labels if finding in reports[label]]
            if len(parameter.values_at(measured)) < 2:
                continue
            series: dict[str, Series] = defaultdict(dict)
            for label in labels:
                own = series[_series_label(label, name, parameters)]
                own[parameter.by_point[label]] = reports[label].get(finding)
            shown = [label for label, own in series.items() if any(own.values())]
            along = parameter.values_at(labels)
            for number, part in enumerate(_evenly(shown, most_series), start=1):
                yield Chart(finding, name, number, along, {label: series[label] for label in part})


def _points_along(name: str, parameters: Parameters) -> list[str]:
    """Along the case lie only the cases of one point: the others have their own parameters."""
    by_point = parameters[name].by_point
    if name != CASE:
        return list(by_point)
    sizes = Counter(by_point.values())
    return [label for label, case in by_point.items() if sizes[case] == 1]


def _series_label(point: str, along: str, parameters: Parameters) -> str:
    """What the points of one series have in common."""
    if along == CASE:
        return ""
    parts = []
    for name, parameter in parameters.items():
        if name != along and point in parameter.by_point:
            value = spelled(parameter.by_point[point])
            parts.append(value if name == CASE else f"{name}={value}")
    return ", ".join(parts)


def _evenly(labels: Sequence[str], most: int) -> list[Sequence[str]]:
    parts = math.ceil(len(labels) / most)
    size = math.ceil(len(labels) / parts)
    return [labels[first : first + size] for first in range(0, len(labels), size)]
