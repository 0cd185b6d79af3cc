"""A derivative through a discrete draw is refused, and one through a kink is not."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax, random
from support import KEY, harmonic, means_agree, sign_problem

import mcjax

pytestmark = pytest.mark.usefixtures("usual_promotion")

REFUSED = "reaches a discrete draw"


def last_gaps(problem, method=None, **options):
    return mcjax.simulate(problem, method, **({"key": KEY, "runs": 4, "steps": 5} | options))[
        "gap"
    ][:, -1]


def with_field(field, **options):
    """The mean gap as a function of a number p that `field(p, x, key)` reads."""

    def mean_gap(p):
        problem = mcjax.Problem(
            mcjax.chains.iid(2),
            x0=np.array([1.0, -0.5]),
            grad=lambda x, z, key: x + field(p, x, key),
            gap=lambda x: x @ x,
        )
        return last_gaps(problem, mcjax.sgd(0.3), **options).mean()

    return mean_gap


def plan_derivative(function, derivative=jax.grad):
    jax.eval_shape(derivative(function), 0.4)


def metropolis(p, x, key):
    first, second = random.split(key)
    proposal = random.normal(first)
    return jnp.where(random.uniform(second) < jnp.exp(-p * proposal**2), proposal, 0.0)


def rejection(p, x, key):
    def propose(state):
        key, first, second = random.split(state[0], 3)
        return key, random.normal(first), random.uniform(second)

    def is_rejected(state):
        return state[2] > jnp.exp(-p * state[1] ** 2)

    return lax.while_loop(is_rejected, propose, propose((key,)))[1]


def two_uniforms(p, x, key):
    coin, size = random.uniform(key, (2,))
    return (coin < p) * size


DISCRETE = {
    "bernoulli": lambda p, x, key: random.bernoulli(key, p),
    "uniform < p": lambda p, x, key: jnp.where(random.uniform(key) < p, 1.0, -1.0),
    "difference": lambda p, x, key: jnp.sign(random.uniform(key) - p),
    "heaviside": lambda p, x, key: jnp.heaviside(p - random.uniform(key), 0.5),
    "categorical": lambda p, x, key: random.categorical(key, jnp.array([p, 1.0])),
    "choice": lambda p, x, key: random.choice(key, jnp.array([1.0, 2.0]), p=jnp.array([p, 1 - p])),
    "without replacement": lambda p, x, key: random.choice(
        key, 3, (2,), replace=False, p=jnp.array([p, 0.1, 0.9 - p])
    ),
    "poisson": lambda p, x, key: random.poisson(key, p),
    "geometric": lambda p, x, key: random.geometric(key, p),
    "binomial": lambda p, x, key: random.binomial(key, 5, p),
    "probit": lambda p, x, key: p * x + random.normal(key) > 0,
    "rounding": lambda p, x, key: jnp.floor(p * x + random.uniform(key)),
    "dropout": lambda p, x, key: random.bernoulli(key, p, (2,)) * random.normal(key, (2,)) / p,
    "branch": lambda p, x, key: lax.cond(random.uniform(key) < p, lambda: x, lambda: -x),
    "bits": lambda p, x, key: random.bits(key, (), "uint32") < (p * 2.0**32).astype("uint32"),
    "the same uniform": lambda p, x, key: jnp.where((u := random.uniform(key)) < p, u, 2.0),
    "through the iterate": lambda p, x, key: p + random.bernoulli(key, jax.nn.sigmoid(x)),
    "two uniforms": two_uniforms,
    "metropolis": metropolis,
    "rejection": rejection,
}


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_draw_in_a_field_is_refused(name):
    with pytest.raises(mcjax.InputError, match=REFUSED):
        plan_derivative(with_field(DISCRETE[name]))


def onto_simplex(x):
    ordered = jnp.sort(x)[::-1]
    excess = jnp.cumsum(ordered) - 1
    count = jnp.sum(ordered * jnp.arange(1, len(x) + 1) > excess)
    return jnp.maximum(x - excess[count - 1] / count, 0)


def huber(r, p):
    return jnp.where(abs(r) < p, r**2 / 2, p * (abs(r) - p / 2)).sum()


def of_noisy(function):
    return lambda p, x, key: function(p, p * x + random.normal(key, (2,)))


def of_noise(function):
    return lambda p, x, key: function(p, random.normal(key, (2,)))


CONTINUOUS = {
    "normal": of_noise(lambda p, n: p * n),
    "clipped noise": of_noise(lambda p, n: jnp.where(abs(n) > p, p * jnp.sign(n), n)),
    "masks": of_noise(lambda p, n: (n > p) * p + (n <= p) * n),
    "one entry": of_noise(lambda p, n: jnp.where((n > p)[0], p, n[0])),
    "clip": of_noisy(lambda p, g: jnp.clip(g, -p, p)),
    "clipped norm": of_noisy(lambda p, g: g * jnp.where(g @ g > p**2, p / jnp.sqrt(g @ g), 1)),
    "in a branch": of_noisy(lambda p, g: lax.cond(g[0] > 0, lambda: g * g[0], lambda: 0 * g)),
    "relu": of_noisy(lambda p, g: jax.nn.relu(g) + jax.nn.leaky_relu(g) + jax.nn.elu(g)),
    "max": of_noisy(lambda p, g: g.max() + g[g.argmax()] + jnp.median(g)),
    "soft threshold": of_noisy(lambda p, g: jnp.sign(g) * jnp.maximum(abs(g) - p, 0)),
    "simplex": of_noisy(lambda p, g: onto_simplex(g)),
    "interpolation": of_noisy(lambda p, g: jnp.interp(g, jnp.arange(3.0), jnp.arange(3.0) ** 2)),
    "huber": of_noisy(lambda p, g: jax.grad(huber)(g, p)),
    "squared hinge": of_noisy(lambda p, g: jax.grad(lambda g: (jnp.maximum(g, 0) ** 2).sum())(g)),
    "fixed coin": lambda p, x, key: jnp.where(random.bernoulli(key), p * x, 0),
    "kink at a sample": lambda p, x, key: jnp.sign(p * x - random.randint(key, (), 0, 3)) + p,
    "held fixed": lambda p, x, key: p * random.bernoulli(key, lax.stop_gradient(p * 0 + 0.3)),
    "truncated": lambda p, x, key: random.truncated_normal(key, -p, p),
}


def test_two_derivatives_through_clipped_noise_are_right():
    slopes = jax.jit(lambda p: jax.jvp(jax.value_and_grad(mean_gap), (p,), (1.0,)))
    mean_gap = with_field(CONTINUOUS["clipped norm"])
    (above, _), (_, exact), (below, _) = (np.array(slopes(0.4 + h)) for h in (1e-6, 0.0, -1e-6))
    np.testing.assert_allclose(exact, (above - below) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_function_of_the_noise_passes(name):
    plan_derivative(with_field(CONTINUOUS[name]))


@pytest.mark.parametrize("draw", [random.gamma, random.t, random.pareto])
def test_a_reparametrised_draw_passes(draw):
    plan_derivative(with_field(lambda p, x, key: draw(key, p)))


@pytest.mark.parametrize(
    "method",
    [
        lambda a: mcjax.sgd(a, project=mcjax.projections.ball(a), average="step"),
        lambda a: mcjax.sgd(a, project=mcjax.projections.box(-1, 1)),
        lambda a: mcjax.sgd(a, transform=optax.clip_by_global_norm(a)),
        lambda a: mcjax.sgd(a, transform=optax.scale_by_adam()),
        lambda a: mcjax.sgd(lambda k: jnp.where(k < 5 * a, k / 5, a)),
        lambda a: mcjax.methods.averaged(mcjax.methods.skipping(a, every=2)),
    ],
    ids=["ball", "box", "clipping", "adam", "kinked schedule", "averaged"],
)
def test_methods_and_envelope_peaks_pass_under_noise(method):
    def peak(a):
        problem = sign_problem(loss=None, grad=lambda x, z, key: x - z + random.normal(key))
        options = {"key": KEY, "runs": 4, "steps": 5, "envelopes": {"e": lambda k: a / k}}
        return mcjax.simulate(problem, method(a), **options).sup("e").mean()

    plan_derivative(peak)


class Gaussian(mcjax.Chain):
    mean: float = 0.0

    def init(self, key):
        return random.normal(key, (2,))

    def step(self, key, z):
        return 0.5 * z + self.mean + random.normal(key, (2,))


def test_a_kink_in_the_loss_is_no_draw():
    def mean_gap(a):
        def loss(x, z):
            return (jax.nn.relu(x @ z) - 1) ** 2 + abs(x).sum()

        problem = mcjax.Problem(Gaussian(), x0=np.ones(2), loss=loss, gap=lambda x: x @ x)
        return last_gaps(problem, mcjax.sgd(a)).mean()

    plan_derivative(mean_gap)


def test_a_continuous_sample_is_refused_only_if_it_is_made_discrete():
    def mean_gap(view, mean):
        def loss(x, z):
            return (x - view(z[0])) ** 2

        return last_gaps(mcjax.Problem(Gaussian(mean), x0=1.0, loss=loss, gap=abs), harmonic())[0]

    plan_derivative(lambda mean: mean_gap(jnp.tanh, mean))
    with pytest.raises(mcjax.InputError, match=REFUSED):
        plan_derivative(lambda mean: mean_gap(jnp.sign, mean))


class Feedback(mcjax.ControlledChain):
    def init(self, key):
        return False

    def step(self, key, z, x):
        return random.bernoulli(key, jax.nn.sigmoid(-x))


def steered(a=1.0, scale=1.0, **options):
    problem = mcjax.Problem(
        Feedback(), x0=1.0, loss=lambda x, z: (x - z) ** 2, gap=lambda x: scale * x**2
    )
    return mcjax.simulate(problem, harmonic(a), **({"key": KEY, "runs": 4, "steps": 5} | options))


@pytest.mark.parametrize(
    "derivative",
    [
        jax.grad,
        jax.jacfwd,
        jax.hessian,
        lambda f: lambda a: jax.jvp(f, (a,), (1.0,)),
        lambda f: lambda a: jax.linearize(f, a)[0],
        lambda f: jax.grad(jax.jit(f)),
        lambda f: jax.grad(lambda a: jax.vmap(f)(a * jnp.ones(2)).sum()),
    ],
    ids=["grad", "jacfwd", "hessian", "jvp", "linearize", "jit", "vmap"],
)
def test_every_kind_of_derivative_through_a_controlled_chain_is_refused(derivative):
    with pytest.raises(mcjax.InputError, match=f"{REFUSED}, at .*test_discrete_draws.py"):
        plan_derivative(lambda a: steered(a)["gap"].mean(), derivative)


@pytest.mark.parametrize("wrapped", [lambda f: f, jax.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("inner", [jax.grad, jax.jacfwd])
def test_only_the_numbers_that_reach_the_draw_are_refused(inner, wrapped):
    by_scale = inner(wrapped(lambda scale, a: steered(a, scale)["gap"].mean()))
    plan_derivative(lambda scale: by_scale(scale, 1.0))
    with pytest.raises(mcjax.InputError, match=REFUSED):
        plan_derivative(lambda a: wrapped(by_scale)(1.0, a))


def test_a_differentiated_state_to_resume_from_is_refused():
    earlier = steered(steps=2)

    def mean_gap(x):
        moved = eqx.tree_at(lambda result: result.final.x, earlier, x * earlier.final.x)
        return steered(resume=moved)["gap"].mean()

    with pytest.raises(mcjax.InputError, match=REFUSED):
        jax.eval_shape(jax.grad(jax.jit(mean_gap)), 0.4)


def test_the_repellent_walk_is_refused_for_its_strength_alone():
    def mean_gap(strength, a):
        problem = mcjax.problems.with_repellence(sign_problem(), strength)
        return last_gaps(problem, harmonic(a)).mean()

    plan_derivative(lambda a: mean_gap(1.0, a))
    with pytest.raises(mcjax.InputError, match=REFUSED):
        plan_derivative(lambda strength: mean_gap(strength, 1.0))


def test_the_probabilities_of_a_finite_chain_are_refused():
    def mean_gap(chain):
        problem = mcjax.Problem(chain, x0=1.0, loss=lambda x, z: (x - z) ** 2, gap=abs)
        return last_gaps(problem, harmonic()).mean()

    with pytest.raises(mcjax.InputError, match="probabilities of a finite chain"):
        eqx.filter_grad(mean_gap)(mcjax.chains.iid([0.3, 0.7]))


class Coins(mcjax.Process):
    """Compares a uniform number with p, at the place that `where` names."""

    p: float
    where: str

    def data(self, key):
        return random.uniform(key)

    def init(self, key, own):
        return 1.0 * (self.where == "init" and random.uniform(key) < self.p), 0.5

    def step(self, key, k, state, own):
        total, last = state
        drawn = {"data": own, "next step": last}.get(self.where, 0.5)
        return total + (drawn < self.p), random.uniform(key)

    def observe(self, state, own):
        return {"gap": state[0] + (self.where == "observe" and own < self.p)}


@pytest.mark.parametrize("where", ["init", "data", "next step", "observe"])
def test_a_draw_anywhere_in_a_process_is_refused(where):
    with pytest.raises(mcjax.InputError, match=REFUSED):
        plan_derivative(lambda p: last_gaps(Coins(p, where)).mean())


def test_the_remedy_gives_the_derivative():
    def heads(p):
        return last_gaps(Coins(p, "data"), runs=20_000)

    slopes = (heads(0.45) - heads(0.35)) / 0.1
    assert means_agree(slopes, 5)
    assert not means_agree(slopes, 0)
