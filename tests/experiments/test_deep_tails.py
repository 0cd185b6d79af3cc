import json
import shutil

import numpy as np
import pytest
from batches import snapshot
from support import KEY, assert_same_sums

import mcjax
from mcjax import engine, experiments
from mcjax.engine.splitting import _ensembles

# What `hidden.json` holds is not known to the batch, as with a package that has changed.
OWN = """
import json, pathlib
import jax.numpy as jnp
import mcjax
from mcjax.studies import Job, Plan, Report, TailJob

def study(ensembles=48):
    hidden = json.loads(pathlib.Path(HIDDEN).read_text())
    problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0.3)
    method = mcjax.sgd(mcjax.schedules.harmonic(2, 4))

    def envelope(k):  # no number before the window
        root = jnp.sqrt(k - 5)
        return hidden["scale"] / (root**2 if hidden["is_respelled"] else root * root)

    jobs = {"few": Job(problem, method, runs=20, steps=40, record=[40])}
    if hidden["has_tail"]:
        depth = {"after": hidden["after"], "down_to": hidden["down_to"]}
        jobs["deep"] = TailJob(
            problem, method, steps=40, envelope=envelope, ensembles=ensembles, **depth
        )
    jobs["more"] = Job(problem, method, runs=30, steps=40, record=[40])

    def conclude(results):
        if "deep" not in results:
            return Report({}, notes=("Plain runs alone.",))
        tail = results["deep"]
        curve = mcjax.studies.Curve("c", jnp.array([1.0, 2]), *tail.survival([1, 2]), "measured")
        return Report({}, {"survival": {"deep": curve}})

    return Plan(jobs, conclude, takes_summaries=True)
"""
HIDDEN = {"scale": 1.0, "after": 10, "down_to": 1e-6, "has_tail": True, "is_respelled": False}
EXPERIMENT = '[study]\nuse = "own:study"\n{study}\n[batch]\nchunk_runs = 15\n{batch}\n'
# In the order of the shards: few 0, deep 0, more 0, few 1, deep 1, more 1, deep 2.
CHUNKS = 7


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    (folder / "own.py").write_text(OWN.replace("HIDDEN", repr(str(folder / "hidden.json"))))
    return folder


def write(folder, study="", batch="", **hidden):
    (folder / "hidden.json").write_text(json.dumps(HIDDEN | hidden))
    (folder / "e.toml").write_text(EXPERIMENT.format(study=study, batch=batch))
    return folder / "e.toml"


@pytest.fixture(scope="module")
def finished(folder):
    assert experiments.run(write(folder), folder / "out")["computed"] == CHUNKS
    return folder / "out"


@pytest.fixture
def out(folder, finished, tmp_path):
    write(folder)
    return shutil.copytree(finished, tmp_path / "out")


@pytest.fixture(scope="module")
def direct(folder):
    write(folder)
    own = {}
    exec((folder / "own.py").read_text(), own)
    return mcjax.studies.Study(own["study"])(key=KEY).results["deep"]


def assert_same(report, direct):
    tail = report.results["deep"]
    assert report.notes == ()
    assert tail.ensembles == range(48)
    assert 0 < tail.reach < 1e-5
    assert_same_sums(tail.passages.weights, direct.passages.weights)
    for name in ("levels", "plain_counts", "plain_runs"):
        np.testing.assert_array_equal(getattr(tail.passages, name), getattr(direct.passages, name))
    np.testing.assert_allclose(tail.passages.squares, direct.passages.squares, rtol=1e-12)


def test_a_batch_gives_the_studys_own_tail_and_reports_it(out, direct):
    assert_same(experiments.load(out)["all"], direct)
    assert experiments.report(out)["finished"]
    last_row = (out / "report" / "curves.csv").read_text().splitlines()[-1].split(",")
    assert direct.survival(2).value > 0
    assert_same_sums(float(last_row[-4]), direct.survival(2).value)
    assert (out / "report/figures/0-routes-1-deep.png").exists()
    assert 'alt="the rarest runs of' in (out / "report/index.html").read_text()


def test_shards_of_a_float32_summary_give_the_same_tail(folder, tmp_path, direct):
    path = write(folder, batch='summary = true\nprecision = "float32"')
    for shard in (1, 0):
        experiments.run(path, tmp_path, shard=(shard, 2))
    report = experiments.load(tmp_path)["all"]
    assert_same(report, direct)
    assert report.results["more"].count == 30


