"""What an interval for a mean needs to know of the runs, in a form that can be merged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Moments(NamedTuple):
    """The moments of some runs in each column, such as the gap's at each step.

    Attributes:
        runs: How many runs there are.
        second, third, fourth: The central moments, in units of `width`, so that none overflows.
    """

    runs: Any
    mean: Any
    least: Any
    largest: Any
    second: Any
    third: Any
    fourth: Any

    @staticmethod
    def of(samples: Any, xp: Any = np) -> "Moments":
        """The moments over the first axis, in NumPy or in `jax.numpy`."""
        least = samples.min(axis=0)
        largest = samples.max(axis=0)
        with np.errstate(all="ignore"):
            mean = samples.mean(axis=0)
            deviations = (samples - mean) / xp.where(largest > least, largest - least, 1)
            squares = deviations * deviations
            powers = squares, squares * deviations, squares * squares
            central = [power.mean(axis=0) for power in powers]
        return Moments(len(samples), mean, least, largest, *central)

    @staticmethod
    def in_order(parts: Sequence["Moments"]) -> "Moments":
        """The moments of the same runs in several groups of columns, side by side."""
        runs, *arrays = zip(*parts)
        return Moments(int(runs[0]), *(np.concatenate(each, dtype=float) for each in arrays))

    @property
    def width(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.largest - self.least

    def columns(self, which: Any) -> "Moments":
        """The moments in the columns that an index picks."""
        runs, *arrays = self
        return Moments(runs, *(array[which] for array in arrays))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of these runs and others together."""
        runs = self.runs + other.runs
        least = np.minimum(self.least, other.least)
        largest = np.maximum(self.largest, other.largest)
        with np.errstate(all="ignore"):
            mean = self.runs / runs * self.mean + other.runs / runs * other.mean
            unit = np.where(largest > least, largest - least, 1)
            central = sum(part.runs / runs * part._about(mean, unit) for part in (self, other))
        return Moments(runs, mean, least, largest, *central)  # pyright: ignore[reportGeneralTypeIssues]

    def _about(self, centre: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """The second to fourth moments about another centre, and in another unit."""
        scale = self.width / unit
        shift = (self.mean - centre) / unit
        second = self.second * scale**2
        third = self.third * scale**3
        fourth = self.fourth * scale**4
        return np.array(
            [
                second + shift**2,
                third + 3 * second * shift + shift**3,
                fourth + 4 * third * shift + 6 * second * shift**2 + shift**4,
            ]
        )
