"""Sums that do not stall in float32, and the descent step that the methods take with them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, outline
from mcjax.methods._projections import Projection


class CompensatedSum(NamedTuple):
    """An iterate or an average for a method's state, which keeps moving in float32.

    A float32 number stops moving once a step is below half a unit in its last place. Kahan's
    summation keeps what each addition loses, and adds it to the next. In float64 it costs nothing.
    Begin one with `of`.

    Attributes:
        total: The sum so far, as any pytree.

    Examples:
        >>> import jax.numpy as jnp, mcjax
        >>> plain = jnp.float32(1e8)
        >>> careful = mcjax.methods.CompensatedSum.of(plain)
        >>> for _ in range(8):
        ...     plain, careful = plain + 1, careful.plus(jnp.float32(1))
        >>> int(plain), int(careful.total)
        (100000000, 100000008)
    """

    total: PyTree
    lost: PyTree

    @staticmethod
    def of(start: PyTree) -> "CompensatedSum":
        """Begin a sum.

        Args:
            start: Any pytree of float arrays, such as x0.

        Returns:
            The sum whose `total` is `start`.
        """
        is_double = all(leaf.dtype == jnp.float64 for leaf in jax.tree.leaves(start))
        return CompensatedSum(start, None if is_double else jax.tree.map(jnp.zeros_like, start))

    def plus(self, move: PyTree, project: Projection | None = None) -> "CompensatedSum":
        """Add a move.

        Args:
            move: A pytree shaped like `total`.
            project: A function to apply after the addition, such as one of `mcjax.projections`.

        Returns:
            A new sum, whose total is project(total + move).
        """
        moved = self._added(move)
        if project is None:
            return moved
        projected = as_float(project(moved.total))
        if outline(projected) != outline(self.total):
            raise InputError(
                f"project must return {outline(self.total)}; got {outline(projected)}."
            )
        if moved.lost is None:
            return CompensatedSum(projected, None)

        def kept(lost: jax.Array, move: jax.Array, before: jax.Array) -> jax.Array:
            # What a move far outside the set loses to rounding can be as large as the set.
            return jnp.where(jnp.abs(move) <= jnp.abs(before), lost, 0)

        return CompensatedSum(projected, jax.tree.map(kept, moved.lost, move, self.total))

    def towards(self, target: PyTree, share: ArrayLike) -> "CompensatedSum":
        """Go a share of the way to a target.

        Args:
            target: A pytree shaped like `total`.
            share: A number. With 1 / count, the sum is a running mean of the targets.

        Returns:
            A new sum, whose total is total + share * (target - total).
        """
        return self.plus(jax.tree.map(lambda new, old: share * (new - old), target, self.total))

    def _added(self, move: PyTree) -> "CompensatedSum":
        if self.lost is None:
            return CompensatedSum(jax.tree.map(jnp.add, self.total, move), None)
        wanted = jax.tree.map(jnp.add, move, self.lost)
        total = jax.tree.map(jnp.add, self.total, wanted)
        achieved = jax.tree.map(jnp.subtract, total, self.total)
        return CompensatedSum(total, jax.tree.map(jnp.subtract, wanted, achieved))


def scaled(factor: ArrayLike, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def against(
    x: CompensatedSum, field: PyTree, size: jax.Array, project: Projection | None = None
) -> CompensatedSum:
    """project(x - size * field)."""
    return x.plus(scaled(-size, field), project)


def empty_sum(like: PyTree) -> CompensatedSum:
    return CompensatedSum.of(jax.tree.map(jnp.zeros_like, like))
