"""The facts of a least-squares objective."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mcjax import _checks
from mcjax._errors import InputError


class LeastSquares:
    """f(x) = weight * |X x - y|^2 / (2N), of any rank."""

    def __init__(self, features: Any, targets: Any, weight: float = 1.0) -> None:
        self.features, self.targets = regression_data(features, targets)
        rows, self.d = self.features.shape
        left, singular, right = np.linalg.svd(self.features, full_matrices=False)
        kept = singular > singular[0] * max(rows, self.d) * np.finfo(float).eps
        if not kept.any():
            raise InputError("All features are zero, so there is nothing to fit.")
        left, singular, right = left[:, kept], singular[kept], right[kept]
        curvatures = weight * singular**2 / rows
        self.mu, self.L = float(curvatures[-1]), float(curvatures[0])
        self.root = np.sqrt(curvatures)[:, None] * right  # root' root is the Hessian
        self.inverse_root = right.T / np.sqrt(curvatures)
        self.x_star = right.T @ (left.T @ self.targets / singular)
        self.errors = self.features @ self.x_star - self.targets
        self.f_star = weight * float(np.mean(self.errors**2)) / 2
        self.squared_norms = np.sum(self.features**2, axis=1)

    def row_noise(self) -> dict[str, float]:
        """A, B and C for the mean gradient over any non-empty set of rows."""
        leverage = np.sum((self.features @ self.inverse_root) ** 2, axis=1)
        return abc(self.squared_norms * leverage, self.squared_norms * self.errors**2)


def regression_data(features: Any, targets: Any) -> tuple[np.ndarray, np.ndarray]:
    features = _checks.finite_array("features", features, 2)
    targets = _checks.finite_array("targets", targets, 1)
    if len(features) != len(targets):
        raise InputError(f"features has {len(features)} rows, but targets has {len(targets)}.")
    return features, targets


def abc(squared_gains: np.ndarray, squared_residuals: np.ndarray) -> dict[str, float]:
    """A, B and C for fields H_z y + r_z, from each |H_z H^(-1/2)|^2 and |r_z|^2."""
    beta, residual = 2 * float(squared_gains.max()), float(squared_residuals.max())
    return {"A": 0.0, "B": 2 * beta if residual else beta, "C": 2 * residual}


def quadratic_gap(root: np.ndarray, x_star: np.ndarray) -> Callable[[jax.Array], jax.Array]:
    """|root (x - x*)|^2 / 2. Unlike f(x) - f*, it keeps its digits as x nears x*."""
    return lambda x: jnp.sum((jnp.asarray(root / 2**0.5) @ (x - x_star)) ** 2)


def start(given: Any, shape: tuple[int, ...], name: str = "x0") -> np.ndarray:
    array = np.zeros(shape) if given is None else _checks.finite_array(name, given)
    if array.shape not in ((), shape):
        raise InputError(f"{name} must have shape {shape}; got {array.shape}.")
    return np.broadcast_to(array, shape)
