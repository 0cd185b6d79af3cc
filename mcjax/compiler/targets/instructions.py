"""Writing LLVM IR as text: single operations and loops, on scalars or on vectors of lanes.

Nothing here depends on the processor.
"""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from mcjax.compiler.ir import BOOL, INDEX, Value

Name: TypeAlias = str  # an operand in LLVM IR: a register, such as "%v7", or a literal

SCALAR = 0  # in place of a number of lanes: no vector at all
COUNT = np.dtype(np.int64)  # the type in which loops count

# By operation and by NumPy's kind of type. Products may fuse with sums. Nothing may be
# reassociated: that would undo compensated sums.
_ARITHMETIC = {
    "add": {"f": "fadd contract", "i": "add", "u": "add"},
    "sub": {"f": "fsub contract", "i": "sub", "u": "sub"},
    "mul": {"f": "fmul contract", "i": "mul", "u": "mul"},
    "div": {"f": "fdiv", "i": "sdiv", "u": "udiv"},
    "rem": {"i": "srem", "u": "urem"},
    "eq": {"f": "fcmp oeq", "i": "icmp eq", "u": "icmp eq"},
    "ne": {"f": "fcmp une", "i": "icmp ne", "u": "icmp ne"},
    "lt": {"f": "fcmp olt", "i": "icmp slt", "u": "icmp ult"},
    "le": {"f": "fcmp ole", "i": "icmp sle", "u": "icmp ule"},
    **{op: {"i": op, "u": op} for op in ("and", "or", "xor", "shl", "lshr", "ashr")},
}


class Typed(NamedTuple):
    """An operand with its LLVM type."""

    type: str
    name: Name


def type_of(dtype: np.dtype, lanes: int = SCALAR) -> str:
    """The LLVM type of so many lanes."""
    if lanes != SCALAR:
        return f"<{lanes} x {type_of(dtype)}>"
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def stored(dtype: np.dtype) -> np.dtype:
    """The type that a value has in memory."""
    return np.dtype(np.uint8) if dtype == BOOL else dtype


def literal(number: np.generic, lanes: int = SCALAR) -> Name:
    if lanes != SCALAR:
        return f"splat ({type_of(number.dtype)} {literal(number)})"
    if number.dtype.kind == "f":
        return f"0x{struct.pack('>d', number).hex()}"  # LLVM spells both precisions as a double
    return str(int(number))


