"""Richardson-Romberg extrapolation in the step size."""

from typing import NamedTuple

import jax

from mcjax._util.jax_helpers import PyTree
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._compensated import CompensatedSum, against
from mcjax.methods._schedules import as_schedule, size_at


class RichardsonRombergState(NamedTuple):
    fine: CompensatedSum
    coarse: CompensatedSum  # takes steps of twice the size


class RichardsonRomberg(Method):
    """The method that `richardson_romberg` makes."""

    schedule: Schedule

    def init(self, x0: PyTree, oracle: Oracle) -> RichardsonRombergState:
        return RichardsonRombergState(CompensatedSum.of(x0), CompensatedSum.of(x0))

    def step(
        self, key: jax.Array, k: jax.Array, state: RichardsonRombergState, oracle: Oracle
    ) -> RichardsonRombergState:
        size = size_at(self.schedule, k)
        fine = against(state.fine, oracle.field(state.fine.total), size)
        coarse = against(state.coarse, oracle.field(state.coarse.total), 2 * size)
        return RichardsonRombergState(fine, coarse)

    def output(self, state: RichardsonRombergState) -> PyTree:
        def extrapolated(fine: jax.Array, coarse: jax.Array) -> jax.Array:
            return 2 * fine - coarse

        return jax.tree.map(extrapolated, state.fine.total, state.coarse.total)

    def communicated(self, state: RichardsonRombergState) -> PyTree:
        return state.fine.total, state.coarse.total


def richardson_romberg(size: Schedule | float) -> RichardsonRomberg:
    r"""Cancel the part of a constant step's bias that is in proportion to the step size.

    Two iterates of SGD take steps of a and of 2a on the same samples and noise. The output is

    $$2 \, x_k^{(a)} - x_k^{(2a)}.$$

    Args:
        size: The smaller step size a: a number, or a function of k.

    Returns:
        A `Method`. Wrap it in `averaged` to remove the variance too. Its output is also what steers
        a `ControlledChain`.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(mcjax.chains.iid(1), x0=4, loss=lambda x, z: x**2 / 2, gap=abs)
        >>> method = mcjax.methods.richardson_romberg(0.25)
        >>> result = mcjax.simulate(problem, method, key=jax.random.key(0), runs=1, steps=2)
        >>> float(result["gap"][0, -1])  # 2 * 2.25 - 1
        3.5
    """
    return RichardsonRomberg(as_schedule(size))
