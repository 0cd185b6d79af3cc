"""The settings among which a comparison tunes."""

import itertools
import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError

_MOST_SETTINGS = 10_000


class Axis(NamedTuple):
    """One argument that is tuned, with the values that it may take."""

    name: str
    values: tuple[object, ...]

    def number(self, place: int) -> float:
        """The value if it is a number, and otherwise its place in the list, from 1."""
        return self._numbers.get(place, place + 1)

    def text(self, place: int) -> str:
        value = self.values[place]
        if place in self._numbers:
            return f"{self._numbers[place]:.12g}"
        return repr(value) if _is_category(value) else f"#{place + 1}"

    def edge(self, place: int) -> str | None:
        """A word for the edge at which this value lies. Texts, flags and None have no order."""
        if _is_category(self.values[place]):
            return None
        ordered = sorted(self._numbers, key=self.number)
        words = ("least", "largest")
        if place not in ordered:
            ordered = list(range(len(self.values)))
            words = ("first", "last")
        if len(ordered) < 2:
            return None
        return {ordered[0]: words[0], ordered[-1]: words[1]}.get(place)

    @property
    def _numbers(self) -> dict[int, float]:
        return {
            place: float(value)
            for place, value in enumerate(self.values)
            if isinstance(value, numbers.Real) and not _is_category(value)
        }


class GridPoint(NamedTuple):
    """One point of a grid: its place along each axis, and what was made there."""

    places: tuple[int, ...]
    value: object


@dataclass(frozen=True, eq=False)
class Grid:
    """What `grid` returns. One without axes holds a single value."""

    axes: tuple[Axis, ...]
    settings: tuple[GridPoint, ...]

    @staticmethod
    def along(name: str, values: Iterable[object]) -> "Grid":
        """The grid of these very values."""
        is_array = isinstance(values, np.ndarray | jax.Array)
        axis = Axis(name, tuple(np.asarray(values).tolist() if is_array else values))
        if not 1 <= len(axis.values) <= _MOST_SETTINGS:
            raise InputError(
                f"The grid of {name} must hold from 1 to {_MOST_SETTINGS:,} values; "
                f"got {len(axis.values):,}."
            )
        if any(isinstance(value, Grid) for value in axis.values):
            raise InputError(f"The list for {name} holds a grid. Give that an entry of its own.")
        text, count = Counter(map(axis.text, range(len(axis.values)))).most_common(1)[0]
        if count > 1:
            raise InputError(f"The grid of {name} holds {text} more than once. Drop the repeats.")
        settings = (GridPoint((place,), value) for place, value in enumerate(axis.values))
        return Grid((axis,), tuple(settings))

    @staticmethod
    def of_calls(make: Callable[..., object], arguments: Mapping[str, object]) -> "Grid":
        """`make(**arguments)` for each combination of the arguments that are grids."""
        grids = {name: _as_grid(value) for name, value in arguments.items()}
        size = math.prod(len(each.settings) for each in grids.values())
        if size > _MOST_SETTINGS:
            raise InputError(f"A grid may have {_MOST_SETTINGS:,} settings; this has {size:,}.")
        settings = []
        for parts in itertools.product(*(each.settings for each in grids.values())):
            places = tuple(place for part in parts for place in part.places)
            made = make(**{name: part.value for name, part in zip(grids, parts)})
            settings.append(GridPoint(places, made))
        return Grid(_distinct_axes(grids), tuple(settings))

    def describe(self, setting: GridPoint) -> str:
        """A text such as "a=2, k0=10"."""
        pairs = zip(self.axes, setting.places)
        return ", ".join(f"{axis.name}={axis.text(place)}" for axis, place in pairs)


def grid(make: Callable[..., object], **arguments: object) -> Grid:
    """Settings among which `compare` tunes: `make` at every combination of the listed values.

    In an experiment file, write `{ grid = [1, 2, 4] }` in place of any value of an entry.

    Args:
        make: Returns a method, a chain or a problem, or an argument of an outer grid.
        arguments: Those of `make`. A list, range or array gives the values to try, and so does
            another grid. Anything else, a tuple too, is passed as it is.

    Returns:
        The settings, to pass to `compare` as an entry or as its `method`.

    Examples:
        >>> from mcjax import schedules, sgd
        >>> sizes = grid(schedules.harmonic, a=[1, 2, 4], k0=[10, 100])
        >>> len(grid(sgd, schedule=sizes, average="uniform").settings)
        6
    """
    checks.function("make", make, "lambda size: mcjax.sgd(size)")
    return Grid.of_calls(make, {name: listed(name, value) for name, value in arguments.items()})


def listed(name: str, value: object) -> object:
    """The grid that a list of values stands for; anything else as it is."""
    is_array = isinstance(value, np.ndarray | jax.Array) and value.ndim == 1
    is_list = is_array or isinstance(value, list | range)
    return Grid.along(name, value) if is_list else value  # pyright: ignore[reportArgumentType]


def _as_grid(value: object) -> Grid:
    """A list or a table with grids in it becomes a grid of lists or tables."""
    if isinstance(value, Grid):
        return value
    if isinstance(value, dict) and _holds_a_grid(value):
        return Grid.of_calls(dict, value)
    if isinstance(value, list | tuple) and _holds_a_grid(value):
        items = {str(place): item for place, item in enumerate(value)}
        return Grid.of_calls(lambda **chosen: type(value)(chosen.values()), items)
    return Grid((), (GridPoint((), value),))


def _holds_a_grid(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_a_grid, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_a_grid, value))
    return isinstance(value, Grid)


def _distinct_axes(grids: Mapping[str, Grid]) -> tuple[Axis, ...]:
    """All their axes. Those that share a name get that of their argument in front."""
    uses = Counter(axis.name for each in grids.values() for axis in each.axes)
    return tuple(
        axis._replace(name=f"{argument}.{axis.name}") if uses[axis.name] > 1 else axis
        for argument, each in grids.items()
        for axis in each.axes
    )


def _is_category(value: object) -> bool:
    return isinstance(value, str | bool | None)
