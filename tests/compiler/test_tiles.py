"""Products and reductions whose lengths leave parts of tiles and of vectors over.

The floats are small integers, so every order of summation is exact.
"""

import ctypes
import dataclasses
import mmap
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mcjax.backends.fused.cpu import Kernel
from mcjax.compiler import CpuTarget, generate, host, lower
from mcjax.compiler.targets.cpu import registers
from mcjax.compiler.targets.cpu.tiling import best_tiling

RUNS = 3
REGISTERS = {name: getattr(registers, name) for name in ("AVX512", "AVX2", "NEON", "SSE")}


@dataclasses.dataclass(frozen=True)
class TiledAs(CpuTarget):
    """This processor, with the tiles and vectors of another. LLVM translates what it lacks."""

    name: str

    @property
    def registers(self):
        return REGISTERS[self.name]


def tiled_as(name):
    return TiledAs(*dataclasses.astuple(host()), name)


def integers(rng, shape, dtype):
    return rng.integers(-4, 5, shape).astype(dtype)


def assert_agrees_with_numpy(program_of, name, function, inputs):
    """`function` takes the module of arrays and one run's inputs, and returns a list."""
    by_run = [function(np, *each) for each in zip(*inputs)]
    expected = [np.stack(arrays) for arrays in zip(*by_run)]
    blanks = [np.zeros_like(array) for array in expected]

    def step(k, *arrays):
        results = function(jnp, *arrays[: len(inputs)])
        return [result.astype(blank.dtype) for result, blank in zip(results, blanks)]

    program, shared = program_of(step, [b[0] for b in blanks], [array[0] for array in inputs])
    found = Kernel(program, tiled_as(name)).advance(shared, inputs, blanks, 0, 1)
    for place, (new, wanted) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(new, wanted, err_msg=f"result {place}")


def products(xp, a, b, a_transposed, b_transposed):
    return [
        a @ b,
        a @ b_transposed.T,
        xp.einsum("ik,jk->ij", a, b_transposed),
        xp.einsum("ki,kj->ij", a_transposed, b),
        (a @ b).T,
        a @ b[:, 0],
        a[0] @ b,
        a[:, :1] @ b[:1],
    ]


@pytest.mark.parametrize("name", REGISTERS)
@pytest.mark.parametrize(
    ("rows", "terms", "columns", "dtype"),
    [(23, 59, 61, "float32"), (50, 33, 3, "float64"), (7, 3, 85, "float32"), (35, 38, 21, "f8")],
)
def test_products_in_every_orientation(program_of, name, rows, terms, columns, dtype):
    rng = np.random.default_rng(0)
    shapes = [(rows, terms), (terms, columns), (terms, rows), (columns, terms)]
    inputs = [integers(rng, (RUNS, *shape), dtype) for shape in shapes]
    assert_agrees_with_numpy(program_of, name, products, inputs)


def other_folds(xp, cube, table, picks):
    """A lane beyond the end holds 0, which would win each of the first three."""
    return [
        (cube - 9).max(axis=2),
        (cube + 9).min(axis=(1, 2)),
        (cube < 9).all(axis=2),
        (cube + 1).sum(axis=(0, 2)),
        (cube * xp.arange(19, dtype=cube.dtype)[None, None]).sum(),
        xp.einsum("bik,bjk->bij", cube, cube),
        xp.einsum("ik,jk->ij", cube[0], table[picks]),
        table[picks] @ cube[0, 0],
        xp.abs(cube[0, :, None] - table[None]).max(axis=2),
        cube[:, ::-1, 1:] * 2,
    ]


@pytest.mark.parametrize("name", REGISTERS)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_batches_gathered_rows_and_other_reductions(program_of, name, dtype):
    rng = np.random.default_rng(0)
    cube = integers(rng, (RUNS, 3, 13, 19), dtype)
    table = integers(rng, (RUNS, 41, 19), dtype)
    picks = rng.integers(41, size=(RUNS, 37), dtype=np.int32)
    assert_agrees_with_numpy(program_of, name, other_folds, [cube, table, picks])


@pytest.mark.parametrize("name", REGISTERS)
def test_a_fold_may_hold_branches(program_of, name):
    """A power and a sine each branch to a rare case."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, (RUNS, 7, 37))
    x[1, 5, 36] = 1e12

    def total(xp, x):
        return (xp.sin(x) + x[:, :1] ** 1.5 / x**2.0).sum(axis=1)

    program, shared = program_of(lambda k, x, _: [total(jnp, x)], [x[0, :, 0]], [x[0]])
    (found,) = Kernel(program, tiled_as(name)).advance(shared, [x], [x[..., 0]], 0, 1)
    np.testing.assert_allclose(found, [total(np, each) for each in x], rtol=1e-13)


def at_the_end_of_a_page(array):
    """A copy after which no byte may be read."""
    pages = array.nbytes // mmap.PAGESIZE + 1
    memory = np.frombuffer(mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE), np.uint8)
    end = pages * mmap.PAGESIZE
    guard = ctypes.c_void_p(memory.ctypes.data + end)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("name", REGISTERS)
def test_a_short_vector_reads_nothing_beyond_its_table(program_of, name):
    rng = np.random.default_rng(0)
    table = integers(rng, (37, 37), "float32")
    x = integers(rng, (RUNS, 9, 37), "float32")

    def step(k, x):
        matrix = jnp.asarray(table)
        return (x @ matrix + jnp.einsum("ik,jk->ij", x, matrix) + (matrix @ x[0])[None],)

    program, shared = program_of(step, [x[0]])
    guarded = list(map(at_the_end_of_a_page, shared))
    (found,) = Kernel(program, tiled_as(name)).advance(guarded, [], [x], 0, 1)
    np.testing.assert_array_equal(found, x @ table + x @ table.T + (x[:, :1] @ table.T))


def trains_a_network(k, inputs, weights, moments):
    def loss(weights):
        return jnp.sum(jnp.tanh(jnp.tanh(inputs @ weights[0]) @ weights[1]))

    move, moments = optax.scale_by_rms().update(jax.grad(loss)(weights), moments)
    return jax.tree.leaves((optax.apply_updates(weights, move), moments))


@pytest.fixture
def network(program_of):
    weights = [np.zeros((20, 60), "f4"), np.zeros((60, 50), "f4")]

    def step(k, inputs, *carry):
        return trains_a_network(k, inputs, carry[:2], optax.ScaleByRmsState(carry[2:]))

    program, _ = program_of(step, [*weights, *weights], [np.zeros((24, 20), "f4")])
    return program


@pytest.mark.parametrize("name", REGISTERS)
def test_a_network_has_tiles_that_fit_and_one_flat_loop_for_each_update(network, name):
    tilings = [best_tiling(sweep, REGISTERS[name]) for sweep in lower(network).sweeps]
    products = [each for each in tilings if each.folded]
    assert len(products) == 5
    for each in products:
        assert not each.folds_across_lanes
        assert 8 <= each.rows * each.vectors < REGISTERS[name].number - each.vectors
    updates = [each for each in tilings if any(value.op == "sqrt" for value in each.sweep.values)]
    assert [each.along.length for each in updates] == [20 * 60, 60 * 50]
    assert all(len(each.sweep.stores) == 2 for each in updates)


def test_a_network_compiles_to_fused_multiplications_for_neon(network):
    target = CpuTarget("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    assert "fmla" in generate(network, target).assembly()
