"""JAX's elementwise primitives on scalars, with XLA's results where C leaves them undefined."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
from jax.lax import RoundingMethod
from numpy.typing import DTypeLike

from mcjax.compiler.ir import BOOL, INDEX, Value
from mcjax.compiler.lowering import elementary

_EXPONENT_BITS = 2  # of a whole exponent for which a power is made of products


def add(a: Value, b: Value) -> Value:
    return a | b if a.dtype == BOOL else a + b


def multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == BOOL else a * b


def maximum(a: Value, b: Value) -> Value:
    larger = (a > b).select(a, b)
    return a.ne(a).select(a, larger) if a.is_float else larger


def minimum(a: Value, b: Value) -> Value:
    smaller = (a < b).select(a, b)
    return a.ne(a).select(a, smaller) if a.is_float else smaller


def is_finite(a: Value) -> Value:
    return abs(a) < np.inf


def _divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return a / b
    by_zero, by_minus_one = _traps(b)
    quotient = a / (by_zero | by_minus_one).select(1, b)
    return by_zero.select(~a.like(0), by_minus_one.select(-a, quotient))


def _remainder(a: Value, b: Value) -> Value:
    if a.is_float:
        return a.call("fmod", b)
    by_zero, by_minus_one = _traps(b)
    remainder = a.apply("rem", (by_zero | by_minus_one).select(1, b))
    return by_zero.select(a, remainder)


def _traps(divisor: Value) -> tuple[Value, Value]:
    """Whether an integer divisor is 0, and whether it is -1, which overflows the least integer."""
    is_zero = divisor.eq(0)
    is_minus_one = divisor.eq(-1) if divisor.dtype.kind == "i" else is_zero
    return is_zero, is_minus_one


def _shift(op: str, a: Value, by: Value) -> Value:
    """Shift by any amount. The width or more shifts every bit out."""
    last = 8 * a.dtype.itemsize - 1
    fits = by.bitcast(f"u{a.dtype.itemsize}") <= last
    if op == "ashr":
        return a.apply(op, fits.select(by, last))
    return fits.select(a.apply(op, by & last), 0)


def convert(a: Value, dtype: DTypeLike) -> Value:
    """Convert as XLA does: a float saturates an integer type, and NaN becomes 0."""
    dtype = np.dtype(dtype)
    if not a.is_float or dtype.kind not in "iu":
        return a.convert(dtype)
    info = np.iinfo(dtype)
    is_low = a <= float(info.min)
    is_high = a >= float(info.max + 1)
    converted = (is_low | is_high | a.ne(a)).select(0, a).convert(dtype)
    return is_low.select(info.min, is_high.select(info.max, converted))


def _sign(a: Value) -> Value:
    sign = (a > 0).select(1, a)
    return sign if a.dtype.kind == "u" else (a < 0).select(-1, sign)


def _integer_power(a: Value, *, y: int, **_: object) -> Value:
    if y < 0:
        return 1 / _integer_power(a, y=-y)
    if y == 0:
        return a.like(1)
    if y == 1:
        return a
    root = _integer_power(a, y=y // 2)
    return root * root * a if y % 2 else root * root


def _power(a: Value, b: Value) -> Value:
    """Numbers are arguments, so only the kernel can see that a shared exponent is, say, -2.0."""
    exponent = b.convert(a.dtype)
    if exponent.varies or exponent.is_constant or not a.varies:
        return elementary.power(a, exponent)
    is_small = abs(exponent) < 2**_EXPONENT_BITS
    is_small_whole = is_small & exponent.apply("floor").eq(exponent)

    def in_general() -> list[Value]:
        return [elementary.power(a, exponent)]

    by_products = _small_whole_power(a, exponent)
    (power,) = a.builder.branch(~is_small_whole, [by_products], in_general, probability=0.5)
    return power


def _small_whole_power(a: Value, exponent: Value) -> Value:
    times = convert(abs(exponent), INDEX)
    square = (exponent < 0).select(1 / a, a)
    power = a.like(1)
    for bit in range(_EXPONENT_BITS):
        power *= (times & 2**bit).ne(0).select(square, 1)
        square *= square
    return power


def _select(which: Value, *cases: Value, **_: object) -> Value:
    if which.dtype == BOOL:
        return which.select(cases[-1], cases[0])
    chosen, *later_cases = cases
    for number, case in enumerate(later_cases, start=1):
        chosen = (which >= number).select(case, chosen)
    return chosen


def _ordered(a: Value) -> Value:
    """A number that orders as `a` does in the total order of floats."""
    if not a.is_float:
        return a
    bits = a.bitcast(f"i{a.dtype.itemsize}")
    return (bits < 0).select(bits ^ np.iinfo(bits.dtype).max, bits)


def _product(a: Value, b: Value, *, out_dtype: np.dtype | None = None, **_: object) -> Value:
    dtype = out_dtype or a.dtype
    return multiply(convert(a, dtype), convert(b, dtype))


def _round(a: Value, *, rounding_method: RoundingMethod) -> Value:
    # Without SSE4.1 these are calls, and the C libraries of macOS and Windows have no roundeven.
    return a.apply("nearbyint" if rounding_method == RoundingMethod.TO_NEAREST_EVEN else "round")


def _ignoring_parameters(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values, **params: function(*values)


def _instruction(op: str) -> Callable[[Value], Value]:
    return lambda a: a.apply(op)


def _library_call(function: str) -> Callable[..., Value]:
    return lambda a, *others: a.call(function, *others)


# Rare enough in a step to be left to the C library, lane by lane.
_LIBRARY = ("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "erfc", "nextafter")

_WITHOUT_PARAMETERS: dict[str, Callable[..., Value]] = {
    "add": add,
    "add_any": add,
    "sub": operator.sub,
    "div": _divide,
    "rem": _remainder,
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "square": lambda a: a * a,
    "one_minus_square": lambda a: (1 + a) * (1 - a),
    "max": maximum,
    "min": minimum,
    "clamp": lambda low, a, high: minimum(maximum(a, low), high),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": functools.partial(_shift, "shl"),
    "shift_right_logical": functools.partial(_shift, "lshr"),
    "shift_right_arithmetic": functools.partial(_shift, "ashr"),
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt_to": lambda a, b: _ordered(a) < _ordered(b),
    "le_to": lambda a, b: _ordered(a) <= _ordered(b),
    "is_finite": is_finite,
    "rsqrt": lambda a: 1 / a.apply("sqrt"),
    "exp": elementary.exp,
    "exp2": lambda a: elementary.power(a.like(2), a),
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log2": lambda a: elementary.log(a) * (1 / math.log(2)),
    "log1p": elementary.log1p,
    "tanh": elementary.tanh,
    "logistic": elementary.logistic,
    "pow": _power,
    "sin": lambda a: elementary.sine(a, quarter_turns=0),
    "cos": lambda a: elementary.sine(a, quarter_turns=1),
    "erf": elementary.erf,
    "erf_inv": elementary.erf_inv,
    "sqrt": _instruction("sqrt"),
    "floor": _instruction("floor"),
    "ceil": _instruction("ceil"),
    "population_count": _instruction("ctpop"),
    "clz": _instruction("ctlz"),
    **{name: _library_call(name) for name in _LIBRARY},
}

# These take tens of instructions, or one that is as slow.
_SERIES = ("exp", "exp2", "expm1", "log", "log1p", "tanh", "logistic", "pow", "sin", "cos")
COSTLY = frozenset([*_SERIES, *_LIBRARY, "erf", "erf_inv", "sqrt", "rsqrt", "rem"])

# For each primitive, its result on one element of each operand.
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: _ignoring_parameters(function) for name, function in _WITHOUT_PARAMETERS.items()},
    "mul": _product,
    "round": _round,
    "integer_pow": _integer_power,
    "select_n": _select,
    "convert_element_type": lambda a, *, new_dtype, **_: convert(a, new_dtype),
}
