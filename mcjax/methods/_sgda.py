"""Stochastic gradient descent-ascent."""

from typing import ClassVar, TypeVar

import optax

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Schedule
from mcjax.methods import _optax, _optax_signs
from mcjax.methods._projections import Projection, checked_projections, for_each_player
from mcjax.methods._sgd import SGD, Average, sgd

Part = TypeVar("Part")
ForEach = Part | tuple[Part | None, Part | None] | None  # one for both players, or a pair


class SGDA(SGD):
    """The method that `sgda` makes: SGD along a saddle problem's field."""

    is_saddle: ClassVar[bool] = True


def sgda(
    schedule: Schedule | float | _optax.Rule,
    *,
    transform: ForEach[_optax.Rule] = None,
    project: ForEach[Projection] = None,
    average: Average = None,
) -> SGDA:
    r"""Stochastic gradient descent-ascent, with both gradients taken at the old pair.

    $$x_{k+1} = x_k - \alpha_k \nabla_x \mathrm{loss}(x_k, y_k, Z_k)$$

    $$y_{k+1} = y_k + \alpha_k \nabla_y \mathrm{loss}(x_k, y_k, Z_k)$$

    Here $\alpha_k$ is `schedule(k)`. For a step size of each player's own, see
    `methods.two_timescales`.

    Args:
        schedule: As for `sgd`. Of a complete Optax optimiser, each player gets a copy.
        transform: As for `sgd`, on each player alone: one for both, or a pair in which None leaves
            a player as it is.
        project: Likewise one for both players, or a pair.
        average: As for `sgd`. The stability paper's output is "step".

    Returns:
        A `Method` for a `SaddleProblem`. In its result, `final.x` is the pair of players.

    Examples:
        >>> import jax, jax.numpy as jnp, mcjax
        >>> loss = lambda x, y, z: x * y
        >>> game = mcjax.SaddleProblem(mcjax.chains.iid(1), x0=1, y0=1, loss=loss, gap=jnp.hypot)
        >>> method = mcjax.sgda(0.5, project=(None, mcjax.projections.box(0, 1.25)))
        >>> x, y = mcjax.simulate(game, method, key=jax.random.key(0), runs=1, steps=1).final.x
        >>> x.item(), y.item()
        (0.5, 1.25)
    """
    transforms = [_optax.as_transformation(each) for each in _pair("transform", transform)]
    project = checked_projections(project)
    for each in transforms:
        if each is not None:
            _optax_signs.check_transform(each)
    one_player = sgd(schedule, transform=transforms[0] or transforms[1], average=average)
    if one_player.schedule is None:  # a complete optimiser, of which each player gets a copy
        transforms = one_player.transform, one_player.transform
    return SGDA(
        one_player.schedule,
        _side_by_side(*transforms) if any(transforms) else None,
        for_each_player(project),
        average,
    )


def _pair(name: str, value: PyTree) -> tuple[PyTree, PyTree]:
    if isinstance(value, optax.GradientTransformation) or not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise InputError(f"{name} must be one for both players or a pair; got {len(value)} items.")
    return value[0], value[1]


def _side_by_side(*transforms: optax.GradientTransformation | None) -> optax.GradientTransformation:
    rules = (_optax.adapted(each or optax.identity()) for each in transforms)
    by_player: PyTree = {str(i): rule for i, rule in enumerate(rules)}
    return optax.partition(by_player, ("0", "1"))
