"""`mcjax check` passes sound back ends, and names what is wrong with faulty ones."""

import dataclasses
import json
import math
import os
import signal
import time
import types

import jax
import numpy as np
import pytest
from scipy import stats

import mcjax
from mcjax.backends.fused.cpu import Kernel
from mcjax.cli import _check
from mcjax.cli._check import _draws, _machine, _means
from mcjax.cli._check._findings import compare
from mcjax.cli._check._machine import Platform
from mcjax.cli._check._subject import Subject
from mcjax.cli._check._worker import Crash, Worker

CPU = Platform("cpu", "cpu", 1, "cpu")


@pytest.fixture
def check(cli, monkeypatch):
    """Runs some cases in this process, where patches reach them, and in float32 alone."""

    def call_here(self, function, *arguments):
        return function(*arguments)

    monkeypatch.setattr(Worker, "call", call_here)
    monkeypatch.setattr(Platform, "precisions", ("float32",))
    monkeypatch.setattr(_means, "_TIMED_SECONDS", 1e-3)
    cases = _check.CASES

    def run(names, *flags):
        monkeypatch.setattr(_check, "CASES", {name: cases[name] for name in names})
        return cli("check", "--device", "cpu", *flags)

    return run


def failures(output):
    return {
        (trial["backend"], found["name"])
        for trial in json.loads(output.out)["backends"]
        for found in trial["checks"]
        if not found["passed"]
    }


def bias_the_kernel(monkeypatch, factor):
    advance = Kernel.advance

    def biased(*arguments):
        return [a * factor if a.dtype.kind == "f" else a for a in advance(*arguments)]

    monkeypatch.setattr(Kernel, "advance", biased)


@pytest.mark.slow
def test_this_machine_passes_every_check(cli):
    output = cli("check", "--json")
    assert output.code == 0
    assert output.json["passed"]
    on_cpu = [trial for trial in output.json["backends"] if trial["device"] == "cpu"]
    assert [(trial["backend"], trial["precision"], trial["status"]) for trial in on_cpu] == [
        ("scan", "float32", "passed"),
        ("scan", "float64", "passed"),
        ("fused", "float32", "passed"),
        ("fused", "float64", "passed"),
    ]


def test_json_stands_alone_and_holds_the_versions_speeds_and_comparisons(check):
    output = check(_check.CASES, "--json")
    assert output.code == 0
    assert output.json["passed"]
    versions = output.json["versions"]
    assert versions["jax"] == jax.__version__
    assert {"mcjax", "python", "jaxlib", "llvmlite", "numpy", "system", "processor"} < set(versions)
    assert [device["kind"] for device in output.json["devices"]] == ["cpu"]
    assert [trial["backend"] for trial in output.json["backends"]] == ["scan", "fused"]
    for trial in output.json["backends"]:
        assert trial["run_steps_per_second"] > 0
        assert all(found["comparisons"] for found in trial["checks"])


def test_a_biased_kernel_fails_every_check_and_scan_none(check, monkeypatch):
    bias_the_kernel(monkeypatch, 1.02)  # of the iterate, and so 4% of the gap
    names = list(_check.CASES)
    output = check(names, "--json")
    assert output.code == 1
    assert not json.loads(output.out)["passed"]
    assert failures(output) == {("fused", name) for name in names}


def test_the_text_gives_the_expected_and_the_measured_value(check, monkeypatch):
    bias_the_kernel(monkeypatch, 1.0001)
    output = check(["closed form"])
    assert output.code == 1
    assert "FAILED: closed form" in output.out
    assert "fused on cpu in float32:\n  closed form: gap: expected 0.24499" in output.out
    assert "measured 0.245" in output.out
    assert output.out.endswith("1 of 2 checks FAILED.\n")


def test_shifted_draws_fail(check, monkeypatch):
    advance = Kernel.advance

    def shifted(self, shared, data, carry, start, stop):
        return advance(self, shared, data, carry, start + 1, stop + 1)

    monkeypatch.setattr(Kernel, "advance", shifted)
    names = ["draws", "table", "under jit"]
    output = check(names, "--json")
    assert output.code == 1
    assert failures(output) == {("fused", name) for name in names}


def test_a_result_from_another_back_end_fails(check, monkeypatch):
    simulate = mcjax.simulate

    def always_scan(*arguments, **options):
        return simulate(*arguments, **options | {"backend": "scan"})

    monkeypatch.setattr(mcjax, "simulate", always_scan)
    output = check(["closed form"])
    assert output.code == 1
    assert "from scan on cpu in float32, not from fused on cpu in float32" in output.out


def test_a_result_from_another_device_fails(check, monkeypatch):
    gpu = dataclasses.replace(CPU, kind="NVIDIA H100")
    monkeypatch.setattr(_machine, "platforms", lambda device: [gpu])
    output = check(["closed form"], "--json")
    assert failures(output) == {("scan", "closed form"), ("fused", "closed form")}
    assert "not from fused on NVIDIA H100" in output.out


