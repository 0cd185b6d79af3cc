"""Tables of which a step changes a small part, kept from being copied or read whole.

XLA copies a table that a step reads and then writes, unless it can prove that every read comes
first. So the loop makes each write at the start of the next step, where every read depends on it.
A test that the whole table is finite becomes a running count of the entries that are not.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mcjax._util.host_arrays import is_key
from mcjax.backends._contract import Arrays
from mcjax.backends.scan._evaluate import Instead, Values, evaluate
from mcjax.compiler import Block, Equation, Program

_SMALLEST_TABLE = 128  # entries; XLA copies a smaller one as quickly as it writes to it
_LARGEST_SHARE = 1 / 4  # of a table that a step may change

_DROP = lax.GatherScatterMode.FILL_OR_DROP
# Each kind of write as a scatter, and what it makes of an old entry and an update.
_WRITES: dict[str, tuple[Callable[..., jax.Array], Callable[..., jax.Array]]] = {
    "dynamic_update_slice": (lax.scatter, lambda old, update: update),
    "scatter": (lax.scatter, lambda old, update: update),
    "scatter-add": (lax.scatter_add, lax.add),
    "scatter-sub": (lax.scatter_sub, lax.sub),
    "scatter-mul": (lax.scatter_mul, lax.mul),
    "scatter-min": (lax.scatter_min, lax.min),
    "scatter-max": (lax.scatter_max, lax.max),
}


class Pending(NamedTuple):
    """A write that is still to be made.

    Attributes:
        non_finite: How many entries will not be finite after it; None if the step does not ask.
    """

    indices: jax.Array
    update: jax.Array
    non_finite: jax.Array | None


class LoopState(NamedTuple):
    """A run's carry, but for a pending write to each deferred table."""

    carry: Arrays
    pending: list[Pending]


class _Table(NamedTuple):
    """A table in the carry, whose next contents the step uses for nothing but `tests`."""

    position: int
    write: Equation
    tests: list[Equation]  # each `is_finite` of the new table
    verdicts: list[Equation]  # each `reduce_and` of all of those

    @property
    def is_slice(self) -> bool:
        return self.write.name == "dynamic_update_slice"

    @property
    def dimensions(self) -> lax.ScatterDimensionNumbers:
        if not self.is_slice:
            return self.write.params["dimension_numbers"]
        axes = tuple(range(len(self.write.outputs[0].shape)))
        return lax.ScatterDimensionNumbers(axes, (), axes)

    def nothing_pending(self, table: jax.Array) -> Pending:
        """A write out of range, which is dropped."""
        _, *operands = (jnp.zeros(atom.shape, atom.dtype) for atom in self.write.inputs)
        indices, update = self._as_scatter(table, operands)
        non_finite = _count_non_finite(table) if self.tests else None
        return Pending(jnp.full_like(indices, -1), update, non_finite)

    def written(self, table: jax.Array, pending: Pending) -> jax.Array:
        scatter, _ = _WRITES[self.write.name]
        arguments = table, pending.indices, pending.update, self.dimensions
        return scatter(*arguments, unique_indices=_has_one_window(self.write), mode=_DROP)

    def following(self, earlier: Pending, table: jax.Array, operands: Values) -> Pending:
        """The write with these operands, to a table that has had the earlier one."""
        indices, update = self._as_scatter(table, operands)
        if earlier.non_finite is None:
            return Pending(indices, update, None)
        _, combine = _WRITES[self.write.name]
        old, is_in_range = self._window(table, indices, update.shape)
        change = _count_non_finite(combine(old, update)) - _count_non_finite(old)
        return Pending(indices, update, earlier.non_finite + jnp.where(is_in_range, change, 0))

    def _as_scatter(self, table: jax.Array, operands: Values) -> tuple[jax.Array, jax.Array]:
        first, *others = map(jnp.asarray, operands)
        if not self.is_slice:
            return first, others[0]
        lasts = [length - size for length, size in zip(table.shape, first.shape)]
        return jnp.stack(list(map(_clamped, others, lasts))), first

    def _window(
        self, table: jax.Array, indices: jax.Array, shape: Sequence[int]
    ) -> tuple[jax.Array, jax.Array]:
        """The entries that one update of this shape meets, and whether they are in range."""
        window_axes, inserted_axes, indexed_axes, *_ = self.dimensions
        lengths = (shape[axis] for axis in window_axes)
        sizes = [1 if axis in inserted_axes else next(lengths) for axis in range(table.ndim)]
        corner = [jnp.int32(0)] * table.ndim
        is_in_range = jnp.bool(True)
        for axis, start in zip(indexed_axes, indices.ravel()):
            clamped = _clamped(start, table.shape[axis] - sizes[axis])
            is_in_range &= clamped.astype(start.dtype) == start
            corner[axis] = clamped
        window = lax.dynamic_slice(table, corner, sizes, allow_negative_indices=False)
        return window.reshape(shape), is_in_range


