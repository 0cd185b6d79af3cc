import errno
import fcntl

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, harmonic, sign_problem

import mcjax
from mcjax.engine.results import _provenance
from mcjax.storage import migrations, netcdf

NAME = "=a/b <i>$x"


def run(a=2.0, **options):
    problem = sign_problem(metrics={NAME: lambda x: jnp.stack([x, -x]), "step": lambda x: x > 0})
    method = harmonic(a, transform=optax.scale_by_adam(), average="step")
    options = {"key": KEY, "runs": 10, "steps": 100, "record": [5, 30, 100]} | options
    return mcjax.simulate(problem, method, envelopes={"1/k": lambda k: 1 / k}, **options)


def assert_same(one, other):
    assert (one.runs, one.horizon, one.names) == (other.runs, other.horizon, other.names)
    np.testing.assert_array_equal(one.steps, other.steps)
    for left, right in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


def test_ranges_of_runs_join(backend):
    parts = [run(runs=runs, backend=backend, threads=1) for runs in (range(5, 10), range(5))]
    assert_same(mcjax.join(parts), run(backend=backend, threads=2))


@pytest.mark.parametrize("pause", [30, 41])
def test_a_saved_result_continues_bit_for_bit(pause, precision, backend, tmp_path):
    run(steps=pause, record=[5, 30], backend=backend).save(tmp_path / "r.nc")
    assert_same(run(resume=mcjax.load(tmp_path / "r.nc"), backend=backend), run(backend=backend))


def test_continuing_works_under_jit(backend):
    later = jax.jit(lambda earlier: run(resume=earlier, backend=backend))(
        run(steps=41, record=[5, 30])
    )
    np.testing.assert_allclose(later.sup("1/k", after=30), run().sup("1/k", after=30), rtol=1e-10)


def test_only_parts_of_one_simulation_join():
    early = run(steps=30, record=[30])
    for options, message in [
        ({"a": 3.0}, "differ in their problem, method"),
        ({"key": jax.random.key(1)}, "differ in their key"),
        ({"runs": range(1, 11)}, "holds the runs"),
        ({"steps": 30, "record": None}, "must exceed"),
    ]:
        with pytest.raises(mcjax.InputError, match=message):
            run(resume=early, **options)
    with pytest.raises(mcjax.InputError, match="adjacent"):
        mcjax.join([early, early])
    with pytest.raises(mcjax.InputError, match="differ in their problem, method"):
        mcjax.join([run(), run(3.0, runs=range(10, 20))])


@pytest.mark.parametrize(
    "field",
    [
        lambda x, z, n: x - jax.lax.cond(z > 0, lambda: 1, lambda: n),
        lambda x, z, n: x - jnp.ones(2).at[2 * z].get(mode="fill", fill_value=float(n)),
        lambda x, z, n: x.astype([jnp.float16, jnp.bfloat16][n]),
        lambda x, z, n: jax.pure_callback([np.sin, np.cos][n], x, x, vmap_method="expand_dims"),
    ],
)
def test_every_part_of_a_step_is_in_its_fingerprint(field):
    def fingerprint(n):
        problem = sign_problem(loss=None, grad=lambda x, z, key: field(x, z, n))
        return mcjax.simulate(problem, harmonic(), key=KEY, runs=1, steps=1).settings["fingerprint"]

    assert fingerprint(0) == fingerprint(0) != fingerprint(1)


def test_parts_from_another_machine_join_only_if_they_match(monkeypatch):
    here = run()
    monkeypatch.setattr(_provenance, "versions", lambda: {"jax": "newer", "processor": "another"})
    assert len(mcjax.join([here, run(runs=range(10, 20))]).runs) == 20
    with pytest.warns(mcjax.SimulationWarning, match="not confirmed"):
        mcjax.join([here, run(2 + 1e-14, runs=range(10, 20))])
    with pytest.raises(mcjax.InputError, match="differ in their problem"):
        mcjax.join([here, run(2 + 1e-9, runs=range(10, 20))])


@pytest.mark.usefixtures("usual_promotion")
def test_other_equations_under_other_libraries_are_run_again(monkeypatch):
    def simulate(loss, **options):
        return mcjax.simulate(sign_problem(loss=loss), harmonic(), key=KEY, runs=4, **options)

    early = simulate(lambda x, z: (x - z) ** 2, steps=30)

    def rewritten(x, z):
        return x * x - 2 * x * z

    with pytest.raises(mcjax.InputError, match="differ in their problem"):
        simulate(rewritten, steps=40, resume=early)
    monkeypatch.setattr(_provenance, "versions", lambda: {"jax": "newer"})
    assert simulate(rewritten, steps=40, resume=early).horizon == 40
    with pytest.raises(mcjax.InputError, match="differ in their problem"):
        simulate(lambda x, z: x * x - 2.001 * x * z, steps=40, resume=early)


def test_a_result_made_under_jit_knows_its_key_and_problem(tmp_path):
    jitted = jax.jit(lambda a, key: run(a, key=key, steps=30, record=[5, 30]))
    rest = run(runs=range(10, 20), steps=30, record=[5, 30])
    jitted(2.0, KEY).save(tmp_path / "r.nc")
    for early in (jitted(2.0, KEY), mcjax.load(tmp_path / "r.nc")):
        assert early.settings["key"] == [0, 0]
        assert len(mcjax.join([early, rest]).runs) == 20
        np.testing.assert_allclose(run(resume=early)["gap"], run()["gap"], rtol=1e-10)
    for early, message in [(jitted(3.0, KEY), "problem"), (jitted(2.0, jax.random.key(1)), "key")]:
        with pytest.raises(mcjax.InputError, match=f"differ in their {message}"):
            mcjax.join([early, rest])
        with pytest.raises(mcjax.InputError, match=f"differ in their {message}"):
            run(resume=early)


