"""Finite Markov decision processes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.problems.approximation._tables import Order, by_state_and_action, read_tables
from mcjax.theory import Matrix, stochastic_matrix


@dataclass(frozen=True, eq=False)
class MDP:
    """What `mdp` and `garnet` make.

    Attributes:
        transitions: The probability of each next state, as (states, actions, states).
        rewards: The reward of each state, action and next state, in the same shape.
        states, actions: Their order, to which other labelled tables are matched.
    """

    transitions: np.ndarray
    rewards: np.ndarray
    states: Order = field(default_factory=Order)
    actions: Order = field(default_factory=Order)

    @cached_property
    def allowed(self) -> np.ndarray:
        """Whether each state allows each action. One that can bring the reward -inf is not."""
        return ~np.any(np.isneginf(self.rewards) & (self.transitions > 0), axis=2)

    @property
    def labels(self) -> Sequence[Hashable] | None:
        """The labels of the states, if a labelled table gave any."""
        return self.states.names or self.states.labels


def mdp(transitions: Matrix | Sequence[Matrix], rewards: Matrix | Sequence[Matrix]) -> MDP:
    """A finite Markov decision process, or a Markov reward process, which has one action.

    Either argument may be dense or sparse. DataFrames and DataArrays are matched by their labels
    on every axis. A state that no action leaves, and in which every reward is 0, is terminal:
    `td` and `q_learning` begin a new episode there.

    Args:
        transitions: P(s' | s, a), the probability of the next state s' after the action a in the
            state s, as (states, actions, states), or as a list with a sparse matrix or a DataFrame
            for each action. For a reward process, a transition matrix.
        rewards: They have the leading axes of `transitions`: r(s), r(s, a) or r(s, a, s'), and
            for a reward process r(s) or r(s, s'). The reward -inf forbids an action, whose
            probabilities may then all be 0.

    Returns:
        A process for `td` and `q_learning`. Its attributes `transitions` and `rewards` are both
        (states, actions, states).

    Examples:
        >>> import mcjax
        >>> mcjax.problems.mdp([[0.9, 0.1], [0.3, 0.7]], rewards=[0, 1]).transitions.shape
        (2, 1, 2)
    """
    given, rewards, states, actions = read_tables(transitions, rewards)
    _check_shape(given.shape)
    rewards = _spread_rewards(rewards, given.shape)
    if given.ndim == 2:
        given, rewards = given[:, None], rewards[:, None]
    _check_size(*given.shape[:2])
    state, action = np.nonzero(~given.any(axis=2) & np.isneginf(rewards).all(axis=2))
    given[state, action, state] = 1  # where a forbidden action leads does not matter
    matrices = [_of_action(given, action) for action in range(given.shape[1])]
    process = MDP(np.stack(matrices, axis=1), rewards, states, actions)
    has_action = process.allowed.any(axis=1)
    if not has_action.all():
        raise InputError(
            f"The reward -inf forbids every action in state {states.name(has_action.argmin())}. "
            "Give one of them a finite reward. A terminal state stays put with the reward 0."
        )
    return process


def garnet(states: int, actions: int, branches: int, *, seed: int = 0) -> MDP:
    """A random decision process, in which each state and action leads to a few random states.

    Their probabilities are uniform on the simplex, and each reward r(s, a) is uniform on [0, 1].

    Args:
        states: The number of states.
        actions: The number of actions.
        branches: How many different states each state and action can lead to.
        seed: It fixes the process, on every machine.

    Returns:
        A process for `td` and `q_learning`, as from `mdp`.

    Examples:
        >>> import mcjax, numpy as np
        >>> int(np.count_nonzero(mcjax.problems.garnet(10, 2, branches=3).transitions))
        60
    """
    states = checks.count("states", states)
    actions = checks.count("actions", actions)
    branches = checks.count("branches", branches, most=states)
    _check_size(states, actions)
    random = seeded(seed)
    transitions = np.zeros((states, actions, states))
    for row in transitions.reshape(-1, states):
        successors = random.choice(states, branches, replace=False)
        row[successors] = random.dirichlet(np.ones(branches))
    rewards = random.uniform(size=(states, actions))
    return MDP(transitions, _spread_rewards(rewards, transitions.shape))


def seeded(seed: int) -> np.random.RandomState:
    """NumPy's older generator, since only its draws are the same in every version."""
    return np.random.RandomState(checks.count("seed", seed, least=0, most=2**32 - 1))


def _of_action(transitions: np.ndarray, action: int) -> np.ndarray:
    try:
        return stochastic_matrix(transitions[:, action]).toarray()
    except InputError as error:
        if transitions.shape[1] == 1:
            raise
        raise InputError(f"transitions[:, {action}, :] cannot be used. {error}") from None


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) in (2, 3) and shape[0] == shape[-1]:
        return
    remedy = ""
    if len(shape) == 3 and shape[1] == shape[2]:
        remedy = " If the action comes first, pass np.transpose(transitions, (1, 0, 2))."
    elif len(shape) == 3 and shape[0] == shape[1]:
        remedy = " If the action comes last, pass np.transpose(transitions, (0, 2, 1))."
    elif len(shape) == 2 and shape[0] % shape[1] == 0:
        remedy = (
            " If the rows go through the actions of one state after another, pass "
            f"np.reshape(transitions, ({shape[1]}, -1, {shape[1]}))."
        )
    raise InputError(
        "transitions must be (states, actions, states), or square for a reward process; "
        f"got {shape}.{remedy}"
    )


def _spread_rewards(rewards: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A view of the rewards in the shape of the transitions."""
    checks.finite_array("rewards", np.where(np.isneginf(rewards), 0, rewards))
    allowed = [shape[:axes] for axes in range(1, len(shape) + 1)]
    if rewards.shape not in allowed:
        listed = " or ".join(map(str, allowed))
        raise InputError(f"rewards must have the shape {listed}; got {rewards.shape}.")
    missing_axes = tuple(range(rewards.ndim, len(shape)))
    return np.broadcast_to(np.expand_dims(rewards, missing_axes), shape)


def _check_size(states: int, actions: int) -> None:
    checks.fits_in_memory(
        f"A process with {states:,} states and {actions:,} action(s)",
        24.0 * states**2 * actions,
        "Write its chain and field by hand, as a mcjax.Problem.",
    )


def check_mdp(mdp: object) -> MDP:
    """The argument, if it is a decision process."""
    if not isinstance(mdp, MDP):
        raise InputError(
            "mdp must come from problems.mdp(transitions, rewards) or problems.garnet; "
            f"got {type(mdp).__name__}."
        )
    return mdp


def check_policy(mdp: MDP, policy: ArrayLike | None) -> np.ndarray:
    """The probability of each action in each state; by default uniform on the allowed ones."""
    n, actions = mdp.allowed.shape
    if policy is None:
        return mdp.allowed / mdp.allowed.sum(axis=1, keepdims=True)
    policy = by_state_and_action("policy", policy, mdp.states, mdp.actions)
    given = checks.finite_array("policy", policy)
    if given.shape != (n, actions):
        raise InputError(
            f"policy must be ({n}, {actions}): the probability of each action in each state; got "
            f"{given.shape}. For one action in each state, pass np.eye({actions})[actions]."
        )
    if given[~mdp.allowed].any():
        state, action = np.argwhere(~mdp.allowed & (given != 0))[0]
        raise InputError(
            f"The policy takes action {mdp.actions.name(action)} in state "
            f"{mdp.states.name(state)}, which the reward -inf forbids. "
            "Move its probability to the other actions."
        )
    return np.array([checks.law(f"policy[{s}]", row, actions) for s, row in enumerate(given)])
