"""Edges or transitions between labelled nodes, whatever the file looked like."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mcjax._util.labels import loosely, tidy
from mcjax.io._numbers import BLANKS, is_number
from mcjax.io._source import folded


class Links(NamedTuple):
    """A square array, which in COO form may repeat an entry, and the label of each row."""

    entries: Any
    labels: list[str]


def in_order(links: Links, notes: list[str]) -> Links:
    """Sorted by label, whole numbers first and by value."""

    def order(label: str) -> tuple[int, int, str]:
        return (0, int(label), label) if re.fullmatch(r"-?\d{1,30}", label) else (1, 0, label)

    labels = sorted(links.labels, key=order)
    spellings = defaultdict(list)
    for label in labels:
        spellings[loosely(folded(label))].append(label)
    if alike := [group for group in spellings.values() if len(group) > 1]:
        notes.append(f"Kept apart labels that differ only in case or punctuation: {alike[:4]}.")
    places = pd.Index(labels, dtype=object).get_indexer(pd.Index(links.labels, dtype=object))
    entries = sparse.coo_array(links.entries)
    ends = places[entries.row], places[entries.col]
    return Links(sparse.coo_array((entries.data, ends), entries.shape), labels)


def from_pairs(ends: np.ndarray, values: Any) -> Links:
    """`ends` has two labels in each row."""
    codes, written = pd.factorize(ends.ravel(), use_na_sentinel=False)
    places, labels = pd.factorize(np.array(list(map(tidy, written)), object))
    coordinates = tuple(places[codes].reshape(-1, 2).T)
    return Links(sparse.coo_array((values, coordinates), (len(labels),) * 2), list(labels))


def is_label(cell: str) -> bool:
    """A whole number, a tuple or a word, even one such as None that elsewhere is a missing cell."""
    is_tuple = cell.startswith("(") and "," in cell
    return is_tuple or tidy(cell).lstrip("-").isdecimal() or not (cell in BLANKS or is_number(cell))
