"""The level below which a computed gap is its own rounding error.

A gap f(x) - f* cancels, a gap of x - x* stalls with its iterate, and any gap underflows. To find
where, each number that the gap is computed from is given an error of the size of its rounding, and
forward differentiation carries these errors to the gap.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax import backends
from mcjax._util import retracing
from mcjax._util.host_arrays import from_host, to_host
from mcjax._util.jax_helpers import on_host
from mcjax.backends import Array, Arrays
from mcjax.compiler import Block, Equation, Program, Var, prune
from mcjax.engine._descent import Descent
from mcjax.engine._recorders import Envelope
from mcjax.engine._simulation import Simulation
from mcjax.engine.results._result import Result
from mcjax.stats import Estimate

_SAMPLES = 8  # runs, each with errors of its own
_SAFETY = 4  # the level, in root mean squares of the error
_NEAR = 1e3  # gaps of more than so many levels are measured well enough
_EXACT_BITS = 14  # a float32 with no more significant bits, such as 1e6, was typed and not rounded
_MOST_DRIFT = 1e-6
_STEPS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Rounding:
    """How far a computed gap may be from the true one.

    Attributes:
        gap: The level, at and below which a gap is not measured.
        ratios: By envelope, the largest level / envelope in each interval between recorded steps.
            It is empty if the gaps stay far above the level.
        is_reached: Whether the gaps of most runs end near the level.
    """

    gap: float
    ratios: Mapping[str, Sequence[float]] = field(default_factory=dict)
    is_reached: bool = False

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "Rounding":
        """That which `with_rounding` stored. Without it, only underflow is known of."""
        underflow = {"gap": _SAFETY * float(np.finfo(settings["precision"]).tiny)}
        return Rounding(**settings.get("rounding", underflow))

    def is_near(self, gaps: Array) -> np.ndarray:
        """For each column of (runs, steps), whether rounding matters to most of the runs."""
        return 2 * np.asarray((abs(gaps) <= _NEAR * self.gap).sum(axis=0)) >= len(gaps)

    def widened(self, estimate: Estimate) -> Estimate:
        """An estimate of the gap whose limits allow for rounding. It is NaN at that level."""
        return widened(estimate, self.gap)


def widened(estimate: Estimate, error: Any, *, signed: bool = False) -> Estimate:
    """The estimate of a quantity that may be off by `error`, where that is not negligible."""
    value, low, high = estimate
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.where(np.isnan(value), np.abs(high), np.abs(value))
        error = np.where(size > _NEAR * error, 0, error)
        lower = np.where((low >= 0) & (not signed), np.maximum(low - error, 0), low - error)
        is_measured = (error == 0) | (np.abs(value) > error)
        return Estimate(np.where(is_measured, value, np.nan)[()], lower[()], high + error)


def with_rounding(result: Result, simulation: Simulation) -> Result:
    """The result with its `Rounding` among its settings, if it has a gap."""
    if "gap" not in result:
        return result
    rounding = Rounding(_level(result, simulation))
    is_near = rounding.is_near(result["gap"])
    if is_near.any():
        ratios = {
            name: _ratios(rounding.gap, envelope, result.edges)
            for name, envelope in simulation.envelopes.items()
        }
        rounding = Rounding(rounding.gap, ratios, bool(is_near[-1]))
    return result.with_settings(rounding=asdict(rounding))


def _ratios(level: float, envelope: Envelope, edges: Sequence[int]) -> list[float]:
    largest = np.zeros(len(edges))
    for first in range(1, edges[-1] + 1, _STEPS_AT_ONCE):
        steps = np.arange(first, min(first + _STEPS_AT_ONCE, edges[-1] + 1))
        with on_host():
            heights = np.asarray(retracing.call(jax.vmap(envelope), steps.astype(float)), float)
        with np.errstate(divide="ignore", over="ignore"):
            np.maximum.at(largest, np.searchsorted(edges, steps), level / np.abs(heights))
    return largest.tolist()


def _level(result: Result, simulation: Simulation) -> float:
    """The lesser of the errors at the start and at the end, since it grows with a growing gap."""
    staged = simulation.staged
    process = simulation.process
    final = process.running(result.final) if isinstance(process, Descent) else result.final
    rows = np.arange(2 * _SAMPLES) % _SAMPLES % len(result.runs)
    states = [
        from_host(to_host(leaf[:_SAMPLES])[rows], leaf.dtype) for leaf in jax.tree.leaves(final)
    ]
    numbers = (result.runs.start + rows).astype(np.uint32)
    steps = np.repeat([0.0, result.horizon], _SAMPLES)
    block = _gap_block(staged.program, staged.observation.values["gap"])
    errors = _errors(staged.program, block)(simulation.shared, numbers, states, steps)

    sizes = [each[np.isfinite(each)] for each in np.asarray(errors, float).reshape(2, -1)]
    typical = [math.hypot(*each) / math.sqrt(len(each)) for each in sizes if len(each)]
    variables = (var for equation in block.walk() for var in equation.outputs)
    underflow = max(float(jnp.finfo(var.dtype).tiny) for var in variables if _is_float(var))
    return _SAFETY * max(min(typical, default=0), underflow)


class _Inexact(NamedTuple):
    value: jax.Array
    error: jax.Array | None  # None unless the value is a float


def _gap_block(program: Program, gap: Var) -> Block:
    return prune(Block(program.observe.inputs, program.observe.equations, (gap,)))


@functools.lru_cache(32)
def _errors(program: Program, block: Block) -> Callable[..., jax.Array]:
    """A function that gives the gap's error in some runs: at their start, where `steps` is 0."""
    places = len(block.inputs) + len(block.equations)
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (2 * _SAMPLES, places))

    def of_runs(shared: Arrays, numbers: Array, states: Arrays, steps: Array) -> jax.Array:
        def of_run(sample: tuple[jax.Array, Arrays, jax.Array, jax.Array]) -> jax.Array | None:
            number, state, steps, own_phases = sample
            data, carry = program.data_and_carry(
                backends.evaluate(program.begin, [*shared, number])
            )
            carry[: len(state)] = [lax.select(steps > 0, *pair) for pair in zip(state, carry)]
            phase = iter(jnp.unstack(own_phases))
            known = {}
            for var, value in zip(block.inputs, [*shared, *data, *carry], strict=True):
                if var in block.read:
                    is_state = var in program.carry
                    given = functools.partial(_as_iterated, steps=steps) if is_state else _as_given
                    known[var] = given(value, next(phase))
            for equation in block.equations:
                known.update(zip(equation.outputs, _applied(equation, known, next(phase))))
            return known[block.outputs[0]].error

        return lax.map(of_run, (numbers, states, steps, phases.astype(np.float32)))

    return jax.jit(of_runs)


