"""The chain constants of Lemma A.1 of the stability paper."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcjax._errors import InputError, TooLargeError
from mcjax.theory._closed_forms import CycleAnalysis, StickyAnalysis
from mcjax.theory.markov import Analysis, analyze


@dataclass(frozen=True)
class Mixing:
    """Every entry of |P^j - 1/states| is at most C_P lam^j, for all j >= 0."""

    lam: float
    C_P: float
    states: int

    def lags(self, steps: int, D: float, power: int) -> np.ndarray:
        """k_j for j = 1..steps: how far back the chain is mixed to within 1 / (2 D j^power)."""
        j = np.arange(1.0, steps + 1)
        with np.errstate(divide="ignore"):
            logs = np.log(2 * self.C_P * D * self.states * j**power)
        return np.ceil(logs / -math.log(self.lam)).clip(1, j).astype(np.int64)


def mixing(chain: Any, *, least: bool = False) -> Mixing:
    """lambda(P) and C_P of a doubly stochastic matrix, or of a finite chain.

    lam = (1 + s) / 2, where s is the second largest modulus of an eigenvalue. A symmetric matrix
    gets the paper's C_P = n^1.5 unless `least`; any other gets the least valid constant, which
    needs no Jordan form.

    >>> mixing([[0.75, 0.25], [0.25, 0.75]], least=True)
    Mixing(lam=0.75, C_P=0.5, states=2)
    """
    analysis = getattr(chain, "analysis", chain)
    analysis = analysis if isinstance(analysis, Analysis) else analyze(analysis)
    n = analysis.n
    if not analysis.mixes or analysis.spectral_gap < 1e-12:
        raise InputError("The chain is periodic or reducible, or mixes too slowly for float64.")
    if np.abs(n * analysis.stationary - 1).max() > 1e-8:
        raise InputError("The chain's stationary law is not uniform. Use a Metropolis walk.")
    lam = 1 - analysis.spectral_gap / 2
    is_closed_form = isinstance(analysis, StickyAnalysis | CycleAnalysis)
    if is_closed_form or abs(analysis.matrix - analysis.matrix.T).max() < 1e-15:
        return Mixing(lam, 1 - 1 / n if least else n**1.5, n)
    scaled = power = (analysis.matrix.toarray() - 1 / n) / lam
    constant = 1 - 1 / n
    for _ in range(min(10**6, 2 * 10**11 // n**3)):
        if np.abs(power).sum(axis=1).max() <= 1:  # then no later power exceeds the earlier ones
            return Mixing(lam, constant, n)
        constant, power = max(constant, float(np.abs(power).max())), power @ scaled
    raise TooLargeError("C_P of this slow, non-symmetric chain is too costly to compute.")


def pair_mixing(n: int) -> Mixing:
    """The constants of the chain of consecutive pairs of independent uniform indices."""
    return Mixing(0.5, 1 - 1 / n**2, n**2)
