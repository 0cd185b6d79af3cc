"""Taking a batch of weighted ensembles from the start to the horizon."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax import backends
from mcjax._util import prng
from mcjax._util.jax_helpers import PyTree
from mcjax.backends import Array, Arrays, Functions, Step
from mcjax.engine._runs import Layout, Runs, Stepper
from mcjax.engine._workers import Workers
from mcjax.engine.splitting._levels import Levels
from mcjax.engine.splitting._routes import ROUTES, Sight, Witness
from mcjax.engine.splitting._saving import Saving
from mcjax.engine.splitting._scores import Scorer
from mcjax.engine.splitting._stretch import Rules, Tally, between_stretches

LEAST_SIZE = 2**10  # the runs of an ensemble
MOST_SIZE = 2**14
MOST_ENSEMBLES = prng.MOST_RUNS // MOST_SIZE
_STRETCHES_PER_CALL = 32  # on an accelerator


class Design(NamedTuple):
    """Any design gives an unbiased estimate. A good one gives a small variance.

    Attributes:
        size: The runs of an ensemble.
        edges: The steps at which the stretches end. Without any, the runs choose them.
        levels: The values of c at which passages are counted.
        rarest: The level whose crossings are shown as routes.
        pace: As in `Rules`.
    """

    size: int
    edges: np.ndarray
    levels: Levels
    rarest: float
    pace: float = 1.0


@dataclass(frozen=True)
class Setup:
    """What all ensembles of one deep tail share.

    Attributes:
        traced: The back end's functions for use under `jit`.
        structure: That of a `Particle`.
        coordinates: How many of them a route shows.
        runs: How many a batch should have.
        floor: As in `Rules`.
    """

    stepper: Stepper
    traced: Functions
    structure: PyTree
    scorer: Scorer | None
    coordinates: int
    origin: np.ndarray
    after: int
    horizon: int
    floor: float
    runs: int

    def batches(self, numbers: range, size: int) -> list[range]:
        count = self.ensembles_in_a_batch(size)
        return [numbers[first : first + count] for first in range(0, len(numbers), count)]

    def ensembles_in_a_batch(self, size: int) -> int:
        return max(self.runs // size, 1)


class Counts(NamedTuple):
    """What some ensembles found.

    Attributes:
        totals: Over (ensembles, levels, 2), the weights that passed and the sum of their squares.
        edges: The ends of their stretches.
        routes: The tables of a `Witness`.
    """

    totals: np.ndarray
    edges: np.ndarray
    routes: np.ndarray


class _Batch(NamedTuple):
    runs: Runs
    tally: Tally


def run(
    setup: Setup, design: Design, numbers: range, routes: int, workers: Workers, saving: Saving
) -> Counts:
    """Run one batch of ensembles, and keep a route from each of the first so many."""
    name = f"ensembles {numbers.start} to {numbers.stop} of {design.size} runs at {design.pace}"
    if finished := saving.outcome(name):
        return Counts(*finished)
    # Spare ones repeat the last, since each other shape would be compiled again.
    padded = np.minimum(
        numbers.start + np.arange(setup.ensembles_in_a_batch(design.size)), numbers[-1]
    )
    streams = (MOST_SIZE * padded[:, None] + np.arange(design.size)).astype(np.uint32)
    rules = _rules(setup, design, streams[:, 0])
    tally = Tally.empty(setup.origin, streams)
    batch = _Batch(setup.stepper.start(streams.ravel())._replace(k=tally.stop), tally)
    witness = Witness(min(routes, ROUTES), setup.coordinates, [*setup.origin, numbers.start])
    edges: list[int] = []
    if saved := saving.begin(name, (batch, witness.tables, witness.seen)):
        batch, witness.tables, witness.seen = saved
        edges = saving.arrays(f"edges of {name}")[0].tolist()

    go_on = _on_the_cpu if backends.on_cpu() else _on_an_accelerator
    runs = len(numbers) * design.size
    while not edges or edges[-1] < setup.horizon:
        following = design.edges[len(edges) : len(edges) + _STRETCHES_PER_CALL]
        batch, ends, sights = go_on(setup, batch, following, rules, workers, runs)
        edges += ends
        for each in itertools.islice(sights, len(ends) if routes else 0):
            witness.watch(each)
        if saving.is_due(name):
            saving.save(name, (batch, witness.tables, witness.seen), edges=np.array(edges))

    entries = np.asarray(batch.tally.entries, np.float64)[: len(numbers)]
    counts = Counts(totals(entries), np.array(edges[1:]), witness.tables)
    saving.finish(name, counts)
    return counts


def totals(entries: np.ndarray) -> np.ndarray:
    """For each level, all that is entered above it. Summing from the top keeps the small ones."""
    return np.maximum(np.cumsum(entries[:, :0:-1], axis=1)[:, ::-1], 0)


def _rules(setup: Setup, design: Design, streams: np.ndarray) -> Rules:
    rarest = np.int32(np.searchsorted(design.levels.values(), design.rarest))
    numbers = map(np.array, (setup.floor, setup.after, setup.horizon, design.pace, rarest))
    return jax.device_put(Rules(setup.origin, streams, design.levels, *numbers))


def _resampled(
    structure: PyTree, scorer: Scorer | None, batch: _Batch, following: Step, rules: Rules
) -> tuple[_Batch, Sight]:
    runs, tally = batch
    particles = structure.unflatten(runs.carry.state)
    scores = [] if scorer is None else [scorer(runs.k, particles.state)]
    particles, data, tally, seen = between_stretches(
        particles, runs.data, scores, tally, following, rules
    )
    carry = runs.carry._replace(state=jax.tree.leaves(particles))
    return _Batch(runs._replace(data=data, carry=carry), tally), seen


def _on_the_cpu(
    setup: Setup, batch: _Batch, following: np.ndarray, rules: Rules, workers: Workers, runs: int
) -> tuple[_Batch, list[int], Iterable[Sight]]:
    """One stretch. Its kernel is called from Python in any case, and nothing has to be moved."""
    moved = batch.runs
    for end in workers.stretches(int(moved.k), int(batch.tally.stop), runs):
        moved = setup.stepper.advance(moved, end)
    batch = _Batch(moved._replace(k=np.array(moved.k, batch.tally.stop.dtype)), batch.tally)
    stop = int(following[0]) if len(following) else 0
    batch, seen = _resampled(setup.structure, setup.scorer, batch, stop, rules)
    return batch, [int(moved.k)], [seen]


def _on_an_accelerator(
    setup: Setup, batch: _Batch, following: np.ndarray, rules: Rules, workers: Workers, runs: int
) -> tuple[_Batch, list[int], Iterable[Sight]]:
    """Many stretches in one compiled loop. Those beyond the horizon are empty."""
    stepper = setup.stepper
    stops = np.pad(following, (0, _STRETCHES_PER_CALL - len(following))).astype(
        batch.tally.stop.dtype
    )
    loop = _compiled_loop(setup.traced, stepper.layout, setup.structure, setup.scorer)
    start = int(batch.runs.k)
    batch, stacked = loop(stepper.shared, batch, stops, rules)
    steps = np.asarray(stacked.step)
    workers.count((int(steps[-1]) - start) * runs)
    return batch, steps[: np.searchsorted(steps, setup.horizon) + 1].tolist(), _each(stacked)


def _each(stacked: Sight) -> Iterator[Sight]:
    """They come to the host only if they are asked for."""
    stacked = jax.device_get(stacked)
    for place in range(len(stacked.step)):
        yield jax.tree.map(operator.itemgetter(place), stacked)


@functools.lru_cache(16)
def _compiled_loop(
    functions: Functions, layout: Layout, structure: PyTree, scorer: Scorer | None
) -> Callable[[Arrays, _Batch, Array, Rules], tuple[_Batch, Sight]]:
    def loop(shared: Arrays, batch: _Batch, stops: Array, rules: Rules) -> tuple[_Batch, Sight]:
        stepper = Stepper(functions, layout, shared)

        def stretch(batch: _Batch, following: jax.Array) -> tuple[_Batch, Sight]:
            batch = batch._replace(runs=stepper.advance(batch.runs, batch.tally.stop))
            return _resampled(structure, scorer, batch, following, rules)

        return lax.scan(stretch, batch, jnp.asarray(stops))

    return jax.jit(loop)
