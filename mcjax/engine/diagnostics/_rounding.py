"""The level below which a computed gap is its own rounding error.

A gap f(x) - f* cancels, a gap of x - x* stalls with its iterate, and any gap underflows. To find
where, the gap's formula and one step are evaluated with their errors, for a few runs.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax import backends
from mcjax._util.functions_of_k import at_steps
from mcjax._util.host_arrays import from_host, to_host
from mcjax.backends import Array, Arrays
from mcjax.compiler import Block, Program, Var, prune
from mcjax.engine._descent import Descent
from mcjax.engine._recorders import Envelope
from mcjax.engine._simulation import Simulation
from mcjax.engine.diagnostics import _error_analysis as errors
from mcjax.engine.diagnostics._error_analysis import Inexact
from mcjax.engine.results._result import Result
from mcjax.stats import Estimate

_SAMPLES = 8  # runs, each with errors of its own
_SAFETY = 4  # the level, in root mean squares of the error
_NEAR = 1e3  # gaps of more than so many levels are measured well enough
_STEPS_AT_ONCE = 2**20
_SCALINGS = ("add", "sub", "mul", "max", "reshape", "squeeze", "broadcast_in_dim")

_Known = dict[Var, Inexact]


@dataclass(frozen=True)
class Rounding:
    """How far a computed gap may be from the true one.

    Attributes:
        gap: The level, at and below which a gap is not measured.
        ratios: By envelope, the largest level / envelope in each interval between recorded steps.
            It is empty if the gaps stay far above the level.
        is_reached: Whether the gaps of most runs end near the level.
        draws: By how much the probability of any event may be off, since the steps compare
            float32 uniform numbers, which take any probability for a multiple of 2^-23.
    """

    gap: float
    ratios: Mapping[str, Sequence[float]] = field(default_factory=dict)
    is_reached: bool = False
    draws: float = 0.0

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
    draws = result.horizon * _float32_coins(simulation.program.step) * 2.0**-23
    rounding = Rounding(_level(result, simulation), draws=draws)
    is_near = rounding.is_near(result["gap"])
    if is_near.any():
        ratios = {
            name: _ratios(rounding.gap, envelope, result.edges)
            for name, envelope in simulation.envelopes.items()
        }
        rounding = replace(rounding, ratios=ratios, is_reached=bool(is_near[-1]))
    return result.with_settings(rounding=asdict(rounding))


def _float32_coins(step: Block) -> int:
    """How many float32 uniform numbers a step compares with a probability."""
    uniform: set[Var] = set()
    coins = 0
    for equation in step.walk():
        reads_one = not uniform.isdisjoint(equation.inputs)
        if equation.name == "bitcast_convert_type" or (reads_one and equation.name in _SCALINGS):
            uniform.update(var for var in equation.outputs if var.dtype == np.float32)
        elif reads_one and equation.name in ("lt", "le", "gt", "ge"):
            coins += equation.outputs[0].size
    return coins


def _ratios(level: float, envelope: Envelope, edges: Sequence[int]) -> list[float]:
    largest = np.zeros(len(edges))
    for first in range(1, edges[-1] + 1, _STEPS_AT_ONCE):
        steps = np.arange(first, min(first + _STEPS_AT_ONCE, edges[-1] + 1))
        heights = at_steps(envelope, steps)
        with np.errstate(divide="ignore", over="ignore"):
            np.maximum.at(largest, np.searchsorted(edges, steps), level / np.abs(heights))
    return largest.tolist()


def _level(result: Result, simulation: Simulation) -> float:
    """The error of the gap's own formula, or that which the steps build up if it is larger."""
    process = simulation.process
    final = process.running(result.final) if isinstance(process, Descent) else result.final
    rows = np.arange(_SAMPLES) % len(result.runs)
    states = [
        from_host(to_host(leaf[:_SAMPLES])[rows], leaf.dtype) for leaf in jax.tree.leaves(final)
    ]
    numbers = (result.runs.start + rows).astype(np.uint32)
    analysis = _analysis(simulation.program, simulation.staged.observation.values["gap"])
    arguments = simulation.shared, numbers, states

    formula = jax.device_get(analysis.of_formula(*arguments))
    at_start, at_end = map(_typical, formula.error.T)
    # The lesser is taken, since the error grows with a gap that grows.
    level = np.fmax(np.fmin(at_start, at_end), analysis.underflow)
    gaps = to_host(result["gap"][:_SAMPLES])
    if gaps.size and _may_come_from_steps(gaps, _typical(formula.value[:, 0]), states):
        steps = np.maximum(result.horizon - 1 - np.arange(_SAMPLES), 0)
        gap, change, error = map(_typical, analysis.of_step(*arguments, steps))
        # An error lasts for about as many steps as the gap takes to change by its own size.
        lasting = np.clip(gap / change if change else np.inf, 1, result.horizon)
        level = np.fmax(level, lasting * error)
    return _SAFETY * float(level)


