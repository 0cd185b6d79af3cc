"""What a search has found, and its file."""

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcjax.stats import Estimate
from mcjax.storage import netcdf
from mcjax.studies.framework._report import Curve

KIND = "search"
_BEGUN = "begun search"


@dataclass(frozen=True)
class Restart:
    """One run of the optimiser.

    Attributes:
        best_scores: The largest ratio that each generation seemed to have.
        point: Its best point of the unit cube.
        score: That point's ratio in the final round.
        evaluated, outside, failed: How many points gave an instance, gave None, and raised.
    """

    number: int
    best_scores: list[float]
    point: list[float]
    score: float
    evaluated: int
    outside: int
    failed: int
    first_failure: str


@dataclass(frozen=True)
class Measurement:
    """An instance's ratio, from runs that had no part in choosing it.

    Attributes:
        surely_above: The lower limit at the false-alarm rate of a violation.
        what: Words for the ratio, and for how it was found.
        curves: The gap beside the bound.
        plain_high: Beside a ratio by splitting, the upper limit of plain runs.
    """

    ratio: Estimate
    surely_above: float
    what: str
    notes: list[str]
    curves: dict[str, Curve]
    plain_high: float | None = None


@dataclass(frozen=True)
class Search:
    """Some restarts, and the measurement of the best one's point.

    Attributes:
        runs_each: How many of the job's runs a restart stands for.
        arguments: Those of the job's `Extent`.
    """

    restarts: list[Restart]
    measurement: Measurement
    runs_each: int
    steps: int
    arguments: dict[str, float]
    settings: dict[str, Any]

    @property
    def best(self) -> Restart:
        return best_of(self.restarts)

    def save(self, path: str | os.PathLike[str]) -> None:
        _write(self, path, KIND)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Search":
        stored = _read(path, KIND)
        return Search(measurement=_measurement(**stored.pop("measurement")), **stored)

    @staticmethod
    def merged(parts: Sequence["Search"]) -> "Search":
        """The choice among them does not look at the measurements, which so stay unbiased."""
        restarts = [restart for part in parts for restart in part.restarts]
        (winner,) = (part for part in parts if part.best is best_of(restarts))
        return dataclasses.replace(parts[0], restarts=restarts, measurement=winner.measurement)


@dataclass(frozen=True)
class BegunSearch:
    """A checkpoint: the restarts that have ended, of the job's runs from `first_run` on."""

    first_run: int
    restarts: list[Restart]
    settings: dict[str, Any]

    def save(self, path: str | os.PathLike[str]) -> None:
        _write(self, path, _BEGUN)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "BegunSearch":
        return BegunSearch(**_read(path, _BEGUN))


def best_of(restarts: Sequence[Restart]) -> Restart:
    """The first with the largest score."""
    return max(restarts, key=lambda restart: restart.score)


def _write(search: Search | BegunSearch, path: str | os.PathLike[str], kind: str) -> None:
    import xarray

    text = json.dumps(dataclasses.asdict(search), default=lambda array: array.tolist())
    netcdf.write(xarray.Dataset(attrs={KIND: text}), path, kind)


def _read(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    with netcdf.reading(path, kind) as dataset:
        stored = json.loads(dataset.attrs[KIND])
        return stored | {"restarts": [Restart(**each) for each in stored["restarts"]]}


def _measurement(ratio: list[float], curves: dict[str, Any], **rest: Any) -> Measurement:
    def curve(fields: dict[str, Any]) -> Curve:
        arrays = {name: np.array(each) for name, each in fields.items() if isinstance(each, list)}
        return dataclasses.replace(Curve(**fields), **arrays)

    drawn = {label: curve(fields) for label, fields in curves.items()}
    return Measurement(Estimate(*ratio), curves=drawn, **rest)
