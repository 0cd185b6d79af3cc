"""A walk that avoids the nodes that it has visited more than their share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import checks
from mcjax._util.bits import bits64
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import as_float, look_up
from mcjax.chains._finite import FiniteChain, check_finite
from mcjax.core import Chain

_LEAST_SHARE = 1e-25  # so that visits / share stays within float32


class Walker(NamedTuple):
    node: jax.Array
    visits: jax.Array  # to each node, this one included


class SelfRepellent(Chain):
    """The chain that `self_repellent` makes. Its tables have a row of moves for each node."""

    base: FiniteChain
    strength: float
    neighbours: np.ndarray  # a short row repeats its last
    log_probabilities: np.ndarray  # under the base chain; -inf for a repeat
    return_times: np.ndarray  # 1 / pi of each neighbour

    def init(self, key: jax.Array) -> Walker:
        return _arrive(self.base.init(key), jnp.zeros(self.base.n, jnp.uint32))

    def step(self, key: jax.Array, z: Walker) -> Walker:
        neighbours = look_up(self.neighbours, z.node)
        crowding = self.base.n + as_float(z.visits[neighbours]) * look_up(self.return_times, z.node)
        logits = look_up(self.log_probabilities, z.node) - self.strength * jnp.log(crowding)
        cumulative = jnp.cumsum(jnp.exp(logits - logits.max()))
        high, low = bits64(key)  # the same draw in both precisions
        uniform = as_float(high) * 2.0**-32 + as_float(low) * 2.0**-64
        choice = jnp.sum(cumulative[:-1] <= uniform * cumulative[-1], dtype=jnp.int32)
        return _arrive(look_up(neighbours, choice), z.visits)


def self_repellent(chain: FiniteChain, strength: float) -> Chain:
    r"""A walk that evens out its visits, by avoiding the nodes that have had more than their share.

    From node i it moves to j with a probability in proportion to

    $$P_{ij} \, (\mathrm{visits}_j / \pi_j)^{-\mathrm{strength}},$$

    where $\pi$ is the stationary distribution of P. The shares of the visits tend to $\pi$, as
    under P, with a variance that falls as the strength grows. Node j of n begins with $n \pi_j$
    visits that were never made, so that no weight is infinite. A step costs as much as the largest
    degree, whatever the number of nodes.

    Args:
        chain: P: an irreducible and reversible finite chain, such as a walk on a graph.
        strength: At least 0, at which the walk follows P.

    Returns:
        A chain whose state has the fields `node` and `visits`. To put it in the place of a
        problem's chain, whose functions take the node alone, use `problems.with_repellence`.

    Examples:
        >>> import jax, mcjax
        >>> walk = mcjax.chains.self_repellent(mcjax.chains.lazy_cycle(3, start=1), strength=2)
        >>> walk.init(jax.random.key(0)).visits.tolist()
        [0, 1, 0]
    """
    strength = checks.real("strength", strength, least=0)
    _check_reversible(check_finite(chain))
    matrix = chain.analysis.matrix
    degrees = np.diff(matrix.indptr)[:, None]
    places = np.arange(degrees.max())
    checks.fits_in_memory(
        "The walk's table of moves", 40 * chain.n * len(places), "Use a graph of smaller degrees."
    )
    entries = matrix.indptr[:-1, None] + np.minimum(places, degrees - 1)
    neighbours = matrix.indices[entries].astype(np.int32)
    with np.errstate(divide="ignore"):
        log_probabilities = np.log(np.where(places < degrees, matrix.data[entries], 0))
    return_times = 1 / chain.analysis.stationary[neighbours]
    return SelfRepellent(chain, strength, neighbours, log_probabilities, return_times)


def _arrive(node: jax.Array, visits: jax.Array) -> Walker:
    return Walker(node, visits.at[node].add(1))


def _check_reversible(chain: FiniteChain) -> None:
    stationary = chain.analysis.stationary
    if stationary.min() < _LEAST_SHARE:
        raise InputError(
            f"A self-repellent walk must visit every state, but state {stationary.argmin()} has "
            f"the stationary probability {stationary.min():.3g}. Remove it."
        )
    matrix = chain.analysis.matrix
    moves = matrix.tocoo()
    forth = stationary[moves.row] * moves.data
    back = stationary[moves.col] * matrix[moves.col, moves.row]
    unbalanced = np.flatnonzero(np.abs(forth - back) > 1e-6 * forth)
    if unbalanced.size:
        move = unbalanced[0]
        raise InputError(
            "A self-repellent walk keeps the distribution of a reversible chain only. This one "
            f"moves from {moves.row[move]} to {moves.col[move]} at the rate {forth[move]:.6g}, and "
            f"back at {back[move]:.6g}. Use a walk on an undirected graph, such as metropolis_walk."
        )
