"""One run of an averaged method with the intervals that it computes on its way, as a Process."""

import zlib
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util import prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, inner
from mcjax.core import Method, Oracle, Problem, Process
from mcjax.engine import Descent, State
from mcjax.methods import Averaged
from mcjax.studies._coverage._bootstrap import Bootstrap
from mcjax.studies._coverage._intervals import Interval, Step

ERROR = "error"
STANDARDIZED = "standardized error"
HALF_WIDTH = "half-width of "  # with an interval's name


class Along(Method):
    """A method whose output is u'x, so that averaging it costs the same in any dimension."""

    method: Method
    direction: PyTree

    def init(self, x0: PyTree, oracle: Oracle) -> PyTree:
        return self.method.init(x0, oracle)

    def step(self, key: jax.Array, k: jax.Array, state: PyTree, oracle: Oracle) -> PyTree:
        return self.method.step(key, k, state, oracle)

    def output(self, state: PyTree) -> jax.Array:
        return inner(as_float(self.direction), as_float(self.point(state)))

    def point(self, state: PyTree) -> PyTree:
        return self.method.output(state)

    def iterate(self, state: PyTree) -> PyTree:
        return self.method.iterate(state)


class InferenceState(NamedTuple):
    run: State
    n: jax.Array  # how many iterates are averaged, and 1 during the burn-in
    intervals: dict[str, PyTree]


class Inference(Process):
    """It observes the average's error and each half-width. A key gives the paths of `simulate`.

    Attributes:
        burn_in: How many steps the average leaves out.
        truth, size: As in `Target`.
        variance: The limit of n Var(u'x̄_n), if that is known.
    """

    problem: Problem
    along: Along
    burn_in: int
    intervals: dict[str, Interval]
    truth: float
    size: float
    variance: float | None
    level: float = eqx.field(static=True)

    divergence_lasts: ClassVar[bool] = True

    @property
    def _descent(self) -> Descent:
        return Descent(self.problem, Averaged(self.along, self.burn_in))

    def data(self, key: jax.Array) -> PyTree:
        return self._descent.data(key)

    def init(self, key: jax.Array, *data: PyTree) -> InferenceState:
        run = self._descent.init(key, *data)
        x0 = self.problem.first_iterate(key)
        oracle = self.problem.oracle(prng.for_first_oracle(key), run.z, *data)

        def begun(interval: Interval) -> PyTree:
            if isinstance(interval, Bootstrap):  # a method's `init` gives all runs the same keys
                return interval.copies_of(run.memory)
            return interval.init(x0, oracle)

        states = {name: begun(interval) for name, interval in self.intervals.items()}
        return InferenceState(run, jnp.ones(()), states)

    def step(
        self, key: jax.Array, k: jax.Array, state: InferenceState, *data: PyTree
    ) -> InferenceState:
        run = self._descent.step(key, k, state.run, *data)
        method_key = prng.for_method(key)
        step = Step(
            n=as_float(jnp.maximum(k + 1 - self.burn_in, 1)),
            value=self.along.output(run.memory.inner),
            mean=self._descent.output(run),
            x=self.along.point(run.memory.inner),
            k=k,
            oracle=self.problem.oracle(key, state.run.z, *data),
            key=method_key,
            method_key=method_key,
        )
        states = {name: self._updated(name, own, step) for name, own in state.intervals.items()}
        return InferenceState(run, step.n, states)

    def _updated(self, name: str, state: PyTree, step: Step) -> PyTree:
        interval = self.intervals[name]
        # The name picks the key, so an interval's draws do not depend on which others are measured.
        key = jax.random.fold_in(step.key, np.uint32(zlib.crc32(name.encode())))
        updated = interval.update(state, step._replace(key=key))
        if jax.tree.structure(updated) != jax.tree.structure(state):
            raise InputError(
                f"The interval {name!r} must return from `update` a state like that of `init`, "
                f"which is {jax.tree.structure(state)}; got {jax.tree.structure(updated)}."
            )
        if self.burn_in == 0 or interval.sees_burn_in:
            return updated
        is_averaged = step.k >= self.burn_in
        return jax.tree.map(lambda new, old: jnp.where(is_averaged, new, old), updated, state)

    def observe(self, state: InferenceState, *data: PyTree) -> dict[str, jax.Array]:
        error = self._descent.output(state.run) - self.truth
        observed = {ERROR: error}
        if self.variance is not None:
            observed[STANDARDIZED] = error * jnp.sqrt(state.n / self.variance)
        for name, interval in self.intervals.items():
            half_width = as_float(interval.half_width(state.intervals[name], state.n, self.level))
            if getattr(half_width, "shape", None) != ():
                raise InputError(f"The half_width of the interval {name!r} must be one number.")
            observed[HALF_WIDTH + name] = half_width
        return observed

    def diverged(self, state: InferenceState) -> jax.Array:
        return self._descent.diverged(state.run)
