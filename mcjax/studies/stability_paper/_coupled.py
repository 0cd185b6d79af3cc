"""A run on a data set S, coupled along one index path with runs on neighbouring data sets."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax import methods
from mcjax._util.bits import bits64, scale_bits
from mcjax._util.jax_helpers import PyTree, any_non_finite, as_data, as_float, inner
from mcjax.chains import FiniteChain
from mcjax.core import Method, Oracle, Process
from mcjax.problems import Learning


class Draws(NamedTuple):
    examples: jax.Array  # the key that stands for S and for its replacements
    path: jax.Array  # the key of the index path
    indices: jax.Array  # the example that each twin has replaced


class Twins(NamedTuple):
    own: PyTree  # the method's state on S
    twins: PyTree  # its states on the neighbours of S, along the first axis
    visits: jax.Array  # to each twin's index
    z: PyTree


class Coupled(Process):
    """Runs a method on S and on its twins: copies of S in which one example is redrawn.

    All of them share the path and the method's own noise. What it observes is an unbiased estimate
    of the mean over all n twins at step `steps`, and only there. The numbers of examples and of
    steps are data of its program, so that a sweep over them is compiled once.

    Attributes:
        twins: How many twins each run draws; None for one at every index.
    """

    task: Learning
    chain: FiniteChain
    method: Method
    steps: int
    twins: int | None

    divergence_lasts: ClassVar[bool] = True

    @property
    def _following_visits(self) -> int:
        """How many twins take as their index the chain's state at a random step.

        The others' indices are uniform, and a slow chain seldom visits them. Any method but `sgd`
        and `sgda` needs some, since it may ask for the field at a state that the path never visits.
        """
        if self.twins is None or self.task.is_pairwise:
            return 0
        sees_only_the_path = type(self.method) in (methods.SGD, methods.SGDA)
        return self.twins if sees_only_the_path else self.twins // 2

    def _weights(self, visits: jax.Array) -> jax.Array | int:
        """1/n over the probability of each twin's index, given the path."""
        if self._following_visits == 0:
            return 1
        mean_visits = as_data(self.steps / self.chain.n)
        if self._following_visits == self.twins:
            return mean_visits / jnp.maximum(visits, 1).astype(float)
        share = self._following_visits / len(visits)
        return 1 / (share * visits.astype(float) / mean_visits + 1 - share)

    def data(self, key: jax.Array) -> Draws:
        examples, path, choice = jax.random.split(key, 3)
        if self.twins is None:
            return Draws(examples, path, jnp.arange(self.chain.n, dtype=jnp.int32))
        bits = bits64(choice, jnp.arange(self.twins))
        indices = scale_bits(*bits, as_data(self.chain.n))
        if count := self._following_visits:
            visited = self._states_at(path, scale_bits(*bits, as_data(self.steps)))
            indices = jnp.where(jnp.arange(self.twins) < count, visited, indices)
        return Draws(examples, path, indices)

    def init(self, key: jax.Array, *data: Draws) -> Twins:
        (draws,) = data
        z = self._first_sample(draws.path)
        oracles = _Oracles(self.task, self.chain, draws.examples, z)

        def start(replaced: jax.Array | None) -> PyTree:
            oracle = oracles.replacing(replaced)
            return methods.first_state(self.method, as_float(self.task.x0), oracle, key)

        visits = jnp.zeros(len(draws.indices), jnp.int32)
        return Twins(start(None), jax.vmap(start)(draws.indices), visits, z)

    def step(self, key: jax.Array, k: jax.Array, state: Twins, *data: Draws) -> Twins:
        (draws,) = data
        oracles = _Oracles(self.task, self.chain, draws.examples, state.z)

        def move(method_state: PyTree, replaced: jax.Array | None) -> PyTree:
            return self.method.step(key, k, method_state, oracles.replacing(replaced))

        is_visited = draws.indices == jax.tree.leaves(state.z)[0]
        return Twins(
            own=move(state.own, None),
            twins=jax.vmap(move)(state.twins, draws.indices),
            visits=state.visits + is_visited.astype(jnp.int32),
            z=self._next_sample(draws.path, k, state.z),
        )

    def observe(self, state: Twins, *data: Draws) -> dict[str, jax.Array]:
        (draws,) = data
        task = self.task
        x = self.method.output(state.own)
        twins = jax.vmap(self.method.output)(state.twins)
        weights = self._weights(state.visits)

        def distance(twin: PyTree) -> jax.Array:
            """For two players, the sum of two norms."""
            change = jax.tree.map(jnp.subtract, x, twin)
            players = change if task.saddle else [change]
            first, *others = (jnp.sqrt(inner(player, player)) for player in players)
            return sum(others, first)

        def loss_on_unseen(twin: PyTree, index: jax.Array) -> jax.Array:
            """How much worse each of the two does on the example that only the other has seen."""
            old = task.examples(draws.examples, index)
            new = task.examples(draws.examples, index, redrawn=True)
            on_old = task.loss(twin, old) - task.loss(x, old)
            return (on_old + task.loss(x, new) - task.loss(twin, new)) / 2

        values = {"stability": jnp.mean(weights * jax.vmap(distance)(twins))}
        if not task.is_pairwise:
            gaps = jax.vmap(loss_on_unseen)(twins, draws.indices)
            values["coupled_gap"] = jnp.mean(weights * gaps)
        return values | self._risks(x, draws.examples)

    def diverged(self, state: Twins) -> jax.Array:
        def points(method_state: PyTree) -> PyTree:
            return self.method.iterate(method_state), self.method.output(method_state)

        return any_non_finite((points(state.own), jax.vmap(points)(state.twins)))

    def _risks(self, x: PyTree, data_set: jax.Array) -> dict[str, jax.Array]:
        task = self.task
        sample = task.whole(data_set, self.chain.n)
        risks = {"risk": task.risk(x), "empirical_risk": task.weighted_risk(x, *sample)}
        if task.sections is not None:
            risks["w_side"], risks["v_side"] = task.sides(x, task.population)
            risks["empirical_w_side"], risks["empirical_v_side"] = task.sides(x, *sample)
        if task.x_star is not None:
            risks["least_risk"] = task.risk(as_float(task.x_star))
            risks["optimum_empirical_risk"] = task.weighted_risk(as_float(task.x_star), *sample)
        return risks

    def _states_at(self, path: jax.Array, times: jax.Array) -> jax.Array:
        """Read the path ahead, since a twin differs from the first visit to its index on."""

        def read(k: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            z, found = carry
            return self._next_sample(path, k, z), jnp.where(
                times == k.astype(times.dtype), z, found
            )

        steps = as_data(self.steps)
        _, found = jax.lax.fori_loop(0, steps, read, (self._first_sample(path), times))
        return found

    def _first_sample(self, path: jax.Array) -> PyTree:
        return self.task.sampler(self.chain).init(jax.random.fold_in(path, 0))

    def _next_sample(self, path: jax.Array, k: jax.Array, z: PyTree) -> PyTree:
        return self.task.sampler(self.chain).step(jax.random.fold_in(path, k + 1), z)


class _Example(NamedTuple):
    place: ArrayLike  # its index in S
    row: jax.Array  # in S
    redrawn: jax.Array  # in the twin that replaces this index


class _Oracles:
    """The oracles of S and of its twins at one sample, whose rows are hashed once for all."""

    def __init__(self, task: Learning, chain: FiniteChain, data_set: jax.Array, z: PyTree) -> None:
        self._task = task
        self._sampler = task.sampler(chain)
        self._data_set = data_set
        self._z = z
        self._present = self._examples(z)

    def replacing(self, replaced: jax.Array | None) -> Oracle:
        """The oracle of the twin with this example redrawn, or of S itself."""

        def rows(z: PyTree) -> list[jax.Array]:
            examples = self._present if z is self._z else self._examples(z)
            if replaced is None:
                return [example.row for example in examples]
            return [
                jnp.where(jnp.asarray(place, replaced.dtype) == replaced, redrawn, row)
                for place, row, redrawn in examples
            ]

        return Oracle(
            self._z,
            chain=self._sampler,
            field=lambda x, z: self._task.field(x, *rows(z)),
            loss=lambda x, z: self._task.loss(x, *rows(z)),
            is_saddle=self._task.saddle,
        )

    def _examples(self, z: PyTree) -> list[_Example]:
        return [
            _Example(
                index,
                row=self._task.examples(self._data_set, index),
                redrawn=self._task.examples(self._data_set, index, redrawn=True),
            )
            for index in jax.tree.leaves(z)
        ]
