"""The largest value that each quantity can take on an instance: its trivial bound.

It is the most that any rule could bring about which knows from the start the examples that its
chain will visit, stays in the domain, and moves no faster than G times the step size. For the
stability there is a formula. The rest are found by gradient ascent, so a missed peak errs towards
"vacuous". Where data sets are random, the value is a mean over 8 to 64 of them.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.jax_helpers import PyTree, as_float, inner, on_host
from mcjax.chains import FiniteChain
from mcjax.problems import Learning, Section
from mcjax.studies.stability_paper._ascent import Region, highest
from mcjax.studies.stability_paper._sweep import Point

_MOST_ROWS = 2**14  # a larger population is thinned at random
_MOST_PAIRED_ROWS = 64
_WORK = 2**18  # the data sets times the numbers that one risk reads
_PATHS = 64  # on which the visited examples are counted
_BLOCK = 1024  # of steps that are walked at once

# Each of these can get as large as another quantity, and needs no search of its own.
_AS_LARGE_AS = {
    "absolute_generalization_gap": "generalization_gap",
    "optimization_tail": "optimization_error",
    "strong_gap_tail": "strong_empirical_gap",
    "weak_risk": "strong_gap",
}


class _DataSets(NamedTuple):
    rows: np.ndarray  # the population, unless the data set is fixed
    shares: np.ndarray  # (data sets, rows)
    correction: float = 1.0  # that makes the empirical risk of a pairwise loss unbiased


class LargestValues:
    """Finds the trivial bounds at a study's points, which share searches and compilations.

    Args:
        seed: The seed of the data set, if all runs share one.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self._compiled = functools.cache(_compiled_search)
        self._found: dict[Hashable, np.ndarray] = {}

    def at(self, point: Point, quantities: set[str]) -> dict[str, float]:
        if not quantities:
            return {}
        seen = visited_states(point.chain, point.steps) if self._seed is None else point.chain.n
        found = {"stability": _largest_stability(point, seen)} if "stability" in quantities else {}
        searches = {name: _AS_LARGE_AS.get(name, name) for name in quantities - {"stability"}}
        if not searches:
            return found
        names = tuple(sorted(set(searches.values())))
        values = dict(zip(names, self._searched(point, names, round(seen)).tolist()))
        return found | {name: values[search] for name, search in searches.items()}

    def _searched(self, point: Point, names: tuple[str, ...], seen: int) -> np.ndarray:
        task = point.task
        reaches = tuple(_reach(point, name) for name in names)
        setting = task, point.chain.n, seen, names, reaches
        if setting in self._found:
            return self._found[setting]
        if self._seed is None:
            data = _drawn(task, point.chain.n, seen)
        else:
            data = _fixed(task, point.members(self._seed))
        with on_host():
            if _is_differentiable(task):
                values = np.asarray(self._compiled(task, names)(np.array(reaches), data))
            else:
                values = np.full(len(names), _lipschitz_bound(point))
        self._found[setting] = values
        return values


def visited_states(chain: FiniteChain, steps: int) -> float:
    """The mean number of distinct states in a path of this length, estimated from a few."""
    is_visited = np.zeros((_PATHS, chain.n), bool)
    with on_host():
        first_key, key = jax.random.split(jax.random.key(0, impl="threefry2x32"))
        states = _start_paths(chain, jax.random.split(first_key, _PATHS))
        for done in range(0, steps, _BLOCK):
            keys = jax.random.split(jax.random.fold_in(key, done), (_BLOCK, _PATHS))
            states, block = _walk_paths(chain, keys, states)
            is_visited[np.arange(_PATHS), np.asarray(block)[: steps - done]] = True
            if is_visited.all():
                break
    return float(is_visited.sum() / _PATHS)


@jax.jit  # the chain is an argument, so that all points and studies with its shape share the code
def _start_paths(chain: FiniteChain, keys: jax.Array) -> jax.Array:
    return jax.vmap(chain.init)(keys)


