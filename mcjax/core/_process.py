"""What the engine runs."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import equinox as eqx
import jax
from jax.typing import ArrayLike

from mcjax._util.jax_helpers import PyTree, any_non_finite


class Process(eqx.Module):
    """One run of a stochastic recursion, as pure functions. `simulate` runs many.

    Subclass it when a `Problem` with a `Method` will not do, say for several coupled iterates.
    Declare its fields as in a dataclass, and write `init`, `step` and `observe`.

    Examples:
        >>> import jax, mcjax
        >>> class Walk(mcjax.Process):
        ...     scale: float
        ...
        ...     def init(self, key):
        ...         return 0.0
        ...
        ...     def step(self, key, k, state):
        ...         return state + self.scale * jax.random.normal(key)
        ...
        ...     def observe(self, state):
        ...         return {"gap": state**2}
        >>> result = mcjax.simulate(Walk(0.1), key=jax.random.key(0), runs=1000, steps=100)
        >>> round(float(result["gap"][:, -1].mean()))  # 100 steps of variance 0.01
        1
    """

    # True if a diverged state stays so, so that the engine need not check every step.
    divergence_lasts: ClassVar[bool] = False

    @abc.abstractmethod
    def init(self, key: jax.Array, *data: PyTree) -> PyTree:
        """Set up a run.

        Args:
            key: The run's randomness for its start.
            *data: What `data` drew, unless that is None.

        Returns:
            The state at k = 0, as any pytree of arrays.
        """

    @abc.abstractmethod
    def step(self, key: jax.Array, k: jax.Array, state: PyTree, *data: PyTree) -> PyTree:
        """Take one step.

        Args:
            key: The run's randomness for this step.
            k: The step, as an integer counted from 0. Products such as k * k get 64 bits.
            state: The state after k steps.
            *data: What `data` drew, unless that is None.

        Returns:
            The state after k + 1 steps, with the same structure, shapes and types.
        """

    @abc.abstractmethod
    def observe(self, state: PyTree, *data: PyTree) -> Mapping[str, ArrayLike]:
        """Measure a run.

        Args:
            state: The state at a recorded step.
            *data: What `data` drew, unless that is None.

        Returns:
            The arrays to record, by name. Envelopes are compared with the scalar called "gap".
        """

    def data(self, key: jax.Array) -> PyTree:
        """Optional: draw what a run keeps fixed and only reads, such as its training set.

        Args:
            key: The run's randomness for its data.

        Returns:
            Any pytree of arrays, which `init`, `step` and `observe` then get as their last
            argument; or by default None.
        """
        return None

    def diverged(self, state: PyTree) -> jax.Array:
        """Optional: say when a run has failed, for `Result.diverged`.

        Args:
            state: One run's state.

        Returns:
            A boolean. By default it is true if any float in the state is not finite.
        """
        return any_non_finite(state)
