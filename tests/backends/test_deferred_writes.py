"""Scan on steps that change a small part of a large table."""

import itertools
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import KEY

import mcjax
from mcjax import backends
from mcjax.backends.scan._deferred import DeferredWrites
from mcjax.engine import Simulation

RUNS = 40
ROWS = 50
WIDTH = 4
STOPS = [0, 1, 2, 2, 21, 31]
NEWS = np.array([1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, np.inf, np.nan])


class Writing(mcjax.Process):
    """Reads a row, writes one that may be out of range, and keeps a trail of all that it sees."""

    write: object = eqx.field(static=True)

    def init(self, key):
        first = jnp.where(jax.random.bernoulli(key, 0.2), jnp.inf, 1)
        return jnp.ones((ROWS, WIDTH)).at[0, 1].set(first), jnp.zeros(WIDTH), jnp.int32(0)

    def step(self, key, k, state):
        table, seen, verdicts = state
        read, written, news = jax.random.randint(key, (3,), 0, len(NEWS), jnp.int32)
        rows = jnp.array([0, 0, 0, 0, 1, 1, 1, -1, -1, ROWS, ROWS - 1, -2 * ROWS, 2**31 - 1], "i4")
        seen += jnp.nan_to_num(table[rows[read]], nan=5, posinf=7, neginf=11)
        table = self.write(table, rows[written], jnp.full(WIDTH, jnp.asarray(NEWS)[news]))
        return table, seen, 2 * verdicts + jnp.isfinite(table).all().astype("i4")

    def observe(self, state):
        return {"gap": state[1].sum()}


DEFERRED = {
    "set": lambda table, z, row: table.at[z].set(row),
    "add": lambda table, z, row: table.at[z, 1].add(row[0]),
    "multiply": lambda table, z, row: table.at[z, 1:3].multiply(row[:2]),
    "min": lambda table, z, row: table.at[z].min(row),
    "slice": lambda table, z, row: lax.dynamic_update_slice(table, row.reshape(2, 2), (z, z)),
}
NOT_DEFERRED = {
    "clipped": lambda table, z, row: table.at[z].set(row, mode="clip"),
    "repeated rows": lambda table, z, row: table.at[jnp.stack([z, z])].add(row[0]),
    "read again": lambda table, z, row: (new := table.at[z].set(row)).at[1].set(new[0]),
}
WRITES = DEFERRED | NOT_DEFERRED


def begun(process, is_tiled):
    simulation = Simulation(process, None, KEY, None)
    functions = backends.batched(simulation.program, is_tiled)
    data, carry = functions.begin(simulation.shared, np.arange(RUNS, dtype=np.uint32))
    return functions, simulation.shared, data, carry


@pytest.mark.parametrize(("name", "is_tiled"), [*((name, True) for name in WRITES), ("set", False)])
def test_the_loop_agrees_with_single_steps(name, is_tiled):
    functions, shared, data, carry = begun(Writing(WRITES[name]), is_tiled)
    assert bool(DeferredWrites(functions.program).untouched) == (name in DEFERRED)
    step = jax.jit(functions.step)
    expected = carry
    for start, stop in itertools.pairwise(STOPS):
        carry = functions.advance(shared, data, carry, start, stop)
        for k in range(start, stop):
            expected = step(shared, data, k, expected)
        jax.tree.map(np.testing.assert_array_equal, carry, expected)
    _, _, verdicts, _ = carry
    assert len(np.unique(verdicts)) > 5  # tables stop being finite at many different steps


def test_the_loop_neither_copies_the_table_nor_reads_all_of_it():
    functions, shared, data, carry = begun(Writing(WRITES["set"]), is_tiled=True)
    text = functions.advance.lower(shared, data, carry, 0, 1).compile().as_text()
    bodies = set(re.findall(r"body=(%[\w.]+)", text))
    loops = [part for part in text.split("\n\n") if part.partition(" ")[0] in bodies]
    whole = rf"%(\S+) = \w+\[{RUNS},{ROWS},{WIDTH}\]\S* (?!get-tuple-element)"
    (made,) = re.findall(whole, "\n".join(loops))
    assert "scatter" in made
    assert not re.search(rf"pred\[{RUNS},{ROWS},{WIDTH}\].*while/body", text)
