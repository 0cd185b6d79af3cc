"""Count how often `deep_tail`'s 99% interval holds an exact probability near 1e-12.

    python scripts/check_tail_coverage.py [--keys 200]

Each key gets a call with the default settings. An unresolved tail counts as a miss.
"""

import argparse
import sys
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats

import mcjax

DELTA = 1e-12
LEAST_COVERAGE = 0.97


class Case(NamedTuple):
    """The arguments of `deep_tail`, and a multiple of their envelope with its probability."""

    arguments: dict[str, Any]
    c: float
    probability: float


def on_a_chain(chain: mcjax.chains.FiniteChain, offsets: list[float], steps: int) -> Case:
    problem = mcjax.problems.quadratic(chain, np.ones(chain.n), offsets)
    arguments = {
        "problem": problem,
        "method": mcjax.sgd(mcjax.schedules.harmonic(2, 100)),
        "steps": steps,
        "envelope": mcjax.schedules.harmonic(1, 100),
    }
    exact = mcjax.exact_tail(**arguments, points=2**19)
    c = float(f"{exact.constant(DELTA).value:.3g}")
    return Case(arguments, c, exact.survival(c).value)


def with_normal_noise(size: float, steps: int) -> Case:
    problem = mcjax.Problem(
        mcjax.chains.iid(1),
        x0=0.0,
        grad=lambda x, z, key: x - jax.random.normal(key),
        gap=lambda x: x**2,
    )
    variance = np.sum(size**2 * (1 - size) ** (2 * np.arange(steps)))
    window = {"steps": steps, "after": steps - 1, "envelope": lambda k: variance}
    return Case({"problem": problem, "method": mcjax.sgd(size), **window}, 51, stats.chi2.sf(51, 1))


CASES = {
    "two states": lambda: on_a_chain(mcjax.chains.finite([[0.6, 0.4], [0.4, 0.6]]), [1, -1], 64),
    "a rare state": lambda: on_a_chain(mcjax.chains.sticky([0.99, 0.01], 0.3), [-0.1, 9.9], 32),
    "normal noise": lambda: with_normal_noise(0.05, 24),
}


def covering(case: Case, keys: range) -> int:
    count = 0
    for seed in keys:
        with warnings.catch_warnings(action="ignore", category=mcjax.SimulationWarning):
            tail = mcjax.deep_tail(**case.arguments, key=jax.random.key(seed))
        value, low, high = tail.survival(case.c)
        count += bool(np.isfinite(value) and low <= case.probability <= high)
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=200)
    keys = range(parser.parse_args().keys)
    jax.config.update("jax_enable_x64", True)
    counts = []
    for name, make in CASES.items():
        case = make()
        counts.append(covering(case, keys))
        print(f"{name}, {case.probability:.3g}: {counts[-1]} of {len(keys)} cover", flush=True)
    sys.exit(min(counts) < LEAST_COVERAGE * len(keys))


if __name__ == "__main__":
    main()
