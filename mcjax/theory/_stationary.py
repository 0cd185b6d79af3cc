"""The stationary distribution of an irreducible sparse matrix."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mcjax._util.errors import TooLargeError
from mcjax.theory import _elimination
from mcjax.theory._stochastic import has_one_way_moves, state_count

_MOST_WORK = 1e10  # states times squared bandwidth
_MOST_WORK_IN_LOGARITHMS = 1e9
_NARROW = 16  # up to this bandwidth, logarithms cost no more than the loop around them
_SAFE_PROBABILITY = 1e-250  # far above all that underflow can lose


def solve(matrix: sparse.csr_array, dense_states: int) -> np.ndarray:
    """The distribution, by the first way that is both accurate and affordable."""
    n = state_count(matrix)
    masses = by_detailed_balance(matrix)
    if masses is None:
        masses = _by_elimination(matrix, n) if n <= dense_states else _of_large(matrix)
    if masses is None:
        masses = _elimination.masses_by_logarithms(matrix.toarray(), n)
    return masses / masses.sum()


def by_detailed_balance(matrix: sparse.csr_array) -> np.ndarray | None:
    """Multiply the ratios P[i, j] / P[j, i] along a spanning tree; None unless reversible."""
    if state_count(matrix) == 1:
        return np.ones(1)
    if has_one_way_moves(matrix):
        return None
    order, parent = csgraph.breadth_first_order(matrix, 0)
    children = order[1:]
    log_ratios = np.log(matrix[parent[children], children] / matrix[children, parent[children]])
    logs = np.zeros(len(order))
    for child, log_ratio in zip(children, log_ratios):
        logs[child] = logs[parent[child]] + log_ratio
    edges = matrix.tocoo()
    imbalance = (
        logs[edges.row] - logs[edges.col] + np.log(edges.data / matrix[edges.col, edges.row])
    )
    return np.exp(logs - logs.max()) if np.abs(imbalance).max() < 1e-11 else None


def _by_elimination(matrix: sparse.csr_array, width: int) -> np.ndarray | None:
    """A multiple of the distribution, by elimination; None if it may have left float64's range.

    Underflow acts as a change of about 1e-308 in the matrix. That is harmless if some state is
    reached from all others in far fewer than 1e308 steps, which either of two tests shows.
    """
    factors = _elimination.banded(matrix, width)
    with np.errstate(all="ignore"):
        exits = _elimination.eliminate(factors, width)
        masses = _elimination.masses(factors, width)
    if not np.isfinite(masses).all():
        return None
    if (masses * exits).min() > _SAFE_PROBABILITY * masses.max():
        return masses
    costs = matrix.T.tocsr(copy=True)
    costs.data = 1e-9 - np.log(costs.data)  # a sure move must not pass for a missing edge
    has_likely_paths = csgraph.dijkstra(costs, indices=masses.argmax()).max() < -np.log(
        _SAFE_PROBABILITY
    )
    return masses if has_likely_paths else None


def _of_large(matrix: sparse.csr_array) -> np.ndarray:
    """A multiple of the distribution, without an n x n array."""
    uniform = np.ones(state_count(matrix))
    looks_uniform = np.abs(matrix.sum(axis=0) - 1).max() < 1e-14
    # Rare moves hide in the rounding of those sums, yet may be the only links between states.
    if looks_uniform:
        components, _ = csgraph.connected_components(matrix > 1e-6, connection="strong")
        if components == 1:
            return uniform
    masses = _in_band(matrix)
    if masses is None:
        masses = _by_iteration(matrix)
    return uniform if looks_uniform and np.ptp(masses) < 1e-9 * masses.max() else masses


def _in_band(matrix: sparse.csr_array) -> np.ndarray | None:
    """Eliminate in an order that keeps all moves short; None if that is too costly."""
    order = csgraph.reverse_cuthill_mckee(sparse.csr_matrix(matrix + matrix.T), symmetric_mode=True)
    matrix = matrix[order][:, order]
    source, target = matrix.nonzero()
    width = int(np.abs(source - target).max())
    work = len(order) * width**2
    masses = None
    if width > _NARROW and work < _MOST_WORK:
        masses = _by_elimination(matrix, width)
    if masses is None and work < _MOST_WORK_IN_LOGARITHMS:
        masses = _elimination.masses_by_logarithms(_elimination.banded(matrix, width), width)
    return None if masses is None else masses[np.argsort(order)]


def _by_iteration(matrix: sparse.csr_array) -> np.ndarray:
    """Run the lazy chain until several starts meet.

    A small residual would not do: it also passes on a nearly reducible chain.
    """
    n = state_count(matrix)
    forward = matrix.T.tocsr()
    # Symmetry can split the first two alike between parts that hardly communicate.
    scattered = np.random.default_rng(0).dirichlet(np.ones(n))
    guesses = np.c_[np.full(n, 1 / n), np.eye(1, n)[0], scattered]
    for _ in range(int(1e9 / (matrix.nnz + n))):
        guesses = (guesses + forward @ guesses) / 2
        if all(np.abs(other - guesses[:, 0]).sum() < 1e-12 for other in guesses.T[1:]):
            return guesses[:, 0]
    raise TooLargeError(
        f"The stationary distribution of this slow, non-reversible chain on {n:,} states is too "
        "costly to compute."
    )
