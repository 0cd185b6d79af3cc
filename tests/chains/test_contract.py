"""What every chain promises."""

import functools
import inspect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats
from support import KEY, law_agrees, paths

import mcjax
from mcjax import chains

DIRECTED = np.array([[0.9, 0.1, 0], [0, 0.5, 0.5], [0.2, 0, 0.8]])
DIRECTED_LAW = np.array([10, 2, 5]) / 17
LAW = np.array([0.5, 0.0, 0.2, 0.3])
TARGET = np.array([0.1, 0.2, 0.3, 0.4])
PAW = np.array([[0, 1, 1, 1], [1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]])
DEGREES = PAW.sum(axis=1)
STEPS = 12


class Case(NamedTuple):
    """A call of a constructor, and the stationary distribution of `category` if it starts from that."""

    constructor: str
    arguments: tuple
    stationary: object = None


def batch_sizes(n, rate):
    return stats.binom(n, rate).pmf(np.arange(n + 1))


CASES = {
    "dense": Case("finite", (DIRECTED,), DIRECTED_LAW),
    "sparse": Case("finite", (sparse.coo_array(DIRECTED),), DIRECTED_LAW),
    "uniform": Case("iid", (5,), np.full(5, 0.2)),
    "iid": Case("iid", (LAW,), LAW),
    "sticky": Case("sticky", (LAW, 0.7), LAW),
    "cycle": Case("lazy_cycle", (5,), np.full(5, 0.2)),
    "replay": Case("replay", (5,), np.full(5, 0.2)),
    "simple walk": Case("simple_walk", (PAW,), DEGREES / 8),
    "lazy walk": Case("lazy_walk", (PAW,), DEGREES / 8),
    "metropolis": Case("metropolis_walk", (PAW, TARGET), TARGET),
    "pairs": Case(
        "transitions", (chains.finite(DIRECTED),), (DIRECTED_LAW[:, None] * DIRECTED).ravel()
    ),
    "repellent": Case("self_repellent", (chains.metropolis_walk(PAW, TARGET), 2.0)),
    "min-sep": Case("min_sep", (35, 4, 0.2), batch_sizes(35, 0.125)),
    "cyclic poisson": Case("cyclic_poisson", (35, 3, 0.4)),
    "balls in bins": Case("balls_in_bins", (35, 3), batch_sizes(35, 1 / 3)),
    "reshuffling": Case("reshuffling", (37, 10)),
}
STATIONARY = [name for name, case in CASES.items() if case.stationary is not None]


def make(name):
    case = CASES[name]
    return getattr(chains, case.constructor)(*case.arguments)


def category(chain, z):
    """The state itself, the number of a pair, or the size of a batch."""
    if isinstance(chain, chains.Subsampler):
        return chain.members(z).sum(dtype=jnp.int32)
    if isinstance(z, tuple):
        return len(DIRECTED) * z[0] + z[1]
    return z


def whole_state(chain, z):
    return jnp.concatenate([leaf.ravel().astype(jnp.uint32) for leaf in jax.tree.leaves(z)])


class SideBySide(mcjax.Process):
    """The chains of some cases, each on the run's own keys, so that they share one compilation."""

    chains: dict
    view: object

    def init(self, key):
        return {name: chain.init(key) for name, chain in self.chains.items()}

    def step(self, key, k, states):
        return {name: chain.step(key, states[name]) for name, chain in self.chains.items()}

    def observe(self, states):
        return {name: self.view(chain, states[name]) for name, chain in self.chains.items()}


def side_by_side(names, view, **options):
    process = SideBySide({name: make(name) for name in names}, view)
    return mcjax.simulate(process, key=KEY, steps=STEPS, record=range(STEPS + 1), **options)


@functools.cache
def all_paths(backend, is_float64):
    with jax.enable_x64(is_float64):
        return side_by_side(CASES, whole_state, runs=16, backend=backend)


def test_every_constructor_has_a_case():
    constructors = {name for name in chains.__all__ if inspect.isfunction(getattr(chains, name))}
    assert {case.constructor for case in CASES.values()} == constructors - {"finite_family"}


@pytest.mark.parametrize("name", CASES)
def test_a_step_keeps_structure_shapes_and_types(name, precision):
    chain = make(name)
    assert isinstance(chain, mcjax.Chain)
    first = jax.eval_shape(lambda key: chain.init(key), KEY)
    second = jax.eval_shape(lambda key, z: chain.step(key, z), KEY, first)
    assert second == first


@pytest.mark.parametrize("name", CASES)
def test_init_and_step_depend_on_their_arguments_alone(name):
    def trace(chain):
        return jax.make_jaxpr(lambda key: chain.step(key, chain.init(key)))(KEY)

    chain = make(name)
    first = trace(chain)
    assert not first.effects
    for again in (trace(chain), trace(make(name))):
        assert str(again) == str(first)
        np.testing.assert_equal(jax.device_get(again.consts), jax.device_get(first.consts))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("backend", "is_float64"),
    [
        ("scan", False),
        pytest.param("scan", True, marks=pytest.mark.slow),
        pytest.param("fused", False, marks=pytest.mark.slow),
    ],
)
def test_back_ends_and_precisions_take_the_same_path(name, backend, is_float64):
    expected = all_paths("fused", True)[name]
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_array_equal(all_paths(backend, is_float64)[name], expected)


@functools.cache
def all_categories():
    return side_by_side(STATIONARY, category, runs=20_000, backend="fused")


@pytest.mark.parametrize("name", STATIONARY)
def test_a_stationary_start_stays_stationary(name):
    seen = all_categories()[name]
    assert law_agrees(seen[:, 0], CASES[name].stationary)
    assert law_agrees(seen[:, 1], CASES[name].stationary)
    assert law_agrees(seen[:, -1], CASES[name].stationary)


def test_another_start_does_not_pass_for_stationary():
    seen = paths(chains.finite(DIRECTED, start=[0.55, 0.15, 0.3]), 20_000, STEPS, backend="fused")
    assert not law_agrees(seen[:, 0], DIRECTED_LAW)
