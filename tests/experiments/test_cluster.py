"""Batches on a real Dask scheduler and its workers, each a process in a folder of its own."""

import contextlib
import functools
import json
import re
import shutil
import subprocess
import sys

import distributed
import jax
import numpy as np
import pytest
from batches import ONE_POINT, OWN, SMALLEST, SUMMARY, numbers, snapshot, write
from benchmarking.loopback import cluster_in, wait_until
from support import TESTS

import mcjax
from mcjax import experiments
from mcjax.cli import _scheduler
from mcjax.experiments._run._cluster import _notes_on
from mcjax.experiments._run._store import Store

pytestmark = pytest.mark.slow

# A task ends at a checkpoint after 250 of the 1,000 steps, however fast the machine is.
CHECKPOINTED = {"chunk_runs = 100": "chunk_runs = 100\ncheckpoint_seconds = 2.5e-4"}

# The worker stops in the middle of its n-th task, until the file "go" appears in its folder.
HOLD = """
import itertools, pathlib, time
from mcjax.experiments._run._chunks import StoredChunk

def add_piece(*arguments, original=StoredChunk.add_piece, tasks=itertools.count(1)):
    if next(tasks) == {task}:
        StoredChunk.add_piece = original
        pathlib.Path("holding").touch()
        while not pathlib.Path("go").exists():
            time.sleep(0.05)
    original(*arguments)

StoredChunk.add_piece = add_piece
"""


def execute(cluster, code):
    """Run some code on every worker."""
    cluster.client.run(exec, code, {})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With two workers, for the tests that leave them alive."""
    with cluster_in(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker("first")
        cluster.add_worker("second")
        yield cluster


@pytest.fixture
def empty_cluster(tmp_path):
    with cluster_in(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def submit():
    """Starts `mcjax run --scheduler`, and leaves no process behind if the test fails."""
    with contextlib.ExitStack() as stack:

        def start(cluster, path, out):
            command = [sys.executable, "-m", "mcjax", "run", path, "--out", out, "--json"]
            command += ["--scheduler", cluster.address]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The numbers that one process gives for the experiment's two points."""
    folder = tmp_path_factory.mktemp("local")
    experiments.run(write(folder), folder / "out")
    return numbers(folder / "out")


@contextlib.contextmanager
def patched(cluster, target, name, value):
    """Set an attribute of a module on every worker."""
    execute(cluster, "import mcjax")
    module = f"importlib.import_module({target!r})"
    execute(cluster, f"import importlib, sys; sys.original = {module}.{name}")
    execute(cluster, f"import importlib; {module}.{name} = {value}")
    try:
        yield
    finally:
        execute(cluster, f"import importlib, sys; {module}.{name} = sys.original")


def stored_chunks(out):
    return list(out.glob("chunks/*/?.nc"))


def test_workers_give_the_numbers_and_the_progress_of_one_process(cluster, expected, tmp_path):
    path, out, lines = write(tmp_path), tmp_path / "out", []
    with distributed.Client(cluster.address) as client:  # as the default, xarray notices it
        done = experiments.run(path, out, client=client, log=lines.append)
    assert done == {"chunks": 8, "shard": 8, "computed": 8}
    assert lines[-8:] == [f"Stored chunk {i} of 8." for i in range(1, 9)]
    assert numbers(out) == expected
    assert experiments.run(path, out, client=cluster.client)["computed"] == 0
    assert not cluster.client.run_on_scheduler(eval, "'mcjax' in __import__('sys').modules")


def test_the_script_in_the_docs_runs(tmp_path):
    page = (TESTS.parent / "docs/cluster.md").read_text()
    local, on_slurm = re.findall(r"(?s)```python\n(.*?)```", page)
    compile(on_slurm, "the script for SLURM", "exec")
    (tmp_path / "examples").mkdir()
    write(tmp_path / "examples", SMALLEST).rename(tmp_path / "examples/token.toml")
    (tmp_path / "script.py").write_text(local)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("Stored chunk 2 of 2.\n")


