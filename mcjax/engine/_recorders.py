"""What follows the runs through every step, whether or not that step is recorded."""

import abc
from collections.abc import Callable, Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import as_float, namespace
from mcjax.backends import Array
from mcjax.engine import _rings
from mcjax.stats import Moments

Envelope = Callable[..., ArrayLike]  # a function of the step k, which arrives as a float
Envelopes = Mapping[str, Envelope]
Values = Mapping[str, jax.Array]  # the gap and the metrics of one run

PEAK = "peak_"  # with an envelope's name, the name of its recorder


class Recorder(eqx.Module):
    """An accumulator that each run updates at every step.

    It begins anew after each recorded step. A result holds its value at the end of each interval
    between them, in `accumulators[name]`, with the shape (runs, intervals, ...).
    """

    @abc.abstractmethod
    def init(self) -> jax.Array:
        """The accumulator of an interval without steps."""

    @abc.abstractmethod
    def update(self, accumulator: jax.Array, k: jax.Array, values: Values) -> jax.Array:
        """Take in the values that a run has after k steps."""

    def merge(self, earlier: Array, later: Array) -> Array:
        """The accumulators of two adjoining intervals as one, which resuming needs."""
        raise InputError(f"A {type(self).__name__} resumes only from a recorded step.")

    def censored(self, accumulator: jax.Array, failed: jax.Array) -> jax.Array:
        """What is recorded, given whether the run has diverged."""
        return accumulator

    def check(self, accumulators: Array, edges: Sequence[int]) -> None:
        """Refuse what runs have accumulated between these steps, over (runs, intervals)."""


Recorders = Mapping[str, Recorder]


class Peak(Recorder):
    """The largest gap / envelope."""

    name: str
    envelope: Envelope

    def init(self) -> jax.Array:
        return jnp.full((), -jnp.inf)

    def update(self, accumulator: jax.Array, k: jax.Array, values: Values) -> jax.Array:
        gap = scalar_gap(values)
        level = jnp.asarray(self.envelope(as_float(k)), float)
        if level.shape != ():
            raise InputError(
                f"The envelope {self.name!r} must give one number; got shape {level.shape}."
            )
        return jnp.maximum(accumulator, _ratio(gap, level))

    def merge(self, earlier: Array, later: Array) -> Array:
        xp = jnp if isinstance(later, jax.Array) else namespace(earlier)
        return xp.maximum(earlier, later)

    def censored(self, accumulator: jax.Array, failed: jax.Array) -> jax.Array:
        is_envelopes_fault = jnp.isnan(accumulator)
        return jnp.where(failed & ~is_envelopes_fault, jnp.inf, accumulator)

    def check(self, accumulators: Array, edges: Sequence[int]) -> None:
        is_nan = np.isnan(accumulators[0])  # all runs share the envelope, so one tells
        if is_nan.any():
            start, stop = edges[int(is_nan.argmax()) :][:2]
            raise InputError(
                f"The envelope {self.name!r} is NaN at a step from {start + 1} to {stop}. It must "
                "be a number at every k >= 1: return jnp.inf where it claims nothing."
            )


def peaks_of(envelopes: Envelopes) -> dict[str, Recorder]:
    return {PEAK + name: Peak(name, envelope) for name, envelope in envelopes.items()}


class MeanAtEveryStep(Recorder):
    """The gap's moments over the runs, at every step. A result holds them in `moments[name]`.

    Each run keeps its last `span` gaps in a ring, and they are pooled before they are overwritten.
    """

    span: int

    @staticmethod
    def for_runs(runs: int) -> "MeanAtEveryStep":
        """With a span that repays the call which pools it, and whose gaps still fit a cache."""
        return MeanAtEveryStep(_rings.span_near(max(2**20 // runs, 64), 4096))

    def init(self) -> jax.Array:
        return jnp.zeros(self.span)

    def update(self, accumulator: jax.Array, k: jax.Array, values: Values) -> jax.Array:
        return _rings.put(accumulator, k - 1, scalar_gap(values))

    def pooled(self, accumulators: Array, runs: int, start: int, stop: int) -> Moments:
        """The moments of a batch's first `runs` runs over start < k <= stop, within one span."""
        moments = jax.device_get(_moments(accumulators, runs))
        return moments.columns(_rings.places(range(start, stop), self.span))


@jax.jit(static_argnames="runs")
def _moments(gaps: jax.Array, runs: int) -> Moments:
    return Moments.of(jnp.where(jnp.isfinite(gaps), gaps, jnp.inf)[:runs], jnp)


def scalar_gap(values: Values) -> jax.Array:
    if "gap" not in values or values["gap"].shape != ():
        raise InputError(
            "The gap must be one number, and envelopes need it. Give the problem "
            "gap=lambda x: f(x) - f_star, or let observe return a scalar called 'gap'."
        )
    return as_float(values["gap"])


@jax.jit  # so that it is traced once
def _ratio(gap: jax.Array, level: jax.Array) -> jax.Array:
    """gap / level. A NaN gap gives +inf, as does one above a level <= 0; a NaN level gives NaN."""
    ratio = gap / jnp.where(level > 0, level, jnp.nan)
    beyond = jnp.where(jnp.isnan(level), jnp.nan, jnp.inf)
    return jnp.where(jnp.isnan(ratio), jnp.where(gap <= level, 0, beyond), ratio)
