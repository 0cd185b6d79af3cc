"""Checking an experiment and cutting its jobs, before anything runs."""

import functools
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from mcjax import _checks
from mcjax._errors import InputError, warn
from mcjax.engine import _backends, _keys, _layout, _provenance, _simulate
from mcjax.engine._descent import Descent
from mcjax.engine.staging.trace import Staged, stage
from mcjax.experiments._build import Builder, Inputs
from mcjax.experiments._schema import Experiment, parse
from mcjax.experiments._store import Cut, Manifest, digest
from mcjax.studies._study import Job, Plan

_PIECE_BYTES = 2**26
_MOST_SUMMARIES = 64  # of one job, which is why the disk does not grow with the runs
_CHUNK_SECONDS = 20
_FEWEST_RUNS = {"cpu": 1024, "accelerator": 2**16}  # that keep the hardware busy


@dataclass(frozen=True)
class Prepared:
    experiment: Experiment
    manifest: Manifest
    inputs: Inputs
    jobs: list[Job]  # one for each cut
    run_bytes: list[int]


def plans(experiment: Experiment, inputs: Inputs) -> dict[str, Plan]:
    builder, built = Builder(inputs), {}
    for label, study in experiment.points():
        try:
            built[label] = builder.plan(study)
        except InputError as error:
            raise InputError(f"{error}" + f" (At the point {label}.)" * (label != "all")) from error
        if experiment.batch.summary and not built[label].takes_summaries:
            raise InputError(
                f"batch.summary: {study['use']} needs every run. Use tails or tail_growth."
            )
    return built


def prepare(path: str | os.PathLike[str], stored: Manifest | None) -> Prepared:
    path = Path(path)
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the experiment {path} as UTF-8 text: {error}.") from None
    experiment, inputs = parse(text, str(path)), Inputs(path.absolute().parent)
    default = "float32" if _layout.devices()[0].platform == "tpu" else "float64"
    precision = experiment.batch.precision or (stored.precision if stored else default)
    cuts, jobs, run_bytes = [], [], []
    with jax.enable_x64(precision == "float64"):
        for label, plan in plans(experiment, inputs).items():
            for name, job in plan.jobs.items():
                try:
                    cut, size = _cut(experiment, label, name, job)
                except InputError as error:
                    raise InputError(f"study: {error} (At the point {label}.)") from error
                cuts, jobs, run_bytes = [*cuts, cut], [*jobs, job], [*run_bytes, size]
    manifest = Manifest(
        text=text,
        folder=str(inputs.folder),
        inputs={name: digest(file) for name, file in inputs.used.items()},
        precision=precision,
        versions=_provenance.versions(),
        cuts=cuts,
    )
    return Prepared(experiment, manifest, inputs, jobs, run_bytes)


def check_same(new: Manifest, stored: Manifest, folder: Path) -> None:
    ours, theirs = new.experiment.identity(), stored.experiment.identity()
    changed = [f"its {key}" for key in ours if ours[key] != theirs[key]]
    changed += [
        f"the file {name}" for name in stored.inputs if new.inputs.get(name) != stored.inputs[name]
    ]
    same_versions = new.versions == stored.versions
    outline = lambda cut: (
        cut.point,
        cut.job,
        cut.runs,
        cut.steps,
        same_versions and cut.fingerprint,
    )
    if not changed and list(map(outline, new.cuts)) != list(map(outline, stored.cuts)):
        changed = ["the code or numbers that it runs"]
    if changed:
        raise InputError(
            f"{folder} holds a different experiment: it differs in {changed[0]}. "
            "Nothing was touched; give --out a new directory."
        )
    if not same_versions:
        warn(
            f"{folder} was begun with other libraries or another processor. Floats may differ by "
            "rounding, and changes in modules that the experiment does not name go unnoticed."
        )


