"""Sweeps over the number of examples n, the number of steps T and the chain."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from mcjax import methods
from mcjax._util import checks
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.functions_of_k import at_steps
from mcjax._util.jax_helpers import as_data
from mcjax.chains import FiniteChain, check_finite, iid, is_independent
from mcjax.core import Method, Schedule
from mcjax.problems import Learning
from mcjax.stats import Hypothesis
from mcjax.studies.framework._subject import MethodChoice, check_choice, method_for
from mcjax.theory import stability as theory

Chains = Mapping[str, FiniteChain | Sequence[FiniteChain] | Callable[[int], FiniteChain]]
Task = Learning | Callable[..., Learning]
Sizes = int | Sequence[int]
Horizon = int | Callable[[int], int] | None
Steps = Horizon | Sequence[int]

Item = TypeVar("Item")

_PAPERS_METHOD = Hypothesis("the paper's method, which method= has replaced", "failed")


class ConstantSize(eqx.Module):
    """A constant schedule whose size is data, so that all points of a sweep share one program."""

    size: float

    def __call__(self, k: Any) -> jax.Array:
        return as_data(self.size) + 0 * k


@dataclass(frozen=True, eq=False)
class Point:
    """One simulation of a sweep.

    Attributes:
        schedule: The step sizes; None if the user's method does not state them.
        users_method: The method that runs in place of the paper's, if any.
        relaxation_time: 1 / (1 - lambda(P)), if the sweep is along that.
    """

    task: Learning
    chain: FiniteChain
    steps: int
    schedule: Schedule | None
    users_method: Method | None = None
    relaxation_time: float | None = None

    @property
    def label(self) -> str:
        sizes = f"n={self.chain.n}, T={self.steps}"
        if self.relaxation_time is None:
            return sizes
        return f"{sizes}, 1/(1 - lambda)={self.relaxation_time:g}"

    @property
    def method(self) -> Method:
        """The user's, or else the paper's: projected, with the step-weighted average."""
        if self.users_method is not None:
            return self.users_method
        assert self.schedule is not None
        if np.ptp(self.step_sizes) == 0:
            return self.task.method(ConstantSize(float(self.step_sizes[0])))
        return self.task.method(self.schedule)

    @functools.cached_property
    def step_sizes(self) -> np.ndarray:
        """The weight of each step in an average: its size, or 1 if that is not stated."""
        if self.schedule is None:
            return np.ones(self.steps)
        return at_steps(self.schedule, np.arange(self.steps))

    def members(self, seed: int) -> np.ndarray:
        """The place in the population of each example of the data set with this seed."""
        return np.random.default_rng(seed).choice(len(self.task.population), self.chain.n)

    def bounds(self, delta: float = 0.05) -> dict[str, theory.Bound]:
        """The paper's theorems here. For another method they only say what they would bound."""
        if self.task.constants is None:
            return {}
        if self.users_method is None:
            return self._theorems(self.task.constants, self.step_sizes, self._mixing(), delta)
        theorems = self._theorems(self.task.constants, np.ones(1), None, delta)
        return {
            name: dataclasses.replace(bound, value=None, hypotheses=(_PAPERS_METHOD,))
            for name, bound in theorems.items()
        }

    def _theorems(
        self,
        constants: theory.Constants,
        step_sizes: np.ndarray,
        mixing: theory.Mixing | None,
        delta: float,
    ) -> dict[str, theory.Bound]:
        setting = constants, step_sizes, self.chain.n, mixing
        uniform_start = bool(np.ptp(self.chain.start) < 1e-12)
        if self.task.saddle:
            return theory.sgda_bounds(*setting, uniform_start=uniform_start, delta=delta)
        return theory.sgd_bounds(
            *setting,
            uniform_start=uniform_start,
            delta=delta,
            pairwise=self.task.is_pairwise,
            projected=self.task.project is not None,
        )

    def _mixing(self) -> theory.Mixing | None:
        """How fast the samples mix; None if they do not, in the paper's sense."""
        try:
            mixing = theory.mixing(self.chain)
        except TooLargeError:
            raise
        except InputError:
            return None
        if not self.task.is_pairwise:
            return mixing
        return theory.pair_mixing(self.chain.n) if is_independent(self.chain) else None


