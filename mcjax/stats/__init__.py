"""Statistics over independent runs, in NumPy float64. The first axis always counts the runs."""

from mcjax.stats._crossings import calibrate, crossing
from mcjax.stats._estimates import Estimate, mean
from mcjax.stats._quantiles import quantiles
from mcjax.stats._rates import Decay, decay
from mcjax.stats._verdicts import Finding, Hypothesis, Verdict

__all__ = [
    "Decay",
    "Estimate",
    "Finding",
    "Hypothesis",
    "Verdict",
    "calibrate",
    "crossing",
    "decay",
    "mean",
    "quantiles",
]
