import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from side_by_side import SideBySide
from support import KEY, demo_problem, harmonic, paths, sign_problem

import mcjax
from mcjax import projections, schedules

ROWS = np.random.default_rng(0).normal(size=(5, 4))
CHAIN = mcjax.chains.lazy_cycle(5)
STEPS = 60


def regression():
    def loss(x, z):
        return (jnp.asarray(ROWS)[z] @ jnp.append(x["w"], x["b"]) - 1) ** 2 / 2

    def gap(x):
        return jnp.sum(x["w"] ** 2) + x["b"] ** 2

    return mcjax.Problem(CHAIN, x0={"w": np.ones(3), "b": 1}, loss=loss, gap=gap)


def adam():
    first, second = np.zeros((2, 4))

    def direction(k, g):
        first[:], second[:] = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g * g
        return first / (1 - 0.9 ** (k + 1)) / (np.sqrt(second / (1 - 0.999 ** (k + 1))) + 1e-8)

    return direction


def momentum():
    trace = np.zeros(4)

    def direction(k, g):
        trace[:] = 0.5 * trace + g
        return trace

    return direction


def plain():
    return lambda k, g: g


def clipped():
    return lambda k, g: g / max(1, np.linalg.norm(g))


def ball(x):
    return x * min(1, 0.3 / np.linalg.norm(x))


def same(x):
    return x


CASES = {
    "harmonic": (lambda: harmonic(2, 10), lambda k: 2 / (k + 10), plain, same),
    "power, ball, weighted": (
        lambda: mcjax.sgd(
            schedules.power(0.5, 2, 0.7), project=projections.ball(0.3), average="step"
        ),
        lambda k: 0.5 / (k + 2) ** 0.7,
        plain,
        ball,
    ),
    "function, box, uniform": (
        lambda: mcjax.sgd(
            lambda k: 1 / (k + 7), project=projections.box(0, 0.4), average="uniform"
        ),
        lambda k: 1 / (k + 7),
        plain,
        lambda x: np.clip(x, 0, 0.4),
    ),
    "adam": (lambda: mcjax.sgd(optax.adam(0.05)), lambda k: 0.05, adam, same),
    "momentum": (lambda: mcjax.sgd(optax.sgd(0.05, 0.5)), lambda k: 0.05, momentum, same),
    "clipping": (
        lambda: mcjax.sgd(0.1, transform=optax.clip_by_global_norm(1.0), average="step"),
        lambda k: 0.1,
        clipped,
        same,
    ),
}


@pytest.fixture(scope="module")
def results():
    return {}


@pytest.mark.parametrize("name", CASES)
def test_a_numpy_loop_on_the_same_path_gives_the_same_run(
    name, precision, backend, results, request
):
    make, size, make_direction, project = CASES[name]
    method = make()
    setting = precision, request.node.callspec.params["backend"]
    if setting not in results:
        methods = SideBySide({name: make() for name, (make, *_) in CASES.items()})
        options = {"runs": 3, "steps": STEPS, "record": range(1, STEPS + 1), "backend": backend}
        results[setting] = mcjax.simulate(regression(), methods, key=KEY, **options)
    result = results[setting]
    gaps, last = result[f"{name}_gap"], result.final.memory[name].x
    for run, path in enumerate(paths(CHAIN, 3, STEPS, backend=backend)):
        x, direction, iterates = np.ones(4), make_direction(), []
        for k, row in enumerate(ROWS[path[:-1]]):
            x = project(x - size(k) * direction(k, (row @ x - 1) * row))
            iterates.append(x)
        outputs = np.array(iterates)
        if method.average:
            weights = np.array([[size(k) if method.average == "step" else 1] for k in range(STEPS)])
            outputs = np.cumsum(weights * outputs, axis=0) / np.cumsum(weights, axis=0)
        tolerance = 1e-12 if precision == "float64" else 2e-4 if name == "adam" else 1e-5
        np.testing.assert_allclose(gaps[run], np.sum(outputs**2, axis=1), rtol=tolerance)
        np.testing.assert_allclose(last["w"][run], x[:3], atol=tolerance)
        assert result.final.z[run] == path[-1]
    assert gaps.dtype == precision


def both_precisions(problem, method, **options):
    def run():
        return mcjax.simulate(problem, method, key=KEY, record=[options["steps"]], **options)

    double = run()["gap"]
    with jax.enable_x64(False):
        return run()["gap"], double


@pytest.mark.slow
def test_float32_follows_float64_for_five_million_steps(backend):
    options = {"runs": 4, "steps": 5_000_000, "threads": 1, "backend": backend}
    np.testing.assert_allclose(
        *both_precisions(demo_problem(), harmonic(4, 20), **options), rtol=0.01
    )


@pytest.mark.parametrize("average", [None, "step", "uniform"])
def test_steps_below_half_an_ulp_add_up(average, backend):
    drift = sign_problem(x0=1000.0, loss=lambda x, z: -x, gap=lambda x: x - 1000)
    with jax.enable_x64(False):
        result = mcjax.simulate(
            drift, mcjax.sgd(1e-5, average=average), key=KEY, runs=1, steps=100_000, backend=backend
        )
    assert result["gap"][0, -1] == pytest.approx(0.5 if average else 1, rel=1e-3)


def test_float32_slides_along_an_active_projection(backend):
    target = np.array([0.0, 2.0, 2.0])
    problem = sign_problem(
        x0=np.array([0.8, 0.6, 0.0]),
        loss=lambda x, z: -target @ x,
        gap=lambda x: 8**0.5 - target @ x,
    )
    method = mcjax.sgd(2e-7, project=projections.ball(1.0))
    single, double = both_precisions(problem, method, runs=1, steps=2_000_000, backend=backend)
    np.testing.assert_allclose(single, double, rtol=0.01)


def test_a_huge_step_lands_on_the_boundary(precision, backend):
    problem = sign_problem(
        x0=0.3, loss=None, grad=lambda x, z, key: jnp.where(x < 0.5, -3e7, 0), gap=lambda x: x
    )
    method = mcjax.sgd(0.5, project=projections.box(-1, 1))
    result = mcjax.simulate(problem, method, key=KEY, runs=1, steps=3, backend=backend)
    assert result["gap"].tolist() == [[1, 1, 1]]


def test_the_step_size_still_falls_after_two_to_the_24_steps():
    with jax.enable_x64(False):
        assert mcjax.methods.size_at(schedules.harmonic(1, 1), jnp.int32(2**25)) == pytest.approx(
            2.98e-8, rel=1e-3
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: schedules.harmonic(1, 0), "k0 must be a finite number above 0; got 0"),
        (lambda: schedules.harmonic(np.nan, 1), "a must be"),
        (lambda: mcjax.sgd("0.1"), "step size must be"),
        (lambda: mcjax.sgd(0.1, average="tail"), "'step', 'uniform'"),
        (lambda: mcjax.sgd(optax.adam(0.1), average="step"), "hides its step size"),
        (lambda: mcjax.sgd(0.1, transform=optax.adam(0.1)), "climb"),
        (lambda: mcjax.sgd(optax.scale_by_adam()), "climb"),
        (lambda: projections.box(1, 0), "must not exceed"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(mcjax.InputError, match=message):
        make()
