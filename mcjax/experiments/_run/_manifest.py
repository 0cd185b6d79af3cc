"""What a batch records when it begins: the experiment, and how each of its jobs is divided."""

import math
from typing import Any, Literal

import pydantic

from mcjax.backends import Precision
from mcjax.experiments._spec._schema import Experiment, parse
from mcjax.storage import migrations
from mcjax.studies import Extent


class JobEntry(pydantic.BaseModel):
    """One job of one point, and how its runs are divided.

    Attributes:
        point: The label of the sweep's point.
        job: The job's name in that point's plan.
        kind: That of its `TracedJob`.
        arguments: Those that no fingerprint covers.
        chunk_runs: The runs of a chunk, which is stored as one file.
        piece_runs: The runs of a piece, which are computed together. A chunk has several pieces
            only if its kind limits the number of files.
        fingerprint: That of the job when the batch began. Its files are stamped with it.
    """

    point: str
    job: str
    kind: str
    runs: int
    steps: int
    arguments: dict[str, int | float]
    chunk_runs: int
    piece_runs: int
    backend: Literal["scan", "fused"]
    fingerprint: str

    @property
    def extent(self) -> Extent:
        return Extent(range(self.runs), self.steps, self.arguments)

    @property
    def chunks(self) -> list[range]:
        """The runs of each chunk."""
        return [self.chunk(number) for number in range(math.ceil(self.runs / self.chunk_runs))]

    def chunk(self, number: int) -> range:
        """The runs of one chunk."""
        return range(self.runs)[number * self.chunk_runs :][: self.chunk_runs]


class Manifest(pydantic.BaseModel):
    """The content of manifest.json.

    Attributes:
        text: The experiment file.
        folder: Where that file lay, for what its modules find beside themselves.
        inputs: Each input file's SHA-256, by the name that the experiment gives it.
        jobs: Every job of every point. A job's number is its place in this list.
        study_defaults: Arguments for the study, if it takes them and the file does not set them.
    """

    format_version: int = migrations.FORMAT_VERSION
    text: str
    folder: str
    inputs: dict[str, str]
    precision: Precision
    versions: dict[str, str]
    jobs: list[JobEntry]
    study_defaults: dict[str, Any] = {}

    @property
    def experiment(self) -> Experiment:
        return parse(self.text, "The stored experiment")

    def jobs_at(self, point: str) -> dict[str, int]:
        """The numbers of a point's jobs, by their names."""
        return {entry.job: number for number, entry in enumerate(self.jobs) if entry.point == point}
