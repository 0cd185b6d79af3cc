"""The optimum, the gap and the constants of a least-squares objective."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError, warn
from mcjax.problems import _rank
from mcjax.theory import round_up


class NoiseBound(NamedTuple):
    """|gradient|^2 <= A |grad f|^2 + B gap + C."""

    A: float
    B: float
    C: float


class LeastSquares:
    """f(x) = weight * |X x - y|^2 / (2N), of any rank.

    Attributes:
        rank: That of X.
        root: A matrix for which root' root is the Hessian.
        inverse_root: Its pseudo-inverse, up to a rotation.
        mu, L: The Hessian's least positive eigenvalue, and its largest.
        x_star: The minimiser of least norm.
        errors: X x* - y.
        squared_norms: Those of the rows of X.
    """

    def __init__(self, features: ArrayLike, targets: ArrayLike, weight: float = 1.0) -> None:
        self.features, self.targets = regression_data(features, targets)
        self.weight = weight
        rows, self.d = self.features.shape
        self.rank = _feature_rank(self.features)
        factors = _rank.factor(self.features, self.rank)
        scale = (weight / rows) ** 0.5
        self.root = _rank.canonical(scale * factors.root)
        self.inverse_root = factors.inverse_root / scale
        with np.errstate(over="ignore"):
            self.mu = float(np.linalg.norm(self.inverse_root, 2) ** -2)
            self.L = float(np.linalg.norm(self.root, 2) ** 2)
        if self.mu == 0 or np.isinf(self.L):
            raise InputError(
                "The squares of the features are beyond float64. Divide each column by its "
                "largest absolute value."
            )
        self.mu = min(self.mu, self.L)  # where they are equal, rounding can swap them
        self.x_star = factors.inverse_root @ (factors.basis.T @ self.targets)
        self.errors = self.features @ self.x_star - self.targets
        if self.rank == rows:  # the fit interpolates, and the errors are only rounding
            self.errors = np.zeros(rows)
        self.f_star = weight * float(np.mean(self.errors**2)) / 2
        self.squared_norms = np.sum(self.features**2, axis=1)

    def row_noise(self) -> NoiseBound:
        """A bound on the mean gradient over any non-empty set of rows."""
        leverage = np.sum((self.features @ self.inverse_root) ** 2, axis=1)
        return affine_noise(self.squared_norms * leverage, self.squared_norms * self.errors**2)

    def conditioning_remedy(self, condition_number: float) -> str:
        """The advice to standardize the features, if that would halve the condition number."""
        columns = self.features / _rank.units(np.abs(self.features).max(axis=0))  # no overflow
        varies = np.ptp(columns, axis=0) > 0
        centred = columns[:, varies] - columns[:, varies].mean(axis=0)
        standardized = np.c_[centred / centred.std(axis=0), self.features[:, ~varies]]
        singular = np.linalg.svd(standardized, compute_uv=False)
        least = singular[singular > _rank.rank_tolerance(standardized) * singular[0]][-1]
        mu = self.weight * least**2 / len(standardized)
        lowered = np.sum(standardized**2, axis=1).max() / mu
        if lowered > condition_number / 2:
            return ""
        return f"Standardize the features to lower that ratio to {round_up(lowered):g} or less."

    def sure_gap(self, x0: np.ndarray) -> float:
        """A level that no run exceeds. If the fit is exact, no short step moves away from x*."""
        if self.errors.any():
            return np.inf
        row_space = np.linalg.qr(self.root.T).Q
        return self.L * float(np.sum(((x0 - self.x_star) @ row_space) ** 2)) / 2


def regression_data(features: ArrayLike, targets: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """X and y as finite float64 arrays, with their rows matched."""
    targets = labelled_arrays.like(
        "targets", targets, "features", labelled_arrays.row_labels(features)
    )
    features = checks.finite_array("features", labelled_arrays.dense("features", features), 2)
    targets = checks.finite_array("targets", targets, 1)
    if len(features) != len(targets):
        raise InputError(f"features has {len(features)} rows, but targets has {len(targets)}.")
    return features, targets


def affine_noise(squared_gains: np.ndarray, squared_residuals: np.ndarray) -> NoiseBound:
    """A bound on the fields H_z (x - x*) + r_z, from each |H_z H^(-1/2)|^2 and |r_z|^2."""
    growth = 2 * float(squared_gains.max())  # |H_z (x - x*)|^2 <= growth * gap
    squared_residual = float(squared_residuals.max())
    if squared_residual == 0:
        return NoiseBound(A=0.0, B=growth, C=0.0)
    return NoiseBound(A=0.0, B=2 * growth, C=2 * squared_residual)


def quadratic_gap(root: np.ndarray, x_star: np.ndarray) -> Callable[[jax.Array], jax.Array]:
    """The gap |root (x - x*)|^2 / 2. Unlike f(x) - f*, it keeps its digits as x nears x*."""
    return Partial(_squared_error, root / 2**0.5, x_star)


def parts_of_gap(gap: object) -> tuple[np.ndarray, np.ndarray] | None:
    """The root and x* of a gap that `quadratic_gap` made, and None for any other."""
    if isinstance(gap, Partial) and gap.func is _squared_error:
        scaled_root, x_star = gap.args
        return scaled_root * 2**0.5, x_star
    return None


def _squared_error(root: np.ndarray, x_star: np.ndarray, x: jax.Array) -> jax.Array:
    return jnp.sum((jnp.asarray(root) @ (x - x_star)) ** 2)


def start_or_zero(name: str, given: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """A start of this shape. One number stands for all entries, and None for zero."""
    given = labelled_arrays.dense(name, given)
    array = np.zeros(shape) if given is None else checks.finite_array(name, given)
    if array.shape not in ((), shape):
        raise InputError(f"{name} must have shape {shape}; got {array.shape}.")
    return np.broadcast_to(array, shape)


def _feature_rank(features: np.ndarray) -> int:
    if not features.any():
        raise InputError("All features are zero, so there is nothing to fit.")
    spectrum = _rank.balanced_spectrum(features)
    tolerance = _rank.rank_tolerance(features)
    rounding = (4 + max(features.shape) ** 0.5) * _rank.EPSILON  # what exact dependence leaves
    may_be_nonzero = spectrum > min(rounding, tolerance)
    is_unresolved = spectrum < max(tolerance, _rank.FEW_DIGITS)
    unresolved = spectrum[may_be_nonzero & is_unresolved]
    if unresolved.size:
        warn(
            f"The features are dependent to within {unresolved[-1]:.1g} of their size, "
            "so rounding affects their rank, the optimum and mu. Centre columns that have a large "
            "offset, and drop those that others determine."
        )
    return int(np.sum(spectrum > tolerance))
