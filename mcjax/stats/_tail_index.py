"""The one rule for whether runs can put an upper limit on a mean.

What is known of the quantity decides first. Otherwise the question is whether the largest samples
follow a power law P(X > t) ~ t^-index of a low index. Under a power law the scaled spacings
i log(X_(i) / X_(i+1)) of the largest are independent exponential variables, whose mean is
1 / index. That is Hill's estimator, and it gives a test.
"""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mcjax.stats._estimates import Numbers, as_samples

_TAIL_SHARE = 0.4  # of the runs above the median, which are few if most runs are alike
_LEAST_TAIL = 10  # runs, from which an index is estimated
_LEAST_LONE_TAIL = 25  # in one of many columns; with fewer, a rare state passes for a power law
_LEAST_TIP = 4  # runs at the very top, which are otherwise a quarter of the tail
_LARGEST_SPACING = 4  # so that the one step up to a cluster of outliers does not pass for a tail
# Each is an index, and the probability that a tail with that index is taken for a heavier one.
_ONE_COLUMN = 1.5, 1e-4  # strict: among many steps of a bounded gap, some look like an index of 2
_MANY_COLUMNS = 2.0, 1e-2
_USUAL_COLUMNS = 40  # beyond which the columns share the probability of a false alarm
_NEGLIGIBLE = 1e-6


class Known(enum.IntEnum):
    """What is known of a quantity without sampling it. The largest of several is the weakest."""

    BOUNDED = enum.auto()
    FINITE_MEAN = enum.auto()
    NOTHING = enum.auto()
    NO_VARIANCE = enum.auto()  # of the noise whose square the quantity grows with


class TailCheck(NamedTuple):
    """Whether a mean can be given an upper limit.

    Attributes:
        refusal: Why it cannot; empty if it can.
        caution: What to say of a heavy tail of a quantity that is known to be bounded.
        size: The largest sample of the last column; inf if the mean is known to be suspect.
    """

    refusal: str = ""
    caution: str = ""
    size: float = math.inf

    def matters_beside(self, difference: float) -> bool:
        """Whether the refusal extends to a difference between the last mean and another."""
        return bool(self.refusal) and not self.size < _NEGLIGIBLE * abs(difference)


def check_tail(samples: ArrayLike, known: Known = Known.NOTHING) -> TailCheck:
    """Decide for all columns at once, which are one quantity at several steps or settings."""
    if known == Known.NO_VARIANCE:
        return TailCheck("The noise has a tail index of at most 2, so the mean may be infinite.")
    samples = as_samples(samples)
    index = TailIndex.of(samples).common_index()
    if index is None:
        return TailCheck()
    seen = f"The largest values look like a power law with the tail index {index:.2g}"
    if known == Known.BOUNDED:
        return TailCheck(caution=f"{seen}. The mean is finite, but may exceed its limits.")
    size = float(np.abs(samples.reshape(len(samples), -1)[:, -1]).max())
    if known == Known.FINITE_MEAN:
        return TailCheck(f"{seen}. The mean is finite, but the runs cannot bound it.", size=size)
    return TailCheck(f"{seen}, so the mean may be infinite.", size=size)


@dataclass(frozen=True, eq=False)
class TailIndex:
    """Hill's estimate for each column.

    Attributes:
        samples: As (runs, columns).
        inverse: 1 / index, which is 0 where the runs show no tail.
        size: How many of the largest runs it rests on.
        tip_inverse: The same from the very largest runs. It is small if the tail has an end.
    """

    samples: np.ndarray
    inverse: np.ndarray
    size: np.ndarray
    tip_inverse: np.ndarray

    @staticmethod
    def of(samples: ArrayLike) -> "TailIndex":
        """Estimate it from the distances above the median, so that an offset changes nothing."""
        samples = as_samples(samples)
        runs = len(samples)
        samples = samples.reshape(runs, -1)
        falling = np.sort(samples.T)[:, ::-1]
        median = falling[:, runs // 2, None]
        most = round(2 * math.sqrt(runs))
        size = np.minimum(np.round(_TAIL_SHARE * np.sum(falling > median, axis=1)), most)
        with np.errstate(all="ignore"):
            spacings = -np.diff(np.log(falling[:, : most + 1] - median))
        ranks = np.arange(1, spacings.shape[1] + 1)
        scaled = np.where(np.isfinite(spacings), np.minimum(ranks * spacings, _LARGEST_SPACING), 0)
        has_tail = size >= _LEAST_TAIL
        size = np.maximum(size, _LEAST_TAIL)

        def hill(count: np.ndarray) -> np.ndarray:
            return has_tail * scaled.sum(axis=1, where=ranks <= count[:, None]) / count

        return TailIndex(samples, hill(size), size, hill(np.maximum(size // 4, _LEAST_TIP)))

    def common_index(self) -> float | None:
        """The index of the columns' tail, if it is too low for an interval of their means.

        Heavy noise shows at every step, so the steps' average finds it with far fewer runs. A tail
        that only some steps have must be plain in one of them.
        """
        average = self.inverse.mean()
        if self.tip_inverse.mean() > 1 / _MANY_COLUMNS[0] and self._is_heavy_on_average():
            return float(1 / average)
        index, false_alarm = _ONE_COLUMN
        false_alarm *= min(_USUAL_COLUMNS / len(self.inverse), 1)
        is_heavy = self.inverse > _threshold(self.size, index, false_alarm)
        is_heavy &= (self.tip_inverse > 1) & (self.size >= _LEAST_LONE_TAIL)
        return float(1 / self.inverse[is_heavy].mean()) if is_heavy.any() else None

    def _is_heavy_on_average(self) -> bool:
        """The fewer independent columns there are, the nearer this is to the test of one."""
        average = self.inverse.mean()
        lenient = _threshold(self.size.max(), *_MANY_COLUMNS)
        if average <= lenient:
            return False
        strict = _threshold(self.size.max(), *_ONE_COLUMN)
        return average > lenient + (strict - lenient) / self._independent_columns() ** 2

    def _independent_columns(self) -> float:
        """By how much the average over columns lowers the variance of Hill's estimate."""
        ranks = 1 + np.argsort(np.argsort(-self.samples[:, self.inverse > 0], axis=0), axis=0)
        scores = np.log(np.maximum(self.size.max() / ranks, 1))  # each run's part in the estimate
        return max(scores.var(axis=0).mean() / scores.mean(axis=1).var(), 1)


def _threshold(size: Numbers, index: float, probability: float) -> Numbers:
    """The level that Hill's estimate exceeds with this probability, at this tail index."""
    return special.gammainccinv(size, probability) / size / index
