"""Many instances of one shape as one pytree."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree

Instance = TypeVar("Instance")

_ONE_SHAPE = "Stack the instances of each shape by themselves, or loop over them."
_ONE_FUNCTION = (
    "A function cannot be stacked, and neither can the numbers that it closes over. Define it "
    "once, and give it each instance's numbers by jax.tree_util.Partial(function, numbers)."
)


def stack(instances: Iterable[Instance]) -> Instance:
    """Join problems, chains or methods of one shape into one pytree, for `jax.vmap`.

    Each instance then gives the numbers that it gives alone. On the fused back end, the runs of all
    of them go into one launch. What an instance knows on the host, such as `chain.analysis` and
    `constants`, stays with the original.

    Args:
        instances: Pytrees that differ only in their numbers. Tuples such as (problem, method)
            stack too.

    Returns:
        One of the same kind, whose arrays have a new first axis that counts the instances.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(1), [1], [0], x0=1)
        >>> methods = mcjax.stack([mcjax.sgd(0.5), mcjax.sgd(0.75)])
        >>> options = dict(key=jax.random.key(0), runs=1, steps=1)
        >>> final = jax.vmap(lambda method: mcjax.simulate(problem, method, **options).final)
        >>> final(methods).x.ravel().tolist()
        [0.5, 0.25]
    """
    if not isinstance(instances, Iterable) or not (instances := list(instances)):
        raise InputError(
            "stack takes a list of at least one instance, as in mcjax.stack([problem_1, "
            f"problem_2]); got {type(instances).__name__}."
        )
    leaves, structures = zip(*map(jax.tree.flatten, instances))
    shapes = [list(map(_shape, own)) for own in leaves]
    for place, instance in enumerate(instances):
        if structures[place] != structures[0] or shapes[place] != shapes[0] or None in shapes[0]:
            name = type(instances[0]).__name__.lstrip("_")
            reason = next(_differences(name, instances[0], instance), _ONE_SHAPE)
            which = f"The instances 0 and {place}" if place else "The instances"
            raise InputError(f"{which} do not stack: {reason}")
    size = len(instances) * sum(getattr(leaf, "nbytes", 0) for leaf in leaves[0])
    checks.fits_in_memory(f"A stack of {len(instances):,} instances", size, "Stack fewer at once.")
    return structures[0].unflatten(map(_stacked, zip(*leaves)))


def _stacked(leaves: tuple[Any, ...]) -> Any:
    """NumPy keeps all the digits, whatever JAX's switch says, and compiles nothing."""
    needs_jax = _holds_keys(leaves[0]) or any(map(checks.is_traced, leaves))
    return (jnp if needs_jax else np).stack(leaves)


def _holds_keys(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and is_key(leaf.dtype)


def _shape(leaf: Any) -> tuple[int, ...] | None:
    """None if the leaf is neither an array nor a number."""
    return np.shape(leaf) if eqx.is_array_like(leaf) else None


def _differences(name: str, one: PyTree, other: PyTree, is_hidden: bool = False) -> Iterator[str]:
    """Why two parts do not stack. One that users do not see goes by the name of its owner."""
    (parts, node), (other_parts, other_node) = _one_level(one), _one_level(other)
    subject = f"a part of {name}" if is_hidden else name
    if jax.tree_util.all_leaves([one, other]):
        if _shape(one) is None or _shape(other) is None:
            yield (
                f"{subject} is {other if _shape(other) is None else one!r}, which is no array. "
                "Declare such a field with equinox.field(static=True)."
            )
        elif _shape(one) != _shape(other):
            yield f"{subject} has the shapes {_shape(one)} and {_shape(other)}. {_ONE_SHAPE}"
    elif type(one) is not type(other):
        yield f"{subject} is {_kind(one)} in one, and {_kind(other)} in the other. {_ONE_SHAPE}"
    elif node != other_node:
        yield _static_difference(name if dataclasses.is_dataclass(one) else subject, one, other)
    else:
        is_function = isinstance(one, functools.partial)
        for (path, part), (_, other_part) in zip(parts, other_parts):
            step = jax.tree_util.keystr(path)
            hides = is_hidden or is_function or step.startswith("._")
            yield from _differences(name if hides else name + step, part, other_part, hides)


def _one_level(tree: PyTree) -> tuple[list[tuple[Any, PyTree]], Any]:
    """A node's children with their keys, and what else it holds."""
    return jax.tree.flatten_with_path(tree, is_leaf=lambda part: part is not tree)


def _static_difference(name: str, one: PyTree, other: PyTree) -> str:
    """Words for two nodes of one type that differ in more than their children."""
    if isinstance(one, functools.partial):
        return f"{name} is another function in each. {_ONE_FUNCTION}"
    for field in dataclasses.fields(one) if dataclasses.is_dataclass(one) else ():
        values = getattr(one, field.name), getattr(other, field.name)
        if field.metadata.get("static") and values[0] != values[1]:
            is_plain = all(isinstance(value, str | int | float | None) for value in values)
            shown = " ({!r} and {!r})".format(*values) if is_plain else ""
            return (
                f"{name}.{field.name.lstrip('_')} differs{shown}, and is fixed when a step is "
                "compiled. Give all the instances the same one, or loop over them."
            )
    if isinstance(one, dict):
        return f"{name} has the keys {list(one)} and {list(other)}. {_ONE_SHAPE}"
    return f"{name} has other parts in one than in the other. {_ONE_SHAPE}"


def _kind(part: PyTree) -> str:
    if part is None:
        return "None"
    if isinstance(part, functools.partial):
        return "a function"
    return "an array" if eqx.is_array_like(part) else f"a {type(part).__name__.lstrip('_')}"