class Writer:
    """The body of one function, and the declarations that it needs.

    Each method appends instructions, and returns the name of their result.

    Args:
        is_aligned: Whether every address is a multiple of the size of what lies there.
    """

    def __init__(self, *, is_aligned: bool = False) -> None:
        self._alignment = "" if is_aligned else ", align 1"
        self.reservations: list[str] = []  # these open the function, so that no loop repeats them
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._label = "entry"  # of the basic block that is being written
        self._numbers = itertools.count()
        self._recent: dict[str, Name] = {}  # the instructions since the last label or store
        self._may_repeat = True

    def assign(self, instruction: str) -> Name:
        if self._may_repeat or instruction not in self._recent:
            self._recent[instruction] = name = f"%{self._fresh()}"
            self.lines.append(f"{name} = {instruction}")
        return self._recent[instruction]

    @contextlib.contextmanager
    def without_repeats(self) -> Iterator[None]:
        """Within it, an instruction whose result is still at hand is not written again."""
        self._may_repeat = False
        yield
        self._may_repeat = True

    def call(self, function: str, result_type: str, *arguments: Typed) -> Name:
        types = ", ".join(argument.type for argument in arguments)
        operands = ", ".join(f"{argument.type} {argument.name}" for argument in arguments)
        self.declarations.add(f"declare {result_type} @{function}({types})")
        return self.assign(f"call {result_type} @{function}({operands})")

    # Loops

    def while_loop(
        self,
        first: Sequence[Typed],
        goes_on: Callable[[Sequence[Name]], Name],
        body: Callable[[Sequence[Name]], Sequence[Name]],
    ) -> list[Name]:
        """A loop whose `body` maps the carried names to the next. Returns the names after it."""
        before = self._label
        head, inside, after = (self._fresh() for _ in range(3))
        carried = [f"%{self._fresh()}" for _ in first]
        self.lines.append(f"br label %{head}")
        self._start_block(head)
        top_of_head = len(self.lines)
        self.lines.append(f"br i1 {goes_on(carried)}, label %{inside}, label %{after}")
        self._start_block(inside)
        following = body(carried)
        self._insert_phis(top_of_head, carried, first, before, following)
        self.lines.append(f"br label %{head}")
        self._start_block(after)
        return carried

    def branch(
        self, condition: Name, otherwise: Sequence[Typed], body: Callable[[], Sequence[Name]]
    ) -> list[Name]:
        """The names that `body` returns if the condition holds, or else `otherwise`."""
        before = self._label
        inside = self._fresh()
        after = self._fresh()
        self.lines.append(f"br i1 {condition}, label %{inside}, label %{after}")
        self._start_block(inside)
        results = body()
        last_inside = self._label
        self.lines.append(f"br label %{after}")
        self._start_block(after)
        return [
            self.assign(f"phi {old.type} [{old.name}, %{before}], [{new}, %{last_inside}]")
            for old, new in zip(otherwise, results, strict=True)
        ]

    def for_loop(
        self,
        start: Name,
        stop: Name,
        stride: int,
        body: Callable[[Name, Sequence[Name]], Sequence[Name]],
        first: Sequence[Typed] = (),
        *,
        dtype: np.dtype = COUNT,
    ) -> list[Name]:
        """A loop that counts in `dtype`. `body` is given the count and the carried names."""
        counter = type_of(dtype)

        def goes_on(names: Sequence[Name]) -> Name:
            count, *_ = names
            return self.assign(f"icmp slt {counter} {count}, {stop}")

        def counting_body(names: Sequence[Name]) -> list[Name]:
            count, *carried = names
            return [self.assign(f"add {counter} {count}, {stride}"), *body(count, carried)]

        _, *last = self.while_loop([Typed(counter, start), *first], goes_on, counting_body)
        return last

    def fixed_loop(
        self,
        stop: int,
        stride: int,
        body: Callable[[Name, Sequence[Name]], Sequence[Name]],
        first: Sequence[Typed] = (),
    ) -> Sequence[Name]:
        """`for_loop` from 0 to a known multiple of the stride, which needs no test on entry."""
        if stop <= stride:
            names = [typed.name for typed in first]
            return body("0", names) if stop else names
        before = self._label
        inside = self._fresh()
        after = self._fresh()
        count, *carried = phis = [f"%{self._fresh()}" for _ in range(1 + len(first))]
        self.lines.append(f"br label %{inside}")
        self._start_block(inside)
        top = len(self.lines)
        last = body(count, carried)
        next_count = self.assign(f"add nuw nsw i64 {count}, {stride}")
        goes_on = self.assign(f"icmp ne i64 {next_count}, {stop}")
        self.lines.append(f"br i1 {goes_on}, label %{inside}, label %{after}")
        self._insert_phis(top, phis, [Typed("i64", "0"), *first], before, [next_count, *last])
        self._start_block(after)
        return last

    def repeat(self, times: Name, body: Callable[[Name], None]) -> None:
        """A loop that counts from 0 and carries nothing."""

        def carrying_nothing(count: Name, _: Sequence[Name]) -> list[Name]:
            body(count)
            return []

        self.for_loop("0", times, 1, carrying_nothing)

    def _insert_phis(
        self,
        line: int,
        names: Sequence[Name],
        first: Sequence[Typed],
        entry: str,
        following: Sequence[Name],
    ) -> None:
        """Only at the end of a loop is it known what comes round it, and from which block."""
        self.lines[line:line] = [
            f"{name} = phi {old.type} [{old.name}, %{entry}], [{new}, %{self._label}]"
            for name, old, new in zip(names, first, following, strict=True)
        ]

    def _fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def _start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._label = label
        self._recent.clear()

    # Vectors

    def shuffle(self, vector_type: str, left: Name, right: Name, picks: Sequence[int]) -> Name:
        """The vector of the picked elements of `left` followed by `right`."""
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        operands = f"{vector_type} {left}, {vector_type} {right}"
        return self.assign(f"shufflevector {operands}, <{len(picks)} x i32> <{mask}>")

    def splat(self, dtype: np.dtype, scalar: Name, lanes: int) -> Name:
        """The vector that has one scalar in every lane."""
        single = self.vector(dtype, [scalar])
        return self.shuffle(type_of(dtype, 1), single, "poison", [0] * lanes)

    def ramp(self, first: Name, lanes: int) -> Name:
        """The vector of the indices first, first + 1, ..."""
        firsts = self.splat(INDEX, first, lanes)
        lane_numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
        return self.assign(f"add {type_of(INDEX, lanes)} {firsts}, <{lane_numbers}>")

    def vector(self, dtype: np.dtype, scalars: Sequence[Name]) -> Name:
        vector_type = type_of(dtype, len(scalars))
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            element = f"{type_of(dtype)} {scalar}"
            vector = self.assign(f"insertelement {vector_type} {vector}, {element}, i32 {lane}")
        return vector

    def scalars(self, dtype: np.dtype, vector: Name, lanes: int) -> list[Name]:
        operand = f"{type_of(dtype, lanes)} {vector}"
        return [self.assign(f"extractelement {operand}, i32 {lane}") for lane in range(lanes)]

    # Memory

    def reserve(self, item_type: str, items: int = 1) -> Name:
        """The address of new room on the stack."""
        name = f"%{self._fresh()}"
        self.reservations.append(f"{name} = alloca {item_type}, i32 {items}, align 64")
        return name

    def offset(
        self, dtype: np.dtype, pointer: Name, index: Name | int, lanes: int = SCALAR
    ) -> Name:
        """The address of an element in an array of scalars or of vectors."""
        element_type = type_of(stored(dtype), lanes)
        return self.assign(f"getelementptr {element_type}, ptr {pointer}, i64 {index}")

    def load(
        self, dtype: np.dtype, pointer: Name, lanes: int = SCALAR, *, alignment: int = 0
    ) -> Name:
        """`alignment` is a number of bytes of which the address is known to be a multiple."""
        stored_type = type_of(stored(dtype), lanes)
        aligned = f", align {alignment}" if alignment else self._alignment
        loaded = self.assign(f"load {stored_type}, ptr {pointer}{aligned}")
        return self.convert(loaded, stored(dtype), dtype, lanes)

    def store(self, dtype: np.dtype, pointer: Name, name: Name, lanes: int = SCALAR) -> None:
        name = self.convert(name, dtype, stored(dtype), lanes)
        stored_type = type_of(stored(dtype), lanes)
        self._write(f"store {stored_type} {name}, ptr {pointer}{self._alignment}")

    def load_first(
        self, dtype: np.dtype, pointer: Name, count: int, lanes: int, with_mask: bool
    ) -> Name:
        """A vector whose first `count` lanes are loaded, and whose others are 0."""
        if count == lanes:
            return self.load(dtype, pointer, lanes)
        if not with_mask:
            picks = [min(lane, count) for lane in range(lanes)]
            short = self.load(dtype, pointer, count)
            return self.shuffle(type_of(dtype, count), short, "zeroinitializer", picks)
        vector_type = type_of(stored(dtype), lanes)
        name = f"llvm.masked.load.{_suffix(stored(dtype), lanes)}.p0"
        zeros = Typed(vector_type, "zeroinitializer")
        loaded = self.call(
            name, vector_type, Typed("ptr", pointer), _first_lanes(count, lanes), zeros
        )
        return self.convert(loaded, stored(dtype), dtype, lanes)

    def store_first(
        self, dtype: np.dtype, pointer: Name, name: Name, count: int, lanes: int
    ) -> None:
        """Store the first `count` lanes, in pieces: a masked store would stall the next load."""
        if count < lanes:
            name = self.shuffle(type_of(dtype, lanes), name, "poison", range(count))
        self.store(dtype, pointer, name, count)

    def prefetch(self, pointer: Name) -> None:
        """Ask for a cache line that will be read soon. No address can make this fail."""
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 3, i32 1)")

    def _write(self, instruction: str) -> None:
        self.lines.append(instruction)
        self._recent.clear()

    # Arithmetic

    def convert(self, operand: Name, old: np.dtype, new: np.dtype, lanes: int = SCALAR) -> Name:
        old_type = type_of(old, lanes)
        new_type = type_of(new, lanes)
        if old_type == new_type:
            return operand
        if new == BOOL:
            return self.assign(f"icmp ne {old_type} {operand}, zeroinitializer")
        return self.assign(f"{_conversion(old, new)} {old_type} {operand} to {new_type}")

    def operation(self, value: Value, operands: Sequence[Name], lanes: int) -> Name:
        """Compute a value that is neither a load nor the result of a loop."""
        source = value.args[0].dtype
        source_type = type_of(source, lanes)
        result_type = type_of(value.dtype, lanes)
        match value.op, operands:
            case op, [left, right] if op in _ARITHMETIC:
                instruction = _ARITHMETIC[op][stored(source).kind]
                return self.assign(f"{instruction} {source_type} {left}, {right}")
            case "neg", [operand] if value.is_float:
                return self.assign(f"fneg {source_type} {operand}")
            case "neg", [operand]:
                return self.assign(f"sub {source_type} zeroinitializer, {operand}")
            case "select", [condition, if_true, if_false]:
                choices = f"{result_type} {if_true}, {result_type} {if_false}"
                return self.assign(f"select {source_type} {condition}, {choices}")
            case "convert", [operand]:
                return self.convert(operand, source, value.dtype, lanes)
            case "bitcast", [operand]:
                return self.assign(f"bitcast {source_type} {operand} to {result_type}")
            case "pack", words:
                low, high = (self.convert(word, source, value.dtype, lanes) for word in words)
                high = self.assign(f"shl {result_type} {high}, {literal(np.uint64(32), lanes)}")
                return self.assign(f"or {result_type} {high}, {low}")
            case "libm", _:
                return self._library_call(value, operands, lanes)
        return self._intrinsic(value, operands, lanes)

    def _library_call(self, value: Value, operands: Sequence[Name], lanes: int) -> Name:
        scalar_type = type_of(value.dtype)

        def call(scalars: Sequence[Name]) -> Name:
            arguments = [Typed(scalar_type, scalar) for scalar in scalars]
            return self.call(value.function, scalar_type, *arguments)

        if lanes == SCALAR:
            return call(operands)
        by_operand = [self.scalars(value.dtype, operand, lanes) for operand in operands]
        return self.vector(value.dtype, [call(lane) for lane in zip(*by_operand)])

    def _intrinsic(self, value: Value, operands: Sequence[Name], lanes: int) -> Name:
        name = "fabs" if value.op == "abs" else value.op
        value_type = type_of(value.dtype, lanes)
        arguments = [Typed(value_type, operand) for operand in operands]
        if value.op == "ctlz":
            arguments.append(Typed("i1", "false"))  # the count is defined for 0 too
        return self.call(f"llvm.{name}.{_suffix(value.dtype, lanes)}", value_type, *arguments)


def _suffix(dtype: np.dtype, lanes: int) -> str:
    """A type, as the name of an intrinsic spells it."""
    vector = "" if lanes == SCALAR else f"v{lanes}"
    return f"{vector}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _first_lanes(count: int, lanes: int) -> Typed:
    """The mask that is true in the first `count` lanes."""
    mask = ", ".join(f"i1 {int(lane < count)}" for lane in range(lanes))
    return Typed(type_of(BOOL, lanes), f"<{mask}>")


def _conversion(old: np.dtype, new: np.dtype) -> str:
    """The instruction that converts between two different types."""
    widens = old == BOOL or new.itemsize > old.itemsize
    is_signed = old.kind == "i"
    if old.kind == new.kind == "f":
        return "fpext" if widens else "fptrunc"
    if old.kind == "f":
        return "fptosi" if new.kind == "i" else "fptoui"
    if new.kind == "f":
        return "sitofp" if is_signed else "uitofp"
    if widens:
        return "sext" if is_signed else "zext"
    return "trunc"
