"""Rules for control flow. Small arrays are carried as values, and large ones stay in tables."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import INDEX, Value
from mcjax.compiler.lowering.arrays import (
    Operand,
    Scalars,
    Table,
    build,
    choose,
    in_registers,
    is_large,
    view,
)
from mcjax.compiler.lowering.indexing import clamped, read
from mcjax.compiler.lowering.scope import Scope, is_update, scalar_type
from mcjax.compiler.staging.graph import Atom, Block, Equation, Var

_LONGEST_UNROLLED = 8
_USUAL_REPEATS = 8  # of a while loop, for want of better knowledge
_LONGEST_SCAN = np.iinfo(INDEX).max


def cond(scope: Scope, equation: Equation) -> Sequence[Operand]:
    """Real branches if all lanes agree or a result is large; otherwise a choice among results."""
    chosen: Value = in_registers(scope.operand(equation.inputs[0])).item()
    has_large_result = any(is_large(var.shape) for var in equation.outputs)
    is_shared = not chosen.varies and not chosen.is_constant
    if has_large_result or is_shared:
        return _branching(scope, equation, chosen)

    results: list[Scalars] = []
    for number, branch in enumerate(equation.blocks):
        is_taken = chosen.eq(number)
        with scope.builder.only_if(is_taken):
            outputs = [in_registers(output) for output in scope.call(branch, [])]
        if number == 0:
            results = outputs
        else:
            results = [choose(is_taken, new, old) for new, old in zip(outputs, results)]
    return results


def _branching(scope: Scope, equation: Equation, chosen: Value) -> list[Operand]:
    """Each lane takes one branch, so all branches may write into the same tables."""
    results = _blank_results(scope, equation)
    tables = _tables(results)
    scope.vacate(tables)

    def take(branch: Block) -> Callable[[], list[Value]]:
        return lambda: _flat(_settled(scope, results, scope.call(branch, [], tables)))

    probability = 1 / len(equation.blocks)
    for number, branch in enumerate(equation.blocks):
        values = scope.builder.branch(
            chosen.eq(number), _flat(results), take(branch), probability=probability
        )
        results = _shaped(values, results)
    return results


def _blank_results(scope: Scope, equation: Equation) -> list[Operand]:
    """Room for a cond's results: if it can be had, the table that a branch updates or hands on."""
    results: list[Operand] = []
    for position, var in enumerate(equation.outputs):
        if not is_large(var.shape):
            results.append(np.full(var.shape, scope.builder.constant(0, scalar_type(var))))
            continue
        taken = {table.number for table in _tables(results)}
        origins = _origins(equation, position)
        spent = [scope.operand(old) for old in origins if not scope.is_needed_later(old)]
        free = [t for t in _tables(spent) if scope.owns(t) and t.number not in taken]
        results.append(free[0] if free else scope.storage.allocate(var.shape, scalar_type(var)))
    return results


def _origins(equation: Equation, position: int) -> Iterator[Var]:
    """The variables of which an output is a later version."""
    if equation.name == "cond":
        for branch in equation.blocks:
            yield from _origins_around(branch, branch.outputs[position])
        return
    is_carried = equation.name == "while" or position < equation.params.get("carried", 0)
    if is_carried or is_update(equation):
        origin = equation.inputs[position]
        if isinstance(origin, Var):
            yield origin


def _origins_around(block: Block, atom: Atom) -> Iterator[Var]:
    if isinstance(atom, Var) and atom in block.free:
        yield atom
    for equation in block.equations:
        if atom in equation.outputs:
            for origin in _origins(equation, equation.outputs.index(atom)):
                yield from _origins_around(block, origin)


def while_loop(scope: Scope, equation: Equation) -> list[Operand]:
    condition, body = equation.blocks
    first = _first_carry(scope, equation, len(equation.inputs))

    def goes_on(carry: Sequence[Operand]) -> Value:
        (answer,) = scope.call(condition, carry)
        return in_registers(answer).item()

    def advance(carry: Sequence[Operand]) -> list[Operand]:
        return scope.call(body, carry, _tables(carry))

    is_read = list(map(scope.is_needed_later, equation.outputs))
    return _loop(scope, first, goes_on, advance, is_read, _USUAL_REPEATS)


def scan(scope: Scope, equation: Equation) -> list[Operand]:
    """A loop, or its iterations written out, which keeps small arrays out of memory."""
    (body,) = equation.blocks
    length = equation.params["length"]
    if not 0 < length <= _LONGEST_SCAN:
        raise Unfusable(f"uses the primitive 'scan' with the length {length:,}")
    stacks_outputs = len(body.outputs) > equation.params["carried"]
    is_small = not any(is_large(var.shape) for var in (*body.inputs, *equation.outputs))
    repeats_a_loop = length > 1 and any(inner.name == "while" for inner in body.walk())
    if is_small and (length <= _LONGEST_UNROLLED or stacks_outputs) and not repeats_a_loop:
        return _unrolled_scan(scope, equation)
    return _looping_scan(scope, equation)


