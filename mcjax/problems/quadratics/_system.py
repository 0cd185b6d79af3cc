"""Online identification of a linear system (Section 5.3 of the PL paper)."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError, TooLargeError
from mcjax.chains import transitions
from mcjax.problems._facts import Corollary, Facts, Field, Linearization
from mcjax.problems._least_squares import start_or_zero
from mcjax.problems._ready import CatalogueProblem, ReadyProblem
from mcjax.problems.quadratics._linear_system import (
    LinearSystem,
    Noise,
    power_norms,
    unit_covariance,
)
from mcjax.stats import checked
from mcjax.theory.pl import Constants

Pair = tuple[jax.Array, jax.Array]  # (Z_k, Z_{k+1})

_MOST_UNROLLED = 8  # up to so many dimensions, the gap skips the zeros of a triangular factor
_MOST_FOR_POISSON = 40


def system_identification(
    dynamics: ArrayLike,
    *,
    noise: Noise = "uniform",
    noise_scale: float = 1.0,
    z0: ArrayLike | None = None,
    x0: ArrayLike | None = None,
) -> ReadyProblem:
    """Learn F from one path of Z_{k+1} = F Z_k + w_k, by x <- x - size (x Z_k - Z_{k+1}) Z_k'.

    Z is the system's state, w its independent shocks, and x the estimate of the matrix F.
    The gap is E|(x - F) Z|^2 / 2 under the stationary distribution. Such a chain need not mix in
    total variation, so `constants.t` is a surrogate, sum_k |F^k|^2 / 2, which serves the same
    proofs.

    Args:
        dynamics: F, with spectral radius below 1. It need not be normal.
        noise: The distribution of the independent entries of w: "uniform" on [-1, 1], "sign" for
            +-1, or standard "gaussian", to which no theorem applies.
        noise_scale: Multiplies the noise.
        z0: Z_0; zero by default.
        x0: The first estimate; zero by default.

    Returns:
        A problem whose iterate is a matrix, with F as its `x_star`. It knows its `constants` and
        the `limit_law` of SGD. Its verdicts are those of Corollary 5.9 of the PL paper.

    Examples:
        >>> problem = system_identification([[0.6]], noise="sign")
        >>> round(problem.constants.mu, 6)  # 1 / (1 - 0.6^2)
        1.5625
    """
    dynamics = labelled_arrays.square("dynamics", dynamics)
    states = labelled_arrays.row_labels(dynamics)
    z0 = labelled_arrays.by_state("z0", z0, states)
    x0 = labelled_arrays.by_state("x0", labelled_arrays.by_state("x0", x0, states), states, axis=1)
    dynamics = _check_stable(dynamics)
    n = len(dynamics)
    noise = checks.one_of("noise", noise, ["uniform", "sign", "gaussian"])
    is_bounded = noise != "gaussian"
    noise_scale = checks.real("noise_scale", noise_scale, above=0)
    z0 = start_or_zero("z0", z0, (n,))

    variance = noise_scale**2 / (3 if noise == "uniform" else 1)
    covariance = variance * unit_covariance(dynamics)
    curvatures = np.linalg.eigvalsh(covariance)
    mu = float(curvatures[0])
    L = float(curvatures[-1])
    factor = np.linalg.cholesky(covariance / 2)

    def grad(x: jax.Array, pair: Pair, key: jax.Array) -> jax.Array:
        z, following = pair
        return jnp.outer(x @ z - following, z)

    def field(x: jax.Array, pair: Pair) -> jax.Array:
        z, _ = pair
        return jnp.outer((x - dynamics) @ z, z)

    def gap(x: jax.Array) -> jax.Array:
        error = x - dynamics
        if n > _MOST_UNROLLED:
            return jnp.sum((error @ factor) ** 2)
        columns = [error[:, j:] @ factor[j:, j] for j in range(n)]
        return jnp.sum(jnp.stack(columns) ** 2)

    def find_constants() -> Constants:
        norms = power_norms(dynamics) if is_bounded else None
        if norms is None:
            return Constants(mu=mu, L=L, d=n * n)
        largest_shock = noise_scale * math.sqrt(n)
        largest_state = float(np.linalg.norm(z0) * norms.largest + largest_shock * norms.total)
        return Constants(
            mu=mu,
            L=L,
            Lg=largest_state**2,
            A=0,
            B=4 * largest_state**4 / mu,
            C=2 * (largest_state * largest_shock) ** 2,
            d=n * n,
            t=norms.total_of_squares / 2,
        )

    def find_limit() -> Linearization:
        hessian = np.kron(np.eye(n), covariance)
        return Linearization(hessian, covariance=variance * hessian)

    statement = "gradients bounded in every state (Gaussian system noise is unbounded)"
    facts = Facts(
        x_star=dynamics,
        f_star=0.0,
        mu=mu,
        local_mu=mu,
        largest_curvature=max(3 * np.trace(covariance), z0 @ z0),  # a large |Z|^2, not the largest
        find_constants=find_constants,
        hypotheses=(checked(is_bounded, statement),),
        has_bounded_noise=is_bounded,
        corollary=Corollary("5.9"),
        field=field,
        find_poisson=lambda: _poisson_solution(dynamics, covariance),
        find_limit=find_limit,
    )
    chain = transitions(LinearSystem(dynamics, z0, noise_scale, noise))
    return CatalogueProblem(chain, facts, x0=start_or_zero("x0", x0, (n, n)), grad=grad, gap=gap)


def _check_stable(dynamics: ArrayLike) -> np.ndarray:
    matrix = checks.finite_array("dynamics", labelled_arrays.dense("dynamics", dynamics), 2)
    is_square = matrix.shape[0] == matrix.shape[1]
    radius = np.abs(np.linalg.eigvals(matrix)).max() if is_square else math.nan
    if not is_square or radius >= 1:
        raise InputError(
            "dynamics must be square with spectral radius below 1; "
            f"got shape {matrix.shape} and radius {radius:.4g}."
        )
    return matrix


def _poisson_solution(dynamics: np.ndarray, covariance: np.ndarray) -> Field:
    """V(x, z) = (x - F) sum_k F^k (z z' - covariance) F'^k."""
    n = len(dynamics)
    if n > _MOST_FOR_POISSON:
        raise TooLargeError(
            f"The Poisson solution is formed for at most {_MOST_FOR_POISSON} dimensions."
        )
    sum_over_powers = np.linalg.inv(np.eye(n * n) - np.kron(dynamics, dynamics))

    def solution(x: jax.Array, pair: Pair) -> jax.Array:
        z, _ = pair
        excess = jnp.outer(z, z) - covariance
        return (x - dynamics) @ (sum_over_powers @ excess.ravel()).reshape(n, n)

    return solution
