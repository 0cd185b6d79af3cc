"""A token that walks a graph and learns from each node's rows, with any convex loss."""

from mcjax.problems.tokens._losses import Loss, LossName, model
from mcjax.problems.tokens._objective import Objective
from mcjax.problems.tokens._splits import Split, deal
from mcjax.problems.tokens._token import mean_objective, token_learning

__all__ = [
    "Loss",
    "LossName",
    "Objective",
    "Split",
    "deal",
    "mean_objective",
    "model",
    "token_learning",
]
