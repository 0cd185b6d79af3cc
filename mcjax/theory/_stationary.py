"""The stationary law of an irreducible sparse matrix."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mcjax._errors import TooLargeError


def solve(matrix: Any, dense_states: int) -> np.ndarray:
    law = _by_detailed_balance(matrix)
    if law is None:
        small = matrix.shape[0] <= dense_states
        law = _by_elimination(matrix.toarray()) if small else _of_large(matrix)
    return law / law.sum()


def _by_detailed_balance(matrix: Any) -> np.ndarray | None:
    """Multiply the ratios P[i, j] / P[j, i] along a spanning tree; None unless reversible."""
    if matrix.shape[0] == 1:
        return np.ones(1)
    if ((matrix > 0) != (matrix.T > 0)).nnz:
        return None
    order, parent = csgraph.breadth_first_order(matrix, 0)
    children = order[1:]
    ratios = np.log(matrix[parent[children], children] / matrix[children, parent[children]])
    logs = np.zeros(len(order))
    for child, ratio in zip(children, ratios):
        logs[child] = logs[parent[child]] + ratio
    edges = matrix.tocoo()
    imbalance = (
        logs[edges.row] - logs[edges.col] + np.log(edges.data / matrix[edges.col, edges.row])
    )
    return np.exp(logs - logs.max()) if np.abs(imbalance).max() < 1e-11 else None


def _by_elimination(matrix: np.ndarray) -> np.ndarray:
    """Grassmann-Taksar-Heyman: it never subtracts, so nearly reducible chains stay accurate."""
    n = len(matrix)
    for last in range(n - 1, 0, -1):
        # Row and column `last` take up all earlier eliminations at once, as two products.
        done = slice(last + 1, n)
        matrix[last, :last] += matrix[last, done] @ matrix[done, :last]
        matrix[:last, last] += matrix[:last, done] @ matrix[done, last]
        matrix[:last, last] /= matrix[last, :last].sum()
    law = np.ones(n)
    for state in range(1, n):
        law[state] = law[:state] @ matrix[:state, state]
        if law[state] > 1e100:
            law[: state + 1] /= law[state]
    return law


def _of_large(matrix: Any) -> np.ndarray:
    n = matrix.shape[0]
    if np.abs(matrix.sum(axis=0) - 1).max() < 1e-14:
        return np.ones(n)
    rank = np.argsort(csgraph.reverse_cuthill_mckee(sparse.csr_matrix(matrix + matrix.T), True))
    source, target = matrix.nonzero()
    if n * float(np.abs(rank[source] - rank[target]).max()) ** 2 < 1e10:  # little fill-in
        system = (sparse.eye_array(n) - matrix.T).tocsc()
        rest = linalg.spsolve(system[1:, 1:], matrix[[0], 1:].toarray().ravel())
        return np.maximum(np.r_[1.0, rest], 0)
    # Two starts must meet: a small residual alone would also pass on a nearly reducible chain.
    laws, forward = np.zeros((n, 2)), matrix.T.tocsr()
    laws[:, 0], laws[0, 1] = 1 / n, 1
    for _ in range(int(1e9 / (matrix.nnz + n))):
        laws = (laws + forward @ laws) / 2
        if np.abs(laws[:, 0] - laws[:, 1]).sum() < 1e-12:
            return laws[:, 0]
    raise TooLargeError(
        f"The stationary law of this slow, non-reversible chain on {n:,} states is too costly "
        "to compute. Give `start` a state or a law."
    )
