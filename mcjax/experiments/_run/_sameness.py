"""Whether an experiment file is the one with which a directory was begun.

This compares the manifests. What they cannot show, such as a changed package, is the probes' task.
"""

from collections.abc import Iterator
from pathlib import Path

from mcjax._util.errors import InputError, warn
from mcjax.experiments._run._manifest import Manifest

CODE_OR_NUMBERS = "the code or numbers that it runs"


def check_experiment(new: Manifest, stored: Manifest, folder: Path) -> None:
    """Refuse another experiment, and warn of settings that can no longer be changed."""
    if difference := next(_differences(new, stored), None):
        raise refusal(folder, difference)
    for key in ("backend", "chunk_runs"):
        if getattr(new.experiment.batch, key) != getattr(stored.experiment.batch, key):
            warn(f"batch.{key} was fixed when {folder} was begun, so the new value is ignored.")


def refusal(folder: Path, difference: str) -> InputError:
    """The error for a directory that holds another experiment."""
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
    if _job_sizes(new) != _job_sizes(stored):
        yield CODE_OR_NUMBERS


def _job_sizes(manifest: Manifest) -> list[dict[str, object]]:
    fields = {"point", "job", "runs", "steps", "depth"}
    return [cut.model_dump(include=fields) for cut in manifest.cuts]
