"""Finding indices out of range. JAX refuses none, so a table that lacks rows would go unnoticed.

Most indices are seen to be safe without running anything. The others are watched on a short probe
run. `jax.experimental.checkify` cannot do this: it misses `one_hot` and `switch`, objects to
indices that the user chose to clip or fill, and needs a second compilation for every program.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax._util import checks
from mcjax.backends import evaluate
from mcjax.compiler import Atom, Block, Constant, Equation, Program, Var
from mcjax.engine.diagnostics._dataflow import (
    COPIES,
    add_dependents,
    index_operands,
    is_gather_or_scatter,
)

_PROBE_RUNS = 64
_MOST_PROBE_RUNS = 2048
_PROBE_RUN_STEPS = 4096
_LARGE_STEP = 10**5  # scalar operations; such a step gets a probe of a few runs


@dataclass(frozen=True)
class States:
    """The leaves of the carry that hold a finite chain's state: two for a chain of pairs."""

    leaves: tuple[Var, ...] = ()
    count: int = 0


@dataclass(frozen=True)
class _Index:
    """An index that must lie from 0 to `last`."""

    equation: Equation
    position: int  # among the equation's inputs
    column: int | None  # of a gather's or a scatter's index vectors
    length: int
    last: int

    @property
    def atom(self) -> Atom:
        return self.equation.inputs[self.position]

    def is_out_of_range(self, inputs: Sequence[Any]) -> jax.Array:
        index = jnp.asarray(inputs[self.position])
        index = (index if self.column is None else index[..., self.column]).astype(int)
        is_too_large = (index > self.last).any()
        # A negative class for `one_hot` and a negative branch for `switch` are idioms.
        is_table = self.equation.name not in ("eq", "clamp")
        return is_too_large | (is_table & (index < 0).any())


