"""The families of the figure on the mixing time, and the search among them.

Each member has f = |x|^2 / 2, starts at the optimum, and has the field A_z x - b_z with
|A_z| <= 3 and |b_z| <= 1, on a chain of the summed distance t. So of the paper's constants, only t
changes with t. A family is a function of t and of the parameters that are searched. It returns
None where these allow no chain of that summed distance.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

import mcjax
from mcjax import chains, problems, schedules, studies
from mcjax.problems import ReadyProblem
from mcjax.stats import Estimate, Finding
from mcjax.studies import Plan, Report
from mcjax.theory import markov

Family = Callable[..., ReadyProblem | None]

A = 2  # of the step size, the least that Theorem 3.1 allows
LARGEST_CURVATURE = 3

_LEAST_WAIT = 1.25  # between jumps, in the mean; a cycle that never waits is periodic
_POINTS_PER_ROOT = 16  # the grid's error grows as steps * log(1/delta) / points^2
_ENSEMBLES = 16


class Setting(NamedTuple):
    """A point of the figure. `lead` is k0 / (t log(1/delta))."""

    t: float
    delta: float
    lead: float

    @property
    def unit(self) -> float:
        return -self.t * math.log(self.delta)

    @property
    def k0(self) -> float:
        return self.lead * self.unit

    @property
    def steps(self) -> int:
        """Enough for the step size to fall to a third, and for a stay as unlikely as delta."""
        return round(2 * self.k0 + 6 * self.unit)

    @property
    def method(self) -> mcjax.Method:
        return mcjax.sgd(schedules.harmonic(A, self.k0))

    @property
    def points(self) -> int:
        """Of the exact recursion's grid."""
        return round(_POINTS_PER_ROOT * math.sqrt(-self.steps * math.log(self.delta)))

    @property
    def name(self) -> str:
        return f"{self.t:g}, {self.delta:g}, {self.lead:g}"

    def envelope(self, k: jax.Array) -> jax.Array:
        return self.unit / (k + self.k0)


def two_states(t: float, share: float, curvature: float) -> ReadyProblem:
    """The first state has this share and curvature, or the nearest that the limits allow."""
    stationary = np.array([share, 1 - share])
    return _first_against_others(chains.sticky(stationary, 1 - stationary.max() / t), curvature)


def two_curvatures(t: float, least: float, greatest: float) -> ReadyProblem:
    """Two states whose shares make the mean of these curvatures 1. So the limits are a box."""
    return two_states(t, (greatest - 1) / (greatest - least), least)


def rare_state(t: float, visits: float, curvature: float) -> ReadyProblem:
    """Two states, of which the first has the share visits / t."""
    return two_states(t, visits / t, curvature)


def three_states(
    t: float, share: float, flows: np.ndarray, circulation: float, middle: np.ndarray
) -> ReadyProblem | None:
    """Three states. The first repels and the last attracts, as much as the limit allows.

    Args:
        share: That of the middle state, below 1/3. The others follow from the mean curvature.
        flows: The stationary flow that goes both ways between each state and the next.
        circulation: A further flow around the states. Without it the chain is reversible.
        middle: The middle state's curvature and offset, from those of the first to the last's.
    """
    first = (1 - share + middle[0] * share - 1 / LARGEST_CURVATURE) / 2
    stationary = np.array([first, share, 1 - first - share])
    onwards = np.roll(np.diag(flows), 1, axis=1)
    flow = onwards + onwards.T + circulation * np.roll(np.eye(3), 1, axis=1)
    chain = _slowed(t, flow / stationary[:, None])
    curvatures = LARGEST_CURVATURE * np.array([-1, middle[0], 1])
    return chain and _scalar(chain, curvatures, [1, -middle[1], -1])


def countdown(t: float, rate: float, curvature: float) -> ReadyProblem | None:
    """One example of b-min-sep sampling, with the longest rest that keeps the distance within t.

    It leaves state 0, which has this curvature, with the probability rate / t.
    """

    def matrix(rest: int) -> np.ndarray:
        moves = np.eye(rest + 1, k=-1)
        moves[0, [0, rest]] = 1 - rate / t, rate / t
        return moves

    rests = range(math.floor(t), 1, -1)
    rest = next((each for each in rests if _distance(matrix(each)) <= t), None)
    if rest is None:
        return None
    chain = chains.finite(matrix(rest))
    return _first_against_others(chain, curvature)


