import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from optax import contrib
from side_by_side import SideBySide
from support import KEY, means_agree, sign_problem

import mcjax


def noise_from_a_raw_key():
    def update(gradient, key, x=None):
        key, own = jax.random.split(key)
        return -0.1 * (gradient + jax.random.normal(own)), key

    return optax.GradientTransformation(lambda x: jax.random.PRNGKey(0), update)


@pytest.mark.parametrize(
    "optimiser", [optax.noisy_sgd(0.1, eta=1, gamma=0, key=0), noise_from_a_raw_key()]
)
def test_an_optimisers_noise_is_each_runs_own(optimiser):
    problem = sign_problem(x0=0.0, loss=lambda x, z: x**2 / 2)
    x = mcjax.simulate(problem, mcjax.sgd(optimiser), key=KEY, runs=20_000, steps=10).final.x
    variance = 0.01 * (1 - 0.81**10) / (1 - 0.81)
    assert means_agree(x**2, variance)
    assert not means_agree(np.full_like(x, x[0] ** 2), variance)


@pytest.mark.parametrize(
    "transform",
    [
        optax.adam(optax.linear_schedule(0, 1, 10)),
        optax.sgd(optax.linear_schedule(0, 1, 10, transition_begin=5000)),
        optax.keep_params_nonnegative(),
        optax.chain(optax.scale_by_adam(), optax.keep_params_nonnegative()),
        optax.polyak_sgd(),
        optax.lbfgs(),
    ],
)
def test_a_transform_that_would_climb_is_refused(transform):
    with pytest.raises(mcjax.InputError, match="climb the loss"):
        mcjax.sgd(0.1, transform=transform)


def test_transforms_that_descend_are_accepted():
    warm_up = optax.scale_by_schedule(optax.linear_schedule(0, 1, 10))
    for transform in (warm_up, optax.add_decayed_weights(0.1), optax.add_noise(1.0, 0.0, key=0)):
        assert mcjax.sgd(0.1, transform=transform).transform is not None
    with pytest.raises(mcjax.InputError, match="climb the loss"):
        mcjax.sgd(warm_up)


@pytest.mark.parametrize(
    "optimiser",
    [
        optax.polyak_sgd(),
        optax.lbfgs(memory_size=2, linesearch=optax.scale_by_backtracking_linesearch(3)),
        optax.chain(optax.sgd(0.6), optax.contrib.reduce_on_plateau(factor=0.5, patience=1)),
    ],
    ids=["polyak", "lbfgs", "plateau"],
)
@pytest.mark.usefixtures("usual_promotion")
def test_an_optimiser_that_asks_for_the_loss_gets_it(optimiser):
    def loss(x, z=None):
        return jnp.array([1.0, 2.0]) @ (x - 1) ** 2

    problem = sign_problem(x0=np.zeros(2), loss=loss, gap=loss)
    result = mcjax.simulate(problem, mcjax.sgd(optimiser), key=KEY, runs=1, steps=3)

    @jax.jit
    def step(x, state):
        value, gradient = jax.value_and_grad(loss)(x)
        move, state = optimiser.update(
            gradient, state, x, value=value, grad=gradient, value_fn=loss
        )
        return x + move, state

    x, state = jnp.zeros(2), optimiser.init(jnp.zeros(2))
    for _ in range(3):
        x, state = step(x, state)
    np.testing.assert_allclose(result.final.x[0], x, rtol=1e-6)


def test_an_optimiser_that_asks_for_a_loss_that_is_not_there_is_refused():
    problem = sign_problem(loss=None, grad=lambda x, z, key: x)
    with pytest.raises(mcjax.InputError, match="with loss="):
        mcjax.simulate(problem, mcjax.sgd(optax.polyak_sgd()), key=KEY, runs=1, steps=1)


# Each rule below is held against a plain loop that uses it as Optax's documentation does.

