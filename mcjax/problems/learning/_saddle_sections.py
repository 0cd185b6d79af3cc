"""One player's side of a saddle function, in a form that can be averaged and minimised exactly.

A section turns a function of that player into coefficients that are linear in the function. They
are taken in JAX, by differentiating at 0, and minimised in NumPy or in JAX.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp

Function = Callable[[jax.Array], jax.Array]
Array = Any  # NumPy's or JAX's, and the result is of the same kind; leading axes are batches

_NEWTON_STEPS = 12


class Section(Protocol):
    """A family of convex functions of one player, on that player's domain."""

    def coefficients(self, function: Function, size: int) -> jax.Array:
        """The numbers that stand for a member of the family, a function of `size` variables."""
        ...

    def minimiser(self, coefficients: Array) -> Array: ...
    def value(self, coefficients: Array, point: Array) -> Array: ...


def least(section: Section, coefficients: Array) -> Array:
    """The least value on the domain of the function with these coefficients."""
    return section.value(coefficients, section.minimiser(coefficients))


def safe_norm(vector: jax.Array) -> jax.Array:
    """The norm, with the subgradient 0 at the origin, where autodiff would give NaN."""
    squared = jnp.sum(vector**2)
    return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1)), 0)


def _norms(vectors: Array) -> Array:
    return (vectors**2).sum(axis=-1) ** 0.5


def _largest(vectors: Array) -> Array:
    return vectors.max(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Isotropic:
    """c + g.u + rho |u|^2 / 2 + kappa |u| on a ball. Its coefficients are (g, c)."""

    radius: float
    rho: float = 0.0
    kappa: float = 0.0

    def coefficients(self, function: Function, size: int) -> jax.Array:
        value, gradient = jax.value_and_grad(function)(jnp.zeros(size))
        return jnp.append(gradient, value)

    def minimiser(self, coefficients: Array) -> Array:
        xp = coefficients.__array_namespace__()
        gradient = coefficients[..., :-1]
        pull = xp.maximum(_norms(gradient) - self.kappa, 0)
        if self.rho:
            length = xp.minimum(pull / self.rho, self.radius)
        else:
            length = self.radius * (pull > 0).astype(pull.dtype)
        return -gradient * (length / xp.where(pull > 0, pull + self.kappa, 1))[..., None]

    def value(self, coefficients: Array, point: Array) -> Array:
        linear = (coefficients[..., :-1] * point).sum(axis=-1)
        length = _norms(point)
        return coefficients[..., -1] + linear + self.rho * length**2 / 2 + self.kappa * length


@dataclass(frozen=True)
class Quadratic:
    """A convex quadratic in (w, a, b), with w on a ball, where a and b are free and uncoupled."""

    radius: float

    def coefficients(self, function: Function, size: int) -> jax.Array:
        """The matrix Q with function(u) = (u, 1)' Q (u, 1) / 2."""
        value, gradient = jax.value_and_grad(function)(jnp.zeros(size))
        top = jnp.column_stack([jax.hessian(function)(jnp.zeros(size)), gradient])
        return jnp.vstack([top, jnp.append(gradient, 2 * value)])

    def minimiser(self, coefficients: Array) -> Array:
        xp = coefficients.__array_namespace__()
        Q = coefficients
        of_w = slice(None, -3)
        of_free = slice(-3, -1)
        of_one = -1
        diagonal = xp.linalg.diagonal(Q)[..., of_free, None]
        best = -Q[..., of_free, :] / xp.where(diagonal > 0, diagonal, 1)  # a and b, given (w, 1)
        reduced = Q + Q[..., of_free] @ best
        w = on_ball(reduced[..., of_w, of_w], reduced[..., of_w, of_one], self.radius)
        free = (best[..., of_w] @ w[..., None])[..., 0] + best[..., of_one]
        return xp.concatenate([w, free], axis=-1)

    def value(self, coefficients: Array, point: Array) -> Array:
        xp = coefficients.__array_namespace__()
        lifted = xp.concatenate([point, xp.ones_like(point[..., :1])], axis=-1)
        return (lifted[..., None, :] @ coefficients @ lifted[..., None])[..., 0, 0] / 2


def on_ball(hessian: Array, gradient: Array, radius: float) -> Array:
    """The minimiser of a convex quadratic on a ball, by Newton's method on its multiplier."""
    xp = hessian.__array_namespace__()
    curvatures, basis = xp.linalg.eigh(hessian)
    pull = -(gradient[..., None, :] @ basis)[..., 0, :]
    # In the problem's own units, so that the floor on flat directions is rounding at any scale.
    unit = _largest(abs(curvatures)) + _largest(abs(pull)) / radius
    unit = xp.where(unit > 0, unit, 1)
    pull = pull / unit
    curvatures = xp.maximum(curvatures / unit, xp.finfo(pull.dtype).eps)
    multiplier = xp.maximum(_largest(abs(pull) / radius - curvatures), 0)
    # 1 / |w| is concave and nearly linear in the multiplier, so this rises to the root.
    for _ in range(_NEWTON_STEPS):
        w = pull / (curvatures + multiplier)
        length = _norms(w)[..., None]
        slope = (w**2 / (curvatures + multiplier)).sum(axis=-1, keepdims=True)
        multiplier += xp.maximum(length / radius - 1, 0) * length**2 / xp.where(slope > 0, slope, 1)
    return (basis @ (pull / (curvatures + multiplier))[..., None])[..., 0]
