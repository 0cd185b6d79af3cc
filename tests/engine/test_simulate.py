import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import (
    KEY,
    compilations,
    harmonic,
    means_agree,
    oracle_problem,
    reference,
    sign_problem,
)

import mcjax


class Script(mcjax.Process):
    """The state is value(k), and the gap is gap(state)."""

    value: object
    gap: object = eqx.field(default_factory=lambda: lambda state: state)

    def init(self, key):
        return 1.0

    def step(self, key, k, state):
        return self.value(k.astype(float) + 1)

    def observe(self, state):
        return {"gap": self.gap(state), "twice": 2 * state}


@pytest.mark.parametrize("case", reference("pl")["oracle_cases"], ids=lambda case: case["name"])
def test_means_match_the_oracle(case, backend):
    (problem, method), exact = oracle_problem(case), case["outputs"]
    options = {"key": KEY, "runs": 20_000, "steps": 1000, "record": exact["k"], "backend": backend}
    assert means_agree(mcjax.simulate(problem, method, **options)["gap"], exact["mean_gap"])
    too_fast = harmonic(1.2 * case["inputs"]["a"], case["inputs"]["K0"])
    assert not means_agree(mcjax.simulate(problem, too_fast, **options)["gap"], exact["mean_gap"])


def test_the_default_record_has_each_power_of_ten_and_the_last_step(backend):
    problem = sign_problem(loss=lambda x, z: x**2 / 2)
    result = mcjax.simulate(problem, mcjax.sgd(0.01), key=KEY, runs=2, steps=1234, backend=backend)
    assert {1, 10, 100, 1000, 1234} <= set(result.steps)
    assert result["gap"].shape == (2, len(result.steps))
    assert result["gap"][0, result.steps == 100] == pytest.approx(0.0669898, rel=1e-6)
    assert result.backend == backend


def test_envelopes_see_every_step(precision, backend):
    envelopes = {"1/k": lambda k: 1 / (k + 10), "flat": lambda k: 2}

    def run(**options):
        return mcjax.simulate(
            sign_problem(),
            harmonic(average="step"),
            key=KEY,
            runs=33,
            steps=200,
            backend=backend,
            **options,
        )

    sparse, gaps = run(record=[0, 20, 150], envelopes=envelopes), run(record=range(201))["gap"]
    ratios = gaps * (np.arange(201) + 10)
    assert sparse.steps.tolist() == [0, 20, 150]
    for after, until in [(0, None), (20, None), (0, 20), (20, 150), (150, 200)]:
        expected = ratios[:, after + 1 : (until or 200) + 1].max(axis=1)
        np.testing.assert_allclose(sparse.sup("1/k", after=after, until=until), expected, rtol=1e-5)
    np.testing.assert_allclose(sparse.sup("flat"), gaps[:, 1:].max(axis=1) / 2, rtol=1e-5)
    with pytest.raises(mcjax.InputError, match="The nearest is 20"):
        sparse.sup("1/k", after=21)


def test_envelopes_that_are_not_positive(backend):
    def run(envelopes):
        return mcjax.simulate(
            Script(lambda k: jnp.where(k > 5, 0.0, 1.0)),
            key=KEY,
            runs=2,
            steps=10,
            record=[5, 10],
            envelopes=envelopes,
            backend=backend,
        )

    result = run({"zero": lambda k: 0, "negative": lambda k: -1, "none": lambda k: jnp.inf})
    assert [result.sup(name)[0] for name in ("zero", "negative", "none")] == [np.inf, np.inf, 0]
    assert [result.sup(name, after=5)[0] for name in ("zero", "negative")] == [0, np.inf]
    with pytest.raises(mcjax.InputError, match="'log' is NaN at a step from 6 to 10"):
        run({"log": lambda k: jnp.where(k == 7, jnp.nan, 1)})


def test_a_run_that_fails_between_records_stays_failed(backend):
    process = Script(lambda k: jnp.where(k == 7, jnp.nan, 1.0))
    options = {"record": [5, 10, 20], "envelopes": {"one": lambda k: 1}, "backend": backend}
    with pytest.warns(mcjax.SimulationWarning, match="2 of 2 runs diverged"):
        result = mcjax.simulate(process, key=KEY, runs=2, steps=20, **options)
    assert result["gap"][0].tolist() == [1, np.inf, np.inf]
    assert result["twice"][0].tolist() == [2, np.inf, np.inf]
    assert (result.sup("one", until=5)[0], result.sup("one", after=10)[0]) == (1, np.inf)


