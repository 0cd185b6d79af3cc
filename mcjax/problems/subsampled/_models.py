"""Non-linear models with the square loss, on subsampled minibatches."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import warn
from mcjax._util.jax_helpers import PyTree, look_up
from mcjax.chains import Subsampler
from mcjax.core import checked_start
from mcjax.problems._facts import Facts
from mcjax.problems._least_squares import regression_data
from mcjax.problems._ready import ReadyProblem
from mcjax.problems.subsampled._batches import Batches
from mcjax.problems.subsampled._kernel import Model, tangent_kernel
from mcjax.stats import Hypothesis
from mcjax.theory.pl import Constants


def supervised_model(
    model: Model,
    features: ArrayLike,
    targets: ArrayLike,
    sampler: Subsampler,
    *,
    x0: PyTree,
    least_loss: float,
    kernel: float | None = None,
    smoothness: float | None = None,
    clip: float | None = None,
    noise_scale: float = 0.0,
) -> ReadyProblem:
    r"""Fit any model on minibatches, as `supervised` fits a linear one.

    $$Loss(x) = \frac{1}{2N} \sum_i (model(x, row_i) - y_i)^2$$

    The tangent kernel is the N x N matrix J J', where row i of J is the gradient in x of
    prediction i. The default method takes its curvatures from that kernel at x0.

    Args:
        model: A JAX function `model(x, row)` that predicts one number.
        features: The examples' rows, as (N, d).
        targets: y, as (N,).
        sampler: `chains.min_sep`, `cyclic_poisson`, `balls_in_bins` or `reshuffling`.
        x0: The model's first parameters: any pytree of arrays.
        least_loss: The least value of Loss; 0 for a model that can interpolate.
        kernel: A declared lower bound, at every x, on the least eigenvalue of the tangent kernel.
            If x0 refutes it, the PL theorems are not applicable.
        smoothness: A declared Lipschitz constant of each example's gradient.
        clip: Scale each example's gradient down to this norm.
        noise_scale: Add Gaussian noise of this standard deviation to the batch's summed gradient.

    Returns:
        A problem whose gap is kappa (Loss - least_loss), with kappa as in `supervised`. With
        `kernel` and `smoothness`, on `min_sep`, it has all the `constants` of the PL theorems.

    Examples:
        >>> from mcjax import chains
        >>> problem = supervised_model(
        ...     lambda x, row: jnp.sin(x @ row),
        ...     features=np.eye(2),
        ...     targets=[0.5, 0.5],
        ...     sampler=chains.reshuffling(2, batch=1),
        ...     x0=np.zeros(2),
        ...     least_loss=0,
        ... )
        >>> float(problem.gap(problem.x0))
        0.125
    """
    features, targets = regression_data(features, targets)
    n = len(targets)
    batches = Batches(sampler, n, clip, noise_scale)
    kappa = batches.kappa
    checks.function("model", model, "lambda x, row: ...")
    x0 = checked_start(x0)
    least_loss = checks.real("least_loss", least_loss, least=0)
    d = sum(np.size(leaf) for leaf in jax.tree.leaves(x0))
    declared_mu = None if kernel is None else kappa * checks.real("kernel", kernel, above=0) / n
    if smoothness is not None:
        smoothness = checks.real("smoothness", smoothness, above=0)

    def predict(x: PyTree, row: jax.Array) -> jax.Array:
        return jnp.reshape(model(x, row), ())

    def loss(x: PyTree, row: jax.Array, target: jax.Array) -> jax.Array:
        return (predict(x, row) - target) ** 2 / 2

    def example_gradient(x: PyTree, example: jax.Array) -> PyTree:
        return jax.grad(loss)(x, look_up(features, example), look_up(targets, example))

    def gap(x: PyTree) -> jax.Array:
        losses = jax.vmap(loss, in_axes=(None, 0, 0))(x, features, targets)  # pyright: ignore[reportArgumentType]
        return kappa * (losses.mean() - least_loss)

    def find_constants() -> Constants:
        constants = Constants(mu=declared_mu, d=d)
        if smoothness is None:
            return constants
        return dataclasses.replace(
            constants,
            L=kappa * smoothness,
            Lg=smoothness,
            A=0,
            B=2 * smoothness * n / kappa,
            C=2 * smoothness * n * least_loss,
        )

    tangent = tangent_kernel(predict, x0, features)
    if kernel is None and tangent.has_smaller:
        warn(
            "The tangent kernel at x0 has eigenvalues below 1e-10 of its largest. The default step "
            "size ignores them, so the gap can level off. Use fewer rows, of which none nearly "
            "repeats another, and features of one scale."
        )
    mu = kappa * tangent.least / n if declared_mu is None else declared_mu
    facts = Facts(
        x_star=None,
        f_star=kappa * least_loss,
        mu=mu,
        local_mu=mu,
        largest_curvature=tangent.largest_diagonal,
        find_constants=find_constants,
        is_certified=False,
        hypotheses=(
            Hypothesis("the model's least loss, kernel and smoothness", "declared"),
            *tangent.refutes(kernel, n),
        ),
    )
    definite = tangent.definiteness(n, d, least_loss, is_declared=kernel is not None)
    return batches.problem(facts, example_gradient, x0, gap, definite)


def wide_network(
    features: ArrayLike,
    targets: ArrayLike,
    sampler: Subsampler,
    *,
    width: int = 64,
    seed: int = 0,
    clip: float | None = None,
    noise_scale: float = 0.0,
) -> ReadyProblem:
    r"""Fit a network with one hidden layer on minibatches, with the square loss.

    $$model(x, row) = \sum_{j=1}^{width} s_j \tanh(x_j \cdot row) / \sqrt{width}$$

    The signs s_j alternate and are fixed. The loss is non-convex, and PL only near the start, so
    mu is not certified. The gap assumes that the network can interpolate: keep N small.

    Args:
        features: The examples' rows, as (N, d).
        targets: y, as (N,).
        sampler: `chains.min_sep`, `cyclic_poisson`, `balls_in_bins` or `reshuffling`.
        width: The number of hidden units.
        seed: Of the start, which is standard normal and the same in every run.
        clip: Scale each example's gradient down to this norm.
        noise_scale: Add Gaussian noise of this standard deviation to the batch's summed gradient.

    Returns:
        The problem of `supervised_model`. Its iterate holds the x_j, as (width, d).

    Examples:
        >>> from mcjax import chains
        >>> sampler = chains.min_sep(2, b=2, rho=0.5)
        >>> wide_network(np.eye(2), [1.0, -1.0], sampler, width=8).x0.shape
        (8, 2)
    """
    features, targets = regression_data(features, targets)
    width = checks.count("width", width)
    output_weights = np.resize([1.0, -1.0], width) / math.sqrt(width)

    def network(x: jax.Array, row: jax.Array) -> jax.Array:
        return jnp.tanh(x @ row) @ output_weights

    # |prediction| <= sqrt(width) and |tanh''| <= 4 / 27^(1/2) bound each example's Hessian.
    second_order = 4 / math.sqrt(27) * (1 + np.abs(targets) / math.sqrt(width))
    return supervised_model(
        network,
        features,
        targets,
        sampler,
        x0=np.random.default_rng(seed).normal(size=(width, features.shape[1])),
        least_loss=0,
        smoothness=np.max(np.sum(features**2, axis=1) * (1 + second_order)),
        clip=clip,
        noise_scale=noise_scale,
    )
