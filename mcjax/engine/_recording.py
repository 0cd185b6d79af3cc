"""Recording inside the loop, for calls that record many steps.

Leaving the loop to observe the runs takes as long as hundreds of steps. So a second program is made
from the first. Its step also observes the run wherever it reaches an edge, and keeps what it sees
in rings. A simulation is still known by the first program, whatever it records.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax._util import prng
from mcjax._util.jax_helpers import look_up
from mcjax.backends import Array, Step, evaluate, on_cpu
from mcjax.compiler import Block, Program, Var, cut, flatten
from mcjax.engine import _rings
from mcjax.engine._runs import Carry, History, Layout, Observation, Runs, Stepper
from mcjax.engine._staging import Closure, Staged

_FEWEST_RECORDED_STEPS = 100  # more than any call records by default
_MOST_PRODUCTS = 2**13  # in an observation; XLA takes larger ones faster, for all runs at once
_MOST_BYTES = 2**15  # of one run's observation
_LONGEST_SCAN_INTERVAL = 2**11  # run-steps from one recorded step to the next
_RING_BYTES = 2**12  # of one run
_LONGEST_SPAN = 256
_TABLE_GROWTH = 16  # each length of the table of edges has a program of its own
_SHORTEST_TABLE = 2**12


def gaining_backends(staged: Staged, runs: int, record: Sequence[int]) -> frozenset[str]:
    """The back ends on which a job is faster if it records inside the loop."""
    if len(record) < _FEWEST_RECORDED_STEPS:
        return frozenset()
    program = staged.program
    if _products(program.observe) > _MOST_PRODUCTS or observed_bytes(program) > _MOST_BYTES:
        return frozenset()
    if program is not staged.as_written:  # its 64-bit integers cannot pass between blocks
        return frozenset()
    # The rings slow each of XLA's steps, and under `jit` it observes without Python anyway.
    has_short_intervals = runs * record[-1] <= _LONGEST_SCAN_INTERVAL * len(record)
    scan_gains = has_short_intervals and on_cpu() and not staged.is_traced
    return frozenset(["fused", "scan"] if scan_gains else ["fused"])


def observed_bytes(program: Program) -> int:
    """The size of one run's observation."""
    return sum(math.prod(atom.shape) * atom.dtype.itemsize for atom in program.observe.outputs)


def in_loop(staged: Staged, edges: Sequence[int]) -> Staged:
    """The same process, whose carry has its observations at these steps in `rings`."""
    length = _SHORTEST_TABLE
    while length < len(edges):
        length *= _TABLE_GROWTH
    table = np.full(length, prng.MOST_STEPS, staged.program.k.dtype)
    table[: len(edges)] = edges
    (program, constants), layout = _with_rings(staged.program, staged.layout, length)
    arguments = [*staged.arguments, table, *constants]
    return replace(staged, program=program, arguments=arguments, layout=layout)


def read(rings: Observation | None, columns: range) -> Observation:
    """The observations of many runs in one turn of their rings, as (runs, columns, ...)."""
    return jax.tree.map(lambda ring: ring[:, _rings.places(columns, ring.shape[1])], rings)


def in_turns(stepper: Stepper, first: Runs, edges: Sequence[int]) -> History:
    """Take the runs through all the edges after the first, as one JAX computation."""
    assert first.carry.rings is not None
    runs, span = first.carry.rings.failed.shape
    columns = len(edges) - 1
    whole_turns, left_over = divmod(columns, span)

    def turn(length: int, number: Step, loop: tuple[Carry, Observation]) -> tuple:
        carry, observations = loop
        column = number * span
        start, stop = look_up(table, column), look_up(table, column + length)
        carry = stepper.advance(first._replace(k=start, carry=carry), stop).carry
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=column, axis=1)
        return carry, jax.tree.map(write, observations, read(carry.rings, range(length)))

    def room_for(ring: jax.Array) -> jax.Array:
        return jnp.zeros((runs, columns, *ring.shape[2:]), ring.dtype)

    table = jnp.asarray(np.array(edges), int)
    loop = first.carry, jax.tree.map(room_for, first.carry.rings)
    if whole_turns:
        loop = lax.fori_loop(0, whole_turns, functools.partial(turn, span), loop)
    carry, observations = turn(left_over, whole_turns, loop) if left_over else loop
    return History(observations, carry.state)


