"""The spectral gap of a chain that mixes."""

import numpy as np
from scipy import sparse

from mcjax._util.errors import warn
from mcjax.theory._stationary import by_detailed_balance

_ROUNDING = 1e-15  # of the eigenvalues of a symmetric matrix of norm 1


def spectral_gap(matrix: sparse.csr_array, classes: list[np.ndarray]) -> float:
    """1 minus the second largest modulus of an eigenvalue, with a warning if it is uncertain."""
    spectra = [_moduli(matrix[states][:, states]) for states in classes]
    padding = np.zeros((2, 1))  # so that a chain of one state has a second modulus too
    moduli = np.sort(np.hstack([padding, *spectra]), axis=1)
    second, disturbed = moduli[:, -2]
    gap = max(0.0, 1 - float(second))
    uncertainty = abs(disturbed - second) + _ROUNDING
    if uncertainty > 1e-4 * gap:
        cause = "mixes too slowly" if gap < 1e-9 else "is too far from reversible"
        warn(
            f"The spectral gap, {gap:.3g}, is not reliable: this chain {cause} for float64, so "
            "rounding moves its eigenvalues. Its mixing time does not rest on eigenvalues."
        )
    return gap


def _moduli(block: sparse.csr_array) -> np.ndarray:
    """Two rows: the moduli of a class's eigenvalues, and the same after a tiny disturbance."""
    dense = block.toarray()
    if by_detailed_balance(block) is not None:
        # A drift makes the matrix far from normal. This one is similar to it, and symmetric.
        roots = np.sqrt(dense)
        return np.tile(np.abs(np.linalg.eigvalsh(roots * roots.T)), (2, 1))
    noise = np.random.default_rng(0).normal(size=dense.shape) / np.sqrt(len(dense))
    return np.abs(np.linalg.eigvals([dense, dense + 10 * _ROUNDING * noise]))
