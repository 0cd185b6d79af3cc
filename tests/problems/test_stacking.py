"""Chains and ready problems of one shape stack leaf by leaf, and run under vmap as they do alone."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mcjax
from mcjax import chains, methods, problems, stack

KEY = jax.random.key(3)
# A uniform and a skewed stationary distribution, zeros in the matrix, and a start from one state.
CHAINS = [
    chains.finite([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]),
    chains.finite([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.4, 0.0, 0.6]]),
    chains.finite([[0.1, 0.9, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]], start=2),
]


def quadratic(i):
    return problems.quadratic(CHAINS[i], [1, 2 + i, 3], [1, -i, 0.5], x0=i)


def run(problem, method=None):
    result = mcjax.simulate(problem, method, key=KEY, runs=8, steps=20, backend="scan")
    return result["gap"], result.final.z


def assert_stack_runs_as_alone(run, instances):
    gaps, samples = jax.jit(jax.vmap(run))(stack(instances))
    for i, instance in enumerate(instances):
        gap, z = run(instance)
        np.testing.assert_allclose(gaps[i], gap, rtol=1e-11)
        np.testing.assert_array_equal(samples[i], z)
    assert not np.allclose(gaps[0], gaps[1])


def test_stacked_chains_run_as_they_do_alone():
    def on(chain):
        problem = mcjax.Problem(chain, x0=0.0, loss=lambda x, z: (x - 3) ** 2 / 2, gap=abs)
        return run(problem, methods.sag(0.3))  # which also reads each stationary distribution

    assert_stack_runs_as_alone(on, CHAINS)


def test_stacked_quadratics_run_as_they_do_alone_with_their_own_default_methods():
    assert_stack_runs_as_alone(run, [quadratic(i) for i in range(3)])


FEATURES = np.random.default_rng(0).normal(size=(3, 6, 2))
FAMILIES = {
    "with noise": lambda i: problems.with_noise(quadratic(i), B=1 + i, C=i, student=5 + i),
    "linear": lambda i: problems.linear(CHAINS[i], A=[1, 2 + i, 3], b=[0, 1, i]),
    "td": lambda i: problems.td(problems.garnet(4, 2, 4, seed=i), 0.5 + i / 10, features=2),
    "tabular td": lambda i: problems.td(problems.garnet(4, 2, 4, seed=i), 0.5 + i / 10),
    "token": lambda i: problems.token_regression(FEATURES[i], np.arange(6), 1 - np.eye(3), batch=2),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_other_ready_problems_keep_their_fields_and_gaps_in_a_stack(family):
    def evaluate(problem):
        field = problem.oracle(KEY, problem.chain.init(KEY)).field(problem.x0 + 1)
        return jnp.append(field, problem.gap(problem.x_star + 1))

    instances = [FAMILIES[family](i) for i in range(3)]
    stacked = jax.jit(jax.vmap(evaluate))(stack(instances))
    alone = jax.jit(lambda: [evaluate(each) for each in instances])()
    np.testing.assert_allclose(stacked, alone, rtol=1e-12)


@pytest.mark.parametrize("n", [1, 3, 4, 7, 255])
def test_a_stacked_uniform_distribution_draws_the_same_at_every_boundary(n):
    edges = [-(-j * 2**64 // n) for j in range(n + 1)] + [j * 2**56 for j in range(257)]
    bits = [b for edge in edges for b in (edge - 1, edge) if 0 <= b < 2**64]
    high, low = np.array([divmod(b, 2**32) for b in bits], np.uint32).T
    draw = jax.jit(jax.vmap(chains.Distribution.draw, (None, 0, 0)))
    drawn = draw(chains.Distribution(np.full(n, 1 / n)), high, low)
    np.testing.assert_array_equal(drawn, [b * n >> 64 for b in bits])


def test_no_instance_gets_the_analysis_of_another():
    stacked = stack([quadratic(0), quadratic(1)])
    second = jax.tree.map(lambda leaf: leaf[1], stacked)
    for problem in (stacked, second):
        with pytest.raises(mcjax.InputError, match="part of a stack"):
            _ = problem.chain.analysis
        with pytest.raises(mcjax.InputError, match="part of a stack"):
            _ = problem.constants
    with pytest.raises(mcjax.InputError, match="argument of jit"):
        jax.jit(lambda chain: chain.analysis.stationary)(CHAINS[0])
    np.testing.assert_array_equal(second.x_star, quadratic(1).x_star)


def test_the_analysis_survives_a_copy_and_filter_jit():
    stationary = eqx.filter_jit(lambda chain: chain.analysis.stationary)
    for chain in CHAINS:
        assert jax.device_put(chain).analysis is chain.analysis
        np.testing.assert_array_equal(stationary(chain), chain.analysis.stationary)


def test_a_traced_matrix_is_refused_with_the_remedy():
    with pytest.raises(mcjax.InputError, match="matrix is traced.*stack them first"):
        jax.jit(lambda p: chains.finite([[p, 1 - p], [0.5, 0.5]]))(0.3)


@pytest.mark.parametrize(
    ("part", "other"),
    [("x0", np.array(100.0)), ("chain", mcjax.chains.sticky(2, 0.99)), ("gap", lambda x: x**4)],
)
def test_an_edited_problem_does_not_answer_for_the_original(part, other):
    problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0.1)
    on_device = jax.tree.map(jax.device_put, problem)
    assert on_device.constants == problem.constants
    edited = eqx.tree_at(lambda problem: getattr(problem, part), problem, other)
    with pytest.raises(mcjax.InputError, match="changed after it was built"):
        mcjax.studies.convergence(edited, key=jax.random.key(0), runs=64, steps=10)


def own_problem(loss):
    return mcjax.Problem(CHAINS[0], x0=1.0, loss=loss, gap=abs)


class Labelled(mcjax.Chain):
    label: str

    def init(self, key):
        return 0

    def step(self, key, z):
        return z


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (chains.iid, [2, 2, 3], r"0 and 2 .* part of Independent has the shapes \(2,\) and \(3,\)"),
        (
            lambda chain: problems.quadratic(chain, [1, 1, 1], [1, 0, 1]),
            [CHAINS[0], chains.sticky(3, 0.5)],
            "Problem.chain is a MatrixChain in one, and a Sticky in the other",
        ),
        (
            lambda d: problems.linear(CHAINS[0], [np.eye(d)] * 3, np.ones((3, d))),
            [1, 2],
            r"Problem.x0 has the shapes \(1,\) and \(2,\)",
        ),
        (
            lambda shift: own_problem(lambda x, z: (x - shift) ** 2),
            [1.0, 2.0],
            "Problem.loss is another function in each.*Partial",
        ),
        (
            lambda average: mcjax.sgd(0.1, average=average),
            ["step", "uniform"],
            r"SGD.average differs \('step' and 'uniform'\)",
        ),
        (mcjax.sgd, [0.1, mcjax.schedules.harmonic(1, 1)], "SGD.schedule is a Constant in one"),
        (Labelled, ["a", "a"], "Labelled.label is 'a', which is no array"),
        (abs, [], "at least one instance"),
    ],
)
def test_instances_that_do_not_stack_are_refused_with_the_part_that_differs(
    make, arguments, message
):
    instances = [make(argument) for argument in arguments]
    with pytest.raises(mcjax.InputError, match=message):
        stack(instances)


def test_the_remedy_for_a_closure_works():
    def loss(shift, x, z):
        return (x - shift) ** 2 / 2

    instances = [own_problem(jax.tree_util.Partial(loss, shift)) for shift in (2.0, 3.0)]
    assert_stack_runs_as_alone(lambda problem: run(problem, mcjax.sgd(0.1)), instances)


def test_sticky_chains_share_one_program():
    def program(stay):
        problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, stay), [1, 1], [1, -1])
        return mcjax.engine.Simulation(problem, mcjax.sgd(0.1), KEY, None).program

    assert program(0.5) == program(0.8)
