"""Turning what users give into sparse transition matrices."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError, warn

Matrix = ArrayLike | sparse.sparray | sparse.spmatrix

ROUNDING = 0.02  # how far a printed row may sum from 1
_FLOAT32_ROUNDING = 1e-6  # what float32 storage does to a sum


def square_matrix(name: str, value: Matrix) -> sparse.csr_array:
    """A non-negative square matrix as a CSR array without stored zeros."""
    if sparse.issparse(value) and sparse.coo_array(value).ndim == 2:
        entries = sparse.coo_array(value)
        weights = checks.real_array(name, entries.data)
        matrix = sparse.csr_array((weights, entries.coords), shape=entries.shape)
    else:
        value = labelled_arrays.dense(name, labelled_arrays.square(name, value))
        matrix = sparse.csr_array(checks.finite_array(name, value, 2))
    n = state_count(matrix)
    if matrix.shape != (n, n):
        raise InputError(f"{name} must be square; got shape {matrix.shape}.")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    is_valid = np.isfinite(matrix.data) & (matrix.data > 0)
    if not is_valid.all():
        entry = is_valid.argmin()
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise InputError(
            f"{name} must be finite and non-negative, but holds {matrix.data[entry]:g} in row "
            f"{row}, column {matrix.indices[entry]}."
        )
    return matrix


def stochastic_matrix(value: Matrix) -> sparse.csr_array:
    """Check a transition matrix, and rescale rows that are off by rounding."""
    matrix = square_matrix("The transition matrix", value)
    sums = matrix.sum(axis=1)
    row = int(np.abs(sums - 1).argmax())
    row_error = abs(sums[row] - 1)
    column_error = np.abs(matrix.sum(axis=0) - 1).max()
    if row_error > _FLOAT32_ROUNDING and column_error < min(ROUNDING, row_error / 4):
        raise InputError(
            f"The transition matrix looks column-stochastic: its columns sum to 1, but row {row} "
            f"sums to {sums[row]:.6g}. Row z must be the distribution of the next state: "
            "pass the transpose."
        )
    if sums.min() == 0:
        raise InputError(
            f"Each row of the transition matrix must sum to 1, but row {sums.argmin()} sums to 0. "
            "For an absorbing or terminal state, put 1 on the diagonal."
        )
    if row_error > ROUNDING:
        raise InputError(
            f"Each row of the transition matrix must sum to 1, but row {row} sums to "
            f"{sums[row]:.6g}. If it holds counts or weights, divide each row by its sum."
        )
    if row_error > _FLOAT32_ROUNDING:
        warn(
            f"Rows of the transition matrix sum to between {sums.min():.6g} and "
            f"{sums.max():.6g}; each was rescaled to sum to 1."
        )
    return normalize_rows(matrix)


def normalize_rows(matrix: Matrix) -> sparse.csr_array:
    """A copy with each row divided by its sum."""
    matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return matrix


def state_count(matrix: sparse.csr_array) -> int:
    """The number of rows."""
    return len(matrix.indptr) - 1


def has_one_way_moves(matrix: sparse.csr_array) -> bool:
    """Whether the chain can move from some i to j, and not from j to i."""
    return sparse.csr_array((matrix > 0) != (matrix.T > 0)).nnz > 0
