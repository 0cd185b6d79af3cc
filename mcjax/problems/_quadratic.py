"""Quadratics whose coefficients follow a finite chain."""

from typing import Any

import numpy as np

from mcjax import _checks
from mcjax._errors import InputError
from mcjax.chains._finite import FiniteChain, check_finite, iid
from mcjax.problems._least_squares import abc, quadratic_gap, start
from mcjax.problems._ready import (
    Facts,
    ReadyProblem,
    mixing_facts,
    recursion_limit,
    summed_distance,
)
from mcjax.problems._token import affine_field
from mcjax.theory._linear import LinearRecursion
from mcjax.theory.pl import Constants


def quadratic(
    chain: FiniteChain | None, hessians: Any, offsets: Any, *, x0: Any = None
) -> ReadyProblem:
    """The field H_z x - c_z, the gradient of x'H_z x / 2 - c_z'x, in state z of a finite chain.

    Args:
        chain: A finite chain; None for a single state, as `with_noise` may want.
        hessians: Symmetric H_z, as (n, d, d), or (n,) in one dimension. Their stationary mean
            must be positive semi-definite; single ones need not be.
        offsets: c_z, as (n, d), or (n,) in one dimension.
        x0: The start; zero by default.
    """
    chain = iid(1) if chain is None else check_finite(chain)
    n = chain.n
    hessians, offsets = _checked(n, hessians, offsets)
    law, d = chain.analysis.stationary, offsets.shape[1]
    hessian, offset = np.tensordot(law, hessians, 1), law @ offsets
    curvatures, basis = np.linalg.eigh(hessian)
    norms = np.linalg.norm(hessians, 2, (1, 2))
    kept = curvatures > 1e-13 * d * (law @ norms)
    flat = basis[:, ~kept]
    touches = lambda array, scale: np.abs(array @ flat).max(initial=0) > 1e-10 * scale
    if not kept.any() or touches(hessians, norms.max()) or touches(offset, np.abs(offsets).max()):
        raise InputError(
            f"The mean of the hessians has the eigenvalue {curvatures[0]:.3g}. It must be "
            "positive, or zero along directions that no hessian and no mean offset touches."
        )
    curvatures, basis = curvatures[kept], basis[:, kept]
    x_star = basis @ (basis.T @ offset / curvatures)
    residuals, x0 = hessians @ x_star - offsets, start(x0, (d,))
    gains = np.linalg.norm(hessians @ (basis / np.sqrt(curvatures)), 2, (1, 2))

    field = affine_field(np.concatenate([hessians, residuals[..., None]], axis=2), x_star)
    # With one Hessian, each eigen-coordinate is a mean of its start and the states' optima.
    reach = np.abs(np.vstack([(x0 - x_star) @ basis, residuals @ basis / curvatures])).max(axis=0)
    is_additive = (hessians == hessians[0]).all()
    mixes, cautions = mixing_facts(chain)
    facts = Facts(
        x_star=x_star,
        f_star=-float(offset @ x_star) / 2,
        mu=curvatures[0],
        largest_curvature=norms.max(),
        find_constants=lambda: Constants(
            mu=curvatures[0],
            L=curvatures[-1],
            Lg=norms.max(),
            d=d,
            t=summed_distance(chain),
            **abc(gains**2, np.sum(residuals**2, axis=1)),
        ),
        hypotheses=(mixes,),
        cautions=cautions,
        sure_gap=curvatures @ reach**2 / 2 if is_additive else np.inf,
        field=field,
        find_limit=lambda: recursion_limit(facts),
        find_recursion=lambda: LinearRecursion(
            chain.analysis, chain.start, hessians, residuals, hessian, x0 - x_star
        ),
    )
    gap = quadratic_gap((basis * np.sqrt(curvatures)).T, x_star)
    return ReadyProblem(chain, facts, x0=x0, grad=lambda x, z, key: field(x, z), gap=gap)


def _checked(n: int, hessians: Any, offsets: Any) -> tuple[np.ndarray, np.ndarray]:
    hessians = _checks.finite_array("hessians", hessians)
    offsets = _checks.finite_array("offsets", offsets)
    hessians = hessians[:, None, None] if hessians.ndim == 1 else hessians
    offsets = offsets[:, None] if offsets.ndim == 1 else offsets
    if (
        offsets.ndim != 2
        or len(offsets) != n
        or hessians.shape != (*offsets.shape, offsets.shape[1])
    ):
        raise InputError(
            f"For a chain on {n} states, hessians must be ({n}, d, d) and offsets ({n}, d); "
            f"got {hessians.shape} and {offsets.shape}."
        )
    if np.abs(hessians - hessians.mT).max() > 1e-12 * np.abs(hessians).max():
        raise InputError("hessians must be symmetric. For other fields, use Problem(grad=...).")
    return hessians, offsets
