"""The table of rules for large arrays."""

from collections.abc import Callable, Sequence

from mcjax.compiler.lowering.arrays import Lazy, Operand
from mcjax.compiler.lowering.elementwise import ELEMENTWISE
from mcjax.compiler.lowering.large import elements, folds, shapes, windows
from mcjax.compiler.lowering.rules import ARITHMETIC, BITWISE, SCATTERS, family
from mcjax.compiler.lowering.scope import Scope, is_update, scalar_type
from mcjax.compiler.lowering.storage import ALIGNED_ELEMENTS
from mcjax.compiler.staging.graph import Equation, Var

_MOST_IDLE_LANES = 0.2  # for each lane in use
_REDUCTIONS = {f"reduce_{name}": combine for name, combine in (ARITHMETIC | BITWISE).items()}

RULES: dict[str, Callable[..., Operand | Sequence[Operand]]] = {
    **family("", elements.elementwise, {name: name for name in ELEMENTWISE}),
    "threefry2x32": elements.threefry,
    "bitcast_convert_type": elements.bitcast,
    "random_wrap": elements.pack,
    "random_unwrap": elements.unpack,
    **family("", folds.reduce, {name: (name, combine) for name, combine in _REDUCTIONS.items()}),
    **family("arg", folds.arg_best, {name: (name, ARITHMETIC[name]) for name in ("max", "min")}),
    **family("cum", folds.accumulate, ARITHMETIC),
    "dot_general": folds.dot_general,
    "gather": windows.gather,
    "dynamic_slice": windows.dynamic_slice,
    **family("", windows.scatter, SCATTERS),
    "dynamic_update_slice": windows.dynamic_update_slice,
    **shapes.RULES,
}


def results(scope: Scope, equation: Equation) -> Sequence[Operand]:
    """Lower an equation. The rule of an update is given a table that it may overwrite."""
    first, *others = equation.inputs
    operand = scope.operand(first)
    if equation.name == "reduce_and" and equation.outputs[0].shape == ():
        tested = operand.finiteness_of if isinstance(operand, Lazy) else None
        if tested is not None and tested.number in scope.storage.non_finite_flags:
            return [folds.all_finite(scope.storage, tested)]
    if is_update(equation):
        spared = {atom for atom in others if isinstance(atom, Var)}
        (operand,) = scope.writable([operand], spared)
    operands = [operand, *map(scope.operand, others)]
    result_type = scalar_type(equation.outputs[0])
    params = equation.params | {"result_type": result_type}
    if equation.name == "dot_general":
        params |= _storage_of_product(scope, *equation.outputs)
    made = RULES[equation.name](scope.storage, *operands, **params)
    return made if isinstance(made, Sequence) else [made]


def _storage_of_product(scope: Scope, product: Var) -> dict[str, object]:
    """How to keep a product, judging by what reads it."""
    layout = range(len(product.shape))
    match scope.readers_of(product):
        case [reader] if reader.name == "transpose":  # as autodiff gives a matrix's gradient
            layout = reader.params["permutation"]
            (product,) = reader.outputs
    # Stored, an outer product lets its readers go on from row to row with full vectors.
    row = product.shape[-1] if len(product.shape) > 1 else 0
    has_ragged_rows = -row % ALIGNED_ELEMENTS > _MOST_IDLE_LANES * row
    return {"layout": layout, "is_stored": has_ragged_rows and len(scope.readers_of(product)) > 1}
