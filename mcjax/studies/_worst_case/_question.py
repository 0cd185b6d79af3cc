"""What a search asks: the user's instances, and the claim that is made of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax import stats
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import as_float
from mcjax.core import Method, Problem, Process
from mcjax.engine import Envelope, check_record
from mcjax.studies._worst_case._box import Box
from mcjax.studies.evidence._bounds import bound_at
from mcjax.studies.framework._subject import method_of

BOUND = "bound"  # the name of the envelope

_ABOVE_ROUNDING = 1e4
_EVEN_STEPS = 20  # that are recorded beside the logarithmic ones


class Instance(NamedTuple):
    problem: Problem | Process
    method: Method | None
    bound: Envelope

    def levels(self, steps: ArrayLike) -> np.ndarray:
        return bound_at(steps, BOUND, self.bound)

    def above(self, rounding: float) -> "Instance":
        """The same with its bound raised where the gap's rounding error would decide the ratio."""
        floor = _ABOVE_ROUNDING * rounding
        return self._replace(bound=lambda k: jnp.maximum(as_float(self.bound(k)), floor))


@dataclass(frozen=True)
class Question:
    """The arguments of `worst_case` that say what a ratio is, and how it is evaluated.

    Attributes:
        delta: None for a bound on the mean.
        runs: Of one evaluation.
    """

    function: Callable[..., Any]
    box: Box
    steps: int
    after: int
    delta: float | None
    runs: int
    may_be_exact: bool

    @property
    def window(self) -> np.ndarray:
        """The steps at which the bound is claimed."""
        return np.arange(self.after + 1, self.steps + 1)

    @property
    def record(self) -> np.ndarray:
        """Some steps of the window, among them its first and its last."""
        even = np.linspace(self.after + 1, self.steps, _EVEN_STEPS).round().astype(int)
        steps = np.union1d(check_record(None, self.steps), even)
        return steps[steps > self.after]

    @property
    def needs_splitting(self) -> bool:
        return self.delta is not None and stats.needs_splitting(self.delta, self.runs)

    def instance(self, point: np.ndarray) -> Instance | None:
        """The instance at a point of the box; None if it is outside the claim's hypotheses."""
        returned = self.function(**self.box.arguments(point))
        if returned is None:
            return None
        if not isinstance(returned, tuple | list) or len(returned) != len(Instance._fields):
            raise InputError(
                "instance must return (problem, method, bound), or None outside the claim's "
                f"hypotheses; got {_outline(returned)}."
            )
        problem, method, bound = returned
        checks.function("The bound", bound, "lambda k: 1 / k")
        return Instance(problem, method_of(problem, method), bound)

    def failure(self, point: np.ndarray, error: Exception) -> str:
        """Words for what was raised at a point."""
        message = str(error).strip().partition("\n")[0].rstrip(".")
        return f"{type(error).__name__}: {message}. That was at {self.box.source(point)}."


def ratios(gaps: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """gaps / levels. An infinite level claims nothing, and no factor rescues one that is <= 0."""
    with np.errstate(all="ignore"):
        found = gaps / np.where(levels > 0, levels, np.nan)
    return np.where(np.isnan(found), np.where(gaps > levels, np.inf, 0), found)


def _outline(returned: object) -> str:
    is_sequence = isinstance(returned, tuple | list)
    return f"{len(returned)} values" if is_sequence else f"a {type(returned).__name__}"
