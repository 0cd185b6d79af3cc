"""About how long XLA takes over a step, from the sizes of its equations."""

import functools
import math
from collections import defaultdict
from collections.abc import Container

from mcjax.backends._contract import COSTED_CORES, Cost
from mcjax.backends.scan._deferred import DeferredWrites
from mcjax.backends.scan._evaluate import is_small_product
from mcjax.compiler import Atom, Block, Equation, Program, Var

_COMPILE_SECONDS = 0.2
_COMPILE_SECONDS_PER_EQUATION = 5e-3
_TYPICAL_ITERATIONS = 8  # of a while loop

# For each unit of work, fitted to steps of many kinds on one core with AVX-512. A word is 4 bytes.
_NANOSECONDS = {
    "step": 2.0,
    "plain word": 0.14,
    "moved word": 0.028,
    "series word": 0.37,
    "scalar step": 2.8,
    "library call": 10.0,
    "hash": 0.94,
    "window": 6.0,
    "shared product term": 0.01,
    "own product term": 0.016,
    "own product row": 1.9,
}

_FREE = {"broadcast_in_dim", "reshape", "squeeze", "slice", "iota", "convert_element_type"}
_MOVING = ("reduce", "dynamic", "concatenate", "transpose", "pad")
_SERIES = {  # by how many series each takes
    **dict.fromkeys(["exp", "exp2", "log", "tanh", "logistic", "erf"], 1),
    **dict.fromkeys(["expm1", "log1p", "erfc"], 3),
    **dict.fromkeys(["erf_inv", "sinh", "cosh"], 5),
    "random_gamma": 1000,  # as if its nested loops, too, took the typical iterations
}
_LIBRARY = {"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "pow"}


@functools.lru_cache(32)
def cost(program: Program) -> Cost:
    equations = sum(1 for _ in program.step.walk())
    nanoseconds = sum(_NANOSECONDS[kind] * amount for kind, amount in _work(program).items())
    return Cost(
        compile_seconds=_COMPILE_SECONDS + _COMPILE_SECONDS_PER_EQUATION * equations,
        step_seconds=1e-9 * nanoseconds / COSTED_CORES,
    )


def _work(program: Program) -> dict[str, float]:
    """How much of each kind of work one run's step takes."""
    untouched = DeferredWrites(program).untouched
    own = {*program.data, *program.carry}
    amounts: dict[str, float] = defaultdict(float, step=1)

    def add(block: Block, times: int) -> None:
        for equation in block.equations:
            if own.isdisjoint(equation.reads):  # it is computed once for all runs
                continue
            own.update(equation.outputs, *(inner.inputs for inner in equation.blocks))
            iterations = {"while": _TYPICAL_ITERATIONS, "scan": equation.params.get("length", 1)}
            for inner in equation.blocks:  # under vmap, all branches run
                add(inner, times * iterations.get(equation.name, 1))
            for kind, amount in _work_of(equation, own, untouched).items():
                amounts[kind] += times * amount

    add(program.step, 1)
    return amounts


def _work_of(
    equation: Equation, own: Container[Atom], untouched: Container[Var]
) -> dict[str, float]:
    def words(*atoms: Atom) -> float:
        touched = (atom for atom in atoms if isinstance(atom, Var) and atom not in untouched)
        return sum(var.nbytes for var in touched if var in own) / 4

    name = equation.name
    made = words(*equation.outputs)
    if name in _FREE or not equation.outputs:
        return {}
    if name == "dot_general":
        (summed_axes, _), _ = equation.params["dimension_numbers"]
        terms = made * math.prod(equation.inputs[0].shape[axis] for axis in summed_axes)
        # With a shared factor, the products of all runs are one large product.
        kind = "own" if all(atom in own for atom in equation.inputs) else "shared"
        work = {f"{kind} product term": terms, "moved word": made + words(*equation.inputs)}
        if kind == "own" and not is_small_product(equation):  # a loop begins anew for each row
            work["own product row"] = max(math.prod(atom.shape[:-1]) for atom in equation.inputs)
        return work
    if name == "gather" or name.startswith("scatter"):
        windows = math.prod(equation.inputs[1].shape[:-1])
        return {"window": windows, "moved word": made}
    if name.startswith(("arg", "cum")):
        return {"scalar step": math.prod(equation.inputs[0].shape)}
    if name.startswith(_MOVING):
        is_window = name.startswith("dynamic")
        return {"moved word": made if is_window else words(*equation.inputs)}
    if name == "threefry2x32":
        return {"hash": equation.outputs[0].size}
    if name in _LIBRARY:
        return {"library call": equation.outputs[0].size}
    if name in _SERIES:
        return {"series word": made * _SERIES[name]}
    return {"plain word": made}
