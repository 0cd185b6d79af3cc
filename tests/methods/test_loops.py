"""Each of the field's methods equals a plain NumPy loop on the same path and noise."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from side_by_side import SideBySide
from support import KEY

import mcjax
from mcjax import methods, projections

CHAIN = mcjax.chains.finite([[0.5, 0.5, 0], [0.2, 0.2, 0.6], [0.3, 0, 0.7]])
MATRICES = np.eye(3) + 0.3 * np.random.default_rng(0).normal(size=(3, 3, 3))
OFFSETS = np.array([[1.0, -2.0, 1.5], [2.0, -1.0, 1.0], [1.0, -1.5, 2.0]])
RUNS = 2


def as_pair(vector):
    return vector[0], {"w": vector[1:]}


def as_vector(pair):
    return jnp.concatenate([pair[0][None], pair[1]["w"]])


def noise(key):
    return 0.3 * jax.random.normal(key, (3,))


def field(pair, z, key, origin=0.0):
    x = as_vector(pair) - origin
    return as_pair(
        jnp.asarray(MATRICES, float)[z] @ x - jnp.asarray(OFFSETS, float)[z] + noise(key)
    )


def problem():
    return mcjax.Problem(CHAIN, x0=as_pair(np.zeros(3)), grad=field, metrics={"x": as_vector})


def game(origin):
    """The same field, moved to another origin, with the second part as the maximising player."""

    def gradients(x, y, z, key):
        in_x, against_y = field((x, y), z, key, origin)
        return in_x, jax.tree.map(jnp.negative, against_y)

    x0, y0 = as_pair(np.full(3, origin))
    metrics = {"x": lambda x, y: as_vector((x, y)) - origin}
    return mcjax.SaddleProblem(CHAIN, x0=x0, y0=y0, grad=gradients, metrics=metrics)


class Path(NamedTuple):
    """What the steps of one run meet."""

    z: np.ndarray
    noise: np.ndarray
    bits: np.ndarray  # the low bits of a draw with the method's key

    def field(self, k, x, sample=None):
        z = self.z[k if sample is None else sample]
        return MATRICES[z] @ x - OFFSETS[z] + self.noise[k]

    @property
    def steps(self):
        return range(len(self.z))


class Witness(mcjax.Method):
    def init(self, x0, oracle):
        return jnp.zeros(5)

    def step(self, key, k, state, oracle):
        bits = jax.random.bits(key, dtype=jnp.uint32) % 2**16
        drawn = jnp.stack([oracle.z.astype(float), bits.astype(float)])
        return jnp.concatenate([drawn, oracle.field(jnp.zeros(3))])

    def output(self, state):
        return state


@functools.cache
def paths(steps, has_x64):
    options = {"x0": np.zeros(3), "grad": lambda x, z, key: noise(key)}
    only_noise = mcjax.Problem(CHAIN, **options, metrics={"x": lambda x: x})
    with jax.enable_x64(has_x64):
        seen = outputs(only_noise, Witness(), range(1, steps + 1), "scan").astype(np.float64)
    return [Path(run[:, 0].astype(int), run[:, 2:], run[:, 1].astype(int)) for run in seen]


def outputs(problem, method, record, backend):
    options = {"key": KEY, "runs": RUNS, "steps": record[-1], "record": record}
    return mcjax.simulate(problem, method, backend=backend, **options)["x"]


def shortened(x, radius):
    norm = np.linalg.norm(x)
    return x if norm <= radius else radius * x / norm


# Each loop yields the output after every sample.


def sag(path, size, radius):
    x = np.zeros(3)
    table = np.zeros((3, 3))
    for k in path.steps:
        table[path.z[k]] = path.field(k, x)
        x = x - size(k) * CHAIN.analysis.stationary @ table
        yield x


def extragradient(path, size, radius):
    x = np.zeros(3)
    for k in path.steps:
        ahead = shortened(x - size(k) * path.field(k, x), radius)
        x = shortened(x - size(k) * path.field(k, ahead), radius)
        yield x


def richardson_romberg(path, size, radius):
    fine = coarse = np.zeros(3)
    for k in path.steps:
        fine = fine - size(k) * path.field(k, fine)
        coarse = coarse - 2 * size(k) * path.field(k, coarse)
        yield 2 * fine - coarse


def two_timescales(path, size, radius):
    x = np.zeros(3)
    for k in path.steps:
        sizes = np.array([size(k), size(0), size(0)])
        x = shortened(x - sizes * path.field(k, x), radius)
        yield x


def blocks(path, size, radius, clip=np.inf):
    x = np.zeros(3)
    for k in path.steps:
        if k % 3 == 2:
            mean = np.mean([path.field(j, x) for j in (k - 2, k - 1, k)], axis=0)
            x = x - size(k // 3) * shortened(mean, clip)
        yield x


def skipping(path, size, radius):
    x = np.zeros(3)
    for k in path.steps:
        if k % 3 == 2:
            x = x - size(k // 3) * path.field(k, x)
        yield x


def mag(path, size, radius, longest=8):
    x = np.zeros(3)
    fields = []
    squares = 0.0
    for k in path.steps:
        if not fields:
            tosses = f"{path.bits[k]:016b}"[::-1] + "1"
            length = 2 ** (tosses.index("1") + 1)
        fields.append(path.field(k, x))
        if length > longest or len(fields) == length:
            estimate = fields[0]
            if length <= longest:
                difference = np.mean(fields, axis=0) - np.mean(fields[: length // 2], axis=0)
                estimate = estimate + length * difference
            squares += estimate @ estimate
            x = shortened(x - 20 * size(0) * estimate / np.sqrt(squares), radius)
            fields = []
        yield x


def reverse_replay(path, size, radius, buffer, skip):
    x = np.zeros(3)
    filling = []
    full = []
    moves = 0
    for k in path.steps:
        if k % (skip + buffer) >= skip:
            if full:
                x = x - size(moves) * path.field(k, x, sample=full.pop())
                moves += 1
            filling.append(k)
        if len(filling) == buffer:
            full, filling = filling, []
        yield x


def catalogue(size, project=None):
    """Each method with its loop. A buffer of 32 or more is a table in the fused kernel."""
    return {
        "sag": (methods.sag(size), sag),
        "extragradient": (methods.extragradient(size, project=project), extragradient),
        "richardson_romberg": (methods.richardson_romberg(size), richardson_romberg),
        "two_timescales": (methods.two_timescales(size, size(0), project=project), two_timescales),
        "blocks": (methods.blocks(size, 3), blocks),
        "clipped": (methods.blocks(size, 3, clip=1.5), functools.partial(blocks, clip=1.5)),
        "skipping": (methods.skipping(size, 3), skipping),
        "mag": (methods.mag(20 * size(0), longest=8, project=project), mag),
        "reverse_replay": (
            methods.reverse_replay(size, buffer=33, skip=2),
            functools.partial(reverse_replay, buffer=33, skip=2),
        ),
        "short replay": (
            methods.reverse_replay(size, buffer=4),
            functools.partial(reverse_replay, buffer=4, skip=0),
        ),
    }


SIZE = mcjax.schedules.harmonic(2, 20)
NAMES = list(catalogue(SIZE))


@pytest.fixture(scope="module")
def results():
    return {}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "backend", ["fused", pytest.param("cuda", marks=pytest.mark.slow)], indirect=True
)
def test_a_method_equals_its_loop_at_every_step(name, backend, results, request):
    cases = catalogue(SIZE, projections.ball(1.5))
    target = request.node.callspec.params["backend"]
    if target not in results:
        together = SideBySide({name: method for name, (method, _) in cases.items()})
        options = {"runs": RUNS, "steps": 150, "record": range(1, 151), "backend": backend}
        results[target] = mcjax.simulate(problem(), together, key=KEY, **options)
    _, loop = cases[name]
    expected = [list(loop(path, SIZE, radius=1.5)) for path in paths(150, has_x64=True)]
    np.testing.assert_allclose(results[target][f"{name}_x"], expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("backend", ["scan", "fused"])
def test_on_a_game_in_float32_steps_below_the_last_place_add_up(name, backend):
    size = mcjax.schedules.harmonic(0.5, 1e4)
    method, loop = catalogue(size)[name]
    expected = [list(loop(path, size, radius=np.inf))[-1] for path in paths(4000, has_x64=False)]
    with jax.enable_x64(False):
        ours = outputs(game(origin=5000.0), method, [4000], backend)
    last_place = np.spacing(np.float32(5000))
    assert np.abs(expected).min() > 10 * last_place
    np.testing.assert_allclose(ours[:, 0], expected, rtol=0, atol=2 * last_place)


@pytest.mark.parametrize("name", NAMES)
def test_a_method_fuses_for_a_gpu_in_float32(name):
    method, _ = catalogue(SIZE, projections.ball(1.5))[name]
    with jax.enable_x64(False):
        plan = mcjax.explain(game(origin=0.0), method, target="cuda")
    assert plan.reason == "the step fuses"


def test_only_methods_with_one_step_size_for_each_sample_state_it():
    made = {name: method for name, (method, _) in catalogue(SIZE).items()}
    stating = {name for name, method in made.items() if method.step_size_schedule() is not None}
    assert stating == {"sag", "extragradient"}
    assert all(made[name].step_size_schedule() == SIZE for name in stating)
    assert all(method.expected_rate() is None for method in made.values())
