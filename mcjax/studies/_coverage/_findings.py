"""What is counted of the runs, and the coverages, widths and distances that the counts give."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from mcjax import stats
from mcjax.display import formatting
from mcjax.engine import Result
from mcjax.stats import CONFIDENCE, Estimate, Histogram
from mcjax.studies._coverage._inference import ERROR, HALF_WIDTH, STANDARDIZED, Inference
from mcjax.studies._coverage._intervals import TrueCovariance
from mcjax.studies.evidence._draft import Draft
from mcjax.studies.evidence._tally import Counted, Tally
from mcjax.studies.framework._report import known_curve, measured_curve

KOLMOGOROV = "Kolmogorov distance"

_AXIS = "averaged iterates n"
_CELLS = 2**13  # of equal normal probability, in which the standardized errors are counted
_LEAST_ROUNDINGS = 100  # of the optimum, that a width must span
_COVERED = "covered by "
_INVALID = "invalid in "
_INFINITE = "infinite in "


def count(result: Result) -> Counted:
    """A run that has diverged is covered by no interval."""
    errors = np.abs(result[ERROR])
    is_finite = np.isfinite(errors)
    counted = Counted({}, {})
    for quantity in result.names:
        if not quantity.startswith(HALF_WIDTH):
            continue
        name = quantity.removeprefix(HALF_WIDTH)
        half_widths = np.asarray(result[quantity])
        is_valid = half_widths >= 0
        counted.counts[_COVERED + name] = np.sum(is_finite & (errors <= half_widths), axis=0)
        counted.counts[_INVALID + name] = np.sum(is_finite & ~is_valid, axis=0)
        counted.counts[_INFINITE + name] = np.sum(is_finite & (half_widths == np.inf), axis=0)
        widths = np.where(is_valid, 2 * half_widths, np.inf)
        counted.histograms[name] = [Histogram.of(column) for column in widths.T]
    if STANDARDIZED in result:
        normal = special.ndtr(np.nan_to_num(np.asarray(result[STANDARDIZED], float), nan=np.inf))
        cells = np.minimum(normal * _CELLS, _CELLS - 1).astype(int)
        counted.counts[STANDARDIZED] = np.array([np.bincount(c, minlength=_CELLS) for c in cells.T])
    return counted


def add_coverages(
    draft: Draft, tally: Tally, inference: Inference, descriptions: Mapping[str, str]
) -> None:
    """Add a finding and two curves for each interval, in the order of the descriptions."""
    n = tally.steps - inference.burn_in
    runs = len(tally.runs)
    side = stats.error_per_side(CONFIDENCE, len(n))
    for name, description in descriptions.items():
        interval = inference.intervals[name]
        covered = stats.clopper_pearson(tally.counts[_COVERED + name], runs, side)
        if isinstance(interval, TrueCovariance):
            widths = 2 * interval.exact_half_width(n, inference.level)
            width = known_curve(_AXIS, n, widths, "exact")
        else:
            medians = [each.quantiles(np.array(0.5), side) for each in tally.histograms[name]]
            width = measured_curve(_AXIS, n, np.transpose(medians))
        covered, rounding = _unless_rounding_decides(covered, width.value, tally, inference)
        draft.curves["coverage"][name] = measured_curve(_AXIS, n, covered)
        draft.curves["median width"][name] = width
        detail = (
            f"The coverage at n = {n[-1]:,}, for the level {inference.level:g}. The median width "
            f"is {formatting.number(width.value[-1], 3)}. {description}"
        )
        draft.findings[name] = stats.measured(covered, detail, rounding, *_caveats(tally, name))
    if descriptions:
        draft.curves["coverage"]["level"] = known_curve(_AXIS, n, inference.level, "exact")


def _caveats(tally: Tally, name: str) -> list[str]:
    meanings = {
        _INVALID: "NaN or negative, and covers nothing",
        _INFINITE: "infinite, and covers everything",
    }
    return [
        f"In up to {most:,} of {len(tally.runs):,} runs its width is {meaning}."
        for kind, meaning in meanings.items()
        if (most := tally.counts[kind + name].max())
    ]


def add_kolmogorov_distance(draft: Draft, tally: Tally, inference: Inference) -> None:
    """Add the distance to the normal limit, with the band of Dvoretzky, Kiefer and Wolfowitz."""
    assert inference.variance is not None
    n = tally.steps - inference.burn_in
    runs = len(tally.runs)
    shares_below = tally.counts[STANDARDIZED].cumsum(axis=1) / runs
    seen = np.abs(shares_below - np.arange(1, _CELLS + 1) / _CELLS).max(axis=1)
    margin = math.sqrt(-math.log(stats.error_per_side(CONFIDENCE, len(n))) / (2 * runs))
    distance = Estimate(
        value=np.where(seen > margin, seen, np.nan),  # a smaller one may be sampling error alone
        low=np.maximum(seen - margin, 0),
        high=np.minimum(seen + margin + 1 / _CELLS, 1),
    )
    deviations = np.sqrt(inference.variance / n)
    distance, rounding = _unless_rounding_decides(distance, deviations, tally, inference)
    draft.curves[KOLMOGOROV]["to the normal limit"] = measured_curve(_AXIS, n, distance)
    detail = f"That of the standardized error from the standard normal, at n = {n[-1]:,}."
    too_small = f"{runs:,} runs resolve no distance below {margin:.2g}."
    caveat = "" if seen[-1] > margin else too_small
    draft.findings[KOLMOGOROV] = stats.measured(distance, detail, rounding or caveat)


def _unless_rounding_decides(
    shares: Estimate, scales: np.ndarray, tally: Tally, inference: Inference
) -> tuple[Estimate, str]:
    """The shares, unresolved where they rest on distances that are lost beside x*; a caveat."""
    precision = tally.settings["precision"]
    is_lost = scales < _LEAST_ROUNDINGS * np.finfo(precision).eps * inference.size
    known = (np.where(is_lost, unknown, part) for unknown, part in zip((np.nan, 0, 1), shares))
    caveat = f"It is decided by the rounding of u'x* = {inference.truth:g} in {precision}."
    return Estimate(*known), caveat if is_lost[-1] else ""
