"""The bounds of "Stability and Generalization for Markov Chain Stochastic Gradient Methods".

They are about the step-weighted average of the iterates 1..T. Sharp forms are not in the paper;
they come from the one-step recursion for the distance between coupled runs.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.stats import Hypothesis, checked
from mcjax.theory._mixing import Mixing, mixing, pair_mixing

__all__ = [
    "Bound",
    "Constants",
    "Mixing",
    "mixing",
    "pair_mixing",
    "prescription",
    "sgd_bounds",
    "sgda_bounds",
]


@dataclass(frozen=True, kw_only=True)
class Constants:
    """The constants of a loss on its domain; None where there is none.

    Attributes:
        G: Bounds every subgradient; of a saddle problem, each player's.
        L: The Lipschitz constant of the (joint) gradient; None for a non-smooth loss.
        convex: Whether the loss is convex, or convex-concave.
        B: The loss lies in [0, B].
        f0: The loss is non-negative, and at most this at the start.
        D0: The distance from the start to the minimiser.
        diameter: That of the domain; for a saddle problem, the sum of both players'.
        rho: The strong concavity in the maximising player.
        L_vw: The Lipschitz constant of that player's gradient in the other, if L is None.

    Examples:
        The logistic loss, for features of norm at most 1:

        >>> Constants(G=1, L=1 / 4, f0=np.log(2)).L
        0.25
    """

    G: float
    L: float | None = None
    convex: bool = True
    B: float | None = None
    f0: float | None = None
    D0: float | None = None
    diameter: float | None = None
    rho: float = 0.0
    L_vw: float | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is not None and name != "convex":
                object.__setattr__(self, name, checks.real(name, value, least=0))


@dataclass(frozen=True)
class Bound:
    """A theorem's right-hand side; None if a constant that it needs is missing.

    Attributes:
        quantity: What it bounds, by the name that the studies give to its estimate.
        proved: False where the proof has a gap.
        per_stability: If true, the bound is `value` times the stability itself.
    """

    quantity: str
    value: float | None
    hypotheses: tuple[Hypothesis, ...] = ()
    proved: bool = True
    per_stability: bool = False


def prescription(
    constants: Constants, n: int, *, steps: int | None = None, saddle: bool = False
) -> tuple[int, float]:
    """The paper's number of steps T for n examples, and its constant step size.

    Smooth: T = n and (T log T)^(-1/2), capped so that the stability theorem applies. Non-smooth:
    T = n^2 and T^(-3/4). Non-convex: T = n and 1 / (sqrt(T) log T).

    Args:
        constants: Those of the loss.
        n: The number of examples.
        steps: T, in place of the paper's.
        saddle: Whether the method is SGDA, whose cap is 1 / (L sqrt(2 T)) and not 2 / L.

    Returns:
        T and the step size.

    Examples:
        >>> prescription(Constants(G=1), n=4)
        (16, 0.125)
    """
    n = checks.count("n", n)
    L = constants.L
    if steps is None:
        steps = n * n if L is None else n
    T = checks.count("steps", steps, least=2)
    if not constants.convex:
        return T, 1 / (math.sqrt(T) * math.log(T))
    if L is None:
        return T, T**-0.75
    size = (T * math.log(T)) ** -0.5
    if L == 0:
        return T, size
    return T, min(size, 1 / (L * math.sqrt(2 * T)) if saddle else 2 / L)


def sgd_bounds(
    constants: Constants,
    step_sizes: ArrayLike,
    n: int,
    mixing: Mixing | None = None,
    *,
    uniform_start: bool = True,
    delta: float = 0.05,
    pairwise: bool = False,
    projected: bool = False,
) -> dict[str, Bound]:
    """The paper's bounds on the stability, generalization and optimization error of SGD.

    Args:
        constants: Those of the loss.
        step_sizes: The T step sizes.
        n: The number of examples.
        mixing: None if the chain is not doubly stochastic and mixing. Stability needs neither.
        uniform_start: Whether the chain starts from the uniform distribution. If not, the first
            steps cost more.
        delta: The failure probability of Theorem B.2.
        pairwise: Whether each step uses two examples, which doubles the terms in 1/n.
        projected: Whether the method projects, as it does if there is a diameter.

    Returns:
        By name, Lemma A.4 and Theorems 1 to 4, B.1 and B.2; for a non-convex loss, the lemma and
        Theorem B.3.

    Examples:
        >>> sgd_bounds(Constants(G=1, L=1), [0.1] * 50, n=100)["Theorem 1"].value
        0.1
    """
    s = _Setting(step_sizes, n, mixing, uniform_start)
    G = constants.G
    rows_per_step = 2 if pairwise else 1
    lemma = Bound("absolute_generalization_gap", rows_per_step * G, per_stability=True)
    bounds = {"Lemma A.4": lemma}
    if not constants.convex:
        least = _gradient_bound(constants, s, projected or constants.diameter is not None)
        mean = dataclasses.replace(least, quantity="mean_squared_gradient")  # as the proof shows
        return bounds | {"Theorem B.3": least, "Theorem B.3 mean": mean}

    printed, sharp = _sgd_stability(constants, s, rows_per_step)
    for suffix, form in (("", printed), (" sharp", sharp)):
        bounds[f"Theorem 1{suffix}"] = form.on("stability")
        bounds[f"Theorem 2{suffix}"] = form.on("generalization_gap", rows_per_step * G)

    error = _sgd_error(constants, s, delta)
    risk = None
    if error.mean is not None:
        risk = rows_per_step * G * printed.value + error.mean * (n / (n - 1) if pairwise else 1)
    on_risk = "Theorem 4" if constants.L is None else "Theorem 3"
    return bounds | {
        "Theorem B.1": Bound("optimization_error", error.mean, error.needs),
        "Theorem B.2": Bound("optimization_tail", error.tail, (*error.needs, _bounded(constants))),
        on_risk: Bound("excess_risk", risk, (*printed.needs, *error.needs)),
    }


def sgda_bounds(
    constants: Constants,
    step_sizes: ArrayLike,
    n: int,
    mixing: Mixing | None = None,
    *,
    uniform_start: bool = True,
    delta: float = 0.05,
) -> dict[str, Bound]:
    """The paper's bounds on the stability, generalization and duality gap of SGDA.

    Args:
        constants, step_sizes, n, mixing, uniform_start: As in `sgd_bounds`.
        delta: The failure probability of Theorem C.4.

    Returns:
        By name, Theorems 5 to 10, C.3 and C.4.

    Examples:
        >>> bounds = sgda_bounds(Constants(G=1, L=1), [0.01] * 100, n=100)
        >>> round(bounds["Theorem 6"].value, 3)
        0.153
    """
    s = _Setting(step_sizes, n, mixing, uniform_start)
    G = constants.G
    convex = Hypothesis("a convex-concave loss", "declared" if constants.convex else "failed")
    primal_G = _primal_lipschitz(constants)
    concave = checked(primal_G is not None, "strong concavity, with a Lipschitz maximiser")
    bounds = {
        "Theorem 5(1)": Bound("weak_generalization_gap", G, per_stability=True),
        "Theorem 5(2)": Bound(
            "primal_generalization_gap", primal_G, (concave,), per_stability=True
        ),
    }

    printed, sharp = _sgda_stability(constants, s, convex)
    for suffix, form in (("", printed), (" sharp", sharp)):
        bounds[f"Theorem 6{suffix}"] = form.on("stability")
        bounds[f"Theorem 7{suffix}"] = form.on("weak_generalization_gap", G)
        bounds[f"Theorem 8{suffix}"] = form.on("primal_generalization_gap", primal_G, concave)

    error = _sgda_error(constants, s, delta)
    weak_risk = None
    primal_risk = None
    if error.mean is not None:
        weak_risk = G * printed.value + error.mean
        if primal_G is not None:
            primal_risk = 2 * primal_G * printed.value + error.mean
    for_error = (convex, *error.needs)
    for_tail = (*for_error, _bounded(constants))
    for_risk = (*printed.needs, *error.needs)
    for_primal_risk = (*for_risk, concave, checked(constants.L is not None, "a smooth loss"))
    return bounds | {
        "Theorem C.3 weak": Bound("weak_empirical_risk", error.mean, for_error),
        "Theorem C.3": Bound("strong_empirical_gap", error.mean, for_error, proved=False),
        "Theorem C.4": Bound("strong_gap_tail", error.tail, for_tail, proved=False),
        "Theorem 9": Bound("weak_risk", weak_risk, for_risk),
        "Theorem 10": Bound("excess_primal_risk", primal_risk, for_primal_risk, proved=False),
    }


class _Setting:
    """The checked arguments of a theorem, with the sums of the step sizes that the bounds use.

    Attributes:
        eta: The step sizes, of the steps j = 1..T.
        H, Q: The sum of the step sizes, and of their squares.
        H_bar, Q_bar: The step-weighted averages over j of H, and of the root of Q, up to j.
    """

    def __init__(
        self, step_sizes: ArrayLike, n: int, mixing: Mixing | None, uniform_start: bool
    ) -> None:
        eta = checks.finite_array("step_sizes", step_sizes, 1)
        if eta.min() <= 0:
            raise InputError(f"Step sizes must be positive; the least is {eta.min():g}.")
        self.n = checks.count("n", n)
        self.mixing = mixing
        self.mixes = checked(mixing is not None, "a doubly stochastic chain that mixes")
        self.uniform_start = uniform_start
        self.eta = eta
        self.T = len(eta)
        self.j = np.arange(1.0, self.T + 1)
        self.is_constant = bool(np.ptp(eta) == 0)
        self.H = math.fsum(eta)
        self.Q = math.fsum(eta**2)
        self.H_bar = float(eta @ np.cumsum(eta)) / self.H
        self.Q_bar = float(eta[1:] @ np.sqrt(np.cumsum(eta[1:] ** 2))) / self.H

    def lags(self, D: float, power: int) -> tuple[np.ndarray, np.ndarray]:
        """The lags k_j, and whether each reaches back to a start that is not uniform."""
        assert self.mixing is not None
        lags = self.mixing.lags(self.T, D, power)
        return lags, (lags == self.j) & (not self.uniform_start)


class _Stability(NamedTuple):
    """A bound on the stability, of which those on the generalization gaps are multiples."""

    value: float
    needs: tuple[Hypothesis, ...] = ()
    proved: bool = True

    def on(self, quantity: str, factor: float | None = 1.0, *also_needs: Hypothesis) -> Bound:
        value = None if factor is None else factor * self.value
        return Bound(quantity, value, (*self.needs, *also_needs), self.proved)


class _Error(NamedTuple):
    """Bounds on the optimization error: in mean, and with probability 1 - delta."""

    needs: tuple[Hypothesis, ...]
    mean: float | None = None
    tail: float | None = None


def _sgd_stability(
    constants: Constants, s: _Setting, rows_per_step: int
) -> tuple[_Stability, _Stability]:
    """Theorem 1, as printed and in its sharp form."""
    G = constants.G
    L = constants.L
    if L is None:
        printed = 2 * G * (math.sqrt(s.Q) + 2 * rows_per_step * s.H / s.n)
        sharp = 2 * G * (s.Q_bar + rows_per_step * s.H_bar / s.n)
        return _Stability(printed), _Stability(sharp)
    statement = f"step sizes of at most 2/L (L = {L:.3g}, the largest is {s.eta.max():.3g})"
    needs = (checked(s.eta.max() * L <= 2 * (1 + 1e-12), statement),)
    printed = 2 * G * rows_per_step * s.H / s.n
    sharp = 2 * G * rows_per_step * s.H_bar / s.n
    return _Stability(printed, needs), _Stability(sharp, needs)


def _sgd_error(constants: Constants, s: _Setting, delta: float) -> _Error:
    """Theorems B.1 and B.2."""
    G = constants.G
    D0 = constants.D0
    distances = []  # that no iterate exceeds from the minimiser
    if D0 is not None and constants.f0 is not None and s.eta.max() <= 1:
        distances.append(math.sqrt((G**2 + 2 * constants.f0) * s.H) + D0)
    if constants.diameter is not None:
        distances.append(constants.diameter)
    statement = "a known minimiser, and a bounded domain or a non-negative loss with steps <= 1"
    needs = (s.mixes, checked(D0 is not None and distances, statement))
    if D0 is None or not distances or s.mixing is None:
        return _Error(needs)

    lags, is_cold = s.lags(min(distances), 1)
    drift = s.eta @ _trailing_sums(s.eta, lags)
    from_uniform_start = (D0**2 + G * s.eta @ (1 / s.j) + G**2 * (4 * drift + s.Q)) / (2 * s.H)
    mean = float(from_uniform_start + 2 * G * D0 * (s.eta @ is_cold) / s.H)
    if constants.B is None:
        return _Error(needs, mean)
    spread = 2 * lags[-1] * s.Q * math.log(1 / checks.share("delta", delta))
    return _Error(needs, mean, mean + 2 * constants.B * math.sqrt(spread) / s.H)


def _gradient_bound(constants: Constants, s: _Setting, projected: bool) -> Bound:
    """Theorem B.3."""
    G = constants.G
    L = constants.L
    f0 = constants.f0
    needs = (
        s.mixes,
        checked(L is not None and f0 is not None, "a smooth, non-negative loss"),
        checked(not projected, "no projection"),
    )
    if L is None or f0 is None or s.mixing is None:
        return Bound("least_squared_gradient", None, needs)
    eta = s.eta
    lags, is_cold = s.lags(G**2, 1)
    second_order = L * lags @ _trailing_sums(eta**2, lags + 1)
    drift = s.Q + second_order + 6 * eta @ _trailing_sums(eta, lags + 1)
    total = 2 * f0 + eta @ (1 / s.j) + G**2 * (s.Q + L * drift + 4 * eta @ is_cold)
    return Bound("least_squared_gradient", float(total) / (2 * s.H), needs)


def _sgda_stability(
    constants: Constants, s: _Setting, convex: Hypothesis
) -> tuple[_Stability, _Stability]:
    """Theorem 6, as printed and in its sharp form."""
    G = constants.G
    L = constants.L
    if L is None:
        printed = 2 * math.sqrt(2) * G * (math.sqrt(s.Q) + 2 * s.H / s.n)
        sharp = 4 * G * (s.Q_bar + s.H_bar / s.n)
        return _Stability(printed, (convex,), proved=s.is_constant), _Stability(sharp, (convex,))
    statement = f"squared steps that sum to at most 1/(2 L^2) (L = {L:.3g}, the sum is {s.Q:.3g})"
    small_steps = checked(2 * L**2 * s.Q <= 1 + 1e-12, statement)
    printed = 4 * G * math.sqrt(s.Q / s.n) + 8 * math.sqrt(2) * G * s.H / s.n
    expansion = math.exp(min(L**2 * s.Q / 2, 700))  # beyond that, exp overflows
    sharp = 4 * G * expansion * s.H_bar / s.n
    return _Stability(printed, (convex, small_steps)), _Stability(sharp, (convex,))


def _sgda_error(constants: Constants, s: _Setting, delta: float) -> _Error:
    """Theorems C.3 and C.4."""
    G = constants.G
    D = constants.diameter
    statement = "a constant step size on a bounded domain"
    needs = (s.mixes, checked(s.is_constant and D is not None, statement))
    if D is None or s.mixing is None:
        return _Error(needs)

    eta = s.eta[0]
    lags, is_cold = s.lags(D, 2)
    from_chain = 12 * G**2 * eta * lags.sum() + G * np.sum(1 / s.j**2) + 2 * G * D * is_cold.sum()
    mean = G**2 * eta + D**2 / (2 * s.T * eta) + from_chain / s.T
    if constants.B is None:
        return _Error(needs, mean)
    spread = 2 * lags[-1] * math.log(2 / checks.share("delta", delta)) / s.T
    return _Error(needs, mean, mean + 4 * constants.B * math.sqrt(spread))


def _primal_lipschitz(constants: Constants) -> float | None:
    """The Lipschitz constant of the loss along the maximiser's best reply, if it has one."""
    coupling = constants.L_vw if constants.L is None else constants.L
    if coupling is None or constants.rho == 0:
        return None
    return constants.G * (1 + coupling / constants.rho)


def _bounded(constants: Constants) -> Hypothesis:
    return checked(constants.B is not None, "a bounded loss")


def _trailing_sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each j, the sum of the last lengths[j] values up to j."""
    sums = np.r_[0, np.cumsum(values)]
    return sums[1:] - sums[np.maximum(np.arange(1, len(sums)) - lengths, 0)]
