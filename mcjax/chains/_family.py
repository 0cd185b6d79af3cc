"""The finite chains that mix within a given time, as a family to search."""

import numpy as np

from mcjax._util import checks
from mcjax.chains._finite import FiniteChain, finite
from mcjax.core import Family, Member, Size
from mcjax.theory.markov import analyze

_MOST_STATES = 30  # whose 900 weights are more than a search can explore
_LONGEST_MIXING_TIME = 10**6
_MIXED = 0.25 * (1 - 1e-6)  # the distance that defines the mixing time, less room for rounding
# These are in units of one over the mixing time.
_LEAST_WEIGHT = 1e-3
_SLOWEST_PACE = 0.25  # a chain that leaves its states more seldom cannot mix in time


def finite_family(n: int, *, mixing_time: int, reversible: bool = False) -> Family[FiniteChain]:
    r"""The chains on n states that mix within a given time, for the box of `studies.worst_case`.

    The search chooses the stationary distribution $\pi$, a weight for each move, and how lazy the
    chain is. If the resulting matrix Q mixes too slowly, the chain also draws afresh from $\pi$,
    with the least probability $\epsilon$ that meets the limit:

    $$P_{ij} = (1 - \epsilon) \, Q_{ij} + \epsilon \, \pi_j$$

    A state's share and a move's weight are at least 0.001 / mixing_time of the largest, so no move
    is impossible. Each chain starts from its stationary distribution.

    Args:
        n: The number of states, from 2 to 30. A search suits up to about 5.
        mixing_time: The limit on each chain's `analysis.mixing_time`.
        reversible: Whether to take only the reversible chains.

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
    moves = np.triu(np.ones((n, n), bool), 1) if reversible else ~np.eye(n, dtype=bool)
    floor = _LEAST_WEIGHT / mixing_time

    def member(shares: np.ndarray, weights: np.ndarray, pace: float) -> Member[FiniteChain]:
        stationary = (shares**2 + floor) / np.sum(shares**2 + floor)
        rates = np.zeros((n, n))
        rates[moves] = weights**2 + floor
        rates = np.where(moves, rates, rates.T) * stationary
        matrix = _mixing_within(mixing_time, _matrix(rates, stationary, pace), stationary)
        chain = finite(matrix)
        sizes = {"mixing time": Size(chain.analysis.mixing_time or 0, mixing_time)}
        return Member(chain, f"mcjax.chains.finite({matrix.tolist()})", sizes)

    # On two states, the shares and the pace leave nothing to choose.
    least_weights = np.full(moves.sum(), float(n == 2))
    box = {
        "shares": (np.zeros(n), np.ones(n)),
        "weights": (least_weights, np.ones(moves.sum())),
        "pace": (np.array(_SLOWEST_PACE / mixing_time), np.array(1.0)),
    }
    kind = "reversible chains" if reversible else "chains"
    return Family(f"{kind} on {n} states that mix in {mixing_time:,} steps", box, member)


def _matrix(rates: np.ndarray, stationary: np.ndarray, pace: float) -> np.ndarray:
    """The chain that jumps as the rates do, and waits so as to have this stationary distribution.

    `pace` is the largest probability with which it leaves a state.
    """
    own = analyze(_staying_otherwise(rates, 0.5)).stationary
    return _staying_otherwise(rates * (own / stationary)[:, None], pace)


def _staying_otherwise(rates: np.ndarray, pace: float) -> np.ndarray:
    moves = rates * (pace / rates.sum(axis=1).max())
    return moves + np.diag(np.maximum(1 - moves.sum(axis=1), 0))


def _mixing_within(steps: int, matrix: np.ndarray, stationary: np.ndarray) -> np.ndarray:
    """Fresh draws with the probability e multiply the distance after k steps by (1 - e)^k."""
    deviation = np.linalg.matrix_power(matrix - stationary, steps)
    distance = np.abs(deviation).sum(axis=1).max() / 2
    if distance <= _MIXED:
        return matrix
    kept = (_MIXED / distance) ** (1 / steps)
    return kept * matrix + (1 - kept) * stationary
