"""The keys of an experiment file, and reading one. docs/batches.md explains them."""

import re
import tomllib
from collections.abc import Iterator
from typing import Literal

import pydantic
from pydantic_core import ErrorDetails

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.backends import Precision
from mcjax.experiments._spec._sweeps import Point, TomlTable, cases_of, points_of


class _WithoutOtherKeys(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")


class Batch(_WithoutOtherKeys):
    """The table `[batch]`: how the runs are computed and stored."""

    backend: Literal["auto", "scan", "fused"] = "auto"
    precision: Precision | None = None
    summary: bool = False
    chunk_runs: pydantic.PositiveInt | None = None
    checkpoint_seconds: pydantic.PositiveFloat = 60


class Experiment(_WithoutOtherKeys):
    """An experiment file. What its `[study]` holds is checked when that is built."""

    title: str = ""
    caption: str = ""
    seed: int = pydantic.Field(0, ge=0, lt=2**32)
    study: TomlTable = {}
    cases: dict[str, TomlTable] = {}
    sweep: TomlTable = {}
    batch: Batch = Batch()

    def points(self) -> Iterator[Point]:
        """Each point's label and study: every case, with every combination of its swept values."""
        return points_of(self.study, cases_of(self.study, self.cases, self.sweep))

    def identity(self) -> dict[str, object]:
        """What may not change while a batch is under way, by the name that a refusal gives it."""
        sweeps = [self.sweep, *(case.get("sweep") for case in self.cases.values())]
        order = [list(self.cases), *map(_keys_in_order, sweeps)]
        return {
            "seed": self.seed,
            "study": self.study,
            "cases": self.cases,
            "sweep": self.sweep,
            "order": order,  # it numbers the jobs
            "batch.summary": self.batch.summary,
        }


def parse(text: str, name: str) -> Experiment:
    """The experiment in a TOML text, which messages call by `name`."""
    if re.search(r"\\(u|U0000)0000", text):
        raise InputError(f"{name} holds the character NUL, which no report can store. Remove it.")
    try:
        return Experiment.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{name} is not valid TOML: {error}.") from None
    except pydantic.ValidationError as error:
        raise InputError(f"{name}: " + " ".join(map(_explained, error.errors()))) from None


def _keys_in_order(table: object) -> list[object]:
    items = table.items() if isinstance(table, dict) else ()
    return [(key, _keys_in_order(value)) for key, value in items]


def _explained(error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"]]
    key = ".".join(path)
    if error["type"] != "extra_forbidden":
        return f"{key}: {error['msg']}; got {error['input']!r}."
    table = Batch if len(path) > 1 else Experiment
    return f"{key} is no setting. {checks.suggestion(path[-1], table.model_fields)}"
