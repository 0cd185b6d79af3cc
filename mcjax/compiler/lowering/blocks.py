"""Lowering a program's step: its inputs, and the walk over its equations."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from mcjax.compiler.errors import Unfusable, blaming
from mcjax.compiler.ir import BOOL, CALL, GROUP, INDEX, STEP, Builder, LoweredStep, Value
from mcjax.compiler.lowering import control, large
from mcjax.compiler.lowering.arrays import (
    Lazy,
    Operand,
    Scalars,
    Table,
    build,
    has_long_axis,
    in_registers,
    is_large,
    lazy,
)
from mcjax.compiler.lowering.definitions import DEFINED, definition
from mcjax.compiler.lowering.finiteness import NonFiniteFlag
from mcjax.compiler.lowering.reductions import identity
from mcjax.compiler.lowering.rules import READS_TABLES, REDUCTIONS, RULES
from mcjax.compiler.lowering.scope import Scope, may_overwrite, scalar_type
from mcjax.compiler.lowering.storage import Storage, aligned_size
from mcjax.compiler.staging.graph import Atom, Block, Equation, Var
from mcjax.compiler.staging.program import Program

_CACHED_STEPS = 32
_LARGEST_INDEX = np.iinfo(INDEX).max
_LARGEST_UNROLLED_TABLE = 1024  # a matrix that multiplies small vectors, say


@functools.lru_cache(_CACHED_STEPS)
def lower(program: Program) -> LoweredStep:
    """Rewrite a program's step as values of the IR.

    Equal programs share the result, which therefore holds no source lines. A refusal is not
    cached, so it names a line of the very program that was given.

    Raises:
        Unfusable: If a primitive or a type has no rule, or the step is too large.
    """
    builder = Builder()
    memory = builder.memory
    row = builder.input(INDEX, GROUP)
    k = builder.input(program.k.dtype, STEP, varies=False)
    first_k = builder.input(program.k.dtype, CALL, varies=False)
    inputs = _arrays(program, row) | {program.k: np.array(k)}
    carry = [inputs[var] for var in program.carry]
    tables = [array for array in carry if isinstance(array, Table)]
    read_only = len(program.shared) + len(program.data)
    storage = Storage(builder, read_only + len(carry))
    for position in _tested_for_finiteness(program):
        flag = NonFiniteFlag(storage.allocate((), BOOL))
        flag.raise_if(k.eq(first_k))
        storage.non_finite_flags[read_only + position] = flag

    next_carry = _outputs(Scope(storage, program.step, inputs, tables, _outputs))
    storage.assign(tables, [array for array in next_carry if is_large(array.shape)])
    per_run = (*program.data, *program.carry)
    carried_bytes = sum(var.nbytes for var in program.carry if is_large(var.shape))
    return LoweredStep(
        row=row,
        slot=storage.slot,
        k=k,
        first_k=first_k,
        carry=[_scalars(array) for array in carry],
        next_carry=[_scalars(array) for array in next_carry],
        memory=memory,
        next_memory=builder.memory,
        tables=read_only,
        row_bytes=[0] * len(program.shared) + [var.nbytes for var in per_run],
        carry_strides=[aligned_size(var.shape) for var in program.carry],
        temporaries=storage.temporaries,
        own_bytes=carried_bytes + sum(storage.temporaries),
    )


def _arrays(program: Program, row: Value) -> dict[Var, Operand]:
    """The step's inputs, other than k."""
    builder = row.builder
    first_row = builder.constant(0, INDEX)
    readers = _first_readers(program.step)
    arrays: dict[Var, Operand] = {}
    for number, var in enumerate((*program.shared, *program.data, *program.carry)):
        is_carried = var in program.carry
        with blaming(readers.get(var)):
            if is_carried and not is_large(var.shape):
                arrays[var] = _carried(builder, var)
            elif is_carried or var in program.step.read:
                own_row = first_row if var in program.shared else row
                arrays[var] = _table(number, var, own_row, is_writable=is_carried)
    return arrays


def _tested_for_finiteness(program: Program) -> list[int]:
    """The large arrays in the carry that the step changes only in part, and then tests."""
    equations = program.step.equations
    tested = {equation.inputs[0] for equation in equations if equation.name == "is_finite"}
    made_anew = {var for each in equations if not may_overwrite(each) for var in each.outputs}
    return [
        position
        for position, atom in enumerate(program.step.outputs)
        if is_large(atom.shape) and atom in tested and atom not in made_anew
    ]


def _table(number: int, var: Var, row: Value, *, is_writable: bool) -> Table:
    stride = aligned_size(var.shape) if is_writable else var.size
    if stride > _LARGEST_INDEX:
        raise Unfusable(f"reads a table whose size, {var.size:,}, needs 64-bit indices")
    return Table(number, row * stride, var.shape, scalar_type(var), is_writable)


def _carried(builder: Builder, var: Var) -> Scalars:
    return build(var.shape, lambda _: builder.input(scalar_type(var), STEP))


