"""A kernel under `jax.vmap`: the runs of all the instances go into one launch."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from mcjax._util.errors import warn
from mcjax.backends._contract import Array, Arrays, Step
from mcjax.backends.fused.cuda_trial import FailedTrial
from mcjax.compiler import Program, Unfusable, stacked

Advance = Callable[[Arrays, Arrays, Arrays, Step, Step], list[jax.Array]]


class Launch(Protocol):
    """A kernel as a JAX function. Mapped as it is, it takes one instance after another."""

    def __call__(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step, /
    ) -> list[jax.Array]: ...

    def of(self, program: Program, arguments: Arrays, runs: int) -> "Launch":
        """The same for another program, on the same device. It may raise `Unfusable`."""
        ...


def stacking(launch: Launch, program: Program) -> Advance:
    """The launch of this program, as a function that `jax.vmap` turns into one larger launch."""
    advance = jax.custom_batching.custom_vmap(lambda *arguments: launch(*arguments))

    @advance.def_vmap
    def advance_all(instances: int, is_mapped: Any, *arguments: Any) -> tuple[Arrays, list[bool]]:
        try:
            carry = _in_one_launch(launch, program, instances, is_mapped, *arguments)
        except Unfusable as obstacle:
            if isinstance(obstacle, FailedTrial):
                warn(f"The stacked step {obstacle}. The instances run one after another.")
            axes = jax.tree.map(lambda mapped: 0 if mapped else None, tuple(is_mapped))
            carry = jax.vmap(launch, axes)(*arguments)
        return carry, [True] * len(carry)

    return advance


def _in_one_launch(
    launch: Launch,
    program: Program,
    instances: int,
    is_mapped: Any,
    shared: Arrays,
    data: Arrays,
    carry: Arrays,
    start: Step,
    stop: Step,
) -> Arrays:
    varies, *is_mapped_by_run, start_varies, stop_varies = is_mapped
    assert not (start_varies or stop_varies), "the steps to record are never traced"
    if not instances:
        raise Unfusable("has no instance")
    end_to_end = functools.partial(_end_to_end, instances)
    (*drawn, streams), carry = jax.tree.map(end_to_end, [data, carry], is_mapped_by_run)
    runs = len(streams) // instances
    instance = jnp.repeat(jnp.arange(instances, dtype=jnp.uint32), runs)

    whole = stacked(program, varies, instances)
    advance = stacking(launch.of(whole, shared, len(streams)), whole)  # a vmap may surround this
    carry = advance(shared, [*drawn, instance, streams], carry, start, stop)
    return [array.reshape(instances, runs, *array.shape[1:]) for array in carry]


def _end_to_end(instances: int, array: Array, is_mapped: bool) -> Array:
    """The runs of one instance after those of another."""
    if not is_mapped:
        array = jnp.broadcast_to(array, (instances, *array.shape))
    return array.reshape(instances * array.shape[1], *array.shape[2:])
