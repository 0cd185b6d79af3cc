"""A claimed bound as a function of the step: its values, and whether it is vacuous."""

import dataclasses
import itertools
from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import retracing
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import on_host, tracing
from mcjax.engine import Envelope
from mcjax.stats import Claim, statements
from mcjax.theory.pl import Bound

Ceiling = Callable[[np.ndarray], np.ndarray]  # at some steps, levels that the gap cannot exceed

_STEPS_AT_ONCE = 2**16
_FEWEST_STEPS = 256  # fewer are padded, since JAX compiles each operation for each length


def bound_at(steps: ArrayLike, name: str, bound: Envelope) -> np.ndarray:
    """The values of a function of k, in float64."""
    steps = np.array(steps, float)
    values = np.asarray(bound(steps)) if type(bound) is Bound else _in_jax(steps, name, bound)
    if values.shape != steps.shape or np.isnan(values).any():
        raise InputError(f"The bound {name!r} must give one number, never NaN, at each k >= 1.")
    return values


def _in_jax(steps: np.ndarray, name: str, bound: Envelope) -> np.ndarray:
    padded = np.resize(steps, _FEWEST_STEPS) if 0 < len(steps) < _FEWEST_STEPS else steps
    with on_host(), tracing(f"The bound {name!r}"):
        return np.asarray(retracing.call(jax.vmap(bound), padded), np.float64)[: len(steps)]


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
