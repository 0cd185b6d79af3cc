"""Hold `studies.worst_case` against suprema that are known by other means.

`oracle` searches one family by simulation alone, with 20 keys. `families` sets a bound at 0.7 and
at 1.3 of the supremum of three others, for the mean and at delta = 1e-6. By default it does both.
"""

import itertools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, stats

import mcjax
from mcjax import chains, problems

KEYS = 20
DELTA = 1e-6
ORACLE_STEPS = 1000
ORACLE_SUPREMUM = 6.113
ORACLE_BOX = {"p": (0.02, 0.5), "q": (0.02, 0.5), "s": (-1, 1)}


class Scalar(NamedTuple):
    """SGD from 0 on the field h_z x - b_z, with mean h = 1, mean b = 0 and the step 2 / (k + k0).

    Its bound is scale / (k + k0).
    """

    matrix: np.ndarray
    h: np.ndarray
    b: np.ndarray
    k0: float
    scale: float

    def instance(self) -> tuple:
        problem = problems.quadratic(chains.finite(self.matrix), self.h, self.b)
        method = mcjax.sgd(mcjax.schedules.harmonic(2, self.k0))
        return problem, method, lambda k: self.scale / (k + self.k0)

    def mean_ratio(self, steps: int) -> float:
        """By the recursion of E[x 1{Z = z}] and E[x^2 1{Z = z}], which owes nothing to mcjax."""
        shares = np.linalg.matrix_power(self.matrix, 2**14)[0]
        first = second = np.zeros(len(shares))
        largest = 0.0
        for k in range(steps):
            gain = 1 - 2 / (k + self.k0) * self.h
            push = 2 / (k + self.k0) * self.b
            second = (gain**2 * second + 2 * gain * push * first + push**2 * shares) @ self.matrix
            first = (gain * first + push * shares) @ self.matrix
            largest = max(largest, second.sum() / 2 * (k + 1 + self.k0) / self.scale)
        return largest

    def ratio(self, steps: int, delta: float | None) -> float:
        if delta is None:
            return self.mean_ratio(steps)
        problem, method, bound = self.instance()
        tail = mcjax.exact_tail(problem, method, steps=steps, envelope=bound, points=4096)
        return tail.constant(delta).value


def two_states(p: float, q: float) -> np.ndarray:
    return np.array([[1 - p, p], [q, 1 - q]])


def oracle(p: float, q: float, s: float) -> Scalar:
    b = np.array([p, -q]) / max(p, q)
    return Scalar(two_states(p, q), 1 + 1.5 * s * b, b, k0=100, scale=1 / (p + q))


def search_the_oracle(seed: int, **options: Any) -> tuple[mcjax.studies.Report, float]:
    """The report of a search by simulation, and its winner's exact ratio."""
    report: Any = mcjax.studies.worst_case(
        lambda p, q, s: oracle(p, q, s).instance(),
        ORACLE_BOX,
        steps=ORACLE_STEPS,
        exact=False,
        key=jax.random.key(seed),
        **options,
    )
    return report, oracle(**report.arguments).mean_ratio(ORACLE_STEPS)


def check_oracle() -> bool:
    found = covered = 0
    for seed in range(KEYS):
        began = time.perf_counter(), time.process_time()
        report, truth = search_the_oracle(seed)
        ratio = report["ratio"]
        found += truth >= 0.95 * ORACLE_SUPREMUM
        covered += ratio.low <= truth <= ratio.high
        print(
            f"key {seed}: {truth / ORACLE_SUPREMUM:.3f} of the supremum; {truth:.3f} was measured "
            f"as {ratio.value:.3f} [{ratio.low:.3f}, {ratio.high:.3f}]; {seconds_since(*began)}",
            flush=True,
        )
    print(f"{found} of {KEYS} found 95% of the supremum, and {covered} intervals covered.")
    return min(found, covered) >= KEYS - 1


class Case(NamedTuple):
    """A family as `worst_case` takes it, and its exact ratio over a box of its own.

    Attributes:
        deep_options: At a small delta, where a smaller search than the default saves minutes.
    """

    instance: Callable[..., tuple]
    box: dict[str, Any]
    options: dict[str, Any]
    deep_options: dict[str, Any]
    exact_ratio: Callable[[Sequence[float], float | None], float]
    limits: list[tuple[float, float]]

    def supremum(self, delta: float | None) -> float:
        """The best point of a grid, refined by Nelder and Mead's method."""

        def loss(point: Sequence[float]) -> float:
            return -self.exact_ratio(point, delta)

        grid = itertools.product(*(np.linspace(*limits, 7) for limits in self.limits))
        start = min(grid, key=loss)
        options = {"maxfev": 60}
        best = optimize.minimize(
            loss, start, method="Nelder-Mead", bounds=self.limits, options=options
        )
        return -best.fun

    def search(self, factor: float, delta: float | None, **options: Any) -> mcjax.studies.Report:
        """With the bound multiplied by a factor."""

        def instance(**parameters: Any) -> tuple:
            problem, method, bound = self.instance(**parameters)
            return problem, method, lambda k: factor * bound(k)

        own = self.options | (self.deep_options if delta == DELTA else {})
        options = {"key": jax.random.key(0)} | own | options
        return mcjax.studies.worst_case(instance, self.box, delta=delta, **options)


def cycle(forward: float, angle: float) -> Scalar:
    """A chain that is not reversible, with noise and curvature out of phase by an angle."""
    matrix = (0.98 - forward) * np.eye(3) + np.roll(forward * np.eye(3), 1, axis=1)
    matrix += np.roll(0.02 * np.eye(3), -1, axis=1)
    phases = 2 * np.pi * np.arange(3) / 3
    return Scalar(matrix, 1 + np.cos(phases + angle), np.cos(phases), k0=40, scale=1 / forward)


