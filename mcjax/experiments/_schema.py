"""The experiment file, and the points of its sweep."""

import copy
import itertools
import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any, Literal

import pydantic

from mcjax import _checks
from mcjax._errors import InputError

Table = dict[str, Any]
ONLY_POINT = "all"  # the label of an experiment without cases or sweep
_MOST_POINTS = 10_000


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")


class Batch(_Strict):
    backend: Literal["auto", "scan", "fused"] = "auto"
    precision: Literal["float32", "float64"] | None = None
    summary: bool = False
    chunk_runs: pydantic.PositiveInt | None = None
    checkpoint_seconds: pydantic.PositiveFloat = 60


class Experiment(_Strict):
    title: str = ""
    caption: str = ""
    seed: int = pydantic.Field(0, ge=0, lt=2**32)
    study: Table = {}
    cases: dict[str, Table] = {}
    sweep: Table = {}
    batch: Batch = Batch()

    def identity(self) -> Table:
        """All that decides the numbers, in the order that decides the names."""
        ordered = {"cases": list(self.cases), "sweep": [key for key, _ in _axes(self.sweep)]}
        kept = self.model_dump(include={"seed", "study", "cases", "sweep"})
        return kept | {"order": ordered, "batch.summary": self.batch.summary}

    def points(self) -> Iterator[tuple[str, Table]]:
        """Each point's label and study: every case, with every combination of the swept values."""
        axes, labels = list(_axes(self.sweep)), set()
        self._check_nothing_is_overwritten([key for key, _ in axes])
        for case, changes in (self.cases or {"": {}}).items():
            for values in itertools.product(*(values for _, values in axes)):
                study = _merged(self.study, changes)
                for (key, _), value in zip(axes, values):
                    _assign(study, key, copy.deepcopy(value))
                settings = [
                    f"{key.split('.')[-1]}={_spelled(v)}" for (key, _), v in zip(axes, values)
                ]
                label = ", ".join(filter(None, [case, *settings])) or ONLY_POINT
                if label in labels or len(labels) == _MOST_POINTS:
                    raise InputError(
                        f"sweep: its points must differ and be at most "
                        f"{_MOST_POINTS:,}; see {label!r}."
                    )
                labels.add(label)
                yield label, study

    def _check_nothing_is_overwritten(self, keys: list[str]) -> None:
        """A point must run the values that its label names."""
        paths = [key.removeprefix("study.").split(".") for key in keys]
        for (key, path), (later, prefix) in itertools.combinations(zip(keys, paths), 2):
            if path[: len(prefix)] == prefix:
                raise InputError(f"sweep.{later} would overwrite sweep.{key}. Put it first.")
        for (key, path), (case, changes) in itertools.product(zip(keys, paths), self.cases.items()):
            if _sets(changes, path):
                raise InputError(f"sweep.{key} would overwrite what cases.{case} sets. Drop one.")


def parse(text: str, name: str) -> Experiment:
    if re.search(r"\\(u|U0000)0000", text):
        raise InputError(f"{name} holds the character NUL, which no report can store. Remove it.")
    try:
        return Experiment.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{name} is not valid TOML: {error}.") from None
    except pydantic.ValidationError as error:
        raise InputError(f"{name}: " + " ".join(map(_explained, error.errors()))) from None


def _explained(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        return f"{key}: {error['msg']}; got {error['input']!r}."
    known = (Batch if len(error["loc"]) > 1 else Experiment).model_fields
    return f"{key} is no setting. {_checks.suggestion(error['loc'][-1], known)}"


def _axes(sweep: Table, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, values in sweep.items():
        if isinstance(values, dict):
            yield from _axes(values, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            yield prefix + key, values
        else:
            raise InputError(
                f"sweep.{prefix}{key} must be a non-empty list, such as [1, 2]; got {values!r}."
            )


def _is_call(table: Table) -> bool:
    return "use" in table or "function" in table


def _sets(changes: Any, path: list[str]) -> bool:
    """Whether a case is about this very key, and does not just fill it in as part of a call."""
    if not path:
        return True
    is_patch = isinstance(changes, dict) and not _is_call(changes)
    return is_patch and path[0] in changes and _sets(changes[path[0]], path[1:])


def _merged(base: Table, changes: Table) -> Table:
    """A table that names what to use replaces the old one; any other changes only its own keys."""
    merged = copy.deepcopy({} if _is_call(changes) else base)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if is_nested else copy.deepcopy(value)
    return merged


def _assign(study: Table, key: str, value: Any) -> None:
    *parents, last = key.removeprefix("study.").split(".")
    for parent in parents:
        if not isinstance(study.get(parent), dict):
            raise InputError(
                f"sweep.{key}: the study has no table {parent!r}. "
                f"{_checks.suggestion(parent, study)}"
            )
        study = study[parent]
    study[last] = value


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        rest = [f"{k}={_spelled(v)}" for k, v in value.items() if k not in ("use", "function")]
        return f"{value.get('use', value.get('function', ''))}({', '.join(rest)})"
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, default=str)
