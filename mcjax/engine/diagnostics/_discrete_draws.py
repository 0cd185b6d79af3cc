"""Refusing a derivative that would miss how the probabilities of a discrete draw change.

JAX differentiates each run with its random numbers held fixed. That gives the derivative of the
mean unless a run jumps at a point that depends on both a differentiated number and a continuous
random number, as `uniform < p` makes it do.

Clipping a noisy gradient makes such a comparison too, and is continuous. What tells the two apart
is that a continuous function must use the random number's value beside the comparison's outcome.
So each comparison leaves a jump, which is closed where it meets that value. A jump that reaches
the state is a discrete draw.

The iterate of an earlier step does not count as a random number, so a kink in the loss is no draw.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mcjax._util.errors import InputError
from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree
from mcjax.compiler import Atom, Block, Constant, Equation, Program, Var
from mcjax.engine.diagnostics._dataflow import ORDERINGS, index_operands, is_nan_test

_BITS = "bits"  # stands for random numbers that are not yet floats
_ROUNDINGS = {"floor", "ceil", "round", "sign"}
_PARTS = {"slice", "split", "unstack"}
_REMEDY = (
    "Take differences between calls with the same key instead, with a step that is wide enough to "
    "change many draws."
)


class StateLeaves(NamedTuple):
    """The leaves of the carry that hold the process's state, and those that hold its sample."""

    every: tuple[Var, ...]
    sample: tuple[Var, ...]


class _Part(NamedTuple):
    """Some entries of an array of random numbers."""

    whole: Hashable
    place: Hashable


class _Jump(NamedTuple):
    equation: Equation
    draw: Hashable | None  # the random number that can close it, or None if it cannot be closed
    is_threshold: bool  # whether it compares a bare random number, as `uniform < p` does


@dataclass(frozen=True)
class _Dependence:
    """What a value depends on.

    Attributes:
        is_differentiated: Whether a differentiated number reaches it, by any path.
        draws: The continuous random numbers that reach it through no discrete value.
        jumps: The jumps that reach it and are still open.
    """

    is_differentiated: bool = False
    draws: frozenset[Hashable] = frozenset()
    jumps: frozenset[_Jump] = frozenset()

    def __or__(self, other: "_Dependence") -> "_Dependence":
        is_differentiated = self.is_differentiated or other.is_differentiated
        return _Dependence(is_differentiated, self.draws | other.draws, self.jumps | other.jumps)


_NOTHING = _Dependence()
_IS_NAN = _Dependence()  # equal to _NOTHING, so it is compared by identity
_RANDOM_BITS = _Dependence(draws=frozenset([_BITS]))


def checked_identity(check: Callable[[PyTree], None]) -> Callable[[PyTree], PyTree]:
    """The identity. Differentiating it calls `check` with whether each leaf is differentiated."""
    identity = jax.custom_jvp(lambda tree: tree)

    def derivative(primals: tuple[PyTree], tangents: tuple[PyTree]) -> tuple[PyTree, PyTree]:
        check(jax.tree.map(_is_differentiated, tangents[0]))
        return identity(primals[0]), tangents[0]  # a second derivative is checked in its turn

    identity.defjvp(derivative, symbolic_zeros=True)
    return identity


def refuse_alias_tables(are_differentiated: Sequence[bool]) -> None:
    """Raise if a finite chain's probabilities are differentiated. Its integer tables hide them."""
    if any(are_differentiated):
        raise InputError(
            "simulate cannot be differentiated by the probabilities of a finite chain, since its "
            f"draws are discrete. {_REMEDY} For the other derivatives, leave the chain out of "
            "what is differentiated."
        )


