"""A call under `jit`, `vmap` or `grad`: the whole simulation as one JAX computation."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax import backends
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.backends import Array, Arrays, Batched, Functions
from mcjax.compiler import Block, Program
from mcjax.engine import _recording
from mcjax.engine._descent import State
from mcjax.engine._runs import Checkpoint, History, Layout, Observation, Runs, Stepper
from mcjax.engine._staging import Staged
from mcjax.engine.diagnostics import _discrete_draws
from mcjax.engine.diagnostics._discrete_draws import StateLeaves


def run(
    staged: Staged,
    functions: Functions,
    numbers: range,
    edges: tuple[int, ...],
    checkpoint: Checkpoint | None,
    *,
    may_differentiate: bool,
    running: Staged,
) -> History:
    """What `_eager.run` returns. Derivatives are taken through scan, whatever `functions` are.

    Args:
        running: What `functions` were compiled from: `staged`, or its twin that records.
    """
    assert staged.differentiable is not None
    program, arguments = staged.differentiable
    call = _Call(
        functions,
        running.program.prepare,
        running.layout,
        backends.batched(program, backends.on_cpu()) if may_differentiate else None,
        staged.layout,
        _state_leaves(staged, program),
        numbers,
        edges,
    )
    return _jitted(call)(_Inputs(running.arguments, arguments, staged.probabilities, checkpoint))


class _Inputs(NamedTuple):
    arguments: Arrays
    differentiable_arguments: Arrays
    probabilities: Arrays
    checkpoint: Checkpoint | None


class _Segment(NamedTuple):
    start: Array
    stop: Array
    ends_interval: Array


@dataclass(frozen=True)
class _Call:
    """All of a call that is not an array. Equal calls share one compilation."""

    functions: Functions
    prepare: Block
    running_layout: Layout
    differentiable: Batched | None
    layout: Layout
    state: StateLeaves
    numbers: range
    edges: tuple[int, ...]

    def by_intervals(self, inputs: _Inputs) -> History:
        """Loops of dynamic length, which are the fastest."""
        shared = backends.preparation(self.prepare)(inputs.arguments)
        stepper = Stepper(self.functions, self.running_layout, shared)
        first = self._start(stepper, inputs.checkpoint)
        if first.carry.rings is not None:
            return _recording.in_turns(stepper, first, self.edges)

        def interval(carry: PyTree, ends: jax.Array) -> tuple[PyTree, Observation]:
            runs = stepper.advance(first._replace(k=ends[0], carry=carry), ends[1])
            return runs.with_accumulators(first.carry.accumulators).carry, stepper.observe(runs)

        ends = jnp.asarray(list(itertools.pairwise(self.edges)), int)
        last, observations = lax.scan(interval, first.carry, ends)
        return History(_runs_first(observations), last.state)

    def by_segments(self, inputs: _Inputs) -> History:
        """Loops of static length, for reverse mode.

        Each takes about sqrt(steps) steps and is checkpointed, which is then the memory of `grad`.
        """
        functions = self.differentiable
        if functions is None:
            raise InputError('The fused back end cannot be differentiated. Use backend="scan".')
        shared = backends.preparation(functions.program.prepare)(inputs.differentiable_arguments)
        stepper = Stepper(functions, self.layout, shared)
        first = self._start(stepper, inputs.checkpoint)
        data, first_carry = stepper.flat(first)
        length = math.isqrt(self.edges[-1] - self.edges[0]) + 1
        segments = _segments(self.edges, length)

        @jax.checkpoint
        def take_segment(carry: Arrays, segment: _Segment) -> tuple[Arrays, Observation]:
            def step(carry: Arrays, k: jax.Array) -> tuple[Arrays, None]:
                move = functools.partial(functions.step, shared, data, k)
                return lax.cond(k < segment.stop, move, list, carry), None

            carry, _ = lax.scan(step, carry, jnp.arange(length) + segment.start)
            runs = first._replace(carry=self.layout.carry.unflatten(carry))
            _, reset = stepper.flat(runs.with_accumulators(first.carry.accumulators))
            carry = lax.cond(segment.ends_interval, lambda: reset, lambda: carry)
            return carry, stepper.observe(runs)

        last, observations = lax.scan(take_segment, first_carry, segments)
        at_edges = np.flatnonzero(segments.ends_interval)
        observations = jax.tree.map(lambda array: array[at_edges], observations)
        return History(_runs_first(observations), self.layout.carry.unflatten(last).state)

    def derivative(self, primals: tuple[_Inputs], tangents: tuple[_Inputs]) -> PyTree:
        leaves, structure = jax.tree.flatten(primals[0])
        moving = {
            place: tangent
            for place, tangent in enumerate(jax.tree.leaves(tangents))
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
        }

        def of_moving(values: dict[int, jax.Array]) -> History:
            inputs = [values.get(place, leaf) for place, leaf in enumerate(leaves)]
            return self.by_segments(structure.unflatten(inputs))

        return jax.jvp(of_moving, ({place: leaves[place] for place in moving},), (moving,))

    def check_derivative(self, differentiated: PyTree) -> None:
        """Refuse a wrong derivative, given the inputs with True for each that it is taken by."""
        _discrete_draws.refuse_alias_tables(differentiated.probabilities)
        if self.differentiable is None:
            return
        checkpoint = differentiated.checkpoint
        _discrete_draws.refuse(
            self.differentiable.program,
            differentiated.differentiable_arguments,
            resumed=[] if checkpoint is None else checkpoint.state,
            state=self.state,
        )

    def _start(self, stepper: Stepper, checkpoint: Checkpoint | None) -> Runs:
        runs = stepper.start(jnp.arange(self.numbers.start, self.numbers.stop, dtype=jnp.uint32))
        return runs if checkpoint is None else checkpoint.restored(runs, self.edges[0])


@functools.lru_cache(32)
def _jitted(call: _Call) -> Callable[[_Inputs], History]:
    function = jax.custom_jvp(call.by_intervals)
    function.defjvp(call.derivative, symbolic_zeros=True)
    checked = _discrete_draws.checked_identity(call.check_derivative)
    return jax.jit(lambda inputs: function(checked(inputs)))


def _state_leaves(staged: Staged, program: Program) -> StateLeaves:
    leaves = staged.layout.carry.unflatten(program.carry).state
    state = jax.tree.structure(staged.state).unflatten(leaves)
    sample = jax.tree.leaves(state.z) if isinstance(state, State) else []
    return StateLeaves(tuple(leaves), tuple(sample))


def _segments(edges: tuple[int, ...], length: int) -> _Segment:
    """The intervals between the edges in pieces of at most `length` steps; an empty one has one."""
    rows = [
        (start, min(start + length, stop), start + length >= stop)
        for first, stop in itertools.pairwise(edges)
        for start in range(first, max(stop, first + 1), length)
    ]
    return _Segment(*map(np.array, zip(*rows)))


def _runs_first(observations: Observation) -> Observation:
    return jax.tree.map(lambda array: jnp.swapaxes(array, 0, 1), observations)
