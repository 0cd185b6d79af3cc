"""How much a step asks of a CPU, and how many runs to take through it at once."""

import math
from collections import Counter
from typing import NamedTuple

from mcjax.compiler.ir import STEP, LoweredStep, Sweep
from mcjax.compiler.targets.cpu.accesses import Direction, loads
from mcjax.compiler.targets.cpu.registers import Registers
from mcjax.compiler.targets.cpu.tiling import best_tiling, operations_of

_MANY_LOADS = 48
_FEW_LOADS = 16
_LARGE_STEP = 1200  # values
_SMALL_STEP = 300
_MOST_GROUP_BYTES = 2**24


class _Cache(NamedTuple):
    size: int  # the bytes that the runs' own arrays may fill
    miss: float  # the cost of each further byte, in instructions


_CACHES = _Cache(size=24 * 1024, miss=1 / 16), _Cache(size=512 * 1024, miss=1 / 8)
_CONSTANTS_SHARE = 2  # a table that all runs read may fill the whole cache


class Workload(NamedTuple):
    """Rough counts for one step of one run, with a guess at how often its loops repeat.

    Attributes:
        size: The values to generate code for.
        operations: The run's share of the instructions that serve a whole group of runs.
        accesses: The loads and stores among those, which go lane by lane.
        swept: The instructions in its sweeps.
        missed: The wait for arrays that the caches do not hold, in instructions.
    """

    size: int
    operations: float
    accesses: float
    swept: float
    missed: float


def workload(step: LoweredStep, registers: Registers) -> Workload:
    lanes = lanes_for(step, registers)
    operations = accesses = swept = 0.0
    missed = _misses(_swept_bytes(step), 1 / lanes)
    for value, frequency in step.frequencies.items():
        if isinstance(value.attribute, Sweep):
            swept += frequency * best_tiling(value.attribute, registers).operations
            missed += frequency * _misses(_constant_bytes(value.attribute), _CONSTANTS_SHARE)
        elif value.op == "store":
            accesses += frequency * (len(value.args) - 1)
        elif value.op == "load" and value.varies:
            accesses += frequency
        else:
            sharing = min(lanes, registers.width // value.dtype.itemsize) if value.varies else lanes
            operations += frequency * operations_of(value, sharing) / sharing
    return Workload(len(step.all_values), operations, accesses, swept, missed)


def lanes_for(step: LoweredStep, registers: Registers) -> int:
    """As many runs as suit the registers, or fewer if their arrays would not stay in the cache."""
    operations = sum(step.frequencies.values())
    swept_bytes = _swept_bytes(step)
    most = _lanes_for_registers(step, registers.width // 4)
    choices = [most >> halvings for halvings in range(most.bit_length())]
    fitting = [lanes for lanes in choices if lanes * step.own_bytes <= _MOST_GROUP_BYTES] or [1]
    return min(fitting, key=lambda lanes: operations / lanes + _misses(swept_bytes, 1 / lanes))


def _misses(swept_bytes: int, share: float) -> float:
    """What one run's step waits for the part of its arrays that its share of a cache lacks."""
    return sum(max(swept_bytes - cache.size * share, 0) * cache.miss for cache in _CACHES)


def _lanes_for_registers(step: LoweredStep, vector_lanes: int) -> int:
    """Several vectors in flight hide latency, until their values outgrow the registers."""
    # Each lane keeps a row's address in a general register, and an inner loop has its turn at them.
    depths = Counter(value.depth for value in step.values if value.op == "load" and value.varies)
    loads = max(depths.values(), default=0)
    if loads > _MANY_LOADS:
        return min(vector_lanes, 8)
    if len(step.values) > _LARGE_STEP:
        return vector_lanes
    if len(step.values) > _SMALL_STEP or loads > _FEW_LOADS:
        return 2 * vector_lanes
    return 4 * vector_lanes


def _swept_bytes(step: LoweredStep) -> int:
    written: dict[int, int] = {}
    for value in step.values:
        if isinstance(value.attribute, Sweep) and value.depth == STEP:
            elements = math.prod(axis.length for axis in value.attribute.axes)
            for store in value.attribute.stores:
                table = store.address.table
                written[table] = max(written.get(table, 0), elements * store.value.dtype.itemsize)
    return sum(written.values())


def _constant_bytes(sweep: Sweep) -> int:
    """What it reads of the tables that no step writes, such as a matrix that all runs share."""
    total = 0
    for load in (each for each in loads(sweep) if not each.after):
        walked = (axis for axis in sweep.all_axes if Direction(sweep, axis).changes(load))
        total += load.dtype.itemsize * math.prod(axis.length for axis in walked)
    return total
