"""Chains whose facts need no n x n table."""

import bisect
import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mcjax._util import checks
from mcjax._util.labelled_arrays import Labels
from mcjax.theory.markov import MIXED, Analysis, SummedDistance


class StickyAnalysis(Analysis):
    """P = stay * I + (1 - stay) * 1 pi', for which dist(k) = stay^k (1 - min pi)."""

    def __init__(self, pi: np.ndarray, stay: float, labels: Labels | None = None) -> None:
        self.n = len(pi)
        self._pi = pi
        self.stay = stay
        self.labels = labels

    @cached_property
    def matrix(self) -> sparse.csr_array:
        checks.fits_in_memory("The transition matrix", 32.0 * self.n**2, "Do without it.")
        return sparse.csr_array(self.stay * np.eye(self.n) + (1 - self.stay) * self._pi)

    @cached_property
    def classes(self) -> list[np.ndarray]:
        unvisited = np.flatnonzero(self._pi == 0)[:, None]
        return sorted([*self.closed_classes, *unvisited], key=min)

    @cached_property
    def closed_classes(self) -> list[np.ndarray]:
        return [np.flatnonzero(self._pi)]

    @cached_property
    def stationary(self) -> np.ndarray:
        return self._pi

    @cached_property
    def period(self) -> int:
        return 1

    @cached_property
    def spectral_gap(self) -> float:
        return 1 - self.stay if self.n > 1 else 1.0

    @cached_property
    def mixing_time(self) -> int | None:
        if self.n == 1:
            return 0
        if self.stay == 0:
            return 1
        steps = math.log(0.25 / (1 - self._pi.min())) / math.log(self.stay)
        return math.ceil(steps - 1e-10)

    def poisson(self, values: ArrayLike) -> np.ndarray:
        values = self._values(values)
        return (values - np.tensordot(self._pi, values, 1)) / (1 - self.stay)

    def advance(self, masses: np.ndarray) -> np.ndarray:
        return self.stay * masses + np.outer((1 - self.stay) * self._pi, masses.sum(axis=0))

    def _sum_distances(self) -> SummedDistance:
        return SummedDistance(float(1 - self._pi.min()) / (1 - self.stay), is_exact=True)


class CycleAnalysis(Analysis):
    """Moves of -1, 0 and +1 on a cycle. The Fourier transform diagonalises it."""

    def __init__(self, n: int) -> None:
        self.n = n
        self._gaps = 4 / 3 * np.sin(np.pi * np.arange(n // 2 + 1) / n) ** 2  # 1 - eigenvalues

    @cached_property
    def matrix(self) -> sparse.csr_array:
        rows = np.repeat(np.arange(self.n), 3)
        columns = (rows + np.tile([-1, 0, 1], self.n)) % self.n
        return sparse.csr_array((np.full(3 * self.n, 1 / 3), (rows, columns)))

    @cached_property
    def stationary(self) -> np.ndarray:
        return np.full(self.n, 1 / self.n)

    @cached_property
    def spectral_gap(self) -> float:
        return float(np.minimum(self._gaps, 2 - self._gaps)[1:].min())

    @cached_property
    def mixing_time(self) -> int | None:
        return bisect.bisect_left(range(self.n**2), True, key=lambda k: self._distance(k) <= MIXED)

    def _sum_distances(self) -> SummedDistance:
        if self.n <= 64:
            return super()._sum_distances()
        # dist never grows, so a term may stand for the stride of steps that follows it.
        stride = math.ceil(0.01 / self.spectral_gap)
        total = 0.0
        k = 0
        while (distance := self._distance(k)) > 1e-3:
            total += stride * distance
            k += stride
        return SummedDistance(total / (1 - 2 * distance), is_exact=False)

    def _distance(self, k: int) -> float:
        """dist(k), which is the same from every start."""
        distribution = np.fft.irfft((1 - self._gaps) ** k, self.n)
        return float(np.abs(distribution - 1 / self.n).sum() / 2)


class RotationAnalysis(Analysis):
    """Each state is followed by the next, and the last by the first."""

    def __init__(self, n: int) -> None:
        self.n = n

    @cached_property
    def matrix(self) -> sparse.csr_array:
        rows = np.arange(self.n)
        return sparse.csr_array((np.ones(self.n), (rows, (rows + 1) % self.n)))

    @cached_property
    def stationary(self) -> np.ndarray:
        return np.full(self.n, 1 / self.n)

    @cached_property
    def period(self) -> int:
        return self.n

    def poisson(self, values: ArrayLike) -> np.ndarray:
        values = self._values(values)
        centred = values - values.mean(axis=0)
        solution = centred - centred.cumsum(axis=0)
        return solution - solution.mean(axis=0)

    def advance(self, masses: np.ndarray) -> np.ndarray:
        return np.roll(masses, 1, axis=0)
