"""Loading a kernel's machine code into this process."""

import ctypes
from collections.abc import Sequence

import numpy as np

from mcjax.compiler import Code, Unfusable, load_llvm

# void kernel(void **buffers, int64 runs, int64 start, int64 stop)
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class NativeFunction:
    """A kernel that has been linked and can be called. It checks nothing, and releases the GIL.

    Raises:
        Unfusable: If this process may not run new code, or lacks a function that the code calls.
    """

    def __init__(self, code: Code) -> None:
        llvm = load_llvm()
        try:
            llvm.check_jit_execution()
        except OSError as error:
            raise Unfusable("needs executable memory, which this system refuses") from error
        # The engine comes first: making one opens the process's libraries to the search below.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), code.target.machine())
        # LLVM leaves a call of a function that it cannot find unlinked, and the call then crashes.
        if missing := [name for name in code.functions if not llvm.address_of_symbol(name)]:
            raise code.lacking(missing)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file()))
        engine.finalize_object()
        self._engine = engine  # it owns the memory that the code lies in
        self._function = _SIGNATURE(engine.get_function_address("kernel"))

    def __call__(self, buffers: Sequence[np.ndarray], runs: int, start: int, stop: int) -> None:
        pointers = np.array([buffer.ctypes.data for buffer in buffers], np.uintp)
        self._function(pointers.ctypes.data, runs, start, stop)
