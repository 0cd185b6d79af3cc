"""Elementary functions in plain arithmetic, since LLVM would call the C library lane by lane.

Each reduces its argument and sums a series. A subnormal result is given as zero. A subnormal
argument counts as zero on a CPU, which flushes it as it does for XLA, and as itself on a GPU.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import special

from mcjax.compiler.ir import INDEX, Value

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291")

_Setting = TypeVar("_Setting")


class _Whole(NamedTuple):
    """A whole number, as a float and in the low bits of an unsigned integer."""

    value: Value
    bits: Value


def _by_precision(x: Value, *, single: _Setting, double: _Setting) -> _Setting:
    return single if x.dtype.itemsize == 4 else double


def _bits(x: Value) -> Value:
    return x.bitcast(f"u{x.dtype.itemsize}")


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    *lower, highest = coefficients
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule on the even and the odd part, which halves the chain of dependent steps."""
    square = x * x
    return _horner(square, coefficients[1::2]) * x + _horner(square, coefficients[::2])


def _less_multiple(x: Value, n: Value, constant: Fraction, *, pieces: int) -> Value:
    """x - n * constant, with the constant split into several floats (Cody and Waite)."""
    for _ in range(pieces):
        piece = float(x.dtype.type(float(constant)))
        x = n.apply("fma", -piece, x)
        constant -= Fraction(piece)
    return x


def _nearest(x: Value) -> _Whole:
    """The nearest whole number: adding a large offset rounds the fraction away."""
    offset = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x + offset
    return _Whole(shifted - offset, _bits(shifted))


def _expm1_near_zero(r: Value) -> Value:
    degree = _by_precision(r, single=7, double=13)
    series = [1 / math.factorial(i) for i in range(2, degree + 1)]
    return r * r * _polynomial(r, series) + r


def _scaled(x: Value, n: _Whole) -> Value:
    """x 2^n, if that is a normal number."""
    return (_bits(x) + (n.bits << np.finfo(x.dtype).nmant)).bitcast(x.dtype)


def _exp_parts(x: Value) -> tuple[Value, _Whole]:
    """(q, n) with exp(x) = (1 + q) 2^n."""
    n = _nearest(x * float(1 / _LN2))
    reduced = _less_multiple(x, n.value, _LN2, pieces=2)
    return _expm1_near_zero(reduced), n


def _assembled(q: Value, n: _Whole) -> Value:
    """(1 + q) 2^n, or 0, infinity or NaN where that is no normal number."""
    info = np.finfo(q.dtype)
    exponent = (q + 1 < 1).select(n.value - 1, n.value)
    is_normal = (exponent >= info.minexp) & (exponent < info.maxexp)
    beyond_range = (n.value < 0).select(0, n.value + np.inf)
    return is_normal.select(_scaled(q + 1, n), beyond_range)


def exp(x: Value) -> Value:
    return _assembled(*_exp_parts(x))


def _moderate_expm1(x: Value) -> Value:
    q, n = _exp_parts(x)
    power_of_two = _scaled(x.like(1), n)
    return power_of_two * q + (power_of_two - 1)


def expm1(x: Value) -> Value:
    return (abs(x) < 40).select(_moderate_expm1(x), exp(x) - 1)


def tanh(x: Value) -> Value:
    grown = _moderate_expm1(2 * x)
    return (abs(x) > 20).select(x.like(1).apply("copysign", x), grown / (grown + 2))


