"""Histograms that merge exactly and keep every quantile to a relative error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcjax.stats._estimates import Estimate, as_samples
from mcjax.stats._quantiles import limits

_DROPPED_BITS = np.uint64(45)  # a bucket is a float64's sign, exponent and first 7 further bits
RELATIVE_ERROR = 2.0**-8


@dataclass(frozen=True, eq=False)
class Histogram:
    buckets: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(samples: Any) -> "Histogram":
        buckets = ((as_samples(samples) + 0.0).view(np.uint64) >> _DROPPED_BITS).astype(np.int64)
        counts = np.bincount(buckets - buckets.min())
        return Histogram(np.flatnonzero(counts) + buckets.min(), counts[counts > 0])

    def __add__(self, other: "Histogram") -> "Histogram":
        buckets, places = np.unique(np.r_[self.buckets, other.buckets], return_inverse=True)
        counts = np.zeros(len(buckets), np.int64)
        np.add.at(counts, places, np.r_[self.counts, other.counts])
        return Histogram(buckets, counts)

    def quantiles(self, levels: np.ndarray, side: float) -> Estimate:
        """The middles of the quantiles' buckets, with intervals widened to whole buckets."""
        inner, outer = (
            ((self.buckets + i).astype(np.uint64) << _DROPPED_BITS).view(float) for i in (0, 1)
        )
        outer = np.where(np.isinf(inner) | (inner == 0), inner, outer)
        order = np.argsort(inner)
        bottom, top = np.minimum(inner, outer)[order], np.maximum(inner, outer)[order]
        ends = np.cumsum(self.counts[order])
        bucket = lambda rank: np.searchsorted(ends, rank, side="right")
        low = limits(ends[-1], levels, side, lambda rank: bottom[bucket(rank)])[0]
        high = limits(ends[-1], levels, side, lambda rank: top[bucket(rank)])[1]
        return Estimate(
            (bottom / 2 + top / 2)[bucket(np.round(levels * (ends[-1] - 1)))], low, high
        )
