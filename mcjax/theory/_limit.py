"""The limit law of the scaled gap."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError, warn

_SPACING = 0.05  # of a quadrature's points, whose error is then below that of rounding
_RESCALE = "Change to coordinates in which the curvatures are closer, as by whitening the features."


@dataclass(frozen=True, eq=False)
class LimitLaw:
    r"""The distribution that a scaled gap tends to, as `ReadyProblem.limit_law` returns it.

    With independent standard normal $N_i$, it is the distribution of

    $$\sum_i w_i N_i^2.$$

    For the step size a / (k + k0)^b it is the limit of (k + k0)^b gap_k, and for an average of
    n iterates that of n gap_k.

    Args:
        weights: The $w_i$, as a NumPy array of numbers that are at least 0.

    Examples:
        >>> import mcjax, numpy as np
        >>> law = mcjax.theory.pl.LimitLaw(np.array([0.5, 0.5]))  # the exponential distribution
        >>> law.mean, round(law.survival(1.0), 4), law.quantiles([0.5]).round(4)
        (1.0, 0.3679, array([0.6931]))
    """

    weights: np.ndarray

    @property
    def mean(self) -> float:
        """The mean of the limit."""
        return float(np.sum(self.weights))

    def survival(self, x: float) -> float:
        """The upper tail, by inverting the Laplace transform along a ray from its saddle point.

        Unlike a series of chi-squares, this is quick however widely the weights are spread.

        Args:
            x: One number.

        Returns:
            P(limit > x).
        """
        if self.mean == 0:
            return float(x < 0)
        if x <= 1e-40 * self.mean:  # the lower tail is below 1e-20 there
            return 1.0
        weights = self.weights / self.weights.max()
        x = x / self.weights.max()
        # Below the mean, the lower tail avoids a cancellation.
        if x >= weights.sum():
            return _tail(weights, x, is_upper=True)
        return 1 - _tail(weights, x, is_upper=False)

    def quantiles(self, levels: ArrayLike) -> np.ndarray:
        """The values below which the limit stays with given probabilities.

        Args:
            levels: The probabilities, each strictly between 0 and 1.

        Returns:
            The quantiles, in the shape of `levels`.
        """
        return np.vectorize(self._quantile, otypes=[float])(levels)

    def _quantile(self, level: float) -> float:
        beyond = 1 - checks.share("A level", level)
        if self.mean == 0:
            return 0.0
        highest = self.mean * (2 + 4 * math.log(1 / beyond))
        return _root(lambda x: self.survival(x) - beyond, 0, highest, xtol=1e-300, rtol=1e-13)


def limit_law(
    hessian: np.ndarray, covariance: np.ndarray, *, mu: float, a: float, b: float
) -> LimitLaw:
    """The limit for a gap y'Hy / 2 and noise of the given long-run covariance at the optimum.

    `mu` is the least eigenvalue of H that is not zero.
    """
    _check_step_sizes(mu=mu, a=a, b=b)
    curvatures, basis = np.linalg.eigh(hessian)
    if mu < 1e-13 * len(curvatures) * curvatures[-1]:
        raise InputError(f"The limit law is lost to rounding at this conditioning. {_RESCALE}")
    if mu < 1e-11 * curvatures[-1]:
        warn(f"At this conditioning, rounding leaves the limit law only a few digits. {_RESCALE}")
    is_curved = curvatures > mu / 2
    curvatures = curvatures[is_curved]
    basis = basis[:, is_curved]
    # In the Hessian's eigenbasis, Lyapunov's equation for the scaled y is solved entry by entry.
    damping = a * np.add.outer(curvatures, curvatures) - (1 if b == 1 else 0)
    y_covariance = a**2 * (basis.T @ covariance @ basis) / damping
    weights = np.linalg.eigvalsh(np.sqrt(np.outer(curvatures, curvatures)) * y_covariance / 2)
    return LimitLaw(weights.clip(0))


def last_covariance(
    jacobian: np.ndarray, covariance: np.ndarray, *, mu: float, a: float, b: float
) -> np.ndarray:
    """The limit of (k + k0)^b Cov(x_k), for a mean field whose Jacobian need not be symmetric.

    `mu` is the least real part of the Jacobian's eigenvalues.
    """
    from scipy import linalg  # slow to import

    _check_step_sizes(mu=mu, a=a, b=b)
    drift = a * jacobian - (0.5 if b == 1 else 0) * np.eye(len(jacobian))
    return linalg.solve_continuous_lyapunov(drift, a**2 * covariance)


def averaged_covariance(jacobian: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Polyak and Ruppert's limit of k Cov(mean of x_1..x_k), from the noise's long-run one."""
    if np.linalg.cond(jacobian) > 1e13:
        raise InputError(
            "The mean field's matrix is singular to rounding, so the average has no limit "
            f"covariance. Drop the coordinates that others determine. {_RESCALE}"
        )
    product = np.linalg.solve(jacobian, np.linalg.solve(jacobian, covariance).T)
    return (product + product.T) / 2


def law_of_gap(hessian: np.ndarray, covariance: np.ndarray) -> LimitLaw:
    """The distribution of y'Hy / 2, for a centred normal y of the given covariance."""
    curvatures, basis = np.linalg.eigh(hessian)
    root = basis * np.sqrt(curvatures.clip(0))
    return LimitLaw(np.linalg.eigvalsh(root.T @ covariance @ root / 2).clip(0))


def _check_step_sizes(*, mu: float, a: float, b: float) -> None:
    if not 0.5 < b <= 1 or (b == 1 and 2 * a * mu <= 1):
        raise InputError(
            "The limit law needs 1/2 < b <= 1, and a*mu > 1/2 if b = 1; "
            f"got b = {b:g} and a*mu = {a * mu:.3g}."
        )


def _tail(weights: np.ndarray, x: float, *, is_upper: bool) -> float:
    """The mass above or below x, for weights whose largest is 1."""
    side = 1 if is_upper else -1

    def log_integrand(s: np.ndarray) -> np.ndarray:
        factors = 1 - 2 * np.multiply.outer(s, weights)
        # NumPy takes several times as long for a complex logarithm as for its two parts.
        logs = np.log(np.abs(factors)).sum(axis=-1) + 1j * np.angle(factors).sum(axis=-1)
        return -logs / 2 - s * x - np.log(side * s)

    def slope(s: float) -> float:
        return np.sum(weights / (1 - 2 * weights * s)) - x - 1 / s

    if is_upper:
        saddle = _root(slope, 1e-300, 0.5 - 1e-16, maxiter=2000)
    else:
        saddle = _root(slope, -(len(weights) + 2) / x, -1e-300, maxiter=2000)
    curvature = np.sum(2 * (weights / (1 - 2 * weights * saddle)) ** 2) + saddle**-2
    ray = cmath.exp(1j * math.pi / 3) / math.sqrt(curvature)
    log_peak = float(np.real(log_integrand(np.array(saddle))))

    # In the logarithm of the distance, since a small x makes the integrand reach far out. It is
    # analytic and vanishes at both ends, so the trapezoid rule converges geometrically.
    log_distances = np.arange(-36, math.log(200 + 200 / (x * abs(ray))), _SPACING)
    logs = log_integrand(saddle + np.exp(log_distances) * ray)
    area = _SPACING * np.sum(np.exp(logs - log_peak + log_distances) * ray).imag
    return math.exp(log_peak) * float(area) / math.pi


def _root(function: Callable[[float], float], low: float, high: float, **options: Any) -> float:
    from scipy import optimize  # slow to import

    return cast(float, optimize.brentq(function, low, high, **options))
