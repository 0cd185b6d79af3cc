"""Statistics over independent runs, in NumPy float64. The first axis always counts the runs."""

from mcjax.stats._crossings import calibrate, crossing
from mcjax.stats._crossings import clopper_pearson as clopper_pearson
from mcjax.stats._crossings import judge_counts as judge_counts
from mcjax.stats._crossings import judge_known_probability as judge_known_probability
from mcjax.stats._crossings import judge_probability as judge_probability
from mcjax.stats._crossings import judge_sups as judge_sups
from mcjax.stats._crossings import runs_to_calibrate as runs_to_calibrate
from mcjax.stats._estimates import CONFIDENCE as CONFIDENCE
from mcjax.stats._estimates import UNRESOLVED as UNRESOLVED
from mcjax.stats._estimates import Estimate
from mcjax.stats._estimates import Estimator as Estimator
from mcjax.stats._estimates import confidence_of_each as confidence_of_each
from mcjax.stats._estimates import error_per_side as error_per_side
from mcjax.stats._estimates import standard_error as standard_error
from mcjax.stats._findings import Finding, Hypothesis, Verdict
from mcjax.stats._findings import MainText as MainText
from mcjax.stats._findings import caveat_on as caveat_on
from mcjax.stats._findings import checked as checked
from mcjax.stats._findings import digits_of as digits_of
from mcjax.stats._findings import inconclusive as inconclusive
from mcjax.stats._findings import looseness as looseness
from mcjax.stats._findings import measured as measured
from mcjax.stats._findings import statements as statements
from mcjax.stats._findings import with_caveats as with_caveats
from mcjax.stats._growth import LEAST_LEVELS as LEAST_LEVELS
from mcjax.stats._growth import Growth as Growth
from mcjax.stats._growth import GrowthClass as GrowthClass
from mcjax.stats._growth import growth as growth
from mcjax.stats._histogram import RELATIVE_ERROR as RELATIVE_ERROR
from mcjax.stats._histogram import Histogram as Histogram
from mcjax.stats._means import mean
from mcjax.stats._means import mean_of_moments as mean_of_moments
from mcjax.stats._moments import Moments as Moments
from mcjax.stats._quantiles import check_levels as check_levels
from mcjax.stats._quantiles import interpolate as interpolate
from mcjax.stats._quantiles import quantiles
from mcjax.stats._rates import Decay, decay
from mcjax.stats._rates import exponent_within as exponent_within
from mcjax.stats._resampling import resample as resample
from mcjax.stats._resampling import slope as slope
from mcjax.stats._resolution import LEAST_RUNS_BEYOND as LEAST_RUNS_BEYOND
from mcjax.stats._resolution import hide_unresolved as hide_unresolved
from mcjax.stats._resolution import is_resolved as is_resolved
from mcjax.stats._resolution import needs_splitting as needs_splitting
from mcjax.stats._survival import Passages as Passages
from mcjax.stats._survival import Survival as Survival
from mcjax.stats._tail_index import Known as Known
from mcjax.stats._tail_index import TailCheck as TailCheck
from mcjax.stats._tail_index import TailIndex as TailIndex
from mcjax.stats._tail_index import check_tail as check_tail
from mcjax.stats._verdicts import FALSE_ALARM as FALSE_ALARM
from mcjax.stats._verdicts import Claim, judge
from mcjax.stats._verdicts import is_open as is_open
from mcjax.stats._verdicts import judge_exact as judge_exact
from mcjax.stats._verdicts import judge_search as judge_search
from mcjax.stats._verdicts import refuting_factor as refuting_factor

__all__ = [
    "Claim",
    "Decay",
    "Estimate",
    "Finding",
    "Hypothesis",
    "Verdict",
    "calibrate",
    "crossing",
    "decay",
    "judge",
    "mean",
    "quantiles",
]
