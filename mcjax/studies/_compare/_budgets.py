"""What the entries of a comparison spend alike: samples, steps, rounds or messages."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.engine import check_record
from mcjax.methods import Costs

Unit = Literal["samples", "steps", "rounds", "messages"]

AXES = {
    "samples": "samples used",
    "steps": "steps taken",
    "rounds": "rounds of communication",
    "messages": "messages sent",
}


class Checkpoints(NamedTuple):
    """The steps that a setting records, from 0 on, and what it has spent by each."""

    steps: np.ndarray
    spent: np.ndarray


def unit_of(axis: Unit | None, costs: Iterable[Costs]) -> Unit:
    """By default steps, which go by the name of samples where each takes one."""
    if axis is not None:
        return checks.one_of("axis", axis, AXES)
    return "samples" if all(each.samples == 1 for each in costs) else "steps"


def checkpoints(costs: Costs, unit: Unit, budget: int, even: int = 0) -> Checkpoints:
    """As many whole steps or rounds as the budget buys. `even` checkpoints join the usual ones."""
    steps, price = {
        "samples": (1, costs.samples),
        "steps": (1, 1),
        "rounds": (costs.steps, 1),
        "messages": (costs.steps, costs.messages),
    }[unit]
    if price == 0:
        raise InputError("A lone agent sends no messages. Choose another axis.")
    if price > budget:
        raise InputError(
            f"It needs {price:,} {unit} at a time, and steps={budget:,} counts {unit} on this "
            "axis. Give more."
        )
    last = budget // price
    counts = np.union1d(check_record(None, last), np.linspace(0, last, even + 1).round())
    return Checkpoints(counts.astype(int) * steps, counts.astype(int) * price)
