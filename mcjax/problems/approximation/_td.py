"""TD(0) with linear features."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from mcjax import chains
from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.jax_helpers import look_up
from mcjax.problems import _rank
from mcjax.problems._facts import Field
from mcjax.problems._least_squares import start_or_zero
from mcjax.problems._ready import ReadyProblem
from mcjax.problems.approximation import _episodes
from mcjax.problems.approximation._episodes import Trajectory
from mcjax.problems.approximation._linear import Root, Samples, linear_problem, stable_root
from mcjax.problems.approximation._mdp import MDP, check_mdp, check_policy, seeded

_MOST_ENTRIES = 2 * 10**7  # of all the A_z together; their recursion holds several such arrays
_ROOT_OF_ROUNDING = 1e-5  # features this near to dependence can make the mean matrix singular
_CACHED_ENTRIES = 2**13  # of the moves' features, so that their table fits the second-level cache


def td(
    mdp: MDP,
    discount: float,
    *,
    features: ArrayLike | int | None = None,
    policy: ArrayLike | None = None,
    start: int | ArrayLike | str = "stationary",
    x0: ArrayLike | None = None,
    seed: int = 0,
    independent: bool = False,
) -> ReadyProblem:
    r"""Evaluate a policy by TD(0), along one trajectory.

    A state s with the features $\phi(s)$ is given the value $\phi(s)^\top x$. After a move to $s'$
    with the reward r, SGD with the step size $\alpha_k$ takes

    $$x \leftarrow x + \alpha_k \,
    (r + \gamma \, \phi(s')^\top x - \phi(s)^\top x) \, \phi(s).$$

    A sample is the number of a move (s, a, s'), in lexicographic order of those that can occur. So
    the reward is that of the action drawn, with its noise.

    A state in which the policy stays for ever with the reward 0 is terminal. Its value is 0,
    whatever its features, and the move into it is followed by the first move of a new episode.
    Those first moves have numbers of their own, after the others.

    Args:
        mdp: What `mdp` or `garnet` returns.
        discount: $\gamma$, at least 0 and below 1.
        features: $\phi$, as (states, d). A number d draws random rows of length 1. By default each
            state has its own entry of x, and `x_star` is the policy's value function.
        policy: The probability of each action, as (states, actions); by default uniform on the
            actions that are not forbidden.
        start: The first state, of every episode if there are terminal states: a state, a
            probability vector, or "stationary". With "stationary", episodes begin uniformly at
            random, and the trajectory begins in its stationary distribution.
        x0: The start; zero by default, and always for an entry that only terminal states use.
        seed: That of random features.
        independent: Draw every move afresh from the trajectory's stationary distribution. The fixed
            point stays the same, so this is the baseline for what the trajectory's memory costs.

    Returns:
        A problem with the exact answers of `linear`. Its gap is |x - x*|^2 / 2, where x* is TD's
        fixed point.

    Examples:
        >>> from mcjax import problems
        >>> process = problems.mdp([[0.5, 0.5], [0.5, 0.5]], rewards=[0, 1])
        >>> problems.td(process, discount=0.5).x_star
        array([0.5, 1.5])
    """
    mdp = check_mdp(mdp)
    discount = checks.real("discount", discount, least=0, below=1)
    checks.one_of("independent", independent, [False, True])
    policy = check_policy(mdp, policy)
    is_terminal = _episodes.terminal_states(mdp, policy > 0)
    phi = _check_features(mdp, features, seed)
    is_unused = phi[is_terminal].any(axis=0) & ~phi[~is_terminal].any(axis=0)
    phi[is_terminal] = 0
    x0 = np.where(is_unused, 0, _check_start(mdp, features, x0, phi.shape[1]))

    whole = _episodes.continuing(mdp, policy)
    trajectory, first, visits = _follow(mdp, whole, is_terminal, start)
    moves, source, action, target = trajectory
    rewards = mdp.rewards[source, action, target]
    mean_rewards = whole.moves.choices @ mdp.rewards[whole.source, whole.action, whole.target]
    used = np.ascontiguousarray(phi[:, ~is_unused])
    if used.size == 0:
        raise InputError("The features are 0 in every state that is not terminal. Give others.")
    weighted = used.T * visits
    root = stable_root(
        weighted @ (used - discount * (whole.moves.states.matrix @ used)),
        weighted @ mean_rewards,
        find_remedy=lambda: _why_singular(mdp, used, visits, is_terminal, features is None),
    )
    # No move changes an unused entry. A pull towards its value 0 keeps the mean matrix stable.
    pull = is_unused * np.real(root.eigenvalues).min()
    root = _with_unused(root, pull)
    checks.fits_in_memory(
        f"The features of {moves.n:,} moves",
        32.0 * moves.n * phi.shape[1],
        "Pass `features` with fewer columns.",
    )
    left = phi[source]
    right = left - discount * phi[target]

    def find_matrices() -> np.ndarray:
        if left.size * phi.shape[1] > _MOST_ENTRIES:
            raise TooLargeError(
                f"The exact mean and the bias take a matrix for each move: {moves.n:,} of "
                f"{phi.shape[1]:,} rows are too many. Take fewer features, as with "
                f"features={math.isqrt(_MOST_ENTRIES // moves.n)}, or simulate."
            )
        return left[:, :, None] * right[:, None, :] + np.diag(pull)

    chain = chains.iid(moves.stationary) if independent else chains.Moves(moves, first)
    samples = Samples(
        chain.analysis,
        chain.start if independent else moves.leaving(first),
        residuals=left * (right @ root.x_star - rewards)[:, None],
        largest_norm=np.max(np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)),
        find_matrices=find_matrices,
    )
    if features is None:
        field = _TabularField(trajectory, rewards, discount, is_terminal)
    elif left.size <= _CACHED_ENTRIES:
        field = _FieldByMove(left, right, rewards)
    else:
        field = _FieldByState(trajectory, rewards, discount, phi)
    return linear_problem(chain, _pulled(field, pull), root, samples, x0)


def _follow(
    mdp: MDP, whole: Trajectory, is_terminal: np.ndarray, start: int | ArrayLike | str
) -> tuple[Trajectory, np.ndarray, np.ndarray]:
    """The trajectory, the distribution of its first state, and the share of moves from each s."""
    is_stationary = isinstance(start, str) and bool(checks.one_of("start", start, ["stationary"]))
    first = _episodes.first_state(mdp, None if is_stationary else start, is_terminal)
    trajectory = _episodes.episodic(whole, is_terminal, first) if is_terminal.any() else whole
    classes = _episodes.recurrent_classes(trajectory)
    if len(classes) > 1:
        one, other = (mdp.states.name(states[0]) for states in classes[:2])
        raise InputError(
            f"Under this policy the states form {len(classes)} closed classes, such as those of "
            f"state {one} and state {other}. A trajectory stays in one, so TD has no single fixed "
            f"point. Keep one class. {_episodes.HOW_TO_END_EPISODES}"
        )
    stationary = visits = trajectory.moves.states.stationary
    if is_terminal.any():
        visits = np.bincount(trajectory.source, trajectory.moves.stationary, len(first))
        first = np.eye(1, len(stationary), len(stationary) - 1)[0]  # the end of an episode
    return trajectory, stationary if is_stationary else first, visits


def _with_unused(root: Root, pull: np.ndarray) -> Root:
    """The root of the whole field, from that of the entries on which `pull` is 0."""
    used = np.flatnonzero(pull == 0)
    x_star = np.zeros(len(pull))
    x_star[used] = root.x_star
    mean_matrix = np.diag(pull)
    mean_matrix[np.ix_(used, used)] = root.mean_matrix
    return Root(x_star, mean_matrix, np.r_[root.eigenvalues, pull[pull > 0]])


def _pulled(field: Field, pull: np.ndarray) -> Field:
    """The field plus pull * x, which draws the unused entries of x to zero."""
    return Partial(_with_pull, field, pull) if pull.any() else field


def _with_pull(field: Field, pull: np.ndarray, x: jax.Array, z: jax.Array) -> jax.Array:
    return field(x, z) + jnp.asarray(pull) * x


class _FieldByMove(eqx.Module):
    """Minus the temporal difference, times phi(s), from one look-up in a row for each move."""

    rows: np.ndarray

    def __init__(self, left: np.ndarray, right: np.ndarray, rewards: np.ndarray) -> None:
        self.rows = np.c_[left, right, rewards]

    def __call__(self, x: jax.Array, z: jax.Array) -> jax.Array:
        row = look_up(self.rows, z)
        error = row[len(x) : -1] @ x - row[-1]
        return error * row[: len(x)]


class _FieldByState(eqx.Module):
    """TD's field from two rows of phi, which is faster once the moves' rows overflow the cache."""

    ends: np.ndarray
    rewards: np.ndarray
    discount: float
    phi: np.ndarray

    def __init__(
        self, trajectory: Trajectory, rewards: np.ndarray, discount: float, phi: np.ndarray
    ) -> None:
        self.ends = np.c_[trajectory.source, trajectory.target].astype(np.int32)
        self.rewards = rewards
        self.discount = discount
        self.phi = phi

    def __call__(self, x: jax.Array, z: jax.Array) -> jax.Array:
        source, target = look_up(self.ends, z)
        here = look_up(self.phi, source)
        difference = here - self.discount * look_up(self.phi, target)
        return (difference @ x - look_up(self.rewards, z)) * here


class _TabularField(eqx.Module):
    """TD's field where each state has its own entry of x."""

    ends: np.ndarray
    rewards: np.ndarray
    discount: float | np.ndarray  # for each state, if some are terminal

    def __init__(
        self, trajectory: Trajectory, rewards: np.ndarray, discount: float, is_terminal: np.ndarray
    ) -> None:
        self.ends = np.c_[trajectory.source, trajectory.target].astype(np.int32)
        self.rewards = rewards
        self.discount = np.where(is_terminal, 0, discount) if is_terminal.any() else discount

    def __call__(self, x: jax.Array, z: jax.Array) -> jax.Array:
        source, target = look_up(self.ends, z)
        weight = look_up(self.discount, target) if np.ndim(self.discount) else self.discount
        error = look_up(x, source) - weight * look_up(x, target) - look_up(self.rewards, z)
        return jnp.where(jnp.arange(len(x), dtype=source.dtype) == source, error, 0)


def _check_features(mdp: MDP, features: ArrayLike | int | None, seed: int) -> np.ndarray:
    n = len(mdp.transitions)
    if features is None:
        return np.eye(n)
    given = checks.finite_array("features", mdp.states.arrange("features", features))
    if given.ndim == 0:
        d = checks.count("The number of features", features, most=n)
        rows = seeded(seed).normal(size=(n, d))
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)
    if given.ndim != 2 or len(given) != n:
        raise InputError(
            f"features must be ({n}, d), with a row for each state; got {given.shape}."
        )
    return given


def _check_start(
    mdp: MDP, features: ArrayLike | int | None, x0: ArrayLike | None, d: int
) -> np.ndarray:
    """x0 in the order of the features' columns, which in a table are the states."""
    if features is None:
        x0 = mdp.states.arrange("x0", x0)
    else:
        x0 = labelled_arrays.like(
            "x0", x0, "the features' columns", labelled_arrays.column_labels(features)
        )
    return start_or_zero("x0", x0, (d,))


def _why_singular(
    mdp: MDP, phi: np.ndarray, visits: np.ndarray, is_terminal: np.ndarray, is_tabular: bool
) -> str:
    """On its own policy's trajectory, TD(0) is stable unless its features are dependent."""
    seen = phi[visits > 0]
    spectrum = _rank.balanced_spectrum(seen) if seen.any() else np.zeros(1)
    if np.count_nonzero(spectrum > _ROOT_OF_ROUNDING) == phi.shape[1]:
        rarest = np.where(visits > 0, visits, 1).argmin()
        scales = "" if is_tabular else "bring the features' columns to one size, "
        return (
            f"TD is stable here, but too slow in some direction for float64 to resolve: {scales}"
            "lower the discount, or visit rare states more often. The rarest, state "
            f"{mdp.states.name(rarest)}, has {visits[rarest]:.2g} of the visits."
        )
    unvisited = np.flatnonzero((visits == 0) & ~is_terminal)
    if is_tabular:
        reason = "A table needs every state to be visited again and again."
    else:
        reason = (
            "The features must be linearly independent on the states that the policy visits, "
            "terminal ones aside. Drop those that others determine there."
        )
    if unvisited.size == 0:
        return reason
    return (
        f"{reason} In the long run the trajectory misses {unvisited.size:,} of the states, such "
        f"as state {mdp.states.name(unvisited[0])}. Drop them, or choose a policy that reaches "
        f"them or episodes that `start` there. {_episodes.HOW_TO_END_EPISODES}"
    )
