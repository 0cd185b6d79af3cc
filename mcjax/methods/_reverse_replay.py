"""SGD with reverse experience replay."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mcjax._util import checks, prng
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._compensated import CompensatedSum, against
from mcjax.methods._schedules import as_schedule, size_at


class ReplayState(NamedTuple):
    x: CompensatedSum
    samples: PyTree


class ReverseReplay(Method):
    """The method that `reverse_replay` makes.

    Each new sample takes the slot of the one that is replayed. So one array serves two buffers, and
    is filled forwards and backwards in turn.
    """

    schedule: Schedule
    buffer: int
    skip: int

    def init(self, x0: PyTree, oracle: Oracle) -> ReplayState:
        def slots(leaf: jax.Array) -> jax.Array:
            return jnp.broadcast_to(leaf, (self.buffer, *jnp.shape(leaf)))

        return ReplayState(CompensatedSum.of(x0), jax.tree.map(slots, oracle.z))

    def step(self, key: jax.Array, k: jax.Array, state: ReplayState, oracle: Oracle) -> ReplayState:
        period = self.skip + self.buffer
        filled = k // period
        place = k % period - self.skip
        slot = jnp.where(filled % 2 == 0, place, self.buffer - 1 - place)

        def replay() -> CompensatedSum:
            z = jax.tree.map(lambda slots: slots[slot], state.samples)
            size = size_at(self.schedule, (filled - 1) * self.buffer + place)
            return against(state.x, oracle.field(state.x.total, z), size)

        def exchange() -> ReplayState:
            x = jax.lax.cond(filled > 0, replay, lambda: state.x)
            samples = jax.tree.map(lambda slots, z: slots.at[slot].set(z), state.samples, oracle.z)
            return ReplayState(x, samples)

        return jax.lax.cond(k % period >= self.skip, exchange, lambda: state)

    def output(self, state: ReplayState) -> PyTree:
        return state.x.total


def reverse_replay(schedule: Schedule | float, buffer: int, skip: int = 0) -> ReverseReplay:
    r"""Avoid SGD's bias on a time series by taking each buffer of samples backwards (SGD-RER).

    Each round drops `skip` samples and stores the next `buffer`. As it stores them, it goes through
    the samples z of the round before, from the last to the first. With g the gradient, move t is

    $$x \leftarrow x - \mathrm{schedule}(t) \, g(x, z).$$

    So x lags one round behind the chain, and each move has a step, and its noise, to itself.

    Args:
        schedule: A function of t = 0, 1, ..., which counts moves and not samples, or a constant
            step size.
        buffer: The samples that a round stores. It should be well above the mixing time.
        skip: The gap between two buffers, which makes them nearly independent.

    Returns:
        A `Method`. Each run keeps `buffer` samples in its state.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(mcjax.chains.iid(1), x0=4, loss=lambda x, z: x**2 / 2, gap=abs)
        >>> method = mcjax.methods.reverse_replay(0.5, buffer=2)
        >>> mcjax.simulate(problem, method, key=jax.random.key(0), runs=1, steps=4)["gap"].tolist()
        [[4.0, 4.0, 2.0, 1.0]]
    """
    buffer = checks.count("buffer", buffer, most=prng.MOST_STEPS)
    skip = checks.count("skip", skip, least=0, most=prng.MOST_STEPS - buffer)
    return ReverseReplay(as_schedule(schedule), buffer, skip)