def test_a_traced_call_refuses_to_continue_another_problem():
    early = run(steps=41, record=[5, 30])
    later = jax.jit(lambda a: run(a, resume=early)["gap"])
    np.testing.assert_allclose(later(2.0), run()["gap"], rtol=1e-10)
    with pytest.raises(Exception, match="differ in their problem"):
        jax.block_until_ready(later(3.0))


def test_a_file_holds_the_whole_result(tmp_path):
    result = run(runs=range(3, 13), record=[5, 30])
    result.save(tmp_path / "new" / "r.nc")
    loaded = mcjax.load(tmp_path / "new" / "r.nc")
    assert_same(loaded, result)
    np.testing.assert_array_equal(loaded.final.average, result.final.average)
    assert loaded.settings["key"] == [0, 0]
    assert loaded.settings["device"] == jax.devices()[0].device_kind
    assert loaded.settings["versions"]["jax"] == jax.__version__
    assert loaded.settings["process"]["method"]["schedule"] == {
        "class": "Harmonic",
        "a": 2,
        "k0": 10,
    }
    assert loaded.to_xarray()["gap"].sel(run=4, step=30) == result["gap"][1, 1]


def test_damaged_and_newer_files_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "r.nc"
    with pytest.raises(mcjax.InputError, match="no file"):
        mcjax.load(path)
    run().save(path)
    with h5py.File(path, "r+") as file:
        file["gap"][0, 0] = 7
    with pytest.raises(mcjax.InputError, match="checksum"):
        mcjax.load(path)
    with monkeypatch.context() as newer:
        newer.setattr(migrations, "FORMAT_VERSION", 99)
        run().save(path)
    with pytest.raises(mcjax.InputError, match="version 99.*Upgrade"):
        mcjax.load(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(mcjax.InputError, match="damaged"):
        mcjax.load(path)


def test_every_flipped_bit_counts_as_damage(tmp_path):
    run().save(path := tmp_path / "r.nc")
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    for place in [*rng.integers(len(whole), size=400), len(whole) - 1, len(whole) - 70]:
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        path.write_bytes(flipped)
        with pytest.raises(netcdf.DamagedError):
            mcjax.load(path)


def test_a_locked_file_opens_and_an_unreadable_one_is_not_damaged(tmp_path, monkeypatch):
    run().save(path := tmp_path / "r.nc")
    with open(path) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert mcjax.load(path).horizon == 100

    def fail(path):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("pathlib.Path.read_bytes", fail)
    with pytest.raises(mcjax.InputError, match="Input/output error") as refusal:
        mcjax.load(path)
    assert not isinstance(refusal.value, netcdf.DamagedError)


def with_table(table, **options):
    def loss(x, z):
        return (x - jnp.maximum(jnp.asarray(table)[z, 1], -9)) ** 2

    options = {"key": KEY, "runs": 4, "steps": 10} | options
    return mcjax.simulate(sign_problem(loss=loss), harmonic(), **options)


@pytest.mark.parametrize("machine", ["same", "other"])
@pytest.mark.parametrize("changed", [[[1.7e9, 500], [1.7e9, 0]], [[1.7e9, 1], [1.7e9, -np.inf]]])
def test_a_change_beside_large_entries_is_seen(changed, machine, precision, monkeypatch):
    first = with_table(np.array([[1.7e9, 1], [1.7e9, 0]]))
    if machine == "other":
        monkeypatch.setattr(_provenance, "cores", lambda: 64)
    with pytest.raises(mcjax.InputError, match="differ in their problem"):
        mcjax.join([first, with_table(np.array(changed), runs=range(4, 8))])


def test_a_traced_join_refuses_whatever_part_of_it_is_used():
    @jax.jit
    def gaps(other_key):
        table = np.ones((2, 2))
        return mcjax.join([with_table(table), with_table(table, key=other_key, runs=range(4, 8))])[
            "gap"
        ]

    assert np.isfinite(gaps(KEY)).all()
    with pytest.raises(Exception, match="differ in their key"):
        jax.block_until_ready(gaps(jax.random.key(1)))


def test_a_late_or_small_change_is_seen_after_an_upgrade(monkeypatch):
    def simulate(loss, late_size, **options):
        method = mcjax.sgd(lambda k: jnp.where(k < 500, 0.1, late_size))
        problem = sign_problem(x0=0.0, loss=lambda x, z: loss(x, z.astype(float)))
        return mcjax.simulate(problem, method, key=KEY, runs=8, **options)

    with jax.enable_x64(False):
        early = simulate(lambda x, z: (x - 1e-3 * z) ** 2, 0.01, steps=1000)
        monkeypatch.setattr(_provenance, "versions", lambda: {"jax": "newer"})

        def resume(shift, late_size):
            return simulate(lambda x, z: x * x - shift * x * z, late_size, steps=1001, resume=early)

        assert resume(2e-3, 0.01).horizon == 1001
        for change in [(3e-3, 0.01), (2e-3, 0.4)]:
            with pytest.raises(mcjax.InputError, match="differ in their problem"):
                resume(*change)


def test_a_jitted_result_is_a_pytree():
    problem = mcjax.Problem(mcjax.chains.iid(2), x0=1.0, loss=lambda x, z: x, gap=abs)
    result = jax.jit(lambda: mcjax.simulate(problem, mcjax.sgd(0.25), key=KEY, runs=3, steps=1))()
    assert jax.tree.map(lambda array: array[0], result)["gap"].tolist() == [0.75]
