from collections import Counter
from fractions import Fraction

import jax
import jax.numpy as jnp
import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import KEY, law_agrees, paths

import mcjax
from mcjax import chains
from mcjax._util.bits import scale_bits

DIRECTED = np.array([[0.9, 0.1, 0], [0, 0.5, 0.5], [0.2, 0, 0.8]])
LAW = np.array([0.5, 0.0, 0.2, 0.3])
PAW = np.array([[0, 1, 1, 1], [1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]])
SIMPLE = PAW / PAW.sum(axis=1, keepdims=True)
METROPOLIS = np.array([[0, 2, 2, 2], [2, 1, 3, 0], [2, 3, 1, 0], [2, 0, 0, 4]]) / 6
CYCLE = sum(np.roll(np.eye(5), shift, 1) for shift in (-1, 0, 1)) / 3
CASES = {
    "dense": (lambda: chains.finite(DIRECTED), DIRECTED, np.array([10, 2, 5]) / 17),
    "sparse": (lambda: chains.finite(sparse.coo_array(DIRECTED), start=1), DIRECTED, [0, 1, 0]),
    "uniform": (lambda: chains.iid(5), np.full((5, 5), 0.2), [0.2] * 5),
    "iid": (lambda: chains.iid(LAW, start=[0.25] * 4), np.tile(LAW, (4, 1)), [0.25] * 4),
    "sticky": (lambda: chains.sticky(LAW, 0.7), 0.7 * np.eye(4) + 0.3 * LAW, LAW),
    "cycle": (lambda: chains.lazy_cycle(5), CYCLE, [0.2] * 5),
    "simple": (lambda: chains.simple_walk(PAW), SIMPLE, PAW.sum(axis=1) / 8),
    "lazy": (lambda: chains.lazy_walk(PAW), (np.eye(4) + SIMPLE) / 2, PAW.sum(axis=1) / 8),
    "metropolis": (lambda: chains.metropolis_walk(PAW), METROPOLIS, [0.25] * 4),
}


@pytest.fixture(params=["fused", pytest.param("scan", marks=pytest.mark.slow)])
def backend(request):
    """One is enough for a quick check: `test_contract` shows that both take the same path."""
    return request.param


@pytest.mark.parametrize("name", CASES)
def test_three_states_in_a_row_have_the_chains_law(name, backend):
    make, matrix, start = CASES[name]
    chain = make()
    n = len(matrix)
    np.testing.assert_allclose(chain.analysis.matrix.toarray(), matrix, atol=1e-15)
    triples = paths(chain, 100_000, 2, backend=backend) @ [n * n, n, 1]

    def law(matrix):
        return np.einsum("i,ij,jk->ijk", start, matrix, matrix).ravel()

    assert law_agrees(triples, law(matrix))
    assert not law_agrees(triples, law(0.85 * matrix + 0.15 * np.eye(n)))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_chains_work_on_users_keys(impl):
    chain = chains.sticky(LAW, 0.5)
    keys = jax.random.split(jax.random.key(1, impl=impl), (2, 20_000))
    assert law_agrees(jax.vmap(chain.step)(keys[1], jax.vmap(chain.init)(keys[0])), LAW)


def table_law(table, row):
    """The exact law of a row's draw, by counting the 2^64 bit patterns."""
    log_width = table.log_width
    first = row << log_width
    if table.rows is not None:
        first, log_width = table.rows[row].tolist()
    counts = Counter()
    size = 2**64 >> log_width
    for j, (high, low, below, above) in enumerate(table.slots[first:][: 1 << log_width].tolist()):
        taken = min(max((high << 32 | low) - j * size, 0), size)
        counts[below] += taken
        counts[above] += size - taken
    return {state: Fraction(count, 2**64) for state, count in counts.items() if count}


@given(
    st.lists(st.sampled_from([0, 1, 1, 2, 3, 0.1, 1e-12, 7.3]), min_size=1, max_size=40).filter(sum)
)
def test_alias_tables_are_exact(weights):
    row = np.array(weights) / sum(weights)
    law = table_law(chains.finite(np.tile(row, (len(row), 1)), start=0).table, len(row) - 1)
    assert set(law) == set(np.flatnonzero(row))
    for state, probability in law.items():
        assert float(probability) == pytest.approx(row[state], rel=1e-14, abs=2.0**-62)


def test_a_hub_does_not_widen_the_other_rows(backend):
    chain = chains.lazy_walk(networkx.star_graph(3000), start=0)
    assert len(chain.table.slots) < 4 * 3000
    assert table_law(chain.table, 7) == {0: 0.5, 7: 0.5}
    law = np.r_[0.5, np.full(3000, 0.5 / 3000)]
    assert law_agrees(paths(chain, 200_000, 2, backend=backend)[:, 2], law)


def test_the_extreme_bits_never_draw_an_impossible_state():
    table = chains.finite(np.tile([0, 0.5, 0, 0.5, 0], (5, 1))).table
    ends = jnp.array([0, 2**32 - 1], jnp.uint32)
    assert [int(table.draw(0, end, end)) for end in ends] == [1, 3]


