"""What to warn of before a simulation runs."""

import functools
import hashlib
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.host_arrays import is_key, to_host
from mcjax.compiler import Block, Equation, Program, Var
from mcjax.core import Chain, Process
from mcjax.engine import _integer_overflow
from mcjax.engine._descent import Descent
from mcjax.engine._staging import Staged
from mcjax.engine.diagnostics import _indexing
from mcjax.engine.diagnostics._dataflow import add_dependents, is_nan_test

_EXACT_IN_FLOAT32 = 2**24
_NEED_EVERY_DIGIT = {"rem", "eq", "ne", "floor", "ceil", "round"}


@dataclass(eq=False)
class _Checked:
    """What the slow checks have found for one program, with any numbers or with one set of them."""

    is_pure: bool = False
    bad_indices: dict[int, int | None] = field(default_factory=dict)  # by the number of steps


@functools.lru_cache(256)
def _checked(program: Program) -> _Checked:
    return _Checked()


@functools.lru_cache(512)
def _checked_with(program: _Checked, digests: tuple[bytes, ...]) -> _Checked:
    return _Checked()


def cautions(
    process: Process, staged: Staged, steps: int, restage: Callable[[], Staged]
) -> list[str]:
    """The warnings for a call, unless it must be refused. `restage` traces it once more."""
    program = staged.program
    digests = _digests(staged)
    with_any_numbers = _checked(program)
    checked = _checked_with(with_any_numbers, digests)
    found = []
    if isinstance(process, Descent):
        found += process.problem.cautions(process.method, steps)
    alike = _checked_with(with_any_numbers, _not_held(process, digests))
    if not alike.is_pure:
        impurity = _impurity(staged, restage)
        if not (impurity or with_any_numbers.is_pure):  # a coin may fall alike twice
            impurity = _impurity(staged, restage)
        alike.is_pure = with_any_numbers.is_pure = not impurity
        found += impurity
    states = _chain_states(process, staged)
    if steps not in checked.bad_indices:
        _integer_overflow.refuse(program, steps)
        checked.bad_indices[steps] = _indexing.find_out_of_range(
            program, staged.arguments, states, steps
        )
    if (number := checked.bad_indices[steps]) is not None:
        found.append(_indexing.warning(program, number, states))
    return [*found, *_inexact_step_count(program, steps), *_shared_keys(program)]


def missing_values(program: Program, shared: Sequence[Any]) -> str:
    """Where a table that the runs read holds NaN; empty if none does."""
    for var, table in zip(program.shared, shared):
        is_known = not (checks.is_traced(table) or is_key(var.dtype))
        if is_known and var.shape and var.dtype.kind == "f" and np.isnan(table).any():
            place = np.argwhere(np.isnan(table))[0].tolist()
            return f"An array of shape {var.shape} that the runs read holds NaN, first at {place}"
    return ""


def handles_nan(program: Program) -> bool:
    """Whether the user's own code tests for NaN, as `nanmean` and `nan_to_num` do."""
    return any(_tests_for_nan(equation) and equation.origin.is_users for equation in program.walk())


def _tests_for_nan(equation: Equation) -> bool:
    return is_nan_test(equation) or equation.name == "is_finite"


def _digests(staged: Staged) -> tuple[bytes, ...]:
    """A hash of each argument that is not traced. The key, which comes first, is left out."""
    return tuple(b"" if checks.is_traced(each) else _digest(each) for each in staged.arguments[1:])


def _digest(value: Any) -> bytes:
    if isinstance(value, jax.Array):
        with jax.ensure_compile_time_eval():
            value = to_host(value)
    return hashlib.sha256(value.tobytes()).digest()


