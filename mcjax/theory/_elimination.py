"""Grassmann-Taksar-Heyman elimination. It never subtracts, so slow chains keep their digits.

States are taken out from the last to the first. What remains is the chain seen only on the states
that are left. `width` bounds |i - j| over the moves from i to j, before and after.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import linalg, sparse

from mcjax._util import checks
from mcjax.theory._stochastic import state_count

_PANEL = 32  # so many states are taken out of the rest by one matrix product


def banded(matrix: sparse.csr_array, width: int) -> np.ndarray:
    """An n x n view that stores only the band and a margin. Entries beyond alias others."""
    width += _PANEL
    n = state_count(matrix)
    if 2 * width >= n:
        return matrix.toarray()
    size = n * (2 * width + 1)
    checks.fits_in_memory("The stationary distribution", 8.0 * size, "Use fewer states.")
    storage = np.zeros(size)
    view = as_strided(storage, (n, n), (2 * width * storage.itemsize, storage.itemsize))
    moves = matrix.tocoo()
    view[moves.row, moves.col] = moves.data
    return view


def eliminate(matrix: np.ndarray, width: int) -> np.ndarray:
    """Factor in place. Returns each state's probability of reaching a lower one before itself."""
    n = len(matrix)
    exits = np.ones(n)
    for stop in range(n, 1, -_PANEL):
        start = max(stop - _PANEL, 1)
        for last in range(stop - 1, start - 1, -1):
            first = max(last - width, 0)
            left = slice(first, last)
            done = slice(last + 1, stop)
            # Row and column `last` take up the panel's earlier eliminations, as two products.
            matrix[last, left] += matrix[last, done] @ matrix[done, left]
            matrix[left, last] += matrix[left, done] @ matrix[done, last]
            exits[last] = matrix[last, left].sum()
            matrix[left, last] /= exits[last]
        left = slice(max(start - width, 0), start)
        matrix[left, left] += matrix[left, start:stop] @ matrix[start:stop, left]
    return exits


def masses(factors: np.ndarray, width: int) -> np.ndarray:
    """A multiple of the stationary distribution, from what `eliminate` leaves."""
    mass = np.ones(len(factors))
    for state in range(1, len(mass)):
        left = slice(max(state - width, 0), state)
        mass[state] = mass[left] @ factors[left, state]
        if mass[state] > 1e100:
            mass[: state + 1] /= mass[state]
    return mass


def masses_by_logarithms(matrix: np.ndarray, width: int) -> np.ndarray:
    """`eliminate` and `masses` in logarithms: slower, but nothing underflows or overflows."""
    n = len(matrix)
    with np.errstate(divide="ignore"):
        for state in range(n):
            row = matrix[state, max(state - width, 0) : state + width + 1]
            np.log(row, out=row)
    for last in range(n - 1, 0, -1):
        first = max(last - width, 0)
        leaving = matrix[last, first:last]
        entering = matrix[first:last, last]
        entering -= np.logaddexp.reduce(leaving)
        sources = np.flatnonzero(entering > -np.inf)
        block = matrix[first:last, first:last]
        block[sources] = np.logaddexp(block[sources], entering[sources, None] + leaving)
    logs = np.zeros(n)
    for state in range(1, n):
        left = slice(max(state - width, 0), state)
        logs[state] = np.logaddexp.reduce(logs[left] + matrix[left, state])
    return np.exp(logs - logs.max())


class PoissonSolver:
    """Solves V - PV = values, for centred values, with V = 0 at a state that all others reach."""

    def __init__(self, matrix: np.ndarray, root: int) -> None:
        n = len(matrix)
        self.order = np.r_[root, np.delete(np.arange(n), root)]
        factors = matrix[np.ix_(self.order, self.order)]
        exits = eliminate(factors, n)
        self.factors = -factors
        np.fill_diagonal(self.factors, exits)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        gathered = linalg.solve_triangular(
            self.factors, values[self.order], unit_diagonal=True, check_finite=False
        )
        gathered[0] = 0
        solution = linalg.solve_triangular(self.factors, gathered, lower=True, check_finite=False)
        return solution[np.argsort(self.order)]
