"""Rare draws keep every probability, once they are weighted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats
from support import KEY, means_agree

from mcjax import chains
from mcjax._util import cuts
from mcjax.engine.splitting._rare_draws import Tilt, tilted

COUNT = 2**16
RARE = 1e-9
LAW = np.array([0.5, 0.5 - RARE, RARE])
MATRIX = chains.finite(np.tile(LAW, (3, 1)))


def drawn(function, *state):
    """Results, of which half come from a rare draw, and their weights."""

    def one(key, uniforms):
        result, density = tilted(function, Tilt(uniforms[0] < 0.5, *uniforms[1:]), [key], *state)
        return result, 2 / (1 + density)

    uniforms = np.random.default_rng(0).random((COUNT, 3))
    return jax.jit(jax.vmap(one))(jax.random.split(KEY, COUNT), uniforms)


def star():
    """A table with rows of several widths, and a rare move from the node 1 to the node 2."""
    matrix = sparse.lil_array((600, 600))
    matrix[0, :16] = 1 / 16
    matrix[1:, 0] = 1
    matrix[1, [0, 2]] = 1 - RARE, RARE
    return chains.finite(matrix.tocsr(), start=0)


def in_a_branch(key):
    is_taken = jax.random.normal(jax.random.fold_in(key, 7)) > 0
    return jax.lax.cond(is_taken, lambda: MATRIX.step(key, 0), lambda: jnp.int32(0))


def of_several(key):
    return jax.vmap(MATRIX.step)(jax.random.split(key, 4), jnp.zeros(4, jnp.int32))[3]


def coupled(key):
    both = jax.tree.map(
        lambda *leaves: jnp.stack(leaves), chains.finite(np.full((3, 3), 1 / 3)), MATRIX
    )
    return jax.vmap(lambda chain: chain.step(key, 0))(both)


EVENTS = {
    "a normal number": (lambda key: jax.random.normal(key, (3,))[1] < -6, stats.norm.sf(6)),
    "a coin": (lambda key: jax.random.bernoulli(key, RARE), RARE),
    "a matrix": (lambda key: MATRIX.step(key, 0) == 2, RARE),
    "a ragged matrix": (lambda key: star().step(key, 1) == 2, RARE),
    "a start": (lambda key: chains.iid(3, start=LAW).init(key) == 2, RARE),
    "a rare state": (lambda key: chains.sticky(LAW, 0.5).step(key, 0) == 2, RARE / 2),
    "a rare switch": (lambda key: chains.sticky(2, 1 - RARE).step(key, 0) == 1, RARE / 2),
    "pairs": (lambda key: chains.transitions(MATRIX).init(key)[1] == 2, RARE),
    "under jit": (lambda key: jax.jit(lambda key: MATRIX.step(key, 0))(key) == 2, RARE),
    "in a branch": (lambda key: in_a_branch(key) == 2, RARE / 2),
    "coupled chains": (lambda key: coupled(key)[1] == 2, RARE),
    "under vmap": (lambda key: of_several(key) == 2, RARE),
}


@pytest.mark.parametrize("name", EVENTS)
def test_a_rare_event_is_found_with_its_probability(name):
    event, probability = EVENTS[name]
    has_happened, weights = drawn(event)
    estimates = np.where(has_happened, weights, 0)
    assert means_agree(np.c_[estimates, weights], [probability, 1])
    assert not means_agree(estimates, 2 * probability)
    assert not means_agree(has_happened, probability)


def test_all_that_share_a_key_share_its_draw():
    def twice(key, counter):
        in_a_loop = jax.lax.fori_loop(0, counter, lambda _, __: jax.random.normal(key), 0.0)
        return jnp.stack([jax.random.normal(key), jax.random.normal(key, (2,))[0], in_a_loop])

    numbers, weights = map(np.asarray, drawn(twice, np.int32(1)))
    np.testing.assert_allclose(numbers, numbers[:, :1].repeat(3, axis=1), rtol=1e-12)
    assert numbers.max() > 6
    assert means_agree(np.c_[weights, weights * numbers[:, 0] ** 2], [1, 1])


def test_nothing_is_tilted_if_a_key_is_kept_or_is_not_the_fresh_one():
    for function in (
        lambda key: (jax.random.normal(key), key),
        lambda key: (jax.random.normal(jax.random.key(1)), 0),
    ):
        (numbers, _), weights = drawn(function)
        assert np.all(weights == 1)
        assert np.abs(numbers).max() < 6


@pytest.mark.parametrize(
    ("kept", "keep", "is_tilted"),
    [
        (np.zeros(2, np.uint32), lambda key, mask: jax.random.bits(key, (2,), jnp.uint32), True),
        (KEY, lambda key, own: jax.random.split(own)[0], True),
        (
            jax.random.key_data(KEY),
            lambda key, own: jax.random.key_data(key) + 0 * jax.random.bits(own, (2,), jnp.uint32),
            False,
        ),
    ],
    ids=["a mask", "a key of its own", "the words of the step's key"],
)
def test_only_a_step_that_keeps_its_key_goes_untilted(kept, keep, is_tilted):
    def step(key, k, state):
        return jax.random.normal(jax.random.fold_in(key, 9)), keep(key, state)

    _, density = tilted(step, Tilt(*map(jnp.asarray, (True, 0.0, 0.9))), [KEY, jnp.int32(0)], kept)
    assert (density != 1) == is_tilted


@pytest.mark.parametrize("slot_bits", [0, 5, 31])
def test_depths_are_those_of_whole_numbers(slot_bits):
    rng = np.random.default_rng(0)
    words = rng.integers(2**32, size=(2, 500), dtype=np.uint32)
    by = rng.integers(63 - slot_bits, size=500, dtype=np.uint32)
    moved = cuts.deepened(*jnp.asarray(words), jnp.uint32(slot_bits), jnp.asarray(by))
    depths = cuts.depth(*moved, jnp.uint32(slot_bits))
    width = 2 ** (64 - slot_bits)
    for old, new, shift, depth in zip(words.T.tolist(), np.transpose(moved).tolist(), by, depths):
        slot, place = divmod(old[0] << 32 | old[1], width)
        distance = min(place, width - 1 - place) >> int(shift)
        near = distance if place < width // 2 else width - 1 - distance
        assert new[0] << 32 | new[1] == slot * width + near
        assert depth == 63 - slot_bits - distance.bit_length() >= shift
