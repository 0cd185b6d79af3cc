"""Recording inside the loop, against a NumPy loop and against leaving the loop at each step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, compilations, harmonic, sign_problem

import mcjax
from mcjax import engine, studies
from mcjax.engine import MeanAtEveryStep, Stepper, _recording

STEPS = 700
RECORD = [0, *range(3, 300), *range(300, 690, 2)]  # over several turns of a ring, and uneven
OPTIONS = {"key": KEY, "runs": 5, "steps": STEPS, "record": RECORD}
ENVELOPES = {"1/k": lambda k: 1 / k}


class Climb(mcjax.Process):
    """Each run has a slope of its own, and those with a steep one diverge at the step 400."""

    def data(self, key):
        return jax.random.uniform(key)

    def init(self, key, slope):
        return jnp.ones(2), jnp.int32(0)

    def step(self, key, k, state, slope):
        x, count = state
        x = x + slope * jnp.cos(jnp.array([1.0, 2.0]) * k.astype(float))
        return jnp.where((k == 399) & (slope > 0.5), jnp.nan, x), count + 1

    def observe(self, state, slope):
        x, count = state
        return {"gap": x @ x, "x": x, "count": count, "slope": slope}


def climb(**options):
    job = studies.Job(Climb(), runs=1, steps=1, envelopes=ENVELOPES)
    options = OPTIONS | {"warns_of_divergence": False} | options
    return job.run(options.pop("key"), **options)


def assert_is_climb(result):
    slope = np.asarray(result["slope"])[:, 0]
    moves = np.cos(np.outer(np.arange(STEPS), [1, 2]))
    x = 1 + slope[:, None, None] * np.r_[np.zeros((1, 2)), moves.cumsum(axis=0)]
    x[slope > 0.5, 400:] = np.inf
    assert 0 < np.sum(slope > 0.5) < len(slope)
    gaps = (x**2).sum(axis=-1)
    np.testing.assert_allclose(result["x"], x[:, RECORD], atol=1e-10)
    np.testing.assert_allclose(result["gap"], gaps[:, RECORD], atol=1e-10)
    np.testing.assert_array_equal(result["count"], np.broadcast_to(RECORD, result["count"].shape))
    np.testing.assert_array_equal(result.failed, slope > 0.5)
    ratios = gaps[:, 1:] * np.arange(1, STEPS + 1)
    peaks = np.asarray(result.peaks["1/k"])
    assert np.all(peaks[:, 0] == -np.inf)
    np.testing.assert_allclose(peaks[:, 1:], np.maximum.reduceat(ratios, RECORD, axis=1), atol=1e-8)


@pytest.fixture
def exits(monkeypatch):
    """The steps at which runs were observed outside the loop."""
    seen = []
    observe = Stepper.observe

    def counting(stepper, runs):
        seen.append(runs.k)
        return observe(stepper, runs)

    monkeypatch.setattr(Stepper, "observe", counting)
    return seen


def test_every_back_end_records_in_the_loop(backend, exits):
    assert_is_climb(climb(backend=backend, threads=2))
    assert bool(exits) == (backend == "scan" and jax.default_backend() != "cpu")


def test_a_kernel_records_under_jit_and_vmap(exits):
    keys = jnp.stack([jax.random.key(1), KEY])
    results = jax.jit(jax.vmap(lambda key: climb(key=key, backend="fused")))(keys)
    assert_is_climb(jax.tree.map(lambda array: array[1], results))
    assert not exits


def test_a_gpu_records_in_its_kernel_and_may_keep_the_result(driver, exits):
    assert_is_climb(climb(backend="fused"))
    with engine.results_on_devices():
        assert_is_climb(climb(backend="fused"))
    assert not exits


@pytest.mark.parametrize("horizon", [50, 401])
def test_it_is_the_same_simulation_whatever_is_recorded(horizon, tmp_path):
    record = [k for k in RECORD if k <= horizon]
    climb(steps=horizon, record=record, backend="fused").save(tmp_path / "begun.nc")
    begun = mcjax.load(tmp_path / "begun.nc")
    resumed = climb(resume=begun, backend="fused")
    assert_is_climb(resumed)
    assert resumed.settings["fingerprint"] == climb(record=[1]).settings["fingerprint"]


def test_a_short_segment_records_as_its_whole_job_does(exits):
    job = studies.Job(sign_problem(), harmonic(), runs=5, steps=STEPS, record=RECORD)
    traced = job.trace(KEY, studies.Options("fused"))
    begun = traced.simulate(5, steps=4, record=RECORD[:3])
    resumed = traced.simulate(5, resume=begun)
    np.testing.assert_array_equal(resumed["gap"], traced.simulate(5)["gap"])
    assert not exits


def test_other_steps_compile_nothing():
    climb(backend="fused")
    with compilations() as seen:
        result = climb(backend="fused", steps=333, record=range(1, 334))
    assert not seen
    assert result["count"][0].tolist() == list(range(1, 334))


def test_a_table_of_edges_may_be_full():
    steps = _recording._SHORTEST_TABLE
    for last in (steps, steps + 1):
        result = climb(backend="fused", runs=1, steps=last, record=range(1, last + 1))
        assert result["count"][0].tolist() == list(range(1, last + 1))


def test_a_metric_that_does_not_fuse_leaves_the_steps_in_the_kernel(exits):
    problem = sign_problem(metrics={"least": lambda x: jnp.sort(jnp.stack([x, -x]))[0]})
    options = OPTIONS | {"steps": 120, "record": range(121)}
    result = mcjax.simulate(problem, harmonic(), backend="fused", threads=1, **options)
    assert (result.backend, len(exits)) == ("fused", 121)
    np.testing.assert_allclose(result["least"], -np.sqrt(2 * result["gap"]))


def test_an_envelope_that_is_nan_is_refused_with_its_step():
    envelopes = {"own": lambda k: jnp.where(k == 280, jnp.nan, 1.0)}
    with pytest.raises(mcjax.InputError, match="NaN at a step from 280 to 280"):
        climb(envelopes=envelopes, backend="fused")


def test_a_mean_at_every_step_has_its_ring_beside_them():
    options = {"recorders": {"mean": MeanAtEveryStep(37)}, "steps": 300, "record": range(1, 301)}
    result = climb(backend="fused", **options)
    np.testing.assert_allclose(result.moments["mean"].mean, result["gap"].mean(axis=0), rtol=1e-12)


def test_a_derivative_passes_a_call_that_would_record_in_its_kernel():
    def mean_gap(a):
        options = OPTIONS | {"runs": 2000, "steps": 5000, "record": range(1, 121)}
        result = mcjax.simulate(sign_problem(), harmonic(a), **options)
        assert result.backend == "fused"
        return result["gap"].mean()

    difference = (mean_gap(2 + 1e-5) - mean_gap(2 - 1e-5)) / 2e-5
    assert jax.jvp(mean_gap, (2.0,), (1.0,))[1] == pytest.approx(difference, rel=1e-6)


def test_wide_integers_stay_wide_in_float32():
    class Triangle(mcjax.Process):
        def init(self, key):
            return jnp.int32(0)

        def step(self, key, k, count):
            return count + 1

        def observe(self, count):
            return {"gap": (count * (count + 1)).astype(float)}

    record = np.arange(49_800, 50_001)
    with jax.enable_x64(False):
        options = {"key": KEY, "runs": 1, "steps": 50_000, "record": record, "backend": "fused"}
        result = mcjax.simulate(Triangle(), **options)
    np.testing.assert_allclose(result["gap"][0], record * (record + 1), rtol=1e-6)
