"""Minibatch samplers (Section 5.2 of the PL paper).

A batch is a bit mask over the examples. It is drawn exactly and in integers, so it is never
truncated and is the same in both precisions.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.bits import bits64, scale_bits
from mcjax.chains import _masks
from mcjax.chains._alias import Distribution
from mcjax.core import Chain

_MOST_EXAMPLES = 2**24
_MOST_SEPARATION = 2**16


class Batch(NamedTuple):
    """A subsampler's state."""

    mask: jax.Array  # this step's examples
    memory: jax.Array  # what the sampler needs of the past


class Subsampler(Chain):
    """A chain of minibatches, as `min_sep`, `reshuffling` and their like return.

    `problems.supervised` takes one. In a loss of your own, read the batch with `members`.

    Attributes:
        n: The number of examples.
        inclusion_rate: The long-run share of steps that use a given example.

    Examples:
        >>> import jax, mcjax
        >>> sampler = mcjax.chains.cyclic_poisson(4, b=2, rho=1)
        >>> sampler.members(sampler.init(jax.random.key(0))).tolist()
        [True, False, True, False]
    """

    n: int = eqx.field(static=True)
    inclusion_rate: float  # the long-run share of steps that use a given example

    def members(self, z: Batch) -> jax.Array:
        """Which examples are in a batch.

        Args:
            z: A state of this chain.

        Returns:
            A boolean for each of the n examples.
        """
        return _masks.as_booleans(z.mask, self.n)


class _Tosses(NamedTuple):
    draws: jax.Array
    next_example: jax.Array
    heads: jax.Array


class Coins(eqx.Module):
    """Independent coins for many examples, at the cost of the heads: it draws the gaps between."""

    gaps: Distribution  # geometric; the last outcome stands for a gap at least that long

    def __init__(self, rho: float, n: int) -> None:
        longest = 2 ** math.ceil(math.log2(min(n + 1, 8 / rho))) - 1
        all_tails = (1 - rho) ** np.arange(longest + 1)
        self.gaps = Distribution(all_tails * np.r_[np.full(longest, rho), 1])

    def toss(self, key: jax.Array, n: int, first: ArrayLike = 0, stride: int = 1) -> jax.Array:
        """The mask of the heads among the examples first, first + stride, ... below n."""
        longest = len(self.gaps.probabilities) - 1

        def has_examples_left(tosses: _Tosses) -> jax.Array:
            return tosses.next_example < n

        def skip_tails(tosses: _Tosses) -> _Tosses:
            gap = self.gaps.draw(*bits64(key, tosses.draws))
            example = tosses.next_example + stride * gap
            is_heads = (gap < longest) & (example < n)
            return _Tosses(
                draws=tosses.draws + 1,
                next_example=example + stride * is_heads.astype(jnp.int32),
                heads=_masks.with_member(tosses.heads, example, where=is_heads),
            )

        start = _Tosses(jnp.uint32(0), jnp.asarray(first, jnp.int32), _masks.empty(n))
        return lax.while_loop(has_examples_left, skip_tails, start).heads


