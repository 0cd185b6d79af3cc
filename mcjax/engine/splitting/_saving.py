"""Checkpoints of a deep tail, to which each of its tasks adds its own arrays."""

import dataclasses
import json
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from mcjax._util.host_arrays import as_words, from_host, to_host
from mcjax._util.jax_helpers import PyTree
from mcjax.storage import netcdf

_KIND = "deep tail checkpoint"


@dataclass(frozen=True, eq=False)
class BegunTail:
    """The arrays of each task of some ensembles, by the task's name."""

    ensembles: range
    settings: dict[str, Any]
    tasks: Mapping[str, Sequence[np.ndarray]]

    def save(self, path: str | os.PathLike[str]) -> None:
        import xarray

        arrays = [array for task in self.tasks.values() for array in task]
        variables = {
            f"array_{place}": (f"entry_{place}", np.frombuffer(array.tobytes(), np.uint8))
            for place, array in enumerate(arrays)
        }
        layout = {
            name: [[array.dtype.name, array.shape] for array in task]
            for name, task in self.tasks.items()
        }
        attributes = {
            "ensembles": [self.ensembles.start, self.ensembles.stop],
            "settings": json.dumps(self.settings),
            "tasks": json.dumps(layout),
        }
        netcdf.write(xarray.Dataset(variables, attrs=attributes), path, _KIND)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "BegunTail":
        with netcdf.reading(path, _KIND) as data:
            stored = (data[f"array_{place}"].values for place in range(len(data.data_vars)))
            tasks = {
                name: [next(stored).view(dtype).reshape(shape) for dtype, shape in layout]
                for name, layout in json.loads(data.attrs["tasks"]).items()
            }
            settings = json.loads(data.attrs["settings"])
            return BegunTail(range(*data.attrs["ensembles"]), settings, tasks)


class Saving:
    """Writes a checkpoint about every so many seconds, once each task at work has added to it."""

    def __init__(
        self,
        begun: BegunTail,
        write: Callable[[BegunTail], None] = lambda begun: None,
        seconds: float = math.inf,
    ) -> None:
        self._begun = begun
        self._tasks = dict(begun.tasks)
        self._write = write
        self._seconds = seconds
        self._due = time.monotonic() + seconds
        self._at_work: set[str] = set()
        self._saved: set[str] = set()  # since the checkpoint became due
        self._lock = threading.Lock()

    def arrays(self, name: str) -> Sequence[np.ndarray]:
        """Those that were kept under a name, if any."""
        return self._tasks.get(name, ())

    def begin(self, task: str, like: PyTree) -> PyTree:
        """The state that a task saved; None if it saved none, or not in the form of `like`."""
        with self._lock:
            self._at_work.add(task)
        leaves, structure = jax.tree.flatten(like)
        saved = self.arrays(task)
        if not saved or list(map(_form, saved)) != [_form(as_words(leaf)) for leaf in leaves]:
            return None
        return structure.unflatten(from_host(new, old.dtype) for new, old in zip(saved, leaves))

    def is_due(self, task: str) -> bool:
        return time.monotonic() >= self._due and task not in self._saved

    def save(self, task: str, state: PyTree, **more: PyTree) -> None:
        """Keep a task's state, and further arrays under "NAME of TASK"."""
        self.keep({task: state} | {f"{name} of {task}": tree for name, tree in more.items()})
        with self._lock:
            self._saved.add(task)
            if state is None:
                self._at_work.discard(task)
            if time.monotonic() >= self._due and self._at_work <= self._saved:
                self._write(dataclasses.replace(self._begun, tasks=dict(self._tasks)))
                self._due = time.monotonic() + self._seconds
                self._saved.clear()

    def finish(self, task: str, outcome: PyTree) -> None:
        """Keep a task's outcome in place of its state."""
        self.save(task, None, outcome=outcome)

    def outcome(self, task: str) -> Sequence[np.ndarray]:
        return self.arrays(f"outcome of {task}")

    def keep(self, trees: Mapping[str, PyTree]) -> None:
        """Have them written, by their names, with the next checkpoint."""
        if self._seconds < math.inf:
            arrays = {
                name: [np.array(to_host(leaf)) for leaf in jax.tree.leaves(tree)]
                for name, tree in trees.items()
            }
            with self._lock:
                self._tasks |= arrays


def _form(array: Any) -> tuple[tuple[int, ...], np.dtype]:
    return array.shape, array.dtype
