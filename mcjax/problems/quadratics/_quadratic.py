"""Quadratics whose coefficients follow a finite chain."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError, warn
from mcjax.chains import FiniteChain, check_finite, iid
from mcjax.problems import _rank
from mcjax.problems._cautions import mean_square_curvature
from mcjax.problems._facts import Facts, mixing_facts, summed_distance
from mcjax.problems._least_squares import affine_noise, quadratic_gap, start_or_zero
from mcjax.problems._ready import CatalogueProblem, ReadyProblem
from mcjax.problems.quadratics._affine import affine_field, linearization, without_noise
from mcjax.theory import LinearRecursion
from mcjax.theory.pl import Constants


def quadratic(
    chain: FiniteChain | None,
    hessians: ArrayLike,
    offsets: ArrayLike,
    *,
    x0: ArrayLike | None = None,
) -> ReadyProblem:
    r"""Minimise a quadratic whose coefficients follow a finite chain.

    In state z the sampled gradient is $H_z x - c_z$, so the objective is the stationary mean

    $$f(x) = E[x^T H_z x / 2 - c_z^T x].$$

    Args:
        chain: A finite chain on n states; None for a single state, as `with_noise` may want.
        hessians: Symmetric H_z, as (n, d, d), or (n,) in one dimension. Their stationary mean
            must be positive semi-definite; single ones need not be.
        offsets: c_z, as (n, d), or (n,) in one dimension.
        x0: The start; zero by default.

    Returns:
        A problem that knows `x_star`, its `constants`, and the `exact_mean` and `limit_law` of SGD.

    Examples:
        >>> from mcjax.chains import iid
        >>> quadratic(iid(2), hessians=[1.0, 3.0], offsets=[0.0, 2.0]).x_star
        array([0.5])
    """
    chain = iid(1) if chain is None else check_finite(chain)
    hessians, offsets, x0 = labelled_arrays.by_coordinate(hessians, offsets, x0, axis=1)
    hessians, offsets = _check_coefficients(chain, hessians, offsets)
    d = offsets.shape[1]
    stationary = chain.analysis.stationary
    mean_offset = stationary @ offsets
    largest_curvature = _norms(hessians).max()
    curvatures, basis = _curved_directions(hessians, offsets, stationary)
    x_star = basis @ (basis.T @ mean_offset / curvatures)
    residuals = hessians @ x_star - offsets
    x0 = start_or_zero("x0", x0, (d,))

    def find_constants() -> Constants:
        gains = _norms(hessians @ (basis / np.sqrt(curvatures)))
        noise = affine_noise(gains**2, np.sum(residuals**2, axis=1))
        return Constants(
            mu=curvatures[0],
            L=curvatures[-1],
            Lg=largest_curvature,
            d=d,
            t=summed_distance(chain),
            **noise._asdict(),
        )

    def find_recursion() -> LinearRecursion:
        return LinearRecursion(
            chain=chain.analysis,
            start=chain.start,
            hessians=hessians,
            residuals=residuals,
            hessian=np.tensordot(stationary, hessians, 1),
            y0=x0 - x_star,
            x_size=np.abs(x_star).max(),
        )

    sure_gap = np.inf
    if (hessians == hessians[0]).all():
        # With one Hessian, each eigen-coordinate is a mean of its start and the states' optima.
        extremes = np.vstack([(x0 - x_star) @ basis, residuals @ basis / curvatures])
        sure_gap = curvatures @ np.abs(extremes).max(axis=0) ** 2 / 2

    field = affine_field(np.concatenate([hessians, residuals[..., None]], axis=2), x_star)
    mixing = mixing_facts(chain)
    facts = Facts(
        x_star=x_star,
        f_star=-float(mean_offset @ x_star) / 2,
        mu=curvatures[0],
        local_mu=curvatures[0],
        largest_curvature=largest_curvature,
        find_mean_square_curvature=lambda: mean_square_curvature(
            basis.T @ hessians @ basis, stationary
        ),
        find_constants=find_constants,
        hypotheses=(mixing.hypothesis,),
        cautions=mixing.cautions,
        sure_gap=sure_gap,
        field=field,
        find_recursion=find_recursion,
        find_limit=lambda: linearization(facts.recursion),
    )
    gap = quadratic_gap(_rank.canonical((basis * np.sqrt(curvatures)).T), x_star)
    return CatalogueProblem(chain, facts, x0=x0, grad=without_noise(field), gap=gap)


def _check_coefficients(
    chain: FiniteChain, hessians: ArrayLike, offsets: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """H_z as (n, d, d) and c_z as (n, d), in the order of the chain's states."""
    n = chain.n
    hessians = labelled_arrays.by_state("hessians", hessians, chain.analysis.labels)
    offsets = labelled_arrays.by_state("offsets", offsets, chain.analysis.labels)
    hessians = checks.finite_array("hessians", hessians)
    offsets = checks.finite_array("offsets", offsets)
    hessians = hessians[:, None, None] if hessians.ndim == 1 else hessians
    offsets = offsets[:, None] if offsets.ndim == 1 else offsets
    d = offsets.shape[-1] if offsets.ndim else 1
    if offsets.shape != (n, d) or hessians.shape != (n, d, d):
        raise InputError(
            f"For a chain on {n} states, hessians must be ({n}, d, d) and offsets ({n}, d); "
            f"got {hessians.shape} and {offsets.shape}."
        )
    _check_symmetric(hessians, 1e-12)
    return hessians, offsets


