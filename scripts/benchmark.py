"""Time mcjax beside idiomatic JAX and Numba, doing the same work.

    python scripts/benchmark.py [WORKLOAD ...] [--precision float32] [--seconds 1] [--json FILE]
    python scripts/benchmark.py token --device gpu [--runs 1e4 262144]
    python scripts/benchmark.py --jobs [JOB ...] | --tails | --stack | --coverage
    python scripts/benchmark.py --host-ceiling | --two-workers 60

Each figure is the median of three warm calls, in millions of run-steps a second. Every
implementation's mean final gap is checked against mcjax's. On the CPU all use all cores. On a GPU,
mcjax and JAX use one GPU for 1e3 to 1e6 runs, and Numba stays on the host.
"""

import argparse
import json
import multiprocessing
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import jax
from benchmarking import host_ceiling, stacking, table, tails, two_workers
from benchmarking import jobs as whole_jobs
from benchmarking.coverage import measure_coverage
from benchmarking.device import Device, describe, most_runs
from benchmarking.measurement import Job, measure
from workloads import WORKLOADS

Answer = TypeVar("Answer")

LADDER = [1_000, 10_000, 100_000, 2**18, 1_000_000]
FEWEST_RUNS = 100  # fewer give no standard error to judge agreement by


def in_own_process(function: Callable[..., Answer], *arguments: object) -> Answer:
    """Give the call a cold cache, its own peak of memory, and the whole of a GPU's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_count(text: str) -> int:
    runs = float(text)
    if not runs.is_integer() or runs < FEWEST_RUNS:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least {FEWEST_RUNS}")
    return int(runs)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--precision", choices=["float32", "float64"])
    parser.add_argument("--backend", choices=["auto", "scan", "fused"])
    parser.add_argument("--device", choices=["cpu", "gpu"], help="by default, JAX's choice")
    parser.add_argument(
        "--runs",
        type=run_count,
        nargs="+",
        help="a row for each number; by default the workload's own, and on a GPU 1e3 to 1e6",
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of a timed call")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--jobs", nargs="*", choices=whole_jobs.JOBS, help="time whole jobs")
    parser.add_argument("--tails", action="store_true", help="time deep tails")
    parser.add_argument("--stack", action="store_true", help="time 300 stacked instances")
    parser.add_argument("--coverage", action="store_true", help="time the study of that name")
    parser.add_argument("--host-ceiling", action="store_true", help="time only the host's code")
    parser.add_argument("--two-workers", type=float, metavar="SECONDS", help="time a batch on Dask")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {list(WORKLOADS)}")
    return options


def backends(options: argparse.Namespace, device: Device) -> list[str]:
    if options.backend:
        return [options.backend]
    return ["scan", "fused"] if device.platform == "cpu" else ["scan", "fused", "auto"]


def jobs(options: argparse.Namespace, device: Device) -> Iterator[Job]:
    """A job for each row that fits the device's memory."""
    ladder = options.runs or (None if device.platform == "cpu" else LADDER)
    precisions = [options.precision] if options.precision else ["float32", "float64"]
    for name in options.workloads or WORKLOADS:
        for precision in precisions:
            job = Job(name, precision, None, device, backends(options, device), options.seconds)
            if ladder is None:
                yield job
                continue
            most = in_own_process(most_runs, name, precision, device)
            for runs in ladder:
                if runs <= most:
                    yield job._replace(runs=runs)
                else:
                    note(job, runs, f"left out, as only about {most:,} runs fit in memory.")


def note(job: Job, runs: int, text: str) -> None:
    print(f"{job.workload}, {job.precision}, {runs:,} runs: {text}", file=sys.stderr, flush=True)


def main() -> None:
    options = parse_options()
    if options.host_ceiling:
        return print(host_ceiling.measure(*options.workloads[:1]))
    if options.two_workers:
        return print(two_workers.measure(options.two_workers))
    if options.jobs is not None:
        for line in whole_jobs.lines(in_own_process, options.jobs or whole_jobs.JOBS):
            print(line, flush=True)
        return None
    if options.tails:
        return tails.report()
    if options.stack:
        return print(whole_jobs.in_float64(stacking.measure).line())
    device = in_own_process(describe, options.device)
    if options.coverage:
        return print(
            measure_coverage(device, options.precision or "float64", options.seconds).line()
        )
    print(f"JAX {jax.__version__}, {device.kind}, {platform.machine()}\n")
    print(table.head(backends(options, device)), flush=True)
    rows = []
    for job in jobs(options, device):
        row = in_own_process(measure, job)
        print(table.line(row), flush=True)
        for label, reason in row.refusals.items():
            note(job, row.runs, f"{label} was refused. {reason}")
        rows.append(row.as_json())
        if options.json:  # after each row, as a job on a cluster may be cut short
            options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
