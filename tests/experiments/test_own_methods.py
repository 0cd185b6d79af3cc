"""A user's method and controlled chain in an experiment file."""

import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from batches import numbers

import mcjax
from mcjax import experiments
from mcjax.studies import PlainRuns

OWN = """
from typing import NamedTuple

import jax
import jax.numpy as jnp

import mcjax


class Momentum(NamedTuple):
    x: jax.Array
    velocity: jax.Array


class HeavyBall(mcjax.Method):
    size: float
    momentum: float = 0.9

    def init(self, x0, oracle):
        return Momentum(x0, jnp.zeros_like(x0))

    def step(self, key, k, state, oracle):
        velocity = self.momentum * state.velocity + oracle.field(state.x)
        return Momentum(state.x - self.size * velocity, velocity)

    def output(self, state):
        return state.x


class Thermostat(mcjax.ControlledChain):
    level: float

    def init(self, key):
        return jax.random.uniform(key)

    def step(self, key, z, x):
        return jnp.where(x < self.level, z + 0.25, z - 0.25)


def field(x, z, key):
    return x - z


def gap(x):
    return x**2
"""
EXPERIMENT = """
[study]
use = "tails"
runs = 16
steps = 40
record = [0, 10, 40]
method = { use = "averaged", start = 5, method = { use = "own:HeavyBall", size = 0.1 } }
[study.problem]
use = "Problem"
x0 = 1.0
chain = { use = "own:Thermostat", level = 0.5 }
grad = { function = "own:field" }
gap = { function = "own:gap" }
[sweep]
method.method.momentum = [0.5, 0.8]
problem.chain.level = [0.3]
[batch]
chunk_runs = 8
"""
POINTS = {"momentum=0.5, level=0.3": 0.5, "momentum=0.8, level=0.3": 0.8}


def write(folder, text=EXPERIMENT):
    (folder / "own.py").write_text(OWN)
    (folder / "e.toml").write_text(text)
    return folder / "e.toml"


def by_hand(momentum):
    """The last iterates of the 16 runs, and their means over the steps 6 to 40."""
    start = mcjax.Problem(Uniform(), x0=0.0, grad=lambda x, z, key: -z, gap=abs)
    key = jax.random.key(0)
    z = mcjax.simulate(start, mcjax.sgd(1.0), key=key, runs=16, steps=1).final.x
    x, velocity, iterates = np.ones(16), np.zeros(16), []
    for _ in range(40):
        velocity = momentum * velocity + x - z
        x = x - 0.1 * velocity
        z = np.where(x < 0.3, z + 0.25, z - 0.25)
        iterates.append(x)
    return x, np.mean(iterates[5:], axis=0)


class Uniform(mcjax.Chain):
    """Starts where the thermostat does."""

    def init(self, key):
        return jax.random.uniform(key)

    def step(self, key, z):
        return z


def assert_equal_to_a_plain_loop(out):
    reports = experiments.load(out)
    assert list(reports) == list(POINTS)
    for label, momentum in POINTS.items():
        result = reports[label].results["gap"]
        x, average = by_hand(momentum)
        assert (result.runs, reports[label].notes) == (range(16), ())
        np.testing.assert_allclose(result.final.x, x, rtol=1e-10)
        np.testing.assert_allclose(result.final.average, average, rtol=1e-10)
        np.testing.assert_allclose(result["gap"][:, -1], average**2, rtol=1e-10)


@pytest.mark.parametrize("backend", [pytest.param("scan", marks=pytest.mark.slow), "fused"])
def test_a_stopped_sweep_of_ones_own_method_and_chain_resumes_and_joins(
    backend, tmp_path, monkeypatch
):
    path = write(tmp_path, f'{EXPERIMENT}backend = "{backend}"\ncheckpoint_seconds = 1e-6')
    out, run, starts = tmp_path / "out", PlainRuns.simulate, []

    def stop_at_the_second_points_checkpoint(job, runs, **options):
        if (out / "chunks/1/0.begun.nc").exists():
            raise KeyboardInterrupt
        return run(job, runs, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PlainRuns, "simulate", stop_at_the_second_points_checkpoint)
        experiments.run(path, out)
    stopped_at = mcjax.load(out / "chunks/1/0.begun.nc").horizon
    assert 0 < stopped_at < 40

    def spy(job, runs, resume, **options):
        starts.append(resume.horizon if resume else 0)
        return run(job, runs, resume=resume, **options)

    starts.clear()
    monkeypatch.setattr(PlainRuns, "simulate", spy)
    write(tmp_path, f'{EXPERIMENT}backend = "{backend}"')
    assert experiments.run(path, out)["computed"] == 3
    assert starts == [stopped_at, 0, 0]
    assert_equal_to_a_plain_loop(out)
    joined = mcjax.join(mcjax.load(out / f"chunks/1/{i}.nc") for i in (1, 0))
    np.testing.assert_allclose(joined.final.x, by_hand(0.8)[0], rtol=1e-10)


@pytest.mark.slow
def test_a_killed_batch_of_ones_own_method_resumes(tmp_path):
    long = EXPERIMENT.replace("steps = 40", "steps = 2e7").replace("[0.5, 0.8]", "[0.5]")
    experiments.run(write(tmp_path, long), tmp_path / "unbroken")
    path, out = write(tmp_path, f"{long}checkpoint_seconds = 0.02"), tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "mcjax", "run", path, "--out", out]) as process:
        while not list(out.glob("chunks/0/*.begun.nc")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert experiments.run(write(tmp_path, long), out)["computed"] > 0
    assert numbers(out) == numbers(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size = 0.1", "sise = 0.1", "method.sise is no setting of own:HeavyBall.*'size'"),
        (", size = 0.1", "", "study.method.method.size is missing"),
        ("chain.level", "chain.levels", "levels is no setting of own:Thermostat"),
        ('use = "own:HeavyBall"', 'function = "own:HeavyBall"', "must be a mcjax.Method"),
    ],
)
def test_mistakes_in_their_fields_are_named(old, new, message, tmp_path):
    with pytest.raises(mcjax.InputError, match=message):
        experiments.run(write(tmp_path, EXPERIMENT.replace(old, new)), tmp_path / "out")
