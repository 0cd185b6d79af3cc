"""Linear stochastic approximation: affine fields that need not be gradients, such as TD(0)'s."""

from mcjax.problems.approximation import _episodes as episodes
from mcjax.problems.approximation._linear import (
    half_squared_distance,
    linear,
    stable_root,
    stiffness,
)
from mcjax.problems.approximation._mdp import MDP, check_mdp, check_policy, garnet, mdp
from mcjax.problems.approximation._tables import by_state_and_action
from mcjax.problems.approximation._td import td

__all__ = [
    "MDP",
    "by_state_and_action",
    "check_mdp",
    "check_policy",
    "episodes",
    "garnet",
    "half_squared_distance",
    "linear",
    "mdp",
    "stable_root",
    "stiffness",
    "td",
]