class MinSep(Subsampler):
    """The sampler that `min_sep` makes. It remembers the b - 2 batches before this one."""

    b: int = eqx.field(static=True)
    rho: float
    coins: Coins
    # Of a warm start: the steps since an example's last use, or b - 1 if it is free.
    ages: Distribution | None

    def init(self, key: jax.Array) -> Batch:
        if self.ages is None:
            return Batch(self.coins.toss(key, self.n), _masks.empty(self.n, max(self.b - 2, 0)))
        ages = jax.vmap(self.ages.draw)(*bits64(key, jnp.arange(self.n)))
        newest_first = _masks.by_label(ages, self.b - 1)
        return Batch(newest_first[0], newest_first[1:])

    def step(self, key: jax.Array, z: Batch) -> Batch:
        heads = self.coins.toss(key, self.n)
        if self.b == 1:
            return Batch(heads, z.memory)
        recent = jnp.concatenate([z.mask[None], z.memory])
        resting = lax.reduce_or(recent, [0])
        return Batch(heads & ~resting, recent[:-1])

    def summed_distance_bound(self) -> float | None:
        """An upper bound on t, by coupling the examples' own b-state chains one by one.

        It is None if that would take too long.
        """
        if self.b == 1:
            return 1.0
        if self.b > 256:
            return None
        # One example's state is how many more steps it must rest.
        matrix = np.eye(self.b, k=-1)
        matrix[0, 0] = 1 - self.rho
        matrix[0, -1] = self.rho
        stationary = np.r_[self.inclusion_rate / self.rho, np.full(self.b - 1, self.inclusion_rate)]
        deviation = np.eye(self.b) - stationary
        one_step = matrix - stationary
        total = 0.0
        total_of_one = 0.0
        for _ in range(min(200_000, 10**10 // self.b**3)):
            distance = min(np.abs(deviation).sum(axis=1).max() / 2, 1 - 1e-16)
            if self.n * distance < 1e-10:
                remainder = 2 * self.n * distance * total_of_one / (1 - 2 * distance)
                return total + remainder
            total -= math.expm1(self.n * math.log1p(-distance))  # adds 1 - (1 - distance)^n
            total_of_one += distance
            deviation = deviation @ one_step
        return None


class CyclicPoisson(Subsampler):
    """The sampler that `cyclic_poisson` makes. It remembers k modulo b."""

    b: int = eqx.field(static=True)
    coins: Coins

    def init(self, key: jax.Array) -> Batch:
        return self.step(key, Batch(_masks.empty(self.n), jnp.int32(self.b - 1)))

    def step(self, key: jax.Array, z: Batch) -> Batch:
        group = jnp.where(z.memory == self.b - 1, 0, z.memory + 1)
        return Batch(self.coins.toss(key, self.n, first=group, stride=self.b), group)


class BallsInBins(Subsampler):
    """The sampler that `balls_in_bins` makes. It remembers the other bins, the next one first."""

    b: int = eqx.field(static=True)

    def init(self, key: jax.Array) -> Batch:
        choices = scale_bits(*bits64(key, jnp.arange(self.n)), self.b)
        bins = _masks.by_label(choices, self.b)
        return Batch(bins[0], bins[1:])

    def step(self, key: jax.Array, z: Batch) -> Batch:
        bins = jnp.concatenate([z.memory, z.mask[None]])
        return Batch(bins[0], bins[1:])


class Reshuffling(Subsampler):
    """The sampler that `reshuffling` makes. It remembers the examples left in this epoch."""

    batch: int = eqx.field(static=True)

    def init(self, key: jax.Array) -> Batch:
        return self.step(key, Batch(_masks.empty(self.n), _masks.empty(self.n)))

    def step(self, key: jax.Array, z: Batch) -> Batch:
        all_examples = _masks.full(self.n)
        unused = jnp.where(z.memory.any(), z.memory, all_examples)

        def remove_one(draws: jax.Array, left: jax.Array) -> jax.Array:
            rank = scale_bits(*bits64(key, draws), _masks.count_members(left))
            return left & ~_masks.single(_masks.member_at(left, rank), self.n)

        left = lax.fori_loop(0, self.batch, remove_one, unused)
        return Batch(unused ^ left, left)


def min_sep(n: int, b: int, rho: float, *, warm: bool = True) -> Subsampler:
    r"""b-min-sep: each example unused in the last b - 1 steps joins the batch with probability rho.

    Private training with correlated noise needs such a least separation. In the long run an example
    is used at the rate

    $$\frac{\rho}{1 + (b - 1) \rho}.$$

    Args:
        n: The number of examples.
        b: The least separation of two uses of an example. b = 1 is Poisson sampling.
        rho: Strictly between 0 and 1.
        warm: Start from the stationary distribution. From a cold start all examples are free, and
            the batch sizes oscillate at first.

    Returns:
        A chain of batches of random size, which may be empty.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.min_sep(5, b=4, rho=0.2).inclusion_rate
        0.125
    """
    n = _check_examples(n)
    b = checks.count("b", b, most=_MOST_SEPARATION)
    rho = checks.share("rho", rho)
    rate = rho / (1 + (b - 1) * rho)
    ages = Distribution(np.r_[np.full(b - 1, rate), rate / rho]) if warm and b > 1 else None
    return MinSep(n=n, inclusion_rate=rate, b=b, rho=rho, coins=Coins(rho, n), ages=ages)


def cyclic_poisson(n: int, b: int, rho: float) -> Subsampler:
    """Poisson sampling from b groups of examples, which take turns.

    At step k, each example i with i = k modulo b joins the batch with probability rho.

    Args:
        n: The number of examples.
        b: The number of groups, at most n.
        rho: Above 0 and at most 1.

    Returns:
        A chain of batches of random size, with the period b. An example is used at the rate
        rho / b.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.cyclic_poisson(100, b=4, rho=0.5).inclusion_rate
        0.125
    """
    n = _check_examples(n)
    rho = checks.real("rho", rho, above=0, most=1)
    b = checks.count("b", b, most=n)
    largest_group = math.ceil(n / b)
    return CyclicPoisson(n=n, inclusion_rate=rho / b, b=b, coins=Coins(rho, largest_group))


def balls_in_bins(n: int, b: int) -> Subsampler:
    """Batches that are drawn once and then repeated.

    Each example draws one of b bins at the start of a run. Step k uses bin k modulo b.

    Args:
        n: The number of examples.
        b: The number of bins.

    Returns:
        A chain of batches of random size, which uses each example once in every b steps.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.balls_in_bins(100, b=4).inclusion_rate
        0.25
    """
    b = checks.count("b", b, most=_MOST_SEPARATION)
    return BallsInBins(n=_check_examples(n), inclusion_rate=1 / b, b=b)


def reshuffling(n: int, batch: int) -> Subsampler:
    """Random reshuffling: each epoch goes through all the examples in a fresh random order.

    Args:
        n: The number of examples.
        batch: How many examples a step takes. An epoch's last batch holds what is left.

    Returns:
        A chain of batches, whose epochs have ceil(n / batch) steps.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.reshuffling(37, batch=10).inclusion_rate
        0.25
    """
    n = _check_examples(n)
    batch = checks.count("batch", batch, most=n)
    steps_per_epoch = math.ceil(n / batch)
    return Reshuffling(n=n, inclusion_rate=1 / steps_per_epoch, batch=batch)


def _check_examples(n: int) -> int:
    return checks.count("n", n, most=_MOST_EXAMPLES)
