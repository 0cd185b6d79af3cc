"""The rows of a regression, assigned to the nodes of a graph.

A row is kept as (features, error at the optimum). With y = x - x*, a node's gradient is
H_z y + r_z, where [H_z, r_z] is the mean over its rows of features' (features, error).
"""

import math
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from mcjax._util.bits import bits64, scale_bits
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.jax_helpers import look_up
from mcjax.chains import FiniteChain
from mcjax.problems._facts import Field
from mcjax.problems._least_squares import LeastSquares, NoiseBound, affine_noise
from mcjax.problems.quadratics._affine import affine_field
from mcjax.theory import LinearRecursion

_MOST_ENTRIES = 2**22  # of one array of per-node matrices


class NodeRows:
    """The gradients and constants of n nodes that each hold some rows.

    Attributes:
        rows: All rows, sorted by node.
        first: Where each node's rows begin.
        counts: How many rows each node has.
    """

    def __init__(self, fit: LeastSquares, nodes: np.ndarray | None, n: int) -> None:
        total = len(fit.targets)
        if nodes is None:
            nodes = np.repeat(np.arange(n), total // n + (np.arange(n) < total % n))
        if len(nodes) != total or not np.isin(nodes, np.arange(n)).all():
            raise InputError(f"nodes must give each of the {total} rows a node from 0 to {n - 1}.")
        self.fit = fit
        self.n = n
        self.counts = np.bincount(nodes.astype(int), minlength=n)
        if self.counts.min() == 0:
            raise InputError(
                f"Every node needs a row, but node {self.counts.argmin()} has none "
                f"({total:,} rows, {n:,} nodes). Use more rows or a smaller graph."
            )
        self.rows = np.c_[fit.features, fit.errors][np.argsort(nodes, kind="stable")]
        self.first = np.cumsum(self.counts) - self.counts

    def field(self) -> Field:
        """A node's gradient, from its Gram matrix or from its rows, whichever is smaller."""
        x_star = self.fit.x_star
        most_rows = int(self.counts.max())
        if 2 * most_rows > self.fit.d:
            return affine_field(self._affine_table(), x_star)
        padded = np.zeros((self.n, most_rows, self.fit.d + 1))
        for nodes, rows in self._blocks():
            padded[nodes, : rows.shape[1]] = rows
        return Partial(_node_gradient, padded, x_star)

    def minibatch_gradient(self, batch: int) -> Callable[..., jax.Array]:
        """The mean gradient over so many rows of a node, drawn with replacement."""
        spans = np.c_[self.first, self.counts].astype(np.uint32)
        return _MinibatchGradient(self.rows, spans, self.fit.x_star, batch)

    def curvature_and_noise(self) -> tuple[float, NoiseBound]:
        """The largest |H_z|, and a bound on the nodes' gradients."""
        curvatures = np.zeros(self.n)
        gains = np.zeros(self.n)
        squared_residuals = np.zeros(self.n)
        for nodes, rows in self._blocks():
            features = rows[..., :-1]
            errors = rows[..., -1:]
            squared_residuals[nodes] = np.sum((errors * features).sum(axis=1) ** 2, axis=1)
            _, singular, right = np.linalg.svd(features, full_matrices=False)
            curvatures[nodes] = singular[:, 0] ** 2
            whitened = singular[..., None] ** 2 * right @ self.fit.inverse_root
            gains[nodes] = np.linalg.norm(whitened, 2, axis=(1, 2))
        return float(curvatures.max()), affine_noise(gains**2, squared_residuals)

    def recursion(self, chain: FiniteChain, x0: np.ndarray, batch: int | None) -> LinearRecursion:
        """The recursion of SGD when the chain picks the nodes."""
        if self.n * self.fit.d**2 > _MOST_ENTRIES:
            raise TooLargeError(f"Exact answers need nodes * d^2 <= {_MOST_ENTRIES:,}.")
        table = self._affine_table()
        blocks = list(self._blocks())

        def minibatch_noise(moments: np.ndarray) -> np.ndarray:
            covariance = -table @ moments @ table.mT
            for nodes, rows in blocks:
                features = rows[..., :-1]
                squared_errors = np.sum(rows @ moments[nodes] * rows, axis=2, keepdims=True)
                covariance[nodes] += rows.shape[1] * (squared_errors * features).mT @ features
            return covariance / batch

        return LinearRecursion(
            chain=chain.analysis,
            start=chain.start,
            hessians=table[..., :-1],
            residuals=table[..., -1],
            hessian=self.fit.root.T @ self.fit.root,
            y0=x0 - self.fit.x_star,
            noise=None if batch is None else minibatch_noise,
            x_size=np.abs(self.fit.x_star).max(),
        )

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Groups of nodes with equally many rows, and those rows over the root of their count."""
        width = self.fit.d + 1
        for count in np.unique(self.counts):
            nodes = np.flatnonzero(self.counts == count)
            pieces = math.ceil(len(nodes) * max(count, width) * width / _MOST_ENTRIES)
            for group in np.array_split(nodes, min(pieces, len(nodes))):
                yield group, self.rows[self.first[group, None] + np.arange(count)] / count**0.5

    def _affine_table(self) -> np.ndarray:
        """[H_z, r_z] for each node, as (n, d, d + 1)."""
        table = np.empty((self.n, self.fit.d, self.fit.d + 1))
        for nodes, rows in self._blocks():
            table[nodes] = rows[..., :-1].mT @ rows
        return table


class _MinibatchGradient(eqx.Module):
    rows: np.ndarray
    spans: np.ndarray  # each node's first row, and its number of rows
    x_star: np.ndarray
    batch: int = eqx.field(static=True)

    def __call__(self, x: jax.Array, z: jax.Array, key: jax.Array) -> jax.Array:
        first, count = jnp.asarray(self.spans)[z]
        picks = scale_bits(*bits64(key, jnp.arange(self.batch)), count)
        rows = jnp.asarray(self.rows)[first.astype(jnp.int32) + picks]
        return _summed_gradient(rows, x - self.x_star) / self.batch


def _node_gradient(rows: np.ndarray, x_star: np.ndarray, x: jax.Array, z: jax.Array) -> jax.Array:
    return _summed_gradient(look_up(rows, z), x - x_star)


def _summed_gradient(rows: jax.Array, y: jax.Array) -> jax.Array:
    errors = rows[:, :-1] @ y + rows[:, -1]
    return errors @ rows[:, :-1]
