"""MAG: multilevel Monte Carlo estimates of the field, with AdaGrad's steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mcjax._util import checks
from mcjax._util.jax_helpers import PyTree, as_float, inner
from mcjax.core import Method, Oracle
from mcjax.methods._compensated import CompensatedSum, against, empty_sum, scaled
from mcjax.methods._projections import Projections, checked_projections, projection_for

_LONGEST = 2**30  # a block's length is an int32


class MAGState(NamedTuple):
    x: CompensatedSum
    estimate: CompensatedSum  # from this block so far
    squares: CompensatedSum  # the squared norms of the finished blocks' estimates
    length: jax.Array  # of this block
    used: jax.Array  # of its samples


class MAG(Method):
    """The method that `mag` makes."""

    size: float
    longest: int
    project: Projections

    def init(self, x0: PyTree, oracle: Oracle) -> MAGState:
        return MAGState(
            x=CompensatedSum.of(x0),
            estimate=empty_sum(x0),
            squares=CompensatedSum.of(jnp.zeros(())),
            length=jnp.int32(0),
            used=jnp.int32(0),
        )

    def step(self, key: jax.Array, k: jax.Array, state: MAGState, oracle: Oracle) -> MAGState:
        length = jnp.where(state.used == 0, self._draw_length(key), state.length)
        term = scaled(_weight(state.used, length), oracle.field(state.x.total))
        estimate = state.estimate.plus(term)

        def hold() -> MAGState:
            return MAGState(state.x, estimate, state.squares, length, state.used + 1)

        def move() -> MAGState:
            squares = state.squares.plus(inner(estimate.total, estimate.total))
            size = self.size / jnp.sqrt(jnp.where(squares.total == 0, 1, squares.total))
            x = against(state.x, estimate.total, size, projection_for(self.project, oracle))
            return MAGState(x, empty_sum(x.total), squares, length, jnp.int32(0))

        return jax.lax.cond(state.used + 1 == length, move, hold)

    def output(self, state: MAGState) -> PyTree:
        return state.x.total

    def _draw_length(self, key: jax.Array) -> jax.Array:
        """2^J with probability 2^-J, or 1 if that is too long."""
        bits = jax.random.bits(key, dtype=jnp.uint32)
        half = bits & (~bits + 1)  # the lowest bit that is set
        fits = (half > 0) & (half <= self.longest // 2)
        return jnp.where(fits, 2 * half, 1).astype(jnp.int32)


def _weight(place: jax.Array, length: jax.Array) -> jax.Array:
    """A sample's weight in m_0 + 2^J (m_J - m_{J-1}): the first, plus one half, minus the other."""
    in_difference = jnp.where(place < length // 2, -1.0, 1.0)
    return as_float(place == 0) + jnp.where(length > 1, in_difference, 0.0)


def mag(size: float, longest: int = 1024, *, project: Projections = None) -> MAG:
    r"""Adapt to an unknown mixing time, with blocks of random length (MAG, of Dorfman and Levy).

    Each block draws J = 1, 2, ... with probability $2^{-J}$, and holds x for $2^J$ samples. With
    $m_j$ the mean of its first $2^j$ gradients, it then moves by

    $$g = m_0 + 2^J (m_J - m_{J-1}), \qquad
    x \leftarrow \mathrm{project}(x - \mathrm{size} \cdot g / \sqrt{G}),$$

    where G is the sum of $|g|^2$ over all blocks so far. If $2^J$ exceeds `longest`, the block is
    one sample and $g = m_0$. So g has the mean of the longest block, for about log2(longest)
    samples.

    Args:
        size: The length of the first move. Take about the distance to the optimum.
        longest: The most samples in a block. It should be well above the mixing time.
        project: As for `sgd`, or on a `SaddleProblem` as for `sgda`.

    Returns:
        A `Method` whose output is the last iterate. `averaged` weights each iterate by the samples
        that it was held for.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, 0.5), [1, 1], [1, -1], x0=3)
        >>> method = mcjax.methods.mag(3.0, longest=16)
        >>> result = mcjax.simulate(problem, method, key=jax.random.key(0), runs=100, steps=5000)
        >>> bool(result["gap"][:, -1].mean() < 0.5)  # from 4.5
        True
    """
    return MAG(
        checks.real("size", size, above=0),
        checks.count("longest", longest, most=_LONGEST),
        checked_projections(project),
    )
