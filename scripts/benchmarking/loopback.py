"""A Dask scheduler and its workers as processes on this machine, for the benchmark and the tests.

Every port is bound to 127.0.0.1. Dask opens one for HTTP even without a dashboard.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import distributed

ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
PATIENCE_SECONDS = 300


class Worker(NamedTuple):
    process: subprocess.Popen[bytes]
    address: str
    folder: Path


class LoopbackCluster:
    """Each process works in a folder of its own, where it also writes its log."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        flags = ["--port", "0", "--scheduler-file", "scheduler.json"]
        self.scheduler = self._start("scheduler", "scheduler", flags)
        file = folder / "scheduler" / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), self.scheduler)
        self.address = json.loads(file.read_text())["address"]
        self.client = stack.enter_context(distributed.Client(self.address, set_as_default=False))

    def add_worker(self, name: str, cores: set[int] | None = None, preload: str = "") -> Worker:
        """Start a worker, and wait until it has joined.

        Args:
            cores: Those to which it keeps; by default, this process's.
            preload: Python code that it runs first.
        """
        flags = [self.address, "--name", name, "--local-directory", "."]
        flags += ["--nthreads", "1", "--memory-limit", "0", "--no-nanny"]
        if preload:
            flags += ["--preload", preload]
        with pinned(cores):
            process = self._start("worker", name, flags)

        def addresses() -> list[str]:
            workers = self.client.scheduler_info(n_workers=-1)["workers"]
            return [address for address, about in workers.items() if about["name"] == name]

        wait_until(addresses, process)
        return Worker(process, addresses()[0], self._folder / name)

    def _start(self, role: str, name: str, flags: Sequence[str]) -> subprocess.Popen[bytes]:
        folder = self._folder / name
        folder.mkdir(parents=True)
        command = [sys.executable, "-m", "dask", role, *ON_LOOPBACK, *flags]
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@contextmanager
def cluster_in(folder: Path) -> Iterator[LoopbackCluster]:
    """A scheduler without workers. No process outlives the block."""
    with ExitStack() as stack:
        yield LoopbackCluster(folder, stack)


@contextmanager
def pinned(cores: set[int] | None) -> Iterator[None]:
    """Processes that are started inside this block keep to these cores, if any are given."""
    if cores is None:
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def wait_until(condition: Callable[[], object], process: subprocess.Popen) -> None:
    """Wait for something that needs this process, and fail if it ends first."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if process.poll() is not None and not condition():
            raise RuntimeError(f"{process.args} has ended with status {process.returncode}.")
        if time.monotonic() > deadline:
            raise TimeoutError(f"{process.args} has made no headway in {PATIENCE_SECONDS} s.")
        time.sleep(0.05)
