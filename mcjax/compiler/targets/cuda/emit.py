"""The kernel of a GPU: each thread loads one run's carry, takes the steps, and stores it.

    void kernel(int64 runs, int32 *ends, void *table, void *table, ...)

`ends` holds the first step and the one after the last. The tables are the shared arrays, the
per-run data, the carry and the temporaries. The grid may have more threads than there are runs.
The global `constants` must hold copies of some of the shared arrays.
"""

from collections import Counter
from collections.abc import Sequence

from mcjax.compiler.ir import CALL, GROUP, INDEX, STEP, Address, LoweredStep, Value
from mcjax.compiler.targets.cuda.constants import MOST_HELD_BYTES, Constants
from mcjax.compiler.targets.cuda.layout import ALIGNMENT, Memory
from mcjax.compiler.targets.cuda.thread import Thread
from mcjax.compiler.targets.instructions import COUNT, Name, Typed, Writer, type_of
from mcjax.compiler.targets.vectors import NO_NUMBER

BLOCK_THREADS = 64  # few, so that some thousand runs still reach most multiprocessors


def emit(step: LoweredStep) -> str:
    """The LLVM module of the kernel."""
    out = Writer(is_aligned=True)
    tables = [f"%table{number}" for number in range(len(step.row_bytes) + len(step.temporaries))]
    run = _thread_number(out)
    has_run = out.assign(f"icmp ult i64 {run}, %runs")
    constants = Constants(step)

    def advance() -> list[Name]:
        return _advance(out, step, Memory(out, step, tables, run, "%runs"), constants)

    out.branch(has_run, [], advance)
    parameters = [
        "i64 %runs",
        "ptr noalias readonly %ends",
        *(f"ptr noalias readonly align {ALIGNMENT} {table}" for table in tables[: step.tables]),
        *(f"ptr noalias align {ALIGNMENT} {table}" for table in tables[step.tables :]),
    ]
    limit = f'"nvvm.maxntid"="{BLOCK_THREADS}"'
    return "\n".join(
        [
            constants.definition,
            *sorted(out.declarations),
            f"define ptx_kernel void @kernel({', '.join(parameters)}) {limit} {{",
            "entry:",
            *out.lines,
            "ret void",
            "}",
        ]
    )


def _thread_number(out: Writer) -> Name:
    def register(name: str) -> Name:
        return out.convert(out.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32"), INDEX, COUNT)

    first_of_block = out.assign(f"mul i64 {register('ctaid')}, {register('ntid')}")
    return out.assign(f"add i64 {first_of_block}, {register('tid')}")


def _advance(out: Writer, step: LoweredStep, memory: Memory, constants: Constants) -> list[Name]:
    """Take one run through all the steps."""
    start, stop = (out.load(INDEX, out.offset(INDEX, "%ends", end)) for end in (0, 1))
    thread = Thread(out, memory, constants, _uses(step))
    thread.define(step.row, "0")
    thread.define(step.slot, "0")
    thread.define(step.first_k, out.convert(start, INDEX, step.first_k.dtype))
    thread.compute_at(CALL, step.values)
    thread.compute_at(GROUP, step.values)
    reloaded = _too_many_to_hold(step, constants)

    def take_step(k: Name, carry: Sequence[Name]) -> list[Name]:
        # If LLVM saw k as the counter, it would keep a counter for each sum of the hash too.
        hidden = out.assign(f'call i32 asm "", "=r,0"(i32 {k})')
        thread.define(step.k, out.convert(hidden, INDEX, step.k.dtype))
        thread.define(step.memory, NO_NUMBER)
        for value, name in zip(step.inputs, carry):
            thread.define(value, name)
        for value in step.values:
            if value in reloaded:
                thread.load(value)
            else:
                thread.compute_at(STEP, [value])
        return [thread.name(value) for value in step.outputs]

    pointers = {
        value: memory.pointer(Address(step.tables + number, offset), "0", value.dtype)
        for number, array in enumerate(step.carry)
        for offset, value in enumerate(array)
    }
    first = [Typed(type_of(each.dtype), out.load(each.dtype, at)) for each, at in pointers.items()]
    last = out.for_loop(start, stop, 1, take_step, first, dtype=INDEX)
    for (value, pointer), name in zip(pointers.items(), last):
        out.store(value.dtype, pointer, name)
    return []


def _uses(step: LoweredStep) -> Counter[Value]:
    uses = Counter(step.outputs)
    uses.update(value for sweep in step.sweeps for value in sweep.results)
    uses.update(operand for value in step.all_values for operand in value.operands)
    return uses


def _too_many_to_hold(step: LoweredStep, constants: Constants) -> set[Value]:
    """The unchanging loads to repeat at each step, since the cache holds them more cheaply."""
    loads = {value for value in step.values if value.op == "load" and value.depth < STEP}
    loads = {load for load in loads if load not in constants}
    return loads if sum(load.dtype.itemsize for load in loads) > MOST_HELD_BYTES else set()
