"""A CUDA kernel as a JAX function, launched on XLA's own stream and buffers."""

import functools
import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from mcjax._util.host_arrays import as_words, from_host
from mcjax.backends._contract import Array, Arrays, Step
from mcjax.backends.fused.cuda_driver import DeviceFunction, DriverError, Transfer
from mcjax.compiler import ALIGNMENT, Constants, CudaTarget, Program, generate, runs_last

_CACHED_KERNELS = 32


class Buffer(Protocol):
    """What a callback gets for an array on a GPU."""

    shape: tuple[int, ...]
    dtype: np.dtype
    __cuda_array_interface__: dict[str, Any]


class ExecutionContext(Protocol):
    stream: int


class Kernel:
    """A program's step as one launch, which advances a batch of runs on one GPU.

    Raises:
        Unfusable: If the step cannot be compiled.
    """

    def __init__(self, program: Program) -> None:
        code = generate(program, CudaTarget())
        self.program = program
        self.assembly = code.assembly()
        self._function = DeviceFunction(self.assembly)
        self._temporaries = code.step.temporaries
        self._runs_last = runs_last(code.step)
        self._constants = Constants(code.step).copies

    @property
    def spilled_bytes(self) -> int:
        """What a thread keeps outside its registers. Only a launch finds that out."""
        return self._function.local_bytes

    @property
    def launch_bytes(self) -> int:
        """What a launch needs for one run: its arrays in the kernel's layout, and the result."""
        arrays = *self.program.data, *self.program.carry
        return 2 * sum(var.nbytes for var in arrays) + sum(self._temporaries)

    def __call__(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step
    ) -> list[jax.Array]:
        """The carry after the steps start <= k < stop."""
        runs = len(carry[0])
        arrays = [*shared, *data, *carry]
        self._check_shapes(arrays, runs)
        tables = [self._laid_out(number, array) for number, array in enumerate(arrays)]
        carried = range(len(shared) + len(data), len(tables))
        temporaries = [jax.ShapeDtypeStruct((size, runs), np.uint8) for size in self._temporaries]
        launch = buffer_callback(
            functools.partial(self._launch, runs, carried.start),
            [*(jax.typeof(tables[number]) for number in carried), *temporaries],
            input_output_aliases={number: place for place, number in enumerate(carried)},
            vmap_method="sequential",
        )
        ends = jnp.stack([start, stop]).astype(jnp.int32)
        written = launch(*tables, ends, self._constant_memory(tables))
        return [
            self._runs_first(number, from_host(words, arrays[number].dtype))
            for number, words in zip(carried, written)
        ]

    def _constant_memory(self, tables: list[jax.Array]) -> jax.Array:
        """Its bytes in one array. A copy for each table would take longer than a short launch."""
        parts = [jnp.zeros(0, np.uint8)]
        for table, copy in self._constants.items():
            own = tables[table].ravel().view(np.uint8)[: copy.size]
            parts.append(jnp.pad(own, (copy.place - sum(map(len, parts)), 0)))
        return jnp.concatenate(parts)

    def _laid_out(self, table: int, array: Array) -> jax.Array:
        return as_words(jnp.moveaxis(array, 0, -1) if table in self._runs_last else array)

    def _runs_first(self, table: int, array: jax.Array) -> jax.Array:
        return jnp.moveaxis(array, -1, 0) if table in self._runs_last else array

    def _launch(
        self,
        runs: int,
        read_only: int,
        context: ExecutionContext,
        outputs: list[Buffer],
        *inputs: Buffer,
    ) -> None:
        """Advance the carry in the outputs.

        They are usually the carry's own buffers. XLA does not promise that, and under `vmap` it
        may hand over others, which must then be filled first.
        """
        *tables, ends, constants = inputs
        carry = [
            Transfer(_address(given), _address(output), _size(given))
            for given, output in zip(tables[read_only:], outputs)
            if _address(given) != _address(output)
        ]
        addresses = [_address(buffer) for buffer in (ends, *tables[:read_only], *outputs)]
        to_hold = _address(constants), _size(constants)
        self._function.launch(context.stream, runs, addresses, carry, to_hold)

    def _check_shapes(self, arrays: Arrays, runs: int) -> None:
        """Check the buffers. An access out of bounds would end JAX's use of the GPU."""
        program = self.program
        shared = [(var.shape, var.dtype) for var in program.shared]
        per_run = [((runs, *var.shape), var.dtype) for var in (*program.data, *program.carry)]
        given = [(array.shape, array.dtype) for array in arrays]
        if given != shared + per_run:
            raise AssertionError(f"The kernel takes {shared + per_run}; got {given}.")


kernel = functools.lru_cache(_CACHED_KERNELS)(Kernel)


def _size(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


def _address(buffer: Buffer) -> int:
    address, _ = buffer.__cuda_array_interface__["data"]
    if address % ALIGNMENT and 0 not in buffer.shape:
        raise DriverError(f"XLA has placed an array at no multiple of {ALIGNMENT} bytes")
    return address
