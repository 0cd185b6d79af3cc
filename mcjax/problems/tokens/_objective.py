"""A mean loss with a ridge: its certified optimum, and a gap that keeps its digits."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import as_float, on_host
from mcjax.problems.learning import strongly_convex
from mcjax.problems.tokens._losses import Model

_GAUSS_POINTS = (0.5 - math.sqrt(3) / 6, 0.5 + math.sqrt(3) / 6)
_ROUNDING_ULPS = 64  # by which a difference of two values of f may be wrong
_PROBED_ROWS = 256


class Objective:
    """f(x) = the mean over the rows of loss(x, features, target) + ridge |x|^2 / 2.

    Attributes:
        rows: The features, with the target as a last column.
        tolerance: The most by which `f_star` exceeds the least value, if the loss is convex.
    """

    def __init__(self, model: Model, features: np.ndarray, ridge: float) -> None:
        self.model = model
        self.rows = np.c_[features, model.targets]
        self.ridge = ridge
        optimum = strongly_convex(self._of_vector, model.x0.ravel(), ridge)
        self.x_star = optimum.point.reshape(model.x0.shape)
        self.tolerance = optimum.tolerance
        with on_host():
            losses = jax.jit(self.losses)
            self._least_losses = np.asarray(losses(self.x_star, self.rows))
            losses_at_zero = np.asarray(losses(np.zeros_like(self.x_star), self.rows))
        penalty = ridge * float(np.sum(self.x_star**2)) / 2
        self.f_star = float(self._least_losses.mean()) + penalty
        # The size of the terms that are rounded in f. A loss near 0 is a difference of larger ones.
        sizes = np.abs(self._least_losses) + np.abs(np.nan_to_num(losses_at_zero, posinf=0))
        self._size = float(sizes.mean()) + penalty
        if not (math.isfinite(self.f_star) and self.tolerance <= 1e-16 * self._size):
            raise InputError(
                f"The least value, {self.f_star:.6g}, could be certified only to within "
                f"{self.tolerance:.2g}. The loss must be finite, convex and smooth. If it is, "
                "standardize the features or take a larger ridge."
            )

    def loss(self, x: ArrayLike, row: jax.Array) -> jax.Array:
        """The loss of one row, without the ridge."""
        return self.model.loss(jnp.asarray(x), row[:-1], row[-1])

    def losses(self, x: ArrayLike, rows: ArrayLike) -> jax.Array:
        return jax.vmap(self.loss, (None, 0))(x, as_float(rows))

    def value(self, x: jax.Array) -> jax.Array:
        return self.losses(x, self.rows).mean() + self.ridge * jnp.sum(x**2) / 2

    def gap(self, x: jax.Array) -> jax.Array:
        """f(x) - f*. As a difference it loses two digits for each that x gains.

        As the integral of f's slope from x* to x it loses one, as x - x* itself does. Gauss's rule
        for that integral is right only near x*, so it is taken where the difference confirms it.
        """
        x_star = as_float(self.x_star)
        error = x - x_star
        difference = jnp.mean(self.losses(x, self.rows) - as_float(self._least_losses))
        difference += self.ridge * jnp.sum(error * (x + x_star)) / 2

        def slope(share: float) -> jax.Array:
            return jax.jvp(self.value, (x_star + share * error,), (error,))[1]

        integral = sum(map(slope, _GAUSS_POINTS)) / 2
        rounding = _ROUNDING_ULPS * float(jnp.finfo(x.dtype).eps) * self._size
        is_confirmed = jnp.abs(integral - difference) <= rounding
        return jnp.where(is_confirmed, jnp.maximum(integral, 0), difference)

    def hessian(self) -> np.ndarray:
        """The Hessian of f at x*, for the flattened iterate."""

        def column(direction: jax.Array) -> jax.Array:
            return jax.jvp(jax.grad(self._of_vector), (self.x_star.ravel(),), (direction,))[1]

        with on_host():
            return np.asarray(jax.lax.map(column, jnp.eye(self.x_star.size)))

    def gradients(self) -> np.ndarray:
        """The gradients of the rows' losses at x*, flattened."""
        with on_host():
            gradients = jax.jit(jax.vmap(jax.grad(self.loss), (None, 0)))(self.x_star, self.rows)
        return np.asarray(gradients).reshape(len(self.rows), -1)

    def probed_curvature(self) -> float:
        """The largest that the longest rows show at x0 and x*. A negative one is refused."""
        d = self.x_star.size
        longest = np.argsort(np.linalg.norm(self.rows[:, :-1], axis=1))[-_PROBED_ROWS:]
        with on_host():
            hessian = jax.jit(jax.hessian(self.loss))
            spectra = [
                np.linalg.eigvalsh(np.asarray(hessian(x, row)).reshape(d, d))
                for x in (self.model.x0, self.x_star)
                for row in self.rows[longest]
            ]
        least = float(np.min(spectra))
        largest = float(np.max(spectra))
        if least < -1e-8 * max(largest, self.ridge):
            raise InputError(
                f"The loss is not convex: on one row it has the curvature {least:.3g}. So no f* "
                "can be certified. Use mcjax.Problem, with metrics={'loss': f} in place of a gap."
            )
        return largest

    def _of_vector(self, vector: jax.Array) -> jax.Array:
        return self.value(vector.reshape(self.model.x0.shape))
