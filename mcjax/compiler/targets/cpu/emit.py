"""The loops of a CPU kernel: for each group of lanes, load the carry, take the steps, store it.

    void kernel(void **buffers, int64 runs, int64 start, int64 stop)

The buffers are the shared tables, the per-run data as (runs, size), the carry, and the temporaries
as (lanes, size). An array of the carry is (runs, stride) if it stays in memory, and otherwise
(size, runs). `runs` is a multiple of the number of lanes.
"""

from collections.abc import Sequence

from mcjax.compiler.ir import CALL, GROUP, INDEX, STEP, LoweredStep, Value, schedule
from mcjax.compiler.targets.cpu.registers import Registers
from mcjax.compiler.targets.cpu.runs import RunVectors
from mcjax.compiler.targets.instructions import COUNT, SCALAR, Name, Typed, Writer, stored, type_of
from mcjax.compiler.targets.vectors import NO_NUMBER

_PARAMETERS = "ptr %buffers, i64 %runs, i64 %start, i64 %stop"
_SCRATCH_BYTES = 8192  # for the draws of a block of steps: well within the first-level cache
_LONGEST_BLOCK = 64

# XLA flushes subnormal numbers to zero, and they would slow every operation that meets one.
# So each architecture's kernel sets the bits that flush them, and restores them on its return.
_FLUSHING = {
    "x86_64": """
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %old = load i32, ptr %slot
  %new = or i32 %old, 32832
  store i32 %new, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  {call}
  store i32 %old, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)""",
    "aarch64": """
  %old = call i64 @llvm.aarch64.get.fpcr()
  %new = or i64 %old, 16777216
  call void @llvm.aarch64.set.fpcr(i64 %new)
  {call}
  call void @llvm.aarch64.set.fpcr(i64 %old)""",
}
ARCHITECTURES = frozenset(_FLUSHING)


def emit(
    step: LoweredStep, lanes: int, registers: Registers, architecture: str, *, on_windows: bool
) -> str:
    """The LLVM module of the kernel that takes `lanes` runs at a time."""
    out = Writer()
    _Loops(out, step, lanes, registers).write()
    flushing_call = _FLUSHING[architecture].format(call=f"call void @steps({_PARAMETERS})")
    # A large frame must touch each page of the stack. On Windows LLVM calls the system's __chkstk
    # for that unasked, and would take "inline-asm" for the name of another such function.
    probes = "" if on_windows else '"probe-stack"="inline-asm"'
    return "\n".join(
        [
            *sorted(out.declarations),
            f"define internal void @steps({_PARAMETERS}) noinline {probes} {{",
            "entry:",
            *out.reservations,
            *out.lines,
            "ret void",
            "}",
            f"define void @kernel({_PARAMETERS}) {{{flushing_call}",
            "  ret void",
            "}",
        ]
    )


