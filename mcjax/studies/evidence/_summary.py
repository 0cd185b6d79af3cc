"""A result reduced to histograms, whose size does not grow with the number of runs."""

import json
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.engine import Result, Rounding, window
from mcjax.stats import Estimate, Histogram, check_levels, error_per_side
from mcjax.storage import netcdf
from mcjax.studies.evidence._counting import count_on_devices, count_on_host
from mcjax.studies.evidence._gaps import Gaps, crossing_range

if TYPE_CHECKING:
    import xarray

_KIND = "summary"


@dataclass(frozen=True, eq=False)
class Summary(Gaps):
    """What summary mode keeps of consecutive runs. Those of adjacent ranges can be added.

    Attributes:
        first: The number of the first run.
        count: How many runs there are.
        failures: How many of them diverged.
        steps: The recorded steps.
        edges: The steps at which the intervals of the envelopes' peaks end.
        gaps: The gap at each recorded step.
        sups: For each envelope, its supremum from the start of each interval to the horizon.
        crossings: How many of those suprema exceed 1, and then the fewest and the most that may,
            given the gap's rounding error. Each envelope has the shape (3, intervals).
    """

    first: int
    settings: dict[str, Any]
    count: int
    failures: int
    steps: np.ndarray
    edges: tuple[int, ...]
    gaps: list[Histogram]
    sups: dict[str, list[Histogram]]
    crossings: dict[str, np.ndarray]

    @staticmethod
    def of(outcome: Result) -> "Summary":  # pyright: ignore[reportIncompatibleMethodOverride]
        if "gap" not in outcome:
            raise InputError("Summary mode keeps the gap, and this simulation records none.")
        is_on_devices = isinstance(outcome["gap"], jax.Array)
        counts = count_on_devices(outcome) if is_on_devices else count_on_host(outcome)
        return Summary(
            first=outcome.runs.start,
            settings=outcome.settings,
            count=len(outcome.runs),
            failures=counts.failures,
            steps=outcome.steps,
            edges=outcome.edges,
            gaps=counts.gaps,
            sups=counts.sups,
            crossings={
                name: _with_range(outcome, name, own) for name, own in counts.crossings.items()
            },
        )

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            first=self.first,
            settings=self.settings,
            count=self.count + other.count,
            failures=self.failures + other.failures,
            steps=self.steps,
            edges=self.edges,
            gaps=_merged(self.gaps, other.gaps),
            sups={name: _merged(sups, other.sups[name]) for name, sups in self.sups.items()},
            crossings={name: own + other.crossings[name] for name, own in self.crossings.items()},
        )

    @property
    def runs(self) -> int:
        return self.count

    def _quantiles(self, levels: ArrayLike, confidence: float) -> Estimate:
        levels = check_levels(levels)
        side = error_per_side(confidence, levels.size * len(self.gaps))
        return Estimate(*np.stack([gaps.quantiles(levels, side) for gaps in self.gaps], axis=-1))

    def _sup_quantiles(
        self, envelope: str, levels: ArrayLike, after: int, confidence: float
    ) -> Estimate:
        levels = check_levels(levels)
        interval = self._first_interval(envelope, after)
        side = error_per_side(confidence, levels.size)
        return self.sups[envelope][interval].quantiles(levels, side)

    def save(self, path: str | os.PathLike[str]) -> None:
        import xarray

        histograms = [*self.gaps, *(each for sups in self.sups.values() for each in sups)]
        buckets = np.concatenate([each.buckets for each in histograms])
        counts = np.concatenate([each.counts for each in histograms])
        variables = {
            "step": self.steps,
            "edge": np.array(self.edges),
            "totals": ("total", [self.first, self.count, self.failures]),
            # The leading 0 keeps this variable from being empty.
            "crossings": (
                "crossing",
                np.concatenate([[0], *map(np.ravel, self.crossings.values())]),
            ),
            "lengths": ("histogram", [len(each.counts) for each in histograms]),
            "buckets": ("entry", buckets.astype(np.int32)),
            "counts": ("entry", counts.astype(np.uint32)),
        }
        attributes = {"envelopes": json.dumps([*self.sups]), "settings": json.dumps(self.settings)}
        netcdf.write(xarray.Dataset(variables, attrs=attributes), path, _KIND)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Summary":
        with netcdf.reading(path, _KIND) as data:
            return _from_dataset(data)

    def _count_crossings(self, envelope: str, after: int) -> int:
        interval = self._first_interval(envelope, after)
        return int(self.crossings[envelope][0, interval])

    def _crossings_within(self, envelope: str, after: int) -> tuple[int, int]:
        if "rounding" not in self.settings:
            return 0, self.runs
        fewest, most = self.crossings[envelope][1:, self._first_interval(envelope, after)]
        return int(fewest), int(most)

    def _first_interval(self, envelope: str, after: int) -> int:
        checks.one_of("envelope", envelope, self.sups)
        return window(self.edges, after, None).start


Outcome = Result | Summary


def tally(outcome: Outcome) -> tuple[int, int]:
    """The runs, and how many of them diverged."""
    if isinstance(outcome, Summary):
        return outcome.count, outcome.failures
    return len(outcome.runs), int(outcome.diverged.sum())


def _with_range(result: Result, envelope: str, counts: np.ndarray) -> np.ndarray:
    errors = Rounding.of(result.settings).ratios.get(envelope)
    if errors is None:
        return np.array([counts] * 3)
    return np.array([counts, *crossing_range(result, envelope, np.array(errors))])


def _merged(these: list[Histogram], those: list[Histogram]) -> list[Histogram]:
    return [this + that for this, that in zip(these, those, strict=True)]


def _from_dataset(data: "xarray.Dataset") -> Summary:
    envelopes = json.loads(data.attrs["envelopes"])
    steps = data["step"].values
    edges = tuple(data["edge"].values.tolist())
    starts = data["lengths"].values.cumsum()[:-1]
    buckets = np.split(data["buckets"].values.astype(np.int64), starts)
    counts = np.split(data["counts"].values.astype(np.int64), starts)
    histograms = map(Histogram, buckets, counts)
    first, count, failures = data["totals"].values.tolist()
    return Summary(
        first=first,
        settings=json.loads(data.attrs["settings"]),
        count=count,
        failures=failures,
        steps=steps,
        edges=edges,
        gaps=[next(histograms) for _ in steps],
        sups={name: [next(histograms) for _ in edges] for name in envelopes},
        crossings=dict(zip(envelopes, data["crossings"].values[1:].reshape(-1, 3, len(edges)))),
    )