@pytest.mark.parametrize("error", [mcjax.InputError, Crash])
def test_an_error_fails_its_checks_and_stops_no_other(check, monkeypatch, error):
    simulate = mcjax.simulate

    def without_scan(*arguments, backend, **options):
        if backend == "scan":
            raise error("The driver failed.")
        return simulate(*arguments, backend=backend, **options)

    monkeypatch.setattr(mcjax, "simulate", without_scan)
    output = check(["closed form", "envelope peaks"])
    assert output.code == 1
    assert "closed form, envelope peaks: The driver failed." in output.out
    assert output.out.endswith("2 of 4 checks FAILED.\n")


def test_a_back_end_that_the_platform_lacks_neither_passes_nor_fails(check, monkeypatch):
    monkeypatch.setattr(Platform, "has_fused", False)
    output = check(["closed form"])
    assert output.code == 0
    assert "not checked: fused runs only on CPUs and NVIDIA GPUs" in output.out
    assert output.out.endswith("All 1 checks passed.\n")


@pytest.mark.parametrize(
    ("name", "version", "subjects"),
    [
        ("gpu", "PJRT C API\ncuda 12090", {"scan": 2, "fused": 2}),
        ("gpu", "PJRT C API\nrocm 60342", {"scan": 2}),
        ("tpu", "PJRT C API\nTFRT TPU v5", {"scan": 1}),
    ],
)
def test_an_accelerator_is_checked_beside_the_cpu(monkeypatch, name, version, subjects):
    client = types.SimpleNamespace(platform_version=version)
    gpus = [types.SimpleNamespace(platform=name, device_kind="Model", client=client)] * 4
    cpus = jax.local_devices(backend="cpu")
    monkeypatch.setattr(_machine._device, "select", lambda device: None)
    monkeypatch.setattr(jax, "local_devices", lambda backend: cpus if backend == "cpu" else gpus)
    host, accelerator = _machine.platforms(None)
    assert host.name == "cpu"
    assert accelerator == Platform(name, "Model", 4, version.replace("\n", " "))
    backends = [subject.backend for subject in _check._subjects([accelerator]) if subject.exists]
    assert {backend: backends.count(backend) for backend in backends} == subjects


def test_an_absent_gpu_is_a_clear_error(cli, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    output = cli("check", "--device", "gpu", "--json")
    assert output.code == 2
    assert "--device gpu: JAX finds no such device, only cpu" in output.err
    assert not output.out


def test_the_worker_outlives_a_crash_and_keeps_stdout_clean(capfd):
    with Worker() as worker:
        with pytest.raises(Crash, match="died of signal 9"):
            worker.call(signal.raise_signal, signal.SIGKILL)
        assert worker.call(os.write, 1, b"a driver's chatter") == 18
        with pytest.raises(Crash, match="ZeroDivisionError"):
            worker.call(divmod, 1, 0)
    out, err = capfd.readouterr()
    assert not out
    assert "a driver's chatter" in err


def test_the_worker_gives_up_on_a_call_that_hangs():
    with Worker(timeout=0.1) as worker, pytest.raises(Crash, match="no answer within 0.1 s"):
        worker.call(time.sleep, 600)


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.5])
def test_one_wrong_entry_is_found(value):
    found = compare("x", expected=[1, 2, 3], measured=[1.1, value, 3], tolerance=0.2)
    assert (found.wrong_entries, found.expected) == (1, 2)


def test_the_reference_draws_are_those_of_jax_random(precision):
    keys = _draws.at_steps(7, range(100), [0])
    typed = jax.random.wrap_key_data(np.hstack([keys.high, np.broadcast_to(keys.low, (100, 1))]))
    uniform = jax.vmap(jax.random.uniform)(typed)
    np.testing.assert_array_equal(_draws.uniform(keys, precision)[:, 0], uniform)


def test_the_gap_has_lighter_tails_than_the_tolerance_of_its_mean_assumes():
    """Its exact moments, by a recursion in each state, lie below those of a chi-square."""
    chain = mcjax.chains.finite(_means.MATRIX)
    x_star = chain.analysis.stationary @ _means.OFFSETS
    size = _means.STEP_SIZE
    kick = stats.norm(size * (_means.OFFSETS - x_star), size * _means.NOISE_VARIANCE**0.5)
    orders = range(9)
    kicks = [kick.moment(p) for p in orders]
    moments = [chain.start * (_means.X0 - x_star) ** p for p in orders]  # E[y^p 1{Z = z}]
    for _ in range(_means._SETTLED):
        moved = [
            sum(math.comb(p, q) * (1 - size) ** q * moments[q] * kicks[p - q] for q in range(p + 1))
            for p in orders
        ]
        moments = np.array(moved) @ _means.MATRIX
        of_y = moments.sum(axis=1)
        assert all(of_y[p] / of_y[2] ** (p // 2) < stats.norm.moment(p) for p in (4, 6, 8))
    assert _means.relative_tolerance() < 0.025


def test_a_subject_computes_in_its_own_precision():
    for name in CPU.precisions:
        with Subject(CPU, "scan", name).selected():
            assert jax.numpy.zeros(()).dtype == name