def _unrolled_scan(scope: Scope, equation: Equation) -> list[Operand]:
    (body,) = equation.blocks
    carried = equation.params["carried"]
    carry = [scope.operand(atom) for atom in equation.inputs[:carried]]
    rows = []
    for count in range(equation.params["length"]):
        position = _position(equation, scope.builder.constant(count, INDEX))
        outputs = scope.call(body, [*carry, *_items(scope, equation, position)])
        carry = outputs[:carried]
        rows.append([in_registers(output) for output in outputs[carried:]])
    if equation.params["reverse"]:
        rows.reverse()
    return [*carry, *map(np.stack, zip(*rows))]


def _looping_scan(scope: Scope, equation: Equation) -> list[Operand]:
    (body,) = equation.blocks
    carried = equation.params["carried"]
    length = equation.params["length"]
    first = _first_carry(scope, equation, carried)
    storage = scope.storage
    stacks = [storage.allocate(var.shape, scalar_type(var)) for var in equation.outputs[carried:]]

    def goes_on(arrays: Sequence[Operand]) -> Value:
        count, *_ = arrays
        return in_registers(count).item() < length

    def advance(arrays: Sequence[Operand]) -> list[Operand]:
        count: Value = in_registers(arrays[0]).item()
        carry = arrays[1:]
        position = _position(equation, count)
        outputs = scope.call(body, [*carry, *_items(scope, equation, position)], _tables(carry))
        for stack, row in zip(stacks, outputs[carried:]):
            storage.write(stack, row, lambda within: [clamped(position, length - 1), *within])
        return [np.array(count + 1), *outputs[:carried]]

    zero = np.array(scope.builder.constant(0, INDEX))
    is_read = [False, *map(scope.is_needed_later, equation.outputs[:carried])]
    _, *last = _loop(scope, [zero, *first], goes_on, advance, is_read, length)
    return [*last, *stacks]


def _position(equation: Equation, count: Value) -> Value:
    return equation.params["length"] - 1 - count if equation.params["reverse"] else count


def _items(scope: Scope, equation: Equation, position: Value) -> list[Operand]:
    """What a scan's body gets of each sequence."""

    def item(sequence: Operand) -> Operand:
        length, *shape = sequence.shape
        if not is_large(shape):
            return read(sequence, {0: position}, (1, *shape))[0, ...]
        row = clamped(position, length - 1)
        return view(scope.storage.indexable(sequence), shape, lambda within: [row, *within])

    return [item(scope.operand(atom)) for atom in equation.inputs[equation.params["carried"] :]]


def _first_carry(scope: Scope, equation: Equation, carried: int) -> list[Operand]:
    """A loop's first `carried` inputs, the large ones in tables that only its body uses."""
    operands = [scope.operand(atom) for atom in equation.inputs[:carried]]
    sequences = [atom for atom in equation.inputs[carried:] if isinstance(atom, Var)]
    read_throughout = set(sequences).union(*(block.free for block in equation.blocks))
    large = [operand for operand in operands if is_large(operand.shape)]
    tables = iter(scope.writable(large, spared=read_throughout))
    return [next(tables) if is_large(each.shape) else in_registers(each) for each in operands]


def _loop(
    scope: Scope,
    first: Sequence[Operand],
    goes_on: Callable[[Sequence[Operand]], Value],
    body: Callable[[Sequence[Operand]], list[Operand]],
    is_read: Sequence[bool],
    repeats: int,
) -> list[Operand]:
    """A while loop that carries arrays. `is_read` says of each whether its last value is used."""

    def flat_body(values: Sequence[Value]) -> tuple[Value, list[Value]]:
        following = _settled(scope, first, body(_shaped(values, first)))
        return goes_on(following), _flat(following)

    by_value = [flag for array, flag in zip(first, is_read) for _ in _flat([array])]
    unread = {position for position, flag in enumerate(by_value) if not flag}
    enters = goes_on(first)
    last = scope.builder.loop(enters, _flat(first), flat_body, repeats=repeats, unread=unread)
    return _shaped(last, first)


def _settled(scope: Scope, places: Sequence[Operand], outputs: Sequence[Operand]) -> list[Operand]:
    """A block's outputs, once the large ones are in the tables among `places`."""
    large = [output for output, place in zip(outputs, places) if isinstance(place, Table)]
    scope.storage.assign(_tables(places), large)
    return [place if isinstance(place, Table) else output for output, place in zip(outputs, places)]


def _tables(operands: Sequence[Operand]) -> list[Table]:
    return [operand for operand in operands if isinstance(operand, Table)]


def _flat(operands: Sequence[Operand]) -> list[Value]:
    """The values of those that are scalars."""
    return [value for array in operands if isinstance(array, np.ndarray) for value in array.flat]


def _shaped(values: Sequence[Value], like: Sequence[Operand]) -> list[Operand]:
    """The inverse of `_flat`."""
    remaining = iter(values)
    return [
        build(array.shape, lambda _: next(remaining)) if isinstance(array, np.ndarray) else array
        for array in like
    ]
