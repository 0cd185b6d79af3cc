"""The extragradient method, with one sample for both half steps."""

import jax

from mcjax._util.jax_helpers import PyTree
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods._compensated import CompensatedSum, against
from mcjax.methods._projections import Projections, checked_projections, projection_for
from mcjax.methods._schedules import as_schedule, size_at


class Extragradient(Method):
    """The method that `extragradient` makes."""

    schedule: Schedule
    project: Projections

    def init(self, x0: PyTree, oracle: Oracle) -> CompensatedSum:
        return CompensatedSum.of(x0)

    def step(
        self, key: jax.Array, k: jax.Array, state: CompensatedSum, oracle: Oracle
    ) -> CompensatedSum:
        size = size_at(self.schedule, k)
        project = projection_for(self.project, oracle)
        ahead = against(state, oracle.field(state.total), size, project)
        return against(state, oracle.field(ahead.total), size, project)

    def output(self, state: CompensatedSum) -> PyTree:
        return state.total

    def step_size_schedule(self) -> Schedule:
        return self.schedule


def extragradient(schedule: Schedule | float, *, project: Projections = None) -> Extragradient:
    r"""Move against the field one step ahead, which converges on games where `sgda` spirals out.

    $$y = \mathrm{project}(x_k - \alpha_k \, g(x_k)), \qquad
    x_{k+1} = \mathrm{project}(x_k - \alpha_k \, g(y))$$

    Here $\alpha_k$ is `schedule(k)`, and g is `Oracle.field`. Both calls of g share the sample
    $Z_k$ and its noise.

    Args:
        schedule: A function of k, or a constant step size.
        project: As for `sgd`, or on a `SaddleProblem` as for `sgda`.

    Returns:
        A `Method` for a `Problem` or a `SaddleProblem`.

    Examples:
        >>> import jax, jax.numpy as jnp, mcjax
        >>> loss = lambda x, y, z: x * y
        >>> game = mcjax.SaddleProblem(mcjax.chains.iid(1), x0=1, y0=1, loss=loss, gap=jnp.hypot)
        >>> method = mcjax.methods.extragradient(0.5)
        >>> result = mcjax.simulate(game, method, key=jax.random.key(0), runs=1, steps=100)
        >>> bool(result["gap"][0, -1] < 1e-4)
        True
    """
    return Extragradient(as_schedule(schedule), checked_projections(project))
