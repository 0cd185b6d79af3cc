"""The order in which to compute values, and how often."""

from collections.abc import Container, Sequence

from mcjax.compiler.ir.values import CALL, Value


def schedule(
    outputs: Sequence[Value], known: Container[Value] = (), *, depth: int = CALL
) -> list[Value]:
    """The values that make the outputs, depth first, which keeps few of them alive at a time.

    `known` values are listed, but their sources are not searched. Values that lie outside the loops
    of the given `depth` are left out.
    """
    ordered: list[Value] = []
    seen: set[Value] = set()
    stack = [(value, False) for value in reversed(outputs)]
    while stack:
        value, has_its_sources = stack.pop()
        if has_its_sources:
            ordered.append(value)
        elif value not in seen and value.depth >= depth:
            seen.add(value)
            stack.append((value, True))
            if value not in known:
                stack.extend((source, False) for source in reversed(value.sources))
    return ordered


def frequencies(values: Sequence[Value]) -> dict[Value, float]:
    """About how often each value of a schedule is computed, as the loops among them repeat."""
    times = dict.fromkeys(values, 1.0)
    for loop in dict.fromkeys(value.result_of.loop for value in values if value.op == "result"):
        for value in schedule(loop.next, depth=loop.depth):
            times[value] *= loop.repeats
    return times
