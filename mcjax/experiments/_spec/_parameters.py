"""An experiment's case and swept settings as data: their names, and their values at each point."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from mcjax.experiments._spec._sweeps import Axis, Case, Point, spelled
from mcjax.storage import netcdf

Value = float | str
KeyPath = tuple[str, ...]

CASE = "case"
# The report's own columns, dimensions and variables.
_TAKEN = frozenset(
    {CASE, "finding", "point", "name", "verdict", "value", "low", "high", "bound", "looseness"}
    | {"proved", "detail", "quantity", "label", "kind", "axis", "x"}
)
_LARGEST_EXACT_INTEGER = 2**53  # as a float


@dataclass(frozen=True)
class Parameter:
    """The case, or one swept setting.

    Attributes:
        by_point: Its values by the labels of the points that sweep it: all numbers, or all text.
    """

    by_point: Mapping[str, Value]
    is_numeric: bool

    def values_at(self, labels: Iterable[str]) -> list[Value]:
        """Its distinct values at some points: numbers rising, and text in the file's order."""
        values = dict.fromkeys(self.by_point[label] for label in labels if label in self.by_point)
        return sorted(values) if self.is_numeric else list(values)

    def as_array(self, values: Sequence[Value | None]) -> np.ndarray:
        """Some of its values, with NaN or empty text for None."""
        absent = math.nan if self.is_numeric else ""
        return np.array([absent if value is None else value for value in values])


Parameters = Mapping[str, Parameter]


def parameters_of(points: Sequence[Point]) -> Parameters:
    """The case, if there are cases, and then the swept settings, by the names of their columns."""
    cases = {point.case.name: point.case for point in points}
    names = _names(list(cases.values()))

    swept: dict[str, dict[str, object]] = defaultdict(dict)
    for point in points:
        for axis, value in zip(point.case.axes, point.values):
            swept[names[axis.path]][point.label] = value
    axes = [axis for case in cases.values() for axis in case.axes]
    textual = {names[axis.path] for axis in axes if not _is_numeric(axis)}

    parameters = {}
    if any(case.name for case in cases.values()):
        case_names = {point.label: point.case.name for point in points}
        parameters[CASE] = Parameter(case_names, is_numeric=False)
    for name, by_point in swept.items():
        if name in textual:
            texts = {label: spelled(value) for label, value in by_point.items()}
            parameters[name] = Parameter(texts, is_numeric=False)
        else:
            parameters[name] = Parameter(cast(dict[str, float], by_point), is_numeric=True)
    return parameters


def _names(cases: Sequence[Case]) -> dict[KeyPath, str]:
    """Each setting's last name, as in the labels, or its whole key if that would be ambiguous."""
    ambiguous = set(_TAKEN)
    for case in cases:
        uses = Counter(axis.path[-1] for axis in case.axes)
        ambiguous |= {name for name, times in uses.items() if times > 1}

    wanted = {}
    for path in (axis.path for case in cases for axis in case.axes):
        *tables, name = path
        whole_key = ".".join(path) if tables else f"study.{name}"
        wanted[path] = whole_key if name in ambiguous else name

    names = netcdf.Names(_TAKEN)
    allowed = {name: names.add(name) for name in dict.fromkeys(wanted.values())}
    return {path: allowed[name] for path, name in wanted.items()}


def _is_numeric(axis: Axis) -> bool:
    """Whether its values can be told apart as numbers, which 0.0 and -0.0 cannot."""
    return all(map(_is_number, axis.values)) and len(set(axis.values)) == len(axis.values)


def _is_number(value: object) -> bool:
    if isinstance(value, float):
        return not math.isnan(value)
    return type(value) is int and abs(value) <= _LARGEST_EXACT_INTEGER
