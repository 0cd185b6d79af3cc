"""Choosing which runs of a weighted ensemble go on, and in how many copies.

Arrays are over (ensembles, runs). A copy's weight is its parent's over the number of copies that
the parent could expect, so every weighted sum keeps its mean, whatever the rule for those numbers.
"""

from typing import NamedTuple

import numpy as np

_FRONT = 32  # the highest runs are treated alike, or the very highest would father too many
_PLAIN_SHARE = 2.0  # of the places, in factors of e, that go by weight alone


class Ranking(NamedTuple):
    """The runs from the highest score down.

    Attributes:
        order: Their places in their ensemble.
        probabilities: The weight of each run and all above it: the probability of so high a score.
    """

    order: np.ndarray
    weights: np.ndarray
    probabilities: np.ndarray

    def depths(self) -> np.ndarray:
        """log(1 / probability), by the runs' own places."""
        depths = np.empty_like(self.probabilities)
        np.put_along_axis(depths, self.order, -np.log(self.probabilities), axis=1)
        return depths


class Copies(NamedTuple):
    parents: np.ndarray  # their places in the whole batch, as one row
    weights: np.ndarray


def rank(scores: np.ndarray, weights: np.ndarray, least_probability: float) -> Ranking:
    """Only the order of the scores counts. Probabilities below the least are not told apart."""
    order = np.argsort(-scores, axis=1, kind="stable")
    ranked = np.take_along_axis(weights, order, axis=1)
    probabilities = np.cumsum(ranked, axis=1)
    of_the_front = probabilities[:, _FRONT - 1 : _FRONT]
    return Ranking(order, ranked, np.maximum(probabilities, of_the_front) + least_probability)


def resample(ranking: Ranking, uniforms: np.ndarray) -> Copies:
    """Give each factor of e in the probability equally many places, systematically.

    Args:
        uniforms: One draw from [0, 1) for each ensemble.
    """
    ensembles, size = ranking.order.shape
    shares = ranking.weights * (1 / ranking.probabilities + _PLAIN_SHARE)
    expected = shares * (size / shares.sum(axis=1, keepdims=True))
    ends = np.minimum(np.cumsum(expected, axis=1) + uniforms[:, None], size).astype(int)
    ends[:, -1] = size
    counts = np.diff(ends, axis=1, prepend=0).ravel()
    places = ranking.order + size * np.arange(ensembles)[:, None]
    weights = np.repeat(ranking.weights / expected, counts)
    return Copies(np.repeat(places, counts), weights.reshape(ensembles, size))
