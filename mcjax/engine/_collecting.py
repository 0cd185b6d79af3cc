"""Where a plain call collects what its batches give: on the host, or on a device."""

import functools
import math
import mmap
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.host_arrays import from_host, to_host
from mcjax._util.jax_helpers import PyTree
from mcjax.backends import Array, devices
from mcjax.compiler import Var
from mcjax.engine import _rings
from mcjax.engine._recorders import MeanAtEveryStep
from mcjax.engine._runs import History, Observation
from mcjax.engine._staging import Staged
from mcjax.stats import Moments

_results_stay = ContextVar("results_stay", default=False)
_states_stay = ContextVar("states_stay", default=False)


def results_on_devices() -> AbstractContextManager[None]:
    """Inside this block a plain call's result holds JAX arrays, which the host has not seen."""
    return _switched_on(_results_stay)


def states_on_devices() -> AbstractContextManager[None]:
    """Inside this block at least a plain call's last states stay, for a call that resumes them."""
    return _switched_on(_states_stay)


@contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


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
    if _results_stay.get():
        return _OnDevice(runs)
    states = _StatesOnDevice(runs) if _states_stay.get() else _StatesOnHost(staged)
    return _OnHost(staged, runs, columns, states)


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


class _StatesOnHost:
    def __init__(self, staged: Staged) -> None:
        self._variables = staged.carry.state
        self._batches: dict[int, list[np.ndarray]] = {}  # by their first row

    def add(self, rows: range, state: list[Array]) -> None:
        self._batches[rows.start] = [to_host(leaf)[: len(rows)] for leaf in state]

    def joined(self) -> list[Array]:
        batches = [self._batches[first] for first in sorted(self._batches)]
        leaves = map(np.concatenate, zip(*batches))
        return [from_host(leaf, var.dtype) for leaf, var in zip(leaves, self._variables)]


class _StatesOnDevice:
    def __init__(self, runs: int) -> None:
        self._runs = runs
        self._batches: dict[int, list[Array]] = {}  # by their first row

    def add(self, rows: range, state: list[Array]) -> None:
        self._batches[rows.start] = list(map(_on_one_device, state))

    def joined(self) -> list[Array]:
        return _end_to_end([self._batches[first] for first in sorted(self._batches)], self._runs)


class _OnHost:
    def __init__(
        self, staged: Staged, runs: int, columns: int, states: _StatesOnHost | _StatesOnDevice
    ) -> None:
        def room_for(var: Var) -> np.ndarray:
            # As in a batch, the neighbours in memory are a ring's steps, or else one step's runs.
            if staged.span is not None:
                return _in_small_pages((runs, columns, *var.shape), var.dtype)
            return np.empty((columns, runs, *var.shape), var.dtype).swapaxes(0, 1)

        self._observations = jax.tree.map(room_for, staged.observation)
        self._states = states

    def add_observation(self, rows: range, column: int, observation: Observation) -> None:
        self._fill(rows, column, observation)

    def add_observations(self, rows: range, columns: range, observations: Observation) -> None:
        self._fill(rows, slice(columns.start, columns.stop), observations)

    def _fill(self, rows: range, columns: int | slice, observed: Observation) -> None:
        for room, values in zip(jax.tree.leaves(self._observations), jax.tree.leaves(observed)):
            room[rows.start : rows.stop, columns] = values[: len(rows)]

    def add_last_state(self, rows: range, state: list[Array]) -> None:
        self._states.add(rows, state)

    def fetched(self, observation: Observation) -> Observation:
        return jax.tree.map(np.asarray, observation)

    def history(self) -> History:
        return History(self._observations, self._states.joined())


def _in_small_pages(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array. NumPy would ask for huge pages, which a virtual machine may fill slowly."""
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY))


class _OnDevice:
    def __init__(self, runs: int) -> None:
        self._runs = runs
        self._observations: dict[int, dict[int, Observation]] = {}  # by first row and column
        self._states = _StatesOnDevice(runs)

    def add_observation(self, rows: range, column: int, observation: Observation) -> None:
        self._observations.setdefault(rows.start, {})[column] = observation

    def add_observations(self, rows: range, columns: range, observations: Observation) -> None:
        self.add_observation(rows, columns.start, observations)

    def add_last_state(self, rows: range, state: list[Array]) -> None:
        self._states.add(rows, state)

    def fetched(self, observation: Observation) -> Observation:
        return jax.tree.map(_on_one_device, observation)

    def history(self) -> History:
        return History(_tabulated(self._observations, self._runs), self._states.joined())


def _on_one_device(array: Array) -> Array:
    """Copy each device's runs to the first, where all that follows needs no collective.

    A collective among GPUs needs the coordinator of `jax.distributed`, which a batch has left by
    then. And `jax.device_put` of the whole array would go by way of the host.
    """
    if not isinstance(array, jax.Array) or len(array.devices()) == 1:
        return array
    shards = [shard for shard in array.addressable_shards if shard.replica_id == 0]
    shards.sort(key=lambda shard: shard.index[0].start or 0)
    gathered = jnp.concatenate(jax.device_put([shard.data for shard in shards], devices()[0]))
    assert gathered.shape == array.shape, "Only the runs are shared out."
    return gathered


@functools.partial(jax.jit, static_argnames="runs")
def _tabulated(observations: dict[int, dict[int, Observation]], runs: int) -> Observation:
    """Observations by their first row and their first column, as one over (runs, columns)."""

    def with_columns(observation: Observation) -> Observation:
        is_single = observation.failed.ndim == 1
        return jax.tree.map(lambda leaf: leaf[:, None], observation) if is_single else observation

    def side_by_side(*columns: jax.Array) -> jax.Array:
        return jnp.concatenate(columns, axis=1)

    def batch(first: int) -> Observation:
        columns = [with_columns(each) for _, each in sorted(observations[first].items())]
        return jax.tree.map(side_by_side, *columns)

    return _end_to_end([batch(first) for first in sorted(observations)], runs)


@functools.partial(jax.jit, static_argnames="runs")
def _end_to_end(batches: list[PyTree], runs: int) -> PyTree:
    """The batches as one, without the padding of the last."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[:runs], *batches)
