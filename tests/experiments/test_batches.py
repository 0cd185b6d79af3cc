import csv
import errno
import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray
from batches import ONE_POINT, OWN, SMALLEST, TWO_CHUNKS, numbers, snapshot, write
from support import KEY, TESTS, compilations

import mcjax
from mcjax import experiments


def test_a_batch_gives_the_studys_own_numbers_and_compiles_once(tmp_path):
    assert experiments.run(write(tmp_path), tmp_path / "a")["computed"] == 8
    with compilations() as seen:
        experiments.run(write(tmp_path, {"[2, 3]": "[4]"}), tmp_path / "b")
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


def test_a_full_disk_loses_no_chunk(tmp_path, monkeypatch):
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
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
    assert experiments.run(path, out)["computed"] == 1


def test_another_experiment_is_refused_and_the_back_end_is_kept(tmp_path):
    out = tmp_path / "out"
    on_scan = {"[batch]": '[batch]\nbackend = "scan"'}
    experiments.run(write(tmp_path, SMALLEST | on_scan), out, shard=(0, 2))
    before = snapshot(out)
    with pytest.raises(mcjax.InputError, match="differs in its study"):
        experiments.run(write(tmp_path, {"runs = 400": "runs = 500"}), out)
    for name, content in (("p.csv", "0.5,0.5\n0.5,0.5\n"), ("own.py", OWN.replace("x0=1", "x0=2"))):
        path = write(tmp_path, SMALLEST)
        (tmp_path / name).write_text(content)
        with pytest.raises(mcjax.InputError, match=f"differs in the file {name}"):
            experiments.run(path, out)
    with pytest.raises(mcjax.InputError, match="but no batch"):
        experiments.run(write(tmp_path), tmp_path)
    assert snapshot(out) == before
    with pytest.warns(mcjax.SimulationWarning, match="batch.backend was fixed"):
        experiments.run(write(tmp_path, SMALLEST), out)
    assert {report.results["gap"].backend for report in experiments.load(out).values()} == {"scan"}


def with_hidden_data(folder, shift):
    """Its data come from a file that the batch does not know, and few runs meet the last row."""
    path = write(folder, ONE_POINT)
    (folder / "shift.txt").write_text(repr(shift))
    (folder / "own.py").write_text("""
import jax.numpy as jnp, mcjax
def sign(chain):
    shifts = jnp.array([1, -1, float(open(__file__[:-6] + "shift.txt").read())])
    rare = mcjax.chains.iid([0.5, 0.5 - 1e-9, 1e-9])
    return mcjax.Problem(rare, x0=1.0, loss=lambda x, z: (x - shifts[z]) ** 2, gap=lambda x: x**2)
""")
    return path


def test_changed_data_are_refused_also_after_an_upgrade_on_another_machine(tmp_path, monkeypatch):
    out = tmp_path / "out"
    experiments.run(with_hidden_data(tmp_path, 5.0), out, shard=(0, 2))
    before = snapshot(out)
    elsewhere = {"mcjax": "newer", "processor": "another"}
    monkeypatch.setattr("mcjax.engine.results._provenance.versions", lambda: elsewhere)
    with pytest.raises(mcjax.InputError, match="the code or numbers"):
        experiments.run(with_hidden_data(tmp_path, 5.001), out)
    with pytest.warns(mcjax.SimulationWarning, match="has changed since"):
        experiments.load(out)
    assert snapshot(out) == before
    assert experiments.run(with_hidden_data(tmp_path, 5 + 1e-14), out)["computed"] == 2
    assert len(numbers(out)) == 1
    assert "another processor" in experiments.load(out)["a=2"].notes[0]


