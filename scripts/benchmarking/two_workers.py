"""Two Dask workers of one core each, beside one process on both cores, on the same batch.

Each command is timed whole, with its imports and compiling, and divides the batch by default.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mcjax
from benchmarking.loopback import cluster_in, pinned

EXPERIMENT = """
[study]
use = "tails"
runs = 65536
steps = {steps}
method = {{ use = "sgd", schedule = {{ use = "harmonic", a = 4, k0 = 40 }} }}

[study.problem]
use = "token_regression"
table = {{ use = "dataset", name = "diabetes", standardize = true, features = ["bmi", "bp", "s5"] }}
graph = {{ use = "read_graph", path = "karate" }}
"""
TRIAL_STEPS = 10**6
ROUNDING = 1e-9  # XLA may round a gap otherwise in a chunk of another size


def measure(seconds: float) -> str:
    """A line with both times, for a batch whose steps take one process about so many seconds."""
    allowed = sorted(os.sched_getaffinity(0))
    cores = allowed[0], allowed[1 % len(allowed)]
    with tempfile.TemporaryDirectory() as scratch, pinned(set(cores)):
        folder = Path(scratch)
        path = folder / "experiment.toml"
        path.write_text(EXPERIMENT.format(steps=TRIAL_STEPS))
        estimate = json.loads(run(path, "--dry-run", "--json"))["seconds"]
        path.write_text(EXPERIMENT.format(steps=round(TRIAL_STEPS * seconds / estimate)))

        alone = timed_run(path, "--out", folder / "alone")
        with cluster_in(folder / "cluster") as cluster:
            for name, core in zip(("first", "second"), cores):
                cluster.add_worker(name, {core})
            shared = timed_run(path, "--out", folder / "shared", "--scheduler", cluster.address)
        if not np.allclose(gaps(folder / "alone"), gaps(folder / "shared"), ROUNDING, atol=0):
            sys.exit("The workers gave other numbers than the one process.")
    return (
        f"On the cores {sorted(set(cores))}, one process took {alone:.1f} s and two workers "
        f"{shared:.1f} s, which is {alone / shared:.2f} of its speed."
    )


def run(*arguments: str | Path) -> str:
    command = [sys.executable, "-m", "mcjax", "run", "--device", "cpu", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(finished.stderr)
    return finished.stdout


def timed_run(*arguments: str | Path) -> float:
    began = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - began


def gaps(out: Path) -> np.ndarray:
    return mcjax.experiments.load(out)["all"].results["gap"]["gap"]
