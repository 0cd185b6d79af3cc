"""What a batch records when it begins: the experiment, and how each of its jobs is cut."""

from typing import Literal

import pydantic

from mcjax import engine
from mcjax.experiments._spec._schema import Experiment, Precision, parse
from mcjax.storage import netcdf

ENSEMBLE_RUNS = 2 * engine.SIZE  # with the plain runs beside it
GROUP_RUNS = engine.GROUP * ENSEMBLE_RUNS


class Depth(pydantic.BaseModel):
    """The arguments of a deep tail that no fingerprint covers."""

    after: int
    down_to: float


class Cut(pydantic.BaseModel):
    """How the runs of one job are divided. A deep tail's are those of its ensembles, in order.

    Attributes:
        point: The label of the sweep's point.
        job: The job's name in that point's plan.
        chunk_runs: The runs of a chunk, which is stored as one file.
        piece_runs: The runs of a piece, which are simulated together. Only in summary mode does
            a chunk have several pieces.
        fingerprint: That of the job when the batch began. Its files are stamped with it.
        depth: Only a deep tail has one.
    """

    point: str
    job: str
    runs: int
    steps: int
    chunk_runs: int
    piece_runs: int
    backend: Literal["scan", "fused"]
    fingerprint: str
    depth: Depth | None = None

    @property
    def chunks(self) -> list[range]:
        """The runs of each chunk."""
        return _split(range(self.runs), self.chunk_runs)

    def pieces(self, runs: range) -> list[range]:
        """Some runs of a chunk, in the pieces in which they are simulated."""
        return _split(runs, self.piece_runs)


class Manifest(pydantic.BaseModel):
    """The content of manifest.json.

    Attributes:
        text: The experiment file.
        folder: Where that file lay, for what its modules find beside themselves.
        inputs: Each input file's SHA-256, by the name that the experiment gives it.
        cuts: One for each job of each point. A job's number is its place in this list.
    """

    format_version: int = netcdf.FORMAT_VERSION
    text: str
    folder: str
    inputs: dict[str, str]
    precision: Precision
    versions: dict[str, str]
    cuts: list[Cut]

    @property
    def experiment(self) -> Experiment:
        return parse(self.text, "The stored experiment")

    def jobs_at(self, point: str) -> dict[str, int]:
        """The numbers of a point's jobs, by their names."""
        return {cut.job: number for number, cut in enumerate(self.cuts) if cut.point == point}


def ensembles_of(runs: range) -> range:
    """The ensembles that some runs of a deep tail make up."""
    return range(runs.start // ENSEMBLE_RUNS, runs.stop // ENSEMBLE_RUNS)


def _split(runs: range, size: int) -> list[range]:
    return [runs[first : first + size] for first in range(0, len(runs), size)]
