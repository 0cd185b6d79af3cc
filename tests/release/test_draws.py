"""A key gives the draws and the results that it gave in the release."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import optax
import pytest

import mcjax
from mcjax import chains, problems, projections, schedules, studies

MATRIX = np.array([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.4, 0.0, 0.6]])
# Stationary laws, as the release rounded them for these values. With AVX-512 it rounds them
# otherwise, and their alias tables, which are full of ties, then give other starts.
ABOVE_3 = np.nextafter(3, 4)
SIMPLE_WALKS_LAW = np.array([ABOVE_3, ABOVE_3, ABOVE_3, 4, 2, 1]) / 16
LAZY_WALKS_LAW = np.array([ABOVE_3, 3, 3, 4, 2, 1]) / 16
SHIFTS = [[1.0, -0.5], [-2.0, 0.25], [0.5, 1.5]]
FEATURES = np.array([[i % 5 - 2, (i * i) % 7 - 3] for i in range(12)]) / 2
TARGETS = np.array([1.0, -1, 1, 1, -1, -1, 1, -1, 1, 1, 1, -1])


def simulate(problem, method=None, **options):
    defaults = {"runs": 3, "steps": 20, "record": [0, 1, 7, 20]}
    return mcjax.simulate(problem, method, key=jax.random.key(2024), **defaults | options)


def recorded(result):
    return {name: result[name] for name in result.names}


def last(result):
    final = result.final
    return {"final.x": final.x, "final.average": final.average, "final.z": final.z}


class SideBySide(mcjax.Process):
    """Several chains at the cost of one compilation."""

    chains: dict

    def init(self, key):
        return {name: chain.init(key) for name, chain in self.chains.items()}

    def step(self, key, k, state):
        return {name: chain.step(key, state[name]) for name, chain in self.chains.items()}

    def observe(self, state):
        return {
            name: chain.members(state[name]).astype(jnp.int32)
            if isinstance(chain, chains.Subsampler)
            else jnp.asarray(state[name])
            for name, chain in self.chains.items()
        }


def test_finite_chains(backend, precision, assert_released):
    graph = nx.lollipop_graph(4, 2)
    process = SideBySide(
        {
            "matrix": chains.finite(MATRIX),
            "matrix from 2": chains.finite(MATRIX, start=2),
            "two states": chains.finite([[0.75, 0.25], [0.5, 0.5]]),
            "iid uniform": chains.iid(1000),
            "iid": chains.iid([0.1, 0.2, 0.3, 0.4]),
            "sticky uniform": chains.sticky(7, 0.6),
            "sticky": chains.sticky([0.1, 0.2, 0.3, 0.4], 0.3),
            "lazy cycle": chains.lazy_cycle(5),
            "transitions": chains.transitions(chains.finite(MATRIX)),
            "simple walk": chains.simple_walk(graph, start=SIMPLE_WALKS_LAW),
            "lazy walk": chains.lazy_walk(graph, start=LAZY_WALKS_LAW),
            "metropolis walk": chains.metropolis_walk(graph),
        }
    )
    result = simulate(process, record=range(21), backend=backend)
    assert_released("finite chains", recorded(result), precision)


@pytest.mark.parametrize("walk", [chains.simple_walk, chains.lazy_walk])
def test_a_walk_starts_from_its_stationary_law_as_if_that_were_given(walk):
    graph = nx.lollipop_graph(4, 2)
    law = walk(graph).analysis.stationary
    np.testing.assert_array_max_ulp(law, LAZY_WALKS_LAW, 1)
    keys = jax.random.split(jax.random.key(0), 100)
    by_default, given = (
        jax.vmap(chain.init)(keys) for chain in (walk(graph), walk(graph, start=law))
    )
    np.testing.assert_array_equal(by_default, given)


def test_subsamplers(backend, precision, assert_released):
    process = SideBySide(
        {
            "balls in bins": chains.balls_in_bins(7, 3),
            "cyclic poisson": chains.cyclic_poisson(7, 3, 0.6),
            "min sep": chains.min_sep(7, 3, 0.4),
            "min sep, cold": chains.min_sep(7, 3, 0.4, warm=False),
        }
    )
    result = simulate(process, steps=8, record=range(9), backend=backend)
    assert_released("subsamplers", recorded(result), precision)


def test_reshuffling(backend, assert_released):
    process = SideBySide({"reshuffling": chains.reshuffling(7, 3)})
    result = simulate(process, steps=8, record=range(9), backend=backend)
    assert_released("reshuffling", recorded(result))


def test_noise_start_data_and_envelopes_on_a_range_of_runs(backend, precision, assert_released):
    def grad(x, z, key, centre):
        return x - centre - jnp.asarray(SHIFTS)[z] + jax.random.normal(key, (2,)) / 2

    problem = mcjax.Problem(
        chains.finite(MATRIX),
        x0=lambda key: jax.random.normal(key, (2,)),
        data=lambda key: jax.random.uniform(key, (2,)),
        grad=grad,
        gap=lambda x, centre: jnp.sum((x - centre) ** 2) / 2,
        metrics={"x": lambda x, centre: x, "centre": lambda x, centre: centre},
    )
    result = simulate(
        problem,
        mcjax.sgd(schedules.harmonic(2, 5)),
        runs=range(3_000_000_000, 3_000_000_003),
        envelopes={"flat": lambda k: 2.0, "falling": lambda k: 1 / (k + 5)},
        backend=backend,
    )
    sups = {
        "sup flat": result.sup("flat"),
        "sup falling": result.sup("falling"),
        "sup falling, 1 to 7": result.sup("falling", after=1, until=7),
    }
    assert_released(f"noise, {precision}", recorded(result) | last(result) | sups, precision)


class Walk(mcjax.Process):
    def data(self, key):
        return jax.random.uniform(key)

    def init(self, key, drift):
        return {"position": jax.random.normal(key), "bits": jax.random.bits(key, (), jnp.uint32)}

    def step(self, key, k, state, drift):
        first, second = jax.random.split(key)
        move = drift / (k.astype(float) + 1) + jax.random.normal(first)
        return {
            "position": state["position"] + move,
            "bits": jax.random.bits(second, (), jnp.uint32),
        }

    def observe(self, state, drift):
        return {"gap": state["position"] ** 2, "bits": state["bits"]}


def test_a_process(backend, precision, assert_released):
    result = simulate(Walk(), backend=backend)
    assert_released(f"process, {precision}", recorded(result) | result.final, precision)


METHODS = {
    "adam, ball, step": lambda: mcjax.sgd(
        schedules.power(0.8, 2, 0.6),
        transform=optax.scale_by_adam(),
        project=projections.ball(0.75),
        average="step",
    ),
    "momentum, box, uniform": lambda: mcjax.sgd(
        optax.sgd(0.2, momentum=0.5), project=projections.box(-0.5, 0.6), average="uniform"
    ),
}


@pytest.mark.parametrize("method", METHODS)
def test_sgd(method, backend, assert_released):
    problem = mcjax.Problem(
        chains.sticky(3, 0.5),
        x0=np.array([0.5, -0.25]),
        loss=lambda x, z: jnp.sum((x - jnp.asarray(SHIFTS)[z]) ** 2) / 2,
        gap=lambda x: jnp.sum(x**2) / 2,
    )
    result = simulate(problem, METHODS[method](), backend=backend)
    assert_released(f"sgd, {method}", recorded(result) | last(result))


def test_sgda(backend, precision, assert_released):
    def loss(x, y, z):
        shift = jnp.asarray(SHIFTS)[z]
        return x * y + shift[0] * x - shift[1] * y + (x**2 - y**2) / 4

    problem = mcjax.SaddleProblem(
        chains.lazy_cycle(3), x0=1.0, y0=-0.5, loss=loss, gap=lambda x, y: x**2 + 2 * y**2
    )
    method = mcjax.sgda(
        schedules.harmonic(2, 4), project=(None, projections.box(-0.6, 0.3)), average="step"
    )
    result = simulate(problem, method, backend=backend)
    assert_released(f"sgda, {precision}", recorded(result) | last(result), precision)


READY = {
    "token regression": lambda: problems.token_regression(FEATURES, TARGETS, nx.path_graph(4)),
    "with noise": lambda: problems.with_noise(
        problems.quadratic(chains.finite(MATRIX), [1, 2, 3], [1, -1, 0.5], x0=1), B=0.5, C=1
    ),
}


@pytest.mark.parametrize("name", READY)
def test_a_ready_problem_with_its_default_method(name, backend, assert_released):
    result = simulate(READY[name](), backend=backend)
    assert_released(name, recorded(result) | last(result))


def test_pathwise(backend, assert_released):
    problem = problems.quadratic(chains.finite(MATRIX), [1, 2, 3], [1, -1, 0.5], x0=1)
    method = mcjax.sgd(schedules.harmonic(2, 50))
    report = studies.pathwise(
        problem, method, runs=3, steps=5, key=jax.random.key(4), backend=backend
    )
    paths = report.results["paths"]
    parts = {name: paths[name] for name in ("martingale", "poisson_martingale", "remainder")}
    assert_released("pathwise", parts)
