"""Every call reads users' globals and arrays as they are now, whatever JAX has cached."""

import cProfile
import functools
import gc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import KEY, compilations, harmonic, sign_problem

import mcjax
from mcjax._util import jax_helpers

SETTINGS = {"shift": 1.0}


def shift(*arguments):
    return SETTINGS["shift"] + 0 * arguments[-1]


def constant(*arguments):
    return np.float64(SETTINGS["shift"])


def shift_and_nothing(carry, _):
    return shift(carry), None


def shift_once(state):
    return state[0] + 1, shift(state[1])


JITTED = jax.jit(shift)
WITH_JVP = jax.custom_jvp(JITTED)
WITH_JVP.defjvps(lambda tangent, value, x: 0 * tangent)
WITH_VJP = jax.custom_vjp(shift)
WITH_VJP.defvjp(lambda x: (JITTED(x), None), lambda _, cotangent: (0 * cotangent,))

WRAPPED = {
    "plain": shift,
    "jit": JITTED,
    "inline": jax.jit(shift, inline=True),
    "plain constant": constant,
    "inline constant": jax.jit(constant, inline=True),
    "filter_jit": eqx.filter_jit(shift),
    "fori_loop": lambda x: lax.fori_loop(0, 2, shift, x),
    "while_loop": lambda x: lax.while_loop(lambda s: s[0] < 1, shift_once, (0, 0.0))[1],
    "cond": lambda x: lax.cond(x < 9, shift, shift, x),
    "mapped cond": lambda x: jax.vmap(lambda y: lax.cond(y < 9, constant, shift, y))(x[None])[0],
    "switch": lambda x: lax.switch(x.astype(int), [shift, shift], x),
    "scan": lambda x: lax.scan(shift_and_nothing, x, length=2)[0],
    "map": lambda x: lax.map(shift, x[None])[0],
    "checkpoint": lambda x: jax.checkpoint(shift)(x),
    "piecewise": lambda x: jnp.piecewise(x, [x < 9], [shift, constant]),
    "closure_convert": lambda x: jax.closure_convert(shift, x)[0](x),
    "vectorize": jnp.vectorize(JITTED),
    "custom_jvp": WITH_JVP,
    "custom_vjp": WITH_VJP,
}


def first_gap(problem, method=None):
    options = {"key": KEY, "runs": 1, "steps": 1}
    return mcjax.simulate(problem, method or mcjax.sgd(1.0), **options)["gap"].item()


def moved_by(function):
    """A problem whose first gap is function(0)."""
    return sign_problem(x0=0.0, loss=lambda x, z: -x * function(x), gap=lambda x: x)


@pytest.mark.parametrize("name", WRAPPED)
def test_a_named_function_reads_its_globals_anew(name, monkeypatch):
    problem = moved_by(WRAPPED[name])
    for value in (1.0, 2.0, 3.0):
        monkeypatch.setitem(SETTINGS, "shift", value)
        assert first_gap(problem) == value


def test_a_profiler_goes_on_and_changes_nothing(monkeypatch):
    problem = moved_by(lambda x: 1 * WRAPPED["inline"](x))
    with cProfile.Profile() as profile:
        for value in (1.0, 2.0):
            monkeypatch.setitem(SETTINGS, "shift", value)
            assert first_gap(problem) == value
    calls = {entry.code: entry.callcount for entry in profile.getstats()}
    assert calls[first_gap.__code__] == 2


def test_a_bound_reads_its_globals_anew(monkeypatch):
    bounds = {"own": lambda k: lax.cond(k < 9, shift, shift, k)}
    for value in (1.0, 2.0):
        monkeypatch.setitem(SETTINGS, "shift", value)
        options = {"key": KEY, "runs": 2, "steps": 10, "mean_bounds": bounds}
        report = mcjax.studies.convergence(sign_problem(), harmonic(), **options)
        assert report["own"].bound == value


def test_a_global_may_change_its_shape(monkeypatch):
    ones = jax.jit(lambda: jnp.ones(int(SETTINGS["shift"])))
    for size in (2, 3):
        monkeypatch.setitem(SETTINGS, "shift", size)
        assert first_gap(moved_by(lambda x: ones() @ np.ones(SETTINGS["shift"]))) == size


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("is_jitted", [True, False])
def test_a_numpy_array_is_read_anew_and_with_all_its_digits(shape, is_jitted):
    table = np.full(shape, 0.1)

    def read(x):
        return (0 * x + table).max()

    jitted = jax.jit(read)
    with jax.enable_x64(False):
        jitted(0.0)  # JAX now holds a float32 copy
        problem = moved_by(jitted if is_jitted else read)
        assert first_gap(problem) == np.float32(0.1)
        table += 0.2
        assert first_gap(problem) == np.float32(table.max())
    assert first_gap(problem) == table.max()
    with jax.enable_x64(False):
        assert jax.jit(lambda x: x + table)(0.0).dtype == np.float32


def test_a_numpy_array_is_read_anew_in_a_process_that_has_frozen_its_objects():
    jax_helpers._tables_of_numpy_copies.cache_clear()
    gc.freeze()
    try:
        test_a_numpy_array_is_read_anew_and_with_all_its_digits((2,), is_jitted=False)
    finally:
        gc.unfreeze()


def test_a_jitted_partial_reads_its_array_anew():
    table = np.ones(2)
    add_table = jax.jit(functools.partial(jnp.add, table))
    problem = moved_by(lambda x: add_table(0 * x)[0])
    with jax.enable_x64(False):
        for value in (1.0, 2.0):
            table[:] = value
            assert first_gap(problem) == value


def test_nothing_is_compiled_again(monkeypatch):
    own = jax.jit(shift)
    problem = moved_by(own)
    own(0.0)
    first_gap(problem)
    monkeypatch.setitem(SETTINGS, "shift", 2.0)
    with compilations() as seen:
        assert first_gap(problem) == 2
        own(0.0)
    assert not seen


def test_a_warm_call_traces_a_plain_function_once():
    calls = []

    def gap(x):
        calls.append(None)
        return lax.cond(x > 0, lambda: x, lambda: -x)

    problem = sign_problem(gap=gap)
    first_gap(problem, harmonic(0.37))
    for a in (0.37, 0.38):
        calls.clear()
        first_gap(problem, harmonic(a))
        assert len(calls) == 1


def test_a_new_caller_does_not_repeat_the_test_for_stale_traces():
    calls = []

    def gap(x):
        calls.append(None)
        return x

    def elsewhere():
        return first_gap(problem)

    problem = sign_problem(gap=gap)
    first_gap(problem)
    calls.clear()
    elsewhere()
    assert len(calls) == 1


def test_an_array_that_the_start_and_the_step_read_is_one_argument():
    table = np.arange(5.0)
    problem = sign_problem(
        x0=lambda key: jax.random.normal(key) * table, loss=lambda x, z: x @ table, gap=jnp.sum
    )
    arguments = mcjax.engine.Simulation(problem, harmonic(), KEY, None).staged.arguments
    assert [argument.shape for argument in arguments].count((5,)) == 1
