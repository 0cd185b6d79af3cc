"""A stand-in for NVIDIA's driver, under which JAX's CPU devices pass for GPUs.

It holds each call to what the driver's reference asks of it. A launch unpacks its parameters as the
PTX declares them, and runs the grid on the host: the very LLVM module from which that PTX was made,
compiled for this processor.
"""

import ctypes
import functools
import importlib
import itertools
import re
import threading
import types

import jax
import numpy as np
import pytest
from compiling import quick_jit
from jax.experimental.buffer_callback import buffer_callback

from mcjax import backends
from mcjax._util import calls_to_python
from mcjax._util.host_arrays import from_host, to_host
from mcjax.backends import _placement
from mcjax.backends.fused import _functions, cuda_driver, cuda_kernel
from mcjax.compiler import Code, host, load_llvm

IS_AVAILABLE = cuda_driver.is_installed() and jax.default_backend() == "cpu"

_MODULE_OF_PTX = {}
_ONE_GRID_AT_A_TIME = threading.Lock()
# A GPU faults where the host would not.
_ALIGNMENT_CHECK = r"""\g<0>
    \1.address = ptrtoint ptr \2 to i64
    \1.remainder = urem i64 \1.address, \3
    \1.before = load i64, ptr @misaligned
    \1.after = or i64 \1.before, \1.remainder
    store i64 \1.after, ptr @misaligned"""
_IN_MODE = {
    "x86_64": """
        %slot = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %slot)
        %old = load i32, ptr %slot
        %new = select i1 {flushes}, i32 40896, i32 8064
        store i32 %new, ptr %slot
        call void @llvm.x86.sse.ldmxcsr(ptr %slot)
        {call}
        store i32 %old, ptr %slot
        call void @llvm.x86.sse.ldmxcsr(ptr %slot)""",
    "aarch64": """
        %old = call i64 @llvm.aarch64.get.fpcr()
        %new = select i1 {flushes}, i64 16777216, i64 0
        call void @llvm.aarch64.set.fpcr(i64 %new)
        {call}
        call void @llvm.aarch64.set.fpcr(i64 %old)""",
}
_REGISTERS = ("ctaid", "ntid", "tid")


