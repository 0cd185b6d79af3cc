"""What a deep tail to 1e-12 costs, in calls of `simulate` with 2^18 runs over the same steps."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import mcjax

RUNS = 2**18
DELTA = 1e-12


def _signs(flip: float) -> mcjax.Problem:
    chain = mcjax.chains.finite([[1 - flip, flip], [flip, 1 - flip]])
    return mcjax.problems.quadratic(chain, hessians=[1, 1], offsets=[1, -1])


def _gaussian(curvatures: np.ndarray) -> mcjax.Problem:
    return mcjax.Problem(
        mcjax.chains.iid(1),
        x0=np.zeros(len(curvatures)),
        grad=lambda x, z, key: curvatures * x - jax.random.normal(key, x.shape),
        gap=lambda x: x @ (curvatures * x) / 2,
    )


def _falling(problem: mcjax.Problem, k0: int, steps: int, after: int = 0) -> dict[str, Any]:
    method = mcjax.sgd(mcjax.schedules.harmonic(2, k0))
    envelope = mcjax.schedules.harmonic(1, k0)
    return dict(problem=problem, method=method, steps=steps, after=after, envelope=envelope)  # noqa: C408


def _constant(problem: mcjax.Problem, size: float, steps: int, after: int = 0) -> dict[str, Any]:
    return _falling(problem, 1, steps, after) | {"method": mcjax.sgd(size), "envelope": lambda k: 1}


def _cases() -> Iterator[tuple[str, dict[str, Any]]]:
    scalar = _gaussian(np.ones(1))
    yield "Flips of probability 0.1, 2/(k + 100), 5,000 steps", _falling(_signs(0.1), 100, 5000)
    yield "Flips of probability 0.01, 2/(k + 1000), 8,000 steps", _falling(_signs(0.01), 1000, 8000)
    yield "Normal noise, 2/(k + 100), 5,000 steps", _falling(scalar, 100, 5000)
    yield "Flips of probability 0.3, 0.01, 3,000 steps", _constant(_signs(0.3), 0.01, 3000)
    yield "Normal noise, 0.05, 2,000 steps", _constant(scalar, 0.05, 2000)
    yield "The same, at the last step alone", _constant(scalar, 0.05, 2000, after=1999)
    wide = _gaussian(np.arange(1, 5, 0.5))
    yield "Normal noise, d = 8, the last of 500 steps", _falling(wide, 50, 500, after=499)


def _seconds(call: Callable[..., Any]) -> tuple[float, Any]:
    """The median over three keys, after a call that compiles, and the last outcome."""
    times = []
    for seed in (0, 0, 1, 2):
        began = time.perf_counter()
        outcome = call(key=jax.random.key(seed))
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:]), outcome


def report() -> None:
    jax.config.update("jax_enable_x64", True)
    print("| Problem and step size | `deep_tail` | `simulate` | Ratio | Ends of the interval |")
    print("|---|---|---|---|---|")
    for name, case in _cases():
        subject = case["problem"], case["method"]
        window = {"steps": case["steps"], "envelopes": {"S": case["envelope"]}}
        plain, _ = _seconds(functools.partial(mcjax.simulate, *subject, runs=RUNS, **window))
        split, tail = _seconds(functools.partial(mcjax.deep_tail, **case, down_to=DELTA))
        _, low, high = tail.survival(tail.constant(DELTA).value)
        figures = f"{split:.1f} s | {plain:.2f} s | {split / plain:.1f} | {high / low:.2f}"
        print(f"| {name} | {figures} |", flush=True)
