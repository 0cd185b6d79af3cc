"""Check that `auto` takes the faster back end, on steps of many kinds.

    python scripts/check_auto.py [CASE ...] [--runs 512] [--seconds 1] [--cpu-time]

Each job is made so long that a warm call takes the slower back end about `--seconds`. The check
fails if the back end that `auto` takes for that job needs over 1.2 times the faster one's time.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
from workloads.varied import CASES, Case

import mcjax

BACKENDS = ("scan", "fused")
ROUNDS = 3
MOST_LOSS = 1.2


class Outcome(NamedTuple):
    steps: int
    seconds: dict[str, float]  # by back end
    chosen: str

    @property
    def loss(self) -> float:
        return self.seconds[self.chosen] / min(self.seconds.values())


def compare(case: Case, runs: int, seconds: float, clock: Callable[[], float]) -> Outcome:
    def simulate(backend: str, steps: int) -> mcjax.Result:
        options = {"runs": runs, "steps": steps, "record": [steps], "progress": False}
        key = jax.random.key(0)
        return mcjax.simulate(
            case.problem, case.method, key=key, envelopes=case.envelopes, backend=backend, **options
        )

    def timed(backend: str, steps: int) -> float:
        began = clock()
        simulate(backend, steps)
        return clock() - began

    steps = 10
    for backend in BACKENDS:
        simulate(backend, steps)
    while True:
        best = dict.fromkeys(BACKENDS, math.inf)
        # Taking turns spreads the machine's changes of pace evenly over the back ends.
        for _ in range(ROUNDS):
            best = {backend: min(best[backend], timed(backend, steps)) for backend in BACKENDS}
            if (slowest := max(best.values())) < 0.6 * seconds:
                break
        else:
            return Outcome(steps, best, simulate("auto", steps).backend)
        steps = int(steps * min(seconds / slowest, 10))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="; ".join(CASES))
    parser.add_argument("--runs", type=int, default=512)
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a timed call")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(CASES)}")
    return options


def main() -> None:
    options = parse_options()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("| Step | Precision | Steps | scan, s | fused, s | auto takes | ÷ the faster |")
    print("|---" * 7 + "|")
    missed = []
    for name in options.cases or CASES:
        make, precision = CASES[name]
        with jax.enable_x64(precision == "float64"):
            outcome = compare(make(), options.runs, options.seconds, clock)
        times = [f"{outcome.seconds[backend]:.2f}" for backend in BACKENDS]
        cells = [name, precision, f"{outcome.steps:,}", *times, outcome.chosen]
        print(f"| {' | '.join(cells)} | {outcome.loss:.2f} |", flush=True)
        if outcome.loss > MOST_LOSS:
            missed.append(name)
    if missed:
        sys.exit(f"auto takes over {MOST_LOSS} times the faster back end's time on {missed}")


if __name__ == "__main__":
    main()
