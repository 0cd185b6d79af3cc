"""One trajectory of a decision process, which begins a new episode at each terminal state."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.problems.approximation._mdp import MDP
from mcjax.theory import MoveAnalysis, stochastic_matrix
from mcjax.theory.markov import MatrixAnalysis

HOW_TO_END_EPISODES = (
    "To end an episode in a state, let it stay put with the reward 0, and pay any final reward on "
    "the move into it."
)


class Trajectory(NamedTuple):
    """The chain of a policy's moves (s, a, s').

    Attributes:
        moves: Its analysis. With episodes, its states are those that are not terminal, and one
            more that stands for the end of an episode, whose moves are the next episode's first.
        source, action, target: The s, a and s' of each move, as the process numbers them.
    """

    moves: MoveAnalysis
    source: np.ndarray
    action: np.ndarray
    target: np.ndarray


def terminal_states(mdp: MDP, taken: np.ndarray) -> np.ndarray:
    """Whether each state is terminal: the actions marked in `taken` stay there, and pay nothing."""
    states = np.arange(len(taken))
    stays = mdp.transitions[states, :, states] > 0
    stays &= np.count_nonzero(mdp.transitions, axis=2) == 1
    is_terminal = np.all(~taken | (stays & (mdp.rewards[states, :, states] == 0)), axis=1)
    return is_terminal & ~is_terminal.all()  # with no other state, there is no episode to end


def first_state(mdp: MDP, start: ArrayLike | None, is_terminal: np.ndarray) -> np.ndarray:
    """The distribution of an episode's first state, which is not terminal; uniform by default."""
    n = len(is_terminal)
    start = mdp.states.arrange("start", start)
    if start is None:
        weights = np.ones(n)
    elif np.ndim(start) == 0:
        weights = np.arange(n) == checks.count("start", start, least=0, most=n - 1)
    else:
        weights = checks.law("start", start, n)
    weights = np.where(is_terminal, 0.0, weights)
    if not weights.any():
        raise InputError(
            "start is terminal, so every episode would end before its first move. Start in "
            f"another state, as with start={is_terminal.argmin()}."
        )
    return weights / weights.sum()


def continuing(mdp: MDP, policy: np.ndarray) -> Trajectory:
    """The moves that can occur, in lexicographic order, with no restarts."""
    probabilities = policy[..., None] * mdp.transitions
    states = MatrixAnalysis(stochastic_matrix(probabilities.sum(axis=1)), mdp.labels)
    source, action, target = np.nonzero(probabilities)
    moves = MoveAnalysis(states, source, target, probabilities[source, action, target])
    return Trajectory(moves, source, action, target)


def episodic(whole: Trajectory, is_terminal: np.ndarray, first: np.ndarray) -> Trajectory:
    """The moves from states that are not terminal, and then those again that begin an episode."""
    within = np.flatnonzero(~is_terminal[whole.source])
    opening = np.flatnonzero(first[whole.source])
    kept = np.r_[within, opening]
    end = np.count_nonzero(~is_terminal)
    renumbered = np.where(is_terminal, end, np.cumsum(~is_terminal) - 1)
    source = np.r_[renumbered[whole.source[within]], np.full(len(opening), end)]
    target = renumbered[whole.target[kept]]
    probability = np.r_[whole.moves.probability[within], whole.moves.leaving(first)[opening]]
    matrix = sparse.csr_array((probability, (source, target)), shape=(end + 1, end + 1))
    moves = MoveAnalysis(MatrixAnalysis(stochastic_matrix(matrix)), source, target, probability)
    return Trajectory(moves, whole.source[kept], whole.action[kept], whole.target[kept])


def recurrent_classes(trajectory: Trajectory) -> list[np.ndarray]:
    """The sets of the process's states in one of which the trajectory stays in the long run."""
    moves = trajectory.moves
    return [
        np.unique(trajectory.source[np.isin(moves.source, states)])
        for states in moves.states.closed_classes
    ]
