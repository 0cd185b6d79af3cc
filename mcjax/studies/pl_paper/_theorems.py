"""The paper's three theorems, as claims about one problem and method."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from mcjax import methods
from mcjax._util.errors import InputError
from mcjax.chains import FiniteChain, is_independent
from mcjax.core import ControlledChain, Method, Problem, Process
from mcjax.problems import ReadyProblem, first_gap, mixing_facts, summed_distance
from mcjax.stats import Claim, Hypothesis, MainText, checked
from mcjax.studies.framework._subject import step_size_law
from mcjax.theory import pl


def claims_about_the_gap(
    problem: Problem | Process, method: Method | None, declared: pl.Constants | None, delta: float
) -> dict[str, Claim]:
    """The theorems by name, with bounds that are functions of k; none if there are no constants.

    `declared` takes the place of the problem's own constants.
    """
    if not isinstance(declared, pl.Constants | None):
        raise InputError(f"constants must be a theory.pl.Constants; got {declared!r}.")
    if isinstance(problem, Process):
        if declared is not None:
            raise InputError(
                "The PL theorems are about SGD on a Problem, so a Process takes no constants. "
                "Give a bound of your own in bounds= or mean_bounds=."
            )
        return {}
    constants = declared or problem.constants
    if constants is None:
        return {}

    step_size = step_size_law(method)
    harmonic = step_size if step_size is not None and step_size.b == 1 else None
    gap0 = first_gap(problem)
    is_plain = methods.plain_schedule(method) is not None
    shared = [
        *problem_hypotheses(problem, declared),
        *_refuted_distance(problem, constants),
        checked(is_plain and harmonic, "plain SGD with the step size a/(k+k0), as `harmonic`"),
        checked(gap0 is not None, "a fixed start and objective"),
    ]
    if constants.mu is not None and harmonic is not None:
        a_mu = harmonic.a * constants.mu
        shared.append(checked(a_mu >= 2 - 1e-9, f"a*mu >= 2 (it is {a_mu:.3g})"))
    bounded = bounded_noise(problem)

    inputs = _BoundInputs(constants, harmonic, gap0)
    # Any upper bound on t will do, and Theorem A.4 needs a positive one.
    with_chain = dataclasses.replace(constants, t=0.5) if constants.t == 0 else constants
    uniform = _BoundInputs(with_chain, harmonic, gap0).claim(
        pl.uniform_bound, [*shared, bounded], delta
    )
    martingale = inputs.claim(
        pl.martingale_bound, [*shared, bounded, _no_markov_noise(problem, constants)], delta
    )
    mean = inputs.claim(pl.mean_bound, shared)
    uniformly = f"the gap at all steps at once, with probability {1 - delta:.15g}"
    return {
        "Theorem A.4": _cited(uniform, problem, "3.1", uniformly, part=1),
        "Theorem D.1": _cited(martingale, problem, "3.2", f"{uniformly}, without Markov noise"),
        "Theorem B.1": _cited(mean, problem, "3.3", "the mean gap at each step", part=2),
    }


def problem_hypotheses(problem: Problem, declared: pl.Constants | None) -> list[Hypothesis]:
    """What the theorems and lemmas ask of the problem, short of bounded noise."""
    if isinstance(problem, ReadyProblem):
        is_certified = declared is None and problem.facts.is_certified
        constants = Hypothesis("the constants", "certified" if is_certified else "declared")
        return [constants, *problem.facts.hypotheses]
    statement = "the constants, and gradients that are unbiased in the long run"
    hypotheses = [Hypothesis(statement, "declared")]
    if isinstance(problem.chain, FiniteChain):
        mixes, _ = mixing_facts(problem.chain)
        hypotheses.append(mixes)
    if isinstance(problem.chain, ControlledChain):
        hypotheses.append(Hypothesis("a fixed chain (the iterate controls this one)", "failed"))
    return hypotheses


def bounded_noise(problem: Problem) -> Hypothesis:
    statement = "a sure ABC bound on the noise"
    if not isinstance(problem, ReadyProblem):
        return Hypothesis(statement, "declared")
    if problem.facts.has_bounded_noise and not problem.facts.is_certified:
        return Hypothesis(statement, "declared")
    return checked(problem.facts.has_bounded_noise, f"{statement} (unbounded noise has none)")


@dataclass(frozen=True)
class _BoundInputs:
    """What a theorem's bound is computed from; None where the theorem does not apply."""

    constants: pl.Constants
    harmonic: methods.PowerLaw | None
    gap0: float | None

    def claim(
        self,
        theorem: Callable[..., pl.Bound],
        hypotheses: list[Hypothesis],
        delta: float | None = None,
    ) -> Claim:
        """The theorem's claim, with the hypotheses that only evaluating its bound can decide."""
        without_bound = Claim(None, delta=delta, hypotheses=hypotheses)
        if self.harmonic is None or self.gap0 is None:
            return without_bound
        a, k0, _ = self.harmonic
        in_probability = {} if delta is None else {"delta": delta}
        try:
            bound = theorem(self.constants, a=a, k0=k0, gap0=self.gap0, **in_probability)
        except (InputError, OverflowError):  # a*mu is listed already; a constant may be unknown
            if not self.constants.unknown:
                return without_bound
            unknown = Hypothesis(f"values of {', '.join(self.constants.unknown)}", "unknown")
            return dataclasses.replace(without_bound, hypotheses=[*hypotheses, unknown])
        printed = "" if delta is None else f"; the paper prints {bound.k0_printed:.3g}"
        late_start = checked(
            k0 >= bound.k0_min, f"k0 >= {bound.k0_min:.4g} (it is {k0:.4g}{printed})"
        )
        return dataclasses.replace(without_bound, bound=bound, hypotheses=[*hypotheses, late_start])


