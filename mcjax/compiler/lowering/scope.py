"""What a block's variables have been lowered to, and which tables it may overwrite.

JAX's arrays never change, but a step should not copy a table to replace one row. So a write goes
into the table itself, after whatever still needs the old contents has been copied out of it.
"""

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import KEY
from mcjax.compiler.lowering.arrays import Lazy, Operand, Table, in_registers, is_large, tables_read
from mcjax.compiler.lowering.elementwise import ELEMENTWISE
from mcjax.compiler.lowering.storage import Storage
from mcjax.compiler.staging.graph import Atom, Block, Constant, Equation, Var

_COMPARISONS = frozenset(["eq", "ne", "lt", "le", "gt", "ge", "lt_to", "le_to", "sign"])
_WORK_TO_REDO = 12  # an element that takes more is stored, if several equations read it
_WORK_TO_KEEP = 8  # likewise, if a loop that computes it is made anyway
_DEEPEST_NESTING = 50  # of lazy arrays, since Python computes an element by recursion


def scalar_type(atom: Atom) -> np.dtype:
    """The type of an element in the IR."""
    dtype = atom.dtype
    if str(dtype) == "key<fry>":
        return KEY
    if isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype in (np.float32, np.float64)):
        return dtype
    raise Unfusable(f"computes with the type {dtype}")


def is_update(equation: Equation) -> bool:
    """Whether its result is its first operand with a part changed."""
    return equation.name == "dynamic_update_slice" or equation.name.startswith("scatter")


class Scope:
    """One block, while it is being lowered.

    Args:
        known: The block's inputs, and the variables around it.
        granted: The tables that it may overwrite, beside the temporaries that it makes. Nothing
            outside the block may need their contents.
        lower: Lowers the equations of a scope, and returns its outputs.
    """

    def __init__(
        self,
        storage: Storage,
        block: Block,
        known: Mapping[Var, Operand],
        granted: Collection[Table],
        lower: Callable[["Scope"], list[Operand]],
    ) -> None:
        self.storage = storage
        self.builder = storage.builder
        self.block = block
        self._operands = ChainMap({}, known)  # pyright: ignore[reportArgumentType]
        self._granted = {table.number for table in granted}
        self._first_temporary = storage.next_number
        self._lower = lower
        # For each variable, how many of the equations to come and of the outputs read it.
        self._readers = Counter(atom for atom in block.outputs if isinstance(atom, Var))
        self._compared = _compared(block)
        self._only_assigned = _only_assigned(block)
        self._read_in_loops: set[Var] = set()
        for equation in block.equations:
            self._readers.update(equation.reads)
            if equation.name in ("while", "scan"):
                self._read_in_loops.update(*(inner.free for inner in equation.blocks))

    def equations(self) -> Iterator[Equation]:
        """The block's equations, in the order in which to lower them."""
        for equation in _writes_last(self.block.equations):
            self._readers.subtract(equation.reads)
            yield equation

    def call(
        self, block: Block, inputs: Sequence[Operand], granted: Collection[Table] = ()
    ) -> list[Operand]:
        """Lower an inner block. Its small outputs are scalars."""
        known = self._operands.new_child(dict(zip(block.inputs, inputs, strict=True)))
        return self._lower(Scope(self.storage, block, known, granted, self._lower))

    def operand(self, atom: Atom) -> Operand:
        if isinstance(atom, Constant):
            return np.array(self.builder.constant(atom.value, scalar_type(atom)))
        return self._operands[atom]

    def define(self, equation: Equation, results: Sequence[Operand]) -> None:
        """Keep an equation's results, in the form that suits their size and their readers."""
        for var, result in zip(equation.outputs, results, strict=True):
            assert result.shape == var.shape
            is_constant_table = isinstance(result, Table) and not result.is_writable
            stays = is_large(var.shape) or is_constant_table
            self._operands[var] = result if stays else in_registers(result)
        for var in equation.outputs:
            result = self._operands[var]
            if isinstance(result, Lazy) and self._is_worth_storing(var, result):
                stored = {var: result} | self._by_products(equation, var)
                self._operands.update(zip(stored, self.storage.copy_together([*stored.values()])))

    def _by_products(self, equation: Equation, result: Var) -> dict[Var, Lazy]:
        """What the loop that stores a result computes anyway, and a later loop would do again."""
        by_products = {}
        for var in (*equation.outputs, *equation.inputs):
            if isinstance(var, Var) and var.shape == result.shape and self.is_needed_later(var):
                operand = self._operands[var]
                if isinstance(operand, Lazy) and operand.work > _WORK_TO_KEEP:
                    by_products[var] = operand
        is_computed = equation.name in ELEMENTWISE or equation.name == "threefry2x32"
        return by_products if is_computed else {}

    def _is_worth_storing(self, var: Var, result: Lazy) -> bool:
        is_reread = self._readers[var] > 1 or var in self._read_in_loops
        # One loop may fuse a product with a sum and another not; `v == v.max()` sees that.
        must_round_once = result.dtype.kind == "f" and var in self._compared
        usual_limit = math.inf if var in self._only_assigned else _WORK_TO_REDO
        most_work = 0 if must_round_once else usual_limit
        return (is_reread and result.work > most_work) or result.nesting > _DEEPEST_NESTING

    def readers_of(self, var: Var) -> list[Equation]:
        return [equation for equation in self.block.equations if var in equation.inputs]

    def is_needed_later(self, var: Var) -> bool:
        return self._readers[var] > 0

    def owns(self, table: Table) -> bool:
        return table.number in self._granted or table.number >= self._first_temporary

    def writable(self, operands: Sequence[Operand], spared: Collection[Var] = ()) -> list[Table]:
        """For each operand, a table of its own that holds it and may be overwritten.

        The variables that are needed later keep their values, and so do the `spared`. Any other
        operand that was fetched before must not be read after a write.
        """
        tables: list[Table] = []
        for operand in operands:
            taken = {table.number for table in tables}
            if isinstance(operand, Table) and self.owns(operand) and operand.number not in taken:
                tables.append(operand)
            else:
                tables.append(self.storage.copy(operand))
        self.vacate(tables, spared)
        return tables

    def vacate(self, tables: Collection[Table], spared: Collection[Var] = ()) -> None:
        """Copy out of these tables the variables that are needed later, and the `spared`."""
        numbers = {table.number for table in tables}
        for var in self._readers if numbers else ():
            is_needed = self.is_needed_later(var) or var in spared
            if is_needed and var in self._operands and tables_read(self._operands[var]) & numbers:
                self._operands[var] = self.storage.copy(self._operands[var])