def _scalars(array: Operand) -> list[Value]:
    return [] if is_large(array.shape) else in_registers(array).ravel().tolist()


def _first_readers(block: Block) -> dict[Atom, Equation]:
    """The equation to name when an input cannot be lowered."""
    readers: dict[Atom, Equation] = {}
    for equation in block.walk():
        for atom in equation.inputs:
            readers.setdefault(atom, equation)
    return readers


def _outputs(scope: Scope) -> list[Operand]:
    """Lower a block's equations. The small outputs are scalars."""
    builder = scope.builder
    outer_cause = builder.cause
    for equation in scope.equations():
        builder.cause = next(iter(equation.outputs), None)
        with blaming(equation):
            _define_outputs(scope, equation)
    builder.cause = outer_cause
    outputs = [scope.operand(atom) for atom in scope.block.outputs]
    return [output if is_large(output.shape) else in_registers(output) for output in outputs]


def _define_outputs(scope: Scope, equation: Equation) -> None:
    for var in equation.outputs:
        scalar_type(var)
        if var.size > _LARGEST_INDEX:
            raise Unfusable(f"is too large: it makes an array of {var.size:,} elements")
    # NumPy often returns the bare element in place of an array without axes.
    results = _results(scope, equation)
    scope.define(equation, [np.array(one) if isinstance(one, Value) else one for one in results])


def _results(scope: Scope, equation: Equation) -> Sequence[Operand]:
    name = equation.name
    if name in CONTROL:
        return CONTROL[name](scope, equation)
    scatters_a_function = name == "scatter" and equation.params["update_jaxpr"] is not None
    if name not in RULES or scatters_a_function:
        raise Unfusable(f"uses the primitive {name!r}")
    operands = [scope.operand(atom) for atom in equation.inputs]

    # Rules learn the builder and the type from an element, so empty arrays are settled here.
    if all(var.size == 0 for var in equation.outputs):
        return [np.empty(var.shape, object) for var in equation.outputs]
    if name in REDUCTIONS and 0 in operands[0].shape:
        (var,) = equation.outputs
        return [_filled(var, scope.builder.constant(identity(name, var.dtype), var.dtype))]

    if _needs_loops(equation, operands):
        return large.results(scope, equation)
    if name not in READS_TABLES:
        operands = [in_registers(operand) for operand in operands]
    results = RULES[name](*operands, **equation.params)
    return results if isinstance(results, list) else [results]


def _needs_loops(equation: Equation, operands: Sequence[Operand]) -> bool:
    if any(is_large(var.shape) for var in equation.outputs):
        return True
    if equation.name in READS_TABLES:
        operands = operands[1:]  # of the first, only a small window is read
    return any(is_large(operand.shape) and not _is_short_table(operand) for operand in operands)


def _is_short_table(operand: Operand) -> bool:
    is_constant = isinstance(operand, Table) and not operand.is_writable
    is_short = math.prod(operand.shape) <= _LARGEST_UNROLLED_TABLE
    return is_constant and is_short and not has_long_axis(operand.shape)


def _through_definition(scope: Scope, equation: Equation) -> list[Operand]:
    def constants(array: np.ndarray) -> Scalars:
        return build(array.shape, lambda index: scope.builder.constant(array[index], array.dtype))

    block, numbers = definition(equation)
    operands = [*map(scope.operand, equation.inputs), *map(constants, numbers)]
    return _outputs(Scope(scope.storage, block, dict(zip(block.inputs, operands)), (), _outputs))


def _filled(var: Var, value: Value) -> Lazy:
    return lazy(value.builder, var.shape, value.dtype, lambda _: value)


def _iota(scope: Scope, equation: Equation) -> list[Operand]:
    """Positions along an axis."""
    (var,) = equation.outputs
    axis = equation.params["dimension"]
    return [lazy(scope.builder, var.shape, var.dtype, lambda at: at[axis].convert(var.dtype))]


def _row(scope: Scope, equation: Equation) -> list[Operand]:
    """An instance's own part of a stacked table, which is read where it lies."""
    (var,) = equation.outputs
    table, instance = map(scope.operand, equation.inputs)
    assert isinstance(table, Table)
    offset = in_registers(instance).item().convert(INDEX) * var.size
    return [dataclasses.replace(table, base=table.base + offset, shape=var.shape)]


def _zeros(scope: Scope, equation: Equation) -> list[Operand]:
    (var,) = equation.outputs
    return [_filled(var, scope.builder.constant(0, scalar_type(var)))]


# These have blocks, a definition or no operands, and so need more than a rule is given.
CONTROL: dict[str, Callable[[Scope, Equation], Sequence[Operand]]] = {
    "iota": _iota,
    "row": _row,
    "platform_index": _zeros,  # its `cond` keeps only the CPU's branch, as number 0
    "empty": _zeros,
    "empty2": _zeros,
    "cond": control.cond,
    "while": control.while_loop,
    "scan": control.scan,
    **dict.fromkeys(DEFINED, _through_definition),
}
