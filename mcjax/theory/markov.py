"""Analysis of finite Markov chains, in NumPy float64.

Throughout, dist(k) is the total variation distance of P^k(z, .) from the stationary distribution,
from the worst start z.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.labelled_arrays import Labels
from mcjax.theory import _spectrum, _stationary
from mcjax.theory._elimination import PoissonSolver
from mcjax.theory._stochastic import Matrix, state_count, stochastic_matrix

__all__ = ["Analysis", "analyze"]

MIXED = 0.25 + 1e-12  # the distance that defines the mixing time, with room for rounding
DENSE_STATES = 2000  # the most states for which n x n arrays are formed
_MOST_DOUBLINGS = 45  # 2^45 steps are beyond float64's reach


class SummedDistance(NamedTuple):
    value: float
    is_exact: bool  # or else an upper bound


def analyze(matrix: Matrix) -> "Analysis":
    """The facts of a dense or sparse transition matrix, each computed when first asked for.

    Args:
        matrix: The transition matrix, whose row i is the distribution of the state after i.

    Returns:
        Its stationary distribution, period, mixing time, spectral gap and Poisson solutions.

    Examples:
        >>> analyze([[0.9, 0.1], [0.1, 0.9]]).mixing_time
        4
    """
    matrix = labelled_arrays.square("The transition matrix", matrix)
    return MatrixAnalysis(stochastic_matrix(matrix), labelled_arrays.row_labels(matrix))


class Analysis:
    """The facts of a finite chain. Get one from `analyze` or from a chain's `analysis`.

    A fact that is too costly to compute exactly raises `InputError` and says so.
    """

    n: int
    labels: Labels | None = None  # of the states, if a DataFrame, a Series or a graph named them

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The transition matrix as a sparse array; rows sum to 1."""
        raise NotImplementedError

    @cached_property
    def classes(self) -> list[np.ndarray]:
        """The communicating classes, ordered by their least state."""
        _, class_of_state = csgraph.connected_components(self.matrix, connection="strong")
        states = np.argsort(class_of_state, kind="stable")
        boundaries = np.flatnonzero(np.diff(class_of_state[states])) + 1
        return sorted(np.split(states, boundaries), key=min)

    @cached_property
    def closed_classes(self) -> list[np.ndarray]:
        """The classes that the chain never leaves."""
        if len(self.classes) == 1:
            return self.classes
        class_of_state = np.empty(self.n, int)
        for number, states in enumerate(self.classes):
            class_of_state[states] = number
        source, target = self.matrix.nonzero()
        leaves_its_class = class_of_state[source] != class_of_state[target]
        open_classes = set(class_of_state[source[leaves_its_class]].tolist())
        return [states for number, states in enumerate(self.classes) if number not in open_classes]

    @cached_property
    def stationary(self) -> np.ndarray:
        """The stationary distribution. Raises if there are several."""
        if len(self.closed_classes) > 1:
            labels = range(self.n) if self.labels is None else self.labels
            named = ", ".join(_braces(states, labels) for states in self.closed_classes[:5])
            raise InputError(
                f"The chain has no unique stationary distribution: it has "
                f"{len(self.closed_classes)} closed classes ({named}). Keep one class."
            )
        (states,) = self.closed_classes
        distribution = np.zeros(self.n)
        distribution[states] = _stationary.solve(self.matrix[states][:, states], DENSE_STATES)
        return distribution

    @cached_property
    def period(self) -> int:
        """The period; of a reducible chain, the least common multiple over its closed classes."""
        roots = [states[0] for states in self.closed_classes]
        depth = csgraph.dijkstra(self.matrix, indices=roots, unweighted=True, min_only=True)
        periods = []
        for states in self.closed_classes:
            source, target = self.matrix[states].nonzero()
            # How much longer than the shortest path each move makes the way to its target.
            detours = depth[states[source]] + 1 - depth[target]
            periods.append(np.gcd.reduce(detours.astype(int)))
        return math.lcm(*periods)

    @cached_property
    def mixes(self) -> bool:
        """Whether dist(k) tends to 0: there is one closed class, and it is aperiodic."""
        return len(self.closed_classes) == 1 and self.period == 1

    @cached_property
    def spectral_gap(self) -> float:
        """1 minus the second largest modulus of an eigenvalue."""
        if not self.mixes:
            return 0.0
        self._check_size("spectral gap")
        return _spectrum.spectral_gap(self.matrix, self.classes)

    @cached_property
    def mixing_time(self) -> int | None:
        """The first k with dist(k) <= 1/4; None if the chain does not mix."""
        if not self.mixes:
            return None
        if self.n == 1:
            return 0
        # Double k until the chain has mixed, then find the binary digits of the last k before.
        squares = [self._deviation("mixing time")]
        while not _mixed(squares[-1]):
            if len(squares) >= _MOST_DOUBLINGS:
                raise TooLargeError("The mixing time exceeds 1e13 steps, beyond float64's reach.")
            squares.append(squares[-1] @ squares[-1])
        unmixed_steps = 0
        power = None
        for exponent in reversed(range(len(squares) - 1)):
            longer = squares[exponent] if power is None else power @ squares[exponent]
            if not _mixed(longer):
                unmixed_steps += 2**exponent
                power = longer
        return unmixed_steps + 1

    @property
    def summed_distance(self) -> float:
        """t, the sum of dist(k) over k >= 0; an upper bound unless `summed_distance_is_exact`."""
        return self._summed_distance.value

    @property
    def summed_distance_is_exact(self) -> bool:
        """False for a chain so slow that `summed_distance` is only an upper bound."""
        return self._summed_distance.is_exact

    def poisson(self, values: ArrayLike) -> np.ndarray:
        r"""Solve the Poisson equation $V - PV = g - E_\pi[g]$, with $E_\pi[V] = 0$.

        Args:
            values: The function g, whose first axis counts states.

        Returns:
            V, in the shape of `values`.
        """
        values = self._values(values)
        flat = values.reshape(self.n, -1)
        solution = self._poisson_solver(flat - self.stationary @ flat)
        if not np.isfinite(solution).all():
            raise TooLargeError("The Poisson solution of this slow chain overflows float64.")
        return (solution - self.stationary @ solution).reshape(values.shape)

    def advance(self, masses: np.ndarray) -> np.ndarray:
        """Move rows of mass, one for each state, one step along the chain."""
        return self._transposed @ masses

    def _values(self, values: ArrayLike) -> np.ndarray:
        return checks.finite_array(
            "values", labelled_arrays.by_state("values", values, self.labels)
        )

    @cached_property
    def _poisson_solver(self) -> PoissonSolver:
        self._check_size("Poisson equation")
        root = int(self.stationary.argmax())
        with np.errstate(all="ignore"):
            solver = PoissonSolver(self.matrix.toarray(), root)
        if not np.isfinite(solver.factors).all():
            raise TooLargeError("The Poisson solution of this slow chain overflows float64.")
        return solver

    @cached_property
    def _transposed(self) -> np.ndarray | sparse.csr_array:
        return self.matrix.T.toarray() if self.n <= 128 else self.matrix.T.tocsr()

    @cached_property
    def _summed_distance(self) -> SummedDistance:
        return self._sum_distances()

    def _sum_distances(self) -> SummedDistance:
        if not self.mixes:
            return SummedDistance(math.inf, is_exact=True)
        # Powers of P - 1 pi keep their relative accuracy; powers of P stall near 1e-12.
        jump = self._deviation("summed distance")
        power = np.eye(self.n) - self.stationary
        terms_per_stride = int(np.clip(1e10 / self.n**3, 4, 20_000))
        total = 0.0
        for doublings in range(_MOST_DOUBLINGS):
            is_exact = doublings == 0
            # dist never grows, so a term may stand for the 2^doublings steps that follow it.
            for _ in range(terms_per_stride):
                distance = _distance(power)
                if distance < (1e-13 if is_exact else 1e-3):
                    return SummedDistance(total / (1 - 2 * distance), is_exact)
                total += 2**doublings * distance
                power = power @ jump
            jump = jump @ jump
        raise TooLargeError("The summed distance exceeds 1e13, beyond float64's reach.")

    def _deviation(self, purpose: str) -> np.ndarray:
        """P - 1 pi, whose k-th power is P^k - 1 pi."""
        self._check_size(purpose)
        return self.matrix.toarray() - self.stationary

    def _check_size(self, purpose: str) -> None:
        if self.n > DENSE_STATES:
            raise TooLargeError(
                f"The {purpose} is computed for at most {DENSE_STATES:,} states, "
                f"and this chain has {self.n:,}."
            )


class MatrixAnalysis(Analysis):
    """A chain given by a checked sparse matrix."""

    def __init__(self, matrix: sparse.csr_array, labels: Labels | None = None) -> None:
        self.n = state_count(matrix)
        self._matrix = matrix
        self.labels = labels

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self._matrix


def _distance(deviation: np.ndarray) -> float:
    return float(np.abs(deviation).sum(axis=1).max() / 2)


def _mixed(deviation: np.ndarray) -> bool:
    return _distance(deviation) <= MIXED


def _braces(states: np.ndarray, labels: Labels) -> str:
    named = ", ".join(str(labels[state]) for state in states[:6])
    return "{" + named + (", ...}" if len(states) > 6 else "}")