def _check_symmetric(hessians: np.ndarray, tolerance: float) -> None:
    if np.abs(hessians - hessians.mT).max() > tolerance * np.abs(hessians).max():
        raise InputError("hessians must be symmetric. For other fields, use problems.linear.")


def _curved_directions(
    hessians: np.ndarray, offsets: np.ndarray, stationary: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean Hessian's positive eigenvalues and their eigenvectors. No other may matter."""
    curvatures, basis, is_positive = _mean_spectrum(hessians, stationary)
    flat = basis[:, ~is_positive]

    def touches_flat(array: np.ndarray, scale: float) -> bool:
        return np.abs(array @ flat).max(initial=0) > 1e-10 * scale

    if (
        not is_positive.any()
        or touches_flat(hessians, _norms(hessians).max())
        or touches_flat(stationary @ offsets, np.abs(offsets).max())
    ):
        raise InputError(
            f"The mean of the hessians has the eigenvalue {curvatures[0]:.3g}. It must be "
            "positive, or zero along directions that no hessian and no mean offset touches."
        )
    return curvatures[is_positive], basis[:, is_positive]


class _Spectrum(NamedTuple):
    curvatures: np.ndarray  # the eigenvalues, rising
    basis: np.ndarray  # the eigenvectors, as columns
    is_positive: np.ndarray


def _mean_spectrum(hessians: np.ndarray, stationary: np.ndarray) -> _Spectrum:
    """The mean Hessian's eigenvalues and eigenvectors, whatever the units of the coordinates."""
    d = hessians.shape[1]
    curvatures, basis = np.linalg.eigh(np.tensordot(stationary, hessians, 1))
    size = stationary @ _norms(hessians)
    is_positive = curvatures > 1e-13 * d * size
    if curvatures[0] > _rank.WELL_CONDITIONED * size or size == 0:
        return _Spectrum(curvatures, basis, is_positive)

    # A small eigenvalue may be due to the coordinates' units alone.
    units = _rank.units(np.sqrt(stationary @ np.abs(np.linalg.diagonal(hessians))))
    balanced = hessians / np.outer(units, units)
    balanced_mean = np.tensordot(stationary, balanced, 1)
    relative = np.linalg.eigvalsh(balanced_mean) / (stationary @ _norms(balanced))
    if relative[0] > 1e-13 * d:
        _check_symmetric(balanced, 1e-8)
        curvatures, basis = _graded_eigh(np.linalg.cholesky(balanced_mean).T * units)
        is_positive = np.ones(d, bool)
    nonzero = np.abs(relative[np.abs(relative) > 4 * d * _rank.EPSILON])
    is_indefinite = curvatures[0] < -1e-10 * size  # which is refused
    has_lost_some = len(nonzero) > is_positive.sum()
    if not is_indefinite and (has_lost_some or nonzero.min(initial=1) < _rank.FEW_DIGITS):
        warn(
            "The mean of the hessians has an eigenvalue too small for float64 to resolve, so "
            "rounding affects its rank, the optimum and mu. Rescale or centre the coordinates."
        )
    return _Spectrum(curvatures, basis, is_positive)


def _graded_eigh(root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`eigh` of root' root by Jacobi's method, whose accuracy no scaling of the columns harms."""
    singular, _, right, scaling, _, _ = lapack.dgejsv(root, joba=0, jobr=0, jobp=0)  # pyright: ignore
    return (scaling[0] / scaling[1] * singular[::-1]) ** 2, right[:, ::-1]


def _norms(matrices: np.ndarray) -> np.ndarray:
    """The spectral norm of each matrix."""
    return np.linalg.norm(matrices, 2, axis=(1, 2))
