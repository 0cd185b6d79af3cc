"""The chain Z_{k+1} = F Z_k + w_k, its stationary covariance and the decay of F^k."""

from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from mcjax._util.bits import bits64
from mcjax._util.errors import InputError, warn
from mcjax.core import Chain

Noise = Literal["uniform", "sign", "gaussian"]

_REFINEMENTS = 4  # SciPy's Lyapunov solver loses digits to an eigenvalue near -1


class LinearSystem(Chain):
    """Z_{k+1} = dynamics Z_k + scale w_k, where the entries of w are independent."""

    dynamics: np.ndarray
    z0: np.ndarray
    scale: float
    noise: Noise = eqx.field(static=True)

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.asarray(self.z0, float)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        return jnp.asarray(self.dynamics) @ z + self.scale * self._shocks(key, len(z))

    def _shocks(self, key: jax.Array, n: int) -> jax.Array:
        if self.noise == "gaussian":
            return jax.random.normal(key, (n,))
        words = jnp.concatenate(bits64(key, jnp.arange((n + 1) // 2)))[:n].astype(jnp.int32)
        if self.noise == "sign":
            return jnp.where(words < 0, -1.0, 1.0)
        odd_numbers = (words >> 7) | 1  # 2^24 of them, which both precisions hold exactly
        return odd_numbers.astype(float) * 2.0**-24


def unit_covariance(dynamics: np.ndarray) -> np.ndarray:
    """The stationary covariance for noise of variance 1: the solution of S = F S F' + I.

    S is monotone in the last term, so the residual's norm bounds the relative error of x'Sx.
    """
    identity = np.eye(len(dynamics))

    def residual(covariance: np.ndarray) -> np.ndarray:
        return dynamics @ covariance @ dynamics.T + identity - covariance

    def error(covariance: np.ndarray) -> float:
        rounding = np.finfo(float).eps * np.linalg.norm(covariance, 2)
        return float(np.linalg.norm(residual(covariance), 2) + rounding)

    cause = "dynamics is too near instability, or amplifies too much before it decays"
    refusal = (
        f"The stationary covariance is lost to rounding: {cause}. Scale dynamics down or, if the "
        "states have very different units, bring them to one."
    )
    try:
        covariance = linalg.solve_discrete_lyapunov(dynamics, identity)
        for _ in range(_REFINEMENTS):
            if error(covariance) < 1e-10:
                break
            refined = covariance + linalg.solve_discrete_lyapunov(dynamics, residual(covariance))
            covariance = min(covariance, refined, key=error)
    except ValueError:  # singular or not finite
        raise InputError(refusal) from None
    if np.linalg.eigvalsh(covariance)[0] < 0.5:  # the exact one is at least 1
        raise InputError(refusal)
    if error(covariance) > 1e-5:
        warn(
            "The stationary covariance, and with it mu and the gap, could be verified only to a "
            f"relative error of {error(covariance):.1g}: {cause}."
        )
    return covariance


class PowerNorms(NamedTuple):
    """Upper bounds over the norms |F^k|, for k >= 0."""

    largest: float
    total: float
    total_of_squares: float


def power_norms(matrix: np.ndarray) -> PowerNorms | None:
    """The bounds for a matrix; None if its powers decay too slowly to find them."""
    power = np.eye(len(matrix))
    norms = []
    for _ in range(min(100_000, 10**9 // len(matrix) ** 3 + 10)):
        norms.append(float(np.linalg.norm(power, 2)))
        power = power @ matrix
        if norms[-1] < 1e-13:
            break
    # Each later stretch of as many powers is smaller by the factor `last`.
    last = norms.pop()
    if last >= 1:
        return None
    return PowerNorms(
        largest=max(norms),
        total=sum(norms) / (1 - last),
        total_of_squares=float(np.sum(np.square(norms))) / (1 - last**2),
    )
