"""The compiler, which turns one step of one run into a native loop over many steps and runs.

A step passes through four packages, each of which imports only those before it:

1. `staging` flattens a jaxpr into blocks of equations, and cuts a `Program` from them.
2. `ir` is the form that all targets share: typed values in static single-assignment form.
3. `lowering` rewrites a program's equations in that form, with one rule for each primitive.
4. `targets` render it as LLVM IR for a processor, and have LLVM generate the code.

Loading that code and calling it is the work of a back end.
"""

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.lowering import lower
from mcjax.compiler.staging.graph import Atom, Block, Constant, Equation, Var, flatten, prune
from mcjax.compiler.staging.program import Program, cut, split_draws
from mcjax.compiler.staging.stacking import stacked
from mcjax.compiler.targets.code import Code, generate
from mcjax.compiler.targets.cpu import CpuTarget, host
from mcjax.compiler.targets.cuda import ALIGNMENT, BLOCK_THREADS, Constants, CudaTarget, runs_last
from mcjax.compiler.targets.target import load_llvm

__all__ = [
    "ALIGNMENT",
    "BLOCK_THREADS",
    "Atom",
    "Block",
    "Code",
    "Constant",
    "Constants",
    "CpuTarget",
    "CudaTarget",
    "Equation",
    "Program",
    "Unfusable",
    "Var",
    "cut",
    "flatten",
    "generate",
    "host",
    "load_llvm",
    "lower",
    "prune",
    "runs_last",
    "split_draws",
    "stacked",
]
