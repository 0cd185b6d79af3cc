"""Summary mode on an accelerator, for which CPU devices stand in."""

import contextlib
import dataclasses
import json
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from batches import ONE_POINT, write
from support import KEY, TESTS, harmonic, run_python, sign_problem

import mcjax
from mcjax import experiments
from mcjax._util.host_arrays import to_host
from mcjax.engine import results_on_devices
from mcjax.studies import Job, Options, PlainRuns, Summary
from mcjax.studies.jobs._summarised import SummarisedRuns

RUNS = 203  # neither two devices nor the batches divide them
COLLECTIVE = r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-)[\w-]*\("


def contents(summary):
    def listed(histograms):
        return [
            (each.buckets.tolist(), each.counts.tolist(), each.buckets.dtype, each.counts.dtype)
            for each in histograms
        ]

    return {
        "totals": (summary.first, summary.count, summary.failures),
        "steps": (summary.steps.tolist(), summary.edges),
        "gaps": listed(summary.gaps),
        "sups": [(name, listed(sups)) for name, sups in summary.sups.items()],
        "crossings": [(name, n.tolist(), n.dtype) for name, n in summary.crossings.items()],
    }


def awkward_floats(dtype, shape, seed):
    """Floats of every exponent, with many subnormals, special values and edges of buckets."""
    generator = np.random.default_rng(seed)
    floats = np.finfo(dtype)
    words = np.dtype(f"uint{floats.bits}")
    bits = generator.integers(0, 2**floats.bits, 500, dtype=words)
    subnormals = bits >> generator.integers(floats.nexp + 1, floats.bits, 500, dtype=words)
    edges = np.array([0, floats.smallest_subnormal, floats.tiny, 1, 1 + 2**-7], dtype)
    beside = [np.nextafter(edges, np.array(side, dtype)) for side in (-np.inf, np.inf)]
    ends = np.array([floats.max, np.inf, np.nan], dtype)
    special = np.tile(np.concatenate([edges, *beside, ends]), 20)
    pool = np.concatenate([bits.view(dtype), subnormals.view(dtype), special])
    return generator.choice(np.concatenate([pool, -pool]), shape)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
@pytest.mark.parametrize("recorded", [(), (1, 2, 3)])
def test_the_devices_count_what_the_host_does(recorded, precision):
    runs = 5001
    peaks_shape = runs, len(recorded) + 1
    result = mcjax.Result(
        runs=range(7, 7 + runs),
        horizon=4,
        backend="scan",
        backend_reason="",
        final=None,
        recorded=recorded,
        settings_text=json.dumps({"precision": precision}),
        quantities={"gap": awkward_floats(precision, (runs, len(recorded)), 0)},
        failed=np.arange(runs) % 100 == 0,
        accumulators={
            f"peak_{name}": awkward_floats(precision, peaks_shape, ord(name)) for name in "ab"
        },
    )
    for each in (result, dataclasses.replace(result, accumulators={})):
        on_device = jax.device_put(each)
        with jax.enable_x64(precision == "float32"):  # a job's precision need not be its batch's
            assert contents(Summary.of(on_device)) == contents(Summary.of(each))


@contextlib.contextmanager
def accelerator():
    """Scan takes the runs as on an accelerator, in several batches of which the last is padded."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("mcjax.backends", "mcjax.backends._placement"):
            patch.setattr(f"{module}.on_cpu", lambda: False)
        patch.setattr("mcjax.backends._placement._DEVICE_BATCH_RUNS", 60)
        yield patch


class Jittery(mcjax.Method):
    """Its state holds a key, and some of its runs diverge."""

    def init(self, x0, oracle):
        return x0, jax.random.key(0)

    def step(self, key, k, state, oracle):
        x, own = state
        x = jnp.where(jax.random.uniform(own) < 0.01, jnp.inf, x - 0.1 * oracle.field(x))
        return x, key

    def output(self, state):
        return state[0]


def test_a_result_on_the_devices_is_the_hosts_with_its_warning():
    def run(steps, resume=None):
        options = {"record": [3, 20][: 1 + (steps > 20)], "envelopes": {"e": lambda k: 1 / k}}
        with pytest.warns(mcjax.SimulationWarning, match=rf"\d+ of {RUNS} runs diverged") as seen:
            result = mcjax.simulate(
                sign_problem(), Jittery(), key=KEY, runs=RUNS, steps=steps, resume=resume, **options
            )
        return result, str(seen[0].message)

    with accelerator():
        expected, warning = run(30)
        with results_on_devices():
            found, own_warning = run(30, resume=run(10)[0])
    assert own_warning == warning
    assert isinstance(expected["gap"], np.ndarray)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found))
    for own, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(to_host(own), to_host(other), strict=True)
    assert contents(Summary.of(found)) == contents(Summary.of(expected))


def test_a_nan_envelope_is_refused_on_the_devices():
    envelopes = {"e": lambda k: jnp.sqrt(5 - k)}
    with (
        accelerator(),
        results_on_devices(),
        pytest.raises(mcjax.InputError, match="'e' is NaN at a step from 6 to"),
    ):
        mcjax.simulate(sign_problem(), harmonic(), key=KEY, runs=3, steps=9, envelopes=envelopes)


def run_batch(folder, name, checkpoint_seconds=60):
    """The stored summary of one piece, which takes several stretches of steps."""
    batch = f"chunk_runs = {RUNS}\nsummary = true\ncheckpoint_seconds = {checkpoint_seconds}"
    path = write(folder, ONE_POINT | {"runs = 400": f"runs = {RUNS}", "chunk_runs = 100": batch})
    with pytest.MonkeyPatch.context() as patch:
        speed = int(RUNS * 333 / min(checkpoint_seconds, 1))
        patch.setattr("mcjax.studies.jobs._plain._RUN_STEPS_PER_SECOND", speed)
        experiments.run(path, folder / name)
    return contents(Summary.load(folder / name / "chunks/0/0.nc"))


def test_a_batch_goes_on_from_a_checkpoint_of_runs_on_the_devices(tmp_path):
    run = PlainRuns.simulate
    starts = []

    def interrupted_once(job, runs, resume=None, **options):
        if resume is not None:
            starts.append((resume.horizon, isinstance(resume["gap"], jax.Array)))
            if len(starts) == 1:
                raise KeyboardInterrupt
        return run(job, runs, resume=resume, **options)

    with accelerator() as patch:
        with pytest.MonkeyPatch.context() as on_host:
            on_host.setattr("mcjax.studies.jobs._summarised._COPIES_ON_A_DEVICE", np.inf)
            expected = run_batch(tmp_path, "host")
        patch.setattr(PlainRuns, "simulate", interrupted_once)
        with pytest.raises(KeyboardInterrupt):
            run_batch(tmp_path, "out", checkpoint_seconds=0.001)
        assert run_batch(tmp_path, "out", checkpoint_seconds=0.001) == expected
    assert starts[:3] == [(333, True), (333, False), (666, True)]


class Saving:
    """Checkpoints after every segment."""

    seconds = 1e-6

    def __init__(self, path):
        self.path = path

    def read(self, runs):
        return mcjax.load(self.path) if self.path.exists() else None

    def write(self, result):
        result.save(self.path)


@pytest.mark.filterwarnings("ignore:.*runs diverged")
@pytest.mark.parametrize(("free_bytes", "stay"), [(2**30, True), (2**14, False)])
def test_plain_runs_keep_their_states_on_the_device_between_segments(tmp_path, free_bytes, stay):
    job = Job(sign_problem(), Jittery(), runs=RUNS, steps=30, record=[3, 20, 30])
    traced = job.trace(KEY, Options())
    run = PlainRuns.simulate
    on_device = []

    def watched(job, runs, resume=None, **options):
        if resume is not None:
            on_device.append(isinstance(resume.final.z, jax.Array))
            assert isinstance(resume["gap"], np.ndarray)
        return run(job, runs, resume=resume, **options)

    with accelerator() as patch:
        expected = traced.run(range(RUNS))
        patch.setattr("mcjax.backends.free_bytes", lambda: free_bytes)
        patch.setattr("mcjax.studies.jobs._plain._RUN_STEPS_PER_SECOND", RUNS * 10_500_000)
        patch.setattr("mcjax.studies.jobs._plain._OVERHEAD_SECONDS", np.inf)
        patch.setattr(PlainRuns, "simulate", watched)
        found = traced.run(range(RUNS), Saving(tmp_path / "begun.nc"))
        resumed = traced.run(range(RUNS), Saving(tmp_path / "begun.nc"))
    assert on_device == [stay, stay, False]
    assert isinstance(found.final.z, np.ndarray)
    for result in (found, resumed):
        for own, other in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
            np.testing.assert_array_equal(to_host(own), to_host(other), strict=True)


def check_what_two_devices_send(folder):
    """JAX copies an array from two devices through `_value`. Its transfer guard ignores CPUs."""
    assert jax.device_count() == 2
    warnings.simplefilter("error", mcjax.SimulationWarning)
    array_type = type(jnp.zeros(()))
    to_numpy = array_type._value.fget
    shapes = set()

    def spy(array):
        shapes.add(array.shape)
        return to_numpy(array)

    def summary_and_per_run_shapes(name):
        shapes.clear()
        summary = run_batch(folder, name)
        batch_width = 102
        return summary, {shape for shape in shapes if shape[:1] in ((RUNS,), (batch_width,))}

    with accelerator() as patch:
        patch.setattr("mcjax.experiments._run._recognition.probe", lambda *_: None)
        patch.setattr("mcjax.experiments._run._job_files.JobFiles.write_probe", lambda *_: None)
        patch.setattr(array_type, "_value", property(spy))
        found, sent = summary_and_per_run_shapes("devices")
        modules = {
            path.name: path.read_text() for path in folder.glob("hlo/*after_optimizations.txt")
        }
        patch.setattr("mcjax.studies.jobs._summarised._COPIES_ON_A_DEVICE", np.inf)
        expected, sent_for_the_host = summary_and_per_run_shapes("host")
    assert found == expected
    assert sent_for_the_host
    assert not sent
    assert any("counts_by_binade" in name for name in modules)
    assert any("num_partitions=2" in text for text in modules.values())
    assert [name for name, text in modules.items() if re.search(COLLECTIVE, text)] == []


def test_two_devices_send_the_host_counts_and_no_runs_and_need_no_collective(tmp_path):
    code = f"""
        import pathlib, runpy
        tests = runpy.run_path({str(TESTS / "experiments/test_summaries_on_devices.py")!r})
        tests["check_what_two_devices_send"](pathlib.Path({str(tmp_path)!r}))
    """
    dumping = {
        "XLA_FLAGS": f"--xla_dump_to={tmp_path / 'hlo'}",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
    }
    run_python(code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu", **dumping)


def test_a_summary_is_recognised_where_another_processor_cancels_a_gap_to_zero():
    result = mcjax.simulate(sign_problem(), harmonic(), key=KEY, runs=100, steps=5, record=[5])

    def with_first_gap(gap):
        gaps = np.array(result["gap"])
        gaps[0] = gap
        return Summary.of(dataclasses.replace(result, quantities={"gap": gaps}))

    assert SummarisedRuns.agree(with_first_gap(1e-34), with_first_gap(0.0))
    assert not SummarisedRuns.agree(with_first_gap(1e-34), with_first_gap(1e-6))
