"""A batch knows its jobs again, at no more cost than that takes."""

import json
import shutil

import jax
import pytest
from batches import OWN, SMALLEST, SUMMARY, snapshot, write
from support import TESTS, compilations

import mcjax
from mcjax import experiments
from mcjax.studies import PlainRuns, Summary
from mcjax.studies.evidence._bounds import bound_at

# A study whose settings come from a file that the batch does not know.
HIDDEN = """
import json, pathlib, jax.numpy as jnp, mcjax
from mcjax.studies import Job, Plan, Report

def study():
    given = json.loads(pathlib.Path(__file__).with_name("hidden.json").read_text())
    problem = mcjax.Problem(
        mcjax.chains.iid(2),
        x0=given["x0"],
        grad=lambda x, z, key: x - z.astype(float),
        gap=lambda x: x**2,
        metrics={given["metric"]: lambda x: x},
    )
    job = Job(
        problem,
        mcjax.sgd(0.1),
        runs=8,
        steps=given["steps"],
        record=given["record"],
        envelopes={given["envelope"]: lambda k: jnp.ones(given["shape"]) / k},
    )
    name = given["job"]
    return Plan({name: job}, lambda results: Report({}, notes=(type(results[name]).__name__,)), True)
"""
GIVEN = {
    "x0": 1.0,
    "metric": "x",
    "steps": 20,
    "record": [5, 20],
    "envelope": "e",
    "job": "j",
    "shape": [],
}


def with_hidden(folder, summary=False, **changes):
    (folder / "hidden.json").write_text(json.dumps(GIVEN | changes))
    (folder / "own.py").write_text(HIDDEN)
    batch = f"chunk_runs = 4\nsummary = {str(summary).lower()}"
    (folder / "e.toml").write_text(f'study.use = "own:study"\n[batch]\n{batch}')
    return folder / "e.toml"


@pytest.fixture
def reruns(monkeypatch):
    """The run-steps of each simulation that a batch makes."""
    seen, run = [], PlainRuns.simulate

    def spy(job, runs, **options):
        seen.append(len(runs) * options.get("steps", job.extent.steps))
        return run(job, runs, **options)

    monkeypatch.setattr(PlainRuns, "simulate", spy)
    return seen


@pytest.mark.parametrize(
    ("summary", "changes"),
    [
        (False, {"record": [10, 20]}),
        (True, {"record": [10, 20]}),
        (False, {"envelope": "f"}),
        (False, {"metric": "y"}),
        (False, {"steps": 30}),
        (False, {"job": "other"}),
    ],
    ids=str,
)
def test_a_change_that_leaves_the_equations_alone_is_noticed(summary, changes, tmp_path):
    out = tmp_path / "out"
    experiments.run(with_hidden(tmp_path, summary), out, shard=(0, 2))
    path, before = with_hidden(tmp_path, summary, **changes), snapshot(out)
    with pytest.raises(mcjax.InputError, match="the code or numbers"):
        experiments.run(path, out)
    assert snapshot(out) == before
    with pytest.warns(mcjax.SimulationWarning, match="has changed since"):
        assert experiments.load(out)["all"].results["j"].steps.tolist() == [5, 20]
    (out / "probes/0.nc").unlink()
    with pytest.raises(mcjax.InputError, match="the code or numbers"):
        experiments.run(path, out)


def test_runs_open_though_their_job_can_no_longer_be_traced(tmp_path):
    experiments.run(with_hidden(tmp_path), tmp_path / "out")
    with_hidden(tmp_path, shape=[3])  # an envelope must be a scalar
    with pytest.warns(mcjax.SimulationWarning, match="has changed since"):
        assert experiments.load(tmp_path / "out")["all"].results["j"].runs == range(8)


def test_numbers_that_change_as_a_batch_begins_do_not_become_its_probe(tmp_path):
    path, out = write(tmp_path, SMALLEST), tmp_path / "out"
    (tmp_path / "own.py").write_text("""
import mcjax, pathlib
def sign(chain):
    def grad(x, z, key):
        return x - float(pathlib.Path(__file__).with_name("shift.txt").read_text())
    return mcjax.Problem(chain, x0=1.0, grad=grad, gap=abs)
""")
    shift = tmp_path / "shift.txt"
    shift.write_text("2")
    (tmp_path / "p.csv").write_text("0.9,0.1\n0.1,0.9\n", "utf-16")  # its note follows the planning
    with pytest.raises(mcjax.InputError, match="changed while it ran"):
        experiments.run(path, out, log=lambda note: shift.write_text("3"))
    assert not (out / "probes").exists()
    shift.write_text("2")
    assert experiments.run(path, out)["computed"] == 2


