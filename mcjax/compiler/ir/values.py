"""Scalar values in static single-assignment form, and the builder that makes them.

The builder folds constants, shares equal values, and places each value in the outermost loop that
knows its inputs. That is safe because every operation is defined for all inputs.

Writes to memory are ordered by the same graph. Each is a value too, a *state of memory*, which
holds no number. A load comes after the state that it reads, and the next state after that load.
"""

import contextlib
import itertools
import operator
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.staging.graph import Var

MOST_VALUES = 30_000  # LLVM takes about 10 s for a program of this size

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int32)
KEY = np.dtype(np.uint64)  # a Threefry key is one scalar, laid out as its two words are in memory

# The depths of the kernel's own loops. A user's loops are deeper.
CALL = 0  # computed once for each call of the kernel
GROUP = 1  # once for each group of runs
STEP = 2  # at each step

_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_FOLDS: dict[str, Callable[..., np.generic]] = {
    **_COMPARISONS,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMMUTATIVE = {"add", "mul", "and", "or", "xor"}
_ZERO_IS_NEUTRAL = {"add", "sub", "or", "xor", "shl", "lshr", "ashr"}
_ONE_IS_NEUTRAL = {"mul", "div"}

Number: TypeAlias = float | np.generic
ValueLike: TypeAlias = "Value | Number"


class Address(NamedTuple):
    """Where a load reads: `offset` elements past its argument, in one of the step's tables."""

    table: int
    offset: int


class LoopResult(NamedTuple):
    """The last value of one of a loop's carried values."""

    loop: "Loop"
    position: int


class Write:
    """What a state of memory has changed. The kinds are in `ir.memory`."""


# What an operation needs beside its arguments. Read it through the properties of `Value`.
Attribute: TypeAlias = np.generic | Address | LoopResult | Write | str | int | None


def _binary(op: str, *, swapped: bool = False) -> Callable[["Value", ValueLike], "Value"]:
    def method(self: "Value", other: ValueLike) -> "Value":
        other = self.like(other)
        return other.apply(op, self) if swapped else self.apply(op, other)

    return method


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """One scalar of one run.

    Its operators build further values. `==` is identity, so compare with `eq` and `ne`.

    Attributes:
        op: The operation. Most are named as LLVM's instructions and intrinsics are.
        after: Values that must be computed before it, although it does not use them.
        depth: The loop in which it is computed: `CALL`, `GROUP`, `STEP` or deeper.
        varies: Whether it may differ from lane to lane.
        cause: An output of the equation for which it was first built. Equal programs have equal
            variables, so this holds for all that share a lowering, which a source line would not.
    """

    builder: "Builder"
    op: str
    args: tuple["Value", ...]
    after: tuple["Value", ...]
    dtype: np.dtype
    attribute: Attribute
    depth: int
    varies: bool
    cause: Var | None

    __array_ufunc__ = None  # so that `np.uint32(1) + value` comes to `__radd__`
    __add__ = _binary("add")
    __radd__ = _binary("add", swapped=True)
    __sub__ = _binary("sub")
    __rsub__ = _binary("sub", swapped=True)
    __mul__ = _binary("mul")
    __rmul__ = _binary("mul", swapped=True)
    __truediv__ = _binary("div")
    __rtruediv__ = _binary("div", swapped=True)
    __and__ = _binary("and")
    __or__ = _binary("or")
    __xor__ = _binary("xor")
    __lshift__ = _binary("shl")  # both shifts must be by less than the width
    __rshift__ = _binary("lshr")
    __lt__ = _binary("lt")
    __gt__ = _binary("lt", swapped=True)
    __le__ = _binary("le")
    __ge__ = _binary("le", swapped=True)
    eq = _binary("eq")
    ne = _binary("ne")

    def __neg__(self) -> "Value":
        return self.apply("neg")

    def __invert__(self) -> "Value":
        return self ^ ~self.dtype.type(0)

    def __abs__(self) -> "Value":
        return self.apply("abs") if self.is_float else (self < 0).select(-self, self)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def number(self) -> np.generic:
        """The number that a "constant" stands for."""
        assert isinstance(self.attribute, np.generic)
        return self.attribute

    @property
    def address(self) -> Address:
        """Where a "load" reads."""
        assert isinstance(self.attribute, Address)
        return self.attribute

    @property
    def function(self) -> str:
        """The C name of the function that a "libm" calls, such as "sinf"."""
        assert isinstance(self.attribute, str)
        return self.attribute

    @property
    def result_of(self) -> LoopResult:
        """The loop that a "result" comes from."""
        assert isinstance(self.attribute, LoopResult)
        return self.attribute

    @property
    def operands(self) -> Sequence["Value"]:
        """The values that it is computed from."""
        if self.op == "result":
            loop = self.result_of.loop
            return [*loop.first, *loop.next]
        return self.args

    @property
    def sources(self) -> Sequence["Value"]:
        """The values that must be computed before it."""
        return [*self.after, *self.operands]

    def like(self, other: ValueLike) -> "Value":
        """`other` as a value. A number becomes a constant of this value's type."""
        return other if isinstance(other, Value) else self.builder.constant(other, self.dtype)

    def apply(self, op: str, *others: ValueLike) -> "Value":
        return self.builder.apply(op, self, *map(self.like, others))

    def call(self, function: str, *others: "Value") -> "Value":
        """Call a function of the C library, given by its name in double precision."""
        name = f"{function}f" if self.dtype.itemsize == 4 else function
        return self.builder.value("libm", (self, *others), self.dtype, name)

    def select(self, if_true: ValueLike, if_false: ValueLike) -> "Value":
        """Choose by this condition. One of the two must be a value, which gives the type."""
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        if_true = model.like(if_true)
        if_false = model.like(if_false)
        if if_true is if_false:
            return if_true
        if self.is_constant:
            return if_true if self.number else if_false
        return self.builder.value("select", (self, if_true, if_false), model.dtype)

    def convert(self, dtype: DTypeLike) -> "Value":
        """Convert as C does. A float must be in the range of an integer type."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.ne(0)
        if self.is_constant:
            with np.errstate(all="ignore"):
                return self.builder.constant(self.number.astype(dtype), dtype)
        return self.builder.value("convert", (self,), dtype)

    def bitcast(self, dtype: DTypeLike) -> "Value":
        """The same bits in another type of the same width."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.is_constant:
            return self.builder.constant(self.number.view(dtype), dtype)
        return self.builder.value("bitcast", (self,), dtype)


@dataclass(eq=False)
class Loop:
    """A loop that repeats while the first of its carried values is true in any lane.

    Attributes:
        carried: The inputs of its body.
        first: What they are on entry.
        next: What they are after the body.
        repeats: A guess at how often the body runs, for estimates of cost only.
    """

    depth: int
    carried: list[Value]
    first: Sequence[Value]
    next: Sequence[Value]
    repeats: float

    @property
    def is_branch(self) -> bool:
        """Whether it runs at most once."""
        return self.next[0].is_constant and not self.next[0].number


class Builder:
    """Makes the values of one step.

    Attributes:
        active: The condition under which what is being built will be used. Loops and writes obey
            it.
        cause: What new values are told to have as their `cause`.
        memory: The present state of memory.
        lengths: For each counter of a sweep, the length of its axis.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, Value] = {}
        self._serial_numbers = itertools.count()
        self._depth = STEP
        self._branch: Value | None = None  # an input of the branch that is being built
        self._reads: list[Value] = []  # the loads from the present state of memory
        self.cause: Var | None = None
        self.lengths: dict[Value, int] = {}
        self.active = self.constant(True, BOOL)
        self.memory = self.input(BOOL, STEP)

    def value(
        self,
        op: str,
        args: tuple[Value, ...],
        dtype: np.dtype,
        attribute: Attribute = None,
        *,
        depth: int = CALL,
        varies: bool = False,
        after: tuple[Value, ...] = (),
    ) -> Value:
        """The value of an operation, built only if there is no equal one yet."""
        if self._branch is not None and any(arg.depth >= STEP for arg in args):
            after = (*after, self._branch)
        # Constants are told apart by their bits, since 0.0 == -0.0 and NaN != NaN.
        identity = attribute.tobytes() if isinstance(attribute, np.generic) else attribute
        key = (op, args, after, dtype, identity)
        if key not in self._known:
            check_size(len(self._known))
            depth = max([depth, *(source.depth for source in (*args, *after))])
            varies = varies or any(arg.varies for arg in args)
            value = Value(self, op, args, after, dtype, attribute, depth, varies, self.cause)
            self._known[key] = value
        return self._known[key]

    def input(self, dtype: np.dtype, depth: int, *, varies: bool = True) -> Value:
        """A new value that the loop at `depth` provides."""
        serial_number = next(self._serial_numbers)
        return self.value("input", (), dtype, serial_number, depth=depth, varies=varies)

    def constant(self, number: Number, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        return self.value("constant", (), dtype, dtype.type(number))

    def load(self, address: Address, index: Value, dtype: np.dtype, *, may_change: bool) -> Value:
        """The element `index` places past an address. The caller keeps that in range."""
        if not may_change:
            return self.value("load", (index,), dtype, address)
        load = self.value("load", (index,), dtype, address, after=(self.memory,))
        self._reads.append(load)
        return load

    def write(self, op: str, args: tuple[Value, ...], write: Write | None = None) -> None:
        """Go on to the next state of memory, after every load from this one."""
        reads = [load for load in self._reads if load.depth <= self._depth]
        after = (self.memory, *reads)
        self.memory = self.value(op, args, BOOL, write, varies=True, after=after)
        self._reads = []

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        """Within it, loops run and writes are made only in the lanes where `condition` holds."""
        outer_active = self.active
        self.active = outer_active & condition
        yield
        self.active = outer_active

    @contextlib.contextmanager
    def deeper(self) -> Iterator[int]:
        """Build the body of a loop, which starts with all lanes active. Yields its depth."""
        outer_active = self.active
        self.active = self.constant(True, BOOL)
        self._depth += 1
        yield self._depth
        self._depth -= 1
        self.active = outer_active

    def apply(self, op: str, *args: Value) -> Value:
        """An operation on arguments of one type."""
        assert all(arg.dtype == args[0].dtype for arg in args), (op, [arg.dtype for arg in args])
        dtype = BOOL if op in _COMPARISONS else args[0].dtype
        if op in _FOLDS and all(arg.is_constant for arg in args):
            with np.errstate(all="ignore"):
                return self.constant(_FOLDS[op](*(arg.number for arg in args)), dtype)
        return _simplified(op, args) or self.value(op, args, dtype)

    def loop(
        self,
        enters: Value,
        first: Sequence[Value],
        body: Callable[[Sequence[Value]], tuple[Value, Sequence[Value]]],
        *,
        repeats: float,
        unread: Container[int] = (),
    ) -> list[Value]:
        """Repeat `body` in each lane that `enters`, and return the last carried values.

        `body` maps the carried values to whether the lane goes on, and to their next values.
        At the positions `unread`, the last values may be anything.
        """
        first = [enters & self.active, *first]
        positions = range(1, len(first))
        outer_memory = self.memory
        outer_reads = self._reads
        with self.deeper() as depth:
            carried = [self.input(value.dtype, depth) for value in first]
            is_running, *before = carried
            self.active = is_running
            self.memory = memory_before = self.input(BOOL, depth)
            self._reads = []
            goes_on, after = body(before)
            # A lane that has finished keeps its values while the others go on.
            following = [is_running & goes_on] + [
                new if position in unread else is_running.select(new, old)
                for position, (new, old) in enumerate(zip(after, before, strict=True))
            ]
        memory_after = self.memory
        uses_memory = memory_after is not memory_before or bool(self._reads)
        self.memory = outer_memory
        self._reads = outer_reads

        if uses_memory:
            self.write("fence", ())
            carried = [*carried, memory_before]
            loop = Loop(depth, carried, [*first, self.memory], [*following, memory_after], repeats)
            self.memory = self._result(loop, len(first))
        else:
            loop = Loop(depth, carried, first, following, repeats)
        return [self._result(loop, position) for position in positions]

    def branch(
        self,
        is_taken: Value,
        otherwise: Sequence[Value],
        body: Callable[[], Sequence[Value]],
        *,
        probability: float,
    ) -> list[Value]:
        """What `body` returns in the lanes that take the branch. It is skipped if none does.

        This is a loop that runs at most once, and out of which only invariant values are moved.
        `probability` is a guess at how often it does.
        """

        def once(_: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
            outer_branch = self._branch
            self._branch = self.active
            results = body()
            self._branch = outer_branch
            return self.constant(False, BOOL), results

        return self.loop(is_taken, otherwise, once, repeats=probability)

    def rarely(
        self, is_needed: Value, function: Callable[[Value], Value], x: Value, usual: Value
    ) -> Value:
        """`function(x)` where needed and `usual` elsewhere; computed only if some lane needs it."""

        def once(carried: Sequence[Value]) -> tuple[Value, list[Value]]:
            return self.constant(False, BOOL), [function(*carried)]

        (rare,) = self.loop(is_needed, [x], once, repeats=0)
        return is_needed.select(rare, usual)

    def _result(self, loop: Loop, position: int) -> Value:
        dtype = loop.first[position].dtype
        source = LoopResult(loop, position)
        return self.value("result", (), dtype, source, depth=self._depth, varies=True)


def check_size(values: int) -> None:
    """Refuse a step that needs so many values that LLVM would take too long."""
    if values > MOST_VALUES:
        raise Unfusable(f"is too large: its size exceeds {MOST_VALUES:,} scalar operations")


def _simplified(op: str, args: tuple[Value, ...]) -> Value | None:
    """The result by an identity that holds for every input, up to the sign of a zero."""
    if len(args) != 2:
        return None
    orders = [args, args[::-1]] if op in _COMMUTATIVE else [args]
    for value, other in orders:
        if not other.is_constant:
            continue
        if op in _ZERO_IS_NEUTRAL and other.number == 0:
            return value
        if op in _ONE_IS_NEUTRAL and other.number == 1:
            return value
        if op == "and" and other.number == 0:
            return other
        if op == "and" and other.number == ~other.dtype.type(0):
            return value
    return None
