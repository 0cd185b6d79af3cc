"""Recorders against the same runs with every step recorded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax import studies
from mcjax.engine import MeanAtEveryStep, Recorder
from mcjax.stats import Moments


class Area(Recorder):
    def init(self):
        return jnp.zeros(())

    def update(self, accumulator, k, values):
        return accumulator + values["gap"]

    def merge(self, earlier, later):
        return earlier + later


RECORDERS = {"area": Area(), "mean": MeanAtEveryStep(7)}


def run(runs=51, steps=40, record=(0, 5, 40), **options):
    job = studies.Job(sign_problem(), harmonic(), runs=1, steps=steps, recorders=RECORDERS)
    return job.run(KEY, runs=runs, record=record, **options)


@pytest.fixture(scope="module")
def gaps():
    with jax.enable_x64(True):
        return run(record=range(1, 41))["gap"]


def assert_has_seen(result, gaps):
    areas = [np.zeros(len(gaps)), gaps[:, :5].sum(axis=1), gaps[:, 5:].sum(axis=1)]
    np.testing.assert_allclose(result.accumulators["area"], np.transpose(areas), rtol=1e-12)
    moments = result.moments["mean"]
    assert moments.runs == len(gaps)
    np.testing.assert_allclose(moments.mean, gaps.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(moments.largest, gaps.max(axis=0), rtol=1e-12)
    for order, scaled in enumerate([moments.second, moments.third, moments.fourth], start=2):
        central = scaled * moments.width**order
        np.testing.assert_allclose(central, stats.moment(gaps, order), rtol=1e-9, atol=1e-15)


def test_recorders_see_every_step_on_every_back_end(gaps, backend):
    assert_has_seen(run(backend=backend), gaps)


def test_recorders_are_stored_resumed_and_joined(gaps, tmp_path):
    run(runs=20, steps=17, record=[0, 5]).save(tmp_path / "begun.nc")
    resumed = run(runs=20, resume=mcjax.load(tmp_path / "begun.nc"))
    assert_has_seen(mcjax.join([run(runs=range(20, 51)), resumed]), gaps)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_moments_merge_at_any_scale(scale):
    samples = np.random.default_rng(0).exponential(size=(30, 2))
    merged = Moments.of(scale * samples[:1]).merge(Moments.of(scale * samples[1:]))
    np.testing.assert_allclose(merged.fourth, stats.moment(samples, 4) / np.ptp(samples, 0) ** 4)


def restarted(every_step=True, **bounds):
    """x is the mean of the signs since the last restart, so E[gap] is 1 / (2 * their number)."""
    method = mcjax.sgd(lambda k: 1 / (jnp.where(k < 820, k, k - 820) + 1))
    options = {"key": KEY, "runs": 2000, "steps": 1000, "every_step": every_step}
    return studies.convergence(sign_problem(flip=0.5), method, mean_bounds=bounds, **options)


def exact_mean(k):
    return 0.5 / jnp.where(k <= 820, k, k - 820)


def test_a_bound_on_a_sampled_mean_is_judged_between_the_recorded_steps():
    def dipping(k):
        return jnp.where(k == 777, 0.7, 1.3) * exact_mean(k)

    report = restarted(spike=lambda k: 5 / k, dip=dipping, tight=lambda k: 1.3 * exact_mean(k))
    assert [report[name].verdict for name in ("spike", "dip", "tight")] == [
        *("violated", "violated", "holds")
    ]
    assert report["spike"].value == pytest.approx(0.5)
    assert "at step 777" in report["dip"].detail
    assert report["dip"].low < exact_mean(777) < report["dip"].high


def test_without_every_step_a_bound_on_the_mean_never_holds():
    report = restarted(every_step=False, spike=lambda k: 5 / k, low=lambda k: 0.1 / k)
    assert [report["spike"].verdict, report["low"].verdict] == ["inconclusive", "violated"]
    assert "every_step=True" in report["spike"].detail


def test_a_gap_that_is_negative_between_the_recorded_steps_is_noticed():
    class Dipping(mcjax.Process):
        def init(self, key):
            return 1.0

        def step(self, key, k, gap):
            return jnp.where(k == 76, -1.0, 1.0)

        def observe(self, gap):
            return {"gap": gap}

    bounds = {"mine": lambda k: 2.0}
    report = studies.convergence(Dipping(), key=KEY, runs=10, steps=100, mean_bounds=bounds)
    assert report["mine"].verdict == "not applicable"
