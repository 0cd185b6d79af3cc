"""Every primitive rule against JAX, on edge values and on seeded random ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from jax import lax
from jax.scipy import special

from mcjax.backends import on_cuda
from mcjax.compiler import flatten
from mcjax.compiler.lowering import arrays, indexing, large, lower
from mcjax.compiler.lowering.blocks import CONTROL
from mcjax.compiler.lowering.rules import RULES

RUNS = 2003
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]


def pairs(dtype):
    """Two arrays that hold every pair of edge values, then random ones of all sizes."""
    rng = np.random.default_rng(0)
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0, 0.5, 1, 1.5, 2, 2.5, 3, 88, 700, 2.0**31, 2.0**63, 1e30, 1e-30, 1 - info.epsneg]
        edges = np.array([*edges, info.max, info.tiny * 4, np.inf, np.nan], dtype)
        edges = np.r_[edges, -edges]
        drawn = rng.uniform(-1, 1, (RUNS, 2)) * 10.0 ** rng.choice(
            [-6, -1, 0, 0, 1, 2, 6], (RUNS, 2)
        )
    else:
        info = np.iinfo(dtype)
        edges = np.array([0, 1, 2, 7, info.bits - 1, info.bits, info.max], dtype)
        edges = np.r_[edges, ~edges]
        drawn = rng.integers(info.min, info.max, (RUNS, 2), dtype) >> rng.integers(
            0, info.bits, (RUNS, 2), dtype
        )
    return tuple(np.concatenate([[*itertools.product(edges, edges)], drawn]).astype(dtype).T)


def assert_close(name, ours, theirs, ulps):
    theirs = np.asarray(theirs)
    assert ours.dtype == theirs.dtype, name
    if ours.dtype.kind != "f":
        return np.testing.assert_array_equal(ours, theirs, name)
    info = np.finfo(ours.dtype)
    with np.errstate(all="ignore"):
        allowed = ulps * (info.eps * np.abs(theirs) + info.tiny)
        agree = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        if on_cuda():  # a GPU keeps the subnormal numbers that the CPU's reference takes for 0
            agree |= (np.abs(ours) < info.tiny) & (theirs == 0)
        agree |= np.isfinite(theirs) & (np.abs(ours - theirs) <= allowed)
    assert agree.all(), (name, np.flatnonzero(~agree)[:5], ours[~agree][:5], theirs[~agree][:5])


def reference(function, *inputs, jit=quick_jit):
    """JAX on the CPU. On a GPU, XLA's own division is not rounded correctly."""
    with jax.default_device("cpu"):
        return jit(jax.vmap(function))(*inputs)


def check(fused, cases, inputs, ulps=lambda name: 0, jit=quick_jit):
    """Pass `jit=jax.jit` where the answer depends on how XLA generates its code."""

    @jax.jit  # so that it is traced once for both sides
    def every(*operands):
        return {name: case(*operands) for name, case in cases.items()}

    theirs = reference(every, *inputs, jit=jit)
    for ours, name in itertools.product(fused(every, *inputs), cases):
        leaves = zip(jax.tree.leaves(ours[name]), jax.tree.leaves(theirs[name]), strict=True)
        for one, other in leaves:
            assert_close(name, one, other, ulps(name))


def magnitude(a):
    """A GPU gives the magnitude of a NaN other bits than a CPU does."""
    return jnp.where(jnp.isnan(a), 0, jnp.abs(a)) if on_cuda() else jnp.abs(a)


def by_name(unary, binary=""):
    def of_first(function):
        return lambda a, b: function(a)

    unary_cases = {name: of_first(getattr(lax, name)) for name in unary.split()}
    binary_cases = {name: getattr(lax, name) for name in binary.split()}
    return unary_cases | binary_cases


