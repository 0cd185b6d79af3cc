"""A set of chains or problems that a search can range over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class Size(NamedTuple):
    """A quantity that a family limits, such as the mixing time."""

    value: float
    limit: float


@dataclass(frozen=True)
class Member(Generic[T]):
    """One chain or problem of a family.

    Attributes:
        source: The Python expression that builds it again.
        sizes: What the family limits, by name.
    """

    value: T
    source: str
    sizes: Mapping[str, Size]


@dataclass(frozen=True, eq=False)
class Family(Generic[T]):
    """A map from a box of numbers onto a set of chains or problems.

    Attributes:
        description: Which set that is.
        box: The lower and the upper limits of each array, by name.
        member: Takes those arrays by their names.
    """

    description: str
    box: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)
    member: Callable[..., Member[T]] = field(repr=False)
