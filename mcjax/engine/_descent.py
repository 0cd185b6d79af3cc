"""A problem with a method, as a Process."""

import functools
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from mcjax import methods
from mcjax._util import prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, any_non_finite
from mcjax.core import Method, Problem, Process


class State(NamedTuple):
    """The state of a method on a problem, which users meet as `Result.final`.

    Attributes:
        x: The iterate.
        average: The method's output where that is not its iterate, and otherwise None.
        memory: The method's own state. That of `sgd` and `sgda` leaves out x and the average.
        z: The sample that the next step uses.
    """

    x: PyTree
    average: PyTree
    memory: PyTree
    z: PyTree


class Descent(Process):
    """A method that runs on a problem.

    While it runs, a state's x and average are None if they follow from its memory.
    """

    problem: Problem
    method: Method

    divergence_lasts: ClassVar[bool] = True

    # Equinox would make a pytree of a method at each call, which takes a tenth of a trace.
    __getattribute__ = object.__getattribute__

    def data(self, key: jax.Array) -> PyTree:
        return None if self.problem.data is None else self.problem.data(key)

    def init(self, key: jax.Array, *data: PyTree) -> State:
        z = self.problem.chain.init(key)
        x0 = self.problem.first_iterate(key)
        oracle = self.problem.oracle(prng.for_first_oracle(key), z, *data)
        return self._state(methods.first_state(self.method, x0, oracle, prng.for_method(key)), z)

    def step(self, key: jax.Array, k: jax.Array, state: State, *data: PyTree) -> State:
        oracle = self.problem.oracle(key, state.z, *data)
        moved = self.method.step(prng.for_method(key), k, self._method_state(state), oracle)
        z = self.problem.next_sample(key, state.z, self.method.iterate(moved))
        return self._state(moved, z)

    def observe(self, state: State, *data: PyTree) -> dict[str, jax.Array]:
        measure = functools.partial(self.problem.measurements, state=self._completed(state))
        observed = measure(self.output(state), *data)
        for prefix, point in self.method.also_recorded(self._method_state(state)).items():
            for metric, value in measure(point, *data).items():
                name = f"{prefix}_{metric}"
                if name in observed:
                    raise InputError(
                        f"The method records {metric!r} at its point {prefix!r} as {name!r}, and "
                        "that name is taken. Rename the metric."
                    )
                observed[name] = value
        return observed

    def diverged(self, state: State) -> jax.Array:
        return any_non_finite((self.iterate(state), self.output(state)))

    def iterate(self, state: State) -> PyTree:
        return self.method.iterate(self._method_state(state))

    def output(self, state: State) -> PyTree:
        return self.method.output(self._method_state(state))

    def completed(self, states: State, *, in_numpy: bool) -> State:
        """The states of many runs, with their iterates and outputs filled in."""
        if states.x is not None:
            return states
        points = jax.vmap(self._points)(states.memory)
        x, average = jax.tree.map(np.asarray, points) if in_numpy else points
        return states._replace(x=x, average=average)

    def running(self, final: PyTree) -> PyTree:
        """The inverse of `completed`, also for a state that was stored."""
        if getattr(final, "_fields", None) != State._fields:
            return final
        return self._state(self._method_state(final), final.z)

    def _completed(self, state: State) -> State:
        """One run's state as `Result.final` shows it."""
        if state.x is not None:
            return state
        return State(*self._points(state.memory), state.memory, state.z)

    def _points(self, own: PyTree) -> tuple[PyTree, PyTree]:
        """The iterate, and the output if the method tells the two apart."""
        has_own_iterate = type(self.method).iterate is not Method.iterate
        return self.method.iterate(own), self.method.output(own) if has_own_iterate else None

    def _state(self, own: PyTree, z: PyTree) -> State:
        return State(*self.method.split_state(own), z)

    def _method_state(self, state: State) -> PyTree:
        return self.method.join_state(state.x, state.average, state.memory)
