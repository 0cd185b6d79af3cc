"""Evaluating a block with the rounding error of each of its values, to first order.

Each number gets an error of the size of its rounding, with a sign that looks random, and forward
differentiation carries these errors to the outputs.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax import backends
from mcjax.backends import Array
from mcjax.compiler import Block, Constant, Equation, Var

_EXACT_BITS = 14  # a float32 with no more significant bits, such as 1e6, was typed and not rounded
_CHOICES = ("max", "min", "clamp", "select_n")
_TIE = 16  # within so many errors, a choice could have gone the other way


class Inexact(NamedTuple):
    value: jax.Array
    error: jax.Array | None  # None unless the value is a float


def evaluate(
    block: Block, inputs: Mapping[Var, Inexact], phases: Iterator[jax.Array] | None
) -> list[Inexact]:
    """The block's outputs.

    Args:
        phases: An angle for each equation, which decides the signs of its rounding. With None the
            equations only pass on the errors of the inputs.
    """
    known = dict(inputs)
    for equation in block.equations:
        results = _applied(equation, known)
        if phases is not None:
            phase = next(phases)
            results = [_rounded(result, phase) for result in results]
        known.update(zip(equation.outputs, results))
    return [
        exact(atom.value) if isinstance(atom, Constant) else known[atom] for atom in block.outputs
    ]


def exact(value: Array | np.generic) -> Inexact:
    value = jnp.asarray(value)
    return Inexact(value, jnp.zeros_like(value) if is_float(value) else None)


def given(value: Array, phase: jax.Array) -> Inexact:
    """A constant. If it has just the digits of a float32, it was once rounded to one."""
    value = jnp.asarray(value)
    if not is_float(value):
        return Inexact(value, None)
    is_single = value == lax.reduce_precision(value, exponent_bits=8, mantissa_bits=23)
    is_typed = value == lax.reduce_precision(value, exponent_bits=8, mantissa_bits=_EXACT_BITS - 1)
    unit = jnp.where(is_single & ~is_typed, float(np.finfo(np.float32).eps), _eps(value))
    return Inexact(value, unit * value * _noise(value, phase))


def iterated(state: Inexact, phase: jax.Array) -> Inexact:
    """A part of the state, moved by its error, since at x* itself the gap has no slope."""
    value, inherited = state
    if inherited is None:
        return state
    smallest = math.sqrt(jnp.finfo(value.dtype).tiny)  # whose square does not underflow
    error = inherited + (_eps(value) * jnp.abs(value) + smallest) * _noise(value, phase)
    return Inexact(value + 2 * error, error)


def is_float(array: Array | Var) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _applied(equation: Equation, known: Mapping[Var, Inexact]) -> list[Inexact]:
    """An equation's results, with the errors that they inherit."""
    reads = tuple(sorted(equation.reads, key=lambda var: var.number))
    errors = {var.number: known[var].error for var in reads if known[var].error is not None}

    def compute(floats: dict[int, jax.Array]) -> list[jax.Array]:
        operands = [floats.get(var.number, known[var].value) for var in reads]
        return backends.evaluate(Block(reads, (equation,), equation.outputs), operands)

    floats = {var.number: known[var].value for var in reads if var.number in errors}
    try:
        results, inherited = jax.jvp(compute, (floats,), (errors,))
    except (NotImplementedError, ValueError):  # a callback, or a primitive without a derivative
        results = compute(floats)
        inherited = [exact(result).error for result in results]
    if equation.name in _CHOICES and is_float(results[0]) and (own := inherited[0]) is not None:
        inherited = [_of_choice(results[0], own, [known[var] for var in reads])]
    return [
        Inexact(value, error if is_float(value) else None)
        for value, error in zip(results, inherited)
    ]


def _rounded(result: Inexact, phase: jax.Array) -> Inexact:
    value, error = result
    if error is None:
        return result
    return Inexact(value, error + _eps(value) * value * _noise(value, phase))


def _of_choice(chosen: jax.Array, error: jax.Array, candidates: list[Inexact]) -> jax.Array:
    """max(f - f*, 0) is as uncertain as f - f* is, also where it chose the 0."""
    for value, own in candidates:
        if own is not None:
            is_tied = jnp.abs(value - chosen) < _TIE * jnp.abs(own)
            error = jnp.where(is_tied & (jnp.abs(own) > jnp.abs(error)), own, error)
    return error


def _noise(like: jax.Array, phase: jax.Array) -> jax.Array:
    """Numbers between -1 and 1 that look independent, and compile far faster than random draws."""
    place = lax.iota(jnp.float32, like.size).reshape(like.shape)
    return jnp.cos(phase + place * place).astype(like.dtype)


def _eps(array: jax.Array) -> float:
    return float(jnp.finfo(array.dtype).eps)
