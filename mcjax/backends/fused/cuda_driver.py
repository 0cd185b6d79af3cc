"""Loading PTX and launching it, through NVIDIA's driver API."""

import ctypes
import functools
import importlib
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from mcjax.compiler import BLOCK_THREADS


class DriverError(RuntimeError):
    """A call of the CUDA driver has failed."""


def is_installed() -> bool:
    try:
        _driver()
    except ImportError:
        return False
    return True


class Transfer(NamedTuple):
    """A copy of `size` bytes from one address on a GPU to another."""

    source: int
    destination: int
    size: int


class _Loaded(NamedTuple):
    function: Any
    constants: int  # the address of its constant memory


class DeviceFunction:
    """A kernel, which the driver compiles at its first launch on a stream.

    Each stream has its own copy, since launches on two streams may overlap and must not share
    their constant memory. None is unloaded, since nothing tells when the last launch has ended.

    Attributes:
        local_bytes: What a thread keeps outside its registers, on the GPUs that it has met.
    """

    def __init__(self, ptx: str) -> None:
        self.local_bytes = 0
        self._image = ptx.encode() + b"\0"
        self._by_stream: dict[int, _Loaded] = {}
        self._lock = threading.Lock()

    def launch(
        self,
        stream: int,
        runs: int,
        addresses: Sequence[int],
        transfers: Sequence[Transfer],
        constants: tuple[int, int],
    ) -> None:
        """Queue `kernel(runs, *addresses)` on a stream, with a thread for each run.

        Args:
            transfers: Copies to make first.
            constants: The address and the size of what its constant memory must hold.
        """
        values = [ctypes.c_uint64(value) for value in (runs, *addresses)]
        parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        grid = math.ceil(runs / BLOCK_THREADS), 1, 1
        block = BLOCK_THREADS, 1, 1
        shared_bytes = 0
        no_extras = 0
        # The lock keeps another thread's constants from coming between these and their launch.
        with self._lock, _context_of(stream):
            function, constant_memory = self._loaded(stream)
            filling = Transfer(constants[0], constant_memory, constants[1])
            for source, destination, size in (*transfers, filling):
                if size:
                    _call("cuMemcpyDtoDAsync", destination, source, size, stream)
            pointer = ctypes.addressof(parameters)
            _call(
                "cuLaunchKernel", function, *grid, *block, shared_bytes, stream, pointer, no_extras
            )

    def _loaded(self, stream: int) -> _Loaded:
        if stream not in self._by_stream:
            (module,) = _call("cuModuleLoadData", self._image)
            (function,) = _call("cuModuleGetFunction", module, b"kernel")
            constants, _ = _call("cuModuleGetGlobal", module, b"constants")
            local_size = _driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
            (local_bytes,) = _call("cuFuncGetAttribute", local_size, function)
            self.local_bytes = max(self.local_bytes, local_bytes)
            self._by_stream[stream] = _Loaded(function, int(constants))
        return self._by_stream[stream]


@contextmanager
def _context_of(stream: int) -> Iterator[None]:
    """XLA does not promise that its context is current in the thread that calls back."""
    _call("cuCtxPushCurrent", *_call("cuStreamGetCtx", stream))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent")


@functools.cache
def _driver() -> ModuleType:
    return importlib.import_module("cuda.bindings.driver")


def _call(name: str, *arguments: Any) -> list[Any]:
    """Call the driver, and return what it gives after its status."""
    status, *results = getattr(_driver(), name)(*arguments)
    if status != _driver().CUresult.CUDA_SUCCESS:
        raise DriverError(f"{name} returned {status.name}")
    return results
