"""The way that a few of the rarest runs took, traced back through their ancestors."""

import collections
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax._util.functions_of_k import at_steps
from mcjax._util.jax_helpers import PyTree, as_float
from mcjax.engine._recorders import Envelope
from mcjax.engine.splitting import _scores
from mcjax.engine.splitting._weighted import Particle

if TYPE_CHECKING:
    import xarray

ROUTES = 4  # one from each of the first ensembles
_MOST_STRETCHES = 512  # of a route, counted back from its passage
_MOST_COORDINATES = 12
_OTHER_COLUMNS = "step", "gap", "chain"  # of a route's table, before the coordinates


@dataclass(frozen=True, eq=False)
class Routes:
    """Runs that crossed c * envelope, each drawn from those that did in proportion to its weight.

    Arrays are over (routes, points). The points are the ends of a run's last stretches, up to the
    one in which it crossed. A shorter route is filled up with NaN.

    Attributes:
        c: About the `constant` for the tail's `down_to`, or the rarest level that was reached.
        steps: The step of each point.
        gap: The gap there.
        bound: c * envelope there, or NaN outside the window.
        chain: The chain's state, or its first integer. NaN if it has none.
        coordinates: The first 12 numbers of the run's state, by name. The iterate comes first.
    """

    c: float
    steps: np.ndarray
    gap: np.ndarray
    bound: np.ndarray
    chain: np.ndarray
    coordinates: dict[str, np.ndarray]

    @staticmethod
    def of(c: float, tables: np.ndarray, bound: np.ndarray, names: Sequence[str]) -> "Routes":
        steps, gap, chain, *coordinates = np.moveaxis(tables, -1, 0)
        return Routes(c, steps, gap, bound, chain, dict(zip(names, coordinates)))

    @staticmethod
    def witnessed(
        c: float, tables: np.ndarray, names: Sequence[str], envelope: Envelope, after: int
    ) -> "Routes | None":
        """Those in the tables of a `Witness`, if there are any."""
        is_there = ~np.isnan(tables[..., 0])
        if not is_there.any():
            return None
        tables = tables[is_there.any(axis=1)][:, is_there.any(axis=0)]
        steps = tables[..., 0]
        # Of a fixed length, since each other would be compiled again.
        padded = np.resize(np.fmax(steps, after + 1), ROUTES * _MOST_STRETCHES)
        heights = at_steps(envelope, padded)[: steps.size].reshape(steps.shape)
        with np.errstate(over="ignore"):  # runs that diverge cross the largest float
            return Routes.of(c, tables, np.where(steps > after, c * heights, np.nan), names)

    def added_to(self, data: "xarray.Dataset") -> "xarray.Dataset":
        """A tail's data set with the routes in it."""
        table = np.stack([self.steps, self.gap, self.chain, *self.coordinates.values()], axis=-1)
        described = {"c": self.c, "columns": json.dumps([*_OTHER_COLUMNS, *self.coordinates])}
        return data.assign(
            routes=(("route", "point", "column"), table, described),
            route_bound=(("route", "point"), self.bound),
        )

    @staticmethod
    def stored_in(data: "xarray.Dataset") -> "Routes | None":
        if "routes" not in data:
            return None
        table = data["routes"]
        names = json.loads(table.attrs["columns"])[len(_OTHER_COLUMNS) :]
        return Routes.of(float(table.attrs["c"]), table.values, data["route_bound"].values, names)


class Sight(NamedTuple):
    """The first ensembles at the end of a stretch, over (ensembles, runs).

    Attributes:
        columns: The gap, the chain's state and the coordinates.
        arrivals: The weight of each run that has just crossed.
        parents: Those of the runs of the next stretch.
    """

    step: jax.Array
    columns: list[jax.Array]
    arrivals: jax.Array
    parents: jax.Array


def sight(step: ArrayLike, grouped: Particle, arrivals: jax.Array, parents: jax.Array) -> Sight:
    def columns(particles: Particle) -> list[jax.Array]:
        labels = _scores.labels(particles.state) or [jnp.full_like(particles.gap, jnp.nan)]
        return [particles.gap, as_float(labels[0]), *_named_coordinates(particles.state).values()]

    first, arrivals, parents = jax.tree.map(
        lambda leaf: leaf[:ROUTES], (grouped, arrivals, parents)
    )
    return Sight(jnp.asarray(step), jax.vmap(columns)(first), arrivals, parents)


def coordinate_names(state: PyTree) -> list[str]:
    """Those that a route shows, from the shapes of one run's state."""
    names: list[str] = []
    one_run = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((1, *leaf.shape), leaf.dtype), state)
    jax.eval_shape(lambda states: names.extend(_named_coordinates(states)), one_run)
    return names


def _named_coordinates(states: PyTree) -> dict[str, jax.Array]:
    named = {}
    for name, rows in _scores.coordinates(states).items():
        for place in range(min(len(rows), _MOST_COORDINATES - len(named))):
            named[name if len(rows) == 1 else f"{name}[{place}]"] = as_float(jnp.real(rows[place]))
    return named


class Witness:
    """Watches a batch's first ensembles, and keeps one route from each.

    Attributes:
        tables: Over (ensembles, points, columns).
        seen: The weight of each ensemble's arrivals so far.
    """

    def __init__(self, ensembles: int, coordinates: int, seed: Sequence[int]) -> None:
        columns = len(_OTHER_COLUMNS) + coordinates
        self.tables = np.full((ensembles, _MOST_STRETCHES, columns), np.nan)
        self.seen = np.zeros(ensembles)
        self._sights: collections.deque[Sight] = collections.deque(maxlen=_MOST_STRETCHES)
        self._random = np.random.default_rng(seed)

    def watch(self, latest: Sight) -> None:
        latest = jax.tree.map(np.asarray, latest)
        self._sights.append(latest)
        arrivals = np.asarray(latest.arrivals[: len(self.seen)], np.float64)
        arrived = arrivals.sum(axis=1)
        self.seen += arrived
        for own in np.flatnonzero(self._random.random(len(arrived)) * self.seen < arrived):
            run = self._random.choice(arrivals.shape[1], p=arrivals[own] / arrived[own])
            rows = self._lineage(int(own), int(run))
            self.tables[own] = np.nan
            self.tables[own, : len(rows)] = rows

    def _lineage(self, ensemble: int, run: int) -> list[list[float]]:
        rows = []
        for earlier in reversed(self._sights):
            run = int(earlier.parents[ensemble, run]) if rows else run
            rows.append([earlier.step, *(column[ensemble, run] for column in earlier.columns)])
        return rows[::-1]
