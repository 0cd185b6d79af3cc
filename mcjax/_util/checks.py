"""Checks of arguments, shared by every layer. Traced values pass: they have no value yet."""

import difflib
import math
import sys
from collections.abc import Iterable
from typing import TypeVar, cast

import numpy as np

from mcjax._util import memory
from mcjax._util.errors import InputError, TooLargeError

T = TypeVar("T")


def is_traced(value: object) -> bool:
    """Whether the value is one of JAX's tracers."""
    jax = sys.modules.get("jax")  # the layers without JAX must not import it
    return jax is not None and isinstance(value, jax.core.Tracer)


def _number(value: object) -> float:
    """The value of a real scalar; NaN for anything else."""
    if _has_masked(value):
        return math.nan
    if isinstance(value, int) and not isinstance(value, bool):
        return value  # which may be too large for NumPy
    if not (np.isscalar(value) or hasattr(value, "dtype")):
        return math.nan
    array = np.asarray(value)
    return array.item() if array.ndim == 0 and array.dtype.kind in "iuf" else math.nan


def count(name: str, value: object, *, least: int = 1, most: float = math.inf) -> int:
    """A whole number, which may be written as 1e6."""
    if is_traced(value):
        raise InputError(
            f"{name} is traced, but it fixes a shape. Pass a Python int, or mark it static in jit."
        )
    number = _number(value)
    if not (least <= number <= most and number % 1 == 0):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}; got {value!r}.")
    return int(number)


def real(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    below: float = math.inf,
    most: float = math.inf,
) -> float:
    """A finite number within the limits, as a float."""
    if is_traced(value):
        return cast(float, value)
    number = _number(value)
    if not (above < number < below and least <= number <= most):
        limits = {"above": above, "at least": least, "below": below, "at most": most}
        span = " and ".join(f"{word} {x:g}" for word, x in limits.items() if math.isfinite(x))
        wanted = f"a finite number {span}".rstrip()
        raise InputError(f"{name} must be {wanted}; got {value!r}.")
    return float(number)


def share(name: str, value: object) -> float:
    """A probability strictly between 0 and 1."""
    return real(name, value, above=0, below=1)


def _has_masked(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(_has_masked(part) for part in value if not isinstance(part, float | int))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def real_array(name: str, value: object) -> np.ndarray:
    """An array of float64, unless the cast would change what the values mean."""
    if _has_masked(value):
        raise InputError(
            f"{name} has masked entries, which hide no usable value. Drop or fill them."
        )
    try:
        array = np.asarray(value)
        kinds = {array.dtype.kind}
        if array.dtype == object:
            kinds = {np.dtype(kind).kind for kind in set(map(type, array.flat))}
        has_times = bool(kinds & {"m", "M"})
        if not has_times:
            array = array.astype(np.complex128 if "c" in kinds else np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if has_times:
        raise InputError(
            f"{name} holds dates or durations, whose size as numbers depends on their unit. "
            "Convert them, as in (t - t[0]) / np.timedelta64(1, 's')."
        )
    if "c" in kinds and np.iscomplex(array).any():
        raise InputError(
            f"{name} must be real, but holds {array[np.iscomplex(array)][0]}. "
            "Give the real and imaginary parts as separate numbers."
        )
    return np.real(array)


def finite_array(name: str, value: object, ndim: int | None = None) -> np.ndarray:
    """A float64 copy of a non-empty array of finite numbers."""
    if is_traced(value):
        raise InputError(f"{name} is traced, but its values are needed. Build this outside jit.")
    array = np.array(real_array(name, value))
    if array.size == 0 or ndim not in (None, array.ndim):
        axes = "" if ndim is None else f" with {ndim} axes"
        raise InputError(f"{name} must be a non-empty array{axes}; got shape {array.shape}.")
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(
            f"{name} must be finite, but holds {array[index]} at {list(index)}. "
            "Drop or fill such entries."
        )
    return array


def law(name: str, value: object, n: int) -> np.ndarray:
    """A probability vector on n states."""
    array = finite_array(name, value, 1)
    if len(array) != n:
        raise InputError(f"{name} must have one entry for each of {n} states; got {len(array)}.")
    if array.min() < 0 or abs(array.sum() - 1) > 1e-5:
        raise InputError(
            f"{name} must be non-negative and sum to 1; its least entry is {array.min():g} and "
            f"its sum {array.sum():.8g}. Divide non-negative weights by their sum."
        )
    return array / array.sum()


def suggestion(word: object, options: Iterable[object], otherwise: str = "") -> str:
    """A sentence that offers the option nearest to a wrong word, else `otherwise` or a list."""
    names = [str(option) for option in options]
    close = difflib.get_close_matches(str(word), names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return otherwise or (f"Choose from {listed}." if names else "There is none to choose from.")


def one_of(name: str, value: T, options: Iterable[object]) -> T:
    """The value, if it is one of the options. True does not pass for 1."""
    options = list(options)
    if not any(type(value) is type(option) and value == option for option in options):
        raise InputError(f"{name} cannot be {value!r}. {suggestion(value, options)}")
    return value


def function(name: str, value: T, example: str) -> T:
    """The value, if it can be called."""
    if not callable(value):
        raise InputError(f"{name} must be a function such as `{example}`; got {value!r}.")
    return value


def memory_bytes() -> float:
    """How much more this process may allocate, under all its limits."""
    return memory.available()


def fits_in_memory(what: str, size: float, remedy: str) -> None:
    """Refuse `size` bytes that the process cannot hold, before they are allocated."""
    left = memory_bytes()
    if size > 0.8 * left:
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB, and this process has "
            f"{left / 1e9:,.1f} GB of memory left. {remedy}"
        )