class Driver:
    """The functions of `cuda.bindings.driver` that mcjax calls.

    Attributes:
        launches: The (context, runs, blocks) of each launch.
        failures: By a function's name, the error that it returns.
        sabotage: Rewrites the LLVM IR of the kernels that are loaded from now on.
        flushes_subnormals: A GPU keeps them, but the XLA that it is compared with here does not.
        is_idle: Whether a launch returns at once, and leaves the runs as they are.
    """

    def __init__(self, bindings):
        self.launches = []
        self.failures = {}
        self.sabotage = lambda text: text
        self.flushes_subnormals = True
        self.is_idle = False
        self.local_bytes = 0
        self._bindings = bindings
        self._threads = threading.local()
        self._handles = itertools.count(1)
        self._modules = {}
        self._constants = {}

    @property
    def _contexts(self):
        return self._threads.__dict__.setdefault("contexts", [])

    def cuStreamGetCtx(self, stream):
        return (self._bindings.CUcontext(_context_of(stream)),)

    def cuCtxPushCurrent(self, context):
        self._contexts.append(int(context))
        return ()

    def cuCtxPopCurrent(self):
        return (self._bindings.CUcontext(self._contexts.pop()),)

    def cuModuleLoadData(self, image):
        ptx = image[: image.index(b"\0")].decode()
        handle = next(self._handles)
        self._modules[handle] = self._contexts[-1], ptx, self.sabotage(_MODULE_OF_PTX[ptx])
        return (self._bindings.CUmodule(handle),)

    def cuModuleGetFunction(self, module, name):
        _, ptx, _ = self._modules[int(module)]
        assert f".visible .entry {name.decode()}(" in ptx
        return (self._bindings.CUfunction(int(module)),)

    def cuModuleGetGlobal(self, module, name):
        _, ptx, _ = self._modules[int(module)]
        size = int(re.search(rf"\.visible \.const .* {name.decode()}\[(\d+)\]", ptx)[1])
        self._constants[int(module)] = memory = np.full(size, 0xFF, np.uint8)
        return self._bindings.CUdeviceptr(memory.ctypes.data), size

    def cuMemcpyDtoDAsync(self, destination, source, size, stream):
        assert self._contexts == [_context_of(stream)]
        for memory in self._constants.values():
            place = destination - memory.ctypes.data
            assert not 0 <= place < len(memory) or place + size <= len(memory)
        ctypes.memmove(destination, source, size)
        return ()

    def cuFuncGetAttribute(self, attribute, function):
        assert attribute.name == "CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES"
        assert int(function) in self._modules
        return (self.local_bytes,)

    def cuLaunchKernel(self, function, *arguments):
        blocks, *flat_grid, threads, block_y, block_z, shared, stream, parameters, extra = arguments
        assert (*flat_grid, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, 0)
        context, ptx, module = self._modules[int(function)]
        assert self._contexts == [context] == [_context_of(stream)]
        assert blocks >= 1
        assert 1 <= threads <= int(re.search(r"\.maxntid (\d+)", ptx)[1])
        values = _unpacked(ptx, parameters)
        self.launches.append((context, values[0].value, blocks))
        if self.is_idle:
            return ()
        run_grid, engine = _on_the_host(module, self.flushes_subnormals)
        constants = self._constants[int(function)]
        with _ONE_GRID_AT_A_TIME:  # the devices share the compiled module, and so its constants
            address = engine.get_global_value_address("constants")
            ctypes.memmove(address, constants.ctypes.data, len(constants))
            run_grid(*values, ctypes.c_int32(blocks), ctypes.c_int32(threads))
        assert not ctypes.c_int64.from_address(engine.get_global_value_address("misaligned"))
        return ()

    def answer(self, name, *arguments):
        """As the bindings do: the status, and then any result."""
        if name in self.failures:
            return getattr(self._bindings.CUresult, self.failures[name]), None
        return self._bindings.CUresult.CUDA_SUCCESS, *getattr(self, name)(*arguments)


def install(monkeypatch):
    """Make the CPU devices GPUs, each with a stream and a context of its own."""
    if not IS_AVAILABLE:
        pytest.skip("needs cuda-bindings, and a machine without an accelerator")
    bindings = importlib.import_module("cuda.bindings.driver")
    driver = Driver(bindings)
    for name in dir(Driver):
        if name.startswith("cu"):
            monkeypatch.setattr(bindings, name, functools.partial(driver.answer, name))
    for module in (backends, _placement):
        monkeypatch.setattr(module, "on_cuda", lambda: True)
        monkeypatch.setattr(module, "on_cpu", lambda: False)
    monkeypatch.setattr(cuda_kernel, "buffer_callback", as_on_a_gpu)
    monkeypatch.setattr(_functions, "on_host_or_else", _lowered_as_for_cuda)
    monkeypatch.setattr(Code, "assembly", _remembering(Code.assembly))
    cuda_kernel.kernel.cache_clear()  # those hold another driver's handles
    return driver


class KernelOnNumPy:
    """A CUDA kernel with the interface of the CPU's."""

    def __init__(self, program):
        self._program = program
        jit = quick_jit if IS_AVAILABLE else jax.jit  # a real GPU gets what users get
        self._advance = jit(cuda_kernel.Kernel(program))

    def advance(self, shared, data, carry, start, stop):
        def typed(arrays, variables):
            return [from_host(array, var.dtype) for array, var in zip(arrays, variables)]

        program = self._program
        arrays = map(typed, (shared, data, carry), (program.shared, program.data, program.carry))
        return [to_host(array) for array in self._advance(*arrays, start, stop)]


def _context_of(stream):
    return stream + 1000


