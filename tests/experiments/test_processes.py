"""Batches that are killed, shared and spread give the numbers of an unbroken one."""

import random
import signal
import socket
import subprocess
import sys
import time

import pytest
from batches import numbers, write

import mcjax
from mcjax import experiments

pytestmark = pytest.mark.slow

LONG = {"steps = 1000": "steps = 6e5"}
CHECKPOINTED = LONG | {"[batch]": "[batch]\ncheckpoint_seconds = 0.05"}


@pytest.fixture
def start():
    """Starts `mcjax run`, and leaves no process behind if the test fails."""
    started = []

    def run(path, out, *flags):
        command = [sys.executable, "-m", "mcjax", "run", path, "--out", out, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def finish(*processes):
    for process in processes:
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    path = write(folder, LONG)
    experiments.run(path, folder / "out")
    return path, numbers(folder / "out")


def test_kills_and_damage_change_no_number(unbroken, start, tmp_path):
    _, expected = unbroken
    path, out, rng = write(tmp_path, CHECKPOINTED), tmp_path / "out", random.Random(0)
    for stop, pattern in [
        (signal.SIGKILL, "*.begun.nc"),
        (signal.SIGKILL, "?.nc"),
        (signal.SIGKILL, "?.nc"),
        (signal.SIGTERM, "?.nc"),
    ]:
        before, process = set(out.glob(f"chunks/*/{pattern}")), start(path, out)
        wait_for(lambda: set(out.glob(f"chunks/*/{pattern}")) - before, process)
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(stop)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in errors) == (143, False), errors
    chunk = out / "chunks/0/0.nc"
    chunk.write_bytes(chunk.read_bytes()[:5000])
    with pytest.warns(mcjax.SimulationWarning, match="damaged"):
        experiments.run(path, out)
    assert numbers(out) == expected
    assert len(list(out.glob("chunks/*/*"))) == 8


IN_A_FINALISER = """
import signal, sys
from mcjax import cli, experiments

class Signalled:
    def __del__(self):
        signal.raise_signal({number})

def run(*arguments, **options):
    Signalled()
    sys.exit("The work went on.")

signal.signal(signal.SIGINT, signal.default_int_handler)
experiments.run = run
cli.main(["run", "e.toml", "--out", "out"])
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_meets_a_finaliser_still_stops_the_command(stop, tmp_path):
    command = [sys.executable, "-c", IN_A_FINALISER.format(number=int(stop))]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 128 + stop
    assert ended.stderr.startswith("Stopped.")


def test_shards_give_the_same_numbers(unbroken, tmp_path):
    path, expected = unbroken
    computed = [experiments.run(path, tmp_path, shard=(i, 3))["computed"] for i in (2, 0, 1)]
    assert computed == [2, 3, 3]
    assert numbers(tmp_path) == expected


def test_two_commands_share_one_directory(unbroken, start, tmp_path):
    _, expected = unbroken
    path, out = write(tmp_path, CHECKPOINTED), tmp_path / "out"
    finish(start(path, out), start(path, out))
    assert numbers(out) == expected


@pytest.mark.parametrize("one_dies", [False, True])
def test_two_distributed_processes_give_the_same_numbers(unbroken, start, tmp_path, one_dies):
    path, expected = unbroken
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = [
            "--coordinator",
            f"127.0.0.1:{free.getsockname()[1]}",
            "--processes",
            "2",
            "--process-id",
        ]
    first, second = (start(path, tmp_path, *flags, i) for i in "01")
    if one_dies:
        wait_for((tmp_path / "chunks/0/0.nc").exists, first)
        first.kill()
        first.communicate()
    finish(*[first] * (not one_dies), second)
    assert (experiments.run(path, tmp_path)["computed"] > 0) == one_dies
    assert numbers(tmp_path) == expected
