"""Where a plain call collects what its batches give: on the host, or on their own devices."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.host_arrays import from_host, to_host
from mcjax.backends import Array
from mcjax.compiler import Var
from mcjax.engine import _rings
from mcjax.engine._recorders import MeanAtEveryStep
from mcjax.engine._runs import History, Observation
from mcjax.engine._staging import Staged
from mcjax.stats import Moments

_stays_on_devices = ContextVar("stays_on_devices", default=False)


@contextmanager
def results_on_devices() -> Iterator[None]:
    """Inside this block a plain call's result holds JAX arrays, which the host has not seen."""
    token = _stays_on_devices.set(True)
    try:
        yield
    finally:
        _stays_on_devices.reset(token)


class Collector(Protocol):
    """Takes batches in any order. `rows` are a batch's places in the result.

    Only the last batch may have more runs than rows, and those are padding.
    """

    def add_observation(self, rows: range, column: int, observation: Observation) -> None: ...

    def add_observations(self, rows: range, columns: range, observations: Observation) -> None:
        """Add several columns, whose axis follows that of the runs."""
        ...

    def add_last_state(self, rows: range, state: list[Array]) -> None: ...

    def fetched(self, observation: Observation) -> Observation:
        """A batch's observation, moved to where it is collected."""
        ...

    def history(self) -> History: ...


def collector(staged: Staged, runs: int, columns: int) -> Collector:
    """What collects so many observations of so many runs, where the caller wants them."""
    return _OnDevices(runs) if _stays_on_devices.get() else _OnHost(staged, runs, columns)


class Pool:
    """Collects the moments at every step after `start`, from batches that come in any order.

    Attributes:
        stops: The steps at which a batch must be added, before its gaps are overwritten.
    """

    def __init__(self, recorder: MeanAtEveryStep, start: int, stop: int) -> None:
        turns = _rings.turns(range(start, stop), recorder.span)
        self.stops = {turn.stop: turn.start for turn in turns}  # each with the stop before it
        self._recorder = recorder
        self._batches: dict[int, list[Moments]] = {}  # by their first row

    def add(self, rows: range, stop: int, accumulators: Array) -> None:
        if stop not in self.stops:
            return
        added = self._recorder.pooled(accumulators, len(rows), self.stops[stop], stop)
        self._batches.setdefault(rows.start, []).append(added)

    def moments(self) -> Moments:
        batches = (Moments.in_order(self._batches[first]) for first in sorted(self._batches))
        return functools.reduce(Moments.merge, batches)


class _OnHost:
    def __init__(self, staged: Staged, runs: int, columns: int) -> None:
        def room_for(var: Var) -> np.ndarray:
            # As in a batch, the neighbours in memory are a ring's steps, or else one step's runs.
            if staged.span is not None:
                return np.empty((runs, columns, *var.shape), var.dtype)
            return np.empty((columns, runs, *var.shape), var.dtype).swapaxes(0, 1)

        self._observations = jax.tree.map(room_for, staged.observation)
        self._state_vars = staged.carry.state
        self._last_states: dict[int, list[np.ndarray]] = {}

    def add_observation(self, rows: range, column: int, observation: Observation) -> None:
        self._fill(rows, column, observation)

    def add_observations(self, rows: range, columns: range, observations: Observation) -> None:
        self._fill(rows, slice(columns.start, columns.stop), observations)

    def _fill(self, rows: range, columns: int | slice, observed: Observation) -> None:
        for room, values in zip(jax.tree.leaves(self._observations), jax.tree.leaves(observed)):
            room[rows.start : rows.stop, columns] = values[: len(rows)]

    def add_last_state(self, rows: range, state: list[Array]) -> None:
        self._last_states[rows.start] = [to_host(leaf)[: len(rows)] for leaf in state]

    def fetched(self, observation: Observation) -> Observation:
        return jax.tree.map(np.asarray, observation)

    def history(self) -> History:
        batches = [self._last_states[first] for first in sorted(self._last_states)]
        leaves = map(np.concatenate, zip(*batches))
        state = [from_host(leaf, var.dtype) for leaf, var in zip(leaves, self._state_vars)]
        return History(self._observations, state)


class _OnDevices:
    def __init__(self, runs: int) -> None:
        self._runs = runs
        self._observations: dict[int, dict[int, Observation]] = {}  # by first row and column
        self._last_states: dict[int, list[Array]] = {}

    def add_observation(self, rows: range, column: int, observation: Observation) -> None:
        self._observations.setdefault(rows.start, {})[column] = observation

    def add_observations(self, rows: range, columns: range, observations: Observation) -> None:
        self.add_observation(rows, columns.start, observations)

    def add_last_state(self, rows: range, state: list[Array]) -> None:
        self._last_states[rows.start] = state

    def fetched(self, observation: Observation) -> Observation:
        return observation

    def history(self) -> History:
        return _joined(self._observations, self._last_states, self._runs)


@functools.partial(jax.jit, static_argnames="runs")
def _joined(
    observations: dict[int, dict[int, Observation]], states: dict[int, list[Array]], runs: int
) -> History:
    def with_columns(observation: Observation) -> Observation:
        is_single = observation.failed.ndim == 1
        return jax.tree.map(lambda leaf: leaf[:, None], observation) if is_single else observation

    def side_by_side(*columns: jax.Array) -> jax.Array:
        return jnp.concatenate(columns, axis=1)

    def end_to_end(*batches: jax.Array) -> jax.Array:
        return jnp.concatenate(batches)[:runs]

    def batch(first: int) -> History:
        columns = [with_columns(each) for _, each in sorted(observations[first].items())]
        return History(jax.tree.map(side_by_side, *columns), states[first])

    return jax.tree.map(end_to_end, *map(batch, sorted(states)))
