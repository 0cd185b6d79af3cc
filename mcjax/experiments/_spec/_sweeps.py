"""The points of an experiment: each of its cases, with each combination of its swept values."""

import copy
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mcjax._util import checks
from mcjax._util.errors import InputError

TomlTable = dict[str, Any]

ONLY_POINT = "all"  # the label of an experiment without cases or sweep
_MOST_POINTS = 10_000
_VERBS = ("use", "function")


class Axis(NamedTuple):
    """One swept setting.

    Attributes:
        table: Where the file has it: "sweep", or such as "cases.hinge.sweep".
        key: As that table has it, such as "method.schedule.a".
    """

    table: str
    key: str
    values: list[object]

    @property
    def path(self) -> tuple[str, ...]:
        """The names that lead from `[study]` to the setting."""
        return tuple(self.key.removeprefix("study.").split("."))

    @property
    def place(self) -> str:
        """What a message calls it."""
        return f"{self.table}.{self.key}"


class Case(NamedTuple):
    """Some changes to `[study]`, and all that is swept with them."""

    name: str
    changes: TomlTable
    axes: list[Axis]

    @property
    def size(self) -> int:
        """The number of its points."""
        return math.prod(len(axis.values) for axis in self.axes)


class Point(NamedTuple):
    """One study to run. Its label is like "hinge, a=2", and it has a value for each axis."""

    label: str
    study: TomlTable
    case: Case
    values: tuple[object, ...]


def is_call(table: TomlTable) -> bool:
    """Whether a table names a function, to which its other keys are the arguments."""
    return any(verb in table for verb in _VERBS)


def cases_of(study: TomlTable, cases: Mapping[str, TomlTable], sweep: TomlTable) -> list[Case]:
    """Each case with the shared axes and then its own. Without cases, there is one with no name."""
    shared = list(_axes_of(sweep, "sweep"))
    found = []
    for name, table in (cases or {"": {}}).items():
        changes = dict(table)
        own_sweep = changes.pop("sweep") if _has_own_sweep(table, study) else {}
        own = list(_axes_of(own_sweep, f"cases.{name}.sweep"))
        replaced = {axis.path for axis in own}
        kept = [axis for axis in shared if axis.path not in replaced]
        found.append(Case(name, changes, kept + own))
    return found


def points_of(study: TomlTable, cases: Sequence[Case]) -> Iterator[Point]:
    """Every point, with the cases varying slowest and the last axis fastest."""
    size = sum(case.size for case in cases)
    if size > _MOST_POINTS:
        raise InputError(
            f"sweep: its points must be at most {_MOST_POINTS:,}, and are {size:,}. "
            "Sweep fewer values, or split the experiment."
        )
    labels = set()
    for case in cases:
        _check_nothing_is_repeated(case)
        _check_nothing_is_overwritten(case)
        for values in itertools.product(*(axis.values for axis in case.axes)):
            point = _point(study, case, values)
            if point.label in labels:
                raise InputError(f"Two points have the label {point.label!r}. Rename a case.")
            labels.add(point.label)
            yield point


def spelled(value: object) -> str:
    """A swept value as a label shows it."""
    if isinstance(value, dict):
        function = value.get("use", value.get("function", ""))
        settings = [f"{key}={spelled(item)}" for key, item in value.items() if key not in _VERBS]
        return f"{function}({', '.join(settings)})"
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _has_own_sweep(case: TomlTable, study: TomlTable) -> bool:
    """If `[study]` has a key `sweep`, a case changes that like any other."""
    sweep = case.get("sweep")
    return isinstance(sweep, dict) and not is_call(sweep) and "sweep" not in study


def _axes_of(sweep: TomlTable, table: str, prefix: str = "") -> Iterator[Axis]:
    """The lists in a sweep, in the order of the file."""
    for key, values in sweep.items():
        if isinstance(values, dict):
            yield from _axes_of(values, table, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            yield Axis(table, prefix + key, values)
        else:
            raise InputError(
                f"{table}.{prefix}{key} must be a non-empty list, such as [1, 2]; got {values!r}."
            )


def _point(study: TomlTable, case: Case, values: tuple[object, ...]) -> Point:
    changed = _merged(study, case.changes)
    label_parts = [case.name] if case.name else []
    for axis, value in zip(case.axes, values):
        _holder(changed, axis, case)[axis.path[-1]] = copy.deepcopy(value)
        label_parts.append(f"{axis.path[-1]}={spelled(value)}")
    return Point(", ".join(label_parts) or ONLY_POINT, changed, case, values)


def _check_nothing_is_repeated(case: Case) -> None:
    for axis in case.axes:
        text, times = Counter(map(spelled, axis.values)).most_common(1)[0]
        if times > 1:
            raise InputError(f"{axis.place} lists {text} {times} times. Its values must differ.")


def _check_nothing_is_overwritten(case: Case) -> None:
    """A point must run the values that its label names."""
    for earlier, later in itertools.combinations(case.axes, 2):
        if earlier.path[: len(later.path)] == later.path:
            is_same_table = earlier.table == later.table
            remedy = "Put it first." if is_same_table else f"List {earlier.key} after it there."
            raise InputError(f"{later.place} would overwrite {earlier.place}. {remedy}")
    for axis in case.axes:
        if _sets(case.changes, axis.path):
            raise InputError(f"{axis.place} would overwrite what cases.{case.name} sets. Drop one.")


def _sets(changes: object, path: Sequence[str]) -> bool:
    """Whether a case is about this very key, and does not just fill it in as part of a call."""
    if not path:
        return True
    if not isinstance(changes, dict) or is_call(changes):
        return False
    name, *rest = path
    return name in changes and _sets(changes[name], rest)


def _merged(base: TomlTable, changes: TomlTable) -> TomlTable:
    """A copy with a case's changes. A call replaces the old table; any other only its own keys."""
    merged = {} if is_call(changes) else copy.deepcopy(base)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if is_nested else copy.deepcopy(value)
    return merged


def _holder(study: TomlTable, axis: Axis, case: Case) -> TomlTable:
    """The table that holds a swept setting."""
    table = study
    for parent in axis.path[:-1]:
        if not isinstance(table.get(parent), dict):
            raise _no_table(parent, table, axis, case)
        table = table[parent]
    return table


def _no_table(name: str, outer: TomlTable, axis: Axis, case: Case) -> InputError:
    owner = f"the study of cases.{case.name}" if case.name else "the study"
    tables = [key for key, value in outer.items() if isinstance(value, dict)]
    message = f"{axis.place}: {owner} has no table {name!r}. {checks.suggestion(name, tables)}"
    if case.name and axis.table == "sweep":
        message += " What only one case sweeps goes into its [cases.NAME.sweep]."
    return InputError(message)
