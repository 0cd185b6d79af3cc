"""Local steps between averagings, with or without control variates."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Copies, Method, Oracle
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._schedules import size_at
from mcjax.methods._starting import check_method
from mcjax.methods.distributed._replicated import Costs, Replicated


class LocalState(NamedTuple):
    agents: Copies
    lost: PyTree  # to rounding in the last averaging, as in `CompensatedSum`
    variates: PyTree = None  # c_i, with a row for each agent
    sizes: jax.Array | None = None  # the sum of this round's step sizes


class Local(Replicated):
    """The method that `local` makes."""

    every: int
    control_variates: bool = eqx.field(static=True)

    def init(self, x0: PyTree, oracle: Oracle) -> LocalState:
        inner = self._first_states(x0, oracle)
        exchanged, _ = self._exchanged(inner)
        state = LocalState(self._copies(inner), CompensatedSum.of(_first(exchanged)).lost)
        if not self.control_variates:
            return state
        variates = jax.tree.map(jnp.zeros_like, state.agents.x)
        return state._replace(variates=variates, sizes=jnp.zeros(()))

    def step(self, key: jax.Array, k: jax.Array, state: LocalState, oracle: Oracle) -> LocalState:
        inner = self._stepped(key, k, state.agents.inner, oracle, state.variates)
        exchanged, replaced = self._exchanged(inner)
        sizes = state.sizes
        if sizes is not None:
            schedule = self.step_size_schedule()
            assert schedule is not None
            sizes += size_at(schedule, k)

        def end_round() -> tuple[PyTree, ...]:
            equal, lost = _averaged(exchanged, state.lost)
            if sizes is None:
                return equal, lost, None, None
            variates = _grown(state.variates, self._copies(inner).x, sizes)
            return equal, lost, variates, jnp.zeros_like(sizes)

        # Only what a round changes passes through the branch, which could copy the rest.
        arrays, *rest = jax.lax.cond(
            (k + 1) % self.every == 0,
            end_round,
            lambda: (exchanged, state.lost, state.variates, sizes),
        )
        return LocalState(self._copies(replaced(arrays)), *rest)

    def costs(self, agents: int) -> Costs:
        return Costs(samples=agents, steps=self.every, messages=2 * agents)


def _averaged(arrays: list[jax.Array], lost: PyTree) -> tuple[list[jax.Array], PyTree]:
    """As a move from the first agent, the mean loses nothing of steps that are small beside x."""
    moves = [(rows - rows[:1]).mean(axis=0) for rows in arrays]
    mean = CompensatedSum(_first(arrays), lost).plus(moves)
    return [jnp.broadcast_to(one, rows.shape) for one, rows in zip(mean.total, arrays)], mean.lost


def _grown(variates: PyTree, iterates: PyTree, sizes: jax.Array) -> PyTree:
    """The next control variates. Centring keeps rounding out of their sum, which would move x*."""
    scale = 1 / jnp.where(sizes > 0, sizes, jnp.inf)

    def grown(old: jax.Array, rows: jax.Array) -> jax.Array:
        uncentred = old - scale * (rows - rows[:1])
        return uncentred - uncentred.mean(axis=0, keepdims=True)

    return jax.tree.map(grown, variates, iterates)


def _first(arrays: list[jax.Array]) -> list[jax.Array]:
    return [rows[0] for rows in arrays]


def local(method: Method, every: int, *, control_variates: bool = False) -> Local:
    r"""Let each agent take steps of its own between averagings (FedAvg, local SGD, local TD).

    After the steps H, 2H, ..., with H as `every`, all N iterates become their mean:

    $$x^i \leftarrow \bar{x} = \frac{x^1 + \dots + x^N}{N}$$

    The rest of an agent's state stays its own, such as momentum, Adam's moments, SAG's table and a
    running average. `Method.communicated` can add to what is averaged.

    Args:
        method: Any method. Each agent runs a copy on its own problem.
        every: The steps in a round.
        control_variates: Remove the bias that local steps leave if the agents differ, as SCAFFOLD
            and SCAFFLSA do. Agent i subtracts $c^i$ from its field. That begins at 0, and at an
            averaging grows by $\bar{x} - x^i$ over the sum of the round's step sizes. The method
            must state its step sizes, and move by about that multiple of the field.

    Returns:
        A `Method` for `problems.agents`, whose output is the mean of the agents' outputs. In its
        result, `final.memory.agents.x` has each agent's last iterate.

    Examples:
        >>> import jax, mcjax
        >>> from mcjax import methods, problems
        >>> team = problems.agents([problems.quadratic(None, [1], [c]) for c in (0, 4)])
        >>> method = methods.local(mcjax.sgd(0.5), every=2)
        >>> result = mcjax.simulate(team, method, key=jax.random.key(0), runs=1, steps=2)
        >>> result["consensus"].tolist(), result.final.x.tolist()
        ([[1.0, 0.0]], [[1.5]])
    """
    method = check_method(method)
    every = checks.count("every", every, most=prng.MOST_STEPS)
    checks.one_of("control_variates", control_variates, [False, True])
    if control_variates and method.step_size_schedule() is None:
        raise InputError(
            f"Control variates need the step sizes, and this {type(method).__name__} does not "
            "state them. Use sgd(schedule, transform=...) in place of a complete Optax optimiser, "
            "or give your method a step_size_schedule."
        )
    return Local(method, every, control_variates)
