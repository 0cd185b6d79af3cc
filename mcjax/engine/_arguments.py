"""Checking the arguments of `simulate`."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sized

from mcjax import backends, methods
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process
from mcjax.engine._descent import Descent
from mcjax.engine._recorders import Envelopes

_MOST_THREADS = 4096
_BYTES_PER_RECORDED_STEP = 200  # in Python's lists, whatever the number of runs


def as_process(problem: Problem | Process, method: Method | None) -> Process:
    if not isinstance(problem, Process):
        return Descent(problem, check_method(problem, method))
    if method is not None:
        raise InputError("A Process has its own update rule: leave the method out.")
    return problem


def check_method(problem: object, method: object) -> Method:
    """The given method, or the problem's default."""
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a mcjax.Problem; got {type(problem).__name__}.")
    return methods.check_method(problem.default_method() if method is None else method)


def check_runs(runs: int | range) -> range:
    if not isinstance(runs, range):
        return range(checks.count("runs", runs, most=prng.MOST_RUNS))
    if runs.step != 1 or not 0 <= runs.start < runs.stop <= prng.MOST_RUNS:
        raise InputError(f"runs must be a non-empty range of step 1 within 0..2^32; got {runs}.")
    return runs


def check_threads(threads: int | None) -> int:
    """By default one for each available core."""
    threads = backends.cores() if threads is None else threads
    return checks.count("threads", threads, most=_MOST_THREADS)


def check_record(record: Iterable[int] | None, steps: int) -> list[int]:
    """The steps to record; by default ten in each decade, and the last."""
    if record is None:
        tenths = range(int(10 * math.log10(steps)) + 1)
        return sorted({min(round(10 ** (tenth / 10)), steps) for tenth in tenths} | {steps})
    if not isinstance(record, Iterable) or isinstance(record, str):
        raise InputError(
            f"record must list the steps to record, such as [10, 100]; got {record!r}."
        )
    if isinstance(record, Sized):
        _check_record_length(len(record), steps)
    recorded = [checks.count("A recorded step", k, least=0, most=steps) for k in record]
    if any(later <= earlier for earlier, later in itertools.pairwise(recorded)):
        raise InputError("record must be increasing; use sorted(set(record)).")
    return recorded


def _check_record_length(length: int, steps: int) -> None:
    if length > steps + 1:
        raise InputError(
            f"record must list steps from 0 to {steps:,}, each once; got {length:,} steps."
        )
    checks.fits_in_memory(
        f"Recording {length:,} steps",
        length * _BYTES_PER_RECORDED_STEP,
        "Record fewer steps. An envelope sees every step without recording it.",
    )


def check_envelopes(envelopes: Envelopes | None) -> Envelopes:
    envelopes = {} if envelopes is None else envelopes
    if not isinstance(envelopes, Mapping) or not all(isinstance(name, str) for name in envelopes):
        raise InputError("envelopes must map names to functions: {'1/k': lambda k: 1 / k}.")
    for name, envelope in envelopes.items():
        checks.function(f"The envelope {name!r}", envelope, "lambda k: 1 / k")
    return envelopes
