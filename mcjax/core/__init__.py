"""The contracts: what a chain, a problem, a method and a process must offer."""

from mcjax.core._agents import (
    Agents,
    Copies,
    IndependentChains,
    MeanField,
    Members,
    consensus,
    mean_over_agents,
)
from mcjax.core._chain import Chain, ControlledChain, check_chain
from mcjax.core._family import Family, Member, Size
from mcjax.core._host import OnHost
from mcjax.core._method import Method, Schedule
from mcjax.core._oracle import Oracle
from mcjax.core._problem import Problem, descent_field, with_metrics
from mcjax.core._process import Process
from mcjax.core._saddle import SaddleProblem
from mcjax.core._stacking import stack
from mcjax.core._starts import checked_start, is_sampler
from mcjax.core._validation import call_checked, check_scalar

__all__ = [
    "Agents",
    "Chain",
    "ControlledChain",
    "Copies",
    "Family",
    "IndependentChains",
    "MeanField",
    "Member",
    "Members",
    "Method",
    "OnHost",
    "Oracle",
    "Problem",
    "Process",
    "SaddleProblem",
    "Schedule",
    "Size",
    "call_checked",
    "check_chain",
    "check_scalar",
    "checked_start",
    "consensus",
    "descent_field",
    "is_sampler",
    "mean_over_agents",
    "stack",
    "with_metrics",
]