@jax.jit
def _walk_paths(chain: FiniteChain, keys: jax.Array, states: jax.Array) -> tuple[jax.Array, ...]:
    def step(states: jax.Array, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(chain.step)(keys, states), states

    return jax.lax.scan(step, states, keys)


def _reach(point: Point, quantity: str) -> float:
    """How far from its start each player can be, where the quantity is taken."""
    constants = point.task.constants
    assert constants is not None
    travelled = np.cumsum(point.step_sizes)
    if quantity == "least_squared_gradient":  # it is at most that after the first step
        steps = travelled[0]
    elif quantity == "mean_squared_gradient":
        steps = travelled[-1]
    else:
        steps = np.average(travelled, weights=point.step_sizes)
    return min(constants.G * steps, _diameter(point.task))


def _diameter(task: Learning) -> float:
    assert task.constants is not None
    return math.inf if task.constants.diameter is None else task.constants.diameter


def _largest_stability(point: Point, seen: float) -> float:
    """The stability of a rule that crosses the region when an example that it sees changes sides.

    The two sides are halves of the population, as equal as its distinct rows allow.
    """
    task = point.task
    players = 2 if task.saddle else 1
    across = min(2 * players * _reach(point, "stability"), _diameter(task))
    if_changed = across * seen / point.chain.n
    if task.has_fixed_rows:
        return if_changed
    _, counts = np.unique(task.population, axis=0, return_counts=True)
    splits = np.cumsum(np.sort(counts)) / counts.sum()
    return if_changed * float(np.max(2 * splits * (1 - splits)))


def _is_differentiable(task: Learning) -> bool:
    """A task with its own `grad` may have a loss that JAX cannot differentiate."""
    if task.grad is None:
        return True
    try:
        jax.eval_shape(jax.grad(task.risk), as_float(task.x0))
    except (ValueError, NotImplementedError):
        return False
    return True


def _lipschitz_bound(point: Point) -> float:
    """An upper bound on any difference of risks."""
    assert point.task.constants is not None
    return point.task.constants.G * _diameter(point.task)


def _fixed(task: Learning, members: np.ndarray) -> _DataSets:
    distinct, counts = np.unique(members, return_counts=True)
    return _DataSets(task.population[distinct], counts[None] / len(members))


def _drawn(task: Learning, n: int, seen: int) -> _DataSets:
    """Data sets of n examples, of which those that are not seen stand at their mean.

    Together they hold each row equally often, so that their mean has no error.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(task.population)
    rows = rows[: _MOST_PAIRED_ROWS if task.is_pairwise else _MOST_ROWS]
    terms = len(rows) ** 2 if task.is_pairwise else len(rows)
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(task.x0))
    count = int(np.clip(_WORK // (terms * size), 8, 64))
    left = np.bincount(np.arange(count * seen % len(rows)), minlength=len(rows))
    left += count * seen // len(rows)
    counts = []
    for _ in range(count):
        counts.append(rng.multivariate_hypergeometric(left, seen))
        left -= counts[-1]
    shares = (np.array(counts) + (n - seen) / len(rows)) / n
    correction = n**2 / max(n**2 - seen, 1) if task.is_pairwise else 1.0
    return _DataSets(rows, shares, correction)


def _compiled_search(task: Learning, names: tuple[str, ...]) -> Callable[..., jax.Array]:
    return jax.jit(functools.partial(_search, task, names))


def _search(
    task: Learning, names: tuple[str, ...], reaches: jax.Array, data: _DataSets
) -> jax.Array:
    """One loop climbs each quantity in turn, so that it is compiled once."""
    quantities = _saddle_quantities if task.saddle else _quantities

    def search(place: jax.Array) -> jax.Array:
        def values_of(outputs: PyTree) -> jax.Array:
            values = quantities(task, data, outputs)
            return jnp.stack([values[name] for name in names])[place]

        return highest(values_of, Region(task, reaches[place]), len(data.shares))

    return jax.lax.map(search, jnp.arange(len(names)))


def _quantities(task: Learning, data: _DataSets, outputs: PyTree) -> dict[str, jax.Array]:
    """Each quantity for each data set, given the output on it."""

    def on_one(x: PyTree, shares: jax.Array) -> dict[str, jax.Array]:
        def risks(x: PyTree) -> jax.Array:
            return jnp.stack([task.risk(x, data.rows), task.weighted_risk(x, data.rows, shares)])

        # The start's own generalization gap has mean 0, and is left out as noise.
        risk, empirical_risk = risks(x) - risks(as_float(task.x0))
        values = {"generalization_gap": risk - data.correction * empirical_risk}
        if task.x_star is not None:
            above_optimum = risks(x) - risks(as_float(task.x_star))
            values["excess_risk"], values["optimization_error"] = above_optimum
        if task.constants is not None and not task.constants.convex:
            gradient = jax.grad(task.weighted_risk)(x, data.rows, shares)
            # A declared G may hold only where the runs go.
            squared = jnp.minimum(inner(gradient, gradient), task.constants.G**2)
            values["least_squared_gradient"] = values["mean_squared_gradient"] = squared
        return values

    return jax.vmap(on_one)(outputs, jnp.asarray(data.shares))


def _saddle_quantities(task: Learning, data: _DataSets, outputs: PyTree) -> dict[str, jax.Array]:
    """Each quantity of a saddle problem. A weak quantity is one number for all data sets."""
    assert task.sections is not None
    sections = task.sections

    def risk(w: jax.Array, v: jax.Array, shares: jax.Array) -> jax.Array:
        return task.weighted_risk((w, v), data.rows, shares)

    def against_best_replies(shares: jax.Array) -> jax.Array:
        """The primal risk and the duality gap of each output, and the weak gap of them all."""
        # The slope of a maximum is that at the maximiser, so the replies need no derivative.
        fixed = jax.lax.stop_gradient(outputs)
        sides = jax.vmap(task.sides, (0, None, 0))(fixed, data.rows, shares)

        def replies(section: Section, side: jax.Array) -> jax.Array:
            """The best to each output, and the best to their mean."""
            best = section.minimiser(jnp.concatenate([side, side.mean(axis=0, keepdims=True)]))
            return jnp.stack([best[:-1], jnp.broadcast_to(best[-1], best[:-1].shape)])

        w, v = outputs
        best_w, best_v = map(replies, sections, sides)
        primal = jax.vmap(lambda v: jax.vmap(risk)(w, v, shares))(best_v)
        dual = jax.vmap(lambda w: jax.vmap(risk)(w, v, shares))(best_w)
        strong, weak = primal - dual
        return jnp.stack([primal[0], strong, jnp.full_like(weak, weak.mean())])

    equal_shares = jnp.full_like(data.shares, 1 / len(data.rows))
    both = jax.vmap(against_best_replies)(jnp.stack([equal_shares, data.shares]))
    (primal, strong, weak), (empirical_primal, empirical_strong, empirical_weak) = both
    values = {
        "strong_gap": strong,
        "strong_empirical_gap": empirical_strong,
        "weak_empirical_risk": empirical_weak,
        "weak_generalization_gap": weak - empirical_weak,
        "primal_generalization_gap": primal - empirical_primal,
    }
    if task.x_star is not None:
        values["excess_primal_risk"] = primal - task.risk(as_float(task.x_star), data.rows)
    return values
