"""Mistakes in users' functions that JAX lets pass."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from support import KEY, harmonic, run_python, sign_problem

import mcjax


def run(problem, method=None, **options):
    method = None if isinstance(problem, mcjax.Process) else method or mcjax.sgd(1.0)
    return mcjax.simulate(problem, method, **({"key": KEY, "runs": 1, "steps": 1} | options))


def plan(*arguments, **options):
    """All that comes before the first step."""
    jax.eval_shape(lambda: run(*arguments, **options)["gap"])


@pytest.mark.parametrize(
    "draw",
    [
        np.random.normal,
        np.random.default_rng(0).normal,
        random.random,
        lambda: random.getrandbits(30),
    ],
)
@pytest.mark.usefixtures("usual_promotion")
def test_a_draw_from_outside_jax_is_refused(draw):
    with pytest.raises(mcjax.InputError, match="other numbers each time"):
        run(sign_problem(loss=lambda x, z: (x - (z + draw())) ** 2))
    with pytest.raises(mcjax.InputError, match="other numbers each time"):
        run(sign_problem(), mcjax.sgd(lambda k: 1 / (k + abs(draw()))))


def test_a_draw_is_refused_where_a_sweep_had_fixed_numbers():
    def shifted(draw):
        return sign_problem(loss=lambda x, z: (x - draw()) ** 2)

    for a in (2.1, 2.2):
        plan(shifted(lambda: 0.3), harmonic(a))
    with pytest.raises(mcjax.InputError, match="other numbers each time"):
        plan(shifted(np.random.default_rng(0).normal), harmonic(2.3))


def test_a_coin_from_outside_jax_is_noticed_though_it_falls_alike():
    with pytest.warns(mcjax.SimulationWarning, match="draws from np.random"):
        plan(sign_problem(loss=lambda x, z: x * np.random.choice([0.37, 0.37])))
    plan(sign_problem(loss=lambda x, z: x * np.random.default_rng(0).normal()))


def test_noise_from_a_callback_is_refused():
    def outside(x, z, key):
        return jax.experimental.io_callback(np.random.default_rng().normal, x)

    with pytest.raises(mcjax.InputError, match="pure function"):
        run(sign_problem(loss=None, grad=outside))


@pytest.mark.usefixtures("usual_promotion")
def test_a_key_that_all_runs_share_is_noticed():
    class Noisy(mcjax.Process):
        def init(self, key):
            return 0.0, optax.add_noise(1.0, 0.0, key=0).init(0.0)

        def step(self, key, k, state):
            return optax.add_noise(1.0, 0.0, key=0).update(*state)

        def observe(self, state):
            return {"gap": state[0]}

    with pytest.warns(mcjax.SimulationWarning, match="same in every run"):
        plan(Noisy())


@pytest.mark.parametrize(
    "schedule", [lambda k: jnp.where(k % 10 == 9, 0.1, 0), lambda k: 0.2 + 0.1 * (-1) ** k]
)
def test_a_schedule_that_needs_every_digit_of_k_is_noticed_in_float32(schedule):
    method = mcjax.sgd(schedule)
    plan(sign_problem(), method, steps=2**24 + 99)
    with jax.enable_x64(False):
        plan(sign_problem(), method, steps=2**24)
        plan(sign_problem(), harmonic(), steps=2**25, envelopes={"e": lambda k: jnp.log(k) / k})
        with pytest.warns(mcjax.SimulationWarning, match="rounded beyond.*test_warnings.py"):
            plan(sign_problem(), method, steps=2**24 + 99)


ONE_RARE_STATE = [0.5, 0.25, 0.25 - 1e-9, 1e-9]
LOOK_UPS = {
    "row": lambda table, z: table[z].sum(),
    "transposed": lambda table, z: table.T[1, z],
    "take": lambda table, z: jnp.take(table, z, axis=0).sum(),
    "columns": lambda table, z: table[z, jnp.arange(2)].sum(),
    "one_hot": lambda table, z: jax.nn.one_hot(z, len(table)) @ table[:, 0],
    "cond": lambda table, z: lax.cond(z > 1, lambda: table[z, 0], lambda: 0.0),
    "twice": lambda table, z: table[jnp.arange(4)[::-1][z], 0],
    "dynamic_slice": lambda table, z: lax.dynamic_slice_in_dim(table, z, 1).sum(),
    "write": lambda table, z: table.at[z].add(1.0).sum(),
    "switch": lambda table, z: lax.switch(z, [lambda: 1.0] * len(table)),
}


def plan_look_up(look_up, rows, chain):
    def loss(x, z):
        return (x - look_up(jnp.ones((rows, 2)), z)) ** 2

    plan(mcjax.Problem(chain, x0=1.0, loss=loss, gap=abs), steps=20)


@pytest.mark.parametrize("name", LOOK_UPS)
def test_a_table_with_too_few_rows_is_noticed(name):
    with pytest.warns(mcjax.SimulationWarning, match="length 3 .* 4 states.*test_warnings.py"):
        plan_look_up(LOOK_UPS[name], 3, mcjax.chains.iid(ONE_RARE_STATE))


def test_a_table_with_enough_rows_passes():
    def every_look_up(table, z):
        return sum(look_up(table, z) for look_up in LOOK_UPS.values())

    plan_look_up(every_look_up, 4, mcjax.chains.iid(ONE_RARE_STATE))


def test_indices_that_are_kept_in_range_pass():
    chain = mcjax.chains.lazy_cycle(4)

    def guarded(table, z):
        return lax.cond(z < 2, lambda: table[z, 0], lambda: table[z % 2, 1])

    plan_look_up(guarded, 2, chain)
    plan_look_up(lambda table, z: jnp.take(table, z, mode="clip"), 1, chain)


def test_short_tables_are_noticed_on_any_chain_and_for_k():
    class Counter(mcjax.Chain):
        def init(self, key):
            return jnp.int32(0)

        def step(self, key, z):
            return (z + 1) % 4

    with pytest.warns(mcjax.SimulationWarning, match="length 3"):
        plan_look_up(LOOK_UPS["row"], 3, Counter())
    with pytest.warns(mcjax.SimulationWarning, match="length 3"):
        pairs = mcjax.chains.transitions(mcjax.chains.lazy_cycle(4))
        plan_look_up(lambda table, pair: table[pair[0], 0], 3, pairs)
    sizes = mcjax.sgd(lambda k: jnp.full(999, 0.1)[k.astype(int)])
    plan(sign_problem(), sizes, steps=999)
    with pytest.warns(mcjax.SimulationWarning, match="length 999"):
        plan(sign_problem(), sizes, steps=1000)


def test_nan_in_the_data_is_named_as_the_cause():
    shifts = jnp.array([1.0, np.nan])
    with pytest.warns(mcjax.SimulationWarning) as warnings:
        run(sign_problem(loss=lambda x, z: (x - shifts[z]) ** 2 / 2), runs=8, steps=20)
    before, after = (str(warning.message) for warning in warnings)
    assert "holds NaN, first at [1]" in before
    assert "diverged" in after and "holds NaN" in after and "Smaller" not in after


def test_what_cannot_run_is_refused_at_once():
    def with_reference(x, z, key):
        total = jax.new_ref(x)
        total[...] += 1
        return total[...]

    with pytest.raises(mcjax.InputError, match="jax.new_ref.*test_warnings.py"):
        run(sign_problem(loss=None, grad=with_reference))

    def outer(x, z, key):
        return jnp.sort(x * jnp.ones((10**6, 10**6)))[0, 0]

    with pytest.raises(mcjax.InputError, match="shape .1000000, 1000000.*test_warnings.py.*GB"):
        run(sign_problem(loss=None, grad=outer))


def test_the_old_layout_of_draws_is_not_silently_ignored():
    problem = sign_problem(loss=None, grad=lambda x, z, key: jax.random.normal(key, (3,)).sum())
    with jax.threefry_partitionable(False), pytest.warns(mcjax.SimulationWarning, match="partit"):
        off = run(problem)
    assert off["gap"] == run(problem)["gap"]


@pytest.mark.slow
def test_users_settings_change_no_number(tmp_path):
    code = f"""
        import pathlib, sys, tempfile, jax, numpy as np, mcjax
        from batches import write
        def gap():
            folder = pathlib.Path(tempfile.mkdtemp(dir={str(tmp_path)!r}))
            changes = {{"[2, 3]": "[2]", "runs = 400": "runs = 20", "steps = 1000": "steps = 20"}}
            mcjax.experiments.run(write(folder, changes), folder / "out")
            print(mcjax.experiments.load(folder / "out")["a=2"]["quantile 0.5"].value)
        gap()
        jax.config.update("jax_default_prng_impl", "rbg")
        jax.config.update("jax_transfer_guard", "disallow")
        jax.set_mesh(jax.make_mesh((2,), ("x",)))
        gap()
        problem = mcjax.Problem(mcjax.chains.iid(2), x0=1.0, loss=lambda x, z: x * z, gap=abs)
        with jax.transfer_guard("allow"):
            key = jax.random.key(0, impl="threefry2x32")
        for backend in ("scan", "fused"):
            result = mcjax.simulate(problem, mcjax.sgd(0.1), key=key, runs=3, steps=9, backend=backend)
            print(result["gap"].sum())
    """
    plain, unusual, scan, fused = map(float, run_python(code, JAX_NUM_CPU_DEVICES="2").split())
    assert unusual == plain
    assert fused == pytest.approx(scan)


def test_work_for_the_host_goes_on_without_a_cpu_platform(monkeypatch):
    local_devices = jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices()

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    task = mcjax.problems.linear_model([[1.0], [-1.0]], [1, -1], normalize=False)
    assert task.x_star == pytest.approx([2.0])


def test_what_is_handled_or_not_yet_known_raises_no_alarm():
    table = jnp.array([[1.0, np.nan], [2.0, 3.0]])
    run(sign_problem(loss=lambda x, z: x * jnp.nanmean(table[z])))

    def with_traced_shares(shares):
        return run(sign_problem(loss=lambda x, z: x * jnp.ones(3)[(4 * shares[z]).astype(int)]))

    jax.eval_shape(with_traced_shares, jnp.array([0.1, 0.6]))


def test_an_old_style_key_that_all_runs_share_is_noticed():
    class Noisy(mcjax.Method):
        def init(self, x0, oracle):
            return x0, jax.random.PRNGKey(0)

        def step(self, key, k, state, oracle):
            kept, used = jax.random.split(state[1])
            return state[0] + jax.random.normal(used), kept

        def output(self, state):
            return state[0]

    with pytest.warns(mcjax.SimulationWarning, match="same in every run"):
        plan(sign_problem(), Noisy())
