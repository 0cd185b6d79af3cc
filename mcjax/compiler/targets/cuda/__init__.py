"""The CUDA target: a run in each thread, with its state in registers for a whole stretch of steps.

`emit` writes the kernel's loop over the steps, `thread` the values within it. `layout` says
how the runs' arrays lie in memory, and `constants` which shared numbers are in constant memory.
"""

from mcjax.compiler.targets.cuda.constants import Constants
from mcjax.compiler.targets.cuda.emit import BLOCK_THREADS
from mcjax.compiler.targets.cuda.layout import ALIGNMENT, runs_last
from mcjax.compiler.targets.cuda.target import CudaTarget

__all__ = ["ALIGNMENT", "BLOCK_THREADS", "Constants", "CudaTarget", "runs_last"]
