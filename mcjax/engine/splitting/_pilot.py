"""A few ensembles, run ahead and thrown away, which set the pace and the levels of the rest."""

from typing import NamedTuple

import numpy as np

from mcjax.engine.splitting._ensembles import MOST_ENSEMBLES, Ensembles, Setup

GROUP = 4  # ensembles
NUMBERS = range(MOST_ENSEMBLES - GROUP, MOST_ENSEMBLES)
MOST_LEVELS = 8192  # where the probability falls; a few hundred more lie around them

_PACE = 1.0  # by which a stretch should move a run's log(1 / probability), on average
_MOST_GROWTH = 2  # from one stretch to the next
_COARSE_BITS = 2
_FINEST_BITS = 12
_SPARE_OCTAVES = 32


class Design(NamedTuple):
    """Any design gives an unbiased estimate. A good one gives a small variance.

    Attributes:
        edges: The steps at which the stretches end, and the runs are resampled.
        levels: The values of c at which passages are counted.
    """

    edges: list[int]
    levels: np.ndarray


def design(setup: Setup, steps: int, down_to: float) -> Design:
    coarse = _floats(np.finfo(float).tiny, np.finfo(float).max, _COARSE_BITS)
    ensembles = Ensembles(setup, NUMBERS, coarse)
    edges = [0]
    length = 1.0
    depths_before = None
    while edges[-1] < steps:
        start = edges[-1]
        limit = setup.after if start < setup.after else steps
        edges.append(min(start + round(length), limit))
        ranking = ensembles.advance(edges[-1])
        depths = ranking.depths().ravel()
        if depths_before is not None and edges[-1] < limit:
            length = _next_length(length, np.abs(depths - depths_before).mean())
        depths_before = depths[ensembles.split(ranking)]
    probabilities = ensembles.weights_beyond().mean(axis=0)
    return Design(edges[1:], _levels(coarse, probabilities, down_to))


def _next_length(length: float, movement: float) -> float:
    growth = _PACE / max(movement, _PACE / _MOST_GROWTH)
    return max(length * growth, 1)


def _levels(coarse: np.ndarray, probabilities: np.ndarray, down_to: float) -> np.ndarray:
    """Close together where the probability falls, and sparse around that.

    They have few bits, so round numbers are among them, and two pilots that differ share most.
    """
    of_diverging = probabilities[-1]
    last_sure = np.sum(probabilities > 0.999 * probabilities[0]) - 1
    first_beyond = np.sum(probabilities - of_diverging > down_to / 100) + 2
    lowest, highest = coarse[np.clip([last_sure, first_beyond], 0, len(coarse) - 1)]
    lowest = min(lowest, highest)
    octaves = np.log2(highest) - np.log2(lowest) + 1
    bits = min(int(np.log2(MOST_LEVELS / octaves)), _FINEST_BITS)
    distances = np.maximum(np.log2(lowest) - np.log2(coarse), np.log2(coarse) - np.log2(highest))
    around = coarse[distances < _SPARE_OCTAVES]
    return np.unique(np.r_[0, 1, around, _floats(lowest, highest, bits)])


def _floats(lowest: float, highest: float, bits: int) -> np.ndarray:
    """Those between two positive numbers that have only so many bits after their leading 1."""
    dropped = np.finfo(float).nmant - bits
    first, last = np.array([lowest, highest]).view(np.int64) >> dropped
    return (np.arange(first, last + 1) << dropped).view(float)
