"""Integer arithmetic on the step k, which must not wrap around.

In float32 k is an int32, and (k + 1) * (k + 2) leaves that type at k = 46,340. Interval arithmetic
finds the equations that can do so, and they are given 64 bits. What still does not fit is refused.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from mcjax._util.errors import InputError
from mcjax.compiler import Atom, Block, Constant, Equation, Program, Var, flatten, prune
from mcjax.engine.diagnostics._dataflow import COPIES, ORDERINGS

_WIDE = np.dtype(np.int64)
_WIDENED_STEPS = 2**30  # one program serves every horizon, and a plain k + 10 stays as it is
_LARGEST_UNKNOWN = 2**29  # of an integer that does not follow from k
_SINGLE_STEPS = 2**17  # so many are checked one by one, and the rest in as many stretches
_HUGE = 2.0**100  # a bound stops here, to stay finite
_PASSES = 3  # for k, for a counter in the state, and for a sum over that counter

_MODULAR = {"add", "sub", "mul", "neg", "integer_pow", "square", "shift_left", "and", "or", "xor"}


class _Range(NamedTuple):
    """Bounds on an integer as it would be without wrapping, in each stretch of steps."""

    low: Any
    high: Any
    follows_k: bool = False

    def may_leave(self, dtype: np.dtype) -> bool:
        least, largest = _limits(dtype)
        return bool(np.any((self.low < least) | (self.high > largest)))

    def surely_leaves(self, dtype: np.dtype) -> np.ndarray:
        least, largest = _limits(dtype)
        return np.asarray((self.high < least) | (self.low > largest))


_UNKNOWN = _Range(-_LARGEST_UNKNOWN, _LARGEST_UNKNOWN)
_Ranges = dict[Atom, _Range]


def widened(program: Program) -> Program:
    """The program with 64 bits for each integer that follows from k and may need them."""
    if not (large := _too_large(program)):
        return program
    step, observe = (_Widener(large).block(block) for block in (program.step, program.observe))
    return replace(program, step=step, observe=observe)


@functools.lru_cache(32)
def _too_large(program: Program) -> frozenset[Atom]:
    """The integers that may leave their types; none unless one of them follows from k."""
    ranges = _ranges(program, np.array([0.0, _WIDENED_STEPS]))
    large = {
        atom
        for atom, bounds in ranges.items()
        if atom.dtype != _WIDE and bounds.may_leave(atom.dtype)
    }
    return frozenset(large if any(ranges[atom].follows_k for atom in large) else ())


def refuse(program: Program, steps: int) -> None:
    """Raise if an integer of a widened program wraps around within so many steps."""
    whole = _ranges(program, np.array([0.0, steps]))
    if not any(bounds.may_leave(atom.dtype) for atom, bounds in whole.items()):
        return
    singles = np.arange(min(steps, _SINGLE_STEPS))
    edges = np.unique(np.r_[singles, np.linspace(0, steps - 1, _SINGLE_STEPS).round(), steps])
    ranges = _ranges(program, edges)
    overflows = []
    for block in (program.step, program.observe):
        made_by = {var: equation for equation in block.walk() for var in equation.outputs}
        for var in _needed_exactly(block):
            if var in made_by and var in ranges and ranges[var].follows_k:
                stretches = np.flatnonzero(ranges[var].surely_leaves(var.dtype))
                line = made_by[var].origin.line
                overflows += [(int(edges[first]), line, var.dtype) for first in stretches[:1]]
    if overflows:
        k, line, dtype = min(overflows)
        raise InputError(
            f"An integer that grows with the step overflows {dtype} by k = {k:,}"
            f"{line and f', at {line}'}, and would wrap around. Compute it in floats, from "
            "k.astype(float), and start it from a float such as 0.0 if the state keeps it."
        )


def _needed_exactly(block: Block) -> Iterator[Atom]:
    """The values that must not wrap. A mere term may, since it can cancel: (k + 1)**2 - k**2."""
    yield from block.outputs
    for equation in block.equations:
        if equation.name not in _MODULAR | {"select_n"} and not _converts_to_unsigned(equation):
            yield from equation.inputs
        for inner in equation.blocks:
            yield from _needed_exactly(inner)


def _converts_to_unsigned(equation: Equation) -> bool:
    """Whether it makes an unsigned integer, which wraps by design, as in `fold_in`."""
    return equation.name == "convert_element_type" and equation.outputs[0].dtype.kind == "u"


class _Widener:
    """Computes a 64-bit copy of each large variable, for the equations that can take one."""

    def __init__(self, large: frozenset[Atom]) -> None:
        self._large = large
        self._wide_copies: dict[Atom, Var] = {}
        self._numbers = itertools.count(-1, -1)  # those of traced variables are positive

    def block(self, block: Block) -> Block:
        equations = [new for equation in block.equations for new in self._equation(equation)]
        return prune(replace(block, equations=tuple(equations)))

    def _equation(self, equation: Equation) -> Iterator[Equation]:
        values = list(enumerate(equation.inputs))[_first_value(equation) :]
        reads_wide = any(atom in self._wide_copies for _, atom in values)
        is_needed = reads_wide or not self._large.isdisjoint(equation.outputs)
        if not is_needed or equation.name not in {*_RULES, "eq", "ne"}:
            yield replace(equation, blocks=tuple(map(self.block, equation.blocks)))
            return
        inputs = list(equation.inputs)
        for place, atom in values:
            if atom in self._wide_copies:
                inputs[place] = self._wide_copies[atom]
            elif _is_integer(atom) and atom.dtype != _WIDE:
                inputs[place] = wide = self._wide_like(atom)
                yield _conversion(atom, wide, equation)
        (output,) = equation.outputs
        if not _is_integer(output) or output.dtype == _WIDE:
            yield replace(equation, inputs=tuple(inputs))
            return
        wide_output = self._wide_like(output)
        if equation.name == "convert_element_type":
            yield _conversion(inputs[0], wide_output, equation)
        else:
            yield replace(equation, inputs=tuple(inputs), outputs=(wide_output,))
        yield _conversion(wide_output, output, equation)
        if output in self._large:
            self._wide_copies[output] = wide_output

    def _wide_like(self, atom: Atom) -> Var:
        return Var(next(self._numbers), atom.shape, _WIDE)


def _conversion(source: Atom, target: Var, place: Equation) -> Equation:
    template = _conversion_to(target.dtype)
    return replace(template, inputs=(source,), outputs=(target,), origin=place.origin)


@functools.cache
def _conversion_to(dtype: np.dtype) -> Equation:
    with jax.enable_x64(True):
        jaxpr = jax.make_jaxpr(lambda flag: jax.lax.convert_element_type(flag, dtype))(True)
    block, _ = flatten(jaxpr, differentiable=False)
    return block.equations[0]


def _ranges(program: Program, edges: np.ndarray) -> _Ranges:
    """The bounds that are known of the step's integers, in the stretches between the edges."""
    equations = [*_followed(program.step), *_followed(program.observe)]
    made_by: dict[Atom, Equation] = {equation.outputs[0]: equation for equation in equations}
    leaves = zip(program.carry, _first_integers(program), program.step.outputs)
    counters = [(var, start.value.item(), new) for var, start, new in leaves if start is not None]
    ranges: _Ranges = {program.k: _Range(edges[:-1], edges[1:] - 1, follows_k=True)}
    for _ in range(_PASSES if counters else 1):
        for equation in equations:
            if (bounds := _range(equation, ranges)) is not None:
                ranges[equation.outputs[0]] = bounds
        for var, start, new in counters:
            terms = [_known(term, ranges) for term in _added_terms(var, new, made_by) or ()]
            if terms and all(terms):
                ranges[var] = _running_sum(start, terms, np.diff(edges))
            elif (kept := ranges.get(new)) is not None and kept.follows_k:
                low, high = min(start, np.min(kept.low)), max(start, np.max(kept.high))
                ranges[var] = _Range(low, high, follows_k=True)
    return ranges


