"""Code for other systems and processors links there, and code that cannot link is never called."""

import functools

import jax
import jax.numpy as jnp
import lief
import numpy as np
import pytest
from jax import lax
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax.backends.fused import cpu
from mcjax.compiler import CpuTarget, generate, host, load_llvm

# On Windows, llvmlite itself appends "-elf".
TRIPLES = [
    "x86_64-unknown-linux-gnu",
    "x86_64-apple-darwin23.0.0",
    "x86_64-pc-windows-msvc-elf",
    "aarch64-unknown-linux-gnu",
    "arm64-apple-darwin23.0.0",
    "aarch64-pc-windows-msvc-elf",
]
TARGETS = [CpuTarget(triple, "generic", "") for triple in TRIPLES] + [
    CpuTarget(triple, "haswell", "+avx2,+fma") for triple in TRIPLES if "x86_64" in triple
]


def undefined_symbols(object_file):
    """The C names of the symbols that it uses and does not define."""
    binary = lief.parse(object_file)
    if isinstance(binary, lief.MachO.Binary):
        return {symbol.name.removeprefix("_") for symbol in binary.imported_symbols}
    return {symbol.name for symbol in binary.symbols if symbol.name and symbol.shndx == 0}


def in_both_precisions(names):
    return {name + suffix for name in names.split() for suffix in ("", "f")}


# All are C99, and none is among those that Windows has only in its headers, such as fabsf.
CALLED = in_both_precisions("sin cos tan asin acos atan atan2 sinh cosh erfc nextafter fmod")
WITHOUT_SSE4_AND_FMA = in_both_precisions("floor ceil round nearbyint fma")


@pytest.fixture(scope="module")
def calls_everything(program_of):
    """A step with every operation that may become a call, and a frame of several pages."""
    unary = [lax.sin, lax.cos, lax.tan, lax.asin, lax.acos, lax.atan, lax.sinh, lax.cosh, lax.erf]
    unary += [lax.erfc, lax.floor, lax.ceil, lax.round, jnp.round, lax.sqrt, lax.abs, lax.tanh]
    binary = [lax.atan2, lax.nextafter, lax.rem]

    def apply_all(x):
        whole = x.astype("uint64")
        counted = lax.population_count(whole) + lax.clz(whole) + whole // (whole + 3)
        terms = [f(x) for f in unary] + [f(x, x + 1) for f in binary]
        return sum(terms, counted.astype(x.dtype))

    def step(k, key, *state):
        # These are kept on the stack, for many steps at a time.
        draws = jax.random.bits(jax.random.fold_in(key, k), (4,), "uint64")
        return [apply_all(x + (x * draws.astype(x.dtype)).sum()) for x in state]

    with jax.enable_x64(True):
        program, _ = program_of(step, [np.float32(0), np.float64(0)], data=[KEY])
    return program


class FourLanes(CpuTarget):
    """The same calls as with more lanes, in less code to generate."""

    def _lanes(self, step):
        return 4


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: f"{target.triple}-{target.cpu}")
def test_code_calls_only_what_the_system_has(calls_everything, target):
    code = generate(calls_everything, FourLanes(target.triple, target.cpu, target.features))
    assert code.functions == CALLED | WITHOUT_SSE4_AND_FMA  # which the loader looks for
    expected = set(CALLED)
    if target.architecture == "x86_64" and target.cpu == "generic":
        expected |= WITHOUT_SSE4_AND_FMA
    if target.is_windows:
        expected.add("__chkstk")  # from ntdll.dll, which every process has
    assert undefined_symbols(code.object_file()) == expected


@pytest.mark.parametrize(
    ("target", "register"),
    [
        (CpuTarget("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), "zmm"),
        (CpuTarget("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), ".2d"),
    ],
    ids=["avx512", "neon"],
)
def test_code_is_generated_for_other_vector_widths(program_of, target, register):
    rows = np.arange(70.0).reshape(10, 7)

    def step(k, key, x, z):
        noise = jax.random.normal(jax.random.fold_in(key, k))
        return x - jnp.asarray(rows)[z] * noise, (z + k) % 10

    program, _ = program_of(step, [np.zeros(7), np.int32(0)], data=[KEY])
    assert register in generate(program, target).assembly()


@pytest.mark.parametrize(
    "target",
    [
        CpuTarget("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"),
        CpuTarget("x86_64-unknown-linux-gnu", "generic", ""),
        CpuTarget("arm64-apple-darwin23.0.0", "apple-m1", "+neon"),
    ],
    ids=lambda target: target.cpu,
)
def test_loops_over_large_arrays_call_nothing_on_other_processors(program_of, target):
    def step(k, table, x, z):
        x = lax.cond(z > k, lambda: x - table[z] * (table[z] @ x), lambda: x)
        return table.at[z].set(x), x, jnp.argmax(x).astype(z.dtype)

    program, _ = program_of(step, [np.zeros((50, 77)), np.zeros(77), np.int32(0)])
    assert undefined_symbols(generate(program, target).object_file()) == set()


def test_a_missing_function_means_scan_or_a_clear_error(monkeypatch):
    find = load_llvm().address_of_symbol
    monkeypatch.setattr(
        load_llvm(), "address_of_symbol", lambda name: None if name == "erfc" else find(name)
    )
    problem = sign_problem(loss=lambda x, z: x * lax.stop_gradient(lax.erfc(-x) - 1))
    run = functools.partial(
        mcjax.simulate, problem, harmonic(), key=KEY, runs=100, steps=5000, record=[1]
    )
    result = run()
    assert result.backend == "scan"
    assert "calls erfc, which this system's libraries lack" in result.backend_reason
    with pytest.raises(mcjax.InputError, match='calls erfc.*Use backend="scan"'):
        run(backend="fused")


def test_a_processor_of_unknown_features_gets_code_that_any_can_run(monkeypatch, request):
    def fail():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(load_llvm(), "get_host_cpu_features", fail)
    host.cache_clear()
    request.addfinalizer(host.cache_clear)
    assert host().cpu == "generic"
    problem = sign_problem(
        loss=lambda x, z: jnp.exp(x - z.astype(float)) - x * jnp.round(3 * x) / 9
    )
    fused, scan = (
        mcjax.simulate(problem, harmonic(0.1), key=KEY, runs=9, steps=50, backend=backend)["gap"]
        for backend in ("fused", "scan")
    )
    np.testing.assert_allclose(fused, scan, rtol=1e-10)


def test_a_system_that_forbids_executable_memory_gets_scan(monkeypatch):
    def refuse():
        raise PermissionError("cannot allocate executable memory.")

    monkeypatch.setattr(load_llvm(), "check_jit_execution", refuse)
    cpu.compiled.cache_clear()
    result = mcjax.simulate(sign_problem(), harmonic(), key=KEY, runs=100, steps=5000, record=[1])
    assert result.backend == "scan"
    assert "needs executable memory" in result.backend_reason