@pytest.mark.parametrize("name", ["version-1", "version-1-summary"])
def test_a_version_1_directory_is_recognised_by_its_chunks(name, tmp_path, monkeypatch):
    out = shutil.copytree(TESTS / "experiments" / name, tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    (tmp_path / "e.toml").write_text(manifest["text"])
    for file, digest in manifest["inputs"].items():
        shutil.copy(out / "inputs" / digest, tmp_path / file)
    before, quadratic = snapshot(out), mcjax.problems.quadratic

    def changed(chain, hessians, offsets, x0):
        return quadratic(chain, hessians, [1.1, -1.1], x0=x0)

    with monkeypatch.context() as patch:
        patch.setattr(mcjax.problems, "quadratic", changed)
        with pytest.raises(mcjax.InputError, match="the code or numbers"):
            experiments.run(tmp_path / "e.toml", out)
    assert snapshot(out) == before
    experiments.run(tmp_path / "e.toml", out)
    assert json.loads((out / "manifest.json").read_text())["format_version"] == 3


def test_an_edited_manifest_and_an_unreadable_chunk_stop_the_batch(tmp_path, monkeypatch):
    path, out = write(tmp_path), tmp_path / "out"
    out.mkdir()
    (out / ".DS_Store").write_text("")
    experiments.run(path, out, shard=(0, 8))
    before, read_bytes = snapshot(out), Path.read_bytes

    def fail_on_chunks(file):
        if "chunks" in file.parts:
            raise OSError(errno.EIO, "Input/output error")
        return read_bytes(file)

    with monkeypatch.context() as patch, pytest.raises(mcjax.InputError, match="Input/output"):
        patch.setattr(Path, "read_bytes", fail_on_chunks)
        experiments.run(path, out)
    assert snapshot(out) == before
    manifest = out / "manifest.json"
    manifest.write_text(manifest.read_text().replace("0.99", "0.98"))
    with pytest.raises(mcjax.InputError, match="manifest.json is damaged"):
        experiments.load(out)


def test_a_batch_begun_on_a_cpu_goes_on_on_the_accelerator(tmp_path, monkeypatch):
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
    with jax.default_device("cpu"):
        experiments.run(path, out, shard=(0, 2))
        for module in ("mcjax.backends", "mcjax.backends._placement"):
            monkeypatch.setattr(f"{module}.on_cpu", lambda: False)
        experiments.run(path, out)
    assert [mcjax.load(out / f"chunks/0/{i}.nc").backend for i in (0, 1)] == ["fused", "scan"]


def test_an_accelerator_keeps_the_back_end_that_the_batch_began_with(tmp_path, driver):
    out = tmp_path / "out"
    on_scan = SMALLEST | {"[batch]": '[batch]\nbackend = "scan"'}
    experiments.run(write(tmp_path, on_scan), out, shard=(0, 2))
    on_fused = SMALLEST | {"[batch]": '[batch]\nbackend = "fused"'}
    with pytest.warns(mcjax.SimulationWarning, match="batch.backend was fixed"):
        experiments.run(write(tmp_path, on_fused), out)
    assert mcjax.load(out / "chunks/0/1.nc").backend == "scan"


def test_a_title_can_be_corrected(tmp_path):
    experiments.run(write(tmp_path, SMALLEST), tmp_path / "out")
    changes = {"<b>$x_{1$": "Better", "chunk_runs = 100": 'chunk_runs = 7\nprecision = "float64"'}
    changes |= SMALLEST
    with pytest.warns(mcjax.SimulationWarning, match="chunk_runs was fixed"):
        assert experiments.run(write(tmp_path, changes), tmp_path / "out")["computed"] == 0
    assert "Better" in (tmp_path / "out/manifest.json").read_text()


def with_helper(folder, x0):
    """The start comes from a module that the experiment does not name, and a file beside it."""
    folder.mkdir(exist_ok=True)
    path = write(folder, SMALLEST)
    (folder / "own.py").write_text("import helper\n" + OWN.replace("x0=1", "x0=helper.X0"))
    reading = "float(open(__file__[:-9] + 'sign.txt').read())"
    (folder / "helper.py").write_text(f"X0 = {x0} * {reading}")
    (folder / "sign.txt").write_text("1")
    return path


def test_each_experiment_has_its_own_helper_and_keeps_a_copy(tmp_path):
    for name, x0 in (("near", 1), ("far", 100)):
        experiments.run(with_helper(tmp_path / name, x0), tmp_path / f"{name}-out")

    def first(name):
        return experiments.load(tmp_path / f"{name}-out")["a=2"].results["gap"]["gap"]

    assert first("near").max() < 1 < 3000 < first("far")[:, 0].min()
    assert "helper" not in sys.modules

    with pytest.raises(mcjax.InputError, match="differs in the file helper.py"):
        experiments.run(with_helper(tmp_path / "near", 2), tmp_path / "near-out")
    assert first("near").max() < 1  # from the copy, and so with no warning
    (tmp_path / "near/sign.txt").write_text("-1")
    with pytest.warns(mcjax.SimulationWarning, match="has changed since"):
        assert "has changed since" in experiments.load(tmp_path / "near-out")["a=2"].notes[0]


@pytest.mark.parametrize("mode", ["", "summary = true"])
def test_another_jobs_chunk_is_replaced(mode, tmp_path):
    path, out = write(tmp_path, TWO_CHUNKS | {"[batch]": f"[batch]\n{mode}"}), tmp_path / "out"
    experiments.run(path, out)
    expected = dict(experiments.load(out)["a=2"])
    shutil.copy(out / "chunks/0/0.nc", out / "chunks/0/1.nc")  # other runs of the same job
    shutil.copy(out / "chunks/1/0.nc", out / "chunks/0/0.nc")
    with pytest.warns(mcjax.SimulationWarning, match="another experiment's"):
        assert experiments.run(path, out)["computed"] == 2
    assert dict(experiments.load(out)["a=2"]) == expected


def test_an_unfinished_batch_pairs_its_jobs_run_by_run(tmp_path):
    twins = """
from mcjax.studies import Job, Plan, Report
def twins(**options):
    job = Job(sign(mcjax.chains.iid(2)), runs=40, steps=10)
    return Plan({"one": job, "other": job}, lambda results: Report({}))
"""
    (tmp_path / "own.py").write_text(OWN + twins)
    (tmp_path / "e.toml").write_text('study.use = "own:twins"\nbatch.chunk_runs = 10')
    experiments.run(tmp_path / "e.toml", out := tmp_path / "out")
    for lost in ("0/0", "1/1"):
        (out / f"chunks/{lost}.nc").unlink()
    one, other = experiments.load(out)["all"].results.values()
    np.testing.assert_array_equal(one["gap"], other["gap"])
    last = mcjax.load(out / "chunks/0/2.nc")
    np.testing.assert_array_equal(one["gap"][:10], last["gap"])
    with pytest.raises(mcjax.InputError, match="renumbered"):
        mcjax.join([one, last])


@pytest.mark.parametrize("runs", [400, pytest.param(13_000, marks=pytest.mark.slow)])
def test_summaries_keep_the_quantiles_and_the_exact_crossings(runs, tmp_path):
    many = ONE_POINT | {"runs = 400": f"runs = {runs}"}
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


def test_a_summary_of_several_pieces_goes_on_from_the_last_one(tmp_path, monkeypatch):
    monkeypatch.setattr("mcjax.studies.SummarisedRuns.most_chunks", 1)
    path = write(tmp_path, SMALLEST | {"[batch]": "[batch]\nsummary = true"})
    experiments.run(path, tmp_path / "whole")
    run = mcjax.studies.PlainRuns.simulate

    def only_the_first_piece(job, runs, **options):
        if runs.start > 0:
            raise KeyboardInterrupt
        return run(job, runs, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mcjax.studies.PlainRuns, "simulate", only_the_first_piece)
        experiments.run(path, tmp_path / "out")
    assert "100 of 200 runs" in experiments.load(tmp_path / "out")["a=2"].notes[0]
    assert experiments.run(path, tmp_path / "out")["computed"] == 1
    whole, resumed = (experiments.load(tmp_path / name)["a=2"] for name in ("whole", "out"))
    assert (dict(resumed), resumed.notes) == (dict(whole), whole.notes)


def test_a_damaged_chunk_is_done_again(tmp_path):
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
    experiments.run(path, out)
    expected = numbers(out)
    chunk = out / "chunks/0/0.nc"
    chunk.write_bytes(chunk.read_bytes()[:5000])
    with pytest.warns(mcjax.SimulationWarning, match="damaged"):
        assert experiments.run(path, out)["computed"] == 1
    assert numbers(out) == expected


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
    summaries = experiments.load(TESTS / "experiments/version-1-summary")
    assert summaries["a=3"]["quantile 0.5"].value == 0.15380859375
    assert summaries["a=3"]["=1+1"].value == reports["a=3"]["=1+1"].value
    assert {label: r["quantile 0.5"].value for label, r in reports.items()} == {
        "a=2": 0.10838045087238221,
        "a=3": 0.15356205898927144,
    }
    assert mcjax.load(out / "chunks/0/0.nc").runs == range(100)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(mcjax.InputError, match="format version 99.*Upgrade"):
        experiments.load(out)


@pytest.mark.parametrize(
    "example", sorted((TESTS.parent / "examples").glob("*.toml")), ids=lambda path: path.stem
)
def test_the_examples_can_be_planned(example):
    assert mcjax.experiments._run._planning.prepare(example, None).manifest.jobs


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
        ({"[2, 3]": '[2, 3]\n"study.method" = [1]'}, "would overwrite sweep"),
        ({"[sweep]": "[cases.big]\nmethod.schedule.a = 9\n[sweep]"}, "what cases.big sets"),
        (
            {
                'schedule = { use = "harmonic", a = 2, k0 = 10 }': 'schedule = { function = "harmonic" }'
            },
            "TypeError",
        ),
        ({'"p.csv"': '"p.csv", counts = "false"'}, "counts cannot be 'false'"),
        (
            {
                'use = "own:sign",': 'use = "token_regression", features = ["bmi"], table = { use = "dataset", name = "diabetes" },'
            },
            "beside `table`",
        ),
        ({"'<b>$x_{1$'": '"\\u0000"'}, "NUL"),
    ],
)
def test_mistakes_are_named_before_anything_runs(changes, message, tmp_path):
    with pytest.raises(mcjax.InputError, match=message):
        experiments.run(write(tmp_path, changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()
