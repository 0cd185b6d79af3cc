"""From a program to a target's machine code."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import LoweredStep, Value
from mcjax.compiler.lowering import lower
from mcjax.compiler.staging.graph import Equation
from mcjax.compiler.staging.program import Program
from mcjax.compiler.targets.target import Target, load_llvm

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef

# Where a processor has no instruction for one of these, LLVM calls the C function of that name.
_MAY_BECOME_CALLS = {"floor", "ceil", "round", "nearbyint", "fma"}


@dataclass(frozen=True)
class Code:
    """A program's kernel for one target. LLVM runs only when a method asks for its output.

    Attributes:
        llvm_ir: A module that defines the function `kernel`.
        lanes: The number of runs in a call must be a multiple of this.
    """

    program: Program
    step: LoweredStep
    target: Target
    llvm_ir: str
    lanes: int

    @property
    def functions(self) -> set[str]:
        """The functions of the C library that the machine code may call."""
        return set(filter(None, map(_function, self.step.all_values)))

    def object_file(self) -> bytes:
        return self.target.machine().emit_object(self._module())

    def assembly(self) -> str:
        return self.target.machine().emit_assembly(self._module())

    def lacking(self, functions: Collection[str]) -> Unfusable:
        """The refusal to raise when a loader cannot find functions that the code calls."""
        return _lacking(self.program, functions, "this system's libraries lack")

    def _module(self) -> "ModuleRef":
        # The step is already simplified, so LLVM's own optimiser is not run.
        module = load_llvm().parse_assembly(self.llvm_ir)
        module.triple = self.target.triple
        self.target.link(module)
        module.verify()
        return module


def generate(program: Program, target: Target) -> Code:
    """Lower a program's step, and render it for a target.

    Raises:
        Unfusable: If the step cannot be lowered, or needs what the target does not support.
    """
    step = lower(program)
    called = {value.function for value in step.all_values if value.op == "libm"}
    if unsupported := called.difference(target.library):
        raise _lacking(program, unsupported, f"the target {target.triple} lacks")
    rendering = target.render(step)
    return Code(program, step, target, rendering.text, rendering.lanes)


def _lacking(program: Program, functions: Collection[str], who_lacks: str) -> Unfusable:
    callers = (value for value in lower(program).all_values if _function(value) in functions)
    caller = next(callers, None)
    equation = None if caller is None else _cause(program, caller)
    return Unfusable(f"calls {', '.join(sorted(functions))}, which {who_lacks}", equation)


def _function(value: Value) -> str | None:
    """The C function that may be called to compute the value."""
    if value.op == "libm":
        return value.function
    if value.op in _MAY_BECOME_CALLS:
        return f"{value.op}f" if value.dtype.itemsize == 4 else value.op
    return None


def _cause(program: Program, value: Value) -> Equation | None:
    """The value's equation in this program, whichever equal one was lowered."""
    return next((eqn for eqn in program.step.walk() if value.cause in eqn.outputs), None)
