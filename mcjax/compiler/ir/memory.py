"""The two ways in which a step writes memory: a few scalars at once, or a loop over elements.

Both change memory only in the active lanes. Neither checks an index: the caller keeps it in range,
in the other lanes too.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcjax.compiler.ir.order import schedule
from mcjax.compiler.ir.values import INDEX, Address, Builder, Value, Write


@dataclass(frozen=True)
class Store:
    """Put `value` into the element that lies `index` places past `address`."""

    address: Address
    index: Value
    value: Value


@dataclass(frozen=True)
class Stores(Write):
    """What a "store" writes. Its arguments are the index, and then a value for each address."""

    addresses: tuple[Address, ...]


class Axis(NamedTuple):
    """An index that takes each of the values 0, ..., length - 1."""

    counter: Value
    length: int


@dataclass(frozen=True)
class Fold:
    """A reduction over some axes, in any order: `combined` is made of `left` and `right`."""

    axes: list[Axis]
    identity: Value
    left: Value
    right: Value
    combined: Value


@dataclass(frozen=True, eq=False)
class Sweep(Write):
    """A nest of loops in one run, whose iterations may be taken in any order, or together.

    An iteration makes all its loads before its stores, and reads nothing that another writes. The
    arguments of a "sweep" are the mask and then `given`.

    Attributes:
        depth: That of its counters, and the least of any value within it.
        fold: If there is one, there is one store, which gets the reduction of its `value`.
    """

    depth: int
    axes: list[Axis]
    stores: list[Store]
    fold: Fold | None

    @property
    def all_axes(self) -> list[Axis]:
        return [*self.axes, *(self.fold.axes if self.fold else ())]

    @property
    def iterations(self) -> int:
        return math.prod(axis.length for axis in self.all_axes)

    @property
    def results(self) -> list[Value]:
        return [value for store in self.stores for value in (store.index, store.value)]

    @functools.cached_property
    def values(self) -> list[Value]:
        """What an iteration computes, each after its sources."""
        return schedule(self.results, depth=self.depth)

    @functools.cached_property
    def given(self) -> list[Value]:
        """The values from around it that it uses."""
        used = [*self.results, *(operand for value in self.values for operand in value.operands)]
        outer = (value for value in used if value.depth < self.depth and not value.is_constant)
        return list(dict.fromkeys(outer))


def store(stores: Sequence[Store]) -> None:
    """Make stores that differ only in their addresses and values."""
    (index,) = {store.index for store in stores}
    builder = index.builder
    values = []
    for each in stores:
        if builder.active.is_constant and builder.active.number:
            values.append(each.value)
        else:  # an inactive lane puts back what it finds, which is cheaper than a masked store
            old = builder.load(each.address, index, each.value.dtype, may_change=True)
            values.append(builder.active.select(each.value, old))
    builder.write("store", (index, *values), Stores(tuple(store.address for store in stores)))


def sweep(
    builder: Builder,
    shape: Sequence[int],
    body: Callable[[Sequence[Value]], list[Store]],
    *,
    folded: Sequence[int] = (),
    combine: Callable[[Value, Value], Value] | None = None,
    identity: Value | None = None,
) -> None:
    """Make the stores that `body` returns for each position in an array of this shape.

    With `combine` and its `identity`, the position goes on along the axes of the lengths `folded`,
    and what is stored is the reduction over those.
    """
    with builder.deeper() as depth:
        axes = [_axis(builder, length, depth) for length in shape]
        folded_axes = [_axis(builder, length, depth) for length in folded]
        stores = body([axis.counter for axis in (*axes, *folded_axes)])
        fold = None
        if combine is not None and identity is not None:
            left = builder.input(identity.dtype, depth)
            right = builder.input(identity.dtype, depth)
            fold = Fold(_looping(folded_axes), identity, left, right, combine(left, right))
    nest = Sweep(depth, _looping(axes), stores, fold)
    builder.write("sweep", (builder.active, *nest.given), nest)


def _axis(builder: Builder, length: int, depth: int) -> Axis:
    counter = builder.constant(0, INDEX) if length == 1 else builder.input(INDEX, depth)
    builder.lengths[counter] = length
    return Axis(counter, length)


def _looping(axes: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.length > 1]


def terms(index: Value, depth: int) -> Counter[Value]:
    """An index within a sweep of this depth, as a sum of values times whole numbers.

    The factor of a counter is the stride along its axis. Nothing here can overflow, since a user's
    arithmetic lies behind a clamp, at which the search ends.
    """
    match index.op, index.args:
        case _ if index.depth < depth:
            pass
        case "add", (left, right):
            total = terms(left, depth)
            total.update(terms(right, depth))
            return total
        case "sub", (left, right):
            total = terms(left, depth)
            total.subtract(terms(right, depth))
            return total
        case "mul", (left, right) if right.is_constant:
            factors = terms(left, depth).items()
            return Counter({term: factor * int(right.number) for term, factor in factors})
    return Counter([index])
