"""Starting and advancing runs."""

import jax
import numpy as np
from support import KEY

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
