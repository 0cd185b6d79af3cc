"""Recognising a batch's experiment and its jobs, so that two problems' runs are never mixed.

Equal fingerprints settle it. But an upgrade may trace the same job to other equations, and another
processor may round its numbers differently. So a batch keeps a probe of each job, a few runs for a
few steps, which must then come out the same again. Without a probe, a stored chunk serves as one.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mcjax import engine
from mcjax._util.errors import InputError, warn
from mcjax.engine import Result
from mcjax.experiments._run._job_files import JobFiles
from mcjax.experiments._run._manifest import Manifest
from mcjax.studies import TracedJob

_CODE_OR_NUMBERS = "the code or numbers that it uses"
_PROBE_RUNS = 64
_PROBE_STEPS = (0, 1, 4, 16, 64)


def check_experiment(new: Manifest, stored: Manifest, folder: Path) -> None:
    """Refuse another experiment, and warn of settings that can no longer be changed."""
    if difference := next(_differences(new, stored), None):
        raise _refusal(folder, difference)
    for key in ("backend", "chunk_runs"):
        if getattr(new.experiment.batch, key) != getattr(stored.experiment.batch, key):
            warn(f"batch.{key} was fixed when {folder} was begun, so the new value is ignored.")


def check_job(traced: TracedJob[Any], files: JobFiles, folder: Path) -> None:
    """Refuse a job whose new runs may not be put beside the stored ones."""
    if not is_same_job(traced, files):
        raise _refusal(folder, _CODE_OR_NUMBERS)


def is_same_job(traced: TracedJob[Any], files: JobFiles) -> bool:
    """Whether this is the job to which the files belong."""
    if (traced.kind, traced.extent) != (files.entry.kind, files.entry.extent):
        return False
    return _is_recognised(traced, files, files.read_all(), math.inf)


def has_made(
    traced: TracedJob[Any], files: JobFiles, chunks: Sequence[Any], most_run_steps: float
) -> bool:
    """Whether these chunks are the job's. Nothing is run if they have its very fingerprint."""
    if not all(map(traced.has_columns_of, chunks)):
        return False
    if all(chunk.settings["fingerprint"] == traced.fingerprint for chunk in chunks):
        return True
    return _is_recognised(traced, files, chunks, most_run_steps)


def probe(traced: TracedJob[Any], piece_runs: int | None) -> Result:
    """The job's probe.

    Args:
        piece_runs: The size of the pieces, if this process computes them. The probe is then cut
            from a whole piece, so that XLA compiles nothing more.
    """
    plain = traced.probe_job()
    runs = plain.extent.runs[: piece_runs or _PROBE_RUNS]
    steps = min(plain.extent.steps, engine.EARLY_STEPS)
    record = [*(k for k in _PROBE_STEPS if k < steps), steps]
    result = plain.simulate(runs, steps=steps, record=record, progress=False)
    first_runs = engine.take_runs(result, np.arange(min(len(runs), _PROBE_RUNS)))
    return first_runs.with_settings(columns=plain.columns)


def _is_recognised(
    traced: TracedJob[Any], files: JobFiles, outcomes: Iterable[Any], most_run_steps: float
) -> bool:
    if (stored := files.read_probe()) is not None:
        plain = traced.probe_job()
        has_same_columns = stored.settings.get("columns", plain.columns) == plain.columns
        return has_same_columns and plain.reproduces(stored, most_run_steps)
    confirmed = set()  # one outcome stands for all that share its fingerprint
    for outcome in outcomes:
        judge = traced.probe_job() if isinstance(outcome, Result) else traced
        if not judge.has_columns_of(outcome):
            return False
        fingerprint = outcome.settings["fingerprint"]
        needs_a_check = fingerprint not in confirmed or outcome.settings.get("is_suspect")
        if needs_a_check and not judge.reproduces(outcome, most_run_steps):
            return False
        confirmed.add(fingerprint)
    return True


def _refusal(folder: Path, difference: str) -> InputError:
    return InputError(
        f"{folder} holds a different experiment: it differs in {difference}. "
        "Nothing was touched; give --out a new directory."
    )


def _differences(new: Manifest, stored: Manifest) -> Iterator[str]:
    """What differs, in the words of a refusal, with causes before their effects."""
    if new.text != stored.text:  # a value of nan would not even equal itself
        stored_identity = stored.experiment.identity()
        for key, value in new.experiment.identity().items():
            if value != stored_identity[key]:
                yield f"its {key}"
    if new.precision != stored.precision:
        yield "its precision"
    for name, digest in stored.inputs.items():
        if new.inputs.get(name) != digest:
            yield f"the file {name}"
    if _outlines(new) != _outlines(stored):
        yield _CODE_OR_NUMBERS


def _outlines(manifest: Manifest) -> list[tuple[object, ...]]:
    return [(entry.point, entry.job, entry.kind, entry.extent) for entry in manifest.jobs]