def _remembering(assembly):
    def remembered(code):
        text = assembly(code)
        _MODULE_OF_PTX[text] = code.llvm_ir
        return text

    return remembered


def _lowered_as_for_cuda(*arguments, platform):
    return calls_to_python.on_host_or_else(*arguments, platform={"cuda": "cpu"}[platform])


def as_on_a_gpu(callback, *arguments, **options):
    """What jaxlib gives a callback on CUDA and refuses on a CPU: a stream, and addresses."""

    def on_gpu(buffer):
        interface = {"data": (np.asarray(buffer).ctypes.data, not buffer.writeable)}
        return types.SimpleNamespace(
            shape=buffer.shape, dtype=buffer.dtype, __cuda_array_interface__=interface
        )

    def called(context, outputs, *inputs):
        *inputs, device = inputs
        context = types.SimpleNamespace(stream=int(np.asarray(device)) + 1)
        callback(context, list(map(on_gpu, outputs)), *map(on_gpu, inputs))

    # Not every jaxlib tells a callback on a CPU which device it serves.
    axes = jax.sharding.get_abstract_mesh().manual_axes
    device = jax.lax.axis_index(axes) if axes else np.int32(0)
    launch = buffer_callback(called, *arguments, **options)
    return lambda *inputs: launch(*inputs, device)


def _unpacked(ptx, parameters):
    """The values at which an array of pointers points, in the types that the PTX declares."""
    declarations = re.search(r"\.entry kernel\((.*?)\)", ptx, re.DOTALL)[1].split(",")
    pointers = ctypes.cast(parameters, ctypes.POINTER(ctypes.c_void_p))
    values = []
    for declaration, pointer in zip(declarations, pointers[: len(declarations)]):
        bits = re.search(r"\.param \.[ub](\d+)", declaration)[1]
        kind = getattr(ctypes, f"c_uint{bits}")
        values.append(kind(kind.from_address(pointer).value))
    return values


@functools.lru_cache(16)
def _on_the_host(module, flushes_subnormals):
    """A function that runs a grid of the kernel's threads, and the engine that owns its code."""
    header = re.search(r"define ptx_kernel void @kernel\((.*)\).*\{", module)
    parameters = re.sub(r"noalias |readonly |align \d+ ", "", header[1])
    registers = ", ".join(f"i32 %{name}" for name in _REGISTERS)
    thread = module.replace(header[0], f"define void @thread({header[1]}, {registers}) {{")
    thread = re.sub(r"declare i32 @llvm\.nvvm.*|addrspace\(4\) ", "", thread)
    thread = re.sub(r'call i32 asm "", "=r,0"\(i32 (%\w+)\)', r"or i32 \1, 0", thread)
    thread = re.sub(
        r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"or i32 %\1, 0", thread
    )
    thread = re.sub(r"(%\w+) = load \w+, ptr (%\w+), align (\d+)", _ALIGNMENT_CHECK, thread)
    shape = f"{parameters}, i32 %blocks, i32 %ntid"
    # Whether the thread of a callback flushes them depends on jaxlib's version.
    in_mode = _IN_MODE[host().architecture].format(
        call=f"call void @threads({shape})", flushes=str(flushes_subnormals).lower()
    )
    grid = f"""
        @misaligned = global i64 0
        define void @grid({shape}) {{
          {in_mode}
          ret void
        }}
        define void @threads({shape}) noinline {{
        entry:
          %threads = mul i32 %blocks, %ntid
          br label %next
        next:
          %left = phi i32 [%threads, %entry], [%number, %next]
          %number = sub i32 %left, 1
          %ctaid = udiv i32 %number, %ntid
          %tid = urem i32 %number, %ntid
          call void @thread({parameters}, {registers})
          %is_last = icmp eq i32 %number, 0
          br i1 %is_last, label %end, label %next
        end:
          ret void
        }}"""
    llvm = load_llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(thread + grid), host().machine())
    engine.finalize_object()
    return ctypes.CFUNCTYPE(None)(engine.get_function_address("grid")), engine