def refuse(
    program: Program, arguments: Sequence[bool], resumed: Sequence[bool], state: StateLeaves
) -> None:
    """Raise if a differentiated number reaches a discrete draw.

    Args:
        arguments: Whether each argument of the program is differentiated.
        resumed: Likewise for the leaves of a state to resume from; empty if there is none.
    """
    jumps = _open_jumps(program, arguments, resumed, state)
    if not jumps:
        return
    line = min(filter(None, (jump.equation.origin.line for jump in jumps)), default="")
    raise InputError(
        f"A differentiated number reaches a discrete draw{line and f', at {line}'}: it moves the "
        "point at which a random number makes a run jump, as p does in uniform < p. JAX holds each "
        f"outcome fixed, so the derivative of the mean would be wrong. {_REMEDY} To hold the "
        "outcomes fixed on purpose, give the draw its number through jax.lax.stop_gradient."
    )


def _is_differentiated(tangent: object) -> bool:
    is_zero = isinstance(tangent, jax.custom_derivatives.SymbolicZero)
    return not is_zero and jax.typeof(tangent).dtype != jax.dtypes.float0


def _open_jumps(
    program: Program, arguments: Sequence[bool], resumed: Sequence[bool], state: StateLeaves
) -> frozenset[_Jump]:
    """The jumps that reach the state or a recorded value without being closed."""
    shared = _without_draws(_block(program.prepare, {}, map(_Dependence, arguments)))
    data, first = program.data_and_carry(_block(program.begin, {}, [*shared, _NOTHING]))
    for place, is_differentiated in enumerate(resumed):
        first[place] |= _Dependence(is_differentiated)

    def at_next_step(var: Var, value: _Dependence) -> _Dependence:
        """A leaf of the carry is a random number of its own, unless it is an iterate."""
        if _BITS in value.draws:
            return _RANDOM_BITS
        is_iterate = value.is_differentiated and var not in state.sample
        draws = [var] if value.draws and not is_iterate else []
        return _Dependence(value.is_differentiated, frozenset(draws))

    def step(carry: list[_Dependence]) -> list[_Dependence]:
        inputs = [*shared, *data, _NOTHING, *map(at_next_step, program.carry, carry)]
        return _block(program.step, {}, inputs)

    # Only once the iterates are known can the other leaves be taken for random numbers.
    iterates = _fixed_point(lambda carry: _without_draws(step(carry)), _without_draws(first))
    last = _fixed_point(step, _pairwise(first, iterates))
    observed = _block(program.observe, {}, [*shared, *data, *(_NOTHING for _ in last)])
    kept = (value for var, value in zip(program.carry, last) if var in state.every)
    return _union([*kept, *observed]).jumps


def _without_draws(values: Iterable[_Dependence]) -> list[_Dependence]:
    return [_Dependence(value.is_differentiated) for value in values]


def _block(
    block: Block, around: dict[Atom, _Dependence], inputs: Iterable[_Dependence]
) -> list[_Dependence]:
    """What each of the block's outputs depends on."""
    known = around | dict(zip(block.inputs, inputs, strict=True))
    for equation in block.equations:
        operands = [known.get(atom, _NOTHING) for atom in equation.inputs]
        known.update(zip(equation.outputs, _equation(equation, operands, known), strict=True))
    return [known.get(atom, _NOTHING) for atom in block.outputs]


def _equation(
    equation: Equation, operands: list[_Dependence], known: dict[Atom, _Dependence]
) -> list[_Dependence]:
    blocks = [functools.partial(_block, block, known) for block in equation.blocks]
    match equation.name:
        case "stop_gradient":
            return [_Dependence(draws=operands[0].draws)]
        case "cond":
            branches = zip(*(branch([]) for branch in blocks))
            return [_selected(operands[0], cases) for cases in branches]
        case "ne" if is_nan_test(equation):
            return [_IS_NAN]
        case "select_n" if operands[0] is _IS_NAN:  # passing a NaN on closes no jump
            return [_combined([operands[1], replace(operands[2], draws=frozenset())])]
        case "select_n":
            return [_selected(operands[0], operands[1:])]
        case "while":
            condition, body = blocks
            last = _fixed_point(body, operands)
            (goes_on,) = condition(last)
            return [_selected(goes_on, [value]) for value in last]
        case "scan":
            carried = equation.params["carried"]
            items = operands[carried:]
            last = _fixed_point(lambda c: blocks[0]([*c, *items])[:carried], operands[:carried])
            return [*last, *blocks[0]([*last, *items])[carried:]]
    return [_output(equation, place, operands) for place in range(len(equation.outputs))]


