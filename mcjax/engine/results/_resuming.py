"""Going on from an earlier result."""

import dataclasses

import jax
import jax.numpy as jnp

from mcjax._util.errors import InputError
from mcjax.backends import Array
from mcjax.engine._descent import Descent
from mcjax.engine._recorders import Recorders
from mcjax.engine._runs import Checkpoint
from mcjax.engine._simulation import Simulation
from mcjax.engine.results import _recognition
from mcjax.engine.results._joining import backends_of, concatenate
from mcjax.engine.results._recognition import Rerun
from mcjax.engine.results._result import Result
from mcjax.stats import Moments
from mcjax.storage import pytrees


def horizon(earlier: object, steps: int) -> int:
    """The step from which a call of so many steps goes on."""
    if not isinstance(earlier, Result):
        raise InputError(f"resume must be a Result; got {earlier!r}. mcjax.load reads a file.")
    if steps <= earlier.horizon:
        raise InputError(
            f"steps counts from the very start, so it must exceed the {earlier.horizon} steps "
            f"of `resume`; got {steps}."
        )
    return earlier.horizon


def checkpoint(earlier: Result, simulation: Simulation, runs: range, rerun: Rerun) -> Checkpoint:
    """Where the runs of an earlier result stopped, if this simulation made it."""
    if earlier.runs != runs:
        raise InputError(f"`resume` holds the runs {earlier.runs}, not {runs}. Pass its runs.")
    staged = simulation.staged
    earlier = _recognition.verified(
        earlier,
        simulation.settings,
        simulation.identity,
        who="`resume` and this call",
        rerun=None if staged.is_traced else rerun,
    )
    final = earlier.final
    if isinstance(simulation.process, Descent):
        final = simulation.process.running(final)
    other_parts = InputError(
        "`resume` has another state, other quantities or other envelopes than this call. "
        "Continue with the same problem, method and envelopes."
    )
    try:
        state = pytrees.leaves_like(staged.state, final)
    except ValueError:
        raise other_parts from None
    found = [(leaf.shape[1:], leaf.dtype) for leaf in state]
    wanted = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(staged.state)]
    has_same_quantities = set(earlier.names) == set(staged.observation.values)
    has_same_envelopes = set(earlier.accumulators) == set(staged.observation.accumulators)
    if found != wanted or not has_same_quantities or not has_same_envelopes:
        raise other_parts
    return Checkpoint(state, earlier.failed)


def in_time(earlier: Result, later: Result, recorders: Recorders) -> Result:
    """The whole history of runs that went on from `earlier` to give `later`."""

    is_in_jax = isinstance(later.failed, jax.Array)  # it is traced, or stays on its devices

    def in_order(*pieces: Array) -> Array:
        return jnp.concatenate(pieces, axis=1) if is_in_jax else concatenate(pieces, axis=1)

    def accumulated(name: str) -> Array:
        before, after = earlier.accumulators[name], later.accumulators[name]
        if earlier.horizon in earlier.recorded:
            return in_order(before, after)
        # No recorded step closed the last interval, so it goes on in the first of the later ones.
        straddling = recorders[name].merge(before[:, -1:], after[:, :1])
        return in_order(before[:, :-1], straddling, after[:, 1:])

    return dataclasses.replace(
        later,
        backend=backends_of([earlier, later]),
        recorded=earlier.recorded + later.recorded,
        quantities=jax.tree.map(in_order, earlier.quantities, later.quantities),
        accumulators={name: accumulated(name) for name in later.accumulators},
        moments={
            name: Moments.in_order([earlier.moments[name], moments])
            for name, moments in later.moments.items()
            if name in earlier.moments
        },
    )
