"""Symmetric distributions whose tails fall like t^-index, drawn without a loop of rejections."""

import math
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp

from mcjax._util.bits import bits64
from mcjax._util.jax_helpers import as_float


class HeavyTail(eqx.Module):
    """Student's t, or a symmetric Pareto distribution with P(|X| > t) = t^-index for t >= 1."""

    family: Literal["pareto", "student"] = eqx.field(static=True)
    index: float

    @property
    def variance(self) -> float:
        """It is the same for both families."""
        return self.index / (self.index - 2) if self.index > 2 else math.inf

    def draw(self, key: jax.Array, shape: tuple[int]) -> jax.Array:
        """A vector of independent draws."""
        (length,) = shape
        counters = jnp.arange(length, dtype=jnp.uint32)
        high, low = bits64(key, counters)
        # JAX's uniform draw has 23 bits in float32, which would end the tail at 1e-7.
        uniform = as_float(high) * 2.0**-32 + as_float(low | 1) * 2.0**-64
        log_pareto = -jnp.log(uniform) / self.index
        if self.family == "pareto":
            return jnp.where(low & 1, 1.0, -1.0) * jnp.exp(log_pareto)
        # One coordinate of Student's t in the plane, whose radius can be drawn by inversion.
        radius = jnp.sqrt(self.index * jnp.expm1(2 * log_pareto))
        angle, _ = bits64(key, counters + length)
        return radius * jnp.cos((as_float(angle) + 0.5) * (math.pi * 2.0**-32))

    def cautions(self) -> tuple[str, ...]:
        """What this tail does to the mean of a gap that grows like a square."""
        if self.index > 4:
            return ()
        moment = "mean" if self.index <= 2 else "variance"
        return (
            f"The noise has the tail index {self.index:g}, so the gap's {moment} is infinite "
            "unless the method clips or projects. Intervals for the mean gap then cannot be "
            "trusted: read the quantiles.",
        )
