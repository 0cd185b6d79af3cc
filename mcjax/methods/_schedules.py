"""The schedules, and what can be read off them."""

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import as_float, as_pytree
from mcjax.core import Schedule

Steps = float | np.ndarray | jax.Array


class PowerLaw(NamedTuple):
    """The step size a / (k + k0)^b."""

    a: float
    k0: float
    b: float


class _Harmonic(eqx.Module):
    a: float
    k0: float

    def __call__(self, k: Steps) -> Steps:
        return self.a / (k + self.k0)


class _Power(eqx.Module):
    a: float
    k0: float
    b: float

    def __call__(self, k: Steps) -> Steps:
        return self.a / (k + self.k0) ** self.b


class _Constant(eqx.Module):
    size: float

    def __call__(self, k: Steps) -> Steps:
        return self.size + 0 * k


def harmonic(a: float, k0: float) -> _Harmonic:
    r"""The step size under which the gap of a strongly convex or PL problem falls like 1 / k.

    $$\alpha_k = \frac{a}{k + k_0}$$

    Args:
        a: Above 0. That rate needs a above 1 / (2 mu), where mu is the least curvature. Ready
            problems take 2 / mu.
        k0: Above 0. It caps the first step at a / k0.

    Returns:
        A function of the step k = 0, 1, ..., with the attributes `a` and `k0`.

    Examples:
        >>> import mcjax
        >>> schedule = mcjax.schedules.harmonic(a=4, k0=20)
        >>> schedule(0), schedule(20)
        (0.2, 0.1)
    """
    return _Harmonic(checks.real("a", a, above=0), checks.real("k0", k0, above=0))


def power(a: float, k0: float, b: float) -> _Power:
    r"""A step size that falls like any power of k.

    $$\alpha_k = \frac{a}{(k + k_0)^b}$$

    Args:
        a: The scale, above 0.
        k0: The offset, above 0.
        b: The power, at least 0. Averaging is at its best between 1/2 and 1.

    Returns:
        A function of the step k = 0, 1, ..., with the attributes `a`, `k0` and `b`.

    Examples:
        >>> import mcjax
        >>> mcjax.schedules.power(a=1, k0=4, b=0.5)(12)
        0.25
    """
    checked = harmonic(a, k0)
    return _Power(checked.a, checked.k0, checks.real("b", b, least=0))


def constant(size: float) -> _Constant:
    """The same step size at every step. Methods take a plain number to mean this.

    Args:
        size: Above 0.

    Returns:
        A function of the step k, with the attribute `size`.

    Examples:
        >>> import mcjax
        >>> mcjax.schedules.constant(0.1)(1000)
        0.1
    """
    return _Constant(checks.real("The step size", size, above=0))


def as_schedule(schedule: Schedule | float) -> Schedule:
    """A user's function of k or constant step size, as a method keeps it."""
    return as_pytree(schedule) if callable(schedule) else constant(schedule)


def decay(k0: float, b: float) -> _Harmonic | _Power:
    """1 / (k + k0)^b, the rate of the gap under such a schedule."""
    return _Harmonic(1.0, k0) if b == 1 else _Power(1.0, k0, b)


def power_law(schedule: Schedule | None) -> PowerLaw | None:
    """The schedule's numbers, if it is one of mcjax's and they are not traced."""
    match schedule:
        case _Harmonic():
            sizes = PowerLaw(schedule.a, schedule.k0, 1.0)
        case _Power():
            sizes = PowerLaw(schedule.a, schedule.k0, schedule.b)
        case _Constant():
            sizes = PowerLaw(schedule.size, 1.0, 0.0)
        case _:
            return None
    return None if any(map(checks.is_traced, sizes)) else sizes


def size_at(schedule: Schedule, k: ArrayLike) -> jax.Array:
    """The step size at step k."""
    # A float k keeps a user's 1 / (k + 1) in full precision and k ** 2 from overflowing.
    size = as_float(schedule(as_float(k)))
    if size.shape != ():
        raise InputError(
            f"The schedule must give one number for a step; got shape {size.shape}. "
            "To sweep step sizes, loop or jax.vmap over simulate."
        )
    return size