@pytest.mark.parametrize(
    ("threads", "limit", "advice"),
    [(1, 0, ""), (1, None, ""), (1, 8e9, ""), (4, 8e9, "--nthreads 1"), (1, 1e9, "--memory-limit")],
)
def test_workers_that_would_hold_the_batch_up_get_a_note(threads, limit, advice):
    notes = "".join(_notes_on([{"nthreads": threads, "memory_limit": limit}]))
    assert advice in notes
    assert bool(notes) == bool(advice)


def test_a_summary_grows_through_checkpoints_and_pieces(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("mcjax.studies.SummarisedRuns.most_chunks", 2)
    path = write(tmp_path, ONE_POINT | SUMMARY | CHECKPOINTED)
    experiments.run(path, tmp_path / "local")
    assert experiments.run(path, tmp_path / "out", client=cluster.client)["computed"] == 2
    ours, theirs = (experiments.load(tmp_path / name)["a=2"] for name in ("out", "local"))
    assert (repr(dict(ours)), ours.notes) == (repr(dict(theirs)), theirs.notes)
    assert ours.results["gap"].count == 400
    assert sorted(path.name for path in tmp_path.glob("out/chunks/0/*")) == ["0.nc", "1.nc"]


TAIL_AND_OWN_STATE = """
from typing import NamedTuple
import mcjax
from mcjax.studies import Job, Plan, Report, TailJob

class Memory(NamedTuple):
    x: float
    velocity: float

class HeavyBall(mcjax.Method):
    def init(self, x0, oracle):
        return Memory(x0, 0 * x0)

    def step(self, key, k, state, oracle):
        velocity = 0.5 * state.velocity - 0.1 * oracle.field(state.x)
        return Memory(state.x + velocity, velocity)

    def output(self, state):
        return state.x

def study():
    problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0.3)
    tail = dict(steps=20, envelope=lambda k: 1 / k, down_to=1e-5, ensembles=8)
    jobs = {"own": Job(problem, HeavyBall(), runs=20, steps=40), "deep": TailJob(problem, **tail)}
    return Plan(jobs, lambda results: Report({}))
"""


def test_a_deep_tail_and_a_state_of_the_users_own_class_come_back(cluster, tmp_path):
    (tmp_path / "own.py").write_text(TAIL_AND_OWN_STATE)
    batch = "batch = { chunk_runs = 10, checkpoint_seconds = 1e-6 }"  # a task for each stretch
    (tmp_path / "e.toml").write_text(f'study.use = "own:study"\n{batch}')
    experiments.run(tmp_path / "e.toml", tmp_path / "local")
    experiments.run(tmp_path / "e.toml", tmp_path / "out", client=cluster.client)
    ours, theirs = (experiments.load(tmp_path / name)["all"].results for name in ("out", "local"))
    np.testing.assert_array_equal(ours["own"].final.memory, theirs["own"].final.memory)
    np.testing.assert_array_equal(ours["deep"].survival([1, 2]), theirs["deep"].survival([1, 2]))
    assert ours["deep"].survival(1).value > 0


def test_a_damaged_chunk_and_a_shard_are_treated_as_locally(cluster, expected, tmp_path):
    path, out = write(tmp_path), tmp_path / "out"
    assert experiments.run(path, out, shard=(0, 4), client=cluster.client)["computed"] == 2
    chunk = out / "chunks/0/0.nc"
    chunk.write_bytes(chunk.read_bytes()[:5000])
    with pytest.warns(mcjax.SimulationWarning, match="damaged") as warned:
        assert experiments.run(path, out, client=cluster.client)["computed"] == 7
    assert len([each for each in warned if "damaged" in str(each.message)]) == 1
    assert numbers(out) == expected


def test_a_chunk_that_another_command_holds_comes_last(cluster, tmp_path):
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
    seen = []
    with contextlib.ExitStack() as held:
        held.enter_context(Store(out).lock_chunk(0, wait=True))

        def log(line):
            if line.startswith("Stored"):
                seen.append(sorted(chunk.name for chunk in stored_chunks(out)))
                held.close()

        experiments.run(path, out, client=cluster.client, log=log)
    assert seen == [["1.nc"], ["0.nc", "1.nc"]]


def test_chunks_are_sized_for_the_workers_device(cluster, tmp_path):
    changes = {"runs = 400": "runs = 2e6", "steps = 1000": "steps = 1e6", "chunk_runs = 100": ""}
    path = write(tmp_path, ONE_POINT | SUMMARY | changes)

    def piece_runs(name):
        no_chunk = 999, 1000
        experiments.run(path, tmp_path / name, shard=no_chunk, client=cluster.client)
        return Store(tmp_path / name).existing_manifest().jobs[0].piece_runs

    with (
        patched(cluster, "mcjax.backends", "on_cpu", "lambda: False"),
        patched(cluster, "mcjax.backends", "free_bytes", "lambda: 80e9"),
    ):
        assert piece_runs("on gpus") >= 1e5
    assert piece_runs("on cpus") < 1e5


@pytest.mark.parametrize(
    ("target", "name", "value", "message"),
    [
        ("mcjax", "__version__", "'0.1.0'", "has mcjax 0.1.0, and the submitting process"),
        ("jax", "__version__", "'0.4.1'", "has jax 0.4.1, and the submitting process"),
        ("mcjax.engine", "versions", "lambda: {'mcjax': 'edited'}", "has mcjax edited"),
    ],
)
def test_a_worker_with_another_version_is_named(cluster, tmp_path, target, name, value, message):
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
    refused = functools.partial(pytest.raises, mcjax.InputError, match=f"tcp://127.*{message}")
    with patched(cluster, target, name, value):
        with refused():
            experiments.run(path, out, client=cluster.client)
        assert not out.exists()
        experiments.run(path, out, shard=(0, 2))
        with refused():
            experiments.run(path, out, client=cluster.client)
    assert len(stored_chunks(out)) == 1


def test_a_worker_without_mcjax_or_without_the_device_is_named(cluster, tmp_path):
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
    with (
        patched(cluster, "sys", "modules['mcjax']", "None"),
        pytest.raises(mcjax.InputError, match="tcp://127.* cannot import mcjax"),
    ):
        experiments.run(path, out, client=cluster.client)
    with (
        jax.default_device("tpu"),
        pytest.raises(mcjax.InputError, match="tcp://127.*JAX finds no tpu device"),
    ):
        experiments.run(path, out, client=cluster.client)


def test_a_workers_address_is_not_taken_for_the_schedulers(cluster):
    address = next(iter(cluster.client.nthreads()))
    with pytest.raises(mcjax.InputError, match="a worker answers there"):
        _scheduler._connect(address)


def test_a_file_that_a_worker_lacks_or_has_otherwise_stops_the_batch(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
    (tmp_path / "own.py").write_text(OWN.replace("x0=1", "x0=float(open('x0.txt').read())"))
    (tmp_path / "x0.txt").write_text("1")
    with pytest.raises(mcjax.InputError, match=r"On the worker tcp://127.*x0\.txt.*every worker"):
        experiments.run(path, out, client=cluster.client)
    execute(cluster, "import pathlib; pathlib.Path('x0.txt').write_text('1.001')")
    with pytest.raises(mcjax.InputError, match="On the worker.*as another problem"):
        experiments.run(path, out, client=cluster.client)
    assert not stored_chunks(out)
    execute(cluster, "import pathlib; pathlib.Path('x0.txt').write_text('1')")
    assert experiments.run(path, out, client=cluster.client)["computed"] == 2


def with_package(folder, x0, changes):
    """The start comes from a package beside the experiment."""
    (folder / "starts_of_tests").mkdir(parents=True)
    (folder / "starts_of_tests/__init__.py").write_text("from .numbers import X0")
    (folder / "starts_of_tests/numbers.py").write_text(f"X0 = {x0}")
    path = write(folder, changes)
    own = OWN.replace("x0=1", "x0=starts_of_tests.X0")
    (folder / "own.py").write_text(f"import starts_of_tests\n{own}")
    return path


def test_a_worker_keeps_no_package_of_an_earlier_batch(cluster, tmp_path):
    for name, x0 in (("near", 1), ("far", 100)):
        path = with_package(tmp_path / name, x0, SMALLEST)
        try:
            experiments.run(path, tmp_path / f"{name}-out", client=cluster.client)
        finally:
            del sys.modules["starts_of_tests"], sys.modules["starts_of_tests.numbers"]
    near, far = (mcjax.load(tmp_path / f"{name}-out/chunks/0/1.nc") for name in ("near", "far"))
    assert near["gap"].max() < 1 < 3000 < far["gap"][:, 0].min()


def test_a_late_worker_without_the_files_takes_over_from_a_killed_one(
    empty_cluster, submit, expected, tmp_path
):
    path, out = with_package(tmp_path / "in", 1, CHECKPOINTED), tmp_path / "out"
    submitter = submit(empty_cluster, path, out)
    assert "no worker yet" in submitter.stderr.readline()
    first = empty_cluster.add_worker("first", preload=HOLD.format(task=2))
    wait_until((first.folder / "holding").exists, submitter)

    path.parent.rename(tmp_path / "hidden")
    empty_cluster.add_worker("late")
    wait_until(lambda: len(stored_chunks(out)) >= 2, submitter)
    assert empty_cluster.client.processing()[first.address]
    first.process.kill()
    output, errors = submitter.communicate(timeout=300)
    assert (submitter.returncode, json.loads(output)["computed"]) == (0, 8), errors

    (tmp_path / "hidden").rename(path.parent)
    try:
        assert numbers(out) == expected
    finally:
        del sys.modules["starts_of_tests"], sys.modules["starts_of_tests.numbers"]


def test_a_killed_submitter_resumes_from_its_checkpoints_and_a_lost_scheduler_is_reported(
    empty_cluster, submit, expected, tmp_path
):
    path, out = write(tmp_path, ONE_POINT | CHECKPOINTED), tmp_path / "out"
    worker = empty_cluster.add_worker("only", preload=HOLD.format(task=2))
    submitter = submit(empty_cluster, path, out)
    wait_until((worker.folder / "holding").exists, submitter)
    wait_until(lambda: list(out.glob("chunks/0/*.begun.nc")), submitter)
    submitter.kill()
    submitter.wait()
    (worker.folder / "go").touch()

    # A marked checkpoint shows in the finished chunk only if the runs go on from it.
    marked = shutil.copytree(out, tmp_path / "marked")
    (checkpoint,) = marked.glob("chunks/0/*.begun.nc")
    begun = mcjax.load(checkpoint)
    begun["gap"][0, 0] = 12345
    begun.save(checkpoint)
    for each in (out, marked):
        assert experiments.run(path, each, client=empty_cluster.client)["computed"] == 4
    assert numbers(out) == expected[:1]
    assert mcjax.load(str(checkpoint).replace(".begun", ""))["gap"][0, 0] == 12345

    for name in ("holding", "go"):
        (worker.folder / name).unlink()
    execute(empty_cluster, HOLD.format(task=1))
    (out / "chunks/0/0.nc").unlink()
    before = snapshot(out)
    submitter = submit(empty_cluster, path, out)
    wait_until((worker.folder / "holding").exists, submitter)
    empty_cluster.client.close()
    empty_cluster.scheduler.kill()
    errors = submitter.communicate(timeout=300)[1]
    assert submitter.returncode == 2, errors
    assert "The connection to the scheduler has ended" in errors
    assert snapshot(out) == before