def test_a_nan_gap_is_never_dropped(backend):
    process = Script(lambda k: k, lambda state: jnp.where(state % 4 == 3, jnp.nan, 1.0))
    options = {"record": [2, 3, 8], "envelopes": {"one": lambda k: 1}, "backend": backend}
    with pytest.warns(mcjax.SimulationWarning, match="diverged"):
        result = mcjax.simulate(process, key=KEY, runs=1, steps=8, **options)
    assert result["gap"][0].tolist() == [1, np.inf, 1]
    assert result.sup("one", after=3)[0] == np.inf


def test_diverged_runs_stay_in_the_quantiles(precision, backend):
    def explode(x, z, key, unlucky):
        return jnp.where(unlucky, -1e30 * x, x)

    problem = sign_problem(
        loss=None,
        grad=explode,
        gap=lambda x, _: jnp.tanh(x),
        data=lambda key: jax.random.bernoulli(key, 0.2),
    )
    with pytest.warns(mcjax.SimulationWarning, match="diverged"):
        result = mcjax.simulate(problem, harmonic(), key=KEY, runs=2000, steps=50, backend=backend)
    assert means_agree(result.diverged, 0.2)
    median, upper = result.quantiles([0.5, 0.9])[:, -1]
    assert (median, upper) == (pytest.approx(np.tanh(8 * 9 / 58 / 59), rel=1e-5), np.inf)


def test_each_run_draws_its_own_data_once(backend):
    problem = mcjax.Problem(
        mcjax.chains.finite(np.roll(np.eye(300), 1, axis=1), start=0),
        x0=0.0,
        data=lambda key: {"points": jax.random.normal(key, (300,))},
        loss=lambda x, z, data: (x - data["points"][z]) ** 2 / 2,
        gap=lambda x, data: (x - data["points"].mean()) ** 2,
        metrics={"mean": lambda x, data: data["points"].mean()},
    )
    options = {"envelopes": {"one": lambda k: 1}, "backend": backend}
    result = mcjax.simulate(problem, harmonic(1, 1), key=KEY, runs=999, steps=300, **options)
    assert result["gap"][:, -1].max() < 1e-25  # the running mean has seen each point once
    assert means_agree(result["mean"][:, 0] ** 2, 1 / 300)


def test_twenty_step_sizes_compile_once(backend):
    runs = {"scan": 6, "fused": 7}[backend]  # or they would share all that XLA compiles

    def run(a):
        shifts = np.array([a, -a])
        problem = sign_problem(loss=lambda x, z: (x - jnp.asarray(shifts)[z]) ** 2 / 2, x0=a)
        method = mcjax.sgd(optax.chain(optax.clip(10 * a), optax.sgd(lambda k: a / (k + 10))))
        options = {"envelopes": {"e": lambda k: a / k}, "record": [50], "backend": backend}
        return mcjax.simulate(problem, method, key=KEY, runs=runs, steps=50, **options)["gap"]

    sizes = np.linspace(0.5, 10, 20).tolist()
    with compilations() as first:
        run(3.3)
    with compilations() as later:
        gaps = [run(a) for a in sizes]
    assert first
    assert later == []
    for a in (sizes[1], sizes[-1]):
        alone = mcjax.simulate(
            sign_problem(), harmonic(a, 10), key=KEY, runs=runs, steps=50, record=[50]
        )
        np.testing.assert_allclose(gaps[sizes.index(a)], a * a * alone["gap"], rtol=1e-4)


SETTINGS = {"shift": 1.0, "table": np.ones(2), "power": 1}


def test_a_changed_global_changes_the_result(backend, monkeypatch):
    def target(z):
        return SETTINGS["shift"] * jnp.asarray(SETTINGS["table"])[z] ** SETTINGS["power"]

    problem = sign_problem(loss=lambda x, z: (x - target(z)) ** 2 / 2, gap=lambda x: x)
    method = mcjax.sgd(1.0)

    def run():
        return mcjax.simulate(problem, method, key=KEY, runs=1, steps=1, backend=backend)[
            "gap"
        ].item()

    monkeypatch.setitem(SETTINGS, "table", np.ones(2))
    assert run() == 1
    monkeypatch.setitem(SETTINGS, "shift", 3.0)
    assert run() == 3
    SETTINGS["table"] *= 2
    assert run() == 6
    monkeypatch.setitem(SETTINGS, "power", 2)
    assert run() == 12


