"""Cases in which the mean over the runs is known: SGD on a Markov chain with Gaussian noise."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

import mcjax
from mcjax.cli._check._findings import Comparison, Measurement, compare
from mcjax.cli._check._subject import Subject

RUNS = 2**17
EARLY_STEPS = (4, 16)
MATRIX = ((0.7, 0.3, 0.0), (0.1, 0.6, 0.3), (0.4, 0.0, 0.6))
OFFSETS = (1.0, 0.0, -1.0)
NOISE_VARIANCE = 1.0
STEP_SIZE = 0.25
X0 = 1.0

_FALSE_ALARM_RATE = 1e-6  # of the whole command
_MOST_SUBJECTS = 8  # two platforms, two back ends, two precisions
_MOST_MEANS = _MOST_SUBJECTS * (len(EARLY_STEPS) + 1)
_SETTLED = 200  # from this step on, the exact mean no longer changes
_FEWEST_TIMED_STEPS = 32
_TIMED_SECONDS = 0.5


def relative_tolerance() -> float:
    """How far a mean gap may deviate, as a share of its exact value.

    The gap is the square of a Gaussian plus a term with lighter tails, so it spreads less than a
    chi-square does. The runs' own spread is not used, as a faulty back end could widen it.
    """
    return float(special.chdtri(RUNS, _FALSE_ALARM_RATE / _MOST_MEANS / 2)) / RUNS - 1


def markov_mean(subject: Subject) -> Measurement:
    """The mean gap while the start still matters."""
    result = _simulate(subject, EARLY_STEPS)
    return Measurement([_compare_mean(result, k) for k in EARLY_STEPS])


class _Timed(NamedTuple):
    result: mcjax.Result
    seconds: float


def long_run(subject: Subject) -> Measurement:
    """The speed of a call that is long enough to time, and the mean gap at its end."""
    steps = _FEWEST_TIMED_STEPS
    _simulate(subject, [1])  # compiles
    while (timed := _time(subject, steps)).seconds < _TIMED_SECONDS:
        steps = int(steps * 1.5 * _TIMED_SECONDS / timed.seconds)
    return Measurement([_compare_mean(timed.result, steps)], speed=RUNS * steps / timed.seconds)


def _time(subject: Subject, steps: int) -> _Timed:
    began = time.perf_counter()
    result = _simulate(subject, [steps])  # its arrays are on the host, so the device has finished
    return _Timed(result, time.perf_counter() - began)


def _problem() -> mcjax.problems.ReadyProblem:
    chain = mcjax.chains.finite(MATRIX)
    quadratic = mcjax.problems.quadratic(chain, np.ones(len(OFFSETS)), OFFSETS, x0=X0)
    return mcjax.problems.with_noise(quadratic, C=NOISE_VARIANCE, gaussian=True)


def _simulate(subject: Subject, record: Sequence[int]) -> mcjax.Result:
    return subject.simulate(_problem(), mcjax.sgd(STEP_SIZE), runs=RUNS, record=record)


def _compare_mean(result: mcjax.Result, k: int) -> Comparison:
    (exact,) = _problem().exact_mean(mcjax.sgd(STEP_SIZE), steps=[min(k, _SETTLED)])
    gaps = np.asarray(result["gap"], np.float64)[:, result.recorded.index(k)]
    tolerance = relative_tolerance() * exact
    return compare(
        f"mean gap at step {k}", expected=exact, measured=gaps.mean(), tolerance=tolerance
    )