def _followed(block: Block) -> Iterator[Equation]:
    """The equations that have a rule. Each output of a `cond` counts as a selection."""
    for equation in block.equations:
        for inner in equation.blocks:
            yield from _followed(inner)
        if equation.name == "cond" and not equation.params:
            for var, *cases in zip(equation.outputs, *(b.outputs for b in equation.blocks)):
                if _is_integer(var):
                    inputs = (equation.inputs[0], *cases)
                    yield replace(equation, name="select_n", inputs=inputs, outputs=(var,))
        elif _is_followed(equation):
            yield equation


def _is_followed(equation: Equation) -> bool:
    """Whether it computes or compares integers, or converts k to a schedule's float and back."""
    if equation.name in ORDERINGS:
        return _is_integer(equation.inputs[0])
    if equation.name == "convert_element_type":
        return equation.outputs[0].dtype.kind in "if"
    return equation.name in _RULES and _is_integer(equation.outputs[0])


def _first_integers(program: Program) -> Iterator[Constant | None]:
    """For each leaf of the first carry, the integer that all of its entries hold, if one does."""
    copies = {e.outputs[0]: e.inputs[0] for e in program.begin.equations if e.name in COPIES}
    for atom in program.first_carry:
        while isinstance(atom, Var) and atom in copies:
            atom = copies[atom]
        yield atom if isinstance(atom, Constant) and _is_integer(atom) else None


