"""The bounds of "High-Probability Bounds for SGD under the Polyak-Łojasiewicz Condition with
Markovian Noise", for the step size a / (k + k0).

The gap is f(x_k) - min f after k steps. Theorems 3.1, 3.2 and 3.3 are stated in full in the paper's
appendix, as A.4, D.1 and B.1. Those are the names of their findings in `studies.convergence`.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.theory._limit import LimitLaw
from mcjax.theory._linear import LinearRecursion
from mcjax.theory._rounding import round_up

__all__ = [
    "Bound",
    "Constants",
    "LimitLaw",
    "LinearRecursion",
    "martingale_bound",
    "mean_bound",
    "uniform_bound",
]


@dataclass(frozen=True, kw_only=True)
class Constants:
    """The constants of a problem in the PL theorems; None where one is not known.

    The objective is f, and the gap is f(x) - min f. In the chain's state z, the sampled gradient G
    is the field g(x, z), whose stationary mean is grad f, plus any martingale noise.

    Attributes:
        mu: The Polyak-Łojasiewicz constant: |grad f|^2 >= 2 mu gap.
        L: The Lipschitz constant of grad f.
        Lg: That of the field g(., z), for every z.
        A: The first constant of the bound |G|^2 <= A |grad f|^2 + B gap + C, which must hold
            surely, for g and for G.
        B: The second constant of that bound.
        C: The third, which limits the noise at the optimum.
        d: The dimension.
        t: The sum over k >= 0 of the chain's worst-start distance from its stationary distribution,
            or an upper bound; 0 without a chain. It is not the mixing time.

    Examples:
        >>> Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2).unknown
        ('d', 't')
    """

    mu: float | None = None
    L: float | None = None
    Lg: float | None = None
    A: float | None = None
    B: float | None = None
    C: float | None = None
    d: int | None = None
    t: float | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is None:
                continue
            if name == "d":
                value = checks.count(name, value)
            elif name in ("mu", "L"):
                value = checks.real(name, value, above=0)
            else:
                value = checks.real(name, value, least=0)
            object.__setattr__(self, name, value)
        if self.mu and self.L and self.mu > self.L * (1 + 1e-9):
            raise InputError(f"mu cannot exceed L; got mu = {self.mu:g} and L = {self.L:g}.")

    @property
    def unknown(self) -> tuple[str, ...]:
        """The names of the constants that are not known."""
        return tuple(name for name, value in vars(self).items() if value is None)


@dataclass(frozen=True)
class Bound:
    """A theorem's bound on the gap: the function k -> (offset + growth * log(k)) / (k + k0).

    Call it with steps k >= 1, as numbers or as NumPy or traced JAX arrays.

    Attributes:
        offset: The constant part of the numerator.
        growth: The factor of log(k); 0 for a bound on the mean.
        k0: That of the step size a / (k + k0).
        k0_min: The least k0 for which the proof goes through. Below it nothing is claimed.
        k0_printed: The paper's closed form for that threshold, which is sufficient but larger.
        terms: The theorem's intermediate constants, under the paper's names.

    Examples:
        >>> sign = Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2, d=1, t=0.5)
        >>> bound = mean_bound(sign, a=3, k0=1000, gap0=0)
        >>> bound.k0 >= bound.k0_min, float(bound(1000) / bound(3000))
        (True, 2.0)
    """

    offset: float
    growth: float
    k0: float
    k0_min: float
    k0_printed: float
    terms: Mapping[str, float] = field(repr=False)

    def __call__(self, k: Any) -> Any:
        if not checks.is_traced(k):
            k = checks.real_array("k", k)
        logarithm = k.__array_namespace__().log(k) if self.growth else 0
        return (self.offset + self.growth * logarithm) / (k + self.k0)


def mean_bound(constants: Constants, *, a: float, k0: float, gap0: float) -> Bound:
    """Theorem 3.3 (B.1): a bound on the mean gap at every step k >= 1.

        E[gap_k] <= (gap0 (k0 + 2 D2) + Q + 2 D1) / (k + k0)

    Q = e a^2 C L is due to the noise, and D1 and D2, which are linear in t, to the chain.

    Args:
        constants: All are needed. A, B and C need to bound the noisy gradient only in
            conditional mean square.
        a: The step size is a / (k + k0). It needs a * mu >= 2.
        k0: The step size's offset. The bound is claimed only if it is at least `k0_min`.
        gap0: The gap at the start.

    Returns:
        The bound as a function of k, with `k0_min` and the `terms` Q, D1 and D2.

    Examples:
        >>> sign = Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2, d=1, t=0.5)
        >>> round(mean_bound(sign, a=3, k0=303, gap0=0).k0_min, 1)
        302.8
    """
    s = _Setting(constants, a, k0, gap0)
    markov = s.markov_terms()
    k0_min = max(2 * s.k_step, s.a_mu, 2 * markov["D2"])
    return Bound(
        offset=s.gap0 * (s.k0 + 2 * markov["D2"]) + s.Q + 2 * markov["D1"],
        growth=0.0,
        k0=s.k0,
        k0_min=k0_min,
        k0_printed=k0_min,
        terms=markov,
    )


def uniform_bound(constants: Constants, *, a: float, k0: float, gap0: float, delta: float) -> Bound:
    """Theorem 3.1 (A.4): a bound on the gap at all steps k >= 1 at once, under Markov noise.

    With probability 1 - delta,

        gap_k <= (k0 gap0 + Gamma1 + Gamma2 (log(2 k0 / delta) + log(2 k / delta))) / (k + k0),

    where Gamma2 grows as t^2. Corollaries 5.3, 5.6 and 5.9 are this and `mean_bound` with the
    `constants` of `token_regression`, `supervised` and `system_identification`.

    Args:
        constants: All are needed, with t > 0.
        a: The step size is a / (k + k0). It needs a * mu >= 2.
        k0: The step size's offset. The bound is claimed only if it is at least `k0_min`.
        gap0: The gap at the start.
        delta: The share of runs that may ever exceed the bound.

    Returns:
        The bound as a function of k, with `k0_min` and the `terms` Gamma1 and Gamma2.

    Examples:
        >>> sign = Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2, d=1, t=1)
        >>> bound = uniform_bound(sign, a=3, k0=5.4e6, gap0=0, delta=0.05)
        >>> round(float(bound(1e8)), 2)
        0.13
    """
    s = _Setting(constants, a, k0, gap0)
    log = _log_over(delta)
    markov = s.markov_terms()
    S, T, D1, D2 = (markov[name] for name in ("S", "T", "D1", "D2"))
    if T == 0:
        raise InputError("Theorem A.4 needs t > 0. Without a chain, use martingale_bound.")
    scale = 32 * (s.a * math.e) ** 2 * s.L * (T**2 + 1)
    from_gap = S * (2 * s.gap0 + (D1 + s.Q) / D2) / (2 * s.a_mu - 3)
    nu1 = scale * (from_gap + s.C / (2 * s.a_mu - 2))
    nu2 = 2 * scale * S / (2 * s.a_mu - 3)

    floor = max(s.k_step, s.a_mu, 2 * D2)
    c = 24 * nu2 * (2 * math.log(48 * nu2) + 1)
    printed = max(floor, c * log(c))
    needed = _largest_fixed_point(lambda k: 4 * nu2 * log(k) * (1 + log(k) / log(1)), printed)

    k_bar = s.k0 / log(1)
    log_k_bar = log(s.k0) / log(1)
    gamma1 = s.Q + 2 * (D1 + D2 * s.gap0)
    gamma2 = 4 * nu1 * (1 + 3 * log_k_bar) + 2 * math.sqrt(nu1 * (k_bar * s.gap0 + 2 * gamma1))
    tail = _TailTerms(nu1, nu2, Kbar=k_bar, logKbar=log_k_bar, Gamma1=gamma1, Gamma2=gamma2)
    return Bound(
        offset=s.k0 * s.gap0 + gamma1 + gamma2 * (log(s.k0) + log(1)),
        growth=gamma2,
        k0=s.k0,
        k0_min=max(floor, needed),
        k0_printed=printed,
        terms=markov | tail._asdict(),
    )


def martingale_bound(
    constants: Constants, *, a: float, k0: float, gap0: float, delta: float
) -> Bound:
    """Theorem 3.2 (D.1): a bound on the gap at all steps k >= 1 at once, without Markov noise.

    The gradients' noise must be a martingale difference. With probability 1 - delta,

        gap_k <= (k0 gap0 + Gamma1 + Gamma2 log(2 k / delta)) / (k + k0).

    Gamma2 is corrected: the printed one can be negative.

    Args:
        constants: It needs mu, L, A, B and C.
        a: The step size is a / (k + k0). It needs a * mu >= 2.
        k0: The step size's offset. The bound is claimed only if it is at least `k0_min`.
        gap0: The gap at the start.
        delta: The share of runs that may ever exceed the bound.

    Returns:
        The bound as a function of k, with `k0_min` and the `terms` Gamma1 and Gamma2.

    Examples:
        >>> sign = Constants(mu=1, L=1, A=2, B=0, C=2)
        >>> bound = martingale_bound(sign, a=3, k0=62_715, gap0=0, delta=0.05)
        >>> round(float(bound(1e7)), 3)
        0.022
    """
    s = _Setting(constants, a, k0, gap0)
    log = _log_over(delta)
    scale = 8 * s.L * (s.a * math.e) ** 2
    nu2 = scale * (2 * s.L * (s.A + 1) + s.B) / (2 * s.a_mu - 3)
    nu1 = nu2 * s.gap0 + scale * s.C / (s.a_mu - 1) + s.Q / 16

    floor = max(s.k_step, s.a_mu)
    printed = max(floor, 8 * nu2 * log(8 * nu2))
    needed = _largest_fixed_point(lambda k: 4 * nu2 * log(k), printed)

    k_bar = s.k0 / log(1)
    log_k_bar = log(s.k0) / log(1)
    gamma1 = s.Q / 2
    gamma2 = 4 * nu1 * (1 + log_k_bar) + 2 * math.sqrt(nu1 * (k_bar * s.gap0 + s.Q))
    tail = _TailTerms(nu1, nu2, Kbar=k_bar, logKbar=log_k_bar, Gamma1=gamma1, Gamma2=gamma2)
    return Bound(
        offset=s.k0 * s.gap0 + gamma1 + gamma2 * log(1),
        growth=gamma2,
        k0=s.k0,
        k0_min=max(floor, needed),
        k0_printed=printed,
        terms=tail._asdict(),
    )


class LemmaTerms(NamedTuple):
    """The constants of Lemmas C.7 and C.9, which the paper leaves implicit."""

    S: float  # |G|^2 <= S gap + C
    m1: float
    m2: float
    m3: float
    m4: float


def lemma_terms(constants: Constants) -> LemmaTerms:
    mu, L, Lg, A, B, C = _required(constants, "mu", "L", "Lg", "A", "B", "C")
    S = max(2 * A * L + B, 2 * mu)
    m1 = 2 * math.sqrt(2 * S / L)
    m2 = C * math.sqrt(2 * L / S)
    m3 = (Lg * m1 + 2 * S) / (L + Lg)
    m4 = (Lg * m2 + 2 * L * C) / (L + Lg)
    return LemmaTerms(S, m1, m2, m3, m4)


def largest_step_size(constants: Constants) -> float:
    """The step size up to which Lemma 4.2 holds."""
    (mu,) = _required(constants, "mu")
    return 1 / max(_step_threshold(constants, 1.0), mu)


class _TailTerms(NamedTuple):
    """The constants of a high-probability bound, under the paper's names."""

    nu1: float
    nu2: float
    Kbar: float
    logKbar: float
    Gamma1: float
    Gamma2: float


