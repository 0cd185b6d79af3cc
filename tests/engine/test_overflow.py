"""Integer arithmetic on the step k, against Python's own integers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from support import KEY, compilations

import mcjax

pytestmark = pytest.mark.usefixtures("usual_promotion")

TABLE = np.arange(7.0) ** 2
FORMULAS = {
    "product": lambda k, xp: 2 * (k + 1) / ((k + 1) * (k + 2)),
    "triangular": lambda k, xp: 1 / ((k + 1) * (k + 2) // 2),
    "cube": lambda k, xp: (k + 1) ** 3 * 1.0,
    "root": lambda k, xp: xp.sqrt(k * k + 1),
    "scaled": lambda k, xp: 100_000 * k / 7,
    "remainder": lambda k, xp: 1.0 * (k * k % 1009),
    "index": lambda k, xp: xp.asarray(TABLE)[k * k % 7] + xp.asarray(TABLE)[k % 7],
    "comparison": lambda k, xp: 1.0 * (k * k > 2_000_000_000) + (k % 3 == 0),
    "capped": lambda k, xp: 1.0 * xp.minimum(k**2, 2_000_000_000),
    "cancelling": lambda k, xp: 1.0 * ((k + 1) ** 2 - k**2),
    "vector": lambda k, xp: (1.0 * (k * k * xp.arange(3))).sum(),
    "factors": lambda k, xp: 1.0 * xp.prod(k + xp.arange(1, 3)) + xp.array([k, -k]).prod() / 2,
    "terms": lambda k, xp: 1.0 * xp.sum(xp.array([k, k + 1]) ** 2),
    "negative": lambda k, xp: -k * k * 1.0,
    "doubling": lambda k, xp: 1.0 * 2 ** (k // 2000) + (1 << k // 2000),
}


class Recursion(mcjax.Process):
    """A state that starts from `first` and is moved by `move(k, state)`."""

    first: object
    move: object

    def init(self, key):
        return self.first

    def step(self, key, k, state):
        return self.move(k, state)

    def observe(self, state):
        return state if isinstance(state, dict) else {"state": state}


def plan(process, steps):
    jax.eval_shape(lambda: mcjax.simulate(process, key=KEY, runs=1, steps=steps).final)


def test_formulas_in_k_are_right_in_float32(backend):
    def in_a_branch(k):
        return lax.cond(k > 5, lambda: 1.0 * (k * k), lambda: 0.0)

    def in_a_loop(k):
        return lax.fori_loop(0, 2, lambda i, total: total + k * (k * i), 0.0)

    def move(k, state):
        return {name: formula(k, jnp) for name, formula in FORMULAS.items()} | {
            "branch": in_a_branch(k),
            "after a branch": 1.0 * lax.cond(k > 5, lambda: k + 0, lambda: 0 * k) ** 2,
            "loop": in_a_loop(k),
            "float": 1.0 * k.astype(float).astype(int) ** 2,
            "kept": 1.0 * state["next k"] ** 2,
            "next k": k + 1,
        }

    squares = ["branch", "after a branch", "loop", "float", "kept"]
    process = Recursion(dict.fromkeys([*FORMULAS, *squares], 0.0) | {"next k": 0}, move)
    record = [10, 46_340, 46_342, 65_537, 100_000]
    with jax.enable_x64(False):
        result = mcjax.simulate(
            process, key=KEY, runs=2, steps=100_000, record=record, backend=backend
        )
    for name, formula in (FORMULAS | dict.fromkeys(squares, lambda k, xp: k * k)).items():
        expected = [formula(k - 1, np) for k in record]
        np.testing.assert_allclose(result[name][1], expected, rtol=1e-6, err_msg=name)


class Weighted(mcjax.Method):
    scale: float

    def init(self, x0, oracle):
        return x0

    def step(self, key, k, x, oracle):
        return x - self.scale * (k + 1) / ((k + 1) * (k + 2)) * oracle.field(x)

    def output(self, x):
        return x


def drift(method, steps, **options):
    problem = mcjax.Problem(
        mcjax.chains.iid(2), x0=0.0, grad=lambda x, z, key: -1.0, gap=lambda x: x
    )
    return mcjax.simulate(problem, method, key=KEY, runs=1, steps=steps, record=[steps], **options)


def test_a_method_resumes_past_the_limit_and_has_the_right_derivative():
    expected = (1 / (np.arange(60_000) + 2.0)).sum()
    with jax.enable_x64(False):
        short = drift(Weighted(1.0), 100, backend="scan")
        with compilations() as seen:
            resumed = drift(Weighted(1.0), 60_000, backend="scan", resume=short)
        slope = jax.grad(lambda scale: drift(Weighted(scale), 60_000)["gap"][0, -1])(1.0)
    assert not seen
    assert resumed["gap"][0, -1] == pytest.approx(expected, rel=1e-3)
    assert slope == pytest.approx(expected, rel=1e-3)


def test_a_counter_in_the_state_is_followed_too(precision):
    """Optax counts in an int32 in both precisions."""
    method = mcjax.sgd(optax.sgd(lambda count: (count + 1) / ((count + 1) * (count + 2))))
    expected = (1 / (np.arange(60_000) + 2.0)).sum()
    assert drift(method, 60_000, backend="scan")["gap"].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("first", "move", "most_steps"),
    [
        (0, lambda k, _: k * k, 46_341),
        (0, lambda k, total: total + k + 1, 65_535),
        ((0, 0), lambda k, pair: (pair[0] + 1, pair[1] + pair[0] + 1), 65_535),
        (0.0, lambda k, _: 1.0 * k**4, 55_109),
        (0.0, lambda k, _: 1.0 * jnp.where(k > 9, k**4, 1), 55_109),
        (0.0, lambda k, _: 1.0 * (k + 10), 2**31 - 10),
    ],
    ids=["stored", "summed", "sum of a counter", "beyond 64 bits", "selected", "last steps"],
)
def test_what_cannot_fit_is_refused_exactly_when_it_would_wrap(first, move, most_steps):
    with jax.enable_x64(False):
        plan(Recursion(first, move), most_steps)
        with pytest.raises(mcjax.InputError, match="overflows int.*test_overflow.py.*floats"):
            plan(Recursion(first, move), most_steps + 1)


def test_float64_has_its_limit_too():
    with pytest.raises(mcjax.InputError, match="overflows int64 by k = 55,109"):
        plan(Recursion(0.0, lambda k, _: 1.0 * k**4), 10**6)
    plan(Recursion(0.0, lambda k, _: k.astype(float) ** 4), 10**6)


@pytest.mark.parametrize(
    "move",
    [
        lambda k, _: (k + 1) ** 2 - k**2,
        lambda k, _: jnp.where(k < 100, k**4, 0),
        lambda k, state: 31 * state + k,
        lambda k, _: jax.random.randint(jax.random.fold_in(KEY, k * 100_000), (), 0, 9),
        lambda k, _: (k - k // 10 * 10) * 100_000,
    ],
    ids=["cancelling", "not selected", "hash", "key", "remainder"],
)
def test_what_fits_or_wraps_by_design_is_not_refused(move):
    with jax.enable_x64(False):
        plan(Recursion(0, move), 10**9)
