"""What the checks of a traced program all need to know of its equations."""

from mcjax.compiler import Block, Equation, Var

COPIES = {"convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "stop_gradient"}
ORDERINGS = {"lt", "le", "gt", "ge"}


def index_operands(equation: Equation) -> range:
    """The positions of the inputs that only say where to read or write."""
    if is_gather_or_scatter(equation):
        return range(1, 2)
    count = len(equation.inputs)
    first = {"dynamic_slice": 1, "dynamic_update_slice": 2}.get(equation.name, count)
    return range(first, count)


def is_gather_or_scatter(equation: Equation) -> bool:
    return equation.name == "gather" or equation.name.startswith("scatter")


def is_nan_test(equation: Equation) -> bool:
    """Whether it is x != x, as `isnan` is traced."""
    return equation.name == "ne" and equation.inputs[0] == equation.inputs[1]


def add_dependents(block: Block, variables: set[Var]) -> set[Var]:
    """Add to the variables all that the block computes from them, and return them."""
    for equation in block.equations:
        if not variables.isdisjoint(equation.reads):
            variables.update(equation.outputs)
            for inner in equation.blocks:
                variables.update(inner.inputs)
                add_dependents(inner, variables)
    return variables