class _Setting:
    """The checked arguments of a theorem, and the constants that all three share."""

    def __init__(self, constants: Constants, a: float, k0: float, gap0: float) -> None:
        self.constants = constants
        self.mu, self.L, self.A, self.B, self.C = _required(constants, "mu", "L", "A", "B", "C")
        self.a = checks.real("a", a, above=0)
        self.k0 = checks.real("k0", k0, above=0)
        self.gap0 = checks.real("gap0", gap0, least=0)
        self.a_mu = self.mu * self.a
        if self.a_mu < 2 - 1e-9:
            raise InputError(
                f"The theorems need a*mu >= 2; got {self.a_mu:.4g}. Take a >= "
                f"{round_up(2 / self.mu):g}, and k0 no less than the `k0_min` of the bound for it."
            )
        self.Q = math.e * self.a**2 * self.C * self.L
        self.k_step = _step_threshold(constants, self.a)

    def markov_terms(self) -> dict[str, float]:
        """The constants through which the chain enters, with those that they are made of."""
        Lg, d, t = _required(self.constants, "Lg", "d", "t")
        lemmas = lemma_terms(self.constants)
        a = self.a
        L = self.L
        T = t * math.sqrt(d)
        R = math.e * a**2 * T * (L + Lg) / (self.a_mu - 1)
        D1 = 2 * a * lemmas.m1 * T * L * self.gap0 + 10 * a * lemmas.m2 * T + R * lemmas.m4
        D2 = 8 * a * lemmas.m1 * T * L + R * L * lemmas.m3
        own = {"T": T, "Q": self.Q, "K_step": self.k_step, "R": R, "D1": D1, "D2": D2}
        return lemmas._asdict() | own


def _required(constants: Constants, *names: str) -> list[float]:
    if missing := [name for name in names if name in constants.unknown]:
        raise InputError(f"This needs the constants {', '.join(missing)}, which are not known.")
    return [getattr(constants, name) for name in names]


def _step_threshold(constants: Constants, a: float) -> float:
    """K_step, the k0 from which a step descends."""
    mu, L, A, B = _required(constants, "mu", "L", "A", "B")
    return a * L * (2 * A + B / mu) / 2


def _log_over(delta: float) -> Callable[[float], float]:
    """The function y -> log(2 y / delta)."""
    delta = checks.share("delta", delta)
    return lambda y: math.log(2 * y / delta)


def _largest_fixed_point(function: Callable[[float], float], above: float) -> float:
    """The largest fixed point of a slowly growing function, approached from above."""
    for _ in range(120):
        above = function(above)
    return above
