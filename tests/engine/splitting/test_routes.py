"""Routes to a large gap that the gap does not show, and the picture of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import FALSE_ALARM, KEY

import mcjax
from mcjax import chains
from mcjax._util.errors import quiet

STEPS = 60
SIZE = 0.05
STICKY = np.array([[0.4, 0.4, 0.2], [0.4, 0.4, 0.2], [0.2, 0.2, 0.6]])


def tail_of(problem, level, down_to, **options):
    window = {"steps": STEPS, "envelope": lambda k: level, "down_to": down_to}
    with quiet():  # these tails end, or have steps
        return mcjax.deep_tail(problem, mcjax.sgd(SIZE), key=KEY, **window | options)


def assert_found(tail, probability, *, at_most=1):
    """The sure interval is narrow, and meets the range from the probability to a multiple of it."""
    _, low, high = tail.survival(1.0, confidence=1 - FALSE_ALARM)
    assert probability / 4 < low <= at_most * probability
    assert probability <= high < 10 * at_most * probability


def with_offsets(chain, offsets, state=lambda z: z):
    def field(x, z, key):
        return x - jnp.asarray(offsets)[state(z)]

    return mcjax.Problem(chain, x0=0.0, grad=field, gap=lambda x: x**2 / 2)


def small_weight(angle):
    """The second direction is multiplied by 1.2 in the state 2, and otherwise by 0.5."""
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    hessians = [turn @ np.diag([1.0, h]) @ turn.T for h in (10, 10, -4)]
    offsets = np.outer([1, -1, 0], turn[:, 0])
    return mcjax.problems.quadratic(chains.finite(STICKY), hessians, offsets, x0=0.002 * turn[:, 1])


def probability_of_small_weight(level):
    """That the second direction alone takes the gap above the level."""
    visits = np.arange(STEPS + 1)
    law, probability = np.outer(np.full(3, 1 / 3), visits == 0), 0.0
    for k in range(1, STEPS + 1):
        law[2] = np.roll(law[2], 1)
        has_crossed = 8 / 3 * (0.002 * 1.2**visits * 0.5 ** (k - visits)) ** 2 > level
        probability += law[:, has_crossed].sum()
        law = STICKY.T @ np.where(has_crossed, 0, law)
    return probability


@pytest.fixture(scope="module")
def hidden():
    return tail_of(small_weight(0), 0.35, 1e-7)


def test_a_small_weight_that_grows_in_a_sticky_state(hidden):
    assert_found(hidden, probability_of_small_weight(0.35), at_most=1.5)


def test_the_same_along_a_direction_that_is_no_coordinate():
    tail = tail_of(small_weight(0.7), 0.35, 1e-7)
    assert_found(tail, probability_of_small_weight(0.35), at_most=1.5)


def test_a_far_node_of_a_ring():
    chain = chains.lazy_cycle(68, start=0)
    offsets = np.resize([1.0, -1.0], 68)
    offsets[33:36] = -1, 40, -40
    law, probability = np.eye(68)[0], 0.0
    for _ in range(STEPS):
        probability += law[34:36].sum()
        law = np.where(abs(offsets) > 1, 0, law) @ chain.analysis.matrix
    assert_found(tail_of(with_offsets(chain, offsets), 0.45, 1e-8), probability)


def test_a_rare_move_of_a_wrapped_chain(backend):
    chain = chains.finite(np.tile([0.5, 0.5 - 1e-8, 1e-8], (3, 1)))
    problem = with_offsets(chains.transitions(chain), [1.0, -1, 100], lambda pair: pair[0])
    assert_found(tail_of(problem, 0.5, 1e-7, backend=backend), STEPS * 1e-8)


def test_a_rare_set_of_data():
    problem = mcjax.Problem(
        chains.iid(1),
        x0=0.0,
        data=lambda key: jnp.where(jax.random.bernoulli(key, 1e-8), 100.0, 0.0),
        grad=lambda x, z, key, offset: x - offset,
        gap=lambda x, offset: x**2 / 2,
    )
    assert_found(tail_of(problem, 0.5, 1e-9), 1e-8)


def test_a_route_is_one_runs_own_way_to_the_bound(hidden, tmp_path):
    hidden.save(tmp_path / "tail.nc")
    routes = mcjax.load(tmp_path / "tail.nc").routes
    assert 1e-8 < hidden.survival(routes.c).value < 1e-6
    assert list(routes.coordinates) == ["x[0]", "x[1]"]
    assert len(routes.steps) == 4
    for place, steps in enumerate(routes.steps):
        last = int(np.nanargmax(steps))
        np.testing.assert_array_equal(steps[: last + 1], range(last + 1))
        states = routes.chain[place, :last]
        weight = 0.002 * np.cumprod(np.r_[1, np.where(states == 2, 1.2, 0.5)])
        np.testing.assert_allclose(routes.coordinates["x[1]"][place, : last + 1], weight, rtol=1e-9)
        is_beyond = routes.gap[place] > routes.bound[place]
        assert np.flatnonzero(is_beyond).tolist() == [last]


def test_the_picture_has_the_gap_the_state_and_the_chain(hidden):
    gap, _, weight, chain = mcjax.plot.routes(hidden, Figure()).axes[:4]
    assert [ax.get_ylabel() for ax in (gap, weight, chain)] == ["gap", "x[1]", "run"]
    np.testing.assert_array_equal(gap.lines[0].get_ydata(), hidden.routes.gap[0])
    np.testing.assert_array_equal(weight.lines[3].get_ydata(), hidden.routes.coordinates["x[1]"][3])
    assert len(chain.collections) == 4
