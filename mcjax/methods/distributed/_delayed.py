"""Fields that reach a method some steps after they were computed."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from numpy.typing import ArrayLike

from mcjax._util import checks, prng
from mcjax._util.bits import bits64
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, look_up
from mcjax.chains import Distribution
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._sgd import SGD
from mcjax.methods._starting import check_method
from mcjax.methods._wrapper import Wrapper

_LONGEST = 2**20


class DelayedState(NamedTuple):
    """Step k fills the row k % (limit + 1) of the samples and of the fields."""

    inner: PyTree
    samples: PyTree
    fields: list[PyTree]  # at the iterate, and then at each other point that a step asks for


class Delayed(Wrapper):
    """The method that `delayed` makes."""

    limit: int = eqx.field(static=True)
    distribution: Distribution | None  # None if the delay is always `limit`

    def init(self, x0: PyTree, oracle: Oracle) -> DelayedState:
        inner = self.method.init(x0, oracle)
        others = []

        def note(place: int, field: PyTree) -> PyTree:
            others.append(place)
            return field

        def probe(inner: PyTree) -> None:
            late = self._late(inner, oracle, oracle.z, note)
            self.method.step(prng.from_seed(0), jnp.int32(0), inner, late)

        def rows(leaf: jax.Array) -> jax.Array:
            return jnp.broadcast_to(leaf, (self.limit + 1, *jnp.shape(leaf)))

        jax.eval_shape(probe, inner)
        zeros = jax.tree.map(lambda leaf: rows(jnp.zeros_like(leaf)), x0)
        return DelayedState(inner, jax.tree.map(rows, oracle.z), [zeros] * len(others))

    def step(
        self, key: jax.Array, k: jax.Array, state: DelayedState, oracle: Oracle
    ) -> DelayedState:
        delay = self.limit
        if self.distribution is not None:
            key, own_key = jax.random.split(key)
            delay = self.distribution.draw(*bits64(own_key))
        now = (k % (self.limit + 1)).astype(jnp.int32)
        then = jnp.where(now < delay, now - delay + self.limit + 1, now - delay)

        def written(rows: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(rows, new, now.astype(jnp.uint32), axis=0)

        def old(table: PyTree) -> PyTree:
            return jax.tree.map(lambda rows: look_up(rows, then), table)

        def exchange(place: int, field: PyTree) -> PyTree:
            fields[place] = jax.tree.map(written, fields[place], field)
            return old(fields[place])

        fields = list(state.fields)
        samples = jax.tree.map(written, state.samples, oracle.z)
        late = self._late(state.inner, oracle, old(samples), exchange)
        return DelayedState(self.method.step(key, k, state.inner, late), samples, fields)

    def output(self, state: DelayedState) -> PyTree:
        return self.method.output(state.inner)

    def iterate(self, state: DelayedState) -> PyTree:
        return self.method.iterate(state.inner)

    def communicated(self, state: DelayedState) -> PyTree:
        return self.method.communicated(state.inner)

    def also_recorded(self, state: DelayedState) -> dict[str, PyTree]:
        return dict(self.method.also_recorded(state.inner))

    def expected_rate(self) -> Schedule | None:
        return self.method.expected_rate() if isinstance(self.method, SGD) else None

    def _late(
        self, inner: PyTree, oracle: Oracle, z: PyTree, exchange: Callable[[int, PyTree], PyTree]
    ) -> Oracle:
        """The oracle at the old sample z. `exchange` gives the old field for each new one."""
        iterate = self.method.iterate(inner)
        at_iterate = exchange(0, oracle.field(iterate))
        trace = get_opaque_trace_state()
        others = []

        def field(x: PyTree, sample: PyTree) -> PyTree:
            if _is_same(x, iterate) and _is_same(sample, z):
                return at_iterate
            if not _is_same(sample, z) or get_opaque_trace_state() != trace:
                raise self._refusal("a field at a stored sample, or inside a loop or a branch")
            others.append(x)
            return exchange(len(others), oracle.field(x))

        def loss(x: PyTree, sample: PyTree) -> jax.Array:
            raise self._refusal("the loss")

        return oracle.replaced(z, field, loss)

    def _refusal(self, wanted: str) -> InputError:
        return InputError(
            f"This {type(self.method).__name__} asks for {wanted}, which has no delayed "
            "counterpart. Delay a method that asks only for fields at the step's own sample."
        )


def _is_same(one: PyTree, other: PyTree) -> bool:
    """Whether two trees hold the very same arrays."""
    return list(map(id, jax.tree.leaves(one))) == list(map(id, jax.tree.leaves(other)))


def delayed(method: Method, delay: int | ArrayLike) -> Delayed:
    r"""Hand a method stale fields, as a slow worker or link does. Around SGD, that is

    $$x_{k+1} = x_k - \alpha_k \, g(x_{k - \tau}, Z_{k - \tau}).$$

    The field is 0 while $k < \tau$. Under `local` or `gossip`, put it inside, as in
    `local(delayed(method, 4), every=10)`: each agent then has delays of its own.

    Args:
        method: Any method that asks for fields at the step's own sample. If it asks at several
            points, as extragradient does, each is delayed. Its `oracle.z` is the old sample.
        delay: $\tau$, at least 0. Or the probabilities of 0, 1, 2, ... up to a limit: each step
            then draws its own $\tau$, so that a field may be used twice, or never.

    Returns:
        A `Method` with the output of `method`. It keeps the last $\tau + 1$ fields.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(mcjax.chains.iid(1), x0=4, loss=lambda x, z: x**2 / 2, gap=abs)
        >>> method = mcjax.methods.delayed(mcjax.sgd(0.25), delay=1)
        >>> mcjax.simulate(problem, method, key=jax.random.key(0), runs=1, steps=4)["gap"].tolist()
        [[4.0, 3.0, 2.0, 1.25]]
    """
    method = check_method(method)
    if np.ndim(delay) == 0:
        return Delayed(method, checks.count("delay", delay, least=0, most=_LONGEST), None)
    probabilities = checks.law("delay, as a list of probabilities,", delay, np.shape(delay)[0])
    return Delayed(method, len(probabilities) - 1, Distribution(probabilities))
