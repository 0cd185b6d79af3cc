"""Polyak-Ruppert and tail averaging, around any method."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from mcjax._util import checks, prng
from mcjax._util.jax_helpers import PyTree, as_float
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods import _means, _schedules
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._sgd import SGD
from mcjax.methods._starting import check_method
from mcjax.methods._wrapper import Wrapper


class AveragedState(NamedTuple):
    inner: PyTree
    mean: CompensatedSum


class Averaged(Wrapper):
    """The method that `averaged` makes."""

    start: int
    record_last: bool = eqx.field(static=True, default=False)

    def init(self, x0: PyTree, oracle: Oracle) -> AveragedState:
        inner = self.method.init(x0, oracle)
        return AveragedState(inner, CompensatedSum.of(as_float(self.method.output(inner))))

    def step(
        self, key: jax.Array, k: jax.Array, state: AveragedState, oracle: Oracle
    ) -> AveragedState:
        inner = self.method.step(key, k, state.inner, oracle)
        output = as_float(self.method.output(inner))
        count = k + 1 - self.start
        continued, _ = _means.Mean(state.mean).including(output, as_float(jnp.maximum(count, 1)))

        def choose(begun: jax.Array, continued: jax.Array) -> jax.Array:
            return jnp.where(count <= 1, begun, continued)

        return AveragedState(inner, jax.tree.map(choose, CompensatedSum.of(output), continued))

    def output(self, state: AveragedState) -> PyTree:
        return state.mean.total

    def iterate(self, state: AveragedState) -> PyTree:
        return self.method.iterate(state.inner)

    def also_recorded(self, state: AveragedState) -> dict[str, PyTree]:
        last = {"last": self.method.output(state.inner)} if self.record_last else {}
        return {**self.method.also_recorded(state.inner), **last}

    def communicated(self, state: AveragedState) -> PyTree:
        return self.method.communicated(state.inner)

    def expected_rate(self) -> Schedule | None:
        """It is known only around SGD's last iterate, whose own rate is that of its step sizes."""
        if not isinstance(self.method, SGD) or self.method.average is not None:
            return None
        sizes = _schedules.power_law(self.method.expected_rate())
        return None if sizes is None else _means.uniform_rate(sizes, self.start)


def averaged(method: Method, start: int = 0, *, record_last: bool = False) -> Averaged:
    r"""Cut a method's variance by averaging its outputs (Polyak-Ruppert or tail averaging).

    $$\bar{x}_k = \frac{x_{s+1} + \dots + x_k}{k - s}$$

    Here s is `start`, and $x_k$ is the method's own output, which stands alone up to step s.

    Args:
        method: Any method. Its iterate is not changed.
        start: How many steps to leave out, so that the mean forgets x_0.
        record_last: Also record the gap and the metrics of the method's own output, as "last_gap"
            and so on. One run then gives both the last and the averaged iterate.

    Returns:
        A `Method` whose output is that mean.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
        >>> method = mcjax.methods.averaged(mcjax.sgd(0.1), start=100, record_last=True)
        >>> result = mcjax.simulate(problem, method, key=jax.random.key(0), runs=100, steps=2000)
        >>> bool(result["gap"][:, -1].mean() < result["last_gap"][:, -1].mean() / 10)
        True
    """
    start = checks.count("start", start, least=0, most=prng.MOST_STEPS)
    checks.one_of("record_last", record_last, [False, True])
    return Averaged(check_method(method), start, record_last)
