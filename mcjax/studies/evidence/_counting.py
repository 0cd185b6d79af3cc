"""The counts that a summary keeps of a result, made wherever its arrays lie."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from mcjax.engine import Result
from mcjax.stats import Histogram
from mcjax.studies.evidence._device_histograms import histograms, signed_buckets


class Counts(NamedTuple):
    """The parts of a `Summary` that take a pass over the runs."""

    failures: int
    gaps: list[Histogram]
    sups: dict[str, list[Histogram]]
    crossings: dict[str, np.ndarray]


def count_on_host(result: Result) -> Counts:
    sups = {name: _largest_from_here_on(peaks) for name, peaks in result.peaks.items()}
    return Counts(
        failures=int(result.diverged.sum()),
        gaps=_of_each_column(result["gap"]),
        sups={name: _of_each_column(sup) for name, sup in sups.items()},
        crossings={name: (sup > 1).sum(axis=0) for name, sup in sups.items()},
    )


def count_on_devices(result: Result) -> Counts:
    """What `count_on_host` gives, exactly, with no run's values copied to the host."""
    with jax.enable_x64(result["gap"].dtype == np.float64):  # a job may have its own precision
        buckets, crossings = _buckets_and_crossings(result["gap"], result.peaks)
        columns = iter(histograms(buckets))
        failures = int(result.diverged.sum())
    gaps = [next(columns) for _ in result.steps]
    sups = {name: [next(columns) for _ in result.edges] for name in result.envelopes}
    return Counts(
        failures=failures,
        gaps=gaps,
        sups=sups,
        crossings={name: np.asarray(crossings[name], np.int64) for name in result.envelopes},
    )


@jax.jit
def _buckets_and_crossings(
    gaps: jax.Array, peaks: dict[str, jax.Array]
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The buckets' columns are those of the gaps, and then those of each envelope by its name."""
    buckets = [signed_buckets(gaps)]
    crossings = {}
    for name in sorted(peaks):
        # Buckets keep the order of their floats, whose own maximum may flush a subnormal to 0.
        buckets.append(lax.cummax(signed_buckets(peaks[name]), axis=1, reverse=True))
        crossings[name] = (lax.cummax(peaks[name], axis=1, reverse=True) > 1).sum(axis=0)
    return jnp.concatenate(buckets, axis=1), crossings


def _largest_from_here_on(peaks: ArrayLike) -> np.ndarray:
    return np.maximum.accumulate(np.asarray(peaks)[:, ::-1], axis=1)[:, ::-1]


def _of_each_column(array: ArrayLike) -> list[Histogram]:
    return [Histogram.of(column) for column in np.ascontiguousarray(np.transpose(array))]