def _output(equation: Equation, place: int, operands: list[_Dependence]) -> _Dependence:
    """What one output of an equation without blocks depends on."""
    name = equation.name
    var = equation.outputs[place]
    if is_key(var.dtype) or name in ("threefry2x32", "random_bits"):
        return _RANDOM_BITS
    indices = index_operands(equation)
    value = _combined(
        [replace(o, draws=frozenset()) if i in indices else o for i, o in enumerate(operands)]
    )
    if _is_discrete(equation, var) and name not in _PARTS:
        is_jump = value.is_differentiated and not _is_guard(equation)
        is_bare = any(operand.draws and not operand.is_differentiated for operand in operands)
        new = {_Jump(equation, draw, is_bare and name in ORDERINGS) for draw in value.draws}
        return _Dependence(value.is_differentiated, jumps=value.jumps.union(new if is_jump else ()))
    if _BITS in value.draws and _is_float(var):
        return replace(value, draws=value.draws - {_BITS} | {var})
    return _part(value, (equation.frozen_params, place)) if name in _PARTS else value


def _part(value: _Dependence, place: Hashable) -> _Dependence:
    """What a slice of the value depends on. The entries of a draw are separate random numbers."""

    def part(draw: Hashable) -> Hashable:
        return _Part(draw, place) if isinstance(draw, Var) else draw

    draws = value.draws if value.is_differentiated else frozenset(map(part, value.draws))
    jumps = frozenset(jump._replace(draw=part(jump.draw)) for jump in value.jumps)
    return replace(value, draws=draws, jumps=jumps)


def _combined(operands: Sequence[_Dependence]) -> _Dependence:
    """The operands together, without the jumps whose random numbers are among them."""
    value = _union(operands)
    closing = value.draws - {_BITS}
    still_open = (
        jump
        for jump in value.jumps
        if jump.draw not in closing and getattr(jump.draw, "whole", None) not in closing
    )
    return replace(value, jumps=frozenset(still_open))


def _selected(choice: _Dependence, cases: Sequence[_Dependence]) -> _Dependence:
    """What a choice among cases depends on.

    If the threshold is differentiated and the cases are not, they cannot be equal at the threshold,
    so that jump can never be closed.
    """
    value = _union(cases)
    stay_apart = {
        jump._replace(draw=None)
        for jump in choice.jumps
        if jump.is_threshold and jump.draw in value.draws and not value.is_differentiated
    }
    return _combined([replace(choice, jumps=choice.jumps | stay_apart), value])


def _is_discrete(equation: Equation, output: Var) -> bool:
    """Whether the output takes separate values. Random bits pass for a continuous number."""
    if _is_float(output):
        return equation.name in _ROUNDINGS
    is_unsigned = jnp.issubdtype(output.dtype, jnp.unsignedinteger)
    return not is_unsigned or any(map(_is_float, equation.inputs))


def _is_guard(equation: Equation) -> bool:
    """Whether it tests for what has probability zero, such as an infinity or an exact 0."""
    if equation.name not in ("eq", "ne"):
        return equation.name == "is_finite"
    return any(isinstance(atom, Constant) for atom in equation.inputs)


def _is_float(atom: Atom) -> bool:
    return jnp.issubdtype(atom.dtype, jnp.inexact)


def _fixed_point(
    body: Callable[[list[_Dependence]], list[_Dependence]], carry: list[_Dependence]
) -> list[_Dependence]:
    """All that a loop's carry depends on after any number of iterations."""
    while (grown := _pairwise(carry, body(carry))) != carry:
        carry = grown
    return carry


def _pairwise(left: Sequence[_Dependence], right: Sequence[_Dependence]) -> list[_Dependence]:
    return [a | b for a, b in zip(left, right, strict=True)]


def _union(values: Iterable[_Dependence]) -> _Dependence:
    return functools.reduce(operator.or_, values, _NOTHING)
