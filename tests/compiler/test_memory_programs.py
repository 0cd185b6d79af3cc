"""Steps that read and write large arrays, through a kernel and through JAX.

A step is a function `step(k, *data, *carry) -> carry`. Its parameters' names say which arrays it
gets, from `DATA` and `CARRY`. Floats hold small integers, so every order of summation is exact
and the two sides must be equal. The few tests of inexact floats state their tolerance.
"""

import contextlib
import inspect
import math
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from jax import lax

SHRINK = 1  # raise it to look at a failure on shorter arrays


def length(full):
    return 5 + (full - 5) // SHRINK


SHORT = length(67)
MEDIUM = length(130)
ROWS = length(257)
DRAWS = length(333)
LONG = length(1031)
COLUMNS = 5
RUNS = 37
START = 2
STOPS = (3, 6, 7)  # after one step, an even number and an odd number
BOUND = 30  # of the integers that the arrays hold


class Kind(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


CARRY = {
    "total": Kind((), "int32"),
    "row": Kind((COLUMNS,), "float32"),
    "tiny": Kind((3, 2), "float64"),
    "short": Kind((SHORT,), "float64"),
    "x": Kind((MEDIUM,), "float32"),
    "y": Kind((MEDIUM,), "float32"),
    "flags": Kind((MEDIUM,), "bool"),
    "octets": Kind((ROWS,), "int8"),
    "table": Kind((ROWS, COLUMNS), "float32"),
    "twin": Kind((ROWS, COLUMNS), "float32"),
    "flat": Kind((COLUMNS, SHORT), "float64"),
    "cube": Kind((3, SHORT, 2), "int64"),
    "counts": Kind((LONG,), "int32"),
    "long": Kind((LONG,), "float64"),
    "noise": Kind((DRAWS,), "float64"),
    "key": Kind((), "key"),
    "keys": Kind((SHORT,), "key"),
}
DATA = {
    "own": Kind((MEDIUM, COLUMNS), "float32"),
    "wild": Kind((max(STOPS), SHORT), "index"),
    "unsigned": Kind((max(STOPS), SHORT), "unsigned index"),
}


def wild_indices(rng, shape):
    """Indices inside, at the edges of and far beyond each length, with many repeats."""
    lengths = np.array([2, 3, COLUMNS, SHORT, MEDIUM, ROWS, LONG])
    edges = [*(lengths - 1), *lengths, *(lengths + 1), *-lengths, *(-lengths - 1)]
    # The middle ones come back into range if an offset in elements or bytes overflows.
    extremes = [-(2**31), 1 - 2**31, -(10**6), 2**16, 2**29, 2**30, 2**32 // 5 + 1, 2**31 - 1]
    sources = [
        rng.integers(-2, COLUMNS, shape),
        rng.integers(rng.choice(lengths, shape)),
        rng.choice(edges, shape),
        rng.choice(extremes, shape),
    ]
    return np.choose(rng.choice(4, shape, p=[0.3, 0.4, 0.15, 0.15]), sources).astype(np.int32)


def draw(rng, kind, runs=None):
    shape = kind.shape if runs is None else (runs, *kind.shape)
    match kind.dtype:
        case "index":
            return wild_indices(rng, shape)
        case "unsigned index":
            return wild_indices(rng, shape).view(np.uint32)
        case "key":
            return jax.random.wrap_key_data(rng.integers(2**32, size=(*shape, 2), dtype=np.uint32))
        case "bool":
            return rng.random(shape) < 0.5
        case _:
            return rng.integers(-BOUND, BOUND + 1, shape).astype(kind.dtype)


SHARED = {
    "FEATURES": draw(np.random.default_rng(1), Kind((ROWS, MEDIUM), "float32")),
    "LEVELS": draw(np.random.default_rng(2), Kind((LONG,), "int32")),
    "WILD": draw(np.random.default_rng(3), DATA["wild"]),
}


def shared(name):
    return jnp.asarray(SHARED[name])


def small(array):
    """Integers brought back within `BOUND`, modulo a prime so that products do not die out."""
    return (array.astype("int32") % (2 * BOUND + 1) - BOUND).astype(array.dtype)


def digest(total, *arrays):
    """A checksum that depends on every element and its place. It wraps around, exactly."""
    for array in arrays:
        weights = 2 * jnp.arange(array.size, dtype="int32") + 1
        total = 31 * total + jnp.sum(array.ravel().astype("int32") * weights, dtype="int32")
    return total


def as_numpy(array):
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.array(jax.random.key_data(array) if is_key else array)


@pytest.fixture
def agree(program_of, kernels):
    """Assert that a step's kernels give what JAX gives, within `ulps` of each float."""

    def check(step, runs=RUNS, ulps=0, kinds=CARRY):
        rng = np.random.default_rng(0)
        names = list(inspect.signature(step).parameters)
        data = [draw(rng, DATA[name], runs) for name in names if name in DATA]
        carry = {name: draw(rng, kinds[name], runs) for name in names if name in kinds}
        traced_once = jax.jit(step)

        batched = jax.vmap(traced_once, (None, *[0] * (len(names) - 1)))
        every_run = quick_jit(batched)
        expected = {START: list(carry.values())}
        with jax.default_device("cpu"):  # on a GPU, XLA's argmax finds any of several NaNs
            for k in range(START, max(STOPS)):
                expected[k + 1] = every_run(np.int32(k), *data, *expected[k])

        program, tables = program_of(
            traced_once, [array[0] for array in carry.values()], [array[0] for array in data]
        )
        originals = [[as_numpy(array) for array in part] for part in (tables, data, carry.values())]
        inputs = [[array.copy() for array in part] for part in originals]
        for kernel in kernels(program):
            for stop in STOPS:
                advanced = kernel.advance(*inputs, START, stop)
                for name, ours, theirs in zip(carry, advanced, expected[stop], strict=True):
                    assert_same(ours, as_numpy(theirs), ulps, f"{name} at k = {stop}")
        np.testing.assert_equal(inputs, originals, "The kernel changed its arguments.")

    return check


def assert_same(ours, theirs, ulps, name):
    if ulps and theirs.dtype.kind == "f":
        tolerance = ulps * np.finfo(theirs.dtype).eps
        np.testing.assert_allclose(ours, theirs, tolerance, err_msg=name, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, name, strict=True)


CASES = []


def case(step):
    CASES.append(step)
    return step


# Wild indices


@case
def windows_at_wild_starts(k, wild, unsigned, table, counts, flat):
    i = wild[k]
    u = unsigned[k]
    block = lax.dynamic_slice(table, (i[0], i[1]), (3, 2))
    stretch = lax.dynamic_slice(shared("LEVELS"), (u[0],), (SHORT,))
    return (
        lax.dynamic_update_slice(table, -block, (u[1], u[2])),
        lax.dynamic_update_slice(counts, stretch, (i[2],), allow_negative_indices=False),
        lax.dynamic_update_slice(flat, block.astype("float64"), (i[3], shared("WILD")[k, 0])),
    )


@case
def gathers_in_each_mode(k, own, wild, unsigned, total, table, short, long):
    read = [
        source.at[indices[k, :4]].get(mode=mode, fill_value=7)
        for source in (table, own, shared("LEVELS"))
        for indices, mode in [(wild, "clip"), (wild, "fill"), (unsigned, "fill")]
    ]
    with_nans = jnp.take(long, wild[k]) + jnp.take(long, unsigned[k], mode="wrap")
    return digest(total, *read), table, with_nans, long


@case
def scatters_with_repeated_indices(k, wild, unsigned, counts, long, x, y, octets, flags):
    values = shared("LEVELS")[:SHORT]
    return (
        counts.at[wild[k]].add(values, mode="drop"),
        long.at[unsigned[k]].subtract(values.astype("float64"), mode="clip"),
        x.at[wild[k]].max(y[:SHORT], mode="clip"),
        y.at[unsigned[k]].min(x[:SHORT], mode="drop"),
        octets.at[wild[k]].multiply(values.astype("int8") | 1),
        flags.at[wild[k]].set(k % 2 == 0),
    )


@case
def a_window_that_sticks_out_is_dropped_whole_or_moved_in(k, wild, table, twin):
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    corners = wild[k, :4].reshape(2, 2)
    blocks = jnp.arange(12, dtype="float32").reshape(2, 3, 2)
    return (
        lax.scatter_add(table, corners, blocks, numbers, mode="drop"),
        lax.scatter_add(twin, corners, blocks, numbers, mode="clip"),
    )


@case
def a_table_gives_the_indices_of_its_own_write(k, counts):
    return (counts.at[counts[:SHORT]].add(counts[-SHORT:] % 3),)


# Old values across a write


@case
def a_row_is_read_before_its_write_and_used_after(k, wild, table, row):
    z = wild[k, 0]
    stale = table[z]
    table = table.at[z].set(row)
    return table, small(stale - 2 * table[z] + table[wild[k, 1]])


@case
def the_old_table_is_read_after_the_write(k, wild, total, table):
    z = wild[k, 0]
    written = table.at[z].add(1)
    found_in_new = written[z, 0].astype("int32")
    return digest(total, table[jnp.where(found_in_new > -BOUND, z, 0)], table.sum(0)), written


@case
def the_old_and_the_new_array_are_both_returned(k, wild, table, twin, x, y):
    return table.at[wild[k, 0]].add(twin[wild[k, 1]]), table, y, y.at[wild[k, 2]].add(x[k])


@case
def leaves_change_places(k, wild, table, twin, x, y):
    return twin, table.at[wild[k, 0], wild[k, 1]].add(1), y, x


@case
def one_array_is_returned_for_two_leaves(k, wild, table, twin):
    both = table.at[wild[k, 0]].add(twin[wild[k, 0]] + 1)
    return both, both


@case
def one_array_is_written_in_two_ways(k, wild, x, y):
    return x.at[wild[k, 0]].add(y[k]), x.at[wild[k, 1]].set(9)


@case
def a_table_is_written_from_itself(k, wild, table, counts, flat):
    i = wild[k]
    exchanged = table.at[i[0]].set(table[i[1]]).at[i[1]].set(table[i[0]][::-1])
    overlapping = lax.dynamic_slice(counts, (i[2] % 3,), (LONG - 2,))
    return (
        exchanged,
        lax.dynamic_update_slice(counts, overlapping, (i[3] % 3,)),
        flat.at[:, i[4]].set(flat[i[5], :COLUMNS]),
    )


@case
def an_array_is_replaced_by_a_rearrangement_of_itself(k, wild, x, y, long, table, short):
    transposed = table.T.reshape(table.shape)
    return x[::-1] + 1, jnp.roll(y, 1), long - long[k], transposed, short[wild[k] % SHORT]


@case
def data_and_shared_tables_are_written_as_copies(k, own, wild, total, counts):
    written = own.at[wild[k, 0]].add(1)
    return digest(total, written, own, counts), shared("LEVELS").at[wild[k, 1]].add(1)


# Whole arrays


@case
def reductions_over_each_axis(k, total, cube, flags):
    reduced = [
        reduce(cube, axis=axis)
        for reduce in (jnp.sum, jnp.max, jnp.argmin)
        for axis in (0, 1, 2, None)
    ]
    # Spare lanes of zeros would change each of these.
    of_one_sign = (-1 - abs(cube)).max(), (1 + abs(cube)).min(), (cube | 1).prod() % 1009
    logical = flags.any(), (flags | ~jnp.roll(flags, k % 2)).all(), flags.sum()
    total = digest(total, *reduced, *of_one_sign, *logical)
    return total, small(cube * cube.sum((0, 2), keepdims=True)), flags ^ flags[k]


@case
def extremes_with_ties_and_nans(k, wild, total, long, x):
    holed = long.at[wild[k, :2]].set(jnp.nan)
    places = jnp.argmax(long), jnp.argmin(long), jnp.argmax(holed), jnp.argmin(holed)
    lowest = jnp.argmax(jnp.full_like(long, -jnp.inf).at[wild[k, 2]].set(0))
    total = digest(total, *places, lowest, jnp.isnan(holed.max()))
    return total, long.at[jnp.argmax(long)].add(-BOUND), small(x - x.max() + x.sum())


@case
def cumulative_sums(k, table, twin, counts, x):
    return (
        small(jnp.cumsum(table, 0)),
        small(lax.cumsum(twin, 1, reverse=True)),
        jnp.cumsum(counts, dtype="int32"),
        small(lax.cummax(x, reverse=True) + x),
    )


@case
def matrix_products(k, own, x, row, table, flat, cube):
    scores = small(shared("FEATURES") @ x)
    gram = small(flat @ flat.T)
    return (
        small(scores @ shared("FEATURES") + own @ row),
        small(scores @ table),
        small(table - jnp.outer(scores, row)),
        small(gram @ flat),
        small(jnp.einsum("bij,bjk->bik", cube, cube[:, :2])),
    )


@case
def slices_joins_and_broadcasts(k, x, y, table, flat, flags):
    woven = jnp.stack([x, y], 1).ravel()
    return (
        jnp.concatenate([y[3:], x[:1], table[k, :2]]),
        jnp.where(flags, woven[1::2][::-1], jnp.pad(x[1:-1], (2, 0))),
        small(table * table[:, :1] + table[-1][None]),
        small(flat[::-1] + table[:SHORT].T.astype("float64")),
        x > y,
    )


@case
def the_gradient_of_a_gather(k, wild, table, row):
    def loss(table, row):
        return jnp.sum(table[wild[k, :4]] @ row)

    table_slope, row_slope = jax.grad(loss, (0, 1))(table, row)
    return small(table - table_slope), small(row - row_slope)


# Writes under control flow


@case
def writes_under_conditions_on_k(k, wild, table, twin, x):
    def write():
        return table.at[wild[k, 0]].add(twin[k]), twin

    table, twin = lax.cond(k % 2 == 0, write, lambda: (twin, table))
    branches = [lambda: x, lambda: x.at[wild[k, 1]].add(1), lambda: x[::-1]]
    return table, twin, lax.switch(k % 4 - 1, branches)


@case
def writes_under_conditions_on_the_state(k, wild, table, twin, x):
    def write():
        return lax.cond(k % 3 > 0, lambda: table.at[wild[k, 0]].add(1), lambda: twin)

    written = lax.cond(x[k] > 0, write, lambda: table)
    branches = [lambda: x, lambda: x.at[wild[k, 1]].add(1), lambda: -x[::-1]]
    return written, small(table + twin), lax.switch(wild[k, 2], branches)


@case
def writes_in_loops_whose_length_differs_by_run(k, wild, counts, x, y):
    def has_a_high_peak(levels):
        return levels.max() > BOUND - k

    def lower_the_peak(levels):
        return levels.at[jnp.argmax(levels)].add(-BOUND)

    def copy_from_before(j, pair):
        first, second = pair
        return second, first.at[wild[k, j]].set(x[wild[k, j + 1]])

    pair = lax.fori_loop(0, wild[k, 0] % 4, copy_from_before, (x, y))
    return lax.while_loop(has_a_high_peak, lower_the_peak, counts), *pair


@case
def writes_in_loops_of_a_fixed_length(k, wild, table, counts, row):
    def add_the_row_above(j, rows):
        return rows.at[j].set(small(rows[j] + rows[j - 1] + table[j - 1]))

    def tally(counts, z):
        return counts.at[z].add(1), counts[z]

    def exchange(held, following):
        return small(following + held), held

    counts, seen = lax.scan(tally, counts, wild[k])
    row, rows = lax.scan(
        exchange, row, lax.fori_loop(0, ROWS, add_the_row_above, table), reverse=True
    )
    return rows, counts.at[:SHORT].add(seen % 3), row


# Keys


@case
def long_random_vectors(k, key, noise, counts, flags):
    key, first, second, third = jax.random.split(key, 4)
    places = jax.random.randint(second, (DRAWS,), -9, LONG + 9, "int32")
    return (
        key,
        jax.random.uniform(first, noise.shape),
        counts.at[places].add(1),
        flags ^ jax.random.bernoulli(third, 0.3, flags.shape),
    )


@case
def a_table_of_keys(k, wild, key, keys, total):
    taken = keys[wild[k, 0] % SHORT]
    fresh = lax.cond(k == 4, lambda: jax.random.split(key, SHORT), lambda: keys)
    total = digest(total, jax.random.bits(taken, (DRAWS,), "uint32"))
    return taken, fresh.at[wild[k, 1]].set(jax.random.fold_in(key, k)), total


@pytest.mark.parametrize("step", CASES, ids=lambda step: step.__name__)
def test_a_step_agrees_exactly(agree, step):
    agree(step)


def test_inexact_sums_agree_within_rounding(agree, precision):
    def step(k, long):
        weights = jax.nn.softmax(long / BOUND)
        return (jnp.cumsum(weights) + weights @ jnp.sqrt(1 + long**2),)

    # A sum of n positive terms errs by n / 2 ulps at most, and each side takes two in a row.
    agree(step, ulps=2 * LONG + 32, kinds={"long": Kind((LONG,), precision)})


SAMPLERS = {
    "normal": lambda key, shape: jax.random.normal(key, shape),
    "t": lambda key, shape: jax.random.t(key, 2.5, shape),
    "pareto": lambda key, shape: jax.random.pareto(key, 1.5, shape),
    # Below 1 the sampler takes another path.
    "gamma": lambda key, shape: jax.random.gamma(key, jnp.resize(jnp.array([0.4, 1, 7.5]), shape)),
    "loggamma": lambda key, shape: 20 + jax.random.loggamma(key, 0.6, shape),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_give_the_draws_of_jax(agree, precision, name):
    """Of a large array. Single draws are compared in test_rules.py."""

    def step(k, key, noise):
        key, used = jax.random.split(key)
        return key, SAMPLERS[name](used, (DRAWS,))

    # Tails and powers magnify rounding. Another draw would differ in its first digits.
    agree(step, ulps=4096, kinds=CARRY | {"noise": Kind((DRAWS,), precision)})


# Random programs

VOCABULARY = {
    "jax": jax,
    "jnp": jnp,
    "lax": lax,
    "small": small,
    "digest": digest,
    "shared": shared,
}
NUMBERS = ("float32", "float64", "int32", "int64", "int8")
LARGEST = 2 * ROWS * COLUMNS  # elements in a value, so that sums of products stay below 2**24


class Value(NamedTuple):
    text: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self):
        return self.text

    @property
    def kind(self):
        return Kind(self.shape, self.dtype)

    def cast(self, dtype):
        text = self.text if dtype == self.dtype else f"{self}.astype('{dtype}')"
        return Value(text, self.shape, dtype)


class RandomProgram:
    """The source of a random step, which can be pasted into this file as a case.

    Every value stays available after it has been written to, so later lines mix old and new.
    """

    def __init__(self, seed, statements=9):
        self.rng = np.random.default_rng(seed)
        self.lines = []
        self.depth = 1
        self.named = 0
        pair = self.pick([("x", "y"), ("table", "twin")])
        others = [name for name in CARRY if name not in ("total", "key", "keys", *pair)]
        names = [*pair, *self.rng.choice(others, 2, replace=False).tolist()]
        leaves = [Value(name, *CARRY[name]) for name in names]
        self.values = list(leaves)
        self.read_only = [
            Value("own", *DATA["own"]),
            Value("shared('LEVELS')", (LONG,), "int32"),
            Value("shared('FEATURES')[k]", (MEDIUM,), "float32"),
        ]
        results = self.block(statements, leaves, "total")
        self.emit(f"return {results}, jax.random.fold_in(key, k)")
        header = f"def step(k, own, wild, unsigned, {', '.join(names)}, total, key):"
        self.source = "\n".join([header, *self.lines])

    def function(self):
        namespace = dict(VOCABULARY)
        exec(self.source, namespace)
        return namespace["step"]

    # Choices

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def probability(self, probability):
        return self.rng.random() < probability

    def array(self):
        """Any value with an axis, and most often a recent one."""
        if self.probability(0.1):
            return self.pick(self.read_only)
        arrays = [value for value in self.values if value.shape]
        return self.pick(arrays[-3:] if self.probability(0.5) else arrays)

    def numbers(self):
        """An array in a type that holds its sums and products."""
        array = self.array()
        return array.cast("int32") if array.dtype in ("bool", "int8") else array

    def fitted(self, shape, dtype):
        """A value of this kind: an existing one, or else one that is cut or repeated to fit."""
        fitting = [value for value in self.values if value.shape == shape]
        if fitting and self.probability(0.8):
            return self.pick(fitting).cast(dtype)
        source = self.array()
        if source.shape[1:] == shape:
            text = f"{source}[{self.index()}]"
        else:
            text = f"jnp.resize({source}, {shape})"
        return Value(text, shape, source.dtype).cast(dtype)

    def index(self):
        column = self.rng.integers(SHORT)
        source = self.array()
        of_the_state = f"({source}.ravel()[k % {math.prod(source.shape)}].astype('int32') * 3)"
        of_the_run = [f"wild[k, {column}]", f"unsigned[k, {column}]"]
        of_k_alone = [f"shared('WILD')[k, {column}]", f"(k * {column % 9} - 5)"]
        return self.pick([*of_the_run, *of_the_run, *of_k_alone, of_the_state])

    def indices(self, count):
        source = self.pick(["wild", "unsigned", "shared('WILD')"])
        first = self.rng.integers(SHORT - count + 1)
        return f"{source}[k, {first}:{first + count}]"

    def window(self, array):
        """A corner at wild indices, and the sizes of a window that fits into the array."""
        source = self.pick(["wild", "unsigned"])
        corner = ", ".join(f"{source}[k, {self.rng.integers(SHORT)}]" for _ in array.shape)
        sizes = tuple(self.pick([1, n, (n + 1) // 2, max(n - 1, 1)]) for n in array.shape)
        return f"[{corner}]", sizes

    def subscript(self, array):
        """Indices along one axis: their text, the shape that they select, and a mode for them."""
        axis = int(self.rng.integers(len(array.shape)))
        before = array.shape[:axis]
        after = array.shape[axis + 1 :]
        count = self.pick([0, 0, 3, SHORT])
        if count * math.prod(before + after) > LARGEST:
            count = 0
        text = self.indices(count) if count else self.index()
        mode = self.pick(["clip", "fill", "drop", "promise_in_bounds"])
        if mode == "promise_in_bounds":
            text = f"{text} % {array.shape[axis]}"
        return ":, " * axis + text, (*before, *[count] * bool(count), *after), mode

    def condition(self):
        on_k = f"k % {self.pick([2, 3])} == 0"
        on_the_state = f"{self.numbers()}.sum() % 2 == 0"
        return self.pick([on_k, on_the_state])

    # Expressions

    def elementwise(self):
        first = self.numbers()
        shape = tuple(1 if self.probability(0.25) else n for n in first.shape)
        second = self.fitted(shape, first.dtype)
        mask = self.fitted(first.shape, "int32")
        forms = [
            f"small({first} + {second})",
            f"small({first} * {second} - k.astype('{first.dtype}'))",
            f"jnp.maximum({first}, -{second})",
            f"jnp.where({mask} > 0, {first}, {second})",
            f"{first} < {second}",
            f"(-{first}).astype('{self.pick(NUMBERS)}')",
        ]
        return self.pick(forms)

    def rearrangement(self):
        array = self.array()
        axis = int(self.rng.integers(len(array.shape)))
        other = self.fitted(array.shape, array.dtype)
        forms = [
            f"jnp.flip({array}, {axis})",
            f"jnp.roll({array}, {self.pick([1, -3, 'k'])}, {axis})",
            f"{array}.T",
            f"{array}.T.reshape({array.shape})",
            f"{array}[{array.shape[0] // 3}::{self.pick([1, 2, 3])}]",
            f"jnp.concatenate([{array}[1:], {other}[:1]])",
        ]
        if 2 * math.prod(array.shape) <= LARGEST:
            forms.append(f"jnp.concatenate([{array}, {other}], {axis})")
            forms.append(f"jnp.stack([{array}, {other}], {self.pick([0, -1])})")
        return self.pick(forms)

    def reduction(self):
        array = self.numbers()
        axis = int(self.rng.integers(len(array.shape)))
        axes = self.pick([axis, axis, None])
        forms = [
            f"small({array}.sum({axes}))",
            f"{array}.{self.pick(['max', 'min'])}({axes})",
            f"small({array}.{self.pick(['argmax', 'argmin'])}({axes}))",
            f"({array} > {BOUND - 2}).any({axes})",
            f"small({array} - {array}.max({axes}, keepdims=True))",
            f"small(lax.cumsum({array}, {axis}, reverse={self.probability(0.5)}))",
        ]
        return self.pick(forms)

    def product(self):
        array = self.numbers()
        axis = int(self.rng.integers(len(array.shape)))
        n = array.shape[axis]
        can_widen = 3 * max(n, math.prod(array.shape) // n) <= LARGEST
        other = self.fitted((n, 3) if can_widen and self.probability(0.4) else (n,), array.dtype)
        return f"small(jnp.tensordot({array}, {other}, ({axis}, 0)))"

    def read(self):
        array = self.array()
        if self.probability(0.3):
            corner, sizes = self.window(array)
            return f"lax.dynamic_slice({array}, {corner}, {sizes})"
        subscript, _, mode = self.subscript(array)
        fill = True if array.dtype == "bool" else 7
        return f"{array}.at[{subscript}].get(mode='{mode}', fill_value={fill})"

    def write(self, array=None):
        array = array or self.array()
        if self.probability(0.3):
            corner, sizes = self.window(array)
            return f"lax.dynamic_update_slice({array}, {self.fitted(sizes, array.dtype)}, {corner})"
        subscript, shape, mode = self.subscript(array)
        verbs = ["set"] if array.dtype == "bool" else ["set", "set", "add", "add", "min", "max"]
        verb = self.pick(verbs)
        may_repeat = len(shape) == len(array.shape)
        # Which of several writes to one place wins is undefined, so they are made equal.
        update = self.fitted(() if verb == "set" and may_repeat else shape, array.dtype)
        update = f"small({update})" if verb == "add" else update
        return f"{array}.at[{subscript}].{verb}({update}, mode='{mode}')"

    def sample(self):
        shape = self.pick([(DRAWS,), self.array().shape])
        key = f"jax.random.fold_in(key, {self.index()})"
        forms = [
            f"jnp.floor(16 * jax.random.uniform({key}, {shape}, '{self.pick(NUMBERS[:2])}'))",
            f"jax.random.bernoulli({key}, 0.5, {shape})",
            f"(jax.random.bits({key}, {shape}, 'uint32') >> 28).astype('int32')",
        ]
        return self.pick(forms)

    # Statements

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def name(self, prefix):
        self.named += 1
        return f"{prefix}{self.named}"

    def fresh(self, like):
        return Value(self.name("v"), like.shape, str(like.dtype))

    def assign(self, expression):
        known = {value.text: value.kind for value in self.values}
        known["k"] = Kind((), "int32")
        known["own"] = DATA["own"]
        known["wild"] = Kind(DATA["wild"].shape, "int32")
        known["unsigned"] = Kind(DATA["unsigned"].shape, "uint32")
        arguments = {name: jax.ShapeDtypeStruct(*kind) for name, kind in known.items()}
        arguments["key"] = jax.random.key(0)
        value = self.fresh(
            jax.eval_shape(lambda names: eval(expression, VOCABULARY | names), arguments)
        )
        self.emit(f"{value} = {expression}")
        self.values.append(value)

    def statement(self):
        if self.depth < 3 and self.probability(0.2 / self.depth):
            self.pick([self.branch, self.loop])()
            return
        whole = [self.elementwise, self.rearrangement, self.reduction]
        indexed = [self.read, self.write, self.write]
        self.assign(self.pick([*whole, *whole, *indexed, *indexed, self.product, self.sample])())

    def block(self, statements, leaves, total):
        """Emit statements, and give what to return: a successor of each leaf, and a checksum."""
        first_value = len(self.values)
        first_line = len(self.lines)
        for _ in range(statements):
            self.statement()
        results = [self.successor(leaf) for leaf in leaves]
        words = re.findall(r"\w+", " ".join([*self.lines[first_line:], *results]))
        unread = [value.text for value in self.values[first_value:] if words.count(value.text) == 1]
        return ", ".join([*results, f"digest({', '.join([total, *unread])})"])

    def successor(self, leaf):
        alike = [value for value in self.values if value.kind == leaf.kind]
        source = self.pick([leaf, alike[-1], self.pick(alike)])
        return self.write(source) if self.probability(0.5) else source.text

    @contextlib.contextmanager
    def function_of(self, header, parameters=()):
        self.emit(f"def {header}:")
        outer = self.values
        self.values = [*outer, *parameters]
        self.depth += 1
        yield
        self.depth -= 1
        self.values = outer

    def bind(self, leaves, call):
        """Name what a branch or a loop gives: a successor of each leaf, and a checksum."""
        results = [self.fresh(leaf) for leaf in leaves]
        checksum = self.fresh(CARRY["total"])
        residue = self.fresh(CARRY["total"])
        self.emit(f"{', '.join(map(str, results))}, {checksum} = {call}")
        self.emit(f"{residue} = small({checksum})")
        self.values += [*results, residue]

    def some_leaves(self):
        arrays = [value for value in self.values if value.shape]
        return [self.pick(arrays) for _ in range(self.pick([1, 2]))]

    def branch(self):
        leaves = self.some_leaves()
        names = [self.name("branch"), self.name("branch")]
        for name in names:
            with self.function_of(f"{name}()"):
                self.emit(f"return {self.block(self.pick([0, 1, 2]), leaves, 'total')}")
        self.bind(leaves, f"lax.cond({self.condition()}, {', '.join(names)})")

    def loop(self):
        leaves = self.some_leaves()
        parameters = [self.fresh(leaf) for leaf in leaves]
        body = self.name("body")
        with self.function_of(f"{body}(j, state, k=k)", parameters):
            self.emit(f"k = (k + j.astype('int32')) % {max(STOPS)}")  # new indices in each round
            self.emit(f"{', '.join(map(str, parameters))}, total = state")
            self.emit(f"return {self.block(self.pick([0, 1, 2]), parameters, 'total')}")
        start = f"({', '.join(map(str, leaves))}, total)"
        rounds = f"{self.index()}.astype('int32') % 4"
        forms = [
            f"lax.fori_loop(0, {self.pick([2, 11, 'k % 3', rounds])}, {body}, {start})",
            f"lax.scan(lambda s, j: ({body}(j, s), None), {start}, {self.indices(3)})[0]",
            f"lax.while_loop(lambda s: s[0] < {rounds}, lambda s: (s[0] + 1, {body}(*s)), "
            f"(jnp.int32(0), {start}))[1]",
        ]
        self.bind(leaves, self.pick(forms))


SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 200))]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_exactly(agree, seed):
    program = RandomProgram(seed)
    runs = program.pick([1, 3, RUNS, RUNS, 67])
    print(f"# seed {seed}, {runs} runs\n{program.source}", flush=True)  # shown if the test fails
    agree(program.function(), runs)
