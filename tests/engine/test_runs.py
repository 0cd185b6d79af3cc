"""Starting, advancing and copying runs."""

import jax
import numpy as np
import pytest
from support import KEY, means_agree

import mcjax
from mcjax.engine import Simulation


class Drifting(mcjax.Process):
    """A walk with a drift that each run draws once."""

    def data(self, key):
        return jax.random.normal(key)

    def init(self, key, drift):
        return 0.0

    def step(self, key, k, x, drift):
        return x + 2 * drift + jax.random.normal(key)

    def observe(self, x, drift):
        return {"gap": x, "drift": drift}


def stepper(backend, runs):
    simulation = Simulation(Drifting(), None, KEY, {"one": lambda k: 1})
    choice = simulation.choose(backend, runs, steps=1, threads=1)
    return simulation.stepper(choice.executable)


def test_start_and_advance_are_simulate(backend):
    steps = stepper(backend, 8)
    runs = steps.advance(steps.advance(steps.start(np.arange(3, 11, dtype=np.uint32)), 2), 5)
    options = {"runs": range(3, 11), "steps": 5, "envelopes": {"one": lambda k: 1}}
    result = mcjax.simulate(Drifting(), key=KEY, **options)
    assert runs.k == 5
    np.testing.assert_allclose(steps.observe(runs).values["gap"], result["gap"][:, -1], rtol=1e-12)
    np.testing.assert_allclose(runs.carry.accumulators["peak_one"], result.sup("one"), rtol=1e-12)


def test_copies_keep_their_data_and_go_on_with_streams_of_their_own(backend):
    count = 4000
    steps = stepper(backend, count)
    runs = steps.advance(steps.start(np.arange(count, dtype=np.uint32)), 3)
    parent = jax.tree.map(lambda array: float(array[7]), steps.observe(runs))
    copies = runs.take(np.full(count, 7))
    assert np.all(copies.carry.accumulators["peak_one"] == parent.accumulators["peak_one"])

    later = steps.observe(steps.advance(copies, 7)).values
    assert np.all(later["drift"] == parent.values["drift"])
    noise = later["gap"] - parent.values["gap"] - 4 * 2 * parent.values["drift"]
    assert means_agree(np.c_[noise, noise**2], [0, 4])
    assert not means_agree(np.full(count, noise[0] ** 2), 4)  # as copies on one stream would give

    elsewhere = runs.take(np.full(count, 7), streams=np.arange(count, 2 * count))
    assert not np.isin(steps.observe(steps.advance(elsewhere, 7)).values["gap"], later["gap"]).any()
    with pytest.raises(ValueError, match="streams of their own"):
        runs.take(np.zeros(count + 1, int))
