import functools

import jax
import jax.numpy as jnp
import networkx
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import KEY, harmonic, means_agree, paths

import mcjax
from mcjax import chains, problems

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(12, 3))
TARGETS = RNG.normal(size=12)
RING = networkx.cycle_graph(5)
STICKY = chains.sticky([0.9, 0.1], 0.7)
SAMPLER = chains.min_sep(12, 3, 0.2)
SHEAR = np.array([[0.5, 2.0], [0.0, -0.3]])


def indefinite():
    return problems.quadratic(STICKY, [1.2, -0.8], [1 / 3, -3], x0=1)


READY = {
    "token": lambda: problems.token_regression(FEATURES, TARGETS, RING),
    "token, rank deficient": lambda: problems.token_regression(FEATURES.T, TARGETS[:3]),
    "token, minibatch": lambda: problems.token_regression(FEATURES, TARGETS, RING, batch=1),
    "indefinite": indefinite,
    "noisy": lambda: problems.with_noise(indefinite(), A=1, B=2, C=3),
    "no chain": lambda: problems.with_noise(problems.nonconvex_pl(), A=0.5, C=1),
    "nonconvex": lambda: problems.nonconvex_pl(STICKY, [-1, 9]),
    "min-sep": lambda: problems.supervised(FEATURES, TARGETS, SAMPLER),
    "network": lambda: problems.wide_network(FEATURES, TARGETS, SAMPLER, width=16),
    "system": lambda: problems.system_identification(SHEAR, noise="sign", z0=[1, -2]),
}


def early_states(chain, runs, rng):
    """Each run's state at a random step from 0 to 8."""

    def state(key, steps):
        def step(k, z):
            return chain.step(jax.random.fold_in(key, k), z)

        return jax.lax.fori_loop(0, steps, step, chain.init(jax.random.fold_in(key, 8)))

    return jax.vmap(state)(jax.random.split(jax.random.key(1), runs), rng.integers(9, size=runs))


@pytest.fixture(params=["fused", pytest.param("scan", marks=pytest.mark.slow)])
def backend(request):
    return request.param


@pytest.mark.parametrize("name", READY)
def test_the_constants_hold_at_random_points(name):
    problem = READY[name]()
    c = problem.constants
    x0, unflatten = ravel_pytree(problem.x0)
    assert c.unknown == (("mu",) if name == "network" else ())

    def flat(function):
        return lambda x, *rest: ravel_pytree(function(unflatten(x), *rest))[0]

    slope = flat(jax.grad(problem.gap))
    field = flat(problem.facts.field)
    norm = jnp.linalg.norm

    def point(x, y, z, key):
        gap = problem.gap(unflatten(x))
        sample = flat(problem.grad)(x, z, key)
        ceiling = c.A * norm(slope(x)) ** 2 + c.B * gap + c.C
        return [
            2 * (c.mu or 0) * gap / norm(slope(x)) ** 2,
            norm(slope(x) - slope(y)) / (c.L * norm(x - y)),
            norm(field(x, z) - field(y, z)) / (c.Lg * norm(x - y)),
            jnp.maximum(norm(sample), norm(field(x, z))) ** 2 / ceiling,
        ]

    rng = np.random.default_rng(1)
    x, y = 10 ** rng.uniform(-2, 1.5, (4000, 1)) * rng.normal(size=(2, 4000, len(x0)))

    @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    def all_points(x, y):
        z = early_states(problem.chain, 4000, rng)
        return jax.vmap(point)(x, y, z, jax.random.split(KEY, 4000))

    ratios = np.max(all_points(x, y), axis=1)
    assert ratios.max() <= 1 + 1e-9
    assert ratios.max() > 0.1  # the constants are not so generous that nothing could fail


@pytest.mark.parametrize(
    "name",
    ["min-sep", pytest.param("network", marks=pytest.mark.slow), "token, minibatch", "no chain"],
)
def test_the_stationary_mean_gradient_is_that_of_the_gap(name):
    problem = READY[name]()
    x = jnp.asarray(problem.x0) + 0.3

    def sample(keys):
        return problem.grad(x, problem.chain.init(keys[0]), keys[1]).ravel()

    gradients = jax.jit(jax.vmap(sample))(jax.random.split(KEY, (40_000, 2)))
    assert means_agree(gradients, jax.grad(problem.gap)(x).ravel())
    assert not means_agree(gradients, 1.2 * jax.grad(problem.gap)(x).ravel())


@pytest.mark.parametrize("name", READY)
def test_a_gradient_has_the_type_of_the_iterate(name, precision):
    problem = READY[name]()

    def iterate_and_gradient(key):
        x = problem.first_iterate(key)
        return x, problem.grad(x, problem.chain.init(key), key), problem.gap(x)

    x, gradient, gap = jax.eval_shape(iterate_and_gradient, KEY)
    assert gradient.shape == x.shape
    assert gradient.dtype == gap.dtype == precision


