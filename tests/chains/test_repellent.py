import networkx
import numpy as np
import pytest
from support import KEY, counts_agree, harmonic, means_agree, paths, sign_problem

import mcjax
from mcjax import InputError, chains, problems

LAW = np.array([0.1, 0.15, 0.2, 0.25, 0.3])
GRAPH = networkx.lollipop_graph(3, 2)
BASE = chains.metropolis_walk(GRAPH, LAW)
VALUES = np.array([3.0, 1.0, 0.0, -1.0, -2.0])
STEPS = 4000


def limit_variance(strength):
    """k times the variance of the mean of VALUES along the walk, from the base chain's spectrum."""
    root = np.sqrt(LAW)
    eigenvalues, vectors = np.linalg.eigh(root[:, None] * BASE.analysis.matrix.toarray() / root)
    parts = ((root * VALUES) @ vectors[:, :-1]) ** 2
    rest = eigenvalues[:-1]
    return np.sum(parts * (1 + rest) / (1 - rest) / (2 * strength * (1 + rest) + 1))


def test_the_first_moves_have_the_probabilities_of_the_formula():
    runs = 50_000
    walk = chains.self_repellent(BASE, 3)
    nodes = paths(walk, runs, 2, view=lambda z: z.node, backend="fused")
    counts = np.zeros((5, 5, 5))
    np.add.at(counts, tuple(nodes.T), 1)

    def probabilities(strength):
        def moves(*path):
            visits = 5 * LAW + np.bincount(path, minlength=5)
            weights = BASE.analysis.matrix.toarray()[path[-1]] * (visits / LAW) ** -strength
            return weights / weights.sum()

        return [[LAW[i] * moves(i)[j] * moves(i, j) for j in range(5)] for i in range(5)]

    assert counts_agree(counts, runs, probabilities(3))
    assert not counts_agree(counts, runs, probabilities(2.5))


@pytest.mark.slow
def test_the_law_stays_and_the_variance_falls_as_the_spectrum_says():
    variances = []
    for strength in (0.0, 1.0, 4.0):
        walk = chains.self_repellent(BASE, strength)
        visits = paths(walk, 1000, STEPS, view=lambda z: z.visits, record=[STEPS], backend="fused")
        shares = visits[:, -1] / (STEPS + 1)
        assert means_agree(shares, LAW)
        scaled_squares = STEPS * ((shares - LAW) @ VALUES) ** 2
        assert means_agree(scaled_squares, limit_variance(strength))
        assert not means_agree(scaled_squares, limit_variance(2 * strength + 1))
        variances.append(scaled_squares.mean())
    assert variances == sorted(variances, reverse=True)


def test_it_replaces_the_chain_of_a_ready_problem():
    plain = problems.quadratic(BASE, np.ones(5), VALUES)
    problem = problems.with_repellence(plain, 4.0)
    # With the step size 1 / (k + 1), the iterate is the mean of the values so far.
    with pytest.warns(UserWarning, match="too small"):
        result = mcjax.simulate(
            problem, harmonic(1, 1), key=KEY, runs=1000, steps=STEPS, backend="fused"
        )
    assert means_agree(2 * STEPS * result["gap"][:, -1], limit_variance(4))
    assert problem.constants.t is None
    assert "failed" in [hypothesis.status for hypothesis in problem.facts.hypotheses]
    for answer in (problem.limit_law, lambda: problem.exact_mean(steps=[1])):
        with pytest.raises(InputError):
            answer()


def test_a_users_loss_gets_the_node():
    problem = problems.with_repellence(sign_problem(), 1.0)
    walker = chains.Walker(np.int32(1), np.array([5, 7], np.uint32))
    assert problem.loss(2.0, walker) == 4.5


@pytest.mark.parametrize(
    ("chain", "strength", "message"),
    [
        (BASE, -1, "at least 0"),
        (chains.finite([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]]), 1, "reversible"),
        (chains.iid([0.5, 0.5, 0]), 1, "state 2"),
        (chains.transitions(chains.min_sep(35, 4, 0.2)), 1, "finite chain"),
    ],
)
def test_bad_input_is_refused(chain, strength, message):
    with pytest.raises(InputError, match=message):
        chains.self_repellent(chain, strength)
