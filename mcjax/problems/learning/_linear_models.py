"""Losses of a linear score s = w . features, on a ball."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax.methods import ball
from mcjax.problems.learning._learning import Learning, certified
from mcjax.problems.learning._solvers import Optimum, into_ball, saddle_point, smooth_on_ball
from mcjax.problems.learning._tables import prepared, signs
from mcjax.theory.stability import Constants

Loss = Literal["linear", "logistic", "huber", "hinge", "absolute", "sigmoid"]


def linear_model(
    features: ArrayLike,
    targets: ArrayLike,
    loss: Loss = "logistic",
    *,
    radius: float = 2.0,
    huber_delta: float = 1.0,
    normalize: bool = True,
) -> Learning:
    """A loss of the score s = w . features and the target y, on a ball, started at 0.

    Args:
        features: One row for each member of the population.
        targets: One for each row. Of two classes, the larger label is y = +1, the other y = -1.
        loss: For two classes, "linear" (a constant less y s), "logistic", "hinge", or "sigmoid",
            1 / (1 + exp(y s)), which is not convex and has no ball. For real targets, "huber" or
            "absolute".
        radius: That of the ball.
        huber_delta: Where Huber's loss turns linear.
        normalize: Standardize the columns and then give each row norm 1. Targets are not scaled.

    Returns:
        The task, with its constants and, if the loss is convex, its minimiser.

    Examples:
        >>> task = linear_model([[1.0], [2.0], [4.0], [5.0]], [0, 0, 1, 1], "hinge")
        >>> float(task.risk(task.x0))
        1.0
    """
    checks.one_of("loss", loss, get_args(Loss))
    features, targets = prepared(features, targets, normalize)
    if loss not in ("huber", "absolute"):
        targets = signs(targets)
    radius = checks.real("radius", radius, above=0)
    of_score, constants = _score_loss(
        loss,
        X=np.linalg.norm(features, axis=1).max(),
        Y=np.abs(targets).max(),
        r=radius,
        delta=checks.real("huber_delta", huber_delta, above=0),
    )
    dimension = features.shape[1]
    task = Learning(
        lambda w, row: of_score(row[:-1] @ w, row[-1]),
        np.c_[features, targets],
        x0=np.zeros(dimension),
        constants=constants,
    )
    if loss == "sigmoid":
        return certified(task)
    if loss == "hinge":
        optimum = _piecewise_optimum(features * targets[:, None], np.ones(len(targets)), 0, radius)
    elif loss == "absolute":
        optimum = _piecewise_optimum(features, targets, -1, radius)
    else:
        optimum = smooth_on_ball(task.risk, dimension, radius)
    return _on_ball(task, radius, optimum)


def pairwise_auc(
    features: ArrayLike, targets: ArrayLike, *, radius: float = 2.0, normalize: bool = True
) -> Learning:
    """AUC maximization with the logistic loss of the score difference between the two classes.

    The loss of a positive example a and a negative one b is log(1 + exp(-w . (a - b))), and that
    of two examples of one class is 0. A step uses two consecutive examples of the chain: with
    `chains.iid`, this is the pair chain.

    Args:
        features, targets, normalize: As in `linear_model`, with two classes.
        radius: That of the ball on which w lies.

    Returns:
        The task, with its constants and its minimiser.

    Examples:
        >>> task = pairwise_auc([[1.0], [2.0], [4.0], [5.0]], [0, 0, 1, 1])
        >>> task.x_star.round(3)
        array([2.])
    """
    features, targets = prepared(features, targets, normalize)
    radius = checks.real("radius", radius, above=0)
    X = np.linalg.norm(features, axis=1).max()
    dimension = features.shape[1]

    def loss(w: jax.Array, row: jax.Array, other: jax.Array) -> jax.Array:
        order = (row[-1] - other[-1]) / 2  # 0 within a class
        return jnp.abs(order) * _logistic(order * ((row - other)[:-1] @ w))

    def risk(w: jax.Array, rows: jax.Array, shares: jax.Array | None) -> jax.Array:
        scores = rows[:, :-1] @ w
        labels = rows[:, -1]
        is_ordered = (labels[:, None] > labels[None, :]).astype(scores.dtype)
        losses = is_ordered * _logistic(scores[:, None] - scores[None, :])
        return 2 * (losses.mean() if shares is None else shares @ losses @ shares)

    task = Learning(
        loss,
        np.c_[features, signs(targets)],
        x0=np.zeros(dimension),
        constants=Constants(G=2 * X, L=X**2, f0=math.log(2), B=np.logaddexp(0, 2 * radius * X)),
        _pair_risk=risk,
    )
    return _on_ball(task, radius, smooth_on_ball(task.risk, dimension, radius))


def _score_loss(
    name: Loss, *, X: float, Y: float, r: float, delta: float
) -> tuple[Callable[[jax.Array, jax.Array], ArrayLike], Constants]:
    """A loss of (score, target), and its constants for |features| <= X, |y| <= Y and |w| <= r."""

    def huber(error: float) -> float:
        return error**2 / 2 if error <= delta else delta * (error - delta / 2)

    match name:
        case "linear":
            constants = Constants(G=X, L=0, f0=r * X, B=2 * r * X)
            return lambda s, y: r * X - y * s, constants
        case "logistic":
            constants = Constants(G=X, L=X**2 / 4, f0=math.log(2), B=np.logaddexp(0, r * X))
            return lambda s, y: _logistic(y * s), constants
        case "huber":
            constants = Constants(G=delta * X, L=X**2, f0=huber(Y), B=huber(r * X + Y))
            return lambda s, y: optax.huber_loss(s, y, delta=delta), constants
        case "hinge":
            constants = Constants(G=X, f0=1, B=1 + r * X)
            return lambda s, y: jax.nn.relu(1 - y * s), constants
        case "absolute":
            constants = Constants(G=X, f0=Y, B=r * X + Y)
            return lambda s, y: jnp.abs(s - y), constants
        case "sigmoid":
            constants = Constants(G=X / 4, L=X**2 / 6 / 3**0.5, f0=0.5, B=1, convex=False)
            return lambda s, y: jax.nn.sigmoid(-y * s), constants


@jax.custom_jvp
def _logistic(margin: jax.Array) -> jax.Array:
    return jax.nn.softplus(-margin)


# A step then needs one exponential and no logarithm.
_logistic.defjvps(lambda tangent, _, margin: -tangent * jax.nn.sigmoid(-margin))


def _on_ball(task: Learning, radius: float, optimum: Optimum) -> Learning:
    """The task with its domain, its minimiser there, and the constants that follow from both."""
    assert task.constants is not None
    constants = dataclasses.replace(
        task.constants, D0=np.linalg.norm(optimum.point), diameter=2 * radius
    )
    solved = dataclasses.replace(
        task,
        project=ball(radius),
        constants=constants,
        x_star=optimum.point,
        tolerance=optimum.tolerance,
    )
    return certified(solved)


def _piecewise_optimum(rows: np.ndarray, levels: np.ndarray, low: float, radius: float) -> Optimum:
    """Minimise on a ball the mean of max over low <= alpha <= 1 of alpha (level - row . w)."""

    def descend(w: np.ndarray, size: float) -> np.ndarray:
        return into_ball(w, radius)

    def ascend(alpha: np.ndarray, size: float) -> np.ndarray:
        return np.clip(alpha + size * levels, low, 1)

    def gap(w: np.ndarray, alpha: np.ndarray) -> float:
        shortfall = levels - rows @ w
        primal = np.maximum(shortfall, low * shortfall).sum()
        dual = alpha @ levels - radius * np.linalg.norm(alpha @ rows)
        return (primal - dual) / len(rows)

    saddle = saddle_point(-rows.T, descend, ascend, gap)
    return Optimum(saddle.w, saddle.gap)
