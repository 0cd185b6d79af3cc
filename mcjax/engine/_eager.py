"""A call outside `jit`: batches of runs on threads or devices."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Sharding

from mcjax import backends
from mcjax.backends import Array, Executable
from mcjax.engine import _recording, _rings
from mcjax.engine._collecting import Pool, collector
from mcjax.engine._recorders import MeanAtEveryStep
from mcjax.engine._runs import Checkpoint, History, Observation, Runs
from mcjax.engine._simulation import Simulation
from mcjax.engine._workers import Workers, in_background

_WAITING_BYTES = 2**28


def run(
    simulation: Simulation,
    executable: Executable,
    numbers: range,
    edges: Sequence[int],
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> History:
    """Take the numbered runs from the step edges[0] on, and observe them at each later edge."""
    stepper = simulation.stepper(executable)
    workers = Workers(executable.workers, len(numbers) * (edges[-1] - edges[0]), progress)
    collected = collector(simulation.staged, len(numbers), len(edges) - 1)
    recorders = simulation.recorders
    pools = {
        name: Pool(recorder, edges[0], edges[-1])
        for name, recorder in recorders.items()
        if isinstance(recorder, MeanAtEveryStep)
    }
    turns = _rings.turns(range(len(edges) - 1), simulation.staged.span or 1)
    columns_until = {edges[columns.stop]: columns for columns in turns}
    stops = sorted({*columns_until}.union(*(pool.stops for pool in pools.values())))

    def collect_one(rows: range, column: int, observation: Observation) -> None:
        observation = collected.fetched(observation)
        for name, accumulators in observation.accumulators.items():
            recorders[name].check(accumulators[:, None], edges[column : column + 2])
        collected.add_observation(rows, column, observation)

    def collect_turn(rows: range, columns: range, rings: Observation) -> None:
        observations = _recording.read(collected.fetched(rings), columns)
        for name, accumulators in observations.accumulators.items():
            recorders[name].check(accumulators, edges[columns.start : columns.stop + 1])
        collected.add_observations(rows, columns, observations)

    def run_batch(first: int) -> None:
        rows = range(first, min(first + executable.width, len(numbers)))
        padded = np.minimum(first + np.arange(executable.width), rows[-1])
        runs = stepper.start((numbers.start + padded).astype(np.uint32))
        if checkpoint is not None:
            runs = jax.tree.map(lambda array: array[padded], checkpoint).restored(runs, edges[0])
        runs = _sharded_like_their_streams(runs)
        empty = {name: each for name, each in runs.carry.accumulators.items() if name not in pools}
        with in_background(_most_waiting(simulation, executable)) as queue:
            for stop in stops:
                for end in workers.stretches(int(runs.k), stop, len(rows)):
                    runs = stepper.advance(runs, end)
                for name, pool in pools.items():
                    pool.add(rows, stop, runs.carry.accumulators[name])
                if (columns := columns_until.get(stop)) is None:
                    continue
                if runs.carry.rings is None:
                    queue(functools.partial(collect_one, rows, columns[0], stepper.observe(runs)))
                    runs = runs.with_accumulators(empty)
                else:
                    queue(functools.partial(collect_turn, rows, columns, runs.carry.rings))
            collected.add_last_state(rows, runs.carry.state)

    workers.run(run_batch, range(0, len(numbers), executable.width))
    moments = {name: pool.moments() for name, pool in pools.items()}
    return collected.history()._replace(moments=moments)


def _most_waiting(simulation: Simulation, executable: Executable) -> int:
    """How many observations may wait on an accelerator for the host, while the steps go on."""
    if backends.on_cpu():
        return 0
    one_run = simulation.bytes_per_run(simulation.staged.span or 1) - simulation.bytes_per_run(0)
    return max(_WAITING_BYTES // (executable.width * one_run), 1)


def _sharded_like_their_streams(runs: Runs) -> Runs:
    """Share out what XLA has put whole on every device: a common x0, or a checkpoint's rows.

    A back end's `jax.device_put` would do it by way of the host.
    """
    streams = runs.streams
    if not isinstance(streams, jax.Array) or len(streams.devices()) == 1:
        return runs

    def sharded(array: Array) -> Array:
        is_on_their_devices = isinstance(array, jax.Array) and array.devices() == streams.devices()
        return _resharded(array, streams.sharding) if is_on_their_devices else array

    data, carry = jax.tree.map(sharded, (runs.data, runs.carry))
    return runs._replace(data=data, carry=carry)


@functools.partial(jax.jit, static_argnames="sharding")
def _resharded(array: Array, sharding: Sharding) -> jax.Array:
    return jax.lax.with_sharding_constraint(array, sharding)
