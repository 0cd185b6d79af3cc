"""A claimed bound as a function of the step: its values, and whether it is vacuous."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util.errors import InputError
from mcjax._util.functions_of_k import at_steps
from mcjax._util.jax_helpers import tracing
from mcjax.engine import Envelope
from mcjax.stats import Claim, statements
from mcjax.theory.pl import Bound

Ceiling = Callable[[np.ndarray], np.ndarray]  # at some steps, levels that the gap cannot exceed

_STEPS_AT_ONCE = 2**16


def bound_at(steps: ArrayLike, name: str, bound: Envelope) -> np.ndarray:
    """The values of a function of k, in float64."""
    steps = np.array(steps, float)
    with tracing(f"The bound {name!r}"):
        values = np.asarray(bound(steps)) if type(bound) is Bound else at_steps(bound, steps)
    if values.shape != steps.shape or np.isnan(values).any():
        raise InputError(f"The bound {name!r} must give one number, never NaN, at each k >= 1.")
    return values


def against_ceiling(
    name: str, claim: Claim, ceiling: Ceiling, window: range, recorded: ArrayLike
) -> Claim:
    """The claim at one step, where it is vacuous exactly if it is so at every step of the window.

    That is a step at which the bound is below the ceiling, or else the last. The `recorded` steps
    are tried first, since they usually have one.
    """
    if not callable(claim.bound):
        return claim
    blocks = (window[at : at + _STEPS_AT_ONCE] for at in range(0, len(window), _STEPS_AT_ONCE))
    if statements(claim.hypotheses, "failed"):  # it is not applicable, whatever its values
        blocks = ()
    recorded = np.asarray(recorded)
    likely = np.r_[recorded[recorded >= window.start], window[-1]]
    at_step = claim
    for steps in itertools.chain([likely], map(np.asarray, blocks)):
        levels = bound_at(steps, name, claim.bound)
        ceilings = ceiling(steps)
        is_below = levels < ceilings
        place = is_below.argmax() if is_below.any() else -1
        at_step = dataclasses.replace(claim, bound=levels[place], trivial=ceilings[place])
        if is_below.any():
            break
    return at_step


def uniform_claim(
    name: str, claim: Claim, ceiling: Ceiling, window: range, recorded: ArrayLike, is_crossed: bool
) -> Claim:
    """The claim by which to judge a uniform bound. One that a run crossed is never vacuous."""
    if is_crossed:
        return dataclasses.replace(claim, bound=1.0, trivial=np.inf)
    return against_ceiling(name, claim, ceiling, window, recorded)
