"""Population optima, each with a certificate of how far from optimal it can be."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mcjax._util.jax_helpers import on_host

Proximal = Callable[[np.ndarray, float], np.ndarray]  # of a point and a step size

_RESTARTS = 100
_STEPS_PER_RESTART = 500
_NEGLIGIBLE_GAP = 1e-10
_NEWTON_STEPS = 200
_HALVINGS = 40


class Optimum(NamedTuple):
    point: np.ndarray
    tolerance: float  # the most by which its value can exceed the least


class Saddle(NamedTuple):
    w: np.ndarray
    v: np.ndarray
    gap: float


class _Point(NamedTuple):
    w: np.ndarray
    value: float
    gradient: np.ndarray

    def improves_on(self, other: "_Point") -> bool:
        """Judge by the values, and by the gradients once rounding hides the values' difference."""
        if abs(self.value - other.value) <= 1e-13 * abs(other.value):
            return bool(np.linalg.norm(self.gradient) < 0.9 * np.linalg.norm(other.gradient))
        predicted_change = float(other.gradient @ (self.w - other.w))
        return self.value < other.value + 1e-4 * min(predicted_change, 0)


def into_ball(vector: np.ndarray, radius: float, shrink: float = 0.0) -> np.ndarray:
    """Shorten a vector by `shrink`, and then to at most `radius`."""
    length = np.linalg.norm(vector)
    return vector * np.clip(length - shrink, 0, radius) / length if length else vector


def frank_wolfe_gap(w: np.ndarray, gradient: np.ndarray, radius: float) -> float:
    """How far a convex function can be above its least value on a ball, from its gradient at w."""
    return max(float(gradient @ w + radius * np.linalg.norm(gradient)), 0.0)


def smooth_on_ball(risk: Callable[[jax.Array], jax.Array], d: int, radius: float) -> Optimum:
    """Minimise a smooth convex function of d numbers on a ball."""
    from scipy import optimize

    inside: Any = {"type": "ineq", "fun": lambda w: radius**2 - w @ w, "jac": lambda w: -2 * w}
    with on_host():
        compiled = jax.jit(jax.value_and_grad(risk))

        def value_and_gradient(w: np.ndarray) -> list[np.ndarray]:
            return [np.array(part) for part in compiled(w)]

        found = optimize.minimize(
            value_and_gradient,
            np.zeros(d),
            jac=True,
            method="SLSQP",
            constraints=inside,
            options={"ftol": 1e-16, "maxiter": 2000},
        )
        w = into_ball(found.x, radius)
        _, gradient = value_and_gradient(w)
    return Optimum(w, frank_wolfe_gap(w, gradient, radius))


def strongly_convex(
    objective: Callable[[jax.Array], jax.Array], start: np.ndarray, mu: float
) -> Optimum:
    """Minimise a smooth, mu-strongly convex function of a vector, as far as float64 allows.

    It is Newton's method with conjugate gradients. The certificate is |gradient|^2 / (2 mu).
    """
    from scipy.sparse import linalg

    @jax.jit
    def derivatives(w: jax.Array, direction: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        (value, gradient), (_, curved) = jax.jvp(jax.value_and_grad(objective), (w,), (direction,))
        return value, gradient, curved

    def assessed(w: np.ndarray) -> _Point:
        value, gradient, _ = derivatives(w, w)
        return _Point(w, float(value), np.array(gradient))

    def newton_move(point: _Point) -> np.ndarray:
        def times_hessian(direction: np.ndarray) -> np.ndarray:
            *_, curved = derivatives(point.w, direction)
            return np.array(curved)

        operator: Any = linalg.LinearOperator
        hessian = operator((len(start), len(start)), matvec=times_hessian, dtype=float)
        move, _ = linalg.cg(hessian, -point.gradient, rtol=1e-4, maxiter=10 * len(start))
        return move

    with on_host(), np.errstate(all="ignore"):
        best = assessed(start)
        for _ in range(_NEWTON_STEPS):
            move = newton_move(best)
            trials = (assessed(best.w + move / 2**halvings) for halvings in range(_HALVINGS))
            better = next((trial for trial in trials if trial.improves_on(best)), None)
            if better is None:
                break
            best = better
        return Optimum(best.w, float(best.gradient @ best.gradient) / (2 * mu))


def saddle_point(
    coupling: np.ndarray,
    descend: Proximal,
    ascend: Proximal,
    gap: Callable[[np.ndarray, np.ndarray], float],
) -> Saddle:
    """Solve min over w, max over v of w' coupling v plus terms with the given proximal maps.

    It is Chambolle and Pock's method, restarted from its average when that has the smaller gap.
    """
    w, v = (np.zeros(length) for length in coupling.shape)
    size = 0.99 / max(float(np.linalg.norm(coupling, 2)), 1e-3)
    balance = (len(w) / len(v)) ** 0.5
    w_size = size * balance
    v_size = size / balance

    def assessed(w: np.ndarray, v: np.ndarray) -> Saddle:
        return Saddle(w, v, gap(w, v))

    def better(first: Saddle, second: Saddle) -> Saddle:
        return second if second.gap < first.gap else first

    best = assessed(w, v)
    for _ in range(_RESTARTS):
        if best.gap < _NEGLIGIBLE_GAP:
            break
        w_sum = np.zeros_like(w)
        v_sum = np.zeros_like(v)
        for _ in range(_STEPS_PER_RESTART):
            moved = descend(w - w_size * coupling @ v, w_size)
            v = ascend(v + v_size * (2 * moved - w) @ coupling, v_size)
            w = moved
            w_sum += w
            v_sum += v
        average = assessed(w_sum / _STEPS_PER_RESTART, v_sum / _STEPS_PER_RESTART)
        restart = better(assessed(w, v), average)
        best = better(best, restart)
        w, v, _ = restart
    return best._replace(gap=max(float(best.gap), 0.0))
