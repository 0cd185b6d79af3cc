"""The field A_z x - b_z on a finite chain."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.chains import FiniteChain, Transitions, check_finite
from mcjax.core import Chain
from mcjax.problems._cautions import mean_square_curvature
from mcjax.problems._facts import NO_GRADIENT, Facts, Field, Linearization
from mcjax.problems._least_squares import start_or_zero
from mcjax.problems._ready import CatalogueProblem, ReadyProblem
from mcjax.problems.quadratics import affine_field, without_noise
from mcjax.theory import LinearRecursion, long_run_covariance
from mcjax.theory.markov import Analysis
from mcjax.theory.pl import Constants

_ROUNDING = 1e-12  # relative to the mean matrix's largest eigenvalue


class Root(NamedTuple):
    """The zero of a stable mean field."""

    x_star: np.ndarray
    mean_matrix: np.ndarray
    eigenvalues: np.ndarray


class Samples(NamedTuple):
    """What the exact answers need of the samples, in the numbering of `analysis`."""

    analysis: Analysis
    start: np.ndarray  # the distribution of Z_0
    residuals: np.ndarray  # the field at x*, as (n, d)
    largest_norm: float  # of any A_z
    find_matrices: Callable[[], np.ndarray]  # A_z, as (n, d, d), which may be too large to form
    find_mean_square_curvature: Callable[[], float] | None = None  # as in `Facts`


def linear(
    chain: FiniteChain | Transitions, A: ArrayLike, b: ArrayLike, *, x0: ArrayLike | None = None
) -> ReadyProblem:
    r"""Linear stochastic approximation: solve a linear system from samples of its coefficients.

    SGD on this problem is

    $$x_{k+1} = x_k - \alpha_k (A_{Z_k} x_k - b_{Z_k}),$$

    with the step size $\alpha_k$. It seeks the x* that solves E[A] x = E[b], where the means are
    over the stationary distribution.

    Args:
        chain: A finite chain on n states, or its `transitions`.
        A: A_z, as (n, d, d), or (n,) in one dimension. It need not be symmetric, but the
            eigenvalues of its stationary mean must have positive real parts.
        b: b_z, as (n, d), or (n,) in one dimension. For `transitions`, A and b begin with the
            axes (n, n), one for each state of the pair.
        x0: The start; zero by default.

    Returns:
        A problem whose gap is |x - x*|^2 / 2. It knows `x_star`, `averaged_covariance`,
        `bias(size)`, and the `exact_mean` and `limit_law` of SGD, averaged or not.

    Examples:
        >>> import mcjax
        >>> problem = mcjax.problems.linear(mcjax.chains.sticky(2, 0.5), A=[1, 3], b=[0, 2])
        >>> problem.x_star, problem.averaged_covariance, problem.bias(0.1).round(4)
        (array([0.5]), array([[0.1875]]), array([-0.0217]))
    """
    A, b, x0 = labelled_arrays.by_coordinate(
        A, b, x0, axis=2 if isinstance(chain, Transitions) else 1
    )
    if isinstance(chain, Transitions):
        states = check_finite(chain.chain)
        A = _by_pair("A", A, states)
        b = _by_pair("b", b, states)
        A, b = _check_coefficients(A, b, (states.n, states.n))
        analysis = chain.analysis
        start = analysis.leaving(states.start)
        rows = analysis.source.astype(int) * states.n + analysis.target
    else:
        states = check_finite(chain)
        A = labelled_arrays.by_state("A", A, states.analysis.labels)
        b = labelled_arrays.by_state("b", b, states.analysis.labels)
        A, b = _check_coefficients(A, b, (states.n,))
        analysis = states.analysis
        start = states.start
        rows = np.arange(states.n)

    stationary = analysis.stationary
    matrices = A[rows]
    mean_matrix = np.tensordot(stationary, matrices, 1)
    mean_offset = stationary @ b[rows]
    root = stable_root(mean_matrix, mean_offset, find_remedy=lambda: _if_unstable(mean_matrix))
    residuals = A @ root.x_star - b
    of_row = affine_field(np.concatenate([A, residuals[..., None]], axis=2), root.x_star)
    samples = Samples(
        analysis,
        start,
        residuals[rows],
        largest_norm=np.linalg.norm(matrices, 2, axis=(1, 2)).max(),
        find_matrices=lambda: matrices,
        find_mean_square_curvature=lambda: mean_square_curvature(matrices, stationary),
    )
    field = _PairField(of_row, states.n) if isinstance(chain, Transitions) else of_row
    return linear_problem(chain, field, root, samples, x0)


class _PairField(eqx.Module):
    """A field on the pairs of n states, from one on the rows 0..n^2-1."""

    of_row: Field
    n: int = eqx.field(static=True)

    def __call__(self, x: jax.Array, z: tuple[jax.Array, jax.Array]) -> jax.Array:
        source, target = z
        return self.of_row(x, source * self.n + target)


def stable_root(
    mean_matrix: np.ndarray, mean_offset: np.ndarray, *, find_remedy: Callable[[], str]
) -> Root:
    """The zero of the mean field, if small steps lead to it."""
    eigenvalues = np.linalg.eigvals(mean_matrix)
    least = eigenvalues[eigenvalues.real.argmin()]
    if not _is_stable(eigenvalues):
        raise InputError(
            f"The stationary mean of A is not stable: it has the eigenvalue {least:.3g}, and "
            f"every real part must be positive, by more than rounding. {find_remedy()}"
        )
    return Root(np.linalg.solve(mean_matrix, mean_offset), mean_matrix, eigenvalues)


def linear_problem(
    chain: Chain, field: Field, root: Root, samples: Samples, x0: ArrayLike | None
) -> ReadyProblem:
    """The ready problem of an affine field, however that is stored."""
    x_star = root.x_star
    d = len(x_star)
    first = start_or_zero("x0", x0, (d,))

    def find_recursion() -> LinearRecursion:
        return LinearRecursion(
            chain=samples.analysis,
            start=samples.start,
            hessians=samples.find_matrices(),
            residuals=samples.residuals,
            hessian=np.eye(d),
            y0=first - x_star,
            x_size=np.abs(x_star).max(),
        )

    def find_limit() -> Linearization:
        covariance = long_run_covariance(samples.analysis, samples.residuals)
        return Linearization(np.eye(d), covariance, root.mean_matrix)

    mu = float(np.real(root.eigenvalues).min())
    facts = Facts(
        x_star=x_star,
        f_star=0.0,
        mu=mu,
        local_mu=mu,
        largest_curvature=float(max(samples.largest_norm, stiffness(root))),
        find_mean_square_curvature=samples.find_mean_square_curvature,
        find_constants=lambda: Constants(d=d),
        hypotheses=(NO_GRADIENT,),
        field=field,
        mean_matrix=root.mean_matrix,
        find_recursion=find_recursion,
        find_limit=find_limit,
    )
    gap = Partial(half_squared_distance, x_star)
    return CatalogueProblem(chain, facts, x0=first, grad=without_noise(field), gap=gap)


def stiffness(root: Root) -> float:
    """A mean field that rotates needs smaller steps than its norm suggests."""
    return float(np.max(np.abs(root.eigenvalues) ** 2 / np.real(root.eigenvalues)))


def half_squared_distance(x_star: PyTree, x: PyTree) -> jax.Array:
    squares = jax.tree.map(lambda own, best: jnp.sum((own - best) ** 2), x, x_star)
    return functools.reduce(jnp.add, jax.tree.leaves(squares)) / 2


def _is_stable(eigenvalues: np.ndarray) -> bool:
    return np.real(eigenvalues).min() > _ROUNDING * np.abs(eigenvalues).max()


def _if_unstable(mean_matrix: np.ndarray) -> str:
    """What to do with a mean field that small steps do not bring to its zero."""
    on_purpose = (
        "To study such a field, which has no exact answers, pass JAX arrays to "
        "mcjax.Problem(chain, x0=x0, grad=lambda x, z, key: jnp.dot(A[z], x) - b[z], "
        "gap=lambda x: jnp.sum(x**2))."
    )
    if not _is_stable(np.linalg.eigvals(-mean_matrix)):
        return on_purpose
    return f"{on_purpose} If your update is x + size (A x - b), with a plus, pass -A and -b."


def _check_coefficients(
    A: ArrayLike, b: ArrayLike, axes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A as (rows, d, d) and b as (rows, d), with the samples' axes made into one."""
    A = checks.finite_array("A", A)
    b = checks.finite_array("b", b)
    given = f"{A.shape} and {b.shape}"
    A = A[..., None, None] if A.shape == axes else A
    b = b[..., None] if b.shape == axes else b
    d = b.shape[-1] if b.ndim else 1
    if A.shape != (*axes, d, d) or b.shape != (*axes, d):
        leading = ", ".join(map(str, axes))
        raise InputError(
            f"For this chain, A must be ({leading}, d, d) and b ({leading}, d); got {given}."
        )
    return A.reshape(-1, d, d), b.reshape(-1, d)


def _by_pair(name: str, value: labelled_arrays.AnyArray, states: FiniteChain) -> ArrayLike:
    """The value with both of its leading axes in the order of the states."""
    by_rows = labelled_arrays.by_state(name, value, states.analysis.labels)
    return labelled_arrays.by_state(name, by_rows, states.analysis.labels, axis=1)
