"""Choosing the features and the target among a file's columns, and reading their cells."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mcjax._util import checks
from mcjax.io._numbers import are_dates, is_missing, is_number, may_be_dates, mostly, read_numbers
from mcjax.io._source import Source, folded

Column = str | int
_NAMELESS = ("", "#", "unnamed: 0")
_ROW_NAMES = (*_NAMELESS, "index", "id", "row", "no", "no.", "nr")


class Columns:
    """A frame by line, with the file's headings. `texts` has its columns that are not numeric."""

    def __init__(self, source: Source, frame: pd.DataFrame) -> None:
        self.source = source
        self.frame = frame
        self.names = list(frame)
        written = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]
        self.texts = {i: frame.iloc[:, i].tolist() for i in written}

    def find(self, column: Column) -> int:
        error = self.source.error
        n = len(self.names)
        for same in (str, folded) if isinstance(column, str) else ():
            matches = [i for i, name in enumerate(self.names) if same(name) == same(str(column))]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise error(f"the columns at {matches} are all called {column!r}. Give a position.")
        if not re.fullmatch(r"\s*-?\d+\s*", str(column)):
            raise error(f"it has no column {column!r}. {checks.suggestion(column, self.names)}")
        if not -n <= int(column) < n:
            raise error(f"it has no column {column}: positions run from 0 to {n - 1}, or are -1.")
        return int(column) % n

    def features(self, named: Sequence[Column] | None, target: int | None) -> list[int]:
        chosen = self._numeric(target) if named is None else list(map(self.find, named))
        if target in chosen or len(set(chosen)) < len(chosen):
            raise self.source.error("--features must name each column once, and not the target.")
        if not chosen or self.frame.empty:
            names = self.names[:8]
            raise self.source.error(f"it has no data: no numbers in {names}. Check --separator.")
        return chosen

    def values(self, features: list[int], target: int | None) -> tuple[np.ndarray, pd.DataFrame]:
        """The complete rows: the features with any target as a last column, and the rest as is."""
        source = self.source
        used = features if target is None else [*features, target]
        if target in self.texts and not mostly(is_number, self.texts[target]):
            self.frame.isetitem(target, self._signs(target))
        for i in self.texts.keys() & used:
            name = self.names[i]
            cells = self.texts[i]
            if are_dates(cells):
                raise source.error(f"{name!r} holds dates, such as {cells[0]!r}. Leave it out.")
            kinds = {cell.endswith("%") for cell in set(cells) if not is_missing(cell)}
            if len(kinds) == 2:
                raise source.error(f"only some cells of {name!r} have a % sign. Write all alike.")
            if kinds == {True}:
                source.notes.append(f"Read the percentages in {name!r} as hundredths.")
        values = read_numbers(source, self.frame.iloc[:, used], "line {0}, column {1!r},")
        gappy = [self.names[i] for i in np.compress(np.isnan(values).any(axis=0), used)]
        dropped = np.asarray(np.isnan(values).any(axis=1))
        if dropped.all():
            raise source.error(f"every row misses a cell of {gappy}. Choose other --features.")
        lines = self.frame.index[dropped].tolist()
        source.note_lines(f"Dropped {{}} with a missing cell in {gappy}.", lines)
        unused = np.setdiff1d(np.arange(len(self.names)), used)
        return np.ascontiguousarray(values[~dropped]), self.frame.iloc[~dropped, unused]

    def _numeric(self, target: int | None) -> list[int]:
        chosen = set(range(len(self.names))) - {target}
        for what, is_skipped in (
            ("dates in", lambda i: i in self.texts and are_dates(self.texts[i])),
            ("text or empty columns", lambda i: not mostly(is_number, self.texts.get(i, ["0"]))),
            ("row numbers in", self._counts_rows),
        ):
            if skipped := sorted(filter(is_skipped, chosen)):
                self.source.notes.append(f"Skipped the {what} {[self.names[i] for i in skipped]}.")
                chosen -= set(skipped)
        for cells in (self.texts[i] for i in self.texts.keys() & chosen):
            if may_be_dates(cells) and re.search(r"\d\d/|/\d\d", " ".join(cells)):
                remedy = "Name the --features, with it if it is a fraction."
                raise self.source.error(f"{cells[0]!r} may be a date. {remedy}")
        return sorted(chosen)

    def _counts_rows(self, i: int) -> bool:
        name = folded(self.names[i])
        if name not in _ROW_NAMES or self.source.kind == "numpy":
            return False
        numbers = pd.Series(pd.to_numeric(self.frame.iloc[:, i], errors="coerce"))
        are_counts = numbers.is_unique and (numbers == numbers.abs().round()).all()
        return bool(are_counts and (name in _NAMELESS or numbers.iloc[0] <= 1))

    def _signs(self, target: int) -> np.ndarray:
        """A target of two classes as -1, +1 and NaN."""
        del self.texts[target]
        codes, cells = pd.factorize(self.frame.iloc[:, target])
        classes = list(map(folded, cells))
        labels = sorted(set(classes) - {""})
        if len(labels) > 2 or set(labels) & {"na", "nan", "n/a", "?", "null"}:
            labels = [label for label in labels if not is_missing(label)]
        if len(labels) != 2:
            raise self.source.error(
                f"the target {self.names[target]!r} must hold numbers or two classes, but has "
                f"{len(labels)} labels: {labels[:6]}. Choose another with --target."
            )
        low, high = labels[::-1] if labels == ["+", "-"] else labels
        self.source.notes.append(f"Coded the target's {low!r} as -1 and {high!r} as +1.")
        signs = {low: -1.0, high: 1.0}
        return np.array([signs.get(label, np.nan) for label in classes])[codes]
