"""Whole questions: each study simulates, compares with the theory, and returns findings."""

from mcjax.studies._convergence import convergence
from mcjax.studies._report import Curve, Report
from mcjax.studies._study import Job, Plan, Study

__all__ = ["Curve", "Job", "Plan", "Report", "Study", "convergence"]
