"""From a batch's stored chunks to its studies' reports."""

import dataclasses
import functools
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from mcjax._errors import InputError
from mcjax.engine._joins import join
from mcjax.engine._result import Result
from mcjax.experiments._build import Inputs
from mcjax.experiments._planning import plans
from mcjax.experiments._store import Manifest, Store
from mcjax.studies._report import Report
from mcjax.studies._summary import tally


def load(out: str | os.PathLike[str]) -> dict[str, Report]:
    """The report of each point of a batch, by its label, with the joined results.

    Of an unfinished batch it uses the chunks that are there, and says so in the notes. The study is
    rebuilt from the directory's own copies of its inputs, which runs any Python files among them.
    """
    store = Store(out)
    return {label: report for label, report, _ in conclude(store, manifest_of(store))}


def manifest_of(store: Store) -> Manifest:
    if not (store.folder / "manifest.json").is_file() or (manifest := store.manifest()) is None:
        raise InputError(
            f"{store.folder} holds no batch. Make one with `mcjax run FILE --out DIR`."
        )
    return manifest


def conclude(store: Store, manifest: Manifest) -> Iterator[tuple[str, Report, bool]]:
    """Each point's label, its report and whether it is finished."""
    experiment, inputs = manifest.experiment, Inputs(Path(manifest.folder), store.copies(manifest))
    summary = experiment.batch.summary
    precision = lambda: jax.enable_x64(manifest.precision == "float64")
    with precision():
        built = plans(experiment, inputs)
    for label, plan in built.items():
        results, wanted = {}, 0
        for number, cut in enumerate(manifest.cuts):
            if cut.point == label:
                read = (store.read_chunk(number, i, cut, summary) for i in range(len(cut.chunks)))
                results[cut.job] = _joined([chunk for chunk in read if chunk])
                wanted += cut.runs
        counts = [tally(result)[0] if result else 0 for result in results.values()]
        notes = (*inputs.notes,)
        if sum(counts) < wanted:
            notes = (f"Unfinished: {sum(counts):,} of {wanted:,} runs are stored.", *notes)
            if min(counts) < 2:
                yield label, Report({}, notes=notes), False
                continue
            results = {name: _first(result, min(counts)) for name, result in results.items()}
        with precision():
            report = plan.conclude(results)
        report = dataclasses.replace(report, notes=notes + report.notes, results=results)
        yield label, report, sum(counts) == wanted


def _joined(chunks: Sequence[Any]) -> Any:
    if not chunks or not isinstance(chunks[0], Result):
        return functools.reduce(operator.add, chunks) if chunks else None
    renumbered, first = [], 0  # closes the holes of an unfinished batch
    for chunk in chunks:
        renumbered.append(dataclasses.replace(chunk, runs=range(first, first + len(chunk.runs))))
        first += len(chunk.runs)
    return join(renumbered)


def _first(result: Any, runs: int) -> Any:
    """Studies may pair their jobs run by run."""
    if not isinstance(result, Result):
        return result
    return dataclasses.replace(jax.tree.map(lambda array: array[:runs], result), runs=range(runs))