def _cut(experiment: Experiment, label: str, name: str, job: Job) -> tuple[Cut, int]:
    runs, batch = len(_simulate.check_runs(job.runs)), experiment.batch
    steps = _checks.count("steps", job.steps, most=_keys.MOST_STEPS)
    process = _simulate.as_process(job.problem, job.method)
    with job._precision():
        envelopes = _simulate.check_envelopes(job.envelopes)
        staged = stage(process, _keys.from_seed(experiment.seed), envelopes, differentiable=False)
    if isinstance(process, Descent):
        for caution in process.problem._cautions(process.method, steps):
            warn(f"{label}: {caution}")
    fuses = _backends.choose(batch.backend, staged, runs, steps)[0]
    size = _simulate.bytes_per_run(staged, len(_simulate.check_record(job.record, steps)) + 1)
    if not batch.summary:
        _checks.fits_in_memory(
            "Its results", runs * size, "Set batch.summary = true, or take fewer runs."
        )
    fewest = _FEWEST_RUNS["cpu" if _layout.on_cpu() else "accelerator"]
    lasting = max(_CHUNK_SECONDS / (steps * step_seconds(staged, fuses)), fewest)
    piece = batch.chunk_runs or math.ceil(
        runs / math.ceil(runs / max(min(lasting, _PIECE_BYTES / size), 1))
    )
    cut = Cut(
        point=label,
        job=name,
        runs=runs,
        steps=steps,
        chunk_runs=piece * (math.ceil(runs / piece / _MOST_SUMMARIES) if batch.summary else 1),
        piece_runs=piece,
        backend="fused" if fuses else "scan",
        fingerprint=_provenance.fingerprint(staged),
    )
    return cut, size


def step_seconds(staged: Staged, fuses: bool) -> float:
    """A first guess at the time of one run's step, from the size of its equations."""
    size = sum(var.size for equation in staged.program.step.walk() for var in equation.outputs)
    return (100 + size) * (1e-11 if fuses else 6e-11)


def estimate(prepared: Prepared, cuts: list[Cut]) -> dict[str, Any]:
    """The plan, with times from a short trial of each job on this machine."""
    key, rows, summary = (
        _keys.from_seed(prepared.experiment.seed),
        [],
        prepared.experiment.batch.summary,
    )
    for cut, job, size in zip(cuts, prepared.jobs, prepared.run_bytes):
        runs, steps = min(cut.piece_runs, cut.runs, 4096 if _layout.on_cpu() else 2**16), 1
        recorded = _simulate.check_record(job.record, cut.steps)
        trial = functools.partial(_trial, job, key, runs, cut.backend)
        cold, fixed = trial(1), trial(1)
        while (
            elapsed := trial(steps := min(8 * steps, cut.steps))
        ) < 0.3 + fixed and steps < cut.steps:
            pass
        pieces = math.ceil(cut.runs / cut.piece_runs)
        stepping = max(elapsed - fixed, elapsed / 10) * cut.steps / steps * cut.runs / runs
        histograms = len(recorded) * (1 + len(job.envelopes)) * min(cut.chunk_runs, 4000) * 8
        rows.append(
            cut.model_dump(include={"point", "job", "runs", "steps", "backend"})
            | {
                "chunks": len(cut.chunks),
                "seconds": max(cold - fixed, 0)
                + 2 * fixed * pieces
                + stepping
                + cut.runs * size * 4e-9,
                "memory_bytes": 5e8 + 4 * cut.piece_runs * size,
                "disk_bytes": len(cut.chunks)
                * (3e4 + (histograms if summary else cut.chunk_runs * size)),
            }
        )
    total = lambda name, combine: combine(row[name] for row in rows)
    totals = {"seconds": sum, "memory_bytes": max, "disk_bytes": sum, "chunks": sum}
    return {name: total(name, combine) for name, combine in totals.items()} | {"jobs": rows}


def _trial(job: Job, key: jax.Array, runs: int, backend: str, steps: int) -> float:
    began = time.perf_counter()
    job.run(key, runs=runs, steps=steps, record=[steps], backend=backend, progress=False)
    return time.perf_counter() - began
