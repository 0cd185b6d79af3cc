"""The remedies in warnings and errors work when they are followed to the letter."""

import re

import jax.numpy as jnp
import networkx
import numpy as np
import pytest
from scipy import sparse
from support import KEY, diabetes, harmonic

import mcjax
from mcjax import InputError, chains, problems, schedules
from mcjax.theory import pl

WORLD = problems.garnet(6, 2, 3)
SPINS = np.array([[[0.1, 3], [-3, 0.1]], [[0.1, -3], [3, 0.1]]])
PROBLEMS = {
    "ill-conditioned": lambda: problems.quadratic(None, [np.diag([0.02, 3])], [[1, 1]]),
    "indefinite": lambda: problems.quadratic(chains.iid(2), [-2, 2.2], [0, 0], x0=1),
    "rotating": lambda: problems.linear(chains.iid(2), SPINS, np.zeros((2, 2)), x0=1),
    "sheared": lambda: problems.linear(chains.iid(1), [[[1, 2.1], [0, 1]]], [[0, 0]], x0=1),
    "noisy": lambda: problems.with_noise(problems.quadratic(None, [1], [1]), A=30),
    "tabular TD": lambda: problems.td(WORLD, 0.9),
    "TD": lambda: problems.td(WORLD, 0.9, features=3),
}


def number(pattern, text):
    return float(re.search(rf"{pattern} ([\d,]+\.?\d*(e[-+]\d+)?)", text)[1].replace(",", ""))


def refusal(call):
    with pytest.raises(InputError) as caught:
        call()
    return str(caught.value)


def largest_growth(problem, method):
    means = problem.exact_mean(method, steps=np.arange(300))
    return means.max() / means[0]


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_advised_larger_steps_do_not_blow_up(name):
    problem = PROBLEMS[name]()
    (caution,) = problem.cautions(harmonic(0.1 / problem.facts.largest_curvature, 1), 10**9)
    a, k0 = number("a >=", caution), number("k0 >=", caution)
    for factor in (1, 10):
        method = harmonic(factor * a, factor * k0)
        assert not problem.cautions(method, 10**9)
        assert largest_growth(problem, method) < 2
    assert largest_growth(problem, harmonic(10 * a, 1)) > 2


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    ("schedule", "pattern"),
    [
        (schedules.constant, "step size <="),
        (lambda a: schedules.power(a, 2, 0.05), "a <="),
        (lambda k0: schedules.power(100, k0, 0.7), "k0 >="),
    ],
    ids=["constant", "slow decay", "decay"],
)
def test_the_advised_smaller_steps_do_not_blow_up(name, schedule, pattern):
    problem = PROBLEMS[name]()
    (caution,) = problem.cautions(mcjax.sgd(schedule(10)), 10**9)
    method = mcjax.sgd(schedule(number(pattern, caution)))
    assert not problem.cautions(method, 10**9)
    assert largest_growth(problem, method) < 2


def conditioning_caution(problem):
    (caution,) = problem.cautions(problem.default_method(), 1000)
    assert not problem.cautions(problem.default_method(), int(number("Run", caution)))
    return caution


def test_standardizing_is_advised_only_where_it_helps():
    features, targets = diabetes(False)
    promised = number(
        "ratio to", conditioning_caution(problems.token_regression(features, targets))
    )
    varies = features.std(axis=0) > 0
    columns = features[:, varies]
    standardized = np.c_[
        (columns - columns.mean(axis=0)) / columns.std(axis=0), features[:, ~varies]
    ]
    facts = problems.token_regression(standardized, targets).facts
    assert facts.largest_curvature / facts.mu == pytest.approx(promised, rel=0.01)

    noise = np.random.default_rng(0).normal(size=(50, 2))
    collinear = problems.token_regression(noise @ [[1, 1], [0, 0.01]], np.ones(50))
    for problem in (collinear, problems.td(WORLD, 0.99), PROBLEMS["ill-conditioned"]()):
        assert "features" not in conditioning_caution(problem)


def test_the_sign_of_an_unstable_field_is_questioned_only_if_the_other_is_stable():
    chain = chains.iid(1)
    assert "pass -A and -b" in refusal(lambda: problems.linear(chain, [-1], [1]))
    A, b = jnp.array([[[-1.0, 0], [0, 1]]]), jnp.zeros((1, 2))
    message = refusal(lambda: problems.linear(chain, A, b))
    assert "-A" not in message
    names = {"mcjax": mcjax, "jnp": jnp, "chain": chain, "A": A, "b": b, "x0": np.ones(2)}
    problem = eval(re.search(r"mcjax\.Problem\(.*\)", message)[0], names)
    result = mcjax.simulate(problem, mcjax.sgd(0.1), key=KEY, runs=1, steps=5)
    np.testing.assert_allclose(result.final.x[0], [1.1**5, 0.9**5])


def test_independent_features_are_not_called_dependent():
    features = np.c_[np.ones(6), 1e8 * np.arange(6)]
    assert "one size" in refusal(lambda: problems.td(WORLD, 0.9, features=features))
    problems.td(WORLD, 0.9, features=features / features.max(axis=0))
    assert "features" not in refusal(lambda: problems.td(WORLD, 1 - 1e-14))


def test_start_is_asked_for_only_where_it_helps():
    assert "Give `start`" in refusal(lambda: chains.finite(np.eye(2)))
    chain = chains.finite(np.eye(2), start=0)
    assert "start" not in refusal(lambda: problems.quadratic(chain, [1, 1], [0, 1]))


def test_the_lazy_chain_fixes_a_periodic_walk_and_keeps_its_objective():
    data = np.ones((4, 1)), np.arange(4.0)
    problem = problems.token_regression(*data, networkx.path_graph(3), nodes=[0, 1, 1, 2])
    (caution,) = problem.cautions(problem.default_method(), 1000)
    names = {"chains": chains, "P": problem.chain.analysis.matrix, "I": np.eye(3)}
    lazy = eval(re.search(r"chains\.finite\(.*\)", caution)[0], names)
    problem = problems.token_regression(*data, lazy, nodes=[0, 1, 1, 2])
    assert not problem.cautions(problem.default_method(), 1000)


@pytest.mark.parametrize(
    "transitions",
    [
        WORLD.transitions.swapaxes(0, 1),
        WORLD.transitions.swapaxes(1, 2),
        WORLD.transitions.reshape(12, 6),
        sparse.coo_array(WORLD.transitions.swapaxes(0, 1)),
        sparse.csr_array(WORLD.transitions.reshape(12, 6)),
    ],
)
def test_the_advised_rearrangement_gives_the_process(transitions):
    message = refusal(lambda: problems.mdp(transitions, np.ones(6)))
    arranged = eval(re.search(r"pass (.*)\.$", message)[1], {"np": np, "transitions": transitions})
    np.testing.assert_allclose(problems.mdp(arranged, np.ones(6)).transitions, WORLD.transitions)


def test_the_least_a_of_the_theorems_is_rounded_up():
    constants = pl.Constants(mu=1.5, L=2, Lg=2, A=0, B=0, C=1, d=1, t=1)
    a = number("Take a >=", refusal(lambda: pl.mean_bound(constants, a=1, k0=10, gap0=0)))
    assert pl.mean_bound(constants, a=a, k0=10, gap0=0).k0_min > 0
