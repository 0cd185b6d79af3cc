"""What a cluster's workers are sent of a batch, since they may share no disk with it."""

import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mcjax.experiments._run._planning import Prepared
from mcjax.experiments._run._store import Store
from mcjax.experiments._spec._schema import Experiment


@dataclass(frozen=True)
class Shipment:
    """All that a worker needs to build the batch's jobs, and to recognise them.

    Attributes:
        experiment: Today's, whose `checkpoint_seconds` may differ from the manifest's.
        folder: Where its file lies, for what its modules find beside themselves.
        store_files: The manifest, the inputs and the probes, by their paths in the store.
        package_files: The modules that it imports from packages in that folder, by their paths.
        token: It tells this shipment from those of other commands.
    """

    experiment: Experiment
    folder: str
    store_files: dict[str, bytes]
    package_files: dict[str, bytes]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def of(prepared: Prepared, store: Store) -> "Shipment":
        folder = prepared.inputs.folder
        return Shipment(
            experiment=prepared.experiment,
            folder=str(folder),
            store_files=_contents(store.defining_files(), store.folder),
            package_files=_contents(_imported_package_files(folder), folder),
        )


def _contents(paths: Iterator[Path], root: Path) -> dict[str, bytes]:
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _imported_package_files(folder: Path) -> Iterator[Path]:
    """A store has copies of the modules beside the experiment, but not of those in packages."""
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would load it.
        file = getattr(module, "__dict__", {}).get("__file__")
        package, *inner = name.split(".")
        if not isinstance(file, str) or package == "mcjax":
            continue
        stem = folder.joinpath(package, *inner)
        if Path(file) == stem / "__init__.py" or (inner and file == f"{stem}.py"):
            yield Path(file)
