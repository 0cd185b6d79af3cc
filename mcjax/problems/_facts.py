"""What is known of a ready problem, for the studies and the cautions to read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.jax_helpers import PyTree
from mcjax.chains import FiniteChain, Replay
from mcjax.stats import Hypothesis, checked
from mcjax.theory import LinearRecursion
from mcjax.theory.pl import Constants

Field = Callable[[PyTree, PyTree], PyTree]  # a function of x and z, with values like x

NO_GRADIENT = Hypothesis("a mean field that is the gradient of the gap", "failed")


class Linearization(NamedTuple):
    """What decides the limit law: the problem near its optimum."""

    hessian: np.ndarray  # of the gap
    covariance: np.ndarray  # of the gradient noise, summed over all lags
    jacobian: np.ndarray | None = None  # of the mean field, unless that is the gap's gradient


class Corollary(NamedTuple):
    """The PL paper's corollary for an application, with what it asks beyond the theorems."""

    number: str
    hypotheses: tuple[Hypothesis, ...] = ()


@dataclass(eq=False, kw_only=True)
class Facts:
    """What is known of a ready problem, on the host and in float64.

    A fact that can take seconds to compute is a function, `find_...`, and None if it is not known.

    Attributes:
        x_star: The minimiser, if it is known.
        f_star: The least value of the objective, if it is known.
        mu: The least curvature, which sets the default step size. It need not be certified.
        largest_curvature: That of a single sample, which limits the first steps.
        find_mean_square_curvature: One over a step size that is stable in mean square for
            independent samples. Noise that grows with x can put it above `largest_curvature`.
        find_conditioning_remedy: From largest_curvature / mu, a sentence on how to lower it.
        local_mu: The least curvature at the optimum, which sets the rate, if it is known.
        find_constants: The constants of the PL theorems.
        is_certified: Whether they are proved, and not just declared.
        hypotheses: What else those theorems ask of the problem.
        cautions: What to warn of, whatever the method.
        has_bounded_noise: Whether A, B and C bound the gradient surely, and not just in the mean.
        is_markov_free: Whether the samples are independent, for a chain that is not finite.
        corollary: The PL paper's corollary for this application, if it has one.
        sure_gap: A level that the gap never exceeds while no step overshoots.
        field: g(x, z), the gradient less its martingale noise.
        mean_matrix: A, if the mean field is A (x - x*) and the gap is |x - x*|^2 / 2.
        find_poisson: V(x, z), the solution of Poisson's equation, if it has a closed form.
        find_recursion: The linear recursion behind the exact answers.
        find_limit: What the limit law needs.
    """

    x_star: PyTree
    f_star: float | None
    mu: float
    largest_curvature: float
    find_mean_square_curvature: Callable[[], float] | None = None
    find_conditioning_remedy: Callable[[float], str] | None = None
    local_mu: float | None = None
    find_constants: Callable[[], Constants]
    is_certified: bool = True
    hypotheses: tuple[Hypothesis, ...] = ()
    cautions: tuple[str, ...] = ()
    has_bounded_noise: bool = True
    is_markov_free: bool = False
    corollary: Corollary | None = None
    sure_gap: float = math.inf
    field: Field | None = None
    mean_matrix: np.ndarray | None = None
    find_poisson: Callable[[], Field] | None = None
    find_recursion: Callable[[], LinearRecursion] | None = None
    find_limit: Callable[[], Linearization] | None = None

    @cached_property
    def constants(self) -> Constants:
        return self.find_constants()

    @cached_property
    def safe_curvature(self) -> float:
        """One over the largest first step size to recommend."""
        if self.find_mean_square_curvature is None:
            return self.largest_curvature
        return max(self.largest_curvature, self.find_mean_square_curvature())

    @cached_property
    def conditioning_remedy(self) -> str:
        if self.find_conditioning_remedy is None:
            return ""
        return self.find_conditioning_remedy(self.largest_curvature / self.mu)

    @cached_property
    def recursion(self) -> LinearRecursion:
        if self.find_recursion is None:
            raise InputError(
                "Exact answers exist only for the catalogue's quadratics on a finite chain, "
                "and for problems.linear and problems.td."
            )
        return self.find_recursion()


class MixingFacts(NamedTuple):
    hypothesis: Hypothesis
    cautions: tuple[str, ...]


def mixing_facts(chain: FiniteChain) -> MixingFacts:
    """The hypothesis that a finite chain mixes, and what to warn of."""
    analysis = chain.analysis
    cautions = []
    if len(analysis.classes) > 1:
        cautions.append(
            f"The chain is reducible: it has {len(analysis.classes)} classes, so it leaves some "
            "states for good or never reaches them. Use an irreducible chain."
        )
    if analysis.period > 1 and not isinstance(chain, Replay):  # which is periodic on purpose
        cautions.append(
            f"The chain is periodic, with period {analysis.period}: it never mixes, and the "
            "theorems do not apply. With P its `analysis.matrix`, the lazy chain "
            "chains.finite((P + I) / 2) has the same stationary distribution and is aperiodic."
        )
    statement = (
        f"a chain that mixes (it has period {analysis.period} and "
        f"{len(analysis.closed_classes)} closed class(es))"
    )
    return MixingFacts(checked(analysis.mixes, statement), tuple(cautions))


def summed_distance(chain: FiniteChain) -> float | None:
    """The constant t; None if the chain does not mix, or is too large to analyse."""
    try:
        return chain.analysis.summed_distance if chain.analysis.mixes else None
    except TooLargeError:
        return None
