"""Which of a report's exact values and bounds accompany which of its measurements."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mcjax.studies import Curve


class Companion(NamedTuple):
    """A curve that is drawn in the colour of a measurement.

    Attributes:
        role: The legend's entry for the like companions of all the measurements, such as "exact".
        owner: The measurement's label. None if the curve is the same for each of several.
    """

    role: str
    owner: str | None


def companions(curves: Mapping[str, Curve]) -> dict[str, Companion]:
    """By their labels. There are none beside a single measurement, where nothing is in doubt."""
    measured = [label for label, curve in curves.items() if curve.kind == "measured"]
    if len(measured) < 2:
        return {}
    owners: dict[str, dict[str, str]] = defaultdict(dict)  # by role and label
    for label, curve in curves.items():
        for owner in measured:
            if curve.kind != "measured" and (role := _role(label, owner)):
                owners[role][label] = owner
    found = {}
    for role, own in owners.items():
        first, *others = (curves[label] for label in own)
        is_common = bool(others) and all(_are_equal(first, other) for other in others)
        for label, owner in own.items():
            found[label] = Companion(role if others else label, None if is_common else owner)
    return found


def _role(label: str, owner: str) -> str | None:
    """The studies name a companion after its measurement, in one of these ways."""
    if label in (f"{owner}, exact", f"exact {owner}"):
        return "exact"
    if label == f"limit {owner}":
        return "limit law"
    if label.endswith(f" [{owner}]"):
        return label.removesuffix(f" [{owner}]")
    return None


def _are_equal(one: Curve, other: Curve) -> bool:
    return np.array_equal(one.x, other.x) and np.allclose(one.value, other.value, atol=0)
