"""A batch of weighted ensembles on their way, and their counts of first passages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mcjax._util import prng
from mcjax._util.errors import InputError
from mcjax.backends import Array
from mcjax.engine._recorders import PEAK
from mcjax.engine._runs import Runs, Stepper
from mcjax.engine.splitting._resampling import Ranking, rank, resample
from mcjax.stats import Passages

SIZE = 2048  # the runs of an ensemble; as many plain runs go beside it
MOST_ENSEMBLES = prng.MOST_RUNS // (2 * SIZE)
ENVELOPE = "envelope"


@dataclass(frozen=True)
class Setup:
    """What all ensembles of one deep tail share.

    Attributes:
        origin: The key's, from which the resampling draws too.
        score: Of each run, if not its gap.
        least_probability: Of a score at one step. No effort is spent on rarer ones.
        devices: A batch must have a multiple of so many runs.
        stretches: Cuts some steps of so many runs into pieces, between which Ctrl-C is heard.
    """

    stepper: Stepper
    origin: np.ndarray
    after: int
    score: Callable[[Runs], Array] | None
    least_probability: float
    devices: int
    stretches: Callable[[int, int, int], Iterator[int]]


class Ensembles:
    """Some ensembles side by side. Ensemble e has the streams from 2 e SIZE on."""

    def __init__(self, setup: Setup, numbers: range, levels: np.ndarray) -> None:
        self._setup = setup
        self._levels = levels
        self._shape = len(numbers), SIZE
        self._streams = 2 * SIZE * np.array(numbers)[:, None] + np.arange(SIZE)
        self._runs = self._start(self._streams)
        self._no_peaks = self._runs.carry.accumulators
        self._weights = np.full(self._shape, 1 / SIZE)
        self._passed = np.zeros(self._shape, int)  # how many levels lie below each run's supremum
        # A run that passes the levels from i up to j is entered at j, and taken away again at i.
        self._entries = np.zeros((len(numbers), len(levels) + 1))
        self._squared_entries = np.zeros(len(levels) + 1)

    def advance(self, stop: int) -> Ranking:
        """Go on to a step, which is not beyond `after` unless the last was, and rank the runs."""
        self._runs, passed, scores = self._advanced(self._runs, stop)
        self._count(np.maximum(self._passed, passed))
        if self._setup.score is not None:
            scores = self._rows(self._setup.score(self._runs))
        has_nothing_to_add = self._passed == len(self._levels)
        scores = np.where(has_nothing_to_add, -np.inf, scores)
        return rank(scores, self._weights, self._setup.least_probability)

    def split(self, ranking: Ranking) -> np.ndarray:
        """Replace the runs by copies, and return the place of each copy's parent."""
        k = int(self._runs.k)
        uniforms = prng.for_resampling(self._setup.origin, self._streams[:, 0], k)
        parents, self._weights = resample(ranking, uniforms)
        self._runs = self._runs.take(self._padded(parents))
        self._passed = self._passed.ravel()[parents].reshape(self._shape)
        return parents

    def weights_beyond(self) -> np.ndarray:
        """Each ensemble's estimate of the probability of passing each level."""
        return _totals(self._entries)

    def beside_plain_runs(self) -> Passages:
        """The counts, with those of as many plain runs, which are taken to the same step now."""
        runs = self._start(self._streams + SIZE)
        for stop in (self._setup.after, int(self._runs.k)):
            runs, passed, _ = self._advanced(runs, stop)
        counts = _totals(np.bincount(passed.ravel(), minlength=len(self._levels) + 1))
        squares = _totals(self._squared_entries)
        return Passages(self._levels, self.weights_beyond(), squares, counts, passed.size)

    def _advanced(self, runs: Runs, stop: int) -> tuple[Runs, np.ndarray, np.ndarray]:
        """The runs at a later step, how many levels each exceeded on the way, and their gaps."""
        setup = self._setup
        start = int(runs.k)
        runs = runs.with_accumulators(self._no_peaks)
        for end in setup.stretches(start, stop, self._streams.size):
            runs = setup.stepper.advance(runs, end)
        observation = setup.stepper.observe(runs)
        if stop <= setup.after:  # a run that has diverged will pass every level
            passed = self._rows(observation.failed) * len(self._levels)
        else:
            peaks = self._rows(observation.accumulators[PEAK + ENVELOPE])
            if np.isnan(peaks[0, 0]):
                raise InputError(
                    f"The envelope is NaN at a step from {start + 1} to {stop}. It must be a "
                    "number at every k > after: return jnp.inf where it claims nothing."
                )
            passed = np.searchsorted(self._levels, peaks)
        return runs, passed, self._rows(observation.values["gap"])

    def _count(self, passed: np.ndarray) -> None:
        """Count now: by the end, the weight of a run that has passed may have been merged away."""
        has_risen = passed > self._passed
        ensembles, _ = np.nonzero(has_risen)
        weights = self._weights[has_risen]
        for levels, sign in ((passed[has_risen], 1), (self._passed[has_risen], -1)):
            np.add.at(self._entries, (ensembles, levels), sign * weights)
            np.add.at(self._squared_entries, levels, sign * weights**2)
        self._passed = passed

    def _start(self, streams: np.ndarray) -> Runs:
        return self._setup.stepper.start(self._padded(streams.ravel()).astype(np.uint32))

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, (0, -len(rows) % self._setup.devices), mode="edge")

    def _rows(self, array: Array) -> np.ndarray:
        return np.asarray(array)[: self._streams.size].reshape(self._shape)


def _totals(entries: np.ndarray) -> np.ndarray:
    """For each level, all that is entered above it. Summing from the top keeps the small ones."""
    return np.maximum(np.cumsum(entries[..., :0:-1], axis=-1)[..., ::-1], 0)
