"""An unbiased average over all steps of a metric that is too costly to take at each.

The steps are cut into strata. Each run draws one step from each stratum, in proportion to its step
size, and the metric is taken there.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import prng
from mcjax._util.jax_helpers import PyTree, look_up
from mcjax.core import Process
from mcjax.engine import Descent, State

_MOST_STRATA = 256


def strata(steps: int) -> list[int]:
    """The last step of each stratum. They are short at first, where the metric changes fast."""
    count = min(steps, _MOST_STRATA)
    numbers = np.arange(1, count + 1)
    return (numbers + np.round((steps - count) * (numbers / count) ** 3)).astype(int).tolist()


class Drawn(NamedTuple):
    descent: State
    x: PyTree  # the output at the step that is drawn from the present stratum so far


class Stratified(Process):
    """Records each metric of a descent, and as "drawn_NAME" the same at the drawn step."""

    descent: Descent
    probabilities: np.ndarray  # that step k replaces the drawn one

    divergence_lasts: ClassVar[bool] = True

    @staticmethod
    def of(descent: Descent, step_sizes: np.ndarray) -> "Stratified":
        pieces = np.split(step_sizes, strata(len(step_sizes))[:-1])
        so_far = np.concatenate([piece.cumsum() for piece in pieces])
        return Stratified(descent, step_sizes / np.where(so_far > 0, so_far, 1))

    def init(self, key: jax.Array, *data: PyTree) -> Drawn:
        state = self.descent.init(key)
        return Drawn(state, self.descent.output(state))

    def step(self, key: jax.Array, k: jax.Array, state: Drawn, *data: PyTree) -> Drawn:
        moved = self.descent.step(key, k, state.descent)
        # The sibling key is the gradient's, and a learning problem's gradient draws nothing.
        is_drawn = jax.random.uniform(prng.sibling(key)) < look_up(self.probabilities, k)

        def choose(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(is_drawn, new, old)

        return Drawn(moved, jax.tree.map(choose, self.descent.output(moved), state.x))

    def observe(self, state: Drawn, *data: PyTree) -> dict[str, jax.Array]:
        at_drawn = self.descent.problem.measurements(state.x)
        drawn = {f"drawn_{name}": value for name, value in at_drawn.items()}
        return self.descent.observe(state.descent) | drawn

    def diverged(self, state: Drawn) -> jax.Array:
        return self.descent.diverged(state.descent)
