"""A recorded stream, in its own order."""

import jax
import jax.numpy as jnp

from mcjax._util import checks
from mcjax.chains._finite import FiniteChain, Start
from mcjax.theory import RotationAnalysis

_MOST_ROWS = 10**8


class Replay(FiniteChain):
    """The chain that `replay` makes."""

    def __init__(self, n: int, start: Start) -> None:
        super().__init__(RotationAnalysis(n), start)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        following = z + 1
        return jnp.where(following == self.n, 0, following)


def replay(n: int, *, start: Start = "stationary") -> FiniteChain:
    r"""Walk through the rows of a recorded stream in their order, and wrap around after the last.

    $$Z_{k+1} = (Z_k + 1) \bmod n$$

    Set it beside a chain that was fitted to the same rows, to see whether that chain describes
    them. Only the start is random, so the runs are overlapping windows of one record. Their
    intervals speak of this record alone, and a study's report says so. The chain never mixes, so
    the theorems do not apply.

    Args:
        n: The number of rows.
        start: Z_0: a row, a probability vector, or "stationary" for a uniformly random row.

    Returns:
        A chain on the states 0..n-1.

    Examples:
        >>> import jax, mcjax
        >>> chain = mcjax.chains.replay(3)
        >>> [int(chain.step(jax.random.key(0), row)) for row in (0, 1, 2)]
        [1, 2, 0]
    """
    return Replay(checks.count("n", n, most=_MOST_ROWS), start)
