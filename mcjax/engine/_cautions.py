"""What to warn of before a simulation runs."""

from collections.abc import Iterator

from mcjax.chains._contract import Transitions
from mcjax.chains._finite import FiniteChain
from mcjax.engine._descent import Descent
from mcjax.engine._process import Process
from mcjax.engine.staging.graph import Atom, Block, Equation
from mcjax.engine.staging.trace import Staged

_COPIES = {"convert_element_type", "broadcast_in_dim", "reshape", "squeeze"}


def cautions(process: Process, staged: Staged, steps: int) -> list[str]:
    if not isinstance(process, Descent):
        return []
    return process.problem._cautions(process.method, steps) + _short_tables(process, staged)


def _short_tables(process: Descent, staged: Staged) -> list[str]:
    """JAX raises nothing for an index out of range, so a missing row would go unnoticed."""
    chain, leaves, program = process.problem.chain, 1, staged.program
    while isinstance(chain, Transitions):
        chain, leaves = chain.chain, 2 * leaves
    if not isinstance(chain, FiniteChain):
        return []
    states = program.carry[: -1 - program.envelopes][-leaves:]
    rows = min(_indexed_lengths(program.step, set(states)), default=chain.n)
    caution = (
        f"An array of length {rows:,} is indexed with the state of a chain that has {chain.n:,} "
        "states. JAX does not refuse an index out of range, so the later states get wrong "
        "entries. Give the array an entry for every state."
    )
    return [caution] if rows < chain.n else []


def _indexed_lengths(block: Block, states: set[Atom]) -> Iterator[int]:
    """The lengths of the axes that are indexed with a state itself, outside any branch."""
    signs = set()
    for equation in block.equations:
        name, inputs = equation.name, equation.inputs
        if name == "lt" and inputs[0] in states and getattr(inputs[1], "value", None) == 0:
            signs.update(equation.outputs)
        elif name == "select_n" and inputs[0] in signs and inputs[1] in states:
            states.update(equation.outputs)  # as `table[z]` wraps a negative index
        elif name in _COPIES and inputs[0] in states and equation.outputs[0].size == 1:
            states.update(equation.outputs)
        yield from (inputs[0].shape[axis] for axis, index in _indices(equation) if index in states)


def _indices(equation: Equation) -> list[tuple[int, Atom]]:
    if equation.name == "dynamic_slice":
        return list(enumerate(equation.inputs[1:]))
    if equation.name == "gather":
        axes = equation.params["dimension_numbers"].start_index_map
        return [(axis, equation.inputs[1]) for axis in axes]
    return []