def rotating(t: float, weights: np.ndarray, phase: float) -> ReadyProblem | None:
    """Two dimensions, on a cycle of three states. Each turns the offset by a third of a circle.

    Args:
        weights: Those of three parts of A_z - I: a saddle whose axes turn with the state, a spin,
            and a multiple of the identity. The last two are largest in the first state.
        phase: The angle of the first offset.
    """
    angles = 2 * np.pi * np.arange(3) / 3
    cos, sin = np.cos(angles), np.sin(angles)
    saddle, spin, scalar = weights
    parts = [-saddle * cos - scalar * cos, -saddle * sin - spin * cos]
    parts += [-saddle * sin + spin * cos, saddle * cos - scalar * cos]
    offsets = np.c_[np.cos(angles + phase), np.sin(angles + phase)]
    chain = _slowed(t, np.roll(np.eye(3), 1, axis=1))
    large = 4 * np.transpose(parts) / max(weights)  # so that it is drawn back to the limit
    return chain and _within_limits(chain, large, offsets)


def _first_against_others(chain: chains.FiniteChain, curvature: float) -> ReadyProblem:
    share = chain.analysis.stationary[0]
    others = np.ones(chain.n - 1)
    curvatures = np.r_[curvature, others * (1 - share * curvature) / (1 - share)]
    return _scalar(chain, curvatures, np.r_[1, -others])


def _scalar(chain: chains.FiniteChain, curvatures: ArrayLike, offsets: ArrayLike) -> ReadyProblem:
    return _within_limits(chain, np.c_[curvatures], np.c_[offsets])


def _within_limits(
    chain: chains.FiniteChain, entries: np.ndarray, offsets: np.ndarray
) -> ReadyProblem:
    """The field shifted to the mean curvature 1 and the optimum 0, and shrunk to the limits."""
    d = offsets.shape[1]
    limits = {"mu": 1, "L": LARGEST_CURVATURE, "noise": 1}
    family = problems.linear_family(chain, **limits, d=d, symmetric=d == 1)
    return family.member(entries=entries, offsets=offsets).value


def _slowed(t: float, rates: np.ndarray) -> chains.FiniteChain | None:
    """The chain of the summed distance t that jumps in proportion to these rates."""
    generator = (rates - np.diag(rates.sum(axis=1))) / rates.sum(axis=1).max()

    def matrix(wait: float) -> np.ndarray:
        return np.eye(len(rates)) + generator / wait

    def excess(wait: float) -> float:
        return _distance(matrix(wait)) - t

    if excess(_LEAST_WAIT) > 0:
        return None
    return chains.finite(matrix(optimize.brentq(excess, _LEAST_WAIT, 4 * t, rtol=1e-6)))


def _distance(matrix: np.ndarray) -> float:
    return markov.analyze(matrix).summed_distance


def ratio(problem: ReadyProblem, setting: Setting) -> Estimate:
    """R: the 1 - delta quantile of the largest (k + k0) gap, over t log(1/delta)."""
    window = {"steps": setting.steps, "envelope": setting.envelope}
    if np.size(problem.x_star) > 1:
        options = {"down_to": setting.delta / 10, "ensembles": _ENSEMBLES, "progress": False}
        tail = mcjax.deep_tail(problem, setting.method, key=jax.random.key(0), **window, **options)
        return Estimate(*tail.constant(setting.delta)[:3])
    tail = mcjax.exact_tail(problem, setting.method, **window, points=setting.points)
    return tail.constant(setting.delta)


def worst_ratio(
    family: Family,
    box: Mapping[str, Any],
    *,
    lead: float,
    searched: Sequence[float],
    evaluations: int,
    evaluated: Sequence[Sequence[float]],
) -> Plan:
    """Search a family for the largest R at one t and delta, and evaluate the winner at others.

    Args:
        lead: k0 / (t log(1/delta)), throughout.
        searched: The t and delta of the search.
        evaluated: The other pairs of t and delta.

    The findings are the search's, and R under the `name` of each setting, the searched one first.
    """
    home = Setting(*searched, lead)

    def instance(**parameters: Any) -> tuple | None:
        problem = family(home.t, **parameters)
        return None if problem is None else (problem, home.method, home.envelope)

    options = {"steps": home.steps, "delta": home.delta, "evaluations": evaluations}
    plan = studies.worst_case.plan(instance, box, **options, restarts=1)

    def conclude(results: Mapping[str, Any]) -> Report:
        search = plan.conclude(results)
        findings = {home.name: search["ratio"]}
        for t, delta in evaluated:
            setting = Setting(t, delta, lead)
            findings[setting.name] = Finding(*ratio(family(t, **search.arguments), setting))
        return Report(findings | dict(search), notes=search.notes)

    return Plan(plan.jobs, conclude)
