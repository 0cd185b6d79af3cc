"""Many rows at once, each from a table of its own, as the steps of many agents read them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcjax._util import threefry
from mcjax._util.jax_helpers import look_up
from mcjax.compiler import generate, host, lower

RUNS = 3


def assert_agrees_with_jax(fused, function, *inputs):
    expected = jax.jit(jax.vmap(function))(*inputs)
    for found in fused(function, *inputs):
        jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.parametrize(
    ("agents", "width", "dtype"), [(33, 4, np.uint32), (50, 7, np.float64), (35, 3, bool)]
)
def test_the_entries_of_rows_at_computed_places(fused, agents, width, dtype):
    rng = np.random.default_rng(0)
    tables = rng.integers(0, 2 if dtype is bool else 99, (agents, 9, width)).astype(dtype)
    successors = rng.integers(0, 6, (agents, 5)).astype(np.int32)

    def entries(table, successor, z):
        row = look_up(table, 2 * look_up(successor, z) + z % 3)  # at times beyond the table
        return [row[i] for i in range(width)], jnp.stack(list(row)[::-1])

    states = rng.integers(-2, 8, (RUNS, agents)).astype(np.int32)
    assert_agrees_with_jax(fused, lambda z: jax.vmap(entries)(tables, successors, z), states)


@pytest.mark.parametrize("rows", [199, 200, 201])
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_a_counter_is_clamped_where_it_could_leave_its_table(fused, rows, dtype):
    def counted(table):
        numbers = jax.lax.GatherDimensionNumbers((), (0,), (0,))
        places = jax.lax.broadcasted_iota(dtype, (200, 1), 0)
        return jax.lax.gather(table, places, numbers, (1,), mode="clip")

    assert_agrees_with_jax(fused, counted, np.arange(RUNS * rows * 1.0).reshape(RUNS, rows))


def test_rows_of_large_tables_are_prefetched(fused, program_of):
    rng = np.random.default_rng(0)
    tables = rng.integers(-4, 5, (301, 60, 17)).astype(np.float32)

    def products(x, z):
        return jax.vmap(lambda table, x, z: look_up(table, z)[8:16] @ x)(tables[: len(z)], x, z)

    x = rng.integers(-4, 5, (RUNS, 301, 8)).astype(np.float32)
    z = rng.integers(0, 60, (RUNS, 301)).astype(np.int32)
    assert_agrees_with_jax(fused, products, x, z)
    for agents, is_prefetched in ((301, True), (100, False)):
        carry = [x[0, :agents], z[0, :agents]]
        program, _ = program_of(lambda k, x, z: (x * products(x, z)[:, None], z), carry)
        assert ("prefetch" in generate(program, host()).llvm_ir) == is_prefetched


def test_a_hash_whose_first_word_is_stored_is_not_made_again_for_the_second(program_of):
    def step(k, counters):
        high, low = threefry.encrypt(threefry.as_key(counters[0], counters[1]), counters)
        return [high[::-1] + high + low]

    program, _ = program_of(step, [np.zeros(100, np.uint32)])
    assert sum(any(v.op == "shl" for v in each.values) for each in lower(program).sweeps) == 1