def _may_come_from_steps(gaps: np.ndarray, first_gap: float, states: Arrays) -> bool:
    """Whether the steps are worth analysing: the gap has fallen far, or is computed in them."""
    sizes = np.median(np.abs(gaps), axis=0)
    has_fallen_far = sizes[-1] <= np.finfo(gaps.dtype).eps ** 0.5 * max(sizes.max(), first_gap)
    last = gaps[:, -1]
    is_kept = any(np.array_equal(to_host(leaf)[: len(last)], last) for leaf in states)
    return has_fallen_far or is_kept


def _typical(samples: Array) -> float:
    """The root mean square of those that are finite; NaN if none is."""
    finite = [each for each in np.asarray(samples, float) if math.isfinite(each)]
    return math.hypot(*finite) / math.sqrt(len(finite)) if finite else math.nan


class _Analysis:
    """The jitted functions that give a gap's errors in some runs, from their numbers and states."""

    def __init__(self, program: Program, gap: Var) -> None:
        self._program = program
        self._gap = prune(Block(program.observe.inputs, program.observe.equations, (gap,)))
        floats = (var for each in self._gap.walk() for var in each.outputs if errors.is_float(var))
        self.underflow = max(float(jnp.finfo(var.dtype).tiny) for var in floats)
        self.of_formula = jax.jit(functools.partial(self._of_each_run, self._of_formula))
        self.of_step = jax.jit(functools.partial(self._of_each_run, self._of_step))

    def _of_each_run(
        self, analyse: Callable[..., Any], shared: Arrays, numbers: Array, *more: Any
    ) -> Any:
        program = self._program
        places = 2 * sum(len(b.inputs) + len(b.equations) for b in (program.step, self._gap))
        angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (_SAMPLES, places))

        def of_run(sample: tuple[Any, ...]) -> Any:
            own_angles, number, state, *rest = sample
            phases = (own_angles[place] for place in range(places))
            data, first = program.data_and_carry(
                backends.evaluate(program.begin, [*shared, number])
            )
            read = self._gap.read | program.step.read
            variables = zip((*program.shared, *program.data), (*shared, *data), strict=True)
            constants = {
                var: errors.given(value, next(phases)) for var, value in variables if var in read
            }
            return analyse(constants, phases, first, [*state, *first[len(state) :]], *rest)

        return lax.map(of_run, (angles.astype(np.float32), numbers, *more))

    def _of_formula(
        self, constants: _Known, phases: Iterator[jax.Array], first: Arrays, last: Arrays
    ) -> Inexact:
        """The gap with its error, at a run's start and at its end."""
        taken = list(itertools.islice(phases, len(self._gap.inputs) + len(self._gap.equations)))

        def at(carry: Arrays) -> Inexact:
            same_phases = iter(taken)
            state = self._state(list(map(errors.exact, carry)), same_phases)
            return errors.evaluate(self._gap, constants | state, same_phases)[0]

        return lax.map(at, [jnp.stack(pair) for pair in zip(first, last)])

    def _of_step(
        self, constants: _Known, phases: Iterator[jax.Array], _: Arrays, last: Arrays, k: jax.Array
    ) -> tuple[Any, ...]:
        """The gap, by how much one more step changes it, and the error which that step leaves."""
        program = self._program
        before = list(map(errors.exact, last))
        inputs = constants | dict(zip(program.carry, before))
        inputs[program.k] = errors.exact(k.astype(program.k.dtype))
        after = errors.evaluate(program.step, inputs, phases)
        # The errors of the gap's own formula do not build up.
        exact = {var: errors.exact(each.value) for var, each in constants.items()}
        old, new, moved = (
            errors.evaluate(self._gap, exact | state, phases=None)[0]
            for state in (self._state(before), self._state(after), self._state(after, phases))
        )
        return old.value, new.value - old.value, moved.error

    def _state(self, carry: Sequence[Inexact], phases: Iterator[jax.Array] | None = None) -> _Known:
        """What the gap reads of a carry; with `phases`, moved by its errors."""
        return {
            var: each if phases is None else errors.iterated(each, next(phases))
            for var, each in zip(self._program.carry, carry)
            if var in self._gap.read
        }


_analysis = functools.lru_cache(32)(_Analysis)
