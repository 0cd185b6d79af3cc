"""Optax transformations inside a run: the parameters and the extra arguments that they expect."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from optax.contrib import DifferentiallyPrivateAggregateState, SAMState

from mcjax._util.errors import InputError
from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree, as_float
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._optax_points import SlowWeights, find, part_of

Rule = optax.GradientTransformation | optax.MultiSteps

LINE_SEARCHES = (optax.ScaleByBacktrackingLinesearchState, optax.ScaleByZoomLinesearchState)
_FAILURES = (TypeError, ValueError, LookupError, AttributeError, AssertionError)
_EXPLAINED_ELSEWHERE = (InputError, jax.errors.JAXTypeError, jax.errors.JAXIndexError)


class PerExample(NamedTuple):
    """The state of a rule that takes a batch of gradients, as DP-SGD does. A step's has one."""

    inner: PyTree


# Optax mixes its integer counts with floats, which strict promotion would refuse.
@contextlib.contextmanager
def _usual_promotion() -> Iterator[None]:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@contextlib.contextmanager
def _without_lookahead_warning() -> Iterator[None]:
    """Lookahead logs that it was initialised with the fast weights, which is intended here."""

    def is_another(record: logging.LogRecord) -> bool:
        return "no attribute `fast`" not in record.getMessage()

    logger = logging.getLogger("absl")
    logger.addFilter(is_another)
    try:
        yield
    finally:
        logger.removeFilter(is_another)


def as_transformation(rule: Any) -> Any:
    """`optax.MultiSteps` as the transformation that it stands for, and anything else as it is."""
    if isinstance(rule, optax.MultiSteps):  # so marked, it is passed its rule's extra arguments
        return optax.GradientTransformationExtraArgs(*rule.gradient_transformation())
    return rule


def adapted(transform: optax.GradientTransformation) -> optax.GradientTransformation:
    """The same rule on plain parameters and gradients, as `optax.partition` needs it."""
    transform = optax.with_extra_args_support(transform)
    functions: Any = functools.partial(init, transform), functools.partial(_apply, transform)
    return optax.GradientTransformationExtraArgs(*functions)


@_usual_promotion()
def init(transform: optax.GradientTransformation, x: PyTree) -> PyTree:
    """The transformation's first state, wrapped if it needs slow weights or a batch axis."""
    try:
        with _without_lookahead_warning():
            state = transform.init(x)
    except _EXPLAINED_ELSEWHERE:
        raise
    except _FAILURES as error:
        raise InputError(f"Optax cannot start this transformation from x0: {error}") from error
    slow = []
    weights, inner = x, state
    while lookaheads := _not_yet_adapted(inner, optax.LookaheadState):
        slow.append(CompensatedSum.of(weights))
        weights, inner = optax.LookaheadParams.init_synced(weights), lookaheads[0].fast_state
    if _not_yet_adapted(state, DifferentiallyPrivateAggregateState):
        state = PerExample(state)
    return SlowWeights(tuple(slow), state) if slow else state


def update(
    transform: optax.GradientTransformation,
    state: PyTree,
    x: PyTree,
    key: jax.Array,
    field: Callable[[PyTree], PyTree],
    loss: Callable[[PyTree], jax.Array] | None,
) -> tuple[PyTree, PyTree]:
    """The move from x and the next state, with the extra arguments that the rule asks for.

    Some rules refuse arguments that they do not use, and wrappers hide their rules' signatures.
    So an argument is given only once an attempt without it has failed and named it.
    """
    gradient = field(x)

    def grad_fn(part: PyTree, adversarial_step: int) -> PyTree:
        return part_of(field(part_of(x, part)[1](part)), part)[0]

    def value_fn(part: PyTree) -> jax.Array:
        if loss is None:
            raise InputError(
                "This Optax transformation needs a loss to minimise, and the players of a "
                "SaddleProblem share none. Use a rule that needs only gradients."
            )
        return loss(part_of(x, part)[1](part))

    offers = {
        "value": lambda: value_fn(x),
        "grad": lambda: gradient,
        "key": lambda: key,
        "value_fn": lambda: value_fn,
        "obj_fn": lambda: value_fn,
        "grad_fn": lambda: grad_fn,
    }
    given: dict[str, Any] = {}
    while True:
        try:
            return _apply(transform, gradient, state, x, **given)
        except _EXPLAINED_ELSEWHERE:
            raise
        except _FAILURES as error:
            asked = [name for name in offers if _is_named(name, error)]
            if set(asked) <= set(given):
                raise _refusal(error, state, asked, list(offers)) from error
        given |= {name: offers[name]() for name in asked if name not in given}