class _Loops:
    """Writes the nest of loops: over groups of runs, over blocks of steps, and within a block."""

    def __init__(self, out: Writer, step: LoweredStep, lanes: int, registers: Registers) -> None:
        self.out = out
        self.step = step
        self.lanes = lanes
        self.block_length = _block_length(step, lanes)
        self.scratch = {value: self._reserve(value) for value in step.ahead}
        buffers = self._buffers(step.tables + len(step.carry) + len(step.temporaries))
        self.carry_buffers = buffers[step.tables :]
        self.values = RunVectors(out, step, lanes, buffers, registers)

    def write(self) -> None:
        first_k = self.out.convert("%start", COUNT, self.step.first_k.dtype)
        self.values.define(self.step.first_k, first_k)
        self.values.compute_at(CALL, self.step.values)
        self.out.for_loop("0", "%runs", self.lanes, self._group)

    def _buffers(self, count: int) -> list[Name]:
        slots = [self.out.assign(f"getelementptr ptr, ptr %buffers, i64 {i}") for i in range(count)]
        return [self.out.assign(f"load ptr, ptr {slot}") for slot in slots]

    def _width(self, value: Value) -> int:
        return self.lanes if value.varies else SCALAR

    def _reserve(self, value: Value) -> Name:
        """Room on the stack for what the value is at each step of a block."""
        value_type = type_of(stored(value.dtype), self._width(value))
        return self.out.reserve(value_type, self.block_length)

    def _scratch_slot(self, value: Value, position: Name) -> Name:
        return self.out.offset(value.dtype, self.scratch[value], position, self._width(value))

    def _typed_carry(self, names: Sequence[Name]) -> list[Typed]:
        types = [type_of(value.dtype, self.lanes) for value in self.step.inputs]
        return list(map(Typed, types, names))

    def _group(self, first_run: Name, _: Sequence[Name]) -> list[Name]:
        """Take one group of runs through all the steps."""
        first_row = self.out.convert(first_run, COUNT, INDEX)
        self.values.define(self.step.row, self.out.ramp(first_row, self.lanes))
        self.values.define(self.step.slot, self.out.ramp("0", self.lanes))
        self.values.compute_at(GROUP, self.step.values)
        pointers = self._carry_pointers(first_run)
        dtypes = [value.dtype for value in self.step.inputs]
        loaded = [self.out.load(dtype, at, self.lanes) for dtype, at in zip(dtypes, pointers)]
        first = self._typed_carry(loaded)
        last = self.out.for_loop("%start", "%stop", self.block_length, self._block, first)
        for dtype, pointer, name in zip(dtypes, pointers, last):
            self.out.store(dtype, pointer, name, self.lanes)
        return []

    def _carry_pointers(self, first_run: Name) -> list[Name]:
        """Where the group's vector of each scalar of the carry lies."""
        pointers = []
        for buffer, array in zip(self.carry_buffers, self.step.carry):
            for index, value in enumerate(array):
                line_start = self.out.assign(f"mul i64 %runs, {index}")
                offset = self.out.assign(f"add i64 {first_run}, {line_start}")
                pointers.append(self.out.offset(value.dtype, buffer, offset))
        return pointers

    def _block(self, first_k: Name, carry: Sequence[Name]) -> list[Name]:
        """Take some steps, in two loops: first all their draws, then the recursion.

        Apart, each loop is short enough for the processor to overlap its iterations.
        """
        remaining = Typed("i64", self.out.assign(f"sub i64 %stop, {first_k}"))
        longest = Typed("i64", str(self.block_length))
        length = self.out.call("llvm.smin.i64", "i64", remaining, longest)

        def draw(position: Name) -> None:
            self._draw(self.out.assign(f"add i64 {first_k}, {position}"), position)

        self.out.repeat(length, draw)
        return self.out.for_loop("0", length, 1, self._advance, self._typed_carry(carry))

    def _draw(self, k: Name, position: Name) -> None:
        """Compute what step k needs that does not depend on the carry, and put it aside."""
        self.values.define(self.step.k, self.out.convert(k, COUNT, self.step.k.dtype))
        self.values.compute_at(STEP, schedule(self.step.ahead))
        for value in self.step.ahead:
            slot = self._scratch_slot(value, position)
            self.out.store(value.dtype, slot, self.values.name(value), self._width(value))

    def _advance(self, position: Name, carry: Sequence[Name]) -> list[Name]:
        """Compute the next carry, from this one and from what `_draw` put aside."""
        for value, name in zip(self.step.inputs, carry):
            self.values.define(value, name)
        self.values.define(self.step.memory, NO_NUMBER)
        for value in schedule(self.step.results, known=self.scratch):
            if value in self.scratch:
                slot = self._scratch_slot(value, position)
                self.values.define(value, self.out.load(value.dtype, slot, self._width(value)))
            else:
                self.values.compute_at(STEP, [value])
        return [self.values.vector(value) for value in self.step.outputs]


def _block_length(step: LoweredStep, lanes: int) -> int:
    """As many steps as have room for their draws."""
    step_bytes = sum(value.dtype.itemsize * (lanes if value.varies else 1) for value in step.ahead)
    fitting = _SCRATCH_BYTES // max(step_bytes, 1)
    return min(max(fitting, 1), _LONGEST_BLOCK)
