"""The values of one run, as the scalars of one thread."""

import functools
from collections.abc import Callable, Mapping, Sequence

from mcjax.compiler.ir import Axis, Fold, Store, Stores, Sweep, Value, schedule
from mcjax.compiler.targets.cuda.constants import Constants
from mcjax.compiler.targets.cuda.layout import Memory
from mcjax.compiler.targets.instructions import COUNT, SCALAR, Name, Typed, Writer, type_of
from mcjax.compiler.targets.vectors import NO_NUMBER, Vectors

_Body = Callable[["Thread", Sequence[Name]], Sequence[Name]]


class Thread(Vectors):
    """Writes a thread's instructions. The GPU itself takes the threads of a warp together.

    Args:
        uses: How often each value is an operand.
    """

    def __init__(
        self, out: Writer, memory: Memory, constants: Constants, uses: Mapping[Value, int]
    ) -> None:
        super().__init__(out, SCALAR)
        self._memory = memory
        self._constants = constants
        self._uses = uses

    def is_vector(self, value: Value) -> bool:
        return True

    def load(self, load: Value) -> None:
        """Make a load, whether or not it has been made before."""
        if load in self._constants:
            return self.define(load, self._out.load(load.dtype, self._constants.pointer(load)))
        pointer = self._memory.pointer(load.address, self.name(load.args[0]), load.dtype)
        alignment = self._memory.alignment(load)
        self.define(load, self._out.load(load.dtype, pointer, alignment=alignment))

    _load = load

    def _compute(self, value: Value) -> None:
        if value.op == "mul" and value.is_float and self._uses[value] > 1:
            # For a GPU LLVM would fuse it into each sum, and v - max(v) need then not reach 0.
            factors = ", ".join(map(self.name, value.args))
            return self.define(value, self._out.assign(f"fmul {type_of(value.dtype)} {factors}"))
        match value.attribute:
            case Stores(addresses):
                index, *values = value.args
                for address, stored in zip(addresses, values):
                    self._store(Store(address, index, stored), self.name(stored))
            case Sweep() as sweep:
                is_active = self.name(value.args[0])
                self._out.branch(is_active, [], functools.partial(self._sweep, sweep))
            case _ if value.op != "fence":
                return super()._compute(value)
        self.define(value, NO_NUMBER)

    def _store(self, store: Store, name: Name) -> None:
        dtype = store.value.dtype
        pointer = self._memory.pointer(store.address, self.name(store.index), dtype)
        self._out.store(dtype, pointer, name)

    def _sweep(self, sweep: Sweep) -> list[Name]:
        def iterate(iteration: Thread, _: Sequence[Name]) -> list[Name]:
            if sweep.fold is None:
                iteration._compute_in(sweep, sweep.results)
                for store in sweep.stores:
                    iteration._store(store, iteration.name(store.value))
            else:
                (store,) = sweep.stores
                iteration._compute_in(sweep, [store.index])
                iteration._store(store, iteration._folded(sweep, sweep.fold, store.value))
            return []

        return list(self._loops(sweep.axes, iterate, []))

    def _folded(self, sweep: Sweep, fold: Fold, term: Value) -> Name:
        def add_term(iteration: Thread, carried: Sequence[Name]) -> list[Name]:
            iteration._compute_in(sweep, [term])
            iteration.define(fold.left, carried[0])
            iteration.define(fold.right, iteration.name(term))
            iteration._compute_in(sweep, [fold.combined])
            return [iteration.name(fold.combined)]

        nothing = Typed(type_of(fold.identity.dtype), self.name(fold.identity))
        (total,) = self._loops(fold.axes, add_term, [nothing])
        return total

    def _loops(self, axes: Sequence[Axis], body: _Body, first: Sequence[Typed]) -> Sequence[Name]:
        """A nest of loops around `body`, which maps the carried names to the next."""
        if not axes:
            return body(self._within({}), [typed.name for typed in first])
        axis, *inner = axes

        def iterate(count: Name, carried: Sequence[Name]) -> Sequence[Name]:
            counter = self._out.convert(count, COUNT, axis.counter.dtype)
            typed = [Typed(old.type, name) for old, name in zip(first, carried)]
            return self._within({axis.counter: counter})._loops(inner, body, typed)

        return self._out.fixed_loop(axis.length, 1, iterate, first)

    def _within(self, counters: Mapping[Value, Name]) -> "Thread":
        """The same thread inside a loop, whose values are forgotten after it."""
        inner = Thread(self._out, self._memory, self._constants, self._uses)
        for value, name in (self._names | dict(counters)).items():
            inner.define(value, name)
        return inner

    def _compute_in(self, sweep: Sweep, values: Sequence[Value]) -> None:
        self.compute_at(sweep.depth, schedule(values, depth=sweep.depth))