def _writes_last(equations: Sequence[Equation]) -> Iterator[Equation]:
    """Put off each write to a table while anything else can be done, such as reading the table."""
    while equations:
        postponed = []
        missing: set[Var] = set()
        for equation in equations:
            if may_overwrite(equation) or (missing and not missing.isdisjoint(equation.reads)):
                postponed.append(equation)
                missing.update(equation.outputs)
            else:
                yield equation
        yield from postponed[:1]
        equations = postponed[1:]


def may_overwrite(equation: Equation) -> bool:
    """Whether it may make a large result by changing a table in place."""
    can_write = is_update(equation) or bool(equation.blocks)
    return can_write and any(is_large(var.shape) for var in equation.outputs)


def _only_assigned(block: Block) -> set[Var]:
    """The variables that lead only, and element by element, to outputs of their own shape.

    One loop writes those outputs, and computes such a variable once however often it is read.
    """
    variables: set[Var] = set()
    needed_otherwise: set[Var] = set()
    for equation in reversed(block.equations):
        results = set(equation.outputs) - needed_otherwise
        variables.update(results)
        shapes = {var.shape for var in results} if equation.name in ELEMENTWISE else set()
        needed_otherwise.update(var for var in equation.reads if var.shape not in shapes)
    return variables


def _compared(block: Block) -> set[Var]:
    """The variables that lead up to a comparison of large arrays, also in an inner block."""

    def compares(equation: Equation) -> bool:
        return equation.name in _COMPARISONS and is_large(equation.outputs[0].shape)

    compared: set[Var] = set()
    for equation in reversed(block.equations):
        inner = (each for nested in equation.blocks for each in nested.walk())
        if (
            compares(equation)
            or any(map(compares, inner))
            or not compared.isdisjoint(equation.outputs)
        ):
            compared.update(equation.reads)
    return compared
