"""How an iterate is moved by one sample."""

import abc
from collections.abc import Callable, Mapping

import equinox as eqx
import jax
from jax.typing import ArrayLike

from mcjax._util.jax_helpers import PyTree
from mcjax.core._oracle import Oracle

Schedule = Callable[..., ArrayLike]  # a function of the step k, which arrives as a float


class Method(eqx.Module):
    """An update rule for one run: subclass it, and it works wherever `sgd` does.

    Declare its fields as in a dataclass, and write `init`, `step` and `output` as pure JAX
    functions. The other methods are optional.

    One step is one sample. The engine owns the chain, so for one key every method meets the same
    path and the same gradient noise. A method that needs several samples for an update gathers
    them over steps.

    Examples:
        >>> import jax, jax.numpy as jnp, mcjax
        >>> class HeavyBall(mcjax.Method):
        ...     size: float
        ...
        ...     def init(self, x0, oracle):
        ...         return x0, jnp.zeros_like(x0)
        ...
        ...     def step(self, key, k, state, oracle):
        ...         x, velocity = state
        ...         velocity = 0.5 * velocity + oracle.field(x)
        ...         return x - self.size * velocity, velocity
        ...
        ...     def output(self, state):
        ...         return state[0]
        >>> problem = mcjax.Problem(mcjax.chains.iid(1), x0=4, loss=lambda x, z: x**2 / 2, gap=abs)
        >>> result = mcjax.simulate(problem, HeavyBall(0.5), key=jax.random.key(0), runs=1, steps=2)
        >>> result["gap"].tolist()
        [[2.0, 0.0]]
    """

    @abc.abstractmethod
    def init(self, x0: PyTree, oracle: Oracle) -> PyTree:
        """Set up a run.

        Args:
            x0: The problem's first iterate.
            oracle: The problem at k = 0, where `oracle.z` is Z_0.

        Returns:
            The state at k = 0, as any pytree of arrays. Keys in it are replaced by the run's own.
        """

    @abc.abstractmethod
    def step(self, key: jax.Array, k: jax.Array, state: PyTree, oracle: Oracle) -> PyTree:
        """Use one sample.

        Args:
            key: The method's own randomness for this step. It shares no draw with the problem.
            k: The step, as an integer counted from 0. Products such as k * k get 64 bits.
            state: The state after k steps.
            oracle: The problem at the sample Z_k.

        Returns:
            The state after k + 1 steps, with the same structure, shapes and types.
        """

    @abc.abstractmethod
    def output(self, state: PyTree) -> PyTree:
        """The method's answer so far.

        Args:
            state: One run's state.

        Returns:
            The point that the gap and the metrics see, shaped like x0.
        """

    def iterate(self, state: PyTree) -> PyTree:
        """Optional: the point that the method stands at, if that is not its output.

        Args:
            state: One run's state.

        Returns:
            The point that steers a `ControlledChain`. By default it is the output.
        """
        return self.output(state)

    def communicated(self, state: PyTree) -> PyTree:
        """Optional: what agents exchange under `methods.local` and `methods.gossip`.

        Args:
            state: One agent's state.

        Returns:
            Float arrays of the state, as they are. Each is replaced by a mean over agents, and the
            rest stays the agent's own. By default they are the iterate.
        """
        return self.iterate(state)

    def also_recorded(self, state: PyTree) -> Mapping[str, PyTree]:
        """Optional: further points to measure. Envelopes and studies see only the output.

        Args:
            state: One run's state.

        Returns:
            Points by name; none by default. `{"last": x}` records "last_gap" at x, and each metric
            with the same prefix.
        """
        return {}

    def step_size_schedule(self) -> Schedule | None:
        """Optional: the method's step sizes, for verdicts that need them.

        Returns:
            The step size as a function of k, or by default None.
        """
        return None

    def expected_rate(self) -> Schedule | None:
        """Optional: how fast the gap should fall.

        Without it a study measures the rate, and gives no verdict that would need it.

        Returns:
            A function of k, such as 1 / (k + k0), to which the gap is in proportion; or by default
            None.
        """
        return None

    def split_state(self, state: PyTree) -> tuple[PyTree, PyTree, PyTree]:
        """The state as the x, average and memory of `Result.final`.

        By default all of it is memory, and the engine finds the others by `iterate` and `output`.
        """
        return None, None, state

    def join_state(self, x: PyTree, average: PyTree, memory: PyTree) -> PyTree:
        """The inverse of `split_state`."""
        return memory
