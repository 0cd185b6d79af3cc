"""The stochastic average gradient, along a finite chain."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, look_up, outline
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._compensated import CompensatedSum, against
from mcjax.methods._schedules import as_schedule, size_at

_STEPS_PER_ROW = 64  # between two sums of the whole table, which then cost a step little


class SAGState(NamedTuple):
    x: CompensatedSum
    table: PyTree  # the last field seen in each state
    mean: PyTree  # of the table's rows, under the stationary distribution


class SAG(Method):
    """The method that `sag` makes."""

    schedule: Schedule

    def init(self, x0: PyTree, oracle: Oracle) -> SAGState:
        states = len(oracle.law)
        if not _is_one_integer(oracle.z):
            raise InputError(
                "sag keeps a row for each state, so a sample must be one state's number; got "
                f"{outline(oracle.z)}. Number the samples, and use mcjax.chains.finite."
            )
        table = jax.tree.map(lambda leaf: jnp.zeros((states, *leaf.shape), leaf.dtype), x0)
        return SAGState(CompensatedSum.of(x0), table, jax.tree.map(jnp.zeros_like, x0))

    def step(self, key: jax.Array, k: jax.Array, state: SAGState, oracle: Oracle) -> SAGState:
        stationary = oracle.law
        row = jnp.asarray(oracle.z).astype(jnp.uint32)  # avoids the tests for a negative index
        field = oracle.field(state.x.total)

        def updated(mean: jax.Array, rows: jax.Array, new: jax.Array) -> jax.Array:
            return mean + look_up(stationary, row) * (new - look_up(rows, row))

        def written(rows: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(rows, new, row, axis=0)

        mean = state.mean
        if stationary.dtype != jnp.float64:
            # The rounding of the first, large fields would stay in the mean and shift the limit.
            is_due = (k + 1) % (_STEPS_PER_ROW * len(stationary)) == 0
            mean = jax.lax.cond(
                is_due, lambda: _mean_of(state.table, stationary, row), lambda: state.mean
            )
        mean = jax.tree.map(updated, mean, state.table, field)
        table = jax.tree.map(written, state.table, field)
        return SAGState(against(state.x, mean, size_at(self.schedule, k)), table, mean)

    def output(self, state: SAGState) -> PyTree:
        return state.x.total

    def step_size_schedule(self) -> Schedule:
        return self.schedule


def _mean_of(table: PyTree, stationary: jax.Array, first: jax.Array) -> PyTree:
    """The rows' mean. Each run begins at its own row, so that a GPU stores each row whole."""

    def add_row(count: jax.Array, mean: PyTree) -> PyTree:
        row = (first + count) % len(stationary)
        weight = look_up(stationary, row)
        return jax.tree.map(lambda total, rows: total + weight * look_up(rows, row), mean, table)

    zero = jax.tree.map(lambda rows: jnp.zeros(rows.shape[1:], rows.dtype), table)
    return jax.lax.fori_loop(np.uint32(0), np.uint32(len(stationary)), add_row, zero)


def _is_one_integer(z: PyTree) -> bool:
    return getattr(z, "shape", None) == () and jnp.issubdtype(z.dtype, jnp.integer)


def sag(schedule: Schedule | float) -> SAG:
    r"""Remove a finite chain's noise by remembering the last gradient of each state (MC-SAG).

    A table h is zero at first. Step k sets row $Z_k$ to the gradient at $x_k$, and then

    $$x_{k+1} = x_k - \mathrm{schedule}(k) \sum_z \pi_z h_z,$$

    where $\pi$ is the stationary distribution.

    Args:
        schedule: A function of k, or a constant step size. A row is as old as the last visit to its
            state, so a chain that is slow to return needs a small step.

    Returns:
        A `Method` for a problem on a finite chain. Each run stores the table, and a step takes time
        in proportion to one row.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=1)
        >>> method = mcjax.methods.sag(0.1)
        >>> result = mcjax.simulate(problem, method, key=jax.random.key(0), runs=10, steps=500)
        >>> bool(result["gap"][:, -1].max() < 1e-10)  # under sgd(0.1) the mean stays at 0.026
        True
    """
    return SAG(as_schedule(schedule))