def _refuted_distance(problem: Problem, constants: pl.Constants) -> list[Hypothesis]:
    """A failed hypothesis, if the chain's own summed distance exceeds the declared t."""
    chain = problem.chain
    if constants.t is None or not isinstance(chain, FiniteChain) or is_independent(chain):
        return []
    t = summed_distance(chain)
    if t is None or t <= constants.t * (1 + 1e-9) or not chain.analysis.summed_distance_is_exact:
        return []
    statement = f"t >= {t:.4g}, the chain's (it is declared as {constants.t:.4g})"
    return [Hypothesis(statement, "failed")]


def _no_markov_noise(problem: Problem, constants: pl.Constants) -> Hypothesis:
    statement = "independent samples, so that there is no Markov noise"
    has_independent_chain = isinstance(problem.chain, FiniteChain) and is_independent(problem.chain)
    if has_independent_chain or (
        isinstance(problem, ReadyProblem) and problem.facts.is_markov_free
    ):
        return Hypothesis(statement, "certified")
    return Hypothesis(statement, "declared" if constants.t == 0 else "failed")


def _cited(
    claim: Claim, problem: Problem, number: str, quantity: str, part: int | None = None
) -> Claim:
    """The claim with its number in the main text, and that of its corollary where that applies."""
    claim = dataclasses.replace(claim, main_text=MainText("the PL paper", number))
    theorem = f"Theorem {number}"
    purpose = f"of the PL paper: a bound on {quantity}"
    corollary = problem.facts.corollary if isinstance(problem, ReadyProblem) else None
    if corollary is None or part is None:
        return dataclasses.replace(claim, source=f"{theorem} {purpose}")
    name = f"Corollary {corollary.number}({part})"
    unmet = [
        each.statement for each in corollary.hypotheses if each.status in ("failed", "unknown")
    ]
    if unmet:
        source = f"{theorem} {purpose}. This is no test of {name}, which needs {'; '.join(unmet)}"
        return dataclasses.replace(claim, source=source)
    hypotheses = [*claim.hypotheses, *corollary.hypotheses]
    source = f"{theorem} and {name} {purpose}"
    return dataclasses.replace(claim, source=source, hypotheses=hypotheses)
