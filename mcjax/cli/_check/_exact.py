"""Cases in which every single run has a known answer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

import mcjax
from mcjax.cli._check import _draws
from mcjax.cli._check._findings import Comparison, Measurement, compare
from mcjax.cli._check._subject import SEED, Subject

# They start at no round number, and fill neither the last vector nor the last block of threads.
_RUNS = range(5, 1008)
_ALIGNED_RUNS = range(1024)  # XLA hands a kernel a slice of a buffer only if it is aligned
_RECORD = (3, 200)
_STEPS = _RECORD[-1]
_ROUNDING = 256  # in units of the last place: more than one for each step
_K0 = 8
_CHECKSUM_FACTOR = np.uint32(31)  # odd, so that no draw is ever shifted out
_TABLE_LENGTH = 256  # beyond what the compiler keeps in registers


def closed_form(subject: Subject) -> Measurement:
    """Gradient descent against the product of its contractions."""
    gaps = _descend(subject)["gap"]
    return Measurement([_up_to_rounding("gap", _exact_gap(np.array(_RECORD)), gaps, subject)])


def closed_form_under_vmap(subject: Subject) -> Measurement:
    """The same from several starts at once, where XLA may give a kernel other buffers to fill."""
    starts = np.array([1.0, 2.0, 3.0], subject.precision)
    gaps = jax.jit(jax.vmap(lambda x0: _descend(subject, x0, _ALIGNED_RUNS)["gap"]))(starts)
    expected = starts[:, None, None] ** 2 * _exact_gap(np.array(_RECORD))
    return Measurement([_up_to_rounding("gap", expected, gaps, subject)])


def envelope_peaks(subject: Subject) -> Measurement:
    """The largest k gap_k, which is reached at k = 7, where nothing is recorded."""
    result = _descend(subject)
    k = np.arange(1, _STEPS + 1)
    ratios = k * _exact_gap(k)
    split = _RECORD[0]
    early = result.sup("1/k", until=split)
    late = result.sup("1/k", after=split)
    return Measurement(
        [
            _up_to_rounding(f"peak until step {split}", ratios[:split].max(), early, subject),
            _up_to_rounding(f"peak after step {split}", ratios[split:].max(), late, subject),
        ]
    )


def _descend(subject: Subject, x0: ArrayLike = 1.0, runs: range = _RUNS) -> mcjax.Result:
    problem = mcjax.Problem(
        mcjax.chains.iid(1), x0=x0, loss=lambda x, z: x**2 / 2, gap=lambda x: x**2 / 2
    )
    method = mcjax.sgd(mcjax.schedules.harmonic(1.0, _K0))
    envelopes = {"1/k": lambda k: 1 / k}
    return subject.simulate(problem, method, runs=runs, record=_RECORD, envelopes=envelopes)


def _exact_gap(k: np.ndarray) -> np.ndarray:
    """The factors 1 - 1/(j + k0) telescope."""
    return ((_K0 - 1) / (k + _K0 - 1)) ** 2 / 2


class _Drawn(NamedTuple):
    checksum: jax.Array  # of the bits of all steps so far
    uniform: jax.Array
    normal: jax.Array


class _Drawing(mcjax.Process):
    def init(self, key: jax.Array, *data: None) -> _Drawn:
        return _Drawn(jnp.zeros((), jnp.uint32), jnp.zeros(()), jnp.zeros(()))

    def step(self, key: jax.Array, k: jax.Array, state: _Drawn, *data: None) -> _Drawn:
        return _Drawn(
            checksum=_CHECKSUM_FACTOR * state.checksum + jax.random.bits(key, dtype=jnp.uint32),
            uniform=jax.random.uniform(key),
            normal=jax.random.normal(key),
        )

    def observe(self, state: _Drawn, *data: None) -> dict[str, jax.Array]:
        return state._asdict()


def draws(subject: Subject) -> Measurement:
    """Bits, uniform and normal draws against those of NumPy."""
    result = subject.simulate(_Drawing(), runs=_RUNS, record=_RECORD)
    checksum = np.zeros(len(_RUNS), np.uint32)
    for bits in _draws.bits(_draws.at_steps(SEED, _RUNS, range(_STEPS))).T:
        checksum = _CHECKSUM_FACTOR * checksum + bits
    last_keys = _draws.at_steps(SEED, _RUNS, np.array(_RECORD) - 1)
    uniform = _draws.uniform(last_keys, subject.precision)
    normal = _draws.normal(last_keys, subject.precision)
    # The normal quantile magnifies an error in its argument by the inverse of the density.
    rounding = _rounding(subject) * np.exp(normal**2 / 2)
    return Measurement(
        [
            compare("checksum", expected=checksum, measured=result["checksum"][:, -1], tolerance=0),
            compare("uniform draw", expected=uniform, measured=result["uniform"], tolerance=0),
            compare("normal draw", expected=normal, measured=result["normal"], tolerance=rounding),
        ]
    )


class _Rewriting(mcjax.Process):
    """Each step adds a multiple of one entry of the run's table to another."""

    def data(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key)

    def init(self, key: jax.Array, *data: jax.Array) -> jax.Array:
        return 1 + jnp.arange(_TABLE_LENGTH, dtype=float)

    def step(self, key: jax.Array, k: jax.Array, state: jax.Array, *data: jax.Array) -> jax.Array:
        (weight,) = data
        bits = jax.random.bits(key, dtype=jnp.uint32)
        source = (bits >> 16) % _TABLE_LENGTH
        return state.at[bits % _TABLE_LENGTH].add(weight * state[source])

    def observe(self, state: jax.Array, *data: jax.Array) -> dict[str, jax.Array]:
        return {"table": state}


def table(subject: Subject, *, under_jit: bool = False) -> Measurement:
    """A table in each run's memory, read and written at drawn places, against a NumPy loop."""
    result = subject.simulate(_Rewriting(), runs=_RUNS, record=_RECORD, under_jit=under_jit)
    weights = _draws.uniform(_draws.for_data(SEED, _RUNS), subject.precision)[:, 0]
    tables = np.tile(1.0 + np.arange(_TABLE_LENGTH), (len(_RUNS), 1))
    each_run = np.arange(len(_RUNS))
    for bits in _draws.bits(_draws.at_steps(SEED, _RUNS, range(_STEPS))).T:
        source = (bits >> 16) % _TABLE_LENGTH
        tables[each_run, bits % _TABLE_LENGTH] += weights * tables[each_run, source]
    measured = np.asarray(result["table"])[:, -1]
    return Measurement([_up_to_rounding("table entry", tables, measured, subject)])


def table_under_jit(subject: Subject) -> Measurement:
    """The same, launched by XLA and with a traced key."""
    return table(subject, under_jit=True)


def _up_to_rounding(
    quantity: str, expected: np.ndarray, measured: ArrayLike, subject: Subject
) -> Comparison:
    tolerance = _rounding(subject) * np.abs(expected)
    return compare(quantity, expected=expected, measured=measured, tolerance=tolerance)


def _rounding(subject: Subject) -> float:
    return _ROUNDING * float(np.finfo(subject.precision).eps)