def _not_held(process: Process, digests: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """The digests without the floats that the process holds, which no trace can have drawn.

    So a sweep of step sizes is checked for purity only once.
    """
    floats = [leaf for leaf in jax.tree.leaves(process) if isinstance(leaf, float)]
    with np.errstate(over="ignore"):
        held = {_digest(kind(leaf)) for leaf in floats for kind in (np.float32, np.float64)}
    return tuple(b"" if digest in held else digest for digest in digests)


def _impurity(staged: Staged, restage: Callable[[], Staged]) -> list[str]:
    """Trace again, to find random draws outside JAX, which one trace would freeze to a number."""

    def generators() -> Any:
        numpy_state: Any = np.random.get_state(legacy=False)
        return random.getstate(), repr(numpy_state)

    before = generators()
    again = restage()
    remedy = (
        "JAX traces a function once, so every run and step would get the same draw. Draw from "
        "the key, as in grad=lambda x, z, key: x + jax.random.normal(key), or make fixed numbers "
        "outside the function."
    )
    if _digests(again) != _digests(staged) or _constants(again) != _constants(staged):
        raise InputError(
            f"A function gives other numbers each time it is called, as np.random does. {remedy}"
        )
    if generators() != before:
        return [f"A function draws from np.random or from Python's random. {remedy}"]
    return []


def _constants(staged: Staged) -> list[Any]:
    """The integers among a program's numbers. They are part of its equations."""
    return [(e.name, e.inputs) for e in staged.program.walk()]


def _chain_states(process: Process, staged: Staged) -> _indexing.States:
    if not isinstance(process, Descent):
        return _indexing.States()
    chain = process.problem.chain
    count = chain.index_count() if isinstance(chain, Chain) else None
    if count is None:
        return _indexing.States()
    state = jax.tree.structure(staged.state).unflatten(staged.carry.state)
    return _indexing.States(tuple(jax.tree.leaves(state.z)), count)


def _inexact_step_count(program: Program, steps: int) -> list[str]:
    """A warning if the user's code needs every digit of a k that float32 rounds."""
    if steps <= _EXACT_IN_FLOAT32:
        return []
    line = _line_that_needs_every_digit(
        program.step, exact={program.k}, rounded=set(), late=set(program.carry)
    )
    if line is None:
        return []
    return [
        f"In float32 the step k is rounded beyond {_EXACT_IN_FLOAT32:,}, so a test such as "
        f"k % 10 == 9 goes wrong there, and {line or 'a schedule or an envelope'} has one. "
        "Turn on jax_enable_x64, or use a method or a Process, whose k is an integer."
    ]


def _line_that_needs_every_digit(
    block: Block, exact: set[Var], rounded: set[Var], late: set[Var]
) -> str | None:
    """Follow k from an integer into float32, for as long as the state does not enter."""
    for equation in block.equations:
        name = equation.name
        for inner in equation.blocks:
            if (line := _line_that_needs_every_digit(inner, exact, rounded, late)) is not None:
                return line
        if not late.isdisjoint(equation.reads) or name == "threefry2x32":
            late.update(equation.outputs)
        elif not rounded.isdisjoint(equation.reads):
            is_cast = name == "convert_element_type" and equation.outputs[0].dtype.kind in "iu"
            is_sign = name == "pow" and equation.inputs[1] in rounded  # as in (-1) ** k
            needs_digits = name in _NEED_EVERY_DIGIT or is_cast or is_sign
            if needs_digits and not _tests_for_nan(equation) and equation.origin.is_users:
                return equation.origin.line
            rounded.update(var for var in equation.outputs if var.dtype == np.float32)
        elif not exact.isdisjoint(equation.reads) and name != "rem":
            for var in equation.outputs:
                (rounded if var.dtype == np.float32 else exact).add(var)
    return None


def _shared_keys(program: Program) -> list[str]:
    """A warning if the steps draw from a key in the first state that is the same in all runs."""
    own = add_dependents(program.begin, {program.begin.inputs[-1]})  # what differs by run
    read = {var for equation in program.step.equations for var in equation.reads}
    wrapped = {e.inputs[0] for e in program.step.walk() if e.name == "random_wrap"}
    for var, start in zip(program.carry, program.first_carry):
        is_used_as_key = var in wrapped or (is_key(var.dtype) and var in read)
        if is_used_as_key and start not in own:
            return [
                "The first state holds a key that is the same in every run, so all runs share "
                "the noise that comes from it. Make it with jax.random.key in a method, and from "
                "the key that `init` gets in a Process or a chain."
            ]
    return []


def ignored_settings() -> list[str]:
    if jax.config.jax_threefry_partitionable:  # pyright: ignore[reportAttributeAccessIssue]
        return []
    return [
        "jax_threefry_partitionable is off, but a key has the same draws in mcjax either way: "
        "those that JAX makes with it on. Turn it on to compare with draws of your own."
    ]