X0 = {"a": np.array([1.0, -2.0]), "b": np.array([0.7])}
STEPS = 7  # within a round of every rule that has rounds
SGD = optax.sgd(0.1)
FREE = contrib.schedule_free_sgd(0.2)
LOOKAHEAD = optax.lookahead(optax.adam(0.1), 3, 0.5)
ADVERSARY = optax.chain(contrib.normalize(), optax.sgd(0.05))
SAM = contrib.sam(SGD, ADVERSARY)
OPAQUE_SAM = contrib.sam(SGD, ADVERSARY, opaque_mode=True)
PRIVATE = contrib.dpsgd(0.1, l2_norm_clip=1.0, noise_multiplier=0.0, key=0, momentum=0.5)
LINE_SEARCH = optax.chain(optax.sgd(2.0), optax.scale_by_backtracking_linesearch(3))
free_point = contrib.schedule_free_eval_params


def sample_loss(x, z):
    return jnp.array([1.0, 2.0]) @ (x["a"] - z) ** 2 / 2 + (x["b"][0] + x["a"][0] + z) ** 2 / 4


gap_at = jax.jit(lambda x: sample_loss(x, 0.5))


def alternating(**options):
    chain = mcjax.chains.finite([[0, 1], [1, 0]], start=0)
    functions = {"loss": sample_loss, "gap": lambda x: sample_loss(x, 0.5)}
    return mcjax.Problem(chain, x0=X0, **(functions | options))


class Loop(NamedTuple):
    """An optimiser, with what its documentation tells a training loop to do for it."""

    optimiser: Any
    evaluate: Callable = lambda state, params: params
    extra: Callable = lambda loss, x: {}
    lookaheads: int = 0
    per_example: bool = False

    def points(self):
        """The evaluated point after each step, and the last point of a gradient."""

        def fast(params):
            return functools.reduce(lambda pair, _: pair.fast, range(self.lookaheads), params)

        @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
        def step(params, state, z):
            loss = functools.partial(sample_loss, z=z)
            gradient = jax.grad(loss)(fast(params))
            if self.per_example:
                gradient = jax.tree.map(lambda leaf: leaf[None], gradient)
            extra = self.extra(loss, fast(params))
            move, state = self.optimiser.update(gradient, state, params, **extra)
            params = optax.apply_updates(params, move)
            return params, state, self.evaluate(state, params)

        def start(params):
            state = self.optimiser.init(params)
            for _ in range(self.lookaheads):
                params = optax.LookaheadParams.init_synced(params)
            return params, state

        params, state = jax.jit(start)(X0)
        points = []
        for k in range(STEPS):
            params, state, point = step(params, state, k % 2)
            points.append(point)
        return points, fast(params)


def slow(state, params):
    return params.slow


def unperturbed(state, params):
    return optax.tree.where(state.steps_since_sync == 0, params, state.cache)


def free_first_leaf(state, params):
    inner = state.inner_states["a"].inner_state
    return params | {"a": free_point(inner._replace(z=inner.z["a"]), params["a"])}


def free_flat(state, params):
    flat, unravel = ravel_pytree(params)
    return unravel(free_point(state, flat))


def value(loss, x):
    return {"value": loss(x)}


def grad_fn(loss, x):
    return {"grad_fn": lambda point, _: jax.grad(loss)(point)}


def grad_fn_of_first_leaf(loss, x):
    gradient = jax.grad(lambda a: loss(x | {"a": a}))
    return {"grad_fn": lambda part, _: part | {"a": gradient(part["a"])}}


def search_of_first_leaf(loss, x):
    value_fn = lambda part: loss(x | {"a": part["a"]})  # noqa: E731
    return {"value": loss(x), "grad": jax.grad(loss)(x), "value_fn": value_fn}


def on_first_leaf(rule, **options):
    return optax.partition({"a": rule, "b": SGD}, {"a": "a", "b": "b"}, **options)


