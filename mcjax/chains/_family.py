"""The finite chains that mix within a given time, as a family to search."""

import numpy as np

from mcjax._util import checks
from mcjax.chains._finite import FiniteChain, finite
from mcjax.core import Family, Member, Size
from mcjax.theory.markov import analyze

_MOST_STATES = 30  # whose 900 weights are more than a search can explore
_LONGEST_MIXING_TIME = 10**6
_MIXED = 0.25 * (1 - 1e-6)  # the distance that defines the mixing time, less room for rounding
_LEAST_FLOW = 0.01  # the least weight of a move, in units of one over the mixing time


def finite_family(n: int, *, mixing_time: int, reversible: bool = False) -> Family[FiniteChain]:
    r"""The chains on n states that mix within a given time, for the box of `studies.worst_case`.

    The search chooses a weight for each move, which gives a matrix Q with the stationary
    distribution $\pi$. If Q mixes too slowly, the chain also draws afresh from $\pi$, with the
    least probability $\epsilon$ that meets the limit:

    $$P_{ij} = (1 - \epsilon) \, Q_{ij} + \epsilon \, \pi_j$$

    Weights lie between 0.01 / mixing_time and 1, or 0.01 / mixing_time^2 and 1 if they are
    symmetric. So no move is impossible. Each chain starts from its stationary distribution.

    Args:
        n: The number of states, from 2 to 30. A search suits up to about 5.
        mixing_time: The limit on each chain's `analysis.mixing_time`.
        reversible: Whether to take only the reversible chains, whose weights are symmetric.

    Returns:
        An entry for a box. The search's `instance` gets a chain in its place.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.finite_family(3, mixing_time=20, reversible=True)
        Family(description='reversible chains on 3 states that mix in 20 steps')
    """
    n = checks.count("n", n, least=2, most=_MOST_STATES)
    mixing_time = checks.count("mixing_time", mixing_time, most=_LONGEST_MIXING_TIME)
    checks.one_of("reversible", reversible, [True, False])
    moves = np.triu(np.ones((n, n), bool)) if reversible else np.ones((n, n), bool)
    # A symmetric weight is a state's share times a move's probability, and both may be small.
    least = _LEAST_FLOW / mixing_time ** (2 if reversible else 1)

    def member(weights: np.ndarray) -> Member[FiniteChain]:
        flows = np.zeros((n, n))
        flows[moves] = weights
        flows = np.where(moves, flows, flows.T)
        matrix = _mixing_within(mixing_time, flows / flows.sum(axis=1, keepdims=True))
        chain = finite(matrix)
        sizes = {"mixing time": Size(chain.analysis.mixing_time or 0, mixing_time)}
        return Member(chain, f"mcjax.chains.finite({matrix.tolist()})", sizes)

    kind = "reversible chains" if reversible else "chains"
    box = {"weights": (np.full(moves.sum(), least), np.ones(moves.sum()))}
    return Family(f"{kind} on {n} states that mix in {mixing_time:,} steps", box, member)


def _mixing_within(steps: int, matrix: np.ndarray) -> np.ndarray:
    """Fresh draws with the probability e multiply the distance after k steps by (1 - e)^k."""
    stationary = np.tile(analyze(matrix).stationary, (len(matrix), 1))
    deviation = np.linalg.matrix_power(matrix - stationary, steps)
    distance = np.abs(deviation).sum(axis=1).max() / 2
    if distance <= _MIXED:
        return matrix
    kept = (_MIXED / distance) ** (1 / steps)
    return kept * matrix + (1 - kept) * stationary
