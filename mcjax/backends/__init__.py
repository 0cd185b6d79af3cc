"""The ways to run a program over many runs: scan, which XLA compiles, and fused."""

from mcjax.backends._choice import BackendName, Choice, choose
from mcjax.backends._contract import Array, Arrays, Executable, Functions, Step
from mcjax.backends._placement import (
    Precision,
    cores,
    devices,
    free_bytes,
    on_cpu,
    on_cuda,
    widest_precision,
)
from mcjax.backends.fused import Explanation, explain_program
from mcjax.backends.scan import Batched, batched, evaluate, preparation

__all__ = [
    "Array",
    "Arrays",
    "BackendName",
    "Batched",
    "Choice",
    "Executable",
    "Explanation",
    "Functions",
    "Precision",
    "Step",
    "batched",
    "choose",
    "cores",
    "devices",
    "evaluate",
    "explain_program",
    "free_bytes",
    "on_cpu",
    "on_cuda",
    "preparation",
    "widest_precision",
]