def test_a_setting_of_nan_is_not_taken_for_a_change(tmp_path):
    path = write(tmp_path, SMALLEST | {'"own:sign",': '"own:sign", unused = nan,'})
    (tmp_path / "own.py").write_text(OWN.replace("(chain):", "(chain, unused):"))
    assert [experiments.run(path, tmp_path / "out")["computed"] for _ in range(2)] == [2, 0]


@pytest.mark.slow  # it clears JAX's caches, for which later tests would pay
def test_opening_an_unchanged_sweep_runs_nothing_and_compiles_nothing_for_each_point(
    tmp_path, reruns
):
    counts = []
    for name, values in (("one", "[2]"), ("four", "[2, 3, 4, 5]")):
        path = write(tmp_path, {"runs = 400": "runs = 100", "[2, 3]": values})
        experiments.run(path, tmp_path / name)
    reruns.clear()
    for name in ("one", "four"):
        jax.clear_caches()
        # The report evaluates its bound at the horizon, which is no part of recognising a job.
        bound_at([1000], "bound", mcjax.schedules.harmonic(40, 10))
        with compilations() as seen:
            assert all(report.notes == () for report in experiments.load(tmp_path / name).values())
        counts.append(len(seen))
    assert reruns == []
    assert counts[0] == counts[1] <= 3


def test_chunks_with_todays_fingerprint_need_no_probe(tmp_path, reruns, monkeypatch):
    out = tmp_path / "out"
    experiments.run(with_hidden(tmp_path), out, shard=(2, 3))  # which makes only the probe
    monkeypatch.setattr(
        "mcjax.engine.results._provenance.cores", lambda: 64
    )  # so that it may round so
    experiments.run(with_hidden(tmp_path, x0=1 + 1e-14), out)
    assert reruns == [4 * 20] * 4  # the probe, the probe again, and two chunks
    assert experiments.load(out)["all"].notes == ("Result",)
    assert len(reruns) == 4


def version_1_summary(folder):
    out = shutil.copytree(TESTS / "experiments/version-1-summary", folder / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    (folder / "e.toml").write_text(manifest["text"])
    for file, digest in manifest["inputs"].items():
        shutil.copy(out / "inputs" / digest, folder / file)
    return folder / "e.toml", out


def test_a_large_version_1_summary_opens_unconfirmed_until_it_is_run(tmp_path, reruns, monkeypatch):
    path, out = version_1_summary(tmp_path)
    confirmed = experiments.load(out)["a=2"]
    assert reruns
    assert not any("not confirmed" in note for note in confirmed.notes)

    monkeypatch.setattr("mcjax.experiments._run._loading._MOST_RERUN_STEPS", min(reruns) - 1)
    reruns.clear()
    unconfirmed = experiments.load(out)["a=2"]
    assert reruns == []
    assert any("not confirmed" in note for note in unconfirmed.notes)
    assert dict(unconfirmed) == dict(confirmed)

    experiments.run(path, out)
    assert not any("not confirmed" in note for note in experiments.load(out)["a=2"].notes)


def test_a_summary_without_a_probe_is_known_by_its_envelopes_too(tmp_path, monkeypatch):
    """As in version 1, the settings cannot tell, and the gaps do not depend on the envelopes."""
    changes = SMALLEST | SUMMARY | {"steps = 1000": "steps = 100"}
    path, out = write(tmp_path, changes), tmp_path / "out"
    experiments.run(path, out, shard=(0, 2))
    (out / "probes/0.nc").unlink()
    summary = Summary.load(out / "chunks/0/0.nc")
    del summary.settings["identity"]
    summary.settings.update(fingerprint="older", versions={})
    summary.save(out / "chunks/0/0.nc")

    harmonic = mcjax.schedules.harmonic
    with monkeypatch.context() as patch, pytest.raises(mcjax.InputError, match="code or numbers"):
        patch.setattr(mcjax.schedules, "harmonic", lambda a, k0: harmonic(min(a, 30), k0))
        experiments.run(path, out)
    assert experiments.run(path, out)["computed"] == 1
