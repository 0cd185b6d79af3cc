"""What a method may ask of the problem during one step."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, inner
from mcjax.core._agents import Agents
from mcjax.core._chain import Chain, ControlledChain


class Oracle:
    """A method's view of the problem at step k.

    The engine hands one to `Method.init` and `Method.step`. `Problem.oracle` makes one.

    Attributes:
        z: The sample Z_k.
        is_saddle: Whether x is the pair of players of a `SaddleProblem`.

    Examples:
        >>> import jax, jax.numpy as jnp, mcjax
        >>> loss = lambda x, z: (x - z) ** 2 / 2
        >>> problem = mcjax.Problem(mcjax.chains.iid(2), x0=0.0, loss=loss, gap=jnp.abs)
        >>> oracle = problem.oracle(jax.random.key(0), z=1)
        >>> float(oracle.value(4.0)), float(oracle.field(4.0)), float(oracle.field(4.0, z=0))
        (4.5, 3.0, 4.0)
    """

    z: PyTree
    is_saddle: bool

    def __init__(
        self,
        z: PyTree,
        *,
        chain: Chain | ControlledChain,
        field: Callable[[PyTree, PyTree], PyTree],
        loss: Callable[[PyTree, PyTree], jax.Array] | None,
        is_saddle: bool,
        agents: Agents | None = None,
    ) -> None:
        self.z = z
        self.agents = agents
        self.is_saddle = is_saddle
        self._chain = chain
        self._field = field
        self._loss = loss

    def field(self, x: PyTree, z: PyTree = None) -> PyTree:
        """The sampled gradient, or the problem's `grad`. All calls within a step share its noise.

        Args:
            x: Any point, shaped like x0.
            z: A stored sample; Z_k by default.

        Returns:
            The direction to move against, shaped like x. For a `SaddleProblem` it is the pair
            (gradient in x, minus the gradient in y), so that both players move against it.
        """
        return self._field(x, self.z if z is None else z)

    def value(self, x: PyTree) -> jax.Array:
        """The sampled loss, as a line search needs it. The problem must have a `loss`.

        Args:
            x: Any point, shaped like x0.

        Returns:
            loss(x, Z_k).
        """
        if self._loss is None:
            raise InputError(
                "This method asks for the loss, and the problem has only a field. "
                "Make it a Problem with loss=, or use another method."
            )
        return self._loss(x, self.z)

    @property
    def law(self) -> jax.Array:
        """The stationary distribution of a finite chain."""
        chain = self._chain
        stationary = chain.stationary_probabilities() if isinstance(chain, Chain) else None
        if stationary is None:
            raise InputError(
                "This method asks for the chain's stationary distribution, which is known only "
                f"for the finite chains of mcjax.chains; got {type(chain).__name__}."
            )
        return jnp.asarray(stationary, float)

    def replaced(
        self,
        z: PyTree,
        field: Callable[[PyTree, PyTree], PyTree],
        loss: Callable[[PyTree, PyTree], jax.Array] | None,
    ) -> "Oracle":
        """An oracle on the same chain, for a wrapper to hand to the method inside it."""
        return Oracle(z, chain=self._chain, field=field, loss=loss, is_saddle=self.is_saddle)

    def tilted(self, weight: ArrayLike = 1.0, less: PyTree = None) -> "Oracle":
        """The oracle of the loss weight * loss(x) - <less, x>, for each agent too."""

        def field(x: PyTree, z: PyTree) -> PyTree:
            weighted = jax.tree.map(lambda leaf: weight * leaf, self.field(x, z))
            return weighted if less is None else jax.tree.map(jnp.subtract, weighted, less)

        def loss(x: PyTree, z: PyTree) -> jax.Array:
            weighted = jnp.multiply(weight, self.value(x))
            return weighted if less is None else weighted - inner(less, x)

        oracle = self.replaced(self.z, field, loss)
        if self.agents is not None:
            oracle.agents = self.agents.through(lambda own: own.tilted(weight, less))
        return oracle
