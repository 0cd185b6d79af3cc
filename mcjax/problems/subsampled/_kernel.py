"""The tangent kernel K = J J', where J holds each example's gradient of the prediction."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.problems import _rank
from mcjax.stats import Hypothesis

Model = Callable[[PyTree, jax.Array], jax.Array]

_MOST_ROWS = 512  # on which the kernel is formed
_SLACK = 1e-6  # for the rounding in a user's own computation of an eigenvalue


class TangentKernel(NamedTuple):
    """The kernel at x0, on the first rows."""

    rows: int
    rank: int
    least: float  # of the eigenvalues above 1e-10 of the largest
    has_smaller: bool  # whether there are eigenvalues below that which are not zero
    largest_diagonal: float
    ceiling: float  # on the least eigenvalue that is not zero, however small, allowing for rounding

    def definiteness(self, n: int, d: int, least_loss: float, is_declared: bool) -> Hypothesis:
        """Corollary 5.6 asks for it at every x, so x0 can refute it but not confirm it."""
        if d < n:
            return Hypothesis(kernel_statement(n, f"its rank is at most {d}"), "failed")
        if self.rank < self.rows:
            return Hypothesis(kernel_statement(n, "it is singular at x0"), "failed")
        if least_loss > 0:
            return Hypothesis(kernel_statement(n, "that would make the least loss 0"), "failed")
        status = "declared" if is_declared else "unknown"
        return Hypothesis(kernel_statement(n, "at every x"), status)

    def refutes(self, declared: float | None, n: int) -> list[Hypothesis]:
        """A failed hypothesis, if x0 shows that a declared least eigenvalue is too large."""
        # More rows can only lower the least eigenvalue, but they can raise the least positive one.
        speaks_of_all_rows = self.rows in (n, self.rank)
        if declared is None or not speaks_of_all_rows or declared <= self.ceiling:
            return []
        statement = f"kernel <= {self.ceiling:.4g}, as at x0 (it is declared as {declared:.4g})"
        return [Hypothesis(statement, "failed")]


def kernel_statement(n: int, evidence: str) -> str:
    """The words for the hypothesis of Corollary 5.6."""
    return f"a positive-definite {n} x {n} tangent kernel ({evidence})"


def tangent_kernel(predict: Model, x0: PyTree, features: np.ndarray) -> TangentKernel:
    """The curvatures of the model's linearisation at x0."""
    features = features[:_MOST_ROWS]
    leaves = jax.tree.leaves(jax.vmap(jax.grad(predict), in_axes=(None, 0))(x0, features))
    jacobian = np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves]).astype(float)
    eigenvalues = np.linalg.eigvalsh(jacobian @ jacobian.T)
    if not eigenvalues[-1] > 0:
        raise InputError(
            "The model's gradient vanishes at x0, so SGD cannot move. Start elsewhere."
        )
    resolved = eigenvalues[eigenvalues > 1e-10 * eigenvalues[-1]]
    rounding = 2 * max(float(jnp.finfo(leaf.dtype).eps) for leaf in leaves)
    tolerance = max(rounding, _rank.rank_tolerance(jacobian))
    rank = int(np.sum(_rank.balanced_spectrum(jacobian) > tolerance))
    singular = np.linalg.svd(jacobian, compute_uv=False)  # forming J J' loses the small ones
    return TangentKernel(
        rows=len(features),
        rank=rank,
        least=resolved[0],
        has_smaller=rank > len(resolved),
        largest_diagonal=np.sum(jacobian**2, axis=1).max(),
        ceiling=(1 + _SLACK) * (singular[rank - 1] + tolerance * singular[0]) ** 2,
    )