ANY_NUMBER = by_name("neg sign square", "add sub mul div rem max min eq ne lt le gt ge") | {
    "clamp": lambda a, b: lax.clamp(b, a, b + b),
    "select": lambda a, b: (
        jnp.where(a < b, a, b),
        lax.select_n(jnp.int32(a < b) + jnp.int32(a <= b), a, b, -a),
    ),
    "cube": lambda a, b: a**3,
    "flags": lambda a, b: (~(a < b) ^ (a == b) | (a > 0) & (b > 0), jnp.maximum(a > 0, b > 0)),
    "convert": lambda a, b: [a.astype(t) for t in (*INTEGERS, "bool", "float32", "float64")],
}
INTEGER_ONLY = by_name(
    "bitwise_not population_count clz",
    "bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical shift_right_arithmetic",
) | {"floor division": lambda a, b: (a // b, a % b, a // 7, jnp.abs(a))}
FLOAT_ONLY = by_name("abs floor ceil round is_finite sqrt") | {
    "even": lambda a, b: jnp.round(a),
    "bits": lambda a, b: magnitude(a)[None].view("uint32"),
    "wide": lambda a, b: jnp.isnan(jnp.stack([a, b]).view("uint32").view("float64")),
    "search": lambda a, b: [
        jnp.searchsorted(jnp.array([-1, 0, 2.0], a.dtype), a, side) for side in ("left", "right")
    ],
}
# Ulps allowed against XLA, whose own error is part of them.
ELEMENTARY = by_name(
    "exp exp2 expm1 log log1p tanh logistic rsqrt sin cos erf_inv "
    "tan asin acos atan sinh cosh erf erfc",
    "pow atan2 nextafter",
) | {"inverse square": lambda a, b: a**-2}
OF_NEWER_JAX = {"log2", "one_minus_square"}
ELEMENTARY |= by_name(" ".join(name for name in sorted(OF_NEWER_JAX) if hasattr(lax, name)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_agree_exactly(fused, dtype):
    check(fused, ANY_NUMBER | INTEGER_ONLY, pairs(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_arithmetic_agrees_exactly(fused, dtype):
    check(fused, ANY_NUMBER | FLOAT_ONLY, pairs(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_agree_within_ulps(fused, dtype):
    a, b = pairs(dtype)
    coarse_log1p = 150 * (dtype == "float64")  # XLA's own error near -0.41; see the next test
    with np.errstate(all="ignore"):
        size = np.nan_to_num(np.abs(a), posinf=0).clip(0, 1000)
        # Where the argument's own rounding is magnified, one side's is too.
        magnified = {
            "pow": 2 * np.nan_to_num(np.abs(b * np.log(np.abs(a)))).clip(0, 1000),
            "erf_inv": np.nan_to_num(1 / (1 - a * a), posinf=0).clip(0) + coarse_log1p,
            "erfc": 2 * size**2,
            **dict.fromkeys(["exp2", "sinh", "cosh"], size),
            "log1p": coarse_log1p,
        }
    check(fused, ELEMENTARY, (a, b), lambda name: 8 + magnified.get(name, 0), jax.jit)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_are_within_four_ulps_of_the_true_value(fused, dtype):
    from scipy import special as exact

    rng = np.random.default_rng(1)
    x = (rng.uniform(-1, 1, 20_000) * rng.choice([1e-3, 1, 1, 10, 80], 20_000)).astype(dtype)
    functions = {
        "exp": np.exp,
        "expm1": np.expm1,
        "log": np.log,
        "log1p": np.log1p,
        "tanh": np.tanh,
        "sin": np.sin,
        "cos": np.cos,
        "logistic": exact.expit,
        "erf": exact.erf,
        "erf_inv": exact.erfinv,
    }
    x[:24] = 1 - np.geomspace(np.finfo(dtype).epsneg, 1e-3, 24)
    results = fused(lambda x: {name: getattr(lax, name)(x) for name in functions}, x)
    for name, function in functions.items():
        with np.errstate(all="ignore"):
            truth = function(x.astype(np.float64)).astype(dtype)
        for ours in results:
            assert_close(name, ours[name], truth, 8 if name == "erf_inv" else 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_with_a_shared_exponent_agree_within_ulps(fused, dtype):
    def power(exponent):
        return lambda a: lax.pow(a, np.array(exponent, dtype))

    bases, _ = pairs(dtype)
    cases = {str(exponent): power(exponent) for exponent in (-3, -2, -1, 1, 2, 3, 4, 1.5)}
    with np.errstate(all="ignore"):
        log_size = np.nan_to_num(np.abs(np.log(np.abs(bases)))).clip(0, 1000)
    check(fused, cases, [bases], lambda name: 8 + 8 * log_size * (name in ("4", "1.5")))


TABLE = np.arange(7 * 11, dtype=np.float32).reshape(7, 11)
ARRAYS = {
    "reductions": lambda m, i: [f(m, axis=0) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min)],
    "logical": lambda m, i: ((m > 0).all(1), (m > 0).any(), lax.reduce_xor(i, [0])),
    "cumulative": lambda m, i: [
        f(m, 1, True) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin)
    ],
    "arg": lambda m, i: (jnp.argmax(m, 1), jnp.argmin(m), jnp.argmax(m / m), jnp.argmin(m / m, 0)),
    "products": lambda m, i: (m @ m.T, m[0] @ m[1], jnp.einsum("ij,ik->ikj", m, m), i @ i),
    "shapes": lambda m, i: (m.T.reshape(2, 6)[::-1, 1::2], jnp.tile(m[0], 2), jnp.split(m, [1], 1)),
    "joins": lambda m, i: (jnp.stack([m, -m], 1), jnp.r_[m[0], m[1]], jnp.unstack(m), jnp.copy(m)),
    "pad": lambda m, i: (
        lax.pad(m, m[0, 0], [(1, -1, 0), (-2, 2, 1)]),
        jnp.diag(m[:, :3]),
        jnp.tril(m),
    ),
    "table": lambda m, i: [jnp.asarray(TABLE.astype(t))[i[0]] for t in ("f4", "f8", "i1", "bool")],
    "table gather": lambda m, i: (jnp.asarray(TABLE)[i, ::2], jnp.asarray(TABLE)[i[0], i]),
    "fill": lambda m, i: (jnp.take(TABLE, i, 1), m.at[i].get(mode="fill", fill_value=9)),
    "unsigned": lambda m, i: lax.dynamic_slice(TABLE, [*i[:2].astype("uint32")], (2, 7)),
    "state": lambda m, i: (m[i[0]], m[i[0], i[1]], m[:, i], jnp.take_along_axis(m, i[:, None], 1)),
    "set": lambda m, i: (m.at[i[0], i[1]].set(7), m.at[:, i[0]].set(m[:, 0], mode="clip")),
    "scatter": lambda m, i: [
        getattr(m.at[i], f)(m) for f in ("add", "subtract", "multiply", "min", "max")
    ],
    "window": lambda m, i: lax.dynamic_update_slice(m, -m[:2, :2], (i[0], i[1])),
    "autodiff": lambda m, i: jax.grad(lambda m: jnp.sum(m[i] * m) + jax.nn.relu(m[1, 2]) * m.sum())(
        m
    ),
    "switch": lambda m, i: lax.switch(i[0], [lambda: m, lambda: -m, lambda: m * m]),
    "empty": lambda m, i: lax.empty((2,), m.dtype).at[i[0] % 2].set(1)[i[0] % 2],
    "cond autodiff": lambda m, i: jax.grad(
        lambda m: lax.cond(i[0] > 0, lambda: m[0] @ m[1], m.sum)
    )(m),
    "scan": lambda m, i: lax.scan(lambda c, row: (c + row, c * row), m[0], m, reverse=True),
    "long scan": lambda m, i: lax.scan(lambda c, row: (-c + row, None), m[0, 0], TABLE.ravel())[0],
    "while": lambda m, i: lax.fori_loop(
        0,
        i[0] % 5,
        lambda j, c: lax.fori_loop(0, j, lambda n, d: d + jnp.asarray(TABLE)[j, n], c),
        m[0, 0],
    ),
}


def array_inputs():
    rng = np.random.default_rng(0)
    wild = [-(2**31), 2**31 - 1, 2**30, -100, 100]
    indices = rng.choice([*range(-8, 12), *wild], (301, 3)).astype(np.int32)
    return rng.integers(-3, 4, (301, 3, 4)).astype(np.float32), indices


@pytest.mark.parametrize("name", ARRAYS)
def test_array_rules_agree_exactly_for_any_index(fused, name):
    check(fused, {name: ARRAYS[name]}, array_inputs())


@pytest.fixture
def in_loops(monkeypatch):
    """Treat every array with an axis longer than 2 as large."""
    monkeypatch.setattr(arrays, "_LONGEST_SMALL_AXIS", 2)
    lower.cache_clear()
    yield
    lower.cache_clear()


@pytest.mark.parametrize("name", ARRAYS)
def test_rules_for_large_arrays_agree_exactly_for_any_index(fused, in_loops, name):
    check(fused, {name: ARRAYS[name]}, array_inputs())


def test_every_rule_has_one_for_large_arrays():
    assert large.RULES.keys() == RULES.keys()


@pytest.mark.parametrize(
    ("dtype", "cases"),
    [("int8", ANY_NUMBER | INTEGER_ONLY), ("float32", ANY_NUMBER | by_name("sqrt round"))],
    ids=["int8", "float32"],
)
def test_arithmetic_agrees_exactly_along_a_large_array(fused, dtype, cases):
    check(fused, cases, [array[: 50 * 43].reshape(50, 43) for array in pairs(dtype)])


def test_64_bit_indices_do_not_wrap(fused):
    indices = np.array([2**32 + 1, -(2**40), 2**63 - 1, 3])
    for rows in fused(lambda i: lax.dynamic_index_in_dim(TABLE, i, keepdims=False), indices):
        np.testing.assert_array_equal(rows, TABLE[[6, 0, 6, 3]])


WIDE_INDICES = {
    "take": lambda m, i: [
        jnp.take(a, i, 0, mode=mode) for a in (TABLE, m) for mode in ("fill", "clip", "wrap")
    ],
    "along": lambda m, i: jnp.take_along_axis(m, i[:, None], 1),
    "get": lambda m, i: (m[i], jnp.asarray(TABLE)[i[0], i], m.at[i].get(mode="fill", fill_value=9)),
    "add": lambda m, i: [m.at[i].add(m, mode=mode) for mode in ("drop", "clip")],
    "window": lambda m, i: lax.dynamic_update_slice(m, -m[:2, :2], (i[0], i[1])),
    "autodiff": lambda m, i: jax.grad(lambda m: jnp.take(m, i, 0, fill_value=0).sum())(m),
}


@pytest.mark.parametrize("dtype", ["int64", "uint64", "uint32"])
def test_indices_beyond_int32_do_what_they_do_in_jax(fused, dtype):
    matrices, _ = array_inputs()
    wide = [1, 2, -1, 2**31, 2**31 + 1, 2**32, 2**32 + 1, 2**32 - 1, 2 - 2**32, 2**63 - 1, -(2**63)]
    indices = np.random.default_rng(0).choice(wide, (len(matrices), 3)).astype(dtype)
    check(fused, WIDE_INDICES, (matrices, indices), jit=jax.jit)


def test_indices_beyond_int32_do_the_same_in_large_arrays(fused, in_loops):
    test_indices_beyond_int32_do_what_they_do_in_jax(fused, "int64")


def test_how_jax_treats_wide_indices_is_found_out_also_under_jit():
    def ask(x):
        return x + int(indexing._filling_wraps.__wrapped__(np.dtype("uint64")))

    assert jax.jit(ask)(0) == ask(0)


def whole_gather(x):
    """A gather whose index vectors have no entries."""
    numbers = lax.GatherDimensionNumbers(tuple(range(x.ndim)), (), ())
    return lax.gather(x, jnp.zeros(0, int), numbers, x.shape, mode="fill")


def whole_scatter(x):
    numbers = lax.ScatterDimensionNumbers(tuple(range(x.ndim)), (), ())
    return lax.scatter_add(x, jnp.zeros(0, int), x, numbers)


def batched_whole_gather(x):
    numbers = lax.GatherDimensionNumbers(tuple(range(1, x.ndim + 1)), (), (), (0,), (0,))
    return lax.gather(jnp.stack([x, -x]), jnp.zeros((2, 0), int), numbers, (1, *x.shape))


ANY_SHAPE = {
    "flip": lambda x, i: (jnp.flip(x), jax.grad(lambda x: jnp.flip(x).sum() * x.sum())(x)),
    "shapes": lambda x, i: (x.T, jnp.tile(x, ()), jnp.tile(x, 0), jnp.squeeze(x), jnp.copy(x)),
    "joins": lambda x, i: (jnp.unstack(jnp.stack([x, -x])), jnp.split(jnp.append(x, 1), [0, 1])),
    "sums": lambda x, i: (x.sum(), x.prod(), x[None].sum(-1), lax.reduce_sum(x, ())),
    "extremes": lambda x, i: [
        (jnp.max(a, initial=-5), jnp.min(a, initial=5)) for a in (x, x.astype("i4"), x > 0)
    ],
    "logical": lambda x, i: (
        (x > 0).all(),
        (x > 0).any(),
        jnp.bitwise_and.reduce(x.astype("i4"), None),
    ),
    "along": lambda x, i: (jnp.cumsum(x), jnp.argmax(jnp.stack([x, -x]), 0)),
    "products": lambda x, i: (jnp.vdot(x, x), jnp.tensordot(x, x, 0), jnp.dot(x, x.T)),
    "pad": lambda x, i: lax.pad(x, i.astype(x.dtype), [(1, 1, 1)] * x.ndim),
    "slices": lambda x, i: (
        lax.slice(x, [0] * x.ndim, x.shape),
        lax.dynamic_slice(x, [i] * x.ndim, [0] * x.ndim),
        lax.dynamic_update_slice(x, -x, [i] * x.ndim),
    ),
    "gather": lambda x, i: (whole_gather(x), batched_whole_gather(x), jnp.stack([x, -x])[i]),
    "scatter": lambda x, i: (
        whole_scatter(x),
        x.at[...].add(x),
        jnp.stack([x, x]).at[i].set(x * 2),
    ),
    "bits": lambda x, i: [lax.bitcast_convert_type(x.astype("f8") + 9, t) for t in ("u4", "i8")],
    "control": lambda x, i: (
        lax.cond(i > 0, lambda: x, lambda: -x),
        lax.fori_loop(0, i % 3, lambda _, c: c + 1, x),
        lax.scan(lambda c, row: (c + row, c), x, jnp.stack([x, x])),
    ),
}


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (0, 2)], ids=str)
def test_arrays_without_axes_or_without_elements(fused, shape):
    rng = np.random.default_rng(0)
    operands = rng.integers(-3, 4, (9, *shape)).astype(np.float32)
    check(fused, ANY_SHAPE, (operands, np.arange(-4, 5)))


def test_a_loop_in_a_branch_runs_only_where_the_branch_is_taken(fused):
    def halve(n):
        return lax.while_loop(lambda n: n != 1, lambda n: n // 2, n)  # endless from 0

    for result in fused(lambda n: lax.cond(n > 0, halve, lambda n: n, n), np.array([0, 9, -3])):
        assert result.tolist() == [0, 1, -3]


SAMPLERS = {
    "bits": lambda key: jax.random.bits(key, (3,)),
    "uniform": lambda key: jax.random.uniform(key, (2,)),
    "bernoulli": lambda key: jax.random.bernoulli(key, 0.3),
    "randint": lambda key: jax.random.randint(key, (), -3, 1000),
    "categorical": lambda key: jax.random.categorical(key, jnp.array([0.0, 1.0, -np.inf, 2.0])),
    "choice": lambda key: jax.random.choice(key, 3, p=jnp.array([0.2, 0.3, 0.5])),
    "split": lambda key: jax.random.key_data(jax.random.split(key, 3)[::-1]),
    "normal": lambda key: jax.random.normal(key).clip(-3, 3),
    "pareto": lambda key: jax.random.pareto(key, 2.5),
    "gamma": lambda key: jax.random.gamma(key, jnp.array([0.7, 1.0, 4.0])),
    "loggamma": lambda key: 20 + jax.random.loggamma(key, 0.6),
    "t": lambda key: jax.random.t(key, 3.0),
}
SAMPLERS = {n: lambda words, f=f: f(jax.random.wrap_key_data(words)) for n, f in SAMPLERS.items()}


def test_samplers_agree(fused, precision):
    words = np.random.default_rng(0).integers(2**32, size=(RUNS, 2), dtype=np.uint32)
    # A gamma number is the cube of 1 + c * normal, which magnifies the normal's error near 0.
    ulps = {"normal": 32, "pareto": 32, "gamma": 2048, "loggamma": 2048, "t": 2048}
    check(fused, SAMPLERS, (words,), lambda name: ulps.get(name, 0))


def test_every_rule_is_tested():
    floats, integers = (np.ones(2, dtype) for dtype in ("float32", "int32"))
    groups = [
        (ANY_NUMBER | INTEGER_ONLY, integers),
        (FLOAT_ONLY | ELEMENTARY, floats),
        (ARRAYS, [array[0] for array in array_inputs()]),
        (SAMPLERS, [np.ones(2, "uint32")]),
    ]
    jaxprs = (jax.make_jaxpr(case)(*inputs) for cases, inputs in groups for case in cases.values())
    seen = {e.name for jaxpr in jaxprs for e in flatten(jaxpr, differentiable=False)[0].walk()}
    absent = {name for name in OF_NEWER_JAX if not hasattr(lax, name)}
    of_stacks = {"row"}  # no primitive of JAX's; backends/test_stacks.py has it
    assert {*RULES, *CONTROL} - seen == absent | of_stacks


STEPS = [
    lambda a, b, i: a + b,
    lambda a, b, i: a * b,
    lambda a, b, i: jnp.where(i > 0, a, -b),
    lambda a, b, i: jnp.maximum(a, b[::-1]),
    lambda a, b, i: jnp.sin(a) + special.expit(b),
    lambda a, b, i: jnp.log1p(a * a) - jnp.tanh(b),
    lambda a, b, i: a * (a @ b) / (1 + a @ a),
    lambda a, b, i: a[i] + jnp.asarray(TABLE / 50, float)[i[0], :3],
    lambda a, b, i: a.at[i].add(b),
    lambda a, b, i: jax.nn.softmax(a) * jnp.cumsum(b),
    lambda a, b, i: jax.grad(lambda a: jax.nn.softplus(a @ b) + jnp.sqrt(1 + a @ a))(a),
    lambda a, b, i: lax.cond(i[1] > i[2], lambda: jnp.cos(a), lambda: jnp.exp(-b * b)),
    lambda a, b, i: lax.fori_loop(0, i[0] & 3, lambda _, c: jnp.sin(c + b), a),
]


@pytest.mark.parametrize("seed", range(8))
def test_random_compositions(fused, seed):
    rng = np.random.default_rng(seed)
    recipe = [
        (rng.integers(len(STEPS)), rng.integers(n + 2), rng.integers(2**31)) for n in range(10)
    ]

    def composed(a, b, i):
        values = [a, b]
        for step, other, salt in recipe:
            i = ((i * int(salt)) ^ (i >> 3)) % 11 - 4
            values.append(STEPS[step](values[-1], values[other], i).clip(-3, 3))
        return values[-1], i

    inputs = *rng.normal(size=(2, 200, 3)), array_inputs()[1][:200]
    their_values, their_indices = reference(composed, *inputs)
    for values, indices in fused(composed, *inputs):
        np.testing.assert_array_equal(indices, their_indices)
        np.testing.assert_allclose(values, their_values, rtol=0, atol=4096 * np.finfo(float).eps)
