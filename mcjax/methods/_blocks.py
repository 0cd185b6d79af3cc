"""One move for each block of consecutive samples."""

from typing import NamedTuple

import jax

from mcjax._util import checks, prng
from mcjax._util.jax_helpers import PyTree
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._compensated import CompensatedSum, against, empty_sum, scaled
from mcjax.methods._projections import Projection, ball
from mcjax.methods._schedules import as_schedule, size_at


class BlocksState(NamedTuple):
    x: CompensatedSum
    fields: CompensatedSum  # of this block so far


class Blocks(Method):
    """The method that `blocks` makes."""

    schedule: Schedule
    length: int
    clip: Projection | None

    def init(self, x0: PyTree, oracle: Oracle) -> BlocksState:
        return BlocksState(CompensatedSum.of(x0), empty_sum(x0))

    def step(self, key: jax.Array, k: jax.Array, state: BlocksState, oracle: Oracle) -> BlocksState:
        fields = state.fields.plus(oracle.field(state.x.total))

        def move() -> BlocksState:
            mean = scaled(1 / self.length, fields.total)
            if self.clip is not None:
                mean = self.clip(mean)
            size = size_at(self.schedule, k // self.length)
            return BlocksState(against(state.x, mean, size), empty_sum(mean))

        ends_block = (k + 1) % self.length == 0
        return jax.lax.cond(ends_block, move, lambda: BlocksState(state.x, fields))

    def output(self, state: BlocksState) -> PyTree:
        return state.x.total


def blocks(schedule: Schedule | float, length: int, clip: float | None = None) -> Blocks:
    r"""Average out correlated or heavy-tailed noise by holding x for a block of samples.

    After block t = 0, 1, ..., with m the mean of its gradients:

    $$x \leftarrow x - \mathrm{schedule}(t) \, m$$

    Args:
        schedule: A function of t, which counts moves and not samples, or a constant step size.
        length: The samples in a block.
        clip: Shorten m to this Euclidean norm if it is longer, all its leaves taken as one vector.

    Returns:
        A `Method`. Each sample counts as a step.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(mcjax.chains.iid(1), x0=4, loss=lambda x, z: x**2 / 2, gap=abs)
        >>> method = mcjax.methods.blocks(1.0, length=2, clip=1.0)
        >>> mcjax.simulate(problem, method, key=jax.random.key(0), runs=1, steps=4)["gap"].tolist()
        [[4.0, 3.0, 3.0, 2.0]]
    """
    length = checks.count("length", length, most=prng.MOST_STEPS)
    shorten = None if clip is None else ball(checks.real("clip", clip, above=0))
    return Blocks(as_schedule(schedule), length, shorten)
