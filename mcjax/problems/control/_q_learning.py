"""Tabular Q-learning."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax import methods
from mcjax._util import checks
from mcjax._util.bits import threshold
from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import as_pytree
from mcjax.core import Chain, ControlledChain, Method, Oracle, Problem, Schedule
from mcjax.methods import CompensatedSum
from mcjax.problems._least_squares import start_or_zero
from mcjax.problems.approximation import MDP, by_state_and_action, check_mdp, check_policy, episodes
from mcjax.problems.control._bellman import ActionValues, optimal_values
from mcjax.problems.control._trajectory import EpsilonGreedy, Experience, FixedPolicy, action_values


class OneEntry(Method):
    """SGD for a field that is zero off the sample's entry of the table, at that entry's cost."""

    schedule: Schedule

    def init(self, x0: jax.Array, oracle: Oracle) -> CompensatedSum:
        if not isinstance(oracle.z, Experience):
            raise InputError("This method is for q_learning's problems. Use mcjax.sgd for others.")
        return CompensatedSum.of(x0)

    def step(
        self, key: jax.Array, k: jax.Array, state: CompensatedSum, oracle: Oracle
    ) -> CompensatedSum:
        place = oracle.z.state, oracle.z.action
        move = -methods.size_at(self.schedule, k) * oracle.field(state.total)[place]
        entry = jax.tree.map(lambda table: table[place], state).plus(move)
        return jax.tree.map(lambda table, new: table.at[place].set(new), state, entry)

    def output(self, state: CompensatedSum) -> jax.Array:
        return state.total

    def step_size_schedule(self) -> Schedule:
        return self.schedule


class QLearning(Problem):
    """The problem that `q_learning` makes."""

    _optimum: ActionValues
    _method: OneEntry | None

    def __init__(
        self,
        chain: Chain | ControlledChain,
        discount: float,
        optimum: ActionValues,
        allowed: np.ndarray | None,
        x0: np.ndarray,
        method: OneEntry | None,
    ) -> None:
        def grad(q: jax.Array, z: Experience, key: jax.Array) -> jax.Array:
            target = z.reward + discount * action_values(q, z.following, allowed).max()
            states, actions = jnp.indices(q.shape, jnp.int32)
            is_visited = (states == z.state) & (actions == z.action)
            return jnp.where(is_visited, q[z.state, z.action] - target, 0)

        finite_optimum = np.where(np.isneginf(optimum.q), 0, optimum.q)

        def errors(q: jax.Array) -> jax.Array:
            difference = q - finite_optimum
            return difference if allowed is None else jnp.where(allowed, difference, 0)

        def gap(q: jax.Array) -> jax.Array:
            return jnp.sum(errors(q) ** 2) / 2

        def largest_error(q: jax.Array) -> jax.Array:
            return jnp.abs(errors(q)).max()

        super().__init__(chain, x0=x0, grad=grad, gap=gap, metrics={"largest_error": largest_error})
        self._optimum = optimum
        self._method = method

    @property
    def x_star(self) -> np.ndarray:
        """Q*, as (states, actions); -inf for a forbidden action."""
        return self._optimum.q

    @property
    def tolerance(self) -> float:
        """The most by which an entry of `x_star` can be wrong."""
        return self._optimum.tolerance

    def default_method(self) -> Method:
        if self._method is None:
            raise InputError("Give q_learning a schedule, or pass a method such as mcjax.sgd(0.1).")
        return self._method


def q_learning(
    mdp: MDP,
    discount: float,
    *,
    schedule: Schedule | float | None = None,
    policy: ArrayLike | None = None,
    epsilon: float | None = None,
    start: int | ArrayLike | None = None,
    x0: ArrayLike | None = None,
) -> QLearning:
    r"""Learn the optimal action values Q* along one trajectory, in a table.

    After the action a in the state s has led to $s'$ with the reward r, SGD with the step size
    $\alpha_k$ takes

    $$Q(s, a) \leftarrow Q(s, a) + \alpha_k \, (r + \gamma \max_b Q(s', b) - Q(s, a)).$$

    A sample has the fields `state`, `action`, `reward` and `following`.

    A terminal state, which no action leaves and in which every reward is 0, has the value 0. The
    step into it is followed by the first of a new episode. An action with the reward -inf is never
    taken: the maximum and the gap leave it out, and its entry of the table stays at 0.

    Args:
        mdp: What `mdp` or `garnet` returns.
        discount: $\gamma$, at least 0 and below 1.
        schedule: The step sizes of the default method, which is `sgd(schedule)` at the cost of one
            row of the table. Any method may be used, but others go over the whole table at a step.
        policy: The probability of each action, as (states, actions); by default uniform on the
            actions that are not forbidden.
        epsilon: If given, follow `policy` with only this probability, and otherwise take the first
            action of largest Q. The very first action follows `policy`.
        start: The first state of each episode: a state or a probability vector. By default it is
            uniform on the states that are not terminal.
        x0: The first table, or one number for all its entries; zero by default, and always in a
            terminal state.

    Returns:
        A `Problem` with the gap |Q - Q*|^2 / 2 and the metric "largest_error", max |Q - Q*|. Its
        `x_star` is Q*, as (states, actions), and no entry is off by more than its `tolerance`.

    Examples:
        >>> from mcjax import problems
        >>> one_state = problems.mdp([[[1.0], [1.0]]], rewards=[[0, 1]])
        >>> problems.q_learning(one_state, discount=0.5, schedule=0.1).x_star
        array([[1., 2.]])
    """
    mdp = check_mdp(mdp)
    discount = checks.real("discount", discount, least=0, below=1)
    policy = check_policy(mdp, policy)
    is_terminal = episodes.terminal_states(mdp, mdp.allowed)
    first = episodes.first_state(mdp, start, is_terminal)
    is_learned = mdp.allowed & ~is_terminal[:, None]
    x0 = _first_table(mdp, x0, is_learned)
    allowed = None if mdp.allowed.all() else mdp.allowed
    chain = FixedPolicy(mdp, policy, first, is_terminal)
    if epsilon is not None:
        epsilon = checks.real("epsilon", epsilon, above=0, most=1)
        chain = EpsilonGreedy(chain, threshold(epsilon), allowed)
    method = None
    if schedule is not None:
        method = OneEntry(as_pytree(schedule if callable(schedule) else methods.constant(schedule)))
    _warn_of_unvisited_entries(mdp, policy, first, is_terminal)
    return QLearning(chain, discount, optimal_values(mdp, discount), allowed, x0, method)


def _first_table(mdp: MDP, x0: ArrayLike | None, is_learned: np.ndarray) -> np.ndarray:
    """x0 as (states, actions), with 0 in the entries that are not learned."""
    table = by_state_and_action("x0", 0 if x0 is None else x0, mdp.states, mdp.actions)
    if table.shape in ((), is_learned.shape):
        table = np.where(is_learned, table, 0)
    return start_or_zero("x0", table, is_learned.shape)


def _warn_of_unvisited_entries(
    mdp: MDP, policy: np.ndarray, first: np.ndarray, is_terminal: np.ndarray
) -> None:
    trajectory = episodes.continuing(mdp, policy)
    if is_terminal.any():
        trajectory = episodes.episodic(trajectory, is_terminal, first)
    is_missed = ~is_terminal
    is_missed[episodes.recurrent_classes(trajectory)[0]] = False
    untaken = np.argwhere((policy == 0) & mdp.allowed & ~is_terminal[:, None])
    if untaken.size:
        state, action = untaken[0]
        action, state = mdp.actions.name(action), mdp.states.name(state)
        cause = f"The policy never takes action {action} in state {state}"
        remedy = "Give every action that is not forbidden a positive probability."
    elif is_missed.any():
        state = mdp.states.name(is_missed.argmax())
        cause = f"A trajectory can leave state {state} for good, or never reach it"
        remedy = f"Drop that state, or let episodes `start` there. {episodes.HOW_TO_END_EPISODES}"
    else:
        return
    warn(f"{cause}, so some entries of Q may never be learned, and the gap level off. {remedy}")
