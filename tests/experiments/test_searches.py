"""A search as a batch: it gives the direct call's report, also after an interruption."""

import jax
import pytest

import mcjax
from mcjax.studies._worst_case import _optimiser

MODULE = """
import mcjax

def instance(chain, size):
    problem = mcjax.problems.quadratic(chain, [1, 1], [1, -1])
    return problem, mcjax.sgd(size), lambda k: 0.3
"""
EXPERIMENT = """
seed = 5
batch.chunk_runs = 1

[study]
use = "worst_case"
instance = { function = "claim:instance" }
box.chain = { use = "finite_family", n = 2, mixing_time = 4 }
box.size = [0.01, 0.5]
steps = 10
evaluations = 48
runs = 64
exact = false
"""


@pytest.fixture
def experiment(tmp_path):
    (tmp_path / "claim.py").write_text(MODULE)
    (tmp_path / "e.toml").write_text(EXPERIMENT)
    return tmp_path / "e.toml"


@pytest.mark.parametrize("is_one_chunk", [False, True])
def test_an_interrupted_search_goes_on_and_ends_as_the_direct_call_does(
    experiment, monkeypatch, is_one_chunk
):
    if is_one_chunk:  # which goes on from a checkpoint
        experiment.write_text(EXPERIMENT.replace("chunk_runs = 1", "chunk_runs = 1000000"))
    out = experiment.parent / "out"
    restart = _optimiser.restart
    begun = []

    def interrupted(number, *arguments):
        begun.append(number)
        if begun == [0, 1]:
            raise KeyboardInterrupt
        return restart(number, *arguments)

    monkeypatch.setattr(_optimiser, "restart", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mcjax.experiments.run(experiment, out)
    (unfinished,) = mcjax.experiments.load(out).values()
    share = "0%" if is_one_chunk else "33%"
    assert unfinished.notes[0] == f"Unfinished: {share} of the search's restarts are stored."
    assert mcjax.experiments.run(experiment, out)["computed"] == (1 if is_one_chunk else 2)
    assert begun == [0, 1, 1, 2]

    names = {}
    exec(MODULE, names)
    box = {"chain": mcjax.chains.finite_family(2, mixing_time=4), "size": (0.01, 0.5)}
    options = {"steps": 10, "evaluations": 48, "runs": 64, "exact": False}
    direct = mcjax.studies.worst_case(names["instance"], box, key=jax.random.key(5), **options)
    written = mcjax.experiments.report(out)
    (report,) = written["reports"].values()
    assert str(report) == str(direct)
    assert report.arguments["size"] == direct.arguments["size"]
    assert written["page"].read_text().count("<img") == 2


def test_a_search_with_another_claim_is_refused_and_a_dry_run_estimates(experiment):
    out = experiment.parent / "out"
    estimate = mcjax.experiments.run(experiment, dry_run=True)
    assert (estimate["chunks"], estimate["seconds"] > 0) == (3, True)
    mcjax.experiments.run(experiment, out, shard=(1, 3))
    (experiment.parent / "claim.py").write_text(MODULE.replace("0.3", "0.4"))
    with pytest.raises(mcjax.InputError, match="holds a different experiment"):
        mcjax.experiments.run(experiment, out)