class Autoregression(mcjax.Chain):
    rho: float

    def init(self, key: jax.Array) -> jax.Array:
        return jax.random.normal(key)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        return self.rho * z + (1 - self.rho**2) ** 0.5 * jax.random.normal(key)


class HeavyBall(mcjax.Method):
    size: float
    momentum: float

    def init(self, x0: jax.Array, oracle: mcjax.Oracle) -> tuple:
        return x0, jnp.zeros_like(x0)

    def step(self, key: jax.Array, k: jax.Array, state: tuple, oracle: mcjax.Oracle) -> tuple:
        x, velocity = state
        velocity = self.momentum * velocity + oracle.field(x)
        return x - self.size * velocity, velocity

    def output(self, state: tuple) -> jax.Array:
        return state[0]


HEAVY_BALL_SIZE = 0.03
HEAVY_BALL_STEPS = 40


def heavy_ball_level(rho: float, momentum: float) -> float:
    return HEAVY_BALL_SIZE / (1 - rho**2) / (1 - momentum) ** 0.5


def heavy_ball(rho: float, momentum: float) -> tuple:
    """A chain, a problem and a method of the user's own, with a bound on the last gap."""
    problem = mcjax.Problem(
        Autoregression(rho), x0=0.0, loss=lambda x, z: (x - z) ** 2 / 2, gap=lambda x: x**2 / 2
    )
    level = heavy_ball_level(rho, momentum)
    return problem, HeavyBall(HEAVY_BALL_SIZE, momentum), lambda k: level


def heavy_ball_ratio(point: Sequence[float], delta: float | None) -> float:
    """(x, velocity, z) is Gaussian, so the last gap is a multiple of a chi-square."""
    rho, momentum = point
    velocity = np.array([1, momentum, -1])
    move = np.array([[1, 0, 0] - HEAVY_BALL_SIZE * velocity, velocity, [0, 0, rho]])
    covariance = np.diag([0.0, 0, 1])
    for _ in range(HEAVY_BALL_STEPS):
        covariance = move @ covariance @ move.T + np.diag([0, 0, 1 - rho**2])
    multiple = 1 if delta is None else stats.chi2(1).isf(delta)
    return multiple * covariance[0, 0] / 2 / heavy_ball_level(rho, momentum)


def slowest_field(share: float, tilt: float) -> Scalar:
    """Of the ready family below, the slowest chain with this share, and the largest noise.

    On two states, dist(k) is the larger share times the k-th power of the second eigenvalue.
    """
    leaving = 1 - (0.25 / (1 - share)) ** (1 / 6)
    b = np.array([1, -share / (1 - share)])
    h = 1 + tilt * (min(3, (1 - share) / share) if tilt < 0 else 1) * b
    return Scalar(two_states(leaving * (1 - share), leaving * share), h, b, k0=60, scale=1)


def of_ready_family(problem: mcjax.Problem) -> tuple:
    return problem, mcjax.sgd(mcjax.schedules.harmonic(2, 60)), lambda k: 1 / (k + 60)


CASES = {
    "cycle": Case(
        lambda forward, angle: cycle(forward, angle).instance(),
        {"forward": (0.05, 0.9), "angle": (-3, 3)},
        {"steps": 100, "exact": False},
        {"restarts": 1, "exact": True},
        lambda point, delta: cycle(*point).ratio(100, delta),
        [(0.05, 0.9), (-3, 3)],
    ),
    "heavy ball": Case(
        heavy_ball,
        {"rho": (0.1, 0.95), "momentum": (0.1, 0.9)},
        {"steps": HEAVY_BALL_STEPS, "after": HEAVY_BALL_STEPS - 1},
        {"restarts": 1, "evaluations": 24},
        heavy_ball_ratio,
        [(0.1, 0.95), (0.1, 0.9)],
    ),
    "ready family": Case(
        of_ready_family,
        {
            "problem": problems.linear_family(
                chains.finite_family(2, mixing_time=6), mu=1, L=2, noise=1
            )
        },
        {"steps": 100},
        {"restarts": 1},
        lambda point, delta: slowest_field(*point).ratio(100, delta),
        [(0.02, 0.5), (-1, 1)],
    ),
}


def check_families(names: Sequence[str] = tuple(CASES)) -> bool:
    is_right = True
    for name, delta in itertools.product(names, (None, DELTA)):
        supremum = CASES[name].supremum(delta)
        for seed, (share, expected) in enumerate([(0.7, "violated"), (1.3, "not refuted")]):
            began = time.perf_counter(), time.process_time()
            report = CASES[name].search(share * supremum, delta, key=jax.random.key(seed))
            ratio = report["ratio"]
            is_right &= ratio.verdict == expected
            found = [share * part for part in (ratio.value, ratio.low, ratio.high)]
            print(
                f"{name}, delta = {delta}, a bound at {share} of {supremum:.4g}: {ratio.verdict}; "
                "{:.3f} [{:.3f}, {:.3f}] of the supremum; ".format(*found)
                + seconds_since(*began),
                flush=True,
            )
    return is_right


def seconds_since(wall: float, processor: float) -> str:
    return f"{time.perf_counter() - wall:.0f} s ({time.process_time() - processor:.0f} s of CPU)"


if __name__ == "__main__":
    checks = {"oracle": check_oracle, "families": check_families}
    passed = [checks[name]() for name in sys.argv[1:] or checks]
    sys.exit(0 if all(passed) else 1)
