"""Time mcjax beside idiomatic JAX and Numba, on all cores, doing the same work.

    python scripts/benchmark.py [WORKLOAD ...] [--precision float32] [--seconds 1] [--json FILE]

Each figure is the median of three warm calls, in millions of run-steps a second. Every
implementation's mean final gap is checked against mcjax's.
"""

import argparse
import json
import math
import multiprocessing
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from workloads import WORKLOADS, Workload

import mcjax

Runner = Callable[[int], Any]  # steps -> a function that runs them and returns the final gaps
ROUNDS = 3
AGREEMENT_STEPS = 200
AGREEMENT_ERRORS = 5.5  # a false-alarm rate of 1e-6, over all the comparisons


def engine(workload: Workload, backend: str, inside_jit: bool) -> Runner:
    def prepare(steps: int) -> Callable[[], Any]:
        def call(key: jax.Array) -> Any:
            result = mcjax.simulate(
                workload.problem,
                workload.method,
                key=key,
                runs=workload.runs,
                steps=steps,
                record=[steps],
                envelopes=workload.envelopes,
                backend=backend,
                progress=False,
            )
            return result["gap"][:, -1], [result.sup(name) for name in result.envelopes]

        function = jax.jit(call) if inside_jit else call
        return lambda: jax.block_until_ready(function(jax.random.key(0)))[0]

    return prepare


def idiomatic(workload: Workload) -> Runner:
    def prepare(steps: int) -> Callable[[], Any]:
        function = jax.jit(jax.vmap(lambda key: workload.jax_run(key, steps)))
        keys = jax.random.split(jax.random.key(1), workload.runs)
        return lambda: jax.block_until_ready(function(keys))[0]

    return prepare


def timed(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def calibrate(runner: Runner, seconds: float) -> tuple[int, Callable[[], Any], float, np.ndarray]:
    """Steps that take about `seconds`, their call, the compile time, and a short run's gaps."""
    short = runner(AGREEMENT_STEPS)
    cold, warm = timed(short), timed(short)
    steps, elapsed = AGREEMENT_STEPS, warm
    while True:
        steps = max(int(steps * min(seconds / elapsed, 30)), 20)
        call = runner(steps)
        elapsed = min(timed(call), timed(call))
        if elapsed > 0.7 * seconds:
            return steps, call, max(cold - warm, 0), np.asarray(short(), np.float64)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def benchmark(name: str, precision: str, backends: list[str], seconds: float) -> dict[str, Any]:
    jax.config.update("jax_enable_x64", precision == "float64")
    workload = WORKLOADS[name]()
    row: dict[str, Any] = {"workload": name, "precision": precision}
    prepared = {}
    for backend in backends:
        for label, inside_jit in ((backend, False), (f"{backend} in jit", True)):
            prepared[label] = calibrate(engine(workload, backend, inside_jit), seconds)
    row["peak MB"] = peak_megabytes()  # before the peers add theirs
    numba = lambda steps: lambda: workload.numba_runs(workload.runs, steps)[0]
    prepared |= {"JAX": calibrate(idiomatic(workload), seconds), "Numba": calibrate(numba, seconds)}
    # Taking turns spreads the machine's changes of pace evenly over the implementations.
    times = np.median([[timed(entry[1]) for entry in prepared.values()] for _ in range(ROUNDS)], 0)
    gaps = {}
    for (label, (steps, _, compiling, short_gaps)), elapsed in zip(prepared.items(), times):
        gaps[label] = short_gaps
        row[label] = {"rate": workload.runs * steps / elapsed / 1e6, "compile": compiling}

    reference = gaps[backends[0]]
    for label, other in gaps.items():
        error = math.sqrt((reference.var() + other.var()) / workload.runs)
        if not abs(other.mean() - reference.mean()) <= AGREEMENT_ERRORS * error:
            sys.exit(f"{name}: {label} gives {other.mean():.5g}, not {reference.mean():.5g}")
    return row


def line(row: dict[str, Any], backends: list[str]) -> str:
    labels = ["JAX", "Numba", *(label for b in backends for label in (b, f"{b} in jit"))]
    cells = [row["workload"], row["precision"], *(f"{row[n]['rate']:.3g}" for n in labels)]
    for backend in backends:
        ratios = (row[backend]["rate"] / row[peer]["rate"] for peer in ("JAX", "Numba"))
        cells += [" / ".join(f"{ratio:.1f}" for ratio in ratios), f"{row[backend]['compile']:.1f}"]
    return "| " + " | ".join([*cells, f"{row['peak MB']:.0f}"]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--precision", choices=["float32", "float64"])
    parser.add_argument("--backend", choices=["scan", "fused"])
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of a timed call")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {list(WORKLOADS)}")
    backends = [options.backend] if options.backend else ["scan", "fused"]

    print(f"JAX {jax.__version__}, {jax.devices()[0].device_kind}, {platform.machine()}\n")
    head = ["Workload", "Precision", "JAX", "Numba"]
    head += [label for backend in backends for label in (backend, f"{backend} in jit")]
    head += [f"{b} {what}" for b in backends for what in ("÷ JAX / Numba", "compile s")]
    print("| " + " | ".join([*head, "Peak MB"]) + " |\n" + "|---" * (len(head) + 1) + "|")
    rows = []
    for name in options.workloads or WORKLOADS:
        for precision in [options.precision] if options.precision else ["float32", "float64"]:
            # A process of its own gives each row a cold cache and its own peak of memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append(
                    pool.submit(benchmark, name, precision, backends, options.seconds).result()
                )
            print(line(rows[-1], backends), flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
