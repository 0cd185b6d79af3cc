"""Tracing a Process to a program, with the engine's keys, recorders and failure flag around it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Primitive
from jax.typing import ArrayLike, DTypeLike

from mcjax._util import checks, prng, retracing
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, outline, tracing
from mcjax.backends import Array
from mcjax.chains import Distribution
from mcjax.compiler import Block, Program, Var, cut, flatten
from mcjax.core import Process
from mcjax.engine import _integer_overflow
from mcjax.engine._recorders import MeanAtEveryStep, Recorders, scalar_gap
from mcjax.engine._runs import Carry, Layout, Observation

_unknown_p = Primitive("unknown")
_unknown_p.multiple_results = True
_unknown_p.def_abstract_eval(lambda k, *, types: types)


class Closure(NamedTuple):
    """A program with the values of its arguments, of which the first stands for the key."""

    program: Program
    arguments: list[Array]


@dataclass(frozen=True)
class Staged:
    """A traced process.

    Attributes:
        program: What runs.
        as_written: The same before its integers were widened, by which a simulation is known.
        state: The shapes of one run's state.
        differentiable: The same with its custom derivatives kept, if a JAX transformation
            surrounds the call, and otherwise None.
        probabilities: Those of its finite chains that are traced. No equation reads them.
    """

    program: Program
    as_written: Program
    arguments: list[Array]
    layout: Layout
    state: PyTree
    differentiable: Closure | None
    probabilities: Sequence[Array]

    @property
    def is_traced(self) -> bool:
        return self.differentiable is not None

    @property
    def carry(self) -> Carry[Var]:
        return self.layout.carry.unflatten(self.program.carry)

    @property
    def span(self) -> int | None:
        """How many observations the carry holds, if the step makes them."""
        rings = self.carry.rings
        return None if rings is None else rings.failed.shape[0]

    @property
    def observation(self) -> Observation[Var]:
        return self.layout.observation.unflatten(self.program.observe.outputs)


def stage(process: Process, key: jax.Array, recorders: Recorders) -> Staged:
    """Trace afresh: a function's identity says nothing of the values that it closes over."""
    origin = prng.origin(key)
    with tracing("The process or an envelope"), jax.default_matmul_precision("highest"):
        jaxpr, (state, layout) = retracing.afresh(functools.partial(_trace, process, recorders))
    is_under_jit = checks.is_traced(jax.lax.iota(jnp.int32, 1))
    probabilities = [
        law.probabilities for law in laws(process) if checks.is_traced(law.probabilities)
    ]
    numbers = [origin, *jaxpr.consts, *probabilities]
    is_traced = is_under_jit or any(map(checks.is_traced, numbers))
    program, arguments = _closure(jaxpr, origin, differentiable=False)
    differentiable = None
    if is_traced:
        closure = _closure(jaxpr, origin, differentiable=True)
        differentiable = closure._replace(program=_integer_overflow.widened(closure.program))
    return Staged(
        program=_integer_overflow.widened(program),
        as_written=program,
        arguments=arguments,
        layout=layout,
        state=state,
        differentiable=differentiable,
        probabilities=probabilities,
    )


def laws(process: Process) -> list[Distribution]:
    """The distributions that a process draws from by alias tables."""
    nodes = jax.tree.leaves(process, is_leaf=lambda node: isinstance(node, Distribution))
    return [node for node in nodes if isinstance(node, Distribution)]


def _trace(process: Process, recorders: Recorders) -> tuple[ClosedJaxpr, tuple[PyTree, Layout]]:
    """The jaxpr of `_whole`, with the shapes of a run's state and the layout of the outputs."""
    origin = jax.ShapeDtypeStruct((2,), jnp.uint32)
    number = _scalar(jnp.uint32)
    dtypes = None
    while True:
        whole = functools.partial(_whole, process, recorders, dtypes)
        jaxpr, shapes = retracing.trace(whole, origin, number, number, _scalar(int))
        first, moved, observation = shapes
        dtypes = [leaf.dtype for leaf in moved.state]
        if dtypes == [leaf.dtype for leaf in jax.tree.leaves(first.state)]:
            layout = Layout(jax.tree.structure(moved), jax.tree.structure(observation))
            return jaxpr, (first.state, layout)
        # A state made in float32 has met float64 numbers, so it is float64 from the start.


def _unknown_like(carry: Carry, k: jax.Array) -> Carry:
    """The carry before the step k, with these shapes and types. `_closure` makes it an input.

    An argument would need its shapes beforehand, and so a trace of the start alone.
    """
    leaves, structure = jax.tree.flatten(carry)
    types = tuple(jax.core.ShapedArray(jnp.shape(leaf), jax.typeof(leaf).dtype) for leaf in leaves)
    return structure.unflatten(_unknown_p.bind(k, types=types))


def _scalar(dtype: DTypeLike) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(dtype))