def test_an_unfinished_tail_speaks_from_its_ensembles_and_is_resumed(folder, out, direct):
    chunks = out / "chunks" / "1"
    (chunks / "1.nc").write_bytes((chunks / "1.nc").read_bytes()[:-100])
    with pytest.warns(mcjax.SimulationWarning, match="damaged"):
        report = experiments.load(out)["all"]
    assert report.notes == ("Unfinished: 32 of 48 ensembles of the deep tail 'deep' are stored.",)
    tail = report.results["deep"]
    assert_same_sums(tail.passages.weights, direct.passages.weights[np.r_[:16, 32:48]])
    assert tail.settings["renumbered"]
    assert len(report.results["more"].runs) == 30  # not cut down to the other job's 20

    shutil.copy(chunks / "0.nc", chunks / "2.nc")  # must not count twice
    with pytest.warns(mcjax.SimulationWarning, match="damaged"):
        assert experiments.run(folder / "e.toml", out)["computed"] == 2
    assert_same(experiments.load(out)["all"], direct)


@pytest.mark.parametrize("written", [3, 50, None])
def test_a_tail_goes_on_from_its_checkpoint(folder, out, direct, monkeypatch, written):
    """They are written in the pilot, in the ensembles and in the plain runs."""
    stretches, saved = [], []
    resample, save = _ensembles.between_stretches, engine.BegunTail.save
    monkeypatch.setattr(
        _ensembles, "between_stretches", lambda *a: stretches.append(0) or resample(*a)
    )

    def save_and_stop(begun, path):
        saved.append(begun)
        if len(saved) == written or any(name.startswith("plain") for name in begun.tasks):
            save(begun, path)
            raise KeyboardInterrupt

    (out / "chunks/1/0.nc").unlink()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.BegunTail, "save", save_and_stop)
        experiments.run(write(folder, batch="checkpoint_seconds = 1e-9"), out)
    experiments.run(write(folder), out)
    assert_same(experiments.load(out)["all"], direct)
    assert not (out / "chunks/1/0.begun.nc").exists()

    interrupted = len(stretches)
    (out / "chunks/1/0.nc").unlink()
    experiments.run(folder / "e.toml", out)
    assert len(stretches) == 2 * interrupted  # none was taken twice


def test_a_tail_without_chunks_leaves_the_plain_runs_to_speak(out):
    shutil.rmtree(out / "chunks" / "1")
    written = experiments.report(out)
    assert not written["finished"]
    unfinished, own = written["reports"]["all"].notes
    assert "0 of 48 ensembles" in unfinished
    assert own == "Plain runs alone."


@pytest.mark.parametrize("change", [{"scale": 1.01}, {"after": 11}, {"down_to": 1e-7}])
def test_a_changed_tail_is_refused(folder, out, change):
    before = snapshot(out)
    with pytest.raises(mcjax.InputError, match="the code or numbers"):
        experiments.run(write(folder, **change), out)
    with pytest.warns(mcjax.SimulationWarning, match="has changed since"):
        assert "deep" in experiments.load(out)["all"].results
    assert snapshot(out) == before


@pytest.mark.parametrize("has_probe", [True, False])
def test_after_an_upgrade_a_tail_is_known_by_running_it(folder, out, has_probe, monkeypatch):
    monkeypatch.setattr("mcjax.engine.results._provenance.versions", lambda: {"mcjax": "newer"})
    if not has_probe:
        (out / "probes" / "1.nc").unlink()
    with pytest.raises(mcjax.InputError, match="the code or numbers"):
        experiments.run(write(folder, is_respelled=True, scale=1.1), out)
    assert experiments.run(write(folder, is_respelled=True), out)["computed"] == 0


def test_a_batch_begun_without_the_tail_opens_and_resumes_without_it(folder, tmp_path):
    experiments.run(write(folder, has_tail=False), tmp_path, shard=(0, 2))
    assert experiments.run(write(folder), tmp_path) == {"chunks": 4, "shard": 4, "computed": 2}
    report = experiments.load(tmp_path)["all"]
    assert report.notes == ("Plain runs alone.",)
    assert {name: len(each.runs) for name, each in report.results.items()} == {
        "few": 20,
        "more": 30,
    }


def test_a_dry_run_counts_a_tails_runs_and_bounds_its_disk(folder, out):
    deep = experiments.run(folder / "e.toml", dry_run=True)["jobs"][1]
    assert deep["runs"] == 48 * 2 * engine.PLAIN_RUNS
    assert deep["chunks"] == 3
    stored = sum(map(len, snapshot(out / "chunks" / "1").values()))
    assert stored <= deep["disk_bytes"] < 10 * stored


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"after": 40}, "after"),
        ({"down_to": 1e-200}, "down_to"),
        ({"study": "ensembles = 0"}, "ens"),
        ({"study": "ensembles = 1000000"}, "A tail of 1,000,000 ensembles would take"),
    ],
)
def test_a_bad_tail_is_refused_before_anything_is_written(folder, tmp_path, change, message):
    with pytest.raises(mcjax.InputError, match=f"study: {message}"):
        experiments.run(write(folder, **change), tmp_path)
    assert snapshot(tmp_path) == {}