def logistic(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def _log_parts(x: Value) -> tuple[Value, Value]:
    """(e, log m) with x = m 2^e and m within a factor of sqrt(2) of 1."""
    info = np.finfo(x.dtype)
    is_subnormal = x < info.tiny
    exponent, log_mantissa = _normal_log_parts(is_subnormal.select(x * 2.0**info.nmant, x))
    return is_subnormal.select(exponent - info.nmant, exponent), log_mantissa


def _normal_log_parts(x: Value) -> tuple[Value, Value]:
    """The same, in fewer operations, for an x that cannot be subnormal."""
    info = np.finfo(x.dtype)
    one = _bits(x.like(1))
    biased_exponent = (_bits(x) + (one - _bits(x.like(0.5**0.5)))) >> info.nmant
    exponent = (biased_exponent.convert(INDEX) - (info.maxexp - 1)).convert(x.dtype)
    mantissa = (_bits(x) - (biased_exponent << info.nmant) + one).bitcast(x.dtype)

    f = mantissa - 1
    s = f / (f + 2)  # log m = 2 atanh(s), and 2 s = f - s f
    terms = _by_precision(x, single=4, double=10)
    series = [2 / (2 * i + 1) for i in range(1, terms + 1)]
    return exponent, f - s * (f - s * s * _polynomial(s * s, series))


def _with_log_edges(x: Value, usual: Value) -> Value:
    """`usual` where x is positive and finite, and what a logarithm gives elsewhere."""
    edge = x.eq(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(usual, edge)


def log(x: Value) -> Value:
    return _log_from(x, *_log_parts(x))


def _log_from(x: Value, exponent: Value, log_mantissa: Value) -> Value:
    return _with_log_edges(x, exponent * math.log(2) + log_mantissa)


def log1p(x: Value) -> Value:
    y = x + 1
    exponent, log_mantissa = _normal_log_parts(y)
    rounding_error = x - (y - 1)
    return _log_from(y, exponent, log_mantissa + rounding_error / y)


def power(x: Value, y: Value) -> Value:
    """x^y as 2^(y log2 |x|), with C's special cases."""
    magnitude = abs(x)
    exponent, log_mantissa = _log_parts(magnitude)
    log2_mantissa = log_mantissa * float(1 / _LN2)
    n = _nearest(y * _with_log_edges(magnitude, exponent + log2_mantissa))
    fraction = y.apply("fma", exponent, -n.value) + y * log2_mantissa
    result = _assembled(_expm1_near_zero(fraction * math.log(2)), n)
    result = magnitude.eq(1).select(y.ne(y).select(y, magnitude), result)

    is_whole = y.apply("floor").eq(y)
    is_odd = is_whole & (y * 0.5).apply("floor").ne(y * 0.5)
    is_complex = (x < 0) & (x > -np.inf) & ~is_whole
    result = is_odd.select(result.apply("copysign", x), result)
    result = is_complex.select(np.nan, result)
    return (y.eq(0) | x.eq(1)).select(1, result)


def sine(x: Value, *, quarter_turns: int) -> Value:
    """sin(x) for 0 quarter turns, and cos(x) for 1."""
    n = _nearest(x * float(1 / _HALF_PI))
    r = _less_multiple(x, n.value, _HALF_PI, pieces=3)
    terms = range(1, _by_precision(x, single=6, double=10))
    sin_series = [(-1) ** i / math.factorial(2 * i + 1) for i in terms]
    cos_series = [(-1) ** i / math.factorial(2 * i) for i in terms]
    sin = r * (r * r) * _polynomial(r * r, sin_series) + r
    cos = r * r * _polynomial(r * r, cos_series) + 1

    quadrant = n.bits + quarter_turns
    result = (quadrant & 1).eq(0).select(sin, cos)
    result = (quadrant & 2).eq(0).select(result, -result)

    def from_library(x: Value) -> Value:
        return x.call("cos" if quarter_turns else "sin")

    is_too_large_to_reduce = abs(x) > _by_precision(x, single=1e5, double=1e9)
    return x.builder.rarely(is_too_large_to_reduce, from_library, x, result)


class _Fit(NamedTuple):
    """A polynomial for a function from `low` to `high`, which is fitted on first use."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float
    degree: int


def erf(x: Value) -> Value:
    """erf(x) / x is smooth in x^2, and further out exp(x^2) erfc(x) is so in 1 / (x + 2)."""
    centre = _Fit(_erf_ratio, 0, 1, _by_precision(x, single=6, double=12))
    tail = _Fit(_scaled_erfc, 1 / 8, 1 / 3, _by_precision(x, single=6, double=15))
    size = (abs(x) > 6).select(x.like(6), abs(x))  # from there on, erf rounds to 1
    square = size * size
    far = 1 - exp(-square) * _fitted(1 / (size + 2), tail)
    return (size < 1).select(x * _fitted(square, centre), far.apply("copysign", x))


def _erf_ratio(square: np.ndarray) -> np.ndarray:
    return special.erf(np.sqrt(square)) / np.sqrt(square)


def _scaled_erfc(t: np.ndarray) -> np.ndarray:
    return special.erfcx(1 / t - 2)


def erf_inv(x: Value) -> Value:
    """The inverse error function, by which JAX draws normal numbers.

    erf_inv(x) / x is smooth in w = -log(1 - x^2), and in its root further out (Giles,
    "Approximating the erfinv function").
    """
    centre = _Fit(_erf_inv_ratio, 0, 6.25, _by_precision(x, single=10, double=24))
    high, degree = _by_precision(x, single=(4.1, 9), double=(6.1, 32))
    tail = _Fit(_erf_inv_ratio_by_root, 2.5, high, degree)

    def tail_ratio(w: Value) -> Value:
        return (w < np.inf).select(_fitted(w.apply("sqrt"), tail), w)

    complement = (1 - x) * (1 + x)
    w = -_log_from(complement, *_normal_log_parts(complement))
    return x * x.builder.rarely(w > centre.high, tail_ratio, w, _fitted(w, centre))


def _erf_inv_ratio(w: np.ndarray) -> np.ndarray:
    x = np.sqrt(-np.expm1(-w))
    # Near 1, x has lost the digits that 1 - x = exp(-w) / (1 + x) still has.
    return np.where(x < 0.5, special.erfinv(x), special.erfcinv(np.exp(-w) / (1 + x))) / x


def _erf_inv_ratio_by_root(root: np.ndarray) -> np.ndarray:
    return _erf_inv_ratio(root**2)


def _fitted(t: Value, fit: _Fit) -> Value:
    centred = (t - (fit.low + fit.high) / 2) * (2 / (fit.high - fit.low))
    return _polynomial(centred, _fitted_coefficients(fit))


@functools.cache
def _fitted_coefficients(fit: _Fit) -> list[float]:
    chebyshev = np.polynomial.chebyshev
    nodes = chebyshev.chebpts1(20 * fit.degree)
    values = fit.function((fit.low + fit.high) / 2 + (fit.high - fit.low) / 2 * nodes)
    series = chebyshev.chebfit(nodes, values, fit.degree)
    # LAPACK leaves an error of up to nine ulps, which depends on the processor.
    series += chebyshev.chebfit(nodes, values - chebyshev.chebval(nodes, series), fit.degree)
    return chebyshev.cheb2poly(series).tolist()
