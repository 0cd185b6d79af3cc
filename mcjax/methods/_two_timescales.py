"""Stochastic approximation with a step size for each of two parts."""

import jax

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, outline
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._compensated import CompensatedSum, scaled
from mcjax.methods._projections import Projections, checked_projections, projection_for
from mcjax.methods._schedules import as_schedule, size_at


class TwoTimescales(Method):
    """The method that `two_timescales` makes."""

    first: Schedule
    second: Schedule
    project: Projections

    def init(self, x0: PyTree, oracle: Oracle) -> CompensatedSum:
        if not (isinstance(x0, tuple | list) and len(x0) == 2):
            raise InputError(
                f"two_timescales needs an iterate of two parts; got {outline(x0)}. "
                "Give x0 as a tuple (first, second), or use a SaddleProblem."
            )
        return CompensatedSum.of(x0)

    def step(
        self, key: jax.Array, k: jax.Array, state: CompensatedSum, oracle: Oracle
    ) -> CompensatedSum:
        field = oracle.field(state.total)
        first = scaled(-size_at(self.first, k), field[0])
        second = scaled(-size_at(self.second, k), field[1])
        # The pair may be a list or a named tuple.
        move = jax.tree.structure(field).unflatten(jax.tree.leaves((first, second)))
        return state.plus(move, projection_for(self.project, oracle))

    def output(self, state: CompensatedSum) -> PyTree:
        return state.total


def two_timescales(
    first: Schedule | float, second: Schedule | float, *, project: Projections = None
) -> TwoTimescales:
    r"""Move the two parts of an iterate at different speeds, as TDC and actor-critic methods do.

    With (g, h) the two parts of `Oracle.field` at the old pair:

    $$(x, y) \leftarrow
    \mathrm{project}(x - \mathrm{first}(k) \, g, \; y - \mathrm{second}(k) \, h)$$

    Args:
        first: The first part's step size: a function of k, or a number.
        second: The second part's.
        project: As for `sgd`, or on a `SaddleProblem` as for `sgda`.

    Returns:
        A `Method` for a problem whose x0 is a tuple of two pytrees, or for a `SaddleProblem`.

    Examples:
        >>> import jax, mcjax
        >>> loss = lambda x, y, z: x * y
        >>> metrics = {"x": lambda x, y: x, "y": lambda x, y: y}
        >>> game = mcjax.SaddleProblem(mcjax.chains.iid(1), x0=1, y0=1, loss=loss, metrics=metrics)
        >>> method = mcjax.methods.two_timescales(0.5, 0.125)
        >>> result = mcjax.simulate(game, method, key=jax.random.key(0), runs=1, steps=1)
        >>> result["x"].item(), result["y"].item()
        (0.5, 1.125)
    """
    return TwoTimescales(as_schedule(first), as_schedule(second), checked_projections(project))