def test_the_nonconvex_functions_mu_holds_everywhere():
    x = np.linspace(1e-6, 10, 10**6)  # beyond 10, (2x - 3)^2 / (2x^2 + 6) exceeds 1
    ratio = (2 * x + 3 * np.sin(2 * x)) ** 2 / (2 * x**2 + 6 * np.sin(x) ** 2)
    assert 1 < ratio.min() / problems.nonconvex_pl().constants.mu < 1.01


@pytest.mark.parametrize("noise", ["uniform", "sign", "gaussian"])
def test_system_identification_follows_equation_18(noise, backend):
    problem = problems.system_identification(SHEAR, noise=noise, noise_scale=0.5, z0=[1, -2])
    result = mcjax.simulate(
        problem, harmonic(40, 800), key=KEY, runs=20_000, steps=30, backend=backend
    )
    pairs = paths(problem.chain, 20_000, 29, view=jnp.stack, backend=backend)
    estimate = np.zeros((2, 2))
    for k, (z, following) in enumerate(pairs[0]):
        estimate -= 40 / (k + 800) * np.outer(estimate @ z - following, z)
    np.testing.assert_allclose(result.final.x[0], estimate, rtol=1e-12)
    assert pairs[0, 0, 0].tolist() == [1, -2]
    assert means_agree(
        np.sum((pairs[:, -1, 1] @ (estimate - SHEAR).T) ** 2, 1) / 2, result["gap"][0, -1]
    )


@pytest.mark.parametrize(
    ("sampler", "clip"),
    [(chains.min_sep(12, 4, 0.05), None), (SAMPLER, 0.5), (chains.balls_in_bins(12, 3), None)],
)
def test_supervised_learning_follows_a_numpy_loop(sampler, clip, backend):
    problem = problems.supervised(FEATURES, TARGETS, sampler, clip=clip)
    result = mcjax.simulate(problem, mcjax.sgd(0.1), key=KEY, runs=1, steps=40, backend=backend)
    x = np.zeros(3)
    for batch in paths(sampler, 1, 39, view=sampler.members, backend=backend)[0]:
        gradients = (FEATURES @ x - TARGETS)[batch, None] * FEATURES[batch]
        gradients /= np.maximum(
            1, np.linalg.norm(gradients, axis=1, keepdims=True) / (clip or np.inf)
        )
        x -= 0.1 * gradients.sum(axis=0) / (max(batch.sum(), 1) if hasattr(sampler, "rho") else 4)
    np.testing.assert_allclose(result.final.x[0], x, rtol=1e-12)


def test_added_noise_has_the_stated_size():
    problem = problems.supervised(
        FEATURES, FEATURES[:, 0], chains.reshuffling(12, 4), x0=[1, 0, 0], noise_scale=2
    )
    x = mcjax.simulate(problem, mcjax.sgd(0.1), key=KEY, runs=20_000, steps=1).final.x
    assert means_agree((x - [1, 0, 0]) ** 2, (0.1 * 2 / 4) ** 2)


@pytest.mark.parametrize("gaussian", [False, True])
def test_martingale_noise_matches_its_exact_mean(gaussian, backend):
    plain = problems.quadratic(STICKY, [np.diag([1, 2]), np.eye(2)], [[1, 0], [0, 1]], x0=1)
    problem = problems.with_noise(plain, A=1, B=2, C=3, gaussian=gaussian)
    steps = [1, 10, 50]
    options = {"key": KEY, "runs": 20_000, "steps": 50, "record": steps, "backend": backend}
    gaps = mcjax.simulate(problem, harmonic(), **options)["gap"]
    assert means_agree(gaps, problem.exact_mean(harmonic(), steps=steps))
    assert not means_agree(gaps, plain.exact_mean(harmonic(), steps=steps))


@pytest.mark.slow
def test_the_wide_network_interpolates():
    problem = problems.wide_network(FEATURES[:4], TARGETS[:4], chains.min_sep(4, 2, 0.5), width=32)
    gaps = mcjax.simulate(problem, mcjax.sgd(0.3), key=KEY, runs=4, steps=10_000)["gap"]
    assert gaps[:, -1].max() < 1e-8 * gaps[:, 0].min()


def test_large_offsets_hide_no_negative_curvature():
    with pytest.raises(mcjax.InputError, match="eigenvalue -0.001"):
        problems.quadratic(None, [np.diag([1, -1e-3])], [[1e8, 0]])


def test_a_nearly_flat_direction_has_no_limit_law():
    problem = problems.token_regression(FEATURES * [1, 1, 1e-8], FEATURES[:, 0] ** 2)
    with pytest.raises(mcjax.InputError, match="a\\*mu > 1/2"):
        problem.limit_law(mcjax.sgd(mcjax.schedules.harmonic(10, 10)))
