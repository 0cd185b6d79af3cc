"""Whole questions: each study simulates, compares with the theory, and returns findings."""

from mcjax.studies._bias._study import bias
from mcjax.studies._compare._budgets import AXES as AXES
from mcjax.studies._compare._grids import Grid as Grid
from mcjax.studies._compare._grids import grid
from mcjax.studies._compare._study import compare
from mcjax.studies._convergence import convergence
from mcjax.studies._coverage._intervals import Interval
from mcjax.studies._coverage._study import coverage
from mcjax.studies._mixing_scaling._study import mixing_scaling
from mcjax.studies._sample_complexity import sample_complexity
from mcjax.studies._tail_growth import tail_growth
from mcjax.studies._tails import tails
from mcjax.studies._worst_case._study import worst_case
from mcjax.studies.evidence._exact_mean import ExactMean as ExactMean
from mcjax.studies.evidence._exact_mean import recursion_of as recursion_of
from mcjax.studies.evidence._gaps import Gaps
from mcjax.studies.evidence._sampled_mean import MeanGap as MeanGap
from mcjax.studies.evidence._summary import Summary as Summary
from mcjax.studies.evidence._verdicts import GapEvidence as GapEvidence
from mcjax.studies.evidence._verdicts import recorders_for_means as recorders_for_means
from mcjax.studies.framework._precision import computing_in as computing_in
from mcjax.studies.framework._report import Curve, Report
from mcjax.studies.framework._study import Plan, Study
from mcjax.studies.framework._table import findings_frame as findings_frame
from mcjax.studies.framework._views import count_verdicts as count_verdicts
from mcjax.studies.framework._views import report_html as report_html
from mcjax.studies.jobs._contract import KINDS as KINDS
from mcjax.studies.jobs._contract import AbstractJob as AbstractJob
from mcjax.studies.jobs._contract import Extent as Extent
from mcjax.studies.jobs._contract import Options as Options
from mcjax.studies.jobs._contract import RerunTooLongError as RerunTooLongError
from mcjax.studies.jobs._contract import TracedJob as TracedJob
from mcjax.studies.jobs._plain import Job
from mcjax.studies.jobs._plain import PlainRuns as PlainRuns
from mcjax.studies.jobs._summarised import SummarisedRuns as SummarisedRuns
from mcjax.studies.jobs._tail import TailJob
from mcjax.studies.pl_paper import pathwise
from mcjax.studies.stability_paper import generalization, optimization, stability

__all__ = [
    "Curve",
    "Gaps",
    "Interval",
    "Job",
    "Plan",
    "Report",
    "Study",
    "TailJob",
    "bias",
    "compare",
    "convergence",
    "coverage",
    "generalization",
    "grid",
    "mixing_scaling",
    "optimization",
    "pathwise",
    "sample_complexity",
    "stability",
    "tail_growth",
    "tails",
    "worst_case",
]
