"""SGD on a thinned chain."""

import jax

from mcjax._util import checks, prng
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._compensated import CompensatedSum, against
from mcjax.methods._schedules import as_schedule, size_at


class Skipping(Method):
    """The method that `skipping` makes."""

    schedule: Schedule
    every: int

    def init(self, x0: PyTree, oracle: Oracle) -> CompensatedSum:
        return CompensatedSum.of(x0)

    def step(
        self, key: jax.Array, k: jax.Array, state: CompensatedSum, oracle: Oracle
    ) -> CompensatedSum:
        def move() -> CompensatedSum:
            size = size_at(self.schedule, k // self.every)
            return against(state, oracle.field(state.total), size)

        return jax.lax.cond((k + 1) % self.every == 0, move, lambda: state)

    def output(self, state: CompensatedSum) -> PyTree:
        return state.total


def skipping(schedule: Schedule | float, every: int) -> Skipping:
    r"""Make the samples nearly independent by dropping all but the last of each block.

    After block t = 0, 1, ..., with g the gradient at its last sample:

    $$x \leftarrow x - \mathrm{schedule}(t) \, g$$

    Args:
        schedule: A function of t, which counts moves and not samples, or a constant step size.
        every: The samples in a block. Take about the mixing time.

    Returns:
        A `Method`. Dropped samples count as steps.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(mcjax.chains.iid(1), x0=4, loss=lambda x, z: x**2 / 2, gap=abs)
        >>> method = mcjax.methods.skipping(0.5, every=2)
        >>> mcjax.simulate(problem, method, key=jax.random.key(0), runs=1, steps=4)["gap"].tolist()
        [[4.0, 2.0, 2.0, 1.0]]
    """
    return Skipping(as_schedule(schedule), checks.count("every", every, most=prng.MOST_STEPS))
