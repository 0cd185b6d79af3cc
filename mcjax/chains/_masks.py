"""Sets of examples as bit masks: example i is bit i % 32 of the uint32 word i // 32."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from mcjax._util.jax_helpers import PyTree, look_up
from mcjax.chains._forward_mode import forward_mode_only

_FEW_WORDS = 16  # to rewrite so many is quicker than to index one


def empty(n: int, *leading: int) -> jax.Array:
    """The mask of none of n examples, or an array of such masks with the `leading` axes."""
    return jnp.zeros((*leading, _word_count(n)), jnp.uint32)


def full(n: int) -> jax.Array:
    """The mask of all n examples."""
    return by_label(jnp.zeros(n, jnp.int32), 1)[0]


def single(example: jax.Array, n: int, where: ArrayLike = True) -> jax.Array:
    """The mask of one of n examples; the empty mask unless `where`."""
    words = jnp.arange(_word_count(n), dtype=jnp.int32)
    return jnp.where(words == example >> 5, _bit(example, where), 0)


def with_member(mask: jax.Array, example: jax.Array, where: jax.Array) -> jax.Array:
    """The mask with an example that it does not hold yet; unchanged unless `where`."""
    if len(mask) <= _FEW_WORDS:
        return mask | single(example, 32 * len(mask), where)
    word = (example >> 5).astype(jnp.uint32)
    return mask.at[word].add(_bit(example, where), mode="clip")


def by_label(labels: jax.Array, count: int) -> jax.Array:
    """For each label below `count`, the mask of the examples that have it."""
    examples = jnp.arange(len(labels), dtype=jnp.uint32)
    masks = empty(len(labels), count)
    return masks.at[labels, examples >> 5].add(jnp.uint32(1) << (examples & 31), mode="drop")


def as_booleans(mask: jax.Array, n: int) -> jax.Array:
    """Whether each of the n examples is in the mask."""
    bits = (mask[:, None] >> jnp.arange(32, dtype=jnp.uint32)[None, :]) & 1
    return bits.ravel()[:n].astype(bool)


def count_members(mask: jax.Array) -> jax.Array:
    """How many examples the mask holds, as a uint32."""
    return lax.population_count(mask).sum(dtype=jnp.uint32)


def member_at(mask: jax.Array, rank: jax.Array) -> jax.Array:
    """The example that has `rank` others of the mask before it."""
    counts = lax.population_count(mask).astype(jnp.int32)
    is_earlier_word = jnp.cumsum(counts, dtype=jnp.int32) <= rank
    word = is_earlier_word.sum(dtype=jnp.int32)
    bits = mask[word]
    rank = rank - jnp.where(is_earlier_word, counts, 0).sum(dtype=jnp.int32)

    # Halve the word until one bit is left.
    place = 0
    for width in (16, 8, 4, 2, 1):
        in_lower_half = lax.population_count(bits & (2**width - 1)).astype(jnp.int32)
        is_in_upper_half = rank >= in_lower_half
        bits = jnp.where(is_in_upper_half, bits >> width, bits)
        rank -= in_lower_half * is_in_upper_half.astype(jnp.int32)
        place += jnp.int32(width) * is_in_upper_half.astype(jnp.int32)
    return 32 * word + place


class _PartialSum(NamedTuple):
    words_left: jax.Array  # a mask over the words: those that have members and are not yet begun
    word: jax.Array
    bits_left: jax.Array  # of that word
    total: PyTree


def sum_over_members(mask: jax.Array, term: Callable[[jax.Array], PyTree], zero: PyTree) -> PyTree:
    """The sum of term(example) over a mask, in as many iterations as it has examples."""

    def is_unfinished(partial: _PartialSum) -> jax.Array:
        return (partial.bits_left != 0) | (partial.words_left != 0).any()

    def add_last_member(partial: _PartialSum) -> _PartialSum:
        begins_a_word = partial.bits_left == 0
        word = jnp.where(begins_a_word, _last_member(partial.words_left), partial.word)
        bits = jnp.where(begins_a_word, look_up(mask, word), partial.bits_left)
        example = 32 * word + _highest_bit(bits)
        return _PartialSum(
            words_left=partial.words_left ^ single(word, len(mask), where=begins_a_word),
            word=word,
            bits_left=bits ^ _bit(example),
            total=jax.tree.map(jnp.add, partial.total, term(example)),
        )

    start = _PartialSum(_from_booleans(mask != 0), jnp.int32(0), jnp.uint32(0), zero)
    return forward_mode_only(lax.while_loop(is_unfinished, add_last_member, start).total)


def _from_booleans(is_member: jax.Array) -> jax.Array:
    """The inverse of `as_booleans`."""
    bits = _bit(jnp.arange(len(is_member), dtype=jnp.int32), is_member)
    width = min(len(bits), 32)
    return lax.reduce_or(jnp.pad(bits, (0, -len(bits) % width)).reshape(-1, width), [1])


def _last_member(mask: jax.Array) -> jax.Array:
    """The highest example in the mask; -1 if it is empty."""
    words = jnp.arange(len(mask), dtype=jnp.int32)
    word = jnp.where(mask != 0, words, 0).max()
    bits = lax.reduce_or(jnp.where(words == word, mask, 0), [0])
    return 32 * word + _highest_bit(bits)


def _highest_bit(bits: jax.Array) -> jax.Array:
    return 31 - lax.clz(bits).astype(jnp.int32)


def _bit(example: jax.Array, where: ArrayLike = True) -> jax.Array:
    """An example's bit within its word; 0 unless `where`."""
    return jnp.asarray(where, jnp.uint32) << (example & 31).astype(jnp.uint32)


def _word_count(n: int) -> int:
    return (n + 31) // 32
