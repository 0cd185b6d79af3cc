"""The chain of a finite chain's moves."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mcjax._util import checks
from mcjax.theory.markov import Analysis


class MoveAnalysis(Analysis):
    """A chain whose states are another chain's moves: each is followed by one from its target.

    Several moves may join the same two states, as the actions of a decision process do. The
    stationary distribution and Poisson's equation are found on the states, however many the moves
    are.

    Attributes:
        states: The analysis of the chain that makes the moves.
        source, target: The state that each move leaves, and the one that it enters.
        probability: That of each move, given its source.
    """

    def __init__(
        self, states: Analysis, source: np.ndarray, target: np.ndarray, probability: np.ndarray
    ) -> None:
        self.n = len(source)
        self.states = states
        self.source = source
        self.target = target
        self.probability = probability

    @staticmethod
    def of(states: Analysis) -> "MoveAnalysis":
        """The analysis of the pairs of states that can follow each other, in sorted order."""
        entries = states.matrix.sorted_indices().tocoo()
        is_possible = entries.data > 0
        source, target = (index[is_possible] for index in entries.coords)
        return MoveAnalysis(states, source, target, entries.data[is_possible])

    @cached_property
    def choices(self) -> sparse.csr_array:
        """The distribution of the move from each state, as (states, moves)."""
        places = (self.source, np.arange(self.n))
        return sparse.csr_array((self.probability, places), shape=(self.states.n, self.n))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        entries = np.diff(self.choices.indptr)[self.target].sum(dtype=float)
        checks.fits_in_memory("The transition matrix", 32 * entries, "Do without it.")
        return self.choices[self.target]

    @cached_property
    def stationary(self) -> np.ndarray:
        return self.leaving(self.states.stationary)

    @cached_property
    def period(self) -> int:
        return self.states.period

    @cached_property
    def mixes(self) -> bool:
        return self.states.mixes

    @cached_property
    def spectral_gap(self) -> float:
        return self.states.spectral_gap  # the moves add only the eigenvalue 0

    def leaving(self, distribution: np.ndarray) -> np.ndarray:
        """The distribution of the move from a state that has the given distribution."""
        return distribution[self.source] * self.probability

    def poisson(self, values: ArrayLike) -> np.ndarray:
        values = self._values(values)
        flat = values.reshape(self.n, -1)
        centred = flat - self.stationary @ flat
        still_to_come = self.states.poisson(self.choices @ centred)
        return (centred + still_to_come[self.target]).reshape(values.shape)

    def advance(self, masses: np.ndarray) -> np.ndarray:
        arrived = self._arrivals @ masses
        return (arrived[self.source].T * self.probability).T

    @cached_property
    def _arrivals(self) -> sparse.csr_array:
        places = (self.target, np.arange(self.n))
        return sparse.csr_array((np.ones(self.n), places), shape=(self.states.n, self.n))
