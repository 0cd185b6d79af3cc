"""How the runs are spread over cores or devices."""

import math
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from mcjax._util import checks
from mcjax.compiler import Block, Program, Var

Precision = Literal["float32", "float64"]

_CPU_BATCH_BYTES = 2**26
_CPU_BATCH_RUNS = 2**14
_DEVICE_MEMORY_SHARE = 0.9  # of what is free
_UNKNOWN_DEVICE_BYTES = 2**30
_DEVICE_BATCH_RUNS = 2**21
# Batched LAPACK calls wait on XLA's own threads, and as many at once as it has would deadlock.
_LAPACK = {
    "cholesky",
    "custom_linear_solve",
    "eig",
    "eigh",
    "geqrf",
    "geqp3",
    "hessenberg",
    "householder_product",
    "lu",
    "qr",
    "schur",
    "svd",
    "triangular_solve",
    "tridiagonal",
    "tridiagonal_solve",
}


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def devices() -> list[Any]:
    """This process's devices, or the one that `jax.default_device` selects."""
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def on_cpu() -> bool:
    return devices()[0].platform == "cpu"


def widest_precision() -> Precision:
    """That of the device: a TPU has no float64."""
    return "float32" if devices()[0].platform == "tpu" else "float64"


def on_cuda() -> bool:
    """JAX calls AMD's GPUs "gpu" too."""
    device = devices()[0]
    return device.platform == "gpu" and "cuda" in device.client.platform_version.lower()


@dataclass(frozen=True)
class Placement:
    """Batches of `width` runs, `workers` of them at a time."""

    width: int
    workers: int
    is_tiled: bool  # whether a batch is taken in tiles that fit a core's cache
    over_runs: Sharding  # of per-run arrays
    everywhere: Sharding  # of shared ones


def on_threads(program: Program, runs: int, threads: int) -> Placement:
    """Each thread takes batches of its own."""
    blocks = program.begin, program.step, program.observe
    if any(equation.name in _LAPACK for block in blocks for equation in block.walk()):
        threads = 1
    if threads > 1:
        busy = max(footprint(program, block) for block in blocks)
        threads = int(np.clip(checks.memory_bytes() / busy, 1, threads))
    widest = int(np.clip(_CPU_BATCH_BYTES // _held_bytes(program), 1, _CPU_BATCH_RUNS))
    batches = threads * math.ceil(runs / widest / threads)
    device = SingleDeviceSharding(devices()[0])
    return Placement(math.ceil(runs / batches), threads, True, device, device)


def on_devices(program: Program, runs: int, step_bytes: int) -> Placement:
    """One batch at a time, sharded over all devices, and as wide as their free memory allows.

    Args:
        step_bytes: What one run needs during its steps, beside its data and its carry.
    """
    available = devices()
    around_steps = max(footprint(program, program.begin), footprint(program, program.observe))
    busy = _held_bytes(program) + max(step_bytes, 1.5 * around_steps)
    widest = int(np.clip(_DEVICE_MEMORY_SHARE * free_bytes() / busy, 1, _DEVICE_BATCH_RUNS))
    shards = len(available) * math.ceil(runs / widest / len(available))
    mesh = Mesh(np.array(available), ("runs",))
    return Placement(
        width=len(available) * math.ceil(runs / shards),
        workers=1,
        is_tiled=False,
        over_runs=NamedSharding(mesh, PartitionSpec("runs")),
        everywhere=NamedSharding(mesh, PartitionSpec()),
    )


def free_bytes() -> int:
    """The memory that JAX can still allocate on the fullest of the devices."""

    def on(device: Any) -> int:
        statistics = device.memory_stats() or {}  # a CPU keeps none
        limit = statistics.get("bytes_limit", _UNKNOWN_DEVICE_BYTES)
        return limit - statistics.get("bytes_in_use", 0)

    return min(map(on, devices()))


def footprint(program: Program, block: Block, untouched: Container[Var] = ()) -> int:
    """Roughly the bytes that one run keeps busy in a block, which hardly uses the `untouched`."""

    def sizes(variables: Sequence[Var]) -> list[int]:
        return [var.nbytes for var in variables if var not in untouched]

    shared = set(program.shared)
    largest = 0
    for equation in block.walk():
        if equation.reads <= shared:
            shared.update(equation.outputs)
        else:
            largest = max([largest, *sizes(equation.outputs)])
    return 2 * (largest + sum(sizes(program.carry)))


def _held_bytes(program: Program) -> int:
    return sum(var.nbytes for var in (*program.data, *program.carry))