def test_a_transition_of_probability_1e_12_needs_the_low_word():
    table = chains.finite([[1e-12, 1 - 1e-12], [0.5, 0.5]]).table
    cut = int(1e-12 * 2**63) * 2

    def draw(low):
        return int(table.draw(0, jnp.uint32(0), jnp.uint32(low)))

    assert (draw(cut - 1), draw(cut)) == (0, 1)


@given(st.integers(0, 2**64 - 1), st.integers(1, 2**31 - 1) | st.sampled_from([1, 2, 3, 2**20]))
def test_scaled_bits_are_the_exact_quotient(bits, n):
    high, low = map(jnp.uint32, divmod(bits, 2**32))
    assert int(scale_bits(high, low, n)) == bits * n >> 64


def test_rounded_rows_are_rescaled_and_never_leave_the_states(backend):
    with pytest.warns(mcjax.SimulationWarning, match="rescaled"):
        chain = chains.finite([[0.3333, 0.3333, 0.3333, 0]] * 4)
    assert law_agrees(paths(chain, 100_000, 9, backend=backend), [1 / 3, 1 / 3, 1 / 3, 0])


def test_several_closed_classes_need_a_start(backend):
    matrix = [[1, 0, 0], [0.3, 0.4, 0.3], [0, 0, 1]]
    with pytest.raises(mcjax.InputError, match=r"no unique stationary distribution.*\{0\}, \{2\}"):
        chains.finite(matrix)
    ends = paths(chains.finite(matrix, start=1), 10_000, 40, backend=backend)[:, -1]
    assert law_agrees(ends, [0.5, 0, 0.5])


def test_graph_weights_count_only_when_asked_for():
    karate = networkx.karate_club_graph()
    assert chains.simple_walk(karate).analysis.stationary.max() == pytest.approx(17 / 156)
    weighted = chains.simple_walk(karate, weighted=True)
    assert weighted.analysis.stationary.max() == pytest.approx(48 / 462)


def test_metropolis_reaches_any_target():
    target = np.random.default_rng(0).dirichlet(np.ones(34))
    matrix = chains.metropolis_walk(networkx.karate_club_graph(), target).analysis.matrix
    np.testing.assert_allclose(target @ matrix, target, rtol=1e-12)


def test_large_structured_chains_need_no_table():
    for chain in (chains.iid(10**6), chains.sticky(10**6, 0.9), chains.lazy_cycle(10**6)):
        assert 0 <= int(chain.step(KEY, chain.init(KEY))) < 10**6


def test_transitions_overlap(backend):
    chain = chains.transitions(chains.finite(DIRECTED))
    pairs = paths(chain, 20_000, 3, view=jnp.stack, backend=backend)
    np.testing.assert_array_equal(pairs[:, :-1, 1], pairs[:, 1:, 0])
    assert law_agrees(pairs[:, 0] @ [3, 1], (np.array([[10], [2], [5]]) / 17 * DIRECTED).ravel())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: chains.finite(DIRECTED.T), "transpose"),
        (lambda: chains.finite([[0.9, 0.9], [0.5, 0.5]]), "row 0 sums to 1.8"),
        (lambda: chains.finite([[1.5, -0.5], [0.5, 0.5]]), "-0.5 in row 0, column 1"),
        (lambda: chains.finite([[np.nan, 1], [0.5, 0.5]]), "finite"),
        (lambda: chains.finite([[0.5, 0.5]]), "square"),
        (lambda: chains.finite(DIRECTED, start=3), "start must be a whole number from 0 to 2"),
        (lambda: chains.finite(DIRECTED, start="stationery"), "Did you mean 'stationary'"),
        (lambda: chains.finite(DIRECTED, start=[0.5, 0.5]), "each of 3 states"),
        (lambda: chains.sticky(3, 1.0), "below 1"),
        (lambda: chains.lazy_cycle(2), "from 3"),
        (lambda: chains.simple_walk(np.kron(np.eye(2), PAW)), "2 components"),
        (lambda: chains.metropolis_walk(PAW, LAW), "0 at node 1"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(mcjax.InputError, match=message):
        make()


@pytest.mark.parametrize("n", [1, 16, 37])
def test_a_chain_of_any_size_keeps_its_draws(n):
    keys = jax.random.split(jax.random.key(0), 500)
    for chain in (chains.iid(n), chains.sticky(n, 0.5), chains.lazy_cycle(n + 2)):
        resizable = chains.of_any_size(chain)
        starts = jax.vmap(chain.init)(keys)
        np.testing.assert_array_equal(jax.vmap(resizable.init)(keys), starts, strict=True)
        moved = jax.vmap(chain.step)(keys[::-1], starts)
        np.testing.assert_array_equal(jax.vmap(resizable.step)(keys[::-1], starts), moved)