LOOPS = {
    "lookahead": Loop(LOOKAHEAD, slow, lookaheads=1),
    "clip, lookahead": Loop(optax.chain(optax.clip(1.0), LOOKAHEAD), slow, lookaheads=1),
    "MultiSteps(lookahead)": Loop(optax.MultiSteps(LOOKAHEAD, 2), slow, lookaheads=1),
    "lookahead(lookahead)": Loop(
        optax.lookahead(LOOKAHEAD, 2, 0.8), lambda _, params: params.slow.slow, lookaheads=2
    ),
    "lookahead(SAM)": Loop(optax.lookahead(SAM, 2, 0.5), slow, lookaheads=1),
    "lookahead(DP-SGD)": Loop(
        optax.lookahead(PRIVATE, 2, 0.5), slow, lookaheads=1, per_example=True
    ),
    "schedule-free": Loop(contrib.schedule_free_adamw(0.1, warmup_steps=2), free_point),
    "schedule-free, wrapped thrice": Loop(
        optax.apply_if_finite(optax.MultiSteps(optax.chain(optax.clip(1.0), FREE), 2), 3),
        lambda state, params: free_point(state.inner_state.inner_opt_state[1], params),
    ),
    "inject_hyperparams(schedule-free)": Loop(
        optax.inject_hyperparams(contrib.schedule_free_sgd)(0.2),
        lambda state, params: free_point(state.inner_state, params),
    ),
    "partition(schedule-free)": Loop(on_first_leaf(FREE), free_first_leaf),
    "flatten(schedule-free)": Loop(optax.flatten(FREE), free_flat),
    "schedule-free(opaque SAM)": Loop(contrib.schedule_free(OPAQUE_SAM, 0.1), free_point, grad_fn),
    "SAM": Loop(SAM, unperturbed),
    "SAM(schedule-free)": Loop(
        contrib.sam(FREE, ADVERSARY, sync_period=3),
        lambda state, params: free_point(state.opt_state, unperturbed(state, params)),
    ),
    "partition(opaque SAM)": Loop(on_first_leaf(OPAQUE_SAM), extra=grad_fn_of_first_leaf),
    "partition(line search)": Loop(
        on_first_leaf(LINE_SEARCH, mask_compatible_extra_args=True), extra=search_of_first_leaf
    ),
    "MultiSteps(MoMo)": Loop(optax.MultiSteps(contrib.momo(0.1), 2), extra=value),
    "Sophia": Loop(  # with a Hessian that takes no draws, so that the loop meets the same one
        contrib.sophia(
            0.1,
            gamma=1.0,
            update_interval=2,
            hessian_diagonal_fn=optax.GradientTransformationExtraArgs(
                optax.init_empty_state,
                lambda _, state, params, *, obj_fn: (
                    jax.jvp(jax.grad(obj_fn), [params], [optax.tree.ones_like(params)])[1],
                    state,
                ),
            ),
        ),
        extra=lambda loss, x: {"obj_fn": loss},
    ),
    "DP-SGD": Loop(PRIVATE, per_example=True),
    "monitor, ema": Loop(optax.chain(optax.monitor({"n": optax.tree.norm}), SGD, optax.ema(0.9))),
}


def gaps_of(method, problem=None, **options):
    steps = {"steps": STEPS, "record": range(1, STEPS + 1)}
    return mcjax.simulate(problem or alternating(), method, key=KEY, runs=1, **steps | options)


@functools.cache
def all_rules():
    methods = {name: mcjax.sgd(loop.optimiser) for name, loop in LOOPS.items()}
    return gaps_of(SideBySide(methods), backend="scan")


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.usefixtures("usual_promotion")
def test_a_rule_is_measured_where_its_authors_evaluate_it(name):
    result = all_rules()
    points, iterate = LOOPS[name].points()
    np.testing.assert_allclose(result[f"{name}_gap"][0], [gap_at(x) for x in points], rtol=1e-9)
    np.testing.assert_allclose(result.final.memory[name].x["a"][0], iterate["a"], rtol=1e-9)


@pytest.mark.parametrize("name", ["lookahead", "schedule-free"])
@pytest.mark.usefixtures("usual_promotion", "precision")
def test_the_average_is_that_of_the_evaluated_points(name):
    result = gaps_of(mcjax.sgd(LOOPS[name].optimiser, average="uniform"), backend="fused")
    mean = np.mean([x["a"] for x in LOOPS[name].points()[0]], axis=0)
    np.testing.assert_allclose(result.final.average["a"][0], mean, rtol=1e-5)


