"""Linear regression on subsampled minibatches."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import labelled_arrays
from mcjax._util.jax_helpers import look_up
from mcjax.chains import Subsampler
from mcjax.problems._facts import Facts
from mcjax.problems._least_squares import (
    LeastSquares,
    quadratic_gap,
    regression_data,
    start_or_zero,
)
from mcjax.problems._ready import ReadyProblem
from mcjax.problems.subsampled._batches import Batches
from mcjax.problems.subsampled._kernel import kernel_statement
from mcjax.stats import checked
from mcjax.theory.pl import Constants


def supervised(
    features: ArrayLike,
    targets: ArrayLike,
    sampler: Subsampler,
    *,
    x0: ArrayLike | None = None,
    clip: float | None = None,
    noise_scale: float = 0.0,
) -> ReadyProblem:
    """Linear regression on minibatches: Loss(x) = |X x - y|^2 / (2N).

    On `min_sep`, as in the paper, a step takes the batch's mean gradient, and 0 if it is empty. The
    objective is then kappa * Loss, where kappa is the probability of a non-empty batch. On the
    other samplers that mean would be biased, so the sum is divided by the mean batch size.

    Args:
        features: X, as (N, d): a row for each example.
        targets: y, as (N,).
        sampler: `chains.min_sep`, `cyclic_poisson`, `balls_in_bins` or `reshuffling`.
        x0: The start; zero by default.
        clip: Scale each example's gradient down to this norm.
        noise_scale: Add Gaussian noise of this standard deviation to the batch's summed gradient.
            mcjax does no privacy accounting and makes no claim of privacy.

    Returns:
        A problem that knows `x_star` and, on `min_sep`, all its `constants`. The PL paper's general
        theorems cover X of any rank. A verdict cites Corollary 5.6 only if the N x N kernel X X'
        is positive definite, that is, if the rows are independent. The fit then interpolates.

    Examples:
        >>> from mcjax import chains
        >>> sampler = chains.min_sep(2, b=2, rho=0.5)
        >>> supervised([[1.0], [2.0]], [1.0, 1.0], sampler).x_star.round(6)
        array([0.6])
    """
    x0 = labelled_arrays.like(
        "x0", x0, "the features' columns", labelled_arrays.column_labels(features)
    )
    features, targets = regression_data(features, targets)
    batches = Batches(sampler, len(targets), clip, noise_scale)
    fit = LeastSquares(features, targets, weight=batches.kappa)
    x0 = start_or_zero("x0", x0, (fit.d,))
    rows = np.c_[fit.features, fit.errors]  # each example's features, and its error at the optimum
    curvature = float(fit.squared_norms.max())

    def example_gradient(x: jax.Array, example: jax.Array) -> jax.Array:
        row = look_up(rows, example)
        error = row[:-1] @ (x - fit.x_star) + row[-1]
        return error * row[:-1]

    def find_constants() -> Constants:
        return Constants(mu=fit.mu, L=fit.L, Lg=curvature, d=fit.d, **fit.row_noise()._asdict())

    facts = Facts(
        x_star=fit.x_star,
        f_star=fit.f_star,
        mu=fit.mu,
        local_mu=fit.mu,
        largest_curvature=curvature,
        find_conditioning_remedy=fit.conditioning_remedy,
        find_constants=find_constants,
        sure_gap=fit.sure_gap(x0),
    )
    n = len(targets)
    kernel = checked(fit.rank == n, kernel_statement(n, f"its rank is {fit.rank}"))
    gap = quadratic_gap(fit.root, fit.x_star)
    return batches.problem(facts, example_gradient, x0, gap, kernel)