def _as_given(value: Array, phase: jax.Array) -> _Inexact:
    """A constant. If it has just the digits of a float32, it was once rounded to one."""
    value = jnp.asarray(value)
    if not _is_float(value):
        return _Inexact(value, None)
    is_single = value == lax.reduce_precision(value, exponent_bits=8, mantissa_bits=23)
    is_typed = value == lax.reduce_precision(value, exponent_bits=8, mantissa_bits=_EXACT_BITS - 1)
    unit = jnp.where(is_single & ~is_typed, float(np.finfo(np.float32).eps), _eps(value))
    return _Inexact(value, unit * value * _noise(value, phase))


def _as_iterated(value: Array, phase: jax.Array, steps: jax.Array) -> _Inexact:
    """A part of the state, moved by its error, since at x* itself the gap has no slope.

    With the step size a, an iterate stalls 1 / (2a) roundings from x*, and takes about 36 / a steps
    to get there.
    """
    value = jnp.asarray(value)
    if not _is_float(value):
        return _Inexact(value, None)
    unit = jnp.minimum(_eps(value) * jnp.maximum(steps / 64, 1), max(_MOST_DRIFT, _eps(value)))
    smallest = math.sqrt(jnp.finfo(value.dtype).tiny)  # whose square does not underflow
    error = (unit.astype(value.dtype) * jnp.abs(value) + smallest) * _noise(value, phase)
    return _Inexact(value + 2 * error, error)


def _applied(equation: Equation, known: dict[Var, _Inexact], phase: jax.Array) -> list[_Inexact]:
    """An equation's results, with the errors that they inherit and their own rounding."""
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
        inherited = [0.0] * len(results)
    return [
        _Inexact(value, error + _eps(value) * value * _noise(value, phase))
        if _is_float(value)
        else _Inexact(value, None)
        for value, error in zip(results, inherited)
    ]


def _noise(like: jax.Array, phase: jax.Array) -> jax.Array:
    """Numbers between -1 and 1 that look independent, and compile far faster than random draws."""
    place = lax.iota(jnp.float32, like.size).reshape(like.shape)
    return jnp.cos(phase + place * place).astype(like.dtype)


def _is_float(array: Array | Var) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _eps(array: jax.Array) -> float:
    return float(jnp.finfo(array.dtype).eps)