class DeferredWrites:
    """A program's step for one run, with the writes to its large tables put off.

    Attributes:
        untouched: The variables of which such a step computes only a small part.
    """

    def __init__(self, program: Program) -> None:
        self._tables = list(_deferrable(program))
        self.untouched = {program.carry[table.position] for table in self._tables}
        for table in self._tables:
            self.untouched.update(each.outputs[0] for each in (table.write, *table.tests))

    def enter(self, carry: Arrays) -> LoopState:
        pending = [each.nothing_pending(jnp.asarray(carry[each.position])) for each in self._tables]
        return LoopState(list(carry), pending)

    def leave(self, state: LoopState) -> Arrays:
        carry = list(state.carry)
        for table, pending in zip(self._tables, state.pending):
            carry[table.position] = table.written(jnp.asarray(carry[table.position]), pending)
        return carry

    def step(
        self,
        block: Block,
        head: Values,
        state: LoopState,
        tail: Values = (),
        otherwise: Instead = lambda equation, operands: None,
    ) -> LoopState:
        """Take a step by a block whose inputs are `head`, the carry and `tail`.

        Args:
            otherwise: May give the results of the equations that are not put off.
        """
        pending = list(state.pending)

        def instead(equation: Equation, operands: list) -> Values | None:
            for number, table in enumerate(self._tables):
                if equation.outputs == table.write.outputs:
                    old, *others = operands
                    pending[number] = table.following(pending[number], old, others)
                    return [old]
                if any(equation.outputs == verdict.outputs for verdict in table.verdicts):
                    return [pending[number].non_finite == 0]
            return otherwise(equation, operands)

        inputs = [*head, *self.leave(state), *tail]
        return LoopState(evaluate(block, inputs, written_out=True, instead=instead), pending)


def _deferrable(program: Program) -> Iterator[_Table]:
    step = program.step

    def readers(equations: Sequence[Equation]) -> list[Equation]:
        results = {var for equation in equations for var in equation.outputs}
        return [equation for equation in step.equations if not results.isdisjoint(equation.reads)]

    for write in filter(_is_small_write, step.equations):
        (new,) = write.outputs
        if step.outputs.count(new) != 1:
            continue
        position = step.outputs.index(new)
        old = program.carry[position]
        is_read = sum(old in equation.reads for equation in step.equations) > 1
        tests = readers([write])
        verdicts = readers(tests)
        is_only_tested = (
            all(each.name == "is_finite" and each.outputs[0] not in step.outputs for each in tests)
            and all(each.name == "reduce_and" and not each.outputs[0].shape for each in verdicts)
            and (not tests or _has_one_window(write))  # or an entry might be counted twice
        )
        if write.inputs[0] == old and is_only_tested and (is_read or tests):
            yield _Table(position, write, tests, verdicts)


def _is_small_write(equation: Equation) -> bool:
    """Whether it changes a small part of a table, and could be given indices that do nothing."""
    if equation.name not in _WRITES or is_key(equation.inputs[0].dtype):
        return False
    if equation.name == "dynamic_update_slice":
        _, update, *_ = equation.inputs
    else:
        _, indices, update = equation.inputs
        params = equation.params
        applies_a_function = equation.name == "scatter" and params["update_jaxpr"] is not None
        is_batched = bool(params["dimension_numbers"].operand_batching_dims)
        can_miss = params["mode"] == _DROP and indices.dtype.kind == "i" and 0 not in indices.shape
        if applies_a_function or is_batched or not can_miss:
            return False
    size = equation.outputs[0].size
    return size >= _SMALLEST_TABLE and 0 < math.prod(update.shape) <= _LARGEST_SHARE * size


def _has_one_window(write: Equation) -> bool:
    return write.name == "dynamic_update_slice" or math.prod(write.inputs[1].shape[:-1]) == 1


def _clamped(start: jax.Array, last: int) -> jax.Array:
    return jnp.clip(start, 0, min(last, jnp.iinfo(start.dtype).max)).astype(jnp.int32)


def _count_non_finite(array: jax.Array) -> jax.Array:
    return jnp.sum(~lax.is_finite(array), dtype=jnp.int32)
