"""What every method must do, and what a user's own may rely on."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, harmonic, means_agree, paths

import mcjax
from mcjax import methods, projections

CHAIN = mcjax.chains.finite([[0.5, 0.5, 0], [0.2, 0.2, 0.6], [0.3, 0, 0.7]])
CENTRES = np.array([[1.0, -2.0], [0.0, 3.0], [-1.0, 0.5]])
OPTIMUM = CHAIN.analysis.stationary @ CENTRES


def field(x, z, key, noise=0.1):
    return x - jnp.asarray(CENTRES)[z] + noise * jax.random.normal(key, (2,))


def gap(x):
    return jnp.sum((x - OPTIMUM) ** 2)


def problem(chain=CHAIN, grad=field, **options):
    return mcjax.Problem(chain, **({"x0": [4.0, 4.0], "grad": grad, "gap": gap} | options))


def team():
    return mcjax.problems.agents([problem()] * 2, gap=gap)


def game():
    def gradients(x, y, z, key):
        in_x, in_y = field(jnp.stack([x, y]), z, key)
        return in_x, -in_y

    def distance(x, y):
        return gap(jnp.stack([x, y]))

    return mcjax.SaddleProblem(CHAIN, x0=4.0, y0=4.0, grad=gradients, gap=distance)


class PlainSGD(mcjax.Method):
    def init(self, x0, oracle):
        return x0

    def step(self, key, k, x, oracle):
        size = 2 / (k.astype(float) + 10)
        return jax.tree.map(lambda x, g: x - size * g, x, oracle.field(x))

    def output(self, x):
        return x


class TableSGD(mcjax.Method):
    """Keeps the last field of each state, starting from all of them at x_0."""

    def init(self, x0, oracle):
        states = jnp.arange(len(oracle.law), dtype=jnp.int32)
        return x0, jax.vmap(lambda z: oracle.field(x0, z))(states)

    def step(self, key, k, state, oracle):
        x, table = state
        table = table.at[oracle.z].set(oracle.field(x))
        return x - 0.05 * oracle.law @ table, table

    def output(self, state):
        return state[0]


CASES = {
    "sgd": (problem, harmonic),
    "sgd, all options": (
        problem,
        lambda: harmonic(transform=optax.trace(0.5), project=projections.ball(6), average="step"),
    ),
    "sgda": (game, lambda: mcjax.sgda(0.02, project=projections.box(-5, 5), average="uniform")),
    "averaged": (problem, lambda: methods.averaged(mcjax.sgd(0.1), start=7)),
    "averaged, on a game": (game, lambda: methods.averaged(PlainSGD())),
    "a user's": (problem, TableSGD),
}
# The quick tests of these are in test_loops.py and test_distributed.py.
CATALOGUE = {
    "blocks": (problem, lambda: methods.blocks(0.02, length=4, clip=3)),
    "delayed": (problem, lambda: methods.delayed(harmonic(), [0.5, 0.25, 0.25])),
    "gossip": (team, lambda: methods.gossip(harmonic(), [[0, 1], [1, 0]])),
    "local": (team, lambda: methods.local(harmonic(), every=5, control_variates=True)),
    "extragradient": (game, lambda: methods.extragradient(0.01, project=projections.box(-5, 5))),
    "mag": (problem, lambda: methods.averaged(methods.mag(2.0, longest=8), start=500)),
    "reverse_replay": (problem, lambda: methods.reverse_replay(0.01, buffer=5, skip=3)),
    "richardson_romberg": (problem, lambda: methods.richardson_romberg(0.005)),
    "sag": (problem, lambda: methods.sag(0.05)),
    "skipping": (game, lambda: methods.skipping(0.01, every=3)),
    "two_timescales": (game, lambda: methods.two_timescales(0.005, 0.01)),
}
CASES |= CATALOGUE


def test_every_method_has_a_case():
    offered = [name for name in methods.__all__ if name.islower()]
    assert {"sgd", "sgda", *offered} <= set(CASES)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow) if name in CATALOGUE else name for name in CASES],
)
def test_the_contract(name, tmp_path):
    def run(**options):
        options = {"runs": 5, "steps": 2000, "record": [0, 13, 2000], "backend": "fused"} | options
        return mcjax.simulate(*(make() for make in CASES[name]), key=KEY, **options)

    whole = run()
    assert whole["gap"][:, 0] == pytest.approx(np.sum((4 - OPTIMUM) ** 2))
    assert whole["gap"][:, -1].max() < whole["gap"][0, 0] / 50
    chain = CASES[name][0]().chain
    np.testing.assert_array_equal(whole.final.z, paths(chain, 5, 2000, record=[2000])[:, 0])
    np.testing.assert_allclose(run(backend="scan")["gap"], whole["gap"], rtol=1e-9)

    run(steps=13, record=[0, 13]).save(tmp_path / "early.nc")
    resumed = run(resume=mcjax.load(tmp_path / "early.nc"))
    for ours, theirs in zip(jax.tree.leaves(resumed), jax.tree.leaves(whole), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    output = whole.final.x if whole.final.average is None else whole.final.average
    points = np.column_stack(jax.tree.leaves(output))
    assert np.sum((points - OPTIMUM) ** 2, axis=1) == pytest.approx(whole["gap"][:, -1])


def every_step(problem, method=None, steps=30, **options):
    options = {"key": KEY, "runs": 4, "steps": steps, "record": range(steps + 1)} | options
    return mcjax.simulate(problem, method, **options)


def test_plain_sgd_as_a_users_method_or_a_process_equals_sgd_path_for_path(backend):
    class Descent(mcjax.Process):
        problem: mcjax.Problem

        def init(self, key):
            return self.problem.first_iterate(key), self.problem.chain.init(key)

        def step(self, key, k, state):
            x, z = state
            x -= 2 / (k.astype(float) + 10) * self.problem.oracle(key, z).field(x)
            return x, self.problem.chain.step(key, z)

        def observe(self, state):
            return {"gap": gap(state[0])}

    noisy = problem(x0=lambda key: jax.random.normal(key, (2,)))
    expected = every_step(noisy, harmonic(), backend=backend)["gap"]
    assert len(np.unique(expected)) == expected.size
    np.testing.assert_allclose(
        every_step(noisy, PlainSGD(), backend=backend)["gap"], expected, 1e-13
    )
    np.testing.assert_allclose(every_step(Descent(noisy), backend=backend)["gap"], expected, 1e-13)


def test_a_table_method_equals_a_numpy_loop(backend):
    exact = problem(grad=lambda x, z, key: field(x, z, key, noise=0))
    result = every_step(exact, TableSGD(), backend=backend)
    for run, path in enumerate(paths(CHAIN, 4, 30)):
        x = np.full(2, 4.0)
        table = x - CENTRES
        for z in path[:-1]:
            table[z] = x - CENTRES[z]
            x = x - 0.05 * CHAIN.analysis.stationary @ table
        np.testing.assert_allclose(result.final.x[run], x, rtol=1e-12)
        np.testing.assert_allclose(result.final.memory[1][run], table, rtol=1e-12)


def test_averaged_is_the_mean_of_the_outputs_after_its_start(precision):
    recorded = problem(metrics={"x": lambda x: x})
    outputs = every_step(recorded, harmonic())["x"]
    result = every_step(recorded, methods.averaged(harmonic(), start=7))
    means = np.cumsum(outputs[:, 8:], axis=1) / np.arange(1, 24)[:, None]
    tolerance = 1e-12 if precision == "float64" else 1e-5
    np.testing.assert_allclose(result["x"], np.hstack([outputs[:, :8], means]), atol=tolerance)
    np.testing.assert_allclose(result.final.x, outputs[:, -1], atol=tolerance)


def test_one_run_records_the_last_and_the_averaged_iterate():
    recorded = problem(metrics={"x": lambda x: x})
    last = every_step(recorded, harmonic())
    average = every_step(recorded, methods.averaged(harmonic(), start=7))
    both = every_step(recorded, methods.averaged(harmonic(), start=7, record_last=True))
    for name in ("gap", "x"):
        np.testing.assert_allclose(both[name], average[name], rtol=1e-12)
        np.testing.assert_allclose(both[f"last_{name}"], last[name], rtol=1e-12)
    with pytest.raises(KeyError, match="last_gap"):
        average["last_gap"]


def test_calls_share_the_steps_noise_and_the_method_has_its_own():
    class Draws(mcjax.Method):
        def init(self, x0, oracle):
            return jnp.zeros(3).at[0].set(oracle.field(x0)), x0, jax.random.key(0)

        def step(self, key, k, state, oracle):
            _, x0, kept = state
            here, elsewhere = oracle.field(x0), oracle.field(x0 + 1, oracle.z + 1)
            draws = jnp.stack([here, jax.random.normal(key), jax.random.normal(kept)])
            return jnp.where(here == elsewhere, draws, 0), x0, kept

        def output(self, state):
            return state[0].sum() + state[1]

    noise = problem(x0=jax.random.normal, grad=lambda x, z, key: jax.random.normal(key), gap=abs)
    sums = every_step(noise, Draws(), steps=1, runs=20_000)["gap"]
    assert means_agree(sums**2, [2, 4])  # any shared or missing draw would change a variance
    assert not means_agree(sums**2, [2, 3])


def test_a_controlled_chain_draws_under_the_iterate_that_will_use_the_sample(backend):
    class Echo(mcjax.ControlledChain):
        def init(self, key):
            return jnp.ones(())

        def step(self, key, z, x):
            return x

    doubling = problem(Echo(), lambda x, z, key: -z, x0=1.0, gap=abs)
    result = every_step(doubling, mcjax.sgd(1.0, average="uniform"), steps=5, backend=backend)
    assert result.final.x.tolist() == result.final.z.tolist() == [32] * 4
    with pytest.raises(mcjax.InputError, match="ControlledChain"):
        mcjax.chains.transitions(Echo())


class Asks(mcjax.Method):
    question: object = eqx.field(static=True)

    def init(self, x0, oracle):
        return x0

    def step(self, key, k, x, oracle):
        return self.question(x, oracle)

    def output(self, x):
        return x


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((problem(), Asks(lambda x, oracle: x + oracle.value(x))), "with loss="),
        (
            (problem(mcjax.chains.transitions(CHAIN), lambda x, z, key: x), TableSGD()),
            "finite chains",
        ),
        ((problem(), Asks(lambda x, oracle: (x, x))), "must keep the state"),
        ((problem(), PlainSGD), r"call PlainSGD\(...\)"),
        ((game(), methods.averaged(mcjax.sgd(0.1))), "one from sgda"),
        (
            (problem(metrics={"last_gap": gap}), methods.averaged(harmonic(), record_last=True)),
            "Rename the metric",
        ),
        ((problem(), methods.two_timescales(0.1, 0.2)), "two parts"),
        ((problem(), methods.extragradient(0.1, project=(None, abs))), "needs a SaddleProblem"),
    ],
)
def test_what_a_method_cannot_have_is_named(arguments, message):
    with pytest.raises(mcjax.InputError, match=message):
        every_step(*arguments)