@pytest.mark.usefixtures("usual_promotion")
def test_slow_weights_are_saved_and_resumed(tmp_path):
    method = mcjax.sgd(LOOKAHEAD)
    gaps_of(method, steps=4, record=[4]).save(tmp_path / "first.nc")
    resumed = gaps_of(method, resume=mcjax.load(tmp_path / "first.nc"), record=[STEPS])
    last = LOOPS["lookahead"].points()[0][-1]
    np.testing.assert_allclose(resumed.final.average["a"][0], last["a"], rtol=1e-9)


def test_each_player_has_slow_weights_of_its_own():
    game = mcjax.SaddleProblem(
        mcjax.chains.iid(1), x0=1, y0=1, loss=lambda x, y, z: x * y, gap=jnp.hypot
    )
    method = mcjax.sgda(optax.lookahead(optax.sgd(0.5), 2, 0.5))
    final = mcjax.simulate(game, method, key=KEY, runs=1, steps=3).final
    step = np.array([[1, -0.5], [0.5, 1]])
    synced = (np.eye(2) + step @ step) @ [1, 1] / 2
    np.testing.assert_allclose(np.ravel(final.average), synced)
    np.testing.assert_allclose(np.ravel(final.x), step @ synced)


def test_a_rule_that_asks_for_a_key_gets_a_new_one_at_each_step():
    def update(gradient, state, x=None, *, key):
        return -0.1 * (gradient + jax.random.normal(key)), state

    method = mcjax.sgd(optax.GradientTransformationExtraArgs(optax.init_empty_state, update))
    problem = sign_problem(x0=0.0, loss=lambda x, z: x**2 / 2)
    x = mcjax.simulate(problem, method, key=KEY, runs=20_000, steps=10).final.x
    assert means_agree(x**2, 0.01 * (1 - 0.81**10) / (1 - 0.81))
    assert not means_agree(x**2, (1 - 0.9**10) ** 2)  # what one key for all steps would give


BALL = mcjax.projections.ball(1.0)
REFUSALS = {
    "lookahead rule with a schedule-free": lambda: mcjax.sgd(optax.lookahead(FREE, 2, 0.5)),
    "schedule-free rule with a SAM": lambda: mcjax.sgd(contrib.schedule_free(SAM, 0.1)),
    "SAM rule with a schedule-free": lambda: mcjax.sgd(optax.chain(SAM, FREE)),
    "Put them inside it": lambda: mcjax.sgd(optax.apply_if_finite(LOOKAHEAD, 3)),
    "needs value, .* not pass it on": lambda: mcjax.sgd(optax.lookahead(contrib.momo(), 2, 0.5)),
    "only with opaque_mode": lambda: mcjax.sgd(contrib.sam(PRIVATE, ADVERSARY)),
    "mechanize rescales": lambda: mcjax.sgd(contrib.mechanize(FREE)),
    "Put it first": lambda: mcjax.sgd(optax.chain(optax.trace(0.5), PRIVATE)),
    "batch axis": lambda: mcjax.sgd(on_first_leaf(PRIVATE)),
    "mask_compatible_extra_args": lambda: mcjax.sgd(on_first_leaf(LINE_SEARCH)),
    "flatten inside a mask": lambda: mcjax.sgd(on_first_leaf(optax.flatten(FREE))),
    "lookahead.*`project`": lambda: mcjax.sgd(LOOKAHEAD, project=BALL),
    "schedule-free.*`project`": lambda: mcjax.sgd(contrib.sam(FREE, ADVERSARY), project=BALL),
    "must not rescale": lambda: mcjax.sgd(0.1, transform=on_first_leaf(FREE)),
    "no learning rate": lambda: mcjax.sgd(optax.lookahead(optax.scale_by_adam(), 20, 0.5)),
}


@pytest.mark.parametrize("reason", REFUSALS)
@pytest.mark.usefixtures("usual_promotion")
def test_a_rule_that_has_no_meaning_here_is_refused_with_the_reason(reason):
    with pytest.raises(mcjax.InputError, match=reason):
        gaps_of(REFUSALS[reason]())
