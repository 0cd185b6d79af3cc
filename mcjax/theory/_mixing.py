"""The chain constants of Lemma A.1 of the stability paper."""

import math
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from mcjax._util.errors import InputError, TooLargeError
from mcjax.theory._closed_forms import CycleAnalysis, StickyAnalysis
from mcjax.theory._stochastic import Matrix
from mcjax.theory.markov import Analysis, analyze


class _HasAnalysis(Protocol):
    """A finite chain of `mcjax.chains`."""

    @property
    def analysis(self) -> Analysis: ...


@dataclass(frozen=True)
class Mixing:
    r"""How fast a chain with a uniform stationary distribution mixes, by the stability paper.

    For the transition matrix P, all states i and l, and every number of steps $j \ge 0$:

    $$|(P^j)_{il} - 1 / \mathrm{states}| \le C_P \, \lambda^j$$

    `mixing` and `pair_mixing` compute one.

    Args:
        lam: The rate $\lambda$, between 0 and 1.
        C_P: The constant.
        states: The number of states.

    Examples:
        >>> import mcjax
        >>> mcjax.theory.stability.Mixing(lam=0.5, C_P=0.5, states=2).lags(8, D=1, power=1).tolist()
        [1, 2, 3, 3, 4, 4, 4, 4]
    """

    lam: float
    C_P: float
    states: int

    def lags(self, steps: int, D: float, power: int) -> np.ndarray:
        """The paper's k_j: how many steps make the chain forget its state, at each step j.

        k_j is the least k with C_P lam^k states <= 1 / (2 D j^power), kept between 1 and j.

        Args:
            steps: The last j.
            D: The scale of the accuracy, which each theorem sets.
            power: How fast the accuracy tightens with j.

        Returns:
            k_j for j = 1..steps, as integers.
        """
        j = np.arange(1.0, steps + 1)
        with np.errstate(divide="ignore"):
            logs = np.log(2 * self.C_P * D * self.states * j**power)
        return np.ceil(logs / -math.log(self.lam)).clip(1, j).astype(np.int64)


def mixing(chain: _HasAnalysis | Analysis | Matrix, *, least: bool = False) -> Mixing:
    """The mixing constants of a chain, for `sgd_bounds` and `sgda_bounds` (Lemma A.1).

    lam = (1 + s) / 2, where s is the second largest modulus of an eigenvalue. A symmetric matrix on
    n states gets the paper's C_P = n^1.5. Any other gets the least valid constant, which needs no
    Jordan form.

    Args:
        chain: A finite chain, its analysis or its transition matrix. It must mix, and its
            stationary distribution must be uniform.
        least: Give a symmetric matrix its least valid constant too, which is 1 - 1 / n.

    Returns:
        The rate and the constant.

    Examples:
        >>> import mcjax
        >>> mcjax.theory.stability.mixing([[0.75, 0.25], [0.25, 0.75]], least=True)
        Mixing(lam=0.75, C_P=0.5, states=2)
    """
    given = getattr(chain, "analysis", chain)
    analysis = given if isinstance(given, Analysis) else analyze(cast(Matrix, given))
    n = analysis.n
    if not analysis.mixes or analysis.spectral_gap < 1e-12:
        raise InputError("The chain is periodic or reducible, or mixes too slowly for float64.")
    if np.abs(n * analysis.stationary - 1).max() > 1e-8:
        raise InputError(
            "The chain's stationary distribution is not uniform. Use chains.metropolis_walk with "
            "its default target."
        )
    lam = 1 - analysis.spectral_gap / 2
    is_closed_form = isinstance(analysis, StickyAnalysis | CycleAnalysis)
    if is_closed_form or abs(analysis.matrix - analysis.matrix.T).max() < 1e-15:
        return Mixing(lam, C_P=1 - 1 / n if least else n**1.5, states=n)
    return Mixing(lam, C_P=_least_constant(analysis.matrix.toarray(), lam), states=n)


def _least_constant(matrix: np.ndarray, lam: float) -> float:
    """The largest entry of |P^j - 1/n| / lam^j, over all j >= 0."""
    n = len(matrix)
    scaled = (matrix - 1 / n) / lam
    power = scaled
    constant = 1 - 1 / n
    for _ in range(min(10**6, 2 * 10**11 // n**3)):
        if np.abs(power).sum(axis=1).max() <= 1:  # then no later power exceeds the earlier ones
            return constant
        constant = max(constant, float(np.abs(power).max()))
        power = power @ scaled
    raise TooLargeError("C_P of this slow, non-symmetric chain is too costly to compute.")


def pair_mixing(n: int) -> Mixing:
    """The mixing constants of consecutive pairs of independent indices, as pairwise losses use.

    Args:
        n: The number of examples, from which each index is drawn uniformly.

    Returns:
        The constants of that chain, which has n^2 states.

    Examples:
        >>> import mcjax
        >>> mcjax.theory.stability.pair_mixing(2)
        Mixing(lam=0.5, C_P=0.75, states=4)
    """
    return Mixing(lam=0.5, C_P=1 - 1 / n**2, states=n**2)
