"""The intermediate representation: what lowering builds and every target renders.

It describes one step of one run, and assumes nothing about the processor. A target runs a group of
runs together, each in a *lane*: an element of a vector on a CPU, or a thread on a GPU.

Small arrays are scalar `values`. Large ones lie in `memory`, where loops over their elements,
called sweeps, write them.
"""

from mcjax.compiler.ir.memory import Axis, Fold, Store, Stores, Sweep, store, sweep, terms
from mcjax.compiler.ir.order import frequencies, schedule
from mcjax.compiler.ir.step import LoweredStep
from mcjax.compiler.ir.values import (
    BOOL,
    CALL,
    GROUP,
    INDEX,
    KEY,
    STEP,
    Address,
    Builder,
    Loop,
    Value,
    check_size,
)

__all__ = [
    "BOOL",
    "CALL",
    "GROUP",
    "INDEX",
    "KEY",
    "STEP",
    "Address",
    "Axis",
    "Builder",
    "Fold",
    "Loop",
    "LoweredStep",
    "Store",
    "Stores",
    "Sweep",
    "Value",
    "check_size",
    "frequencies",
    "schedule",
    "store",
    "sweep",
    "terms",
]
