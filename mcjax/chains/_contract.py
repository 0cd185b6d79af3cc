"""The contract of a Markov chain."""

import abc

import equinox as eqx
import jax

from mcjax._errors import InputError
from mcjax._jax import PyTree


class Chain(eqx.Module):
    """A Markov chain Z_0, Z_1, ... whose state is any pytree of arrays.

    Subclass it, declare its fields, and write two pure functions for one run:

    >>> class Autoregression(Chain):
    ...     rho: float
    ...
    ...     def init(self, key):
    ...         return jax.random.normal(key)
    ...
    ...     def step(self, key, z):
    ...         return self.rho * z + (1 - self.rho**2) ** 0.5 * jax.random.normal(key)
    """

    @abc.abstractmethod
    def init(self, key: jax.Array) -> PyTree:
        """Draw Z_0."""

    @abc.abstractmethod
    def step(self, key: jax.Array, z: PyTree) -> PyTree:
        """Draw Z_{k+1} given Z_k = z."""


def check_chain(chain: object) -> Chain:
    if not isinstance(chain, Chain):
        raise InputError(
            f"chain must be a mcjax.Chain; got {type(chain).__name__}. "
            "For a transition matrix P, pass mcjax.chains.finite(P)."
        )
    return chain


class Transitions(Chain):
    chain: Chain

    def init(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        first_key, second_key = jax.random.split(key)
        first = self.chain.init(first_key)
        return first, self.chain.step(second_key, first)

    def step(self, key: jax.Array, z: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        return z[1], self.chain.step(key, z[1])


def transitions(chain: Chain) -> Chain:
    """The chain of pairs (Z_k, Z_{k+1}), as TD(0) and system identification need."""
    return Transitions(check_chain(chain))