@_usual_promotion()
def _apply(
    transform: optax.GradientTransformation,
    gradient: PyTree,
    state: PyTree,
    x: PyTree,
    **extra: Any,
) -> tuple[PyTree, PyTree]:
    """`transform.update`, with the slow weights and the batch axis that `init` found it to need."""
    if isinstance(state, SlowWeights):
        weights = functools.reduce(optax.LookaheadParams, (s.total for s in state.slow), x)
        move, inner = _apply(transform, gradient, state.inner, weights, **extra)
        slow = []
        for each in reversed(state.slow):
            slow.insert(0, each.plus(as_float(move.slow)))
            move = move.fast
        return move, SlowWeights(tuple(slow), inner)
    if isinstance(state, PerExample):
        batch = jax.tree.map(lambda leaf: leaf[None], gradient)
        move, inner = _apply(transform, batch, state.inner, x, **extra)
        if _shapes(inner) != _shapes(state.inner):
            raise ValueError("a rule has taken the batch axis into its state")
        return move, PerExample(inner)
    move, state = transform.update(gradient, state, x, **extra)
    if _shapes(move) != _shapes(x):
        raise ValueError(f"its update has the shapes {_shapes(move)}, not {_shapes(x)}")
    return move, jax.tree.map(_without_measurements, state, is_leaf=_is_monitor)


def _not_yet_adapted(state: PyTree, kind: type) -> list[Any]:
    return [n for n in find(state, (kind, SlowWeights, PerExample)) if isinstance(n, kind)]


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.shape, tree)


def _is_monitor(node: PyTree) -> bool:
    return isinstance(node, optax.MonitorState)


def _without_measurements(node: PyTree) -> PyTree:
    """`optax.monitor` starts without measurements, and a state must keep its structure."""
    return node._replace(measurements={}) if _is_monitor(node) else node


def _is_named(argument: str, error: Exception) -> bool:
    """Whether the error is about this argument. A common word counts only in quotes."""
    return (argument if argument.endswith("_fn") else repr(argument)) in str(error)


def _refusal(error: Exception, state: PyTree, asked: list[str], offers: list[str]) -> InputError:
    """Why Optax failed although it was given all that it asked for and mcjax has."""
    transparent = [sam for sam in find(state, (SAMState,)) if sam.cache is not None]
    if asked:
        reason = (
            f"One of its rules needs {', '.join(asked)}, and another refuses that argument or does "
            "not pass it on, as lookahead and SAM do. Use the two rules apart."
        )
    elif any(is_key(leaf.dtype) for sam in transparent for leaf in find(sam, (jax.Array,))):
        reason = "SAM can hold a rule that draws random numbers only with opaque_mode=True."
    elif find(state, (SlowWeights,)):
        reason = (
            "optax.lookahead works on a pair of fast and slow weights, which the rules around it "
            "may not take. Put them inside it: optax.lookahead(optax.chain(...), ...)."
        )
    elif find(state, (PerExample,)):
        reason = (
            "DP-SGD takes gradients with a batch axis and returns one without, which the rules "
            "around it may not take. Put it first in an optax.chain, and the others after it."
        )
    elif find(state, LINE_SEARCHES):
        reason = (
            "A line search needs the gradient in the form of its parameters. Leave out "
            "optax.flatten around it, and give a mask around it mask_compatible_extra_args=True."
        )
    else:
        reason = f"Check it in a plain Optax loop. The extra arguments on offer are {offers}."
    failure = str(error).partition("\n")[0].rstrip(".")
    return InputError(f"Optax cannot run this transformation: {failure}. {reason}")