def _closure(jaxpr: ClosedJaxpr, origin: Array, *, differentiable: bool) -> Closure:
    block, values = flatten(jaxpr, differentiable=differentiable)
    if any(equation.name == "io_callback" and equation.outputs for equation in block.walk()):
        raise InputError(
            "A run must be a pure function of its keys, but this one reads from an io_callback. "
            "Draw with jax.random, or use jax.pure_callback."
        )
    closed_over = sorted(block.free, key=lambda var: var.number)
    origin_var, *inputs = block.inputs
    (carry,) = (equation for equation in block.equations if equation.primitive is _unknown_p)
    equations = tuple(equation for equation in block.equations if equation is not carry)
    whole = Block((*inputs, *carry.outputs), equations, block.outputs)
    program = cut(whole, [origin_var, *closed_over])
    return Closure(program, [origin, *(values[var] for var in closed_over)])


def _begin(process: Process, origin: jax.Array, run: jax.Array) -> tuple[tuple, PyTree]:
    """A run's data, as the further arguments of the process's functions, and its first state."""
    data_key, init_key = prng.at_start(origin, run)
    drawn = process.data(data_key)
    data = () if drawn is None else (jax.tree.map(jnp.asarray, drawn),)
    return data, jax.tree.map(_strongly_typed, process.init(init_key, *data))


def _whole(
    process: Process,
    recorders: Recorders,
    dtypes: Sequence[DTypeLike] | None,
    origin: jax.Array,
    run: jax.Array,
    stream: jax.Array,
    k: jax.Array,
) -> tuple[Carry, Carry, Observation]:
    """A run's first carry, the carry after the step k, and the observation before it.

    Args:
        dtypes: Those of the state's leaves, if they are not the ones that the start gives.
    """
    data, first = _begin(process, origin, run)
    if dtypes is not None:
        leaves, structure = jax.tree.flatten(first)
        first = structure.unflatten(map(_as_type, leaves, dtypes))
    empty = {name: recorder.init() for name, recorder in recorders.items()}
    first_carry = Carry(first, process.diverged(first), empty)

    carry = _unknown_like(first_carry._replace(failed=False), k)
    state = carry.state
    moved = _like(state, process.step(prng.at_step(origin, stream, k), k, state, *data))
    failed = carry.failed if process.divergence_lasts else carry.failed | process.diverged(moved)
    values = _values(process, moved, data) if recorders else {}
    accumulators = {
        name: recorders[name].update(accumulator, k + 1, values)
        for name, accumulator in carry.accumulators.items()
    }
    next_carry = Carry(jax.tree.leaves(moved), failed, accumulators)

    return first_carry, next_carry, _observe(process, recorders, state, carry, data)


def _observe(
    process: Process, recorders: Recorders, state: PyTree, carry: Carry, data: tuple
) -> Observation:
    failed = carry.failed | process.diverged(state)
    values = _censored(_values(process, state, data), failed)
    accumulators = {
        name: recorders[name].censored(accumulator, failed)
        for name, accumulator in carry.accumulators.items()
        if not isinstance(recorders[name], MeanAtEveryStep)
    }
    return Observation(values, failed, accumulators)


@jax.jit  # so that it is traced once
def _censored(values: dict[str, jax.Array], failed: jax.Array) -> dict[str, jax.Array]:
    def censored(name: str, value: jax.Array) -> jax.Array:
        if not jnp.issubdtype(value.dtype, jnp.floating):
            return value
        is_lost = failed | ~jnp.isfinite(value) if name == "gap" else failed
        return jnp.where(is_lost, jnp.inf, value)

    return {name: censored(name, value) for name, value in values.items()}


def _as_type(leaf: jax.Array, dtype: DTypeLike) -> jax.Array:
    return leaf if leaf.dtype == dtype else leaf.astype(dtype)


def _strongly_typed(leaf: ArrayLike) -> jax.Array:
    array = jnp.asarray(leaf)
    is_weak = jax.typeof(array).weak_type
    return jax.lax.convert_element_type(array, array.dtype) if is_weak else array


def _like(old: PyTree, new: PyTree) -> PyTree:
    """The new state in the types of the old, unless float32 has become float64."""

    def match(old: jax.Array, new: ArrayLike) -> jax.Array:
        new = jnp.asarray(new)
        are_integers = all(jnp.issubdtype(leaf.dtype, jnp.integer) for leaf in (old, new))
        return new.astype(old.dtype) if are_integers else _widened(new, old)

    if jax.tree.structure(new) == jax.tree.structure(old):
        new = jax.tree.map(match, old, new)
        old = jax.tree.map(_widened, old, new)
    if outline(new) != outline(old):
        raise InputError(
            f"A step must keep the state's structure, shapes and types, but turns {outline(old)} "
            f"into {outline(new)}. Make `init` return what `step` does (0.0 in place of 0, say)."
        )
    return new


def _widened(leaf: jax.Array, other: jax.Array) -> jax.Array:
    is_narrower = leaf.dtype == jnp.float32 and other.dtype == jnp.float64
    return leaf.astype(other.dtype) if is_narrower else leaf


def _values(process: Process, state: PyTree, data: tuple) -> dict[str, jax.Array]:
    values = process.observe(state, *data)
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise InputError("observe must return arrays by name, such as {'gap': ...}.")
    for name, value in values.items():
        if isinstance(value, Mapping) or value is None:
            raise InputError(f"{name!r} must be one array; got {outline(value)}. Record each leaf.")
    arrays = {name: jnp.asarray(value) for name, value in values.items()}
    if "gap" in arrays:
        arrays["gap"] = scalar_gap(arrays)
    return arrays
