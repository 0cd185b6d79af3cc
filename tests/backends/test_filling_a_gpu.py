"""What keeps a GPU busy: wide launches, and a host that does not hold them up."""

import threading

import pytest
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax.engine._collecting import _OnHost
from mcjax.experiments._run._planning import Hardware, entry_of
from mcjax.experiments._spec._schema import Batch
from mcjax.studies import Job, Options

FILLING_RUNS = 1e5
# With its gradients and its gap's activations, a run of these takes a megabyte or two.
OF_LARGE_STATES = {"network60": 2.5e4, "minibatch": 2.5e4}


@pytest.mark.slow
@pytest.mark.usefixtures("usual_promotion")
def test_every_workload_fills_80_gb_in_a_call_and_in_a_batch(driver, precision, monkeypatch):
    for module in ("mcjax.backends", "mcjax.backends._placement"):
        monkeypatch.setattr(f"{module}.free_bytes", lambda: 80e9)
    monkeypatch.setattr("mcjax._util.checks.memory_bytes", lambda: 128e9)
    monkeypatch.setattr("mcjax.backends.fused.cuda_trial.try_out", lambda *_: True)
    for name, make in pytest.importorskip("workloads").WORKLOADS.items():
        workload = make()
        size = {"runs": 10**6, "steps": 10**5, "envelopes": workload.envelopes}
        traced = Job(workload.problem, workload.method, **size).trace(KEY, Options())
        fewest = OF_LARGE_STATES.get(name, FILLING_RUNS)
        assert traced.choose_backend().executable.width >= fewest, name
        entry = entry_of("all", name, traced, Batch(), Hardware.here())
        piece = traced.simulation.choose(entry.backend, entry.piece_runs, entry.steps, threads=1)
        assert piece.executable.width >= fewest, name


def test_recorded_values_come_over_whole_while_later_launches_run(driver, monkeypatch):
    options = {"key": KEY, "runs": 200, "steps": 3, "record": [1, 2, 3], "backend": "fused"}
    expected = mcjax.simulate(sign_problem(), harmonic(), **options)["gap"]
    add_last_state, fetched = _OnHost.add_last_state, _OnHost.fetched
    are_steps_done = threading.Event()

    def after_the_last_launch(*arguments):
        are_steps_done.set()
        add_last_state(*arguments)

    def slowly_fetched(*arguments):
        assert are_steps_done.wait(timeout=120), "the launches wait for the download"
        return fetched(*arguments)

    monkeypatch.setattr(_OnHost, "add_last_state", after_the_last_launch)
    monkeypatch.setattr(_OnHost, "fetched", slowly_fetched)
    gaps = mcjax.simulate(sign_problem(), harmonic(), **options)["gap"]
    assert (gaps == expected).all()
    assert gaps[:, 1].flags.c_contiguous  # so each recorded step is one copy


@pytest.mark.usefixtures("driver", "usual_promotion")
def test_the_hosts_ceiling_is_not_given_as_a_gpus_speed():
    pytest.importorskip("workloads")
    from benchmarking import host_ceiling

    line = host_ceiling.measure("scalar", runs=200, steps=10**9)  # which only idling can finish
    assert line.startswith("The host's ceiling for scalar")
    assert line.endswith("no GPU's speed.")