def plan_series(
    task: Task,
    chains: Chains | None,
    n: Sizes,
    steps: Steps,
    schedule: Schedule | float | None,
    method: MethodChoice,
) -> dict[str, list[Point]]:
    """The points of each curve: along a list of chains, or along several n, or else along T."""
    if not isinstance(task, Learning):
        checks.function("task", task, "lambda steps, step_size: ...")
    if not isinstance(chains, Mapping | None):
        raise InputError(
            "chains must map names to chains or to functions of n: {'iid': chains.iid}."
        )
    check_choice(method)
    is_finished = isinstance(method, Method)
    if is_finished:
        if schedule is not None:
            raise InputError(
                "A finished method has its own step sizes. Leave the schedule out, or give "
                "method=lambda schedule: ..."
            )
        schedule = method.step_size_schedule()
    # A finished method needs no schedule, unless the task is made from the first step size.
    needs_schedule = not (is_finished and isinstance(task, Learning))

    model = _instance(task, 2, methods.constant(1.0))  # for what all its instances share
    lacks_schedule = schedule is None and needs_schedule
    if model.constants is None and (steps is None or lacks_schedule):
        raise InputError(
            "A task without constants has no prescribed steps: give steps and schedule."
        )
    sizes = [checks.count("n", size) for size in _listed(n)]
    horizons = _listed(steps)
    if not (sizes and horizons):
        raise InputError("There is nothing to run: n and steps must not be empty.")

    def point(chain: FiniteChain, horizon: Horizon) -> Point:
        n = check_finite(chain).n
        T = horizon(n) if callable(horizon) else horizon
        sizes = schedule
        if model.constants is not None and (T is None or lacks_schedule):
            T, prescribed = theory.prescription(model.constants, n, steps=T, saddle=model.saddle)
            sizes = prescribed if lacks_schedule else schedule
        T = checks.count("steps", T, most=10**8)
        if sizes is None:
            assert isinstance(task, Learning) and isinstance(method, Method)
            return Point(task, chain, T, None, method)
        sizes = sizes if callable(sizes) else methods.constant(sizes)
        users_method = None if method is None else method_for(method, sizes)
        return Point(_instance(task, T, sizes), chain, T, sizes, users_method)

    series = {}
    for name, chain in (chains or {"iid": iid}).items():
        is_list = isinstance(chain, list | tuple)
        along = [chain(size) for size in sizes] if callable(chain) else _listed(chain)
        if len(along) == 1 and not is_list:
            series[name] = [point(along[0], T) for T in horizons]
            continue
        for T in horizons:
            label = f"{name}, T={T}" if len(horizons) > 1 else name
            points = [point(each, T) for each in along]
            series[label] = _along_lambda(name, points) if is_list else points
    return series


def _along_lambda(name: str, points: Sequence[Point]) -> list[Point]:
    """The points of a list of chains, from the fastest to the slowest."""
    sizes = sorted({point.chain.n for point in points})
    if len(sizes) != 1:
        raise InputError(
            f"The list chains[{name!r}] must hold chains of one size; got the sizes {sizes}. "
            "To sweep n, give a function of n."
        )
    times = [1 / (1 - theory.mixing(point.chain).lam) for point in points]
    placed = [
        dataclasses.replace(points[place], relaxation_time=times[place])
        for place in np.argsort(times)
    ]
    if len({point.label for point in placed}) < len(placed):
        raise InputError(
            f"Two chains in the list chains[{name!r}] have the same lambda(P). "
            "Give each a name of its own."
        )
    return placed


def _listed(values: Item | Sequence[Item]) -> list[Item]:
    return list(values) if isinstance(values, Sequence | np.ndarray) else [values]


def _instance(task: Task, steps: int, schedule: Schedule) -> Learning:
    if isinstance(task, Learning):
        return task
    return task(steps=steps, step_size=np.asarray(schedule(0.0)).item())
