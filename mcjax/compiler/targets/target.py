"""What the compiler needs to know of a processor."""

import functools
from collections.abc import Set
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import LoweredStep

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef, TargetMachine

# All are C99, and none is among those that Windows has only in its headers, such as fabsf.
_IN_DOUBLE_PRECISION = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh"),
    *("erfc", "nextafter", "fmod"),
)
C_FUNCTIONS = frozenset(name + suffix for name in _IN_DOUBLE_PRECISION for suffix in ("", "f"))


class Rendering(NamedTuple):
    """A kernel as LLVM IR.

    Attributes:
        text: A module that defines the function `kernel`.
        lanes: The number of runs in a call must be a multiple of this.
    """

    text: str
    lanes: int


class Target(Protocol):
    """A processor: what it supports, and how a step is written for it."""

    @property
    def triple(self) -> str:
        """LLVM's name for the architecture and the system."""
        ...

    @property
    def library(self) -> Set[str]:
        """The functions of the C library that a kernel may call."""
        ...

    def render(self, step: LoweredStep) -> Rendering:
        """The kernel that repeats the step for many runs."""
        ...

    def link(self, module: "ModuleRef") -> None:
        """Add to a module what it calls of the library, unless a loader will find that."""
        ...

    def machine(self) -> "TargetMachine":
        """A new code generator for this processor."""
        ...


@functools.cache
def load_llvm() -> ModuleType:
    """`llvmlite.binding`, ready for every target. It is imported only when it is needed.

    Raises:
        Unfusable: If it cannot be loaded.
    """
    try:
        from llvmlite import binding
    except (ImportError, OSError) as error:
        raise Unfusable(f"needs llvmlite, which cannot be loaded ({error})") from error
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding
