import csv
import errno
import json
import random
import shutil
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import xarray
from support import KEY, TESTS, compilations

import mcjax
from mcjax import experiments

EXPERIMENT = """
title = '<b>$x_{1$'
[study]
use = "tails"
runs = 400
steps = 1000
levels = [0.5, 0.99]
after = 10
bounds."=1+1" = { use = "harmonic", a = 40, k0 = 10 }
method = { use = "sgd", schedule = { use = "harmonic", a = 2, k0 = 10 } }
problem = { use = "own:sign", chain = { use = "finite", matrix = { use = "read_matrix", path = "p.csv" } } }
[sweep]
method.schedule.a = [2, 3]
[batch]
chunk_runs = 100
"""
OWN = "import mcjax\n\ndef sign(chain):\n    return mcjax.problems.quadratic(chain, [1, 1], [1, -1], x0=1)\n"
LONG = {
    "steps = 1000": "steps = 6e5",
    "chunk_runs = 100": "chunk_runs = 100\ncheckpoint_seconds = 0.05",
}


def write(folder, changes={}):  # noqa: B006
    text = EXPERIMENT
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    for name, content in {"e.toml": text, "own.py": OWN, "p.csv": "0.9,0.1\n0.1,0.9\n"}.items():
        (folder / name).write_text(content)
    return folder / "e.toml"


def numbers(out):
    reports = experiments.load(out).values()
    assert not any("Unfinished" in note for report in reports for note in report.notes)
    return [(dict(r), [a.tolist() for a in jax.tree.leaves(r.results["gap"])]) for r in reports]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start(path, out, *flags):
    command = [sys.executable, "-m", "mcjax", "run", path, "--out", out, *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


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
    path = write(folder, LONG | {"checkpoint_seconds = 0.05": ""})
    experiments.run(path, folder / "out")
    return write(folder, LONG), numbers(folder / "out")


def test_a_batch_gives_the_studys_own_numbers_and_compiles_once(tmp_path):
    assert experiments.run(write(tmp_path), tmp_path / "a")["computed"] == 8
    with compilations() as seen:
        experiments.run(write(tmp_path, {"[2, 3]": "[4, 5, 6]"}), tmp_path / "b")
    assert seen == []
    assert experiments.run(write(tmp_path), tmp_path / "a")["computed"] == 0
    problem = mcjax.problems.quadratic(
        mcjax.chains.finite([[0.9, 0.1], [0.1, 0.9]]), [1, 1], [1, -1], x0=1
    )
    method, bounds = (
        mcjax.sgd(mcjax.schedules.harmonic(3, 10)),
        {"=1+1": mcjax.schedules.harmonic(40, 10)},
    )
    direct = mcjax.studies.tails(
        problem, method, key=KEY, runs=400, steps=1000, after=10, bounds=bounds
    )
    stored = experiments.load(tmp_path / "a")["a=3"]
    np.testing.assert_allclose(
        stored.results["gap"]["gap"], direct.results["gap"]["gap"], rtol=1e-9
    )
    assert stored["=1+1"].value == direct["=1+1"].value > 0


def test_kills_and_damage_change_no_number(unbroken, tmp_path):
    (path, expected), out, rng = unbroken, tmp_path / "out", random.Random(0)
    stamps = lambda pattern: {p.stat().st_ino for p in out.glob(pattern) if p.exists()}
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
    assert (process.returncode, "Traceback" in errors) == (143, False)
    chunk = out / "chunks/0/0.nc"
    chunk.write_bytes(chunk.read_bytes()[:5000])
    with pytest.warns(mcjax.SimulationWarning, match="damaged"):
        experiments.run(path, out)
    assert numbers(out) == expected
    assert len(stamps("chunks/*/*")) == 8


def test_shards_give_the_same_numbers(unbroken, tmp_path):
    path, expected = unbroken
    assert [experiments.run(path, tmp_path, shard=(i, 3))["computed"] for i in (2, 0, 1)] == [
        2,
        3,
        3,
    ]
    assert numbers(tmp_path) == expected


def test_two_commands_share_one_directory(unbroken, tmp_path):
    path, expected = unbroken
    finish(start(path, tmp_path), start(path, tmp_path))
    assert numbers(tmp_path) == expected


@pytest.mark.parametrize("one_dies", [False, True])
def test_two_distributed_processes_give_the_same_numbers(unbroken, tmp_path, one_dies):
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


def test_a_full_disk_loses_no_chunk(tmp_path, monkeypatch):
    path, out = write(tmp_path), tmp_path / "out"
    experiments.run(path, out, shard=(0, 2))
    before = snapshot(out)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(mcjax.InputError, match="No space left.*intact"),
    ):
        patch.setattr("os.fsync", full)
        experiments.run(path, out)
    assert snapshot(out) == before
    assert experiments.run(path, out)["computed"] == 4


def test_another_experiment_is_refused_and_the_back_end_is_kept(tmp_path):
    out = tmp_path / "out"
    experiments.run(write(tmp_path, {"[batch]": '[batch]\nbackend = "scan"'}), out, shard=(0, 2))
    before = snapshot(out)
    with pytest.raises(mcjax.InputError, match="differs in its study"):
        experiments.run(write(tmp_path, {"runs = 400": "runs = 500"}), out)
    for name, content in (("p.csv", "0.5,0.5\n0.5,0.5\n"), ("own.py", OWN.replace("x0=1", "x0=2"))):
        path = write(tmp_path)
        (tmp_path / name).write_text(content)
        with pytest.raises(mcjax.InputError, match=f"differs in the file {name}"):
            experiments.run(path, out)
    with pytest.raises(mcjax.InputError, match="but no batch"):
        experiments.run(write(tmp_path), tmp_path)
    assert snapshot(out) == before
    experiments.run(write(tmp_path), out)
    assert {report.results["gap"].backend for report in experiments.load(out).values()} == {"scan"}


def test_another_machine_may_round_the_problems_numbers_differently(tmp_path, monkeypatch):
    path, out = write(tmp_path), tmp_path / "out"
    experiments.run(path, out, shard=(0, 3))
    monkeypatch.setattr("mcjax.engine._provenance.fingerprint", lambda staged: "rounded")
    with pytest.raises(mcjax.InputError, match="the code or numbers"):
        experiments.run(path, out)
    monkeypatch.setattr("mcjax.engine._provenance.versions", lambda: {"processor": "another"})
    with pytest.warns(mcjax.SimulationWarning, match="another processor"):
        assert experiments.run(path, out)["computed"] == 5
    assert len(numbers(out)) == 2


def test_summaries_keep_the_quantiles_and_the_exact_crossings(tmp_path):
    many = {"runs = 400": "runs = 13_000", "[2, 3]": "[2]"}
    experiments.run(write(tmp_path, many | {"chunk_runs = 100": ""}), tmp_path / "whole")
    experiments.run(
        write(tmp_path, many | {"chunk_runs = 100": "chunk_runs = 200\nsummary = true"}),
        tmp_path / "summary",
    )
    whole, summary = (experiments.load(tmp_path / name)["a=2"] for name in ("whole", "summary"))
    assert summary["=1+1"].value == whole["=1+1"].value > 0
    assert len(list(tmp_path.glob("summary/chunks/0/*"))) <= 64
    gaps = whole.results["gap"]["gap"]
    for level in (0.5, 0.99):
        exact, kept = (report.curves["gap"][f"quantile {level}"] for report in (whole, summary))
        np.testing.assert_allclose(
            kept.value, np.quantile(gaps, level, axis=0, method="nearest"), rtol=2**-8
        )
        assert np.all(
            (kept.low <= exact.low) & (exact.high <= kept.high) & (kept.high <= 1.008 * exact.high)
        )


def test_the_report_keeps_text_as_text_and_says_what_is_missing(tmp_path):
    (tmp_path / "in").mkdir()
    experiments.run(write(tmp_path / "in"), tmp_path / "out", shard=(0, 4))
    shutil.rmtree(tmp_path / "in")
    written, folder = experiments.report(tmp_path / "out"), tmp_path / "out/report"
    page = written["page"].read_text()
    assert not written["finished"]
    for words in (
        "&lt;b&gt;$x_{1$",
        "batch is unfinished",
        "200 of 400 runs",
        "Unfinished: 0 of 400",
        "data:image/png",
    ):
        assert words in page
    assert "<b>" not in page
    with open(folder / "findings.csv") as file:
        assert [row["name"] for row in csv.DictReader(file)][-1] == "'=1+1"
    assert (
        xarray.load_dataset(folder / "numbers.nc", engine="h5netcdf")["finding_name"][-1] == "=1+1"
    )
    assert sorted(path.name for path in (folder / "figures").iterdir()) == [
        "0-0-gap.pdf",
        "0-0-gap.png",
    ]


def test_a_version_1_directory_opens_and_a_newer_one_is_refused(tmp_path):
    out = shutil.copytree(TESTS / "experiments/version-1", tmp_path / "out")
    reports = experiments.load(out)
    assert {label: r["quantile 0.5"].value for label, r in reports.items()} == {
        "a=2": 0.10838045087238221,
        "a=3": 0.15356205898927144,
    }
    assert mcjax.load(out / "chunks/0/0.nc").runs == range(100)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(mcjax.InputError, match="format version 2.*Upgrade"):
        experiments.load(out)


@pytest.mark.parametrize(
    "example", sorted((TESTS.parent / "examples").glob("*.toml")), ids=lambda path: path.stem
)
def test_the_examples_can_be_planned(example):
    assert mcjax.experiments._planning.prepare(example, None).manifest.cuts


def test_a_dry_run_writes_nothing(tmp_path):
    plan = experiments.run(write(tmp_path), tmp_path / "out", dry_run=True)
    assert not (tmp_path / "out").exists()
    experiments.run(tmp_path / "e.toml", tmp_path / "out")
    assert plan["chunks"] == 8
    assert 1 / 3 < plan["disk_bytes"] / sum(map(len, snapshot(tmp_path / "out").values())) < 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"title": "titel"}, "titel is no setting. Did you mean 'title'"),
        ({"chunk_runs = 100": "chunk_runs = 0"}, "batch.chunk_runs"),
        ({'"tails"': '"tail"'}, "study.use: there is no 'tail'. Did you mean 'tails'"),
        ({"a = 2, k0": "a = 2, ko"}, "study.method.schedule.ko is no setting of harmonic"),
        ({"runs = 400": ""}, "study.runs is missing"),
        ({"[2, 3]": "[2, -3]"}, r"study.method.schedule: a must be.*a=-3"),
        (
            {"method.schedule.a": "method.shedule.a"},
            "sweep.method.shedule.a.*Did you mean 'schedule'",
        ),
        ({"p.csv": "q.csv"}, "study.problem.chain.matrix: Cannot read"),
        ({"own:sign": "own:sing"}, "Did you mean 'sign'"),
        ({"own:sign": "absent:sign"}, "importing absent failed"),
        ({"[sweep]": "[sweep"}, "not valid TOML"),
    ],
)
def test_mistakes_are_named_before_anything_runs(changes, message, tmp_path):
    with pytest.raises(mcjax.InputError, match=message):
        experiments.run(write(tmp_path, changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()
