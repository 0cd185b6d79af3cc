"""A process as splitting runs it: with its supremum so far, and with rare draws."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from mcjax._util import prng
from mcjax._util.jax_helpers import PyTree, as_data
from mcjax.core import Process
from mcjax.engine._recorders import Peak, scalar_gap
from mcjax.engine.splitting._rare_draws import Tilt, tilted

TILTED_SHARE = 0.125  # of the runs, which make one rare draw in a stretch
_TILTED_SHARE_OF_STARTS = 0.25


class Particle(NamedTuple):
    """One run of an ensemble.

    Attributes:
        state: The process's own.
        peak: The largest gap / envelope so far; +inf once it has diverged.
        excess: Over the steps since the last resampling, the sum of how much likelier their draws
            were than in a plain run, as a share.
        rare_step: The step of its next rare draw, or -1.
        which, how_rare: As in `Tilt`.
        rarity: How much likelier its data was than in a plain run; None if it has no data.
    """

    state: PyTree
    gap: jax.Array
    peak: jax.Array
    excess: jax.Array
    rare_step: jax.Array
    which: jax.Array
    how_rare: jax.Array
    rarity: jax.Array | None


class Weighted(Process):
    """Its data is the process's, with how much likelier that was than in a plain run."""

    process: Process
    peak: Peak
    after: int

    divergence_lasts: ClassVar[bool] = True

    def data(self, key: jax.Array) -> tuple[PyTree, jax.Array]:
        drawn, density = tilted(self.process.data, _tilt_of_start(key), [key])
        return () if drawn is None else (drawn,), _likelier(density)

    def init(self, key: jax.Array, *data: PyTree) -> Particle:
        ((own, likelier),) = data
        state, density = tilted(self.process.init, _tilt_of_start(key), [key], *own)
        state = jax.tree.map(lambda leaf: jax.lax.convert_element_type(leaf, leaf.dtype), state)
        zero = jnp.zeros(())
        excess = likelier * _likelier(density) - 1
        gap, rarity = self._gap(state, own), likelier if own else None
        return Particle(state, gap, zero, excess, jnp.int32(-1), zero, zero, rarity)

    def step(self, key: jax.Array, k: jax.Array, state: Particle, *data: PyTree) -> Particle:
        ((own, _),) = data
        tilt = Tilt(k.astype(jnp.int32) == state.rare_step, state.which, state.how_rare)
        moved, density = tilted(self.process.step, tilt, [key, k], state.state, *own)
        gap = self._gap(moved, own)
        raised = self.peak.update(state.peak, k + 1, {"gap": gap})
        peak = jnp.where(k >= as_data(self.after), raised, state.peak)
        peak = jnp.where(self.process.diverged(moved), jnp.inf, peak)
        excess = state.excess + TILTED_SHARE * (density - 1)
        return state._replace(state=moved, gap=gap, peak=peak, excess=excess)

    def observe(self, state: Particle, *data: PyTree) -> dict[str, jax.Array]:
        return {"gap": state.gap}

    def diverged(self, state: Particle) -> jax.Array:
        return jnp.asarray(False)  # its peak tells

    def _gap(self, state: PyTree, data: tuple) -> jax.Array:
        return scalar_gap({"gap": jnp.asarray(self.process.observe(state, *data)["gap"])})


def _tilt_of_start(key: jax.Array) -> Tilt:
    coin, which, how_rare = jax.random.uniform(prng.for_splitting(key), (3,))
    return Tilt(coin < _TILTED_SHARE_OF_STARTS, which, how_rare)


def _likelier(density: jax.Array) -> jax.Array:
    return 1 + _TILTED_SHARE_OF_STARTS * (density - 1)