def test_a_numpy_table_is_never_stale(backend):
    table = np.full(2, 0.1)
    problem = sign_problem(loss=lambda x, z: -x * jnp.asarray(table)[z], x0=0.0, gap=lambda x: x)
    options = {"key": KEY, "runs": 1, "steps": 1, "backend": backend}

    def run():
        return mcjax.simulate(problem, mcjax.sgd(1.0), **options)["gap"]

    with jax.enable_x64(False):
        kept = jax.jit(run)
        assert kept() == np.float32(0.1)
    assert run() == 0.1
    for _ in range(10):
        table += 0.1
        with jax.enable_x64(False):
            assert run() == np.float32(table[0])


def test_a_process_may_hold_keys_flags_and_loops(backend):
    class Busy(mcjax.Process):
        def init(self, key):
            return {"key": key, "flag": False, "total": 0}

        def step(self, key, k, state):
            halvings = jax.lax.while_loop(
                lambda c: c[0] > 1, lambda c: (c[0] // 2, c[1] + 1), (k + 1, 0)
            )
            total = jax.lax.cond(state["flag"], lambda: halvings[1], lambda: 0) + state["total"]
            return {"key": key, "flag": ~state["flag"], "total": total}

        def observe(self, state):
            return {"total": state["total"]}

    result = mcjax.simulate(Busy(), key=KEY, runs=3, steps=20, backend=backend)
    assert result["total"][:, -1].tolist() == [sum(k.bit_length() - 1 for k in range(2, 21, 2))] * 3
    assert result.final["key"].shape == (3,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": 0}, "jax.random.key"),
        ({"key": jax.random.key(0, impl="rbg")}, "Threefry"),
        ({"runs": 0}, "runs must be a whole number"),
        ({"runs": range(0, 10, 2)}, "step 1"),
        ({"steps": 1.5}, "got 1.5"),
        ({"steps": 1e15}, "2,147,483,647"),
        ({"runs": 4e9}, "GB of memory"),
        ({"record": [5, 3]}, "increasing"),
        ({"record": range(10**9)}, "from 0 to 10"),
        ({"record": range(10**9), "steps": 10**9}, "Record fewer steps"),
        ({"record": [11]}, "from 0 to 10"),
        ({"backend": "fuse"}, "Did you mean 'fused'"),
        ({"envelopes": {"e": 1.0}}, "must be a function"),
        ({"envelopes": {"e": lambda k: np.log(k)}}, "jax.numpy"),
        ({"method": None}, "no default method"),
        ({"method": optax.sgd(0.1)}, "Wrap"),
        ({"problem": Script(lambda k: jnp.ones(2)), "method": None}, "must keep the state"),
    ],
)
def test_bad_input_is_named(options, message):
    arguments = {
        "problem": sign_problem(),
        "method": harmonic(),
        "key": KEY,
        "runs": 2,
        "steps": 10,
    }
    with pytest.raises(mcjax.InputError, match=message):
        mcjax.simulate(**(arguments | options))


def test_a_product_of_booleans_is_their_overlap():
    rows = jnp.array([[True, False], [False, True]])
    problem = sign_problem(loss=None, grad=lambda x, z, key: (rows[z] @ rows[z]).astype(float))
    result = mcjax.simulate(problem, mcjax.sgd(0.25), key=KEY, runs=2, steps=2, backend="scan")
    assert result.final.x.tolist() == [0.5, 0.5]


def test_scan_keeps_what_a_large_float32_sum_loses():
    with jax.enable_x64(False):
        problem = sign_problem(x0=np.full(40, 1e8), loss=lambda x, z: -x.sum(), gap=jnp.max)
        options = {"key": KEY, "runs": 3, "steps": 80, "backend": "scan"}
        final = mcjax.simulate(problem, mcjax.sgd(1.0), **options).final
    np.testing.assert_array_equal(final.x, 1e8 + 80)  # a plain sum would stay at 1e8
