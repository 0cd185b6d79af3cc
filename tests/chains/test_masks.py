"""Bit masks against lists of indices, at sizes on both sides of each change of method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcjax import InputError, chains
from mcjax.chains import _masks


@pytest.mark.parametrize("n", [5, 512, 1100, 40_000])
def test_members_are_added_and_then_summed_over_once_each(n):
    rng = np.random.default_rng(n)
    members = np.unique([0, 1, n - 1, *rng.integers(n, size=9)]).astype(np.int32)
    offered = np.r_[members, n, n + 5000].astype(np.int32)

    def add(mask, example):
        return _masks.with_member(mask, example, where=example < n), None

    def indicator(example):
        return (jnp.arange(n, dtype=jnp.int32) == example).astype(jnp.int32)

    @jax.jit
    def visits(offered):
        mask, _ = jax.lax.scan(add, _masks.empty(n), offered)
        return _masks.sum_over_members(mask, indicator, jnp.zeros(n, jnp.int32))

    np.testing.assert_array_equal(visits(offered), np.bincount(members, minlength=n))
    assert not visits(np.full_like(offered, n)).any()


def test_a_sum_over_a_batch_has_a_forward_derivative_and_explains_the_reverse_one():
    def total(x):
        mask = jnp.array([0b1010], jnp.uint32)
        return chains.sum_over_members(mask, lambda i: x**2 * i.astype(float), jnp.zeros(()))

    assert jax.jacfwd(total)(3.0) == 2 * 3 * (1 + 3)
    with pytest.raises(InputError, match="Use jax.jacfwd"):
        jax.grad(total)(3.0)
