"""The probability that a supremum exceeds c, from weighted ensembles and plain runs."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcjax.stats._crossings import clopper_pearson
from mcjax.stats._estimates import Estimate, error_per_side
from mcjax.stats._means import least_mean_of_weights, mean_of_weights
from mcjax.stats._resolution import LEAST_RUNS_BEYOND

_LEAST_ENSEMBLES = 8, 32  # effective ones: a quarter of all, within these limits
_LEAST_PASSAGES = 200  # effective ones; where single jumps carry the tail, there are far fewer
_AT_AN_ATOM = 0.01  # the relative width of an interval that is narrow enough to give a value
_MARGIN = 100  # the ensembles count only down to this many times the probability at a breakdown
_DISAGREEMENT = 1e-5  # the probability, at one level and on one side, of a false disagreement


@dataclass(frozen=True, eq=False)
class Passages:
    """What ensembles, and plain runs beside them, saw at increasing levels.

    Attributes:
        weights: Over (ensembles, levels), the weight of the runs as they first passed. Each is an
            unbiased estimate of the probability.
        squares: The sum of the squares of all those runs' weights.
        plain_counts: How many of the `plain_runs` passed.
        by_gap_alone: Whether each ensemble followed the gap alone, and so sees fewer routes.
    """

    levels: np.ndarray
    weights: np.ndarray
    squares: np.ndarray
    plain_counts: np.ndarray
    plain_runs: int
    by_gap_alone: np.ndarray

    @staticmethod
    def pooled(parts: Sequence["Passages"]) -> "Passages":
        """Pool them at the levels that they share. Another machine may have chosen others."""
        levels = functools.reduce(np.intersect1d, (part.levels for part in parts))
        shared = [part._at(levels) for part in parts]
        return Passages(
            levels,
            np.concatenate([part.weights for part in shared]),
            np.sum([part.squares for part in shared], axis=0),
            np.sum([part.plain_counts for part in shared], axis=0),
            sum(part.plain_runs for part in shared),
            np.concatenate([part.by_gap_alone for part in shared]),
        )

    def has_any_beyond(self, c: float) -> bool:
        """Whether any run, split or plain, passed the last level up to c."""
        level = max(np.searchsorted(self.levels, c, side="right") - 1, 0)
        return bool(self.plain_counts[level] or self.weights[:, level].any())

    def _at(self, levels: np.ndarray) -> "Passages":
        if len(levels) == len(self.levels):
            return self
        kept = np.isin(self.levels, levels)
        return dataclasses.replace(
            self,
            levels=levels,
            weights=self.weights[:, kept],
            squares=self.squares[kept],
            plain_counts=self.plain_counts[kept],
        )


class Breakdown(NamedTuple):
    """Why the ensembles fail at c, and the place among the levels from which they do not count."""

    reason: str
    c: float
    first_ignored: int


@dataclass(frozen=True, eq=False)
class Survival:
    """Plain runs give the lowest levels, and the ensembles the rest until they break down.

    Attributes:
        down_to: The probability that the ensembles were meant to reach.
        splitting: Whether the ensembles count at all. Their upper limits cover only the routes
            that they found; those of plain runs cover every route.
    """

    passages: Passages
    down_to: float
    splitting: bool = True

    def at(self, c: ArrayLike, confidence: float) -> Estimate:
        """Between two levels the limits are those of the farther one on each side."""
        levels = np.r_[-np.inf, self.passages.levels, np.inf]
        value, low, high = self._curve(confidence)
        below = np.searchsorted(levels, c, side="right") - 1
        above = np.searchsorted(levels, c, side="left")
        value = np.r_[1 if value[0] == 1 else np.nan, value, np.nan]
        with np.errstate(invalid="ignore"):
            share = np.nan_to_num((c - levels[below]) / (levels[above] - levels[below]))
        between = value[below] ** (1 - share) * value[above] ** share
        lows = np.r_[low[0], low, 0]
        highs = np.r_[1, high, high[-1]]
        return Estimate(between[()], lows[above][()], highs[below][()])

    def least_level(self, delta: float, confidence: float) -> Estimate:
        """The least c whose probability is at most delta. The probability's limits give its own."""
        levels = self.passages.levels
        value, low, high = self._curve(confidence)
        surely_above = np.flatnonzero(low > delta)
        surely_within = np.flatnonzero(high <= delta)
        within = np.flatnonzero(value <= delta)
        lowest = levels[surely_above[-1]] if surely_above.size else -np.inf
        higher = surely_within[levels[surely_within] > lowest]
        highest = levels[higher[0]] if higher.size else np.inf
        if lowest == -np.inf and value[0] <= delta:  # there are no levels below 0
            estimate = np.nan
        elif within.size:
            estimate = np.clip(levels[within[0]], lowest, highest)
        elif highest <= lowest * (1 + _AT_AN_ATOM):  # the probability drops from above delta to 0
            estimate = highest
        else:  # diverged runs pass every level
            estimate = np.inf if value[-1] > delta else np.nan
        return Estimate(float(estimate), float(lowest), float(highest))

    @functools.cached_property
    def by_splitting(self) -> slice:
        """The levels at which the ensembles give the estimate."""
        if not self.splitting:
            return slice(0, 0)
        ends = [breakdown.first_ignored for breakdown in self._breakdowns]
        stop = min(ends, default=len(self.passages.levels))
        return slice(self._first_scarce, max(stop, self._first_scarce))

    @functools.cached_property
    def reach(self) -> float:
        """The least probability that is resolved."""
        return float(np.nanmin(self._curve(0.5).value, initial=1))

    @property
    def breakdown(self) -> Breakdown | None:
        """What keeps the ensembles from reaching `down_to`, if anything does."""
        if self.reach <= self.down_to:
            return None
        return min(
            self._breakdowns,
            key=lambda each: (each.first_ignored, each.c),
            default=None,
        )

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        """Ensembles that followed the gap alone are left out if the others find more."""
        weights = self.passages.weights
        if self._others is None:
            return weights
        have_missed = weights.mean(axis=0) < mean_of_weights(self._others, _DISAGREEMENT).low
        is_unseen = ~weights[self.passages.by_gap_alone].any(axis=0) & self._others.all(axis=0)
        is_wanted = self._others.mean(axis=0) >= self.down_to
        return self._others if np.any((have_missed | is_unseen) & is_wanted) else weights

    @functools.cached_property
    def _others(self) -> np.ndarray | None:
        """The weights of the ensembles that followed more than the gap, if there are both kinds."""
        by_gap_alone = self.passages.by_gap_alone
        is_mixed = by_gap_alone.any() and not by_gap_alone.all()
        return self.passages.weights[~by_gap_alone] if is_mixed else None

    @property
    def _first_scarce(self) -> int:
        return int(np.sum(self.passages.plain_counts >= LEAST_RUNS_BEYOND["ample"]))

    @functools.cached_property
    def _breakdowns(self) -> list[Breakdown]:
        """Each reason why the ensembles fail, at the first level to which it applies."""
        probabilities = self._weights.mean(axis=0)
        plain_shares = self.passages.plain_counts / self.passages.plain_runs
        breakdowns = []
        for reason, applies in self._reasons().items():
            for level in self._first_scarce + np.flatnonzero(applies[self._first_scarce :])[:1]:
                # A failure that shows at one level already biases the levels just below it.
                at_failure = max(probabilities[level], plain_shares[level])
                is_near = probabilities[:level] < _MARGIN * at_failure
                end = int(np.argmax([*is_near, True]))
                breakdowns.append(Breakdown(reason, float(self.passages.levels[level]), end))
        return breakdowns

    @functools.cached_property
    def _are_too_high(self) -> np.ndarray:
        return self._plain(_DISAGREEMENT).high < mean_of_weights(self._weights, _DISAGREEMENT).low

    def _reasons(self) -> dict[str, np.ndarray]:
        weights = self._weights
        total = weights.sum(axis=0)
        least_ensembles = np.clip(len(weights) / 4, *_LEAST_ENSEMBLES)
        has_few_ensembles = total**2 < least_ensembles * np.sum(weights**2, axis=0)
        has_few_passages = total**2 < _LEAST_PASSAGES * self.passages.squares
        split = mean_of_weights(weights, _DISAGREEMENT)
        plain = self._plain(_DISAGREEMENT)
        is_too_low = np.where(total > 0, split.high, 0) < plain.low
        return {
            "splitting disagrees with plain runs": is_too_low | self._are_too_high,
            "no run got there": total <= 0,
            "the estimate rests on few ancestors": has_few_ensembles | has_few_passages,
        }

    def _curve(self, confidence: float) -> Estimate:
        """The estimate at each level; its value is NaN where that is unresolved."""
        side = error_per_side(confidence)
        value, low, high = self._plain(side)
        value[self.passages.plain_counts < LEAST_RUNS_BEYOND["precise"]] = np.nan
        resolved = self.by_splitting
        # What the ensembles found refutes, even where they resolve nothing.
        if self.splitting and not self._are_too_high.any():
            beyond = slice(resolved.stop, None)
            found = least_mean_of_weights(self._weights[:, beyond], side)
            low[beyond] = np.where(
                found <= high[beyond], np.maximum(low[beyond], found), low[beyond]
            )
        split = mean_of_weights(self._weights[:, resolved], side)
        if self._others is not None:  # a route that some cannot see must not lower the limit
            of_others = mean_of_weights(self._others[:, resolved], side)
            split = split._replace(high=np.maximum(split.high, of_others.high))
        for own, better in zip((value, low, high), split):
            own[resolved] = np.minimum(better, 1)
        # If the ensembles reached `down_to`, their last upper limit also covers higher levels.
        if np.any(split.value <= self.down_to):
            high[resolved.stop :] = np.minimum(high[resolved.stop :], split.high[-1])
            low = np.minimum(low, high)
        return Estimate(value, low, high)

    def _plain(self, side: float) -> Estimate:
        return clopper_pearson(self.passages.plain_counts, self.passages.plain_runs, side)
