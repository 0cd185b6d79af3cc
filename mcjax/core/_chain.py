"""Where a method's samples come from."""

import abc

import equinox as eqx
import jax
from jax.typing import ArrayLike

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree


class Chain(eqx.Module):
    """A Markov chain Z_0, Z_1, ... whose state is any pytree of arrays.

    To add your own, subclass it, declare its fields as in a dataclass, and write `init` and `step`
    as pure JAX functions for one run. `mcjax.chains` has ready ones.

    Examples:
        >>> import jax, mcjax
        >>> class Autoregression(mcjax.Chain):
        ...     rho: float
        ...
        ...     def init(self, key):
        ...         return jax.random.normal(key)
        ...
        ...     def step(self, key, z):
        ...         return self.rho * z + (1 - self.rho**2) ** 0.5 * jax.random.normal(key)
        >>> Autoregression(rho=0.9).step(jax.random.key(0), 1.0).shape
        ()
    """

    @abc.abstractmethod
    def init(self, key: jax.Array) -> PyTree:
        """Draw the first state.

        Args:
            key: The source of all its randomness.

        Returns:
            Z_0.
        """

    @abc.abstractmethod
    def step(self, key: jax.Array, z: PyTree) -> PyTree:
        """Draw the next state.

        Args:
            key: The source of all its randomness, fresh at each step.
            z: The state Z_k.

        Returns:
            Z_{k+1}, with the structure, shapes and types of z.
        """

    def index_count(self) -> int | None:
        """n, if each leaf of a state is known to be an index from 0 to n - 1."""
        return None

    def stationary_probabilities(self) -> ArrayLike | None:
        """The stationary distribution, if the states are 0..n-1 and it is known."""
        return None


class ControlledChain(eqx.Module):
    """Samples whose next state depends on the iterate, as under a policy that is being learned.

    Subclass it as you would `Chain`. `Problem` and `SaddleProblem` take either.

    Examples:
        >>> import jax, mcjax
        >>> class Feedback(mcjax.ControlledChain):
        ...     def init(self, key):
        ...         return False
        ...
        ...     def step(self, key, z, x):
        ...         return jax.random.bernoulli(key, jax.nn.sigmoid(-x))
        >>> bool(Feedback().step(jax.random.key(0), False, x=-100.0))
        True
    """

    @abc.abstractmethod
    def init(self, key: jax.Array) -> PyTree:
        """Draw the first state.

        Args:
            key: The source of all its randomness.

        Returns:
            Z_0.
        """

    @abc.abstractmethod
    def step(self, key: jax.Array, z: PyTree, x: PyTree) -> PyTree:
        """Draw the next state.

        Args:
            key: The source of all its randomness, fresh at each step.
            z: The state Z_k.
            x: x_{k+1}, the iterate that will use the new state, as `Method.iterate` gives it.

        Returns:
            Z_{k+1}, with the structure, shapes and types of z.
        """


def check_chain(chain: object) -> Chain:
    """The chain, if it is one that no iterate controls."""
    if isinstance(chain, ControlledChain):
        raise InputError(
            "This needs a mcjax.Chain, whose steps do not depend on the iterate; got a "
            "ControlledChain. To use pairs of its states, keep the last one in its own state."
        )
    if not isinstance(chain, Chain):
        raise InputError(
            f"chain must be a mcjax.Chain; got {type(chain).__name__}. "
            "For a transition matrix P, pass mcjax.chains.finite(P)."
        )
    return chain