def _products(block: Block) -> int:
    """The multiplications in a block's matrix products."""
    count = 0
    for equation in block.equations:
        count += equation.params.get("length", 1) * sum(map(_products, equation.blocks))
        if equation.name == "dot_general":
            (summed_axes, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(equation.inputs[0].shape[axis] for axis in summed_axes)
            count += terms * equation.outputs[0].size
    return count


@functools.lru_cache(32)
def _with_rings(program: Program, layout: Layout, table_length: int) -> tuple[Closure, Layout]:
    """The program that records. It takes the old arguments, the edges, and the returned ones."""
    observed = program.observe.outputs
    span = _rings.span_near(_RING_BYTES // observed_bytes(program), _LONGEST_SPAN)
    rings = [jax.ShapeDtypeStruct((span, *atom.shape), atom.dtype) for atom in observed]
    carry = layout.carry.unflatten(map(_shape, program.carry))
    carry = carry._replace(rings=layout.observation.unflatten(rings))

    arguments = list(map(_shape, program.prepare.inputs))
    edges = jax.ShapeDtypeStruct((table_length,), program.k.dtype)
    number = jax.ShapeDtypeStruct((), np.uint32)
    whole = jax.make_jaxpr(functools.partial(_whole, program, layout))
    jaxpr = whole(arguments, edges, number, number, _shape(program.k), carry)
    block, constants = flatten(jaxpr, differentiable=False)
    given = len(arguments) + 1
    of_a_run = replace(block, inputs=block.inputs[given:])
    recording = cut(of_a_run, [*block.inputs[:given], *constants])
    with_rings = layout._replace(carry=jax.tree.structure(carry))
    return Closure(recording, list(constants.values())), with_rings


def _shape(var: Var) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(var.shape, var.dtype)


def _whole(
    program: Program,
    layout: Layout,
    arguments: list[Array],
    edges: jax.Array,
    run: jax.Array,
    stream: jax.Array,
    k: jax.Array,
    carry: Carry,
) -> tuple[Carry, Carry, Observation]:
    """A run's first carry, the carry after the step k, and the observation before it."""
    shared = evaluate(program.prepare, arguments)
    (*data, _), begun = program.data_and_carry(evaluate(program.begin, [*shared, run]))

    def observed(carry: Carry, stream: jax.Array) -> Observation:
        inputs = [*shared, *data, stream, *jax.tree.leaves(carry)]
        return layout.observation.unflatten(evaluate(program.observe, inputs))

    def filled(ring: jax.Array, value: jax.Array) -> jax.Array:
        return jnp.broadcast_to(value, ring.shape)

    # No step reaches an edge at k = 0, so the rings begin with the observation there.
    first = layout.carry.unflatten(begun)
    first_rings = jax.tree.map(filled, carry.rings, observed(first, run))

    before = carry._replace(rings=None)
    inputs = [*shared, *data, stream, k, *jax.tree.leaves(before)]
    moved = layout.carry.unflatten(evaluate(program.step, inputs))
    column = _count_up_to(edges, k)

    def record() -> tuple[dict[str, jax.Array], Observation]:
        observation = observed(moved, stream)
        emptied = {name: first.accumulators[name] for name in observation.accumulators}
        rings = jax.tree.map(
            lambda ring, value: _rings.put(ring, column, value), carry.rings, observation
        )
        return moved.accumulators | emptied, rings

    is_edge = look_up(edges, column) - 1 == k
    accumulators, rings = lax.cond(is_edge, record, lambda: (moved.accumulators, carry.rings))
    next_carry = moved._replace(accumulators=accumulators, rings=rings)
    return first._replace(rings=first_rings), next_carry, observed(before, stream)


def _count_up_to(edges: jax.Array, k: jax.Array) -> jax.Array:
    """How many edges are at most k, by a bisection that is written out and so needs no loop.

    Their number is a power of two, and the last lies beyond k.
    """
    count = jnp.uint32(0)
    for level in reversed(range(len(edges).bit_length() - 1)):
        further = count + np.uint32(2**level)
        count = lax.select(look_up(edges, further - np.uint32(1)) <= k, further, count)
    return count
