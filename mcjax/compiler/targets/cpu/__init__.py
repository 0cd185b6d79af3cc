"""The CPU target: one SIMD loop over the steps, with a run in each lane of its vectors.

`emit` writes the loops over runs and steps, and `runs` the values of a group of runs. A sweep is
taken run by run, with vectors along the array: `sweeps` writes its loops and `elements` its values.
"""

from mcjax.compiler.targets.cpu.target import CpuTarget, host

__all__ = ["CpuTarget", "host"]
