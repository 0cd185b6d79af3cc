"""The optimal action values of a finite decision process."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mcjax._util.errors import InputError
from mcjax.problems.approximation import MDP

_MOST_IMPROVEMENTS = 10_000
_ROUNDING = 16 * np.finfo(float).eps


class ActionValues(NamedTuple):
    q: np.ndarray  # -inf for a forbidden action
    tolerance: float  # the most by which a finite entry can differ from that of Q*


def optimal_values(mdp: MDP, discount: float) -> ActionValues:
    """Q* by policy iteration, which unlike value iteration is no slower at a discount near 1.

    Each entry is compared at its own size, so that a huge reward elsewhere hides no improvement.
    Bellman's operator T is a contraction, so |V - V*| <= |TV - V| / (1 - discount).
    """
    rewards = np.vecdot(mdp.transitions, np.where(np.isneginf(mdp.rewards), 0, mdp.rewards))
    states = np.arange(len(rewards))

    def backed_up(values: np.ndarray) -> np.ndarray:
        return np.where(mdp.allowed, rewards + discount * (mdp.transitions @ values), -np.inf)

    q = backed_up(np.zeros(len(states)))
    actions = q.argmax(axis=1)
    for _ in range(_MOST_IMPROVEMENTS):
        paid = rewards[states, actions]
        values, sizes = _discounted_sums(
            mdp.transitions[states, actions], discount, np.c_[paid, np.abs(paid)]
        ).T
        q = backed_up(values)
        best = q.argmax(axis=1)
        best_sizes = np.abs(rewards[states, best]) + mdp.transitions[states, best] @ sizes
        improves = q[states, best] > q[states, actions] + _ROUNDING * np.maximum(sizes, best_sizes)
        if not improves.any():
            break
        actions = np.where(improves, best, actions)
    values = q.max(axis=1)
    q = backed_up(values)
    residual = np.abs(q.max(axis=1) - values).max() + np.spacing(np.abs(values).max())
    entry_rounding = np.finfo(float).eps * np.abs(q[mdp.allowed]).max()
    return ActionValues(q, float(residual / (1 - discount) + entry_rounding))


def _discounted_sums(matrix: np.ndarray, discount: float, rewards: np.ndarray) -> np.ndarray:
    """(I - discount P)^-1 rewards, with no rounding from the states that a state cannot reach."""
    # The transpose's columns are diagonally dominant, so no rows are exchanged to mix the states.
    factors = linalg.lu_factor(np.eye(len(matrix)) - discount * matrix.T)
    sums = linalg.lu_solve(factors, rewards, trans=1)
    if not np.isfinite(sums).all():
        raise InputError(
            "The discounted sums of the rewards overflow float64. Scale the rewards down, and "
            "forbid an action by the reward -inf."
        )
    return sums
