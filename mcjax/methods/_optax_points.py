"""The point at which an Optax rule is evaluated, where that is not its iterate.

A transformation is a pair of closures, so only its state shows which rules it is made of.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from optax.contrib import MechanicState, SAMState, ScheduleFreeState, schedule_free_eval_params

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float
from mcjax.methods._compensated import CompensatedSum


class SlowWeights(NamedTuple):
    """The state of a rule with `optax.lookahead` in it, whose fast weights are the iterate."""

    slow: tuple[CompensatedSum, ...]  # one for each lookahead, from the innermost
    inner: PyTree


_RULES = {SlowWeights: "lookahead", ScheduleFreeState: "schedule-free", SAMState: "SAM"}


def find(state: PyTree, kinds: tuple[type, ...]) -> list[Any]:
    """The outermost parts of a state that are of these types."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def evaluated(state: PyTree, x: PyTree) -> PyTree | None:
    """The point that the rule's authors evaluate, or None if that is the iterate x."""
    points = [(rule, _of_rule(rule, x)) for rule in find(state, tuple(_RULES))]
    points = [(rule, point) for rule, point in points if point is not None]

    def of_its_rule(leaf: jax.Array, *candidates: jax.Array) -> jax.Array:
        own = [i for i, candidate in enumerate(candidates) if candidate is not leaf]
        if len(own) > 1:
            raise _conflict(points[own[0]][0], points[own[1]][0])
        return candidates[own[0]] if own else leaf

    return jax.tree.map(of_its_rule, x, *(point for _, point in points)) if points else None


def check_use(state: PyTree, x: PyTree, *, is_scaled: bool, is_projected: bool) -> None:
    """Refuse to alter the moves of a rule that keeps a second point in step with them."""
    if find(find(state, (MechanicState,)), (ScheduleFreeState,)):
        raise InputError(
            "mechanize rescales the moves of the schedule-free rule inside it, whose evaluated "
            "point then has no meaning. Use one of the two."
        )
    for rule in find(state, tuple(_RULES)):
        name = _RULES[type(rule)]
        if is_scaled and evaluated(rule, x) is not None:
            raise InputError(
                f"A {name} rule makes its own moves, which a step size must not rescale. Give it "
                "a learning rate, and pass it alone: sgd(optimiser), not transform=."
            )
        if isinstance(rule, SAMState):  # its second point is an earlier, projected iterate
            check_use(rule.opt_state, x, is_scaled=is_scaled, is_projected=is_projected)
        elif is_projected:
            raise InputError(
                f"A {name} rule outputs a point that it keeps beside the iterate, and `project` "
                "would not hold that point in the set. Leave out `project`, or use another rule."
            )


def part_of(x: PyTree, like: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """x as a rule sees it that sees `like`, and the function that puts such a part back into x.

    Inside `optax.masked` or `partition` a rule sees some leaves, and inside `flatten` one vector.
    """
    if isinstance(like, jax.Array) and like.shape != getattr(x, "shape", None):
        flat, unravel = ravel_pytree(x)
        if flat.shape != like.shape:
            raise InputError(
                "optax.flatten inside a mask hides which parameters its rule moves, and mcjax "
                "needs them to evaluate that rule. Leave out optax.flatten."
            )
        return flat, unravel

    def is_masked(node: PyTree) -> bool:
        return isinstance(node, optax.MaskedNode)

    def put_back(part: PyTree) -> PyTree:
        return jax.tree.map(
            lambda new, old: old if is_masked(new) else new, part, x, is_leaf=is_masked
        )

    part = jax.tree.map(
        lambda seen, own: seen if is_masked(seen) else own, like, x, is_leaf=is_masked
    )
    return part, put_back


def _of_rule(rule: SlowWeights | ScheduleFreeState | SAMState, x: PyTree) -> PyTree | None:
    if isinstance(rule, SlowWeights):
        if inner := find(rule.inner, (ScheduleFreeState,)):
            raise _conflict(rule, inner[0])
        slow = rule.slow[-1].total
        while isinstance(slow, optax.LookaheadParams):
            slow = slow.slow
        return part_of(x, slow)[1](slow)
    if isinstance(rule, ScheduleFreeState):
        part, put_back = part_of(x, rule.z)
        if evaluated(rule.base_optimizer_state, part) is not None:
            raise _conflict(rule, find(rule.base_optimizer_state, tuple(_RULES))[0])
        return put_back(schedule_free_eval_params(rule._replace(z=as_float(rule.z)), part))
    if rule.cache is None:  # opaque SAM takes its adversarial steps within one update
        return evaluated(rule.opt_state, x)
    part, put_back = part_of(x, rule.cache)
    is_synced = rule.steps_since_sync == 0
    outer = jax.tree.map(lambda now, cached: jnp.where(is_synced, now, cached), part, rule.cache)
    inner = evaluated(rule.opt_state, outer)
    return put_back(outer if inner is None else inner)


def _conflict(first: PyTree, second: PyTree) -> InputError:
    return InputError(
        f"This optimiser combines a {_RULES[type(first)]} rule with a {_RULES[type(second)]} rule. "
        "Each is evaluated at a point of its own, and Optax defines none for the two together. "
        "Leave one out. SAM can go around a schedule-free rule, or inside it with opaque_mode=True."
    )
