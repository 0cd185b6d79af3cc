"""What the central limit theorem makes of a problem, as a problem that can be run."""

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.errors import InputError
from mcjax.chains import iid
from mcjax.core import Method, Problem, Process
from mcjax.problems import ReadyProblem, plain_sgd
from mcjax.theory import LinearRecursion


def gaussian_limit(
    problem: Problem | Process, method: Method | None
) -> tuple[Problem, LinearRecursion]:
    """The linearised field with independent normal noise of the problem's long-run covariance.

    Its iterate is x - x*, and starts at 0. So it suits only a method that a shift leaves alone.
    The recursion is that of its exact mean.
    """
    if not isinstance(problem, ReadyProblem) or problem.facts.find_limit is None:
        raise InputError(
            "The Gaussian limit is known only for a ready problem that has a limit_law, such as "
            "problems.quadratic. Leave gaussian=True out."
        )
    if plain_sgd(method) is None:
        raise InputError(
            "The Gaussian limit is that of SGD without transform or projection, and of its "
            "average. Leave out the method, or gaussian=True."
        )
    hessian, covariance, jacobian = problem.facts.find_limit()
    drift = hessian if jacobian is None else jacobian
    variances, directions = np.linalg.eigh(covariance)
    root = directions * np.sqrt(variances.clip(0))

    def field(y: jax.Array, z: jax.Array, key: jax.Array) -> jax.Array:
        noise = jnp.asarray(root, y.dtype) @ jax.random.normal(key, y.shape, y.dtype)
        return jnp.asarray(drift, y.dtype) @ y + noise

    def gap(y: jax.Array) -> jax.Array:
        return y @ jnp.asarray(hessian, y.dtype) @ y / 2

    chain = iid(1)
    origin = np.zeros(len(hessian))
    recursion = LinearRecursion(
        chain=chain.analysis,
        start=chain.start,
        hessians=drift[None],
        residuals=origin[None],
        hessian=hessian,
        y0=origin,
        noise=lambda moments: moments[:, -1:, -1:] * covariance,
    )
    return Problem(chain, x0=origin, grad=field, gap=gap), recursion
