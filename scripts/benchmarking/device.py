"""The device that is timed, and how many runs it can hold."""

import os
import sys
from typing import NamedTuple

import jax
from workloads import WORKLOADS

from benchmarking.implementations import jax_function

# Under jit mcjax holds all runs at once too, with a copy for the result and compensated sums.
HEADROOM = 4
SIZING_STEPS = 20


class Device(NamedTuple):
    platform: str
    kind: str
    memory_bytes: int


def select(platform: str, precision: str) -> None:
    """Compute in this precision on one device, so that mcjax gets no more GPUs than its peer."""
    jax.config.update("jax_default_device", jax.local_devices(backend=platform)[0])
    jax.config.update("jax_enable_x64", precision == "float64")


def describe(platform: str | None) -> Device:
    """The first device of this platform, or of JAX's choice."""
    try:
        device = jax.local_devices(backend=platform)[0]
    except RuntimeError as error:
        sys.exit(f"JAX finds no such device. Install JAX for it, or leave --device out. {error}")
    host_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    statistics = device.memory_stats() or {}  # the CPU keeps none
    return Device(device.platform, device.device_kind, statistics.get("bytes_limit", host_bytes))


def most_runs(name: str, precision: str, device: Device) -> int:
    """The runs of a workload that fit, from the memory that XLA plans for idiomatic JAX."""
    select(device.platform, precision)
    workload = WORKLOADS[name]()
    keys = jax.random.split(jax.random.key(0), workload.runs)
    plan = jax_function(workload, SIZING_STEPS).lower(keys).compile().memory_analysis()
    planned_bytes = (
        plan.argument_size_in_bytes + plan.temp_size_in_bytes + plan.output_size_in_bytes
    )
    return workload.runs * device.memory_bytes // (HEADROOM * planned_bytes)
