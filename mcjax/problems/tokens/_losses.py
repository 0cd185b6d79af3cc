"""The loss of one row, with what is known of its derivatives."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import on_host
from mcjax.core import call_checked, check_scalar
from mcjax.problems._least_squares import start_or_zero
from mcjax.problems.learning import signs

LossName = Literal["logistic", "softmax"]
Loss = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]  # of x, features and a target


class ScoreBounds(NamedTuple):
    """For a loss of linear scores: bounds on its first two derivatives in those scores."""

    slope: float
    curvature: float


class Model(NamedTuple):
    loss: Loss
    targets: np.ndarray  # as the loss takes them
    x0: np.ndarray
    bounds: ScoreBounds | None  # None for the user's loss


def model(
    loss: LossName | Loss, features: np.ndarray, targets: np.ndarray, x0: ArrayLike | None
) -> Model:
    """The named loss or the user's, for this table."""
    d = features.shape[1]
    if callable(loss):
        start = np.zeros(d) if x0 is None else checks.finite_array("x0", x0)

        def call(*arguments: jax.Array) -> None:
            check_scalar("loss", call_checked("loss", loss, "x, features, target", arguments, ()))

        with on_host():
            jax.eval_shape(call, start, features[0], targets[0])
        return Model(loss, targets, start, None)
    if checks.one_of("loss", loss, get_args(LossName)) == "logistic":
        start = start_or_zero("x0", x0, (d,))
        return Model(_logistic, signs(targets), start, ScoreBounds(slope=1, curvature=1 / 4))
    classes, numbers = np.unique(targets, return_inverse=True)
    if len(classes) < 2 or (classes % 1).any():
        raise InputError(
            "Softmax needs two or more classes, named by whole numbers; the targets take "
            f"{len(classes):,} values from {classes[0]:g} to {classes[-1]:g}."
        )
    start = start_or_zero("x0", x0, (len(classes), d))
    bounds = ScoreBounds(slope=math.sqrt(2), curvature=1 / 2)
    return Model(_softmax, numbers.astype(float), start, bounds)


@jax.custom_jvp
def _softplus(score: jax.Array) -> jax.Array:
    return jax.nn.softplus(score)


# A step then needs one exponential and no logarithm.
_softplus.defjvps(lambda tangent, _, score: tangent * jax.nn.sigmoid(score))


def _logistic(x: jax.Array, features: jax.Array, sign: jax.Array) -> jax.Array:
    return _softplus(-sign * (features @ x))


def _softmax(x: jax.Array, features: jax.Array, number: jax.Array) -> jax.Array:
    is_own_class = jnp.arange(len(x), dtype=number.dtype) == number
    return -jnp.sum(jnp.where(is_own_class, jax.nn.log_softmax(x @ features), 0))
