"""Min-max problems."""

from collections.abc import Mapping
from typing import ClassVar

import jax

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_pytree
from mcjax.core._chain import Chain, ControlledChain
from mcjax.core._problem import Function, Problem
from mcjax.core._starts import checked_start, is_sampler
from mcjax.core._validation import accepts, takes_state


class SaddleProblem(Problem):
    r"""A game between a player x who minimises and a player y who maximises. Run it with `sgda`.

    $$\min_x \max_y \; F(x, y) = \mathbb{E}\,[\,\mathrm{loss}(x, y, Z)\,]$$

    Methods see the pair (x, y) as one iterate. So do the attributes, which are those of `Problem`:
    `problem.x0` and `result.final.x` are pairs, and `problem.gap` takes a pair.

    Args:
        chain: The samples: a `Chain` or a `ControlledChain`. Step k uses Z_k.
        x0: The first player's start: any pytree of arrays, or a function of a key.
        y0: The second player's.
        loss: `loss(x, y, z)`, a scalar that JAX differentiates in x and y.
        grad: `grad(x, y, z, key)`, in place of `loss`. It returns the pair of partial gradients,
            neither of them negated.
        gap: `gap(x, y)`, usually the duality gap max F(x, .) - min F(., y). It may be left out if
            there are `metrics`.
        metrics: Further named functions of (x, y) to record, which may also ask for `state`.
        data: `data(key)`, drawn once by each run. The other functions then get it as their last
            argument.

    Examples:
        >>> import jax.numpy as jnp, mcjax
        >>> game = mcjax.SaddleProblem(
        ...     mcjax.chains.iid(2),
        ...     x0=1.0,
        ...     y0=2.0,
        ...     loss=lambda x, y, z: x * y + jnp.where(z > 0, x, -x),
        ...     gap=lambda x, y: abs(x) + abs(y),
        ... )
        >>> float(game.gap(game.x0))
        3.0
    """

    is_saddle: ClassVar[bool] = True

    def __init__(
        self,
        chain: Chain | ControlledChain,
        *,
        x0: PyTree,
        y0: PyTree,
        loss: Function | None = None,
        grad: Function | None = None,
        gap: Function | None = None,
        metrics: Mapping[str, Function] | None = None,
        data: Function | None = None,
    ) -> None:
        starts = [start if is_sampler(start) else checked_start(start) for start in (x0, y0)]

        def draw(key: jax.Array) -> tuple[PyTree, ...]:
            pairs = zip(starts, jax.random.split(key))
            return tuple(start(own) if is_sampler(start) else start for start, own in pairs)

        super().__init__(
            chain,
            x0=draw if any(map(is_sampler, starts)) else (*starts,),
            loss=loss and _of_pair("loss", loss),
            grad=grad and _of_pair("grad", grad),
            gap=gap and _of_pair("gap", gap),
            metrics=metrics,
            data=data,
        )

    def _checked_metric(self, name: str, metric: Function) -> Function:
        of_pair = _of_pair(name, metric)
        if not takes_state(metric, 2 if self.data is None else 3):
            return as_pytree(of_pair)
        return as_pytree(lambda pair, *data, state: metric(*pair, *data, state=state))


def _of_pair(name: str, function: Function) -> Function:
    checks.function(name, function, "lambda x, y, ...: ...")

    def call(pair: tuple[PyTree, PyTree], *rest: PyTree) -> PyTree:
        try:
            return function(*pair, *rest)
        except TypeError as error:
            if accepts(function, 2 + len(rest)):
                raise
            raise InputError(f"In a SaddleProblem, {name} starts with (x, y): {error}") from error

    return call
