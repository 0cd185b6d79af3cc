"""Named counts and histograms of some runs, whose size does not grow with their number."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mcjax.stats import Histogram
from mcjax.storage import netcdf

_KIND = "tally"


class Counted(NamedTuple):
    """What a study keeps of a result.

    Attributes:
        counts: Numbers of runs, in arrays whose first axis is the recorded step.
        histograms: One for each recorded step.
    """

    counts: dict[str, np.ndarray]
    histograms: dict[str, list[Histogram]]


@dataclass(frozen=True, eq=False)
class Tally:
    """What was counted of consecutive runs. Those of adjacent ranges can be added.

    Attributes:
        runs: The numbers of the runs.
        failures: How many of them diverged.
        steps: The recorded steps, of which the last is the horizon.
        counts, histograms: As in `Counted`.
    """

    runs: range
    failures: int
    steps: np.ndarray
    settings: dict[str, Any]
    counts: dict[str, np.ndarray]
    histograms: dict[str, list[Histogram]]

    def __add__(self, other: "Tally") -> "Tally":
        return replace(
            self,
            runs=range(self.runs.start, self.runs.stop + len(other.runs)),
            failures=self.failures + other.failures,
            counts={name: own + other.counts[name] for name, own in self.counts.items()},
            histograms={
                name: [this + that for this, that in zip(own, other.histograms[name], strict=True)]
                for name, own in self.histograms.items()
            },
        )

    def __repr__(self) -> str:
        return f"Tally({len(self.runs):,} runs x {self.steps[-1]:,} steps)"

    def save(self, path: str | os.PathLike[str]) -> None:
        import xarray

        histograms = [each for own in self.histograms.values() for each in own]
        arrays = [
            *self.counts.values(),
            *(np.stack([each.buckets, each.counts]) for each in histograms),
        ]
        totals = [self.runs.start, self.runs.stop, self.failures]
        outline = {
            "counts": list(self.counts),
            "histograms": list(self.histograms),
            "shapes": [array.shape for array in arrays],
        }
        numbers = np.concatenate([totals, *map(np.ravel, arrays)]).astype(np.uint32)
        attributes = {"outline": json.dumps(outline), "settings": json.dumps(self.settings)}
        dataset = xarray.Dataset(
            {"step": self.steps, "numbers": ("entry", numbers)}, None, attributes
        )
        netcdf.write(dataset, path, _KIND)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Tally":
        with netcdf.reading(path, _KIND) as data:
            outline = json.loads(data.attrs["outline"])
            steps = data["step"].values
            starts = np.cumsum([3, *map(math.prod, outline["shapes"])])[:-1]
            totals, *flat = np.split(data["numbers"].values.astype(np.int64), starts)
            first, stop, failures = totals.tolist()
            arrays: Iterator[np.ndarray] = map(np.reshape, flat, outline["shapes"])
            counts = {name: next(arrays) for name in outline["counts"]}
            histograms = {
                name: [Histogram(*next(arrays)) for _ in steps] for name in outline["histograms"]
            }
            settings = json.loads(data.attrs["settings"])
            return Tally(range(first, stop), failures, steps, settings, counts, histograms)
