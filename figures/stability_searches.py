"""Families of instances in which `studies.worst_case` tests the stability paper's theorems.

All have the prescribed T and step size, and a sticky chain. Lengths are in units of the reach,
which is T times the step size.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import optimize

from mcjax import chains, problems, studies
from mcjax.studies.stability_paper import Coupled
from mcjax.theory import stability


class Family(NamedTuple):
    """`task(reach, **parameters)` makes a member."""

    task: Callable[..., problems.Learning]
    is_smooth: bool


def search(family: Family, theorem: str, steps: int, **settings: Any) -> studies.Plan:
    """The search for the largest ratio of a theorem's two sides at step T.

    The box has the parameters of the family, and the chain's `stay`.
    """
    n = steps if family.is_smooth else math.isqrt(steps)
    unit = stability.Constants(G=1, L=0 if family.is_smooth else None)
    _, size = stability.prescription(unit, n, steps=steps)

    def instance(stay: float, **parameters: Any) -> tuple | None:
        task = family.task(steps * size, **parameters)
        chain = chains.sticky(n, stay)
        bounds = stability.sgda_bounds if task.saddle else stability.sgd_bounds
        bound = bounds(task.constants, np.full(steps, size), n, stability.mixing(chain))[theorem]
        if any(each.status == "failed" for each in bound.hypotheses):
            return None
        method = task.method(size)
        level = np.float64(bound.value)
        if bound.quantity == "stability":
            return _Distance(task, chain, method, steps, twins=1), None, lambda k: level + 0 * k
        return task.on(chain), method, lambda k: level + 0 * k

    return studies.worst_case.plan(instance, steps=steps, after=steps - 1, **settings)


class _Distance(Coupled):
    """Its gap is the estimate of the stability."""

    def observe(self, state: Any, *data: Any) -> dict[str, jax.Array]:
        return {"gap": super().observe(state, *data)["stability"]}


def regressions(smooth: bool) -> Family:
    """Robust regression in the plane, on unit vectors at `angles` that all have one `target`."""

    def task(
        reach: float, angles: np.ndarray, target: float, width: float = 0
    ) -> problems.Learning:
        penalty = _penalty(width * reach)
        rows = np.c_[np.cos(angles), np.sin(angles), np.full(len(angles), target * reach)]
        return problems.Learning(
            lambda w, row: penalty(w @ row[:2] - row[2]),
            rows,
            x0=np.zeros(2),
            constants=stability.Constants(G=1, L=1 / (width * reach) if smooth else None),
        )

    return Family(task, smooth)


def locations(smooth: bool) -> Family:
    """The robust centre of an odd number of `points` on the line."""

    def task(reach: float, points: np.ndarray, width: float = 0) -> problems.Learning:
        points = points * reach
        width *= reach
        penalty = _penalty(width)

        def slope(w: float) -> float:
            return np.clip(w - points, -width, width).sum()

        centre = optimize.brentq(slope, -2 * reach, 2 * reach) if smooth else np.median(points)
        constants = stability.Constants(
            G=1, L=1 / width if smooth else None, f0=np.abs(points).max(), D0=abs(centre)
        )
        return problems.Learning(
            lambda w, z: penalty(w - z), points, x0=0.0, constants=constants, x_star=centre
        )

    return Family(task, smooth)


def games() -> Family:
    """a w v / radius + b (w - v) on a square of half-width `radius`, from `start` times a corner.

    Without `a` the players do not interact, so the weak risk is the mean of the duality gap.
    """

    def task(
        reach: float, b: np.ndarray, radius: float, start: float = 0, a: Any = 0
    ) -> problems.Learning:
        radius *= reach
        coupling = np.broadcast_to(a / radius, b.shape)[:, None, None]
        game = problems.saddle_family(coupling, b[:, None], b[:, None], radii=(radius, radius))
        return dataclasses.replace(game, x0=(np.full(1, start * radius),) * 2)

    return Family(task, is_smooth=True)


def _penalty(width: float) -> Callable[[jax.Array], jax.Array]:
    """The absolute value, with its kink rounded over `width`."""
    if width == 0:
        return jnp.abs
    return lambda residual: optax.huber_loss(residual, delta=width) / width
