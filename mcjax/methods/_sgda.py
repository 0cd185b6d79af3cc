"""Stochastic gradient descent-ascent."""

from typing import Any

import equinox as eqx
import optax

from mcjax import _checks
from mcjax._errors import InputError
from mcjax._jax import PyTree, as_pytree
from mcjax.methods._sgd import Average, Method, check_transform, sgd


class _EachPlayer(eqx.Module):
    projections: tuple[Any, Any]

    def __call__(self, pair: tuple[PyTree, PyTree]) -> tuple[PyTree, ...]:
        return tuple(x if p is None else p(x) for p, x in zip(self.projections, pair))


def sgda(
    schedule: Any, *, transform: Any = None, project: Any = None, average: Average = None
) -> Method:
    """Simultaneous descent in x and ascent in y, both gradients taken at the old pair.

    The arguments are those of `sgd`. `transform` and `project` act on each player alone: give one
    for both, or a pair in which None leaves a player as it is. The stability paper's output is
    average="step".

    >>> from mcjax import projections
    >>> method = sgda(0.1, project=(projections.ball(1), projections.box(0, 1)), average="step")
    """
    transforms, projections = _pair("transform", transform), _pair("project", project)
    for each in transforms:
        check_transform(each)
    for each in projections:
        if each is not None:
            _checks.function("project", each, "mcjax.projections.ball(1.0)")
    single = sgd(schedule, transform=transforms[0] or transforms[1], average=average)
    if single.schedule is None:
        transforms = single.transform, single.transform
    return Method(
        single.schedule,
        _side_by_side(*transforms) if any(transforms) else None,
        None if project is None else _EachPlayer((*map(as_pytree, projections),)),
        average,
        is_saddle=True,
    )


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    if isinstance(value, optax.GradientTransformation) or not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise InputError(f"{name} must be one for both players or a pair; got {len(value)} items.")
    return value[0], value[1]


def _side_by_side(*transforms: Any) -> optax.GradientTransformation:
    by_player: Any = {str(i): each or optax.identity() for i, each in enumerate(transforms)}
    return optax.partition(by_player, ("0", "1"))