def _added_terms(old: Var, new: Atom, made_by: dict[Atom, Equation]) -> list[Atom] | None:
    """What a step adds to a leaf of the state, if that is all that it does to it."""
    if new == old:
        return []
    if new not in made_by:
        return None
    name, inputs = made_by[new].name, made_by[new].inputs
    if name == "select_n" and _is_saturation(inputs[1], new):
        return _added_terms(old, inputs[2], made_by)
    for place, atom in enumerate(inputs if name == "add" or name in COPIES else ()):
        if (terms := _added_terms(old, atom, made_by)) is not None:
            return [*terms, *inputs[:place], *inputs[place + 1 :]]
    return None


def _is_saturation(case: Atom, count: Atom) -> bool:
    """Whether the case is the `largest` in Optax's where(count < largest, count + 1, largest)."""
    return isinstance(case, Constant) and case.value == np.iinfo(count.dtype).max


def _running_sum(start: int, terms: Sequence[Any], lengths: np.ndarray) -> _Range:
    """Bounds on a sum before each step, given those of the terms that each step adds."""

    def bound(added: Any, extreme: Callable[..., Any]) -> np.ndarray:
        before_stretch = start + np.cumsum(added * lengths) - added * lengths
        return before_stretch + extreme(0, added * (lengths - 1))

    low, high = sum(term.low for term in terms), sum(term.high for term in terms)
    return _Range(bound(low, np.minimum), bound(high, np.maximum), follows_k=True)


def _range(equation: Equation, ranges: _Ranges) -> _Range | None:
    """The bounds on the equation's output, or None if too little is known of its inputs."""
    known = [_known(atom, ranges) for atom in equation.inputs]
    operands = [_UNKNOWN if bounds is None else bounds for bounds in known]
    first = _first_value(equation)
    follows_k = any(bounds.follows_k for bounds in operands[first:])
    if not all(known[first:]) and (not follows_k or equation.name in ORDERINGS):
        return None
    params = equation.params
    if equation.name.startswith("reduce_"):
        params = {"count": math.prod(equation.inputs[0].shape[axis] for axis in params["axes"])}
    values = _RULES[equation.name](*operands, **params)
    low, high = functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)
    return _Range(np.clip(low, -_HUGE, _HUGE), np.clip(high, -_HUGE, _HUGE), follows_k)


def _known(atom: Atom, ranges: _Ranges) -> _Range | None:
    if isinstance(atom, Constant) and _is_integer(atom):
        return _Range(float(atom.value.item()), float(atom.value.item()))
    return ranges.get(atom)


