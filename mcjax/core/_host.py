"""What is known of one chain or problem on the host, apart from its arrays."""

import itertools
import secrets
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import equinox as eqx
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError

T = TypeVar("T")

# The start is random, so that objects which another process pickled have other numbers.
_serial_numbers = itertools.count(secrets.randbelow(2**30))


@dataclass(frozen=True)
class _Uncompared:
    """All instances are equal, so what they hold makes no difference to a tree's structure."""

    value: Any = field(compare=False, repr=False)
    serial: int = field(compare=False, repr=False)


class OnHost(eqx.Module, Generic[T]):
    """A Python object in a pytree, which does not keep that pytree from stacking with others.

    JAX takes equal structures as interchangeable: a stack keeps the object of its first instance,
    and `jit` that of its first call. So the object's serial number travels as a leaf, and the
    object is handed out only while that leaf still names it.
    """

    _content: _Uncompared = eqx.field(static=True)
    _serial: int = eqx.field(repr=False)

    def __init__(self, value: T) -> None:
        self._serial = next(_serial_numbers)
        self._content = _Uncompared(value, self._serial)

    @property
    def is_available(self) -> bool:
        serial = self._serial
        return not checks.is_traced(serial) and np.array_equal(serial, self._content.serial)

    def get(self, what: str) -> T:
        """The object. `what` names it in the error that is raised if it is not available."""
        if not self.is_available:
            raise InputError(
                f"{what} is known only for an instance as it was built, and this one is part of a "
                "stack or an argument of jit, vmap or grad. Read it from the original instance "
                "beforehand, or close over that instance instead of passing it."
            )
        return self._content.value
