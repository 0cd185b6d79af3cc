"""Each member of a family keeps its limits, and the family reaches whatever keeps them."""

import numpy as np
import pytest

import mcjax
from mcjax import chains, problems


def members(family, count=40):
    """At random points, of which many lie on the faces of the box."""
    rng = np.random.default_rng(0)

    def drawn(low, high):
        return low + (high - low) * rng.uniform(-0.5, 1.5, np.shape(low)).clip(0, 1)

    for _ in range(count):
        yield family.member(**{name: drawn(*limits) for name, limits in family.box.items()})


@pytest.mark.parametrize("reversible", [False, True])
@pytest.mark.parametrize(("n", "limit"), [(2, 1), (3, 20), (5, 1000)])
def test_chains_mix_within_the_limit_and_some_reach_it(n, limit, reversible):
    distances, imbalances = [], []
    for member in members(chains.finite_family(n, mixing_time=limit, reversible=reversible)):
        matrix = member.value.analysis.matrix.toarray()
        stationary = np.linalg.matrix_power(matrix, 64 * limit)[0]
        np.testing.assert_allclose(member.value.start, stationary, atol=1e-9)
        deviation = np.linalg.matrix_power(matrix, limit) - stationary
        distances.append(np.abs(deviation).sum(axis=1).max() / 2)
        flows = stationary[:, None] * matrix
        imbalances.append(np.abs(flows - flows.T).max())
    assert 0.2499 < max(distances) <= 0.25
    assert (max(imbalances) < 1e-9) == (reversible or n == 2)


def test_the_family_reaches_a_chain_that_was_written_down():
    wanted = np.array([[0.9, 0.08, 0.02], [0.01, 0.7, 0.29], [0.4, 0.05, 0.55]])
    stationary = np.linalg.matrix_power(wanted, 1024)[0]
    rates = (wanted / stationary[None])[~np.eye(3, dtype=bool)]
    shares, weights = (np.sqrt(each / each.max() - 0.001 / 20) for each in (stationary, rates))
    family = chains.finite_family(3, mixing_time=20)
    chain = family.member(shares=shares, weights=weights, pace=0.45).value
    np.testing.assert_allclose(chain.analysis.matrix.toarray(), wanted, rtol=1e-10)


@pytest.mark.parametrize(("d", "symmetric", "L"), [(1, True, 3), (2, True, 0.5), (3, False, 2)])
def test_fields_have_the_given_constants(d, symmetric, L):
    family = problems.linear_family(
        chains.finite_family(3, mixing_time=5), mu=0.5, L=L, noise=2, d=d, symmetric=symmetric
    )
    norms, lengths, skews = [], [], []
    for member in members(family, 20):
        problem = eval(member.source, {"mcjax": mcjax})
        A, b = problem.recursion.hessians, problem.recursion.residuals
        np.testing.assert_array_equal(A, member.value.recursion.hessians)
        mean = np.tensordot(problem.chain.analysis.stationary, A, 1)
        assert np.linalg.eigvalsh(mean + mean.T)[0] / 2 == pytest.approx(0.5)
        np.testing.assert_allclose(problem.x_star, 0, atol=1e-12)
        norms.append(np.linalg.svd(A, compute_uv=False).max())
        lengths.append(np.linalg.norm(b, axis=1).max())
        skews.append(np.abs(A - A.mT).max())
    assert (max(norms), max(lengths)) == pytest.approx((L, 2), rel=1e-9)
    assert (max(skews) == 0) == symmetric


def test_a_field_that_keeps_the_limits_is_a_member():
    family = problems.linear_family(chains.sticky(2, 0.9), mu=1, L=3, noise=1)
    field = family.member(entries=np.array([[3.0], [-1]]), offsets=np.array([[1.0], [-1]])).value
    assert field.recursion.hessians.ravel().tolist() == [3, -1]
    assert field.recursion.residuals.ravel().tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"L": 0.5}, "L must be a finite number at least 1"),
        ({"noise": 0}, "never moves"),
        ({"chain": np.eye(2)}, "must be a finite chain"),
        ({"x0": [1, 2]}, "x0 must have shape"),
    ],
)
def test_a_bad_family_is_refused(changes, message):
    arguments = {"chain": chains.iid(2), "mu": 1, "L": 2, "noise": 1} | changes
    with pytest.raises(mcjax.InputError, match=message):
        problems.linear_family(**arguments)
