"""Bringing the tables of a decision process into one order of states and actions."""

from typing import NamedTuple

import numpy as np

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError
from mcjax._util.labelled_arrays import AnyArray, Labels


class Order(NamedTuple):
    """The order of the states or of the actions.

    Attributes:
        labels: Those that the transitions give them; None stands for 0..n-1.
        names: Where those are only numbers, the names that another axis gives them.
    """

    labels: Labels | None = None
    names: Labels | None = None

    def arrange(self, name: str, value: AnyArray, axis: int = 0) -> AnyArray:
        """The value with one of its axes in this order."""
        value = labelled_arrays.along(name, value, axis, "the process", self.labels)
        if self.names is None:
            return value
        return labelled_arrays.along(name, value, axis, "the process", self.names)

    def name(self, number: int | np.integer) -> str:
        """A state or an action as messages name it."""
        labels = self.names or self.labels
        return str(number if labels is None else labels[int(number)])


class Tables(NamedTuple):
    """Dense copies with the state first, and the orders that they are in."""

    transitions: np.ndarray
    rewards: np.ndarray
    states: Order
    actions: Order


class _Axes(NamedTuple):
    """Which axis of a table holds what."""

    state: int
    action: int
    following: int


_STATE_FIRST = _Axes(state=0, action=1, following=2)
_ACTION_FIRST = _Axes(state=1, action=0, following=2)
_NO_ACTION = _Axes(state=0, action=2, following=1)


def read_tables(transitions: AnyArray, rewards: AnyArray) -> Tables:
    """Match the rewards to the transitions by label, on every axis."""
    axes = _axes("transitions", transitions)
    reward_axes = _axes("rewards", rewards)
    transitions = labelled_arrays.dense("transitions", transitions)
    if checks.real_array("transitions", transitions).ndim == 2:
        transitions = labelled_arrays.square("transitions", transitions)
        axes = reward_axes = _NO_ACTION
    states = _order(
        (transitions, axes.state), (transitions, axes.following), (rewards, reward_axes.state)
    )
    actions = _order((transitions, axes.action), (rewards, reward_axes.action))
    transitions = _arranged("transitions", transitions, axes, states, actions)
    rewards = _arranged("rewards", rewards, reward_axes, states, actions)
    return Tables(checks.finite_array("transitions", transitions), rewards, states, actions)


def by_state_and_action(name: str, table: AnyArray, states: Order, actions: Order) -> np.ndarray:
    """A table of (states, actions), in the order of both."""
    return _arranged(name, table, _STATE_FIRST, states, actions)


def _order(own: tuple[AnyArray, int], *others: tuple[AnyArray, int]) -> Order:
    """The order of a table's axis: its own labels, or else those of the first labelled other."""
    labels = labelled_arrays.axis_labels(*own)
    if labelled_arrays.axis_names(*own):
        return Order(labels)
    names = (labelled_arrays.axis_names(*other) for other in others)
    return Order(labels, next(filter(None, names), None))


def _arranged(name: str, table: AnyArray, axes: _Axes, states: Order, actions: Order) -> np.ndarray:
    """A float64 copy in the order of the labels, with the state on its first axis."""
    rows = set(labelled_arrays.axis_names(table, axes.state) or ())
    columns = set(labelled_arrays.axis_names(table, axes.action) or ())
    if rows and columns and columns == set(states.names or states.labels or ()) != rows:
        raise InputError(f"{name} has the states on the axis of the actions. Transpose it.")
    table = states.arrange(name, table, axes.state)
    table = states.arrange(f"the next states of {name}", table, axes.following)
    table = actions.arrange(f"the actions of {name}", table, axes.action)
    array = np.array(checks.real_array(name, table))
    return array.swapaxes(0, 1) if axes == _ACTION_FIRST else array


def _axes(name: str, table: AnyArray) -> _Axes:
    """A list of square matrices, sparse or labelled by state, has one for each action."""
    if not isinstance(table, list | tuple) or not table:
        return _STATE_FIRST
    first = table[0]
    if not labelled_arrays.is_sparse(first) and labelled_arrays.column_labels(first) is None:
        return _STATE_FIRST
    n = first.shape[0]
    if first.shape != (n, n):
        return _STATE_FIRST
    rows = labelled_arrays.axis_names(first, 0)
    if len(table) != n or (rows and set(rows) == set(labelled_arrays.column_labels(first) or ())):
        return _ACTION_FIRST
    if labelled_arrays.is_sparse(first) and n > 1:
        raise InputError(
            f"{name} is a list of {n} sparse matrices of {n} x {n}, which could be one for each "
            "action or one for each state. If it is one for each action, pass "
            f"np.stack([matrix.toarray() for matrix in {name}], axis=1); otherwise use axis=0."
        )
    return _STATE_FIRST