def _first_value(equation: Equation) -> int:
    """The place of the first input that is not the choice of a selection."""
    return int(equation.name == "select_n")


def _limits(dtype: np.dtype) -> tuple[float, float]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind == "i" else (-np.inf, np.inf)


def _is_integer(atom: Atom) -> bool:
    return isinstance(atom.dtype, np.dtype) and atom.dtype.kind == "i"


# A rule lists values whose least and largest bound the result.


def _ends(*operands: _Range, **_: object) -> list[Any]:
    return [end for bounds in operands for end in (bounds.low, bounds.high)]


def _at_corners(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    """The rule for a function that is monotone in each argument."""

    def rule(*operands: _Range, **_: object) -> list[Any]:
        return [function(*corner) for corner in itertools.product(*map(_ends, operands))]

    return rule


def _selection(choice: _Range, *cases: _Range) -> list[Any]:
    can_be_chosen = [(choice.low <= i) & (i <= choice.high) for i in range(len(cases))]
    lows = [np.where(can, case.low, _HUGE) for can, case in zip(can_be_chosen, cases)]
    highs = [np.where(can, case.high, -_HUGE) for can, case in zip(can_be_chosen, cases)]
    return [functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)]


def _power(base: _Range, *, y: int) -> list[Any]:
    nearest_to_zero = np.clip(0, base.low, base.high)
    with np.errstate(over="ignore"):
        return [np.power(end, float(y)) for end in (*_ends(base), nearest_to_zero)]


def _product(factors: _Range, *, count: int) -> list[Any]:
    powers = _power(factors, y=count)
    return [*powers, *(np.where(factors.low < 0, -power, power) for power in powers)]


def _absolute(operand: _Range) -> list[Any]:
    return [abs(end) for end in (*_ends(operand), np.clip(0, operand.low, operand.high))]


def _quotient(dividend: _Range, divisor: _Range) -> list[Any]:
    may_be_zero = (divisor.low <= 0) & (divisor.high >= 0)
    divisors = np.where(may_be_zero, -1, divisor.low), np.where(may_be_zero, 1, divisor.high)
    return [np.trunc(end / by) for end in _ends(dividend) for by in divisors]


def _remainder(dividend: _Range, divisor: _Range) -> list[Any]:
    largest = np.maximum(abs(divisor.low), abs(divisor.high))
    return [0, *(np.clip(end, -largest, largest) for end in _ends(dividend))]


def _bitwise(*operands: _Range) -> list[Any]:
    largest = functools.reduce(np.maximum, map(abs, _ends(*operands)))
    return [-2 * largest, 2 * largest]


_RULES: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys([*COPIES, "concatenate", "stack", "slice", "reduce_max", "reduce_min"], _ends),
    **{name: _at_corners(getattr(operator, name)) for name in ORDERINGS},
    "select_n": _selection,
    **dict.fromkeys(["and", "or", "xor"], _bitwise),
    "add": _at_corners(np.add),
    "sub": _at_corners(np.subtract),
    "mul": _at_corners(np.multiply),
    "neg": _at_corners(np.negative),
    "sign": _at_corners(np.sign),
    "max": _at_corners(np.maximum),
    "min": _at_corners(np.minimum),
    "clamp": _at_corners(lambda low, value, high: np.clip(value, low, high)),
    "shift_left": _at_corners(lambda value, by: value * 2.0 ** np.clip(by, 0, 100)),
    "shift_right_arithmetic": _at_corners(lambda value, by: value // 2.0 ** np.clip(by, 0, 100)),
    "integer_pow": _power,
    "square": functools.partial(_power, y=2),
    "iota": lambda *, shape, dimension, **_: [0.0, max(shape[dimension] - 1.0, 0.0)],
    "reduce_sum": lambda terms, *, count: [count * end for end in _ends(terms)],
    "reduce_prod": _product,
    "abs": _absolute,
    "div": _quotient,
    "rem": _remainder,
}
