"""The labels of nodes and agents: when two are the same, their order, and who sits where."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from mcjax._util.errors import InputError

# What a typist varies: accents and punctuation, but not the marks of 1.5, -1 and AA-.
_INCIDENTAL = re.compile(r"[\u0300-\u036f]|[\s.,;:!?'\"_](?!\d)|(?<=\D)[-\s_](?=\w)")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_ABSENT = {"", "None", "nan", "<NA>", "NaT"}  # also after `astype(str)`


def written(label: object) -> str:
    """The label as text, without spaces around it. The number 7.0 is written 7."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return unicodedata.normalize("NFC", str(label).strip())


def tidy(label: object) -> str:
    """7, 07 and 7.0 are one label, and so is 7.00e+00, as NumPy saves it."""
    text = written(label)
    if re.fullmatch(r"\d\.\d+e\+\d\d", text) and float(text).is_integer():
        return str(int(float(text)))
    whole = re.fullmatch(r"([+-]?\d{1,30})([.,]0{1,2})?", text)
    return str(int(whole[1])) if whole else text


def declared(labels: Iterable[object]) -> list[str]:
    """Labels that each stand for a node of their own: tidy, unless that would merge two."""
    texts = list(map(str, labels))
    tidied = list(map(tidy, texts))
    return tidied if len(set(tidied)) == len(tidied) else texts


def loosely(label: str) -> str:
    """What is left of a label without its case, accents and punctuation."""
    return _INCIDENTAL.sub("", unicodedata.normalize("NFD", label.casefold()))


def are_numbers(labels: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, labels))


def rising(label: str) -> tuple[bool, Decimal, str]:
    """A key that sorts numbers by value, and text after them."""
    is_text = not _NUMBER.fullmatch(label)
    return is_text, Decimal(0 if is_text else label), label


def groups(name: str, labels: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct labels of some rows in rising order, and the place of each row's among them."""
    if labels.dtype == object:
        _check_exact(name, labels)
        labels = np.array(list(map(written, labels)), object)
    distinct, places = np.unique(labels, return_inverse=True)
    _check_exact(name, distinct)
    texts = list(map(written, distinct))
    gaps = np.flatnonzero(np.array([text in _ABSENT for text in texts], bool)[places])
    if gaps.size:
        raise InputError(
            f"{name} must give each row a label, with none missing, but lacks {gaps.size:,}: row "
            f"{gaps[0]}, counting from 0, has {texts[places[gaps[0]]]!r}. Label or remove it."
        )
    spellings: dict[str, str] = {}
    for text in texts:
        if (first := spellings.setdefault(tidy(text), text)) != text:
            raise InputError(
                f"{name} has the labels {first!r} and {text!r}, which are one number written in "
                "two ways. Write them alike if they are the same, or else put a letter before each."
            )
    names = sorted(spellings, key=rising)
    place_of = {spellings[label]: place for place, label in enumerate(names)}
    return tuple(names), np.array([place_of[text] for text in texts])[places]


def seating(agents: Sequence[str] | None, nodes: Sequence[str]) -> np.ndarray | None:
    """The place among `agents` of the one at each node; None if they take the nodes in turn."""
    if not agents or not nodes or list(agents) == list(nodes):
        return None
    if set(agents) == set(nodes):
        place_of = {agent: place for place, agent in enumerate(agents)}
        return np.array([place_of[node] for node in nodes])
    are_unrelated = set(map(loosely, agents)).isdisjoint(map(loosely, nodes))
    if are_unrelated or (are_counts(agents) and are_counts(nodes, first=1)):
        return None
    unseated = sorted(set(agents) - set(nodes), key=rising)
    empty = sorted(set(nodes) - set(agents), key=rising)
    raise InputError(
        "The names of the agents and of the graph's nodes agree only in part. Agents without a "
        f"node: {_some(unseated)}. Nodes without an agent: {_some(empty)}. Give both the same "
        "names, or number the nodes from 0 to seat the agents in their rising order."
    )


def are_counts(labels: Sequence[str], first: int = 0) -> bool:
    """Whether the labels only count, from `first`, and so name nothing."""
    return all(label == str(place) for place, label in enumerate(labels, first))


def _check_exact(name: str, labels: np.ndarray) -> None:
    for label in labels:
        is_float = isinstance(label, float | np.floating)
        if is_float and abs(label) >= 2 / np.finfo(type(label)).eps:
            raise InputError(
                f"{name} has the label {label} as a floating-point number, which is too large to "
                "tell from its neighbours. Give the labels as integers or as text."
            )


def _some(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - 6:,} more" if len(labels) > 6 else ""
    return (", ".join(map(repr, labels[:6])) or "none") + more
