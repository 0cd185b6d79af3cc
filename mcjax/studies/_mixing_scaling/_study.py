"""How the gap grows with the time that the chain takes to mix."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcjax import methods
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.chains import FiniteChain, iid, sticky
from mcjax.core import Method, Problem, Process
from mcjax.stats import Estimate, confidence_of_each, measured
from mcjax.studies._mixing_scaling._gaussian_limit import gaussian_limit
from mcjax.studies._mixing_scaling._sweep import Stage, Sweep
from mcjax.studies.evidence._deep_tails import SplittingChoice, with_guarantee
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._exact_mean import recursion_of, without_negligible_rounding
from mcjax.studies.framework._report import Curve, Report, measured_curve
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._subject import MethodChoice, check_choice, method_for

_SCALED_GAP = "(k+k0) gap"


@Study
def mixing_scaling(
    problem: Callable[[FiniteChain], Problem | Process],
    law: ArrayLike,
    *,
    runs: int,
    a: float | None = None,
    times: Sequence[float] = (4, 16, 64),
    k0_scale: float = 10.0,
    k0_power: float = 2.0,
    steps_per_k0: float = 50.0,
    delta: float = 0.01,
    method: MethodChoice = None,
    gaussian: bool = False,
    splitting: SplittingChoice = False,
) -> Plan:
    """The exponent of the mixing time t in the mean gap and in its uniform-in-time quantile.

    For each t this runs the step size `a / (k + k0)` on a sticky chain, and measures the last mean
    of `(k + k0) gap_k` and the 1 - delta quantile of its largest value. Here t is the sum over all
    steps of the chain's distance from its stationary distribution.

    An exponent near 1 says nothing of whether a high-probability bound needs t^2. If k0 grows
    faster than t, the central limit theorem forces it. If k0 grows as t, a change of the unit of
    time does. What can differ is the excess of the quantile over that of the Gaussian limit:
    ask for it with `gaussian=True`, at a small delta and with k0 near `t log(1/delta)`.

    Args:
        problem: Makes the problem, or a Process, from a chain. Start it at its optimum, or the
            start sets the quantile.
        law: The chain's stationary distribution, or n for the uniform one on n states.
        runs: The plain runs at each t. Without splitting, take about 40 / delta.
        a: The numerator of the step size. Not needed for a Process, which has its own.
        times: At least two values of t.
        k0_scale: The factor in `k0 = k0_scale * t^k0_power`.
        k0_power: The power in it. 0 keeps k0 fixed. Theorem 3.1 of the PL paper asks for 2, with
            a factor of millions.
        steps_per_k0: The horizon, as a multiple of k0.
        delta: The probability that the quantile is exceeded.
        method: A function that makes a `Method` from the schedule. By default `sgd`.
        gaussian: Whether to run the Gaussian limit too, over the same steps: the field
            linearised at the optimum, with independent normal noise of the chain's long-run
            covariance. It takes plain SGD, and a ready problem that has a `limit_law`.
        splitting: Whether the quantiles come from `deep_tail`, which reaches a tiny delta at the
            cost of a deep tail at each t. With "auto" they do if delta is below 1e-3 and below
            10 / runs.

    Returns:
        A report with the findings "mean_exponent" and "quantile_exponent", fitted over all times,
        and the same with "_last", between the last two. An unresolved value is NaN. `gaussian`
        adds the limit's four, with the prefix "gaussian_", and "excess": the quantile over the
        limit's at the largest t. The curves are "(k+k0) gap" and, with `gaussian`, "excess".
        Where the problem has an `exact_mean`, the mean's exponents are exact, and their details
        give the measured ones.

    Examples:
        A rare state whose noise pushes one way makes the tail heavier than the limit's.

        >>> import jax, mcjax
        >>> def rare(chain):
        ...     return mcjax.problems.quadratic(chain, [1, 1], [-1, 49])
        >>> options = dict(a=2, times=[2, 4], k0_scale=2, k0_power=1, steps_per_k0=10)
        >>> report = mixing_scaling(
        ...     rare, [0.98, 0.02], runs=4000, gaussian=True, key=jax.random.key(0), **options
        ... )
        >>> bool(report["excess"].low > 2)
        True
    """
    checks.function("problem", problem, "lambda chain: mcjax.problems.quadratic(chain, ...)")
    check_choice(method)
    if not isinstance(gaussian, bool):
        raise InputError(f"gaussian must be True or False; got {gaussian!r}.")
    law = iid(law).start
    delta = checks.share("delta", delta)
    least_time = 1 - law.min()  # that of independent draws
    ts = np.unique([checks.real("A time", t, least=least_time) for t in times])
    if len(ts) < 2:
        raise InputError(f"times must hold at least two values; got {times}.")
    if len({f"{t:g}" for t in ts}) < len(ts):
        raise InputError(f"times name the jobs, so they must differ in six digits; got {times}.")
    k0s = checks.real("k0_scale", k0_scale, above=0) * ts ** checks.real("k0_power", k0_power)
    steps_per_k0 = checks.real("steps_per_k0", steps_per_k0, above=0)

    def stage(t: float, k0: float) -> Stage:
        subject = problem(sticky(law, 1 - least_time / t))
        steps = round(steps_per_k0 * k0)
        its_method = _method(subject, method, a, k0)
        return Stage(f"t={t:g}", t, k0, steps, subject, its_method, recursion_of(subject))

    def sweep_of(stages: Sequence[Stage]) -> Sweep:
        return Sweep(stages, runs=runs, delta=delta, splitting=splitting)

    sweep = sweep_of([stage(t, k0) for t, k0 in zip(ts, k0s)])
    limit = sweep_of([_in_the_limit(each) for each in sweep.stages]) if gaussian else None

    def conclude(results: Mapping[str, Any]) -> Report:
        draft = Draft(findings=sweep.exponents(results, "the"))
        _add_curves(draft, sweep, results, prefix="")
        if sweep.is_set_by_start(results):
            draft.notes.append("The start sets the quantile. Start the problem at its optimum.")
        draft.notes += sweep.notes(results)
        if limit is not None:
            _add_limit(draft, sweep, limit, results)
        draft.notes = [*dict.fromkeys(draft.notes), _what_it_shows(k0_power, gaussian)]
        if any(each.method is None for each in sweep.stages):
            draft.notes.append(
                f"The exponents are those of (k+k0) gap, with k0 = {k0_scale:g} t^{k0_power:g}. "
                "Unless the process's gap falls as 1/(k+k0), they are not the gap's own."
            )
        return draft.report(*sweep.plain(results))

    return Plan(sweep.jobs if limit is None else sweep.jobs | limit.jobs, conclude)


def _method(
    subject: Problem | Process, choice: MethodChoice, a: float | None, k0: float
) -> Method | None:
    if isinstance(subject, Process):
        if choice is not None:
            raise InputError("A Process has its own update rule: leave the method out.")
        return None
    if isinstance(choice, Method):
        raise InputError(
            "This study scales the gap by k + k0 and changes k0 with t, so the method must follow "
            "its schedule. Pass method=lambda schedule: YourMethod(schedule)."
        )
    if a is None:
        raise InputError("Give a, for the step size a/(k+k0).")
    return method_for(choice or methods.sgd, methods.harmonic(a, k0))


def _in_the_limit(stage: Stage) -> Stage:
    subject, recursion = gaussian_limit(stage.subject, stage.method)
    name = f"Gaussian limit, {stage.name}"
    return stage._replace(name=name, subject=subject, find_recursion=lambda: recursion)


def _add_curves(draft: Draft, sweep: Sweep, results: Mapping[str, Any], prefix: str) -> None:
    curves = draft.curves[_SCALED_GAP]
    curves[f"{prefix}mean"] = measured_curve("t", sweep.ts, sweep.means(results))
    curves[f"{prefix}uniform quantile"] = measured_curve("t", sweep.ts, sweep.quantiles(results))
    if sweep.exact_means is not None:
        exact = without_negligible_rounding(sweep.exact_means)
        curves[f"{prefix}mean, exact"] = Curve("t", sweep.ts, *exact, "exact")


def _add_limit(draft: Draft, sweep: Sweep, limit: Sweep, results: Mapping[str, Any]) -> None:
    for name, finding in limit.exponents(results, "the Gaussian limit's").items():
        draft.findings[f"gaussian_{name}"] = finding
    _add_curves(draft, limit, results, prefix="Gaussian ")
    draft.notes += limit.notes(results)

    each = confidence_of_each(2)
    own = sweep.quantiles(results, each)
    normal = limit.quantiles(results, each)
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = Estimate(
            value=own.value / normal.value,
            low=np.maximum(own.low, 0) / normal.high,
            high=own.high / np.maximum(normal.low, 0),
        )
    curve = measured_curve("t", sweep.ts, excess)
    draft.curves["excess"]["uniform quantile"] = curve
    detail = f"The uniform quantile over the Gaussian limit's, at t = {sweep.ts[-1]:g}."
    finding = measured(excess, detail)
    draft.findings["excess"] = (
        with_guarantee(finding, np.inf) if sweep.is_split(results) else finding
    )


def _what_it_shows(k0_power: float, has_limit: bool) -> str:
    """Why the exponents cannot settle whether a bound needs t^2."""
    if k0_power < 1:
        return (
            "k0 falls behind t, so the first steps are ever larger for the chain. An exponent "
            "above 1 may be due to that, and says nothing of a bound that asks for a larger k0."
        )
    if k0_power == 1:
        cause = "With k0 in proportion to t, a change of the unit of time"
    else:
        cause = "With k0 growing faster than t, the central limit theorem"
    advice = "Read the excess" if has_limit else "Measure the excess with gaussian=True"
    return (
        f"{cause} takes SGD's exponents to 1 as t grows. So they are no evidence that a "
        f"bound's t^2 can be improved. {advice}, at several small deltas."
    )
