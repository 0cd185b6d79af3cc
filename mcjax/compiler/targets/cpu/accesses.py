"""How a sweep moves through memory along each of its axes."""

from collections.abc import Sequence

from mcjax.compiler.ir import Axis, Sweep, Value, schedule, terms


class Direction:
    """What changes in a sweep as some of its counters advance, and by how much."""

    def __init__(self, sweep: Sweep, *axes: Axis) -> None:
        self._counters = [axis.counter for axis in axes]
        self._depth = sweep.depth
        self._fixed = {axis.counter for axis in sweep.all_axes}.difference(self._counters)
        for value in sweep.values:
            is_in_loop = value.op in ("input", "result")
            if not is_in_loop and not any(map(self.changes, value.args)):
                self._fixed.add(value)

    def changes(self, value: Value) -> bool:
        return value.depth >= self._depth and value not in self._fixed

    def stride(self, index: Value) -> int | None:
        """How far an index moves when the counters advance by one; None if by no rule."""
        factors = terms(index, self._depth)
        if any(self.changes(term) and term not in self._counters for term in factors):
            return None
        return sum(factors[counter] for counter in self._counters)


def loads(sweep: Sweep) -> list[Value]:
    return [value for value in sweep.values if value.op == "load"]


def computed(sweep: Sweep) -> list[Value]:
    """The values of an iteration, without the sums of counters that only make addresses."""
    counters = {axis.counter for axis in sweep.all_axes}
    parts = [term for index in _indices(sweep) for term in terms(index, sweep.depth)]
    wanted = [store.value for store in sweep.stores]
    wanted += [term for term in parts if term not in counters]
    return schedule(wanted, known=set(loads(sweep)), depth=sweep.depth)


def merged(sweep: Sweep, axes: Sequence[Axis]) -> list[Axis]:
    """The axes, with those that are only ever walked as one stretch of memory made into one.

    That one has the counter of the innermost, which then runs on while the others stay at 0.
    """
    used_as_numbers = set(computed(sweep))
    strides = [terms(index, sweep.depth) for index in _indices(sweep)]

    def continues(outer: Axis, inner: Axis) -> bool:
        if outer.counter in used_as_numbers or inner.counter in used_as_numbers:
            return False
        return all(each[outer.counter] == each[inner.counter] * inner.length for each in strides)

    result: list[Axis] = []
    for axis in axes:
        if result and continues(result[-1], axis):
            result[-1] = Axis(axis.counter, result[-1].length * axis.length)
        else:
            result.append(axis)
    return result


def _indices(sweep: Sweep) -> list[Value]:
    return [load.args[0] for load in loads(sweep)] + [store.index for store in sweep.stores]