def find_out_of_range(
    program: Program, arguments: Sequence[Any], states: States, steps: int
) -> int | None:
    """The number of the first index in users' code that leaves its array on a short probe run."""
    watched = _need_probing(program, states, _traced_variables(program, arguments))
    if not any(watched):
        return None
    size = sum(var.size for equation in program.step.walk() for var in equation.outputs)
    runs = int(np.clip(states.count, _PROBE_RUNS, _MOST_PROBE_RUNS)) if size < _LARGE_STEP else 4
    length = min(int(np.clip(_PROBE_RUN_STEPS // runs, 4, _PROBE_RUNS)), steps)
    count = max(states.count, 1)
    first_states = np.linspace(0, count - 1, runs) if count > runs else np.arange(runs) % count
    with jax.ensure_compile_time_eval():
        stand_ins = [_stand_in(argument) for argument in arguments]
    probe = _probe(program, states.leaves, watched)
    with jax.core.eval_context():
        found = np.asarray(probe(stand_ins, first_states.astype(np.int32), length, steps))
    return min(np.flatnonzero(watched)[found].tolist(), default=None)


def warning(program: Program, number: int, states: States) -> str:
    """The warning for the index that `find_out_of_range` has found."""
    index = _indices(program)[number]
    chain = f" (the chain has {states.count:,} states)" if states.count else ""
    return (
        f"An axis of length {index.length:,} is indexed out of range{chain}, at "
        f"{index.equation.origin.line}. JAX does not refuse that, but uses a wrong entry or none. "
        "Give the array an entry for every index, or, if this is meant, clip the index or "
        "use .at[index].get(mode='fill', fill_value=0)."
    )


def _stand_in(argument: Any) -> Any:
    """The argument, or ones or zeros in place of a traced one."""
    if not checks.is_traced(argument):
        return argument
    is_float = jnp.issubdtype(argument.dtype, jnp.inexact)
    return (jnp.ones if is_float else jnp.zeros)(argument.shape, argument.dtype)


def _indices(program: Program) -> list[_Index]:
    return [index for block in program.blocks for index in _indices_in(block)]


def _indices_in(block: Block) -> Iterator[_Index]:
    """The indices in the block and in those inside it, with the branch numbers of `switch`."""
    branch_numbers = {equation.inputs[0] for equation in block.equations if equation.name == "cond"}
    for equation in block.equations:
        if equation.name == "clamp" and equation.outputs[0] in branch_numbers:
            highest = equation.inputs[2]
            if isinstance(highest, Constant):
                yield _Index(equation, 1, None, int(highest.value) + 1, int(highest.value))
        yield from _indices_of(equation)
        # The condition of a loop is skipped, since JAX allows no writes in it.
        for inner in equation.blocks[equation.name == "while" :]:
            yield from _indices_in(inner)


def _indices_of(equation: Equation) -> Iterator[_Index]:
    name = equation.name
    params = equation.params
    if name == "eq" and equation.origin.jax_function == "_one_hot":
        classes = max(equation.inputs[1].shape, default=1)
        yield _Index(equation, 0, None, classes, classes - 1)
    elif name in ("dynamic_slice", "dynamic_update_slice"):
        shape = equation.inputs[0].shape
        sizes = params["slice_sizes"] if name == "dynamic_slice" else equation.inputs[1].shape
        for position, length, size in zip(index_operands(equation), shape, sizes):
            yield _Index(equation, position, None, length, length - size)
    elif is_gather_or_scatter(equation) and not _clips_or_fills(equation):
        shape = equation.inputs[0].shape
        numbers = params["dimension_numbers"]
        is_gather = name == "gather"
        axes = numbers.start_index_map if is_gather else numbers.scatter_dims_to_operand_dims
        for column, axis in enumerate(axes):
            size = params["slice_sizes"][axis] if is_gather else 1
            yield _Index(equation, 1, column, shape[axis], shape[axis] - size)


def _clips_or_fills(equation: Equation) -> bool:
    """Whether the call asks for clipping, or for a fill value that is not JAX's default."""
    mode = equation.params["mode"]
    fill = equation.params.get("fill_value")
    if mode != lax.GatherScatterMode.FILL_OR_DROP or fill is None:
        return mode == lax.GatherScatterMode.CLIP and not _is_batched_slice(equation)
    dtype = equation.outputs[0].dtype
    if jnp.issubdtype(dtype, jnp.integer):
        return fill != (np.iinfo(dtype).min or np.iinfo(dtype).max)
    return jnp.issubdtype(dtype, jnp.inexact) and not np.isnan(fill)


def _is_batched_slice(equation: Equation) -> bool:
    """Under `vmap`, as over agents, a plain `table[z]` becomes a gather that clips unasked."""
    traceback = equation.origin.traceback
    codes = [] if traceback is None else traceback.raw_frames()[0]
    return any(code.co_name == "_dynamic_slice_batching_rule" for code in codes)


def _need_probing(program: Program, states: States, traced: set[Var]) -> tuple[bool, ...]:
    """For each index, whether it needs the probe, which takes a second to compile."""
    if any(equation.has_effects for equation in program.step.walk()):
        return ()  # the probe would repeat them
    copies = _copies(program.step, set(states.leaves))

    def needs_probing(index: _Index) -> bool:
        if isinstance(index.atom, Constant):
            return not 0 <= index.atom.value.item() <= index.last and index.equation.origin.is_users
        is_safe = index.atom in copies and states.count - 1 <= index.last
        return not is_safe and index.atom not in traced and index.equation.origin.is_users

    return tuple(map(needs_probing, _indices(program)))


def _copies(block: Block, copies: set[Atom]) -> set[Atom]:
    """Add to some variables that are never negative those that equal one of them."""
    are_negative = set()
    for equation in block.walk():
        name = equation.name
        inputs = equation.inputs
        if name == "lt" and inputs[0] in copies and getattr(inputs[1], "value", None) == 0:
            are_negative.update(equation.outputs)
        elif name == "select_n" and inputs[0] in are_negative and inputs[1] in copies:
            copies.update(equation.outputs)  # as `table[z]` wraps a negative index
        elif name in COPIES and inputs[0] in copies and equation.outputs[0].dtype.itemsize >= 4:
            copies.update(equation.outputs)
    return copies


def _traced_variables(program: Program, arguments: Sequence[Any]) -> set[Var]:
    """The variables that depend on a traced argument. For the key, any stand-in will do."""
    pairs = list(zip(program.prepare.inputs, arguments))[1:]
    traced = {var for var, argument in pairs if checks.is_traced(argument)}
    if not traced:
        return traced
    add_dependents(program.prepare, traced)
    add_dependents(program.begin, traced)
    traced.update(var for var, start in zip(program.carry, program.first_carry) if start in traced)
    count = 0
    while len(traced) > count:
        count = len(traced)
        add_dependents(program.step, traced)
        traced.update(var for var, new in zip(program.carry, program.step.outputs) if new in traced)
    return add_dependents(program.observe, traced)


@functools.lru_cache(32)
def _probe(program: Program, state_leaves: tuple[Var, ...], watched: tuple[bool, ...]) -> Any:
    """A jitted function that says of each watched index whether it left its range."""
    indices = [index for index, is_watched in zip(_indices(program), watched) if is_watched]
    on_carry = add_dependents(program.step, set(program.carry))
    is_free_of_carry = np.array([index.atom not in on_carry for index in indices])
    # A chain of pairs gets the same state in all its leaves, which takes some steps to leave.
    settling = max(len(state_leaves).bit_length() - 1, 0)

    def probe(arguments: list[Any], first_states: jax.Array, length: Any, steps: Any) -> jax.Array:
        def run_block(block: Block, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
            found = jax.new_ref(jnp.zeros(len(indices), bool))

            def visit(equation: Equation, values: Sequence[Any]) -> None:
                for place, index in enumerate(indices):
                    if index.equation is equation:
                        found[place] |= index.is_out_of_range(values)

            return evaluate(block, inputs, visit=visit), found[...]

        shared, found_before = run_block(program.prepare, arguments)

        def probe_run(run: jax.Array) -> jax.Array:
            outputs, found = run_block(program.begin, [*shared, run])
            data, first = program.data_and_carry(outputs)
            carry = [
                jnp.broadcast_to(first_states[run], var.shape) if var in state_leaves else leaf
                for var, leaf in zip(program.carry, first)
            ]

            def probe_step(count: Any, loop: tuple[list[Any], jax.Array]) -> Any:
                # The job's last step comes last, for tables that are indexed with k.
                is_jump = count == length
                k = jnp.where(is_jump, steps - 1, count)
                carry, found_now = run_block(program.step, [*shared, *data, k, *loop[0]])
                counts = jnp.where(is_jump | (count < settling), is_free_of_carry, True)
                return carry, loop[1] | (found_now & counts)

            carry, found = lax.fori_loop(0, length + 1, probe_step, (carry, found))
            return found | run_block(program.observe, [*shared, *data, *carry])[1]

        runs = jnp.arange(len(first_states), dtype=jnp.uint32)
        return found_before | lax.map(probe_run, runs).any(axis=0)

    return jax.jit(probe)
