"""The structure of a saved state as JSON, and its way back into a running one.

No code is stored, so a class comes back as a named tuple. Its leaves keep their order.
"""

import ast
import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree

Layout = dict[str, Any] | None


class RenamedKeys(collections.OrderedDict):
    """A dictionary whose keys were stored as text, and would sort differently as such."""


jax.tree_util.register_pytree_with_keys(
    RenamedKeys,
    lambda node: ([(jax.tree_util.DictKey(key), node[key]) for key in node], tuple(node)),
    lambda keys, children: RenamedKeys(zip(keys, children)),
)


def encode(node: PyTree, name: str, store: Callable[[str, Any], str]) -> Layout:
    """The layout of a pytree. `store(name, leaf)` keeps a leaf, and returns its name."""
    if node is None:
        return None
    if jax.tree_util.all_leaves([node]):
        generator = str(jax.random.key_impl(node)) if is_key(node.dtype) else None
        return {"array": store(name, node), "key": generator, "dtype": str(node.dtype)}
    children = list(_children(node))
    labels = [label for label, _ in children]
    layout: dict[str, Any] = {"type": type(node).__name__, "fields": []}
    for label, child in children:
        stored_label = label if type(label) in (int, str) else str(label)
        layout["fields"].append([stored_label, encode(child, f"{name}_{label}", store)])
    if isinstance(node, dict) and _is_literal(labels):
        layout["keys"] = repr(labels)
    return layout


def decode(layout: Layout, fetch: Callable[[str], np.ndarray]) -> PyTree:
    """The pytree of a layout. `fetch(name)` gives a stored leaf."""
    if layout is None:
        return None
    if "array" in layout:
        array = fetch(layout["array"])
        if layout["key"]:
            return jax.random.wrap_key_data(jnp.asarray(array), impl=layout["key"])
        return array.astype(jnp.dtype(layout.get("dtype", array.dtype)), copy=False)
    labels = [label for label, _ in layout["fields"]]
    children = [decode(child, fetch) for _, child in layout["fields"]]
    if "keys" in layout:
        labels = ast.literal_eval(layout["keys"])
    are_distinct = len(set(labels)) == len(labels)
    match layout["type"]:
        case "dict" | "RenamedKeys" if are_distinct:
            kind = dict if _are_sorted(labels) else RenamedKeys
            return kind(zip(labels, children))
        case "OrderedDict" | "defaultdict" if are_distinct:
            return collections.OrderedDict(zip(labels, children))
        case "list":
            return children
        case "tuple":
            return tuple(children)
    name = layout["type"] if layout["type"].isidentifier() else "Node"
    return collections.namedtuple(name, map(str, labels), rename=True)(*children)


def leaves_like(model: PyTree, tree: PyTree) -> list[Any]:
    """The leaves of a tree that may have been stored, in the order of the model's.

    Raises:
        ValueError: If the two are not the same up to what storage changes.
    """
    if model is None or jax.tree_util.all_leaves([model]):
        if jax.tree.structure(tree) != jax.tree.structure(model):
            raise ValueError("a leaf stands against a container")
        return jax.tree.leaves(tree)
    if jax.tree_util.all_leaves([tree]):
        raise ValueError("a container stands against a leaf")
    wanted = list(_children(model))
    found = list(_children(tree))
    if isinstance(model, Mapping) or isinstance(tree, Mapping):
        # A dictionary may leave out the parts that are None.
        wanted = [(label, part) for label, part in wanted if part is not None]
        found = [(label, child) for label, child in found if child is not None]
        found = _in_order([label for label, _ in wanted], found)
    pairs = zip(wanted, found, strict=True)
    return [leaf for (_, part), (_, child) in pairs for leaf in leaves_like(part, child)]


def _children(node: PyTree) -> Iterator[tuple[Any, PyTree]]:
    if node is None:
        return
    one_level, _ = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
    for (entry,), child in one_level:
        yield getattr(entry, "name", getattr(entry, "key", getattr(entry, "idx", None))), child


def _in_order(labels: list[Any], children: list[tuple[Any, PyTree]]) -> list[tuple[Any, PyTree]]:
    """A dictionary's entries by their keys, which storage may have turned into text."""
    names = [str(label) for label in labels]
    by_name = {str(label): (label, child) for label, child in children}
    if len(set(names)) < len(names) or any(" at 0x" in name for name in names):
        return children  # text does not tell these keys apart, and storage kept their order
    if set(names) != set(by_name):
        raise ValueError("the keys differ")
    return [by_name[name] for name in names]


def _is_literal(labels: list[Any]) -> bool:
    try:
        return ast.literal_eval(repr(labels)) == labels
    except (ValueError, SyntaxError):
        return False


def _are_sorted(labels: list[Any]) -> bool:
    try:
        return sorted(labels) == labels
    except TypeError:
        return False
