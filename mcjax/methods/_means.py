"""The running mean of a method's outputs, and how fast its gap falls."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax._util.jax_helpers import PyTree
from mcjax.core import Schedule
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._schedules import PowerLaw, decay


class Mean(NamedTuple):
    """The mean of the points so far, which `sgd(average=...)` and `averaged` both keep."""

    value: CompensatedSum
    weight: CompensatedSum | None = None  # the sum of the weights; None if they are equal

    def including(self, point: PyTree, count: jax.Array, weight: ArrayLike = 1.0) -> "Mean":
        """The mean with one more point, the `count`-th. With equal weights, `weight` is ignored."""
        if self.weight is None:
            return Mean(self.value.towards(point, 1 / count))
        weights = self.weight.plus(weight)
        share = weight / jnp.where(weights.total > 0, weights.total, 1)
        return Mean(self.value.towards(point, share), weights)


def uniform_rate(sizes: PowerLaw, start: int = 0) -> Schedule | None:
    """One over the number of averaged steps. It claims nothing, and is infinite, up to `start`.

    With b < 1/2 the squared bias k^-2b outlasts that, but only on a problem that has a bias.
    """
    if sizes.b < 0.5:
        return None
    if start == 0:
        return decay(sizes.k0, 1)
    return lambda k: jnp.where(k > start, 1 / (k - start + sizes.k0), jnp.inf)


def weighted_rate(sizes: PowerLaw) -> Schedule | None:
    """One over the squared sum of the step sizes, if their squares have a finite sum.

    Summing the updates shows that the weighted errors add up to a limit, which is then divided by
    the sum of the weights.
    """
    if sizes.b <= 0.5:
        return None

    def rate(k: jax.Array) -> jax.Array:
        log_growth = jnp.log1p(k / sizes.k0)
        total = log_growth if sizes.b == 1 else jnp.expm1((1 - sizes.b) * log_growth)
        return total**-2

    return rate
