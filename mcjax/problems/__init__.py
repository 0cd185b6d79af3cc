"""The catalogue: ready problems, which know their optimum and their constants."""

from mcjax.core import with_metrics
from mcjax.problems._exact_tail import ExactTail as ExactTail
from mcjax.problems._exact_tail import exact_tail as exact_tail
from mcjax.problems._facts import mixing_facts as mixing_facts
from mcjax.problems._facts import summed_distance as summed_distance
from mcjax.problems._family import linear_family
from mcjax.problems._noise import NO_VARIANCE as NO_VARIANCE
from mcjax.problems._noise import with_noise
from mcjax.problems._plain_sgd import PlainSGD as PlainSGD
from mcjax.problems._plain_sgd import plain_sgd as plain_sgd
from mcjax.problems._ready import ReadyProblem
from mcjax.problems._ready import step_sizes as step_sizes
from mcjax.problems._repellence import with_repellence
from mcjax.problems._worst_case import first_gap as first_gap
from mcjax.problems._worst_case import largest_gap as largest_gap
from mcjax.problems.approximation import garnet, linear, mdp, td
from mcjax.problems.control import q_learning
from mcjax.problems.learning import (
    Learning,
    linear_model,
    nearly_tight,
    pairwise_auc,
    saddle_family,
    square_auc,
)
from mcjax.problems.learning import Section as Section
from mcjax.problems.learning import least as least
from mcjax.problems.nonconvex import nonconvex_pl
from mcjax.problems.quadratics import quadratic, system_identification, token_regression
from mcjax.problems.subsampled import supervised, supervised_model, wide_network
from mcjax.problems.teams import agents, divided
from mcjax.problems.tokens import token_learning

__all__ = [
    "Learning",
    "ReadyProblem",
    "agents",
    "divided",
    "garnet",
    "linear",
    "linear_family",
    "linear_model",
    "mdp",
    "nearly_tight",
    "nonconvex_pl",
    "pairwise_auc",
    "q_learning",
    "quadratic",
    "saddle_family",
    "square_auc",
    "supervised",
    "supervised_model",
    "system_identification",
    "td",
    "token_learning",
    "token_regression",
    "wide_network",
    "with_metrics",
    "with_noise",
    "with_repellence",
]
