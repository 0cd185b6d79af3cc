"""The schedules, and what can be read off them."""

from typing import Any

import equinox as eqx

from mcjax import _checks


class _Harmonic(eqx.Module):
    a: Any
    k0: Any

    def __call__(self, k: Any) -> Any:
        return self.a / (k + self.k0)


class _Power(eqx.Module):
    a: Any
    k0: Any
    b: Any

    def __call__(self, k: Any) -> Any:
        return self.a / (k + self.k0) ** self.b


class _Constant(eqx.Module):
    size: Any

    def __call__(self, k: Any) -> Any:
        return self.size + 0 * k


def harmonic(a: Any, k0: Any) -> _Harmonic:
    """a / (k + k0).

    >>> harmonic(4, 20)(0)
    0.2
    """
    return _Harmonic(_checks.real("a", a, above=0), _checks.real("k0", k0, above=0))


def power(a: Any, k0: Any, b: Any) -> _Power:
    """a / (k + k0)^b."""
    checked = harmonic(a, k0)
    return _Power(checked.a, checked.k0, _checks.real("b", b, least=0))


def constant(size: Any) -> _Constant:
    """The same size at every step."""
    return _Constant(_checks.real("The step size", size, above=0))


def decay(k0: float, b: float) -> _Harmonic | _Power:
    """1 / (k + k0)^b, the rate of the gap under such a schedule."""
    return _Harmonic(1.0, k0) if b == 1 else _Power(1.0, k0, b)


def power_law(schedule: Any) -> tuple[float, float, float] | None:
    """(a, k0, b) if the schedule is known to be a / (k + k0)^b."""
    match schedule:
        case _Harmonic():
            numbers = schedule.a, schedule.k0, 1.0
        case _Power():
            numbers = schedule.a, schedule.k0, schedule.b
        case _Constant():
            numbers = schedule.size, 1.0, 0.0
        case _:
            return None
    return None if any(map(_checks.is_traced, numbers)) else numbers
