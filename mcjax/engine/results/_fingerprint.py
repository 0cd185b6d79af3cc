"""What tells one simulation from another, also after an upgrade or a move to another processor.

A simulation is its key, its equations and the numbers that they read. Processors round derived
numbers differently, so these are kept as sketches that can be compared within a tolerance.
"""

import functools
import hashlib
import json
import re
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax._util.host_arrays import as_words
from mcjax._util.jax_helpers import namespace
from mcjax.compiler import Block, Equation, Program, Var
from mcjax.core import Process
from mcjax.engine._staging import laws

_ROUNDING = {"float32": 1e-5, "float64": 1e-11}  # relative to a table's largest entry
_SCALAR_ROUNDING = {"float32": 1e-6, "float64": 1e-11}
_SMALLEST_COLUMN = 1e-3  # a smaller share of its table's size may be mostly rounding
_INTEGER_SCALARS = "scalars"
_NEGLIGIBLE = 1e-14  # a derived number that should be 0 is all rounding
_MOST_SUMMARIES = 256
_ARRAYS = {
    "key": np.uint32,
    "hashes": np.uint32,
    "scalars": np.float64,
    "sketches": np.float64,
}


class Identity(eqx.Module):
    """The arrays are traced in a traced call, and gain an axis in front under `jax.vmap`.

    Attributes:
        code: A digest of the equations.
        tracer: A digest of what else decides the equations: the libraries, and what was traced.
        tables: The type and shape of each table. The integer scalars count as the first.
        key: The key's two words.
        hashes: An exact hash of each table.
        scalars: The float scalars, as the equations use them.
        sketches: Of each table of floats, its largest size and two random projections.
    """

    code: str = eqx.field(static=True)
    tracer: str = eqx.field(static=True)
    precision: str = eqx.field(static=True)
    tables: tuple[str, ...] = eqx.field(static=True)
    key: Any
    hashes: Any
    scalars: Any
    sketches: Any

    def to_json(self) -> dict[str, Any]:
        static = {name: getattr(self, name) for name in ("code", "tracer", "precision", "tables")}
        return static | {name: np.asarray(getattr(self, name)).tolist() for name in _ARRAYS}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Identity":
        arrays = {name: np.array(stored[name], dtype) for name, dtype in _ARRAYS.items()}
        arrays["sketches"] = arrays["sketches"].reshape(-1, 3)
        static = stored["code"], stored["tracer"], stored["precision"], tuple(stored["tables"])
        return Identity(*static, **arrays)

    @property
    def fingerprint(self) -> str:
        """A digest that is equal only if the equations and all bits of the numbers are."""
        stored = self.to_json()
        exact = [stored[name] for name in ("code", "key", "hashes", "scalars")]
        return _digest(exact)

    def as_settings(self) -> dict[str, Any]:
        stored = self.to_json()
        return {"key": stored["key"], "fingerprint": self.fingerprint, "identity": stored}

    def has_other_key(self, other: "Identity") -> ArrayLike:
        return (self.key != other.key).any()

    def has_other_problem(self, other: "Identity", *, is_same_machine: bool) -> ArrayLike:
        """Whether the two surely differ. A False proves nothing, unless the fingerprints agree."""
        if self.code != other.code:
            if self.tracer == other.tracer:
                return True
            return self._lacks_a_table_of(other) & other._lacks_a_table_of(self)
        if is_same_machine and self.tracer == other.tracer:  # nothing can have rounded otherwise
            return (self.hashes != other.hashes).any() | (self.scalars != other.scalars).any()
        tolerance = _SCALAR_ROUNDING[self.precision] * abs(self.scalars)
        differs = _are_apart(self.scalars, other.scalars, tolerance)
        for place in range(len(self.tables)):
            differs = differs | self._table_differs(place, other, place)
        return differs

    def _lacks_a_table_of(self, other: "Identity") -> Any:
        """Whether one of the other's tables equals none of ours that has its type and shape."""
        lacks = np.False_
        for j, kind in enumerate(other.tables):
            rivals = [i for i, own_kind in enumerate(self.tables) if own_kind == kind]
            equals_none = np.bool_(bool(rivals) and kind != _INTEGER_SCALARS)
            for i in rivals:
                equals_none = equals_none & self._table_differs(i, other, j)
            lacks = lacks | equals_none
        return lacks

    def _table_differs(self, i: int, other: "Identity", j: int) -> Any:
        if not self.tables[i].startswith("float"):
            return (self.hashes[..., i] != other.hashes[..., j]).any()
        ours = self.sketches[..., i, :]
        theirs = other.sketches[..., j, :]
        return _are_apart(ours, theirs, _ROUNDING[self.precision] * ours[..., :1])


def identify(
    process: Process, key: jax.Array, program: Program, shared: Sequence[Any], tracer: Any
) -> Identity:
    """The identity of a program with the given values of its shared variables."""
    key_words = as_words(key)  # under `jit` they are traced even if the key is not
    xp = namespace(key_words, *shared)
    values = dict(zip(program.shared, (xp.asarray(as_words(value)) for value in shared)))
    spelling = _spelling(program)
    floats = [values[var] for var in spelling.scalars if _is_float(values[var])]
    integers = [values[var] for var in spelling.scalars if not _is_float(values[var])]
    tables = _tables(process, [values[var] for var in spelling.tables], xp)
    kinds = [f"{table.dtype}{list(table.shape)}" for table in tables]
    tables.insert(0, xp.concatenate([np.zeros(1, np.uint32), *(_words(n, xp) for n in integers)]))
    summaries = [_cached_summary(table) if xp is np else _summary(table, xp) for table in tables]
    precision = jax.dtypes.canonicalize_dtype(float)
    scalars = xp.asarray([0, *(scalar.astype(precision) for scalar in floats)], precision)
    return Identity(
        code=spelling.code,
        tracer=_digest(tracer),
        precision=precision.name,
        tables=(_INTEGER_SCALARS, *kinds),
        key=xp.asarray(key_words),
        hashes=xp.asarray([summary.hash for summary in summaries], np.uint32),
        scalars=xp.nan_to_num(scalars),
        sketches=xp.asarray([summary.sketch for summary in summaries], precision),
    )


def _tables(process: Process, tables: list[Any], xp: Any) -> list[Any]:
    """A law stands for its alias table, all of whose bits may change with its rounding."""
    tabulated = [law for law in laws(process) if law.table is not None]
    alias_shapes = {law.table.slots.shape for law in tabulated if law.table}
    kept = [t for t in tables if not (t.dtype == np.uint32 and t.shape in alias_shapes)]
    precision = jax.dtypes.canonicalize_dtype(float)
    return kept + [xp.asarray(law.probabilities, precision) for law in tabulated]


class _Summary(NamedTuple):
    hash: Any
    sketch: Any


def _summary(table: Any, xp: Any) -> _Summary:
    return _Summary(_hash(_words(table, xp), xp), _sketch(table, xp))


_recent_summaries: OrderedDict[Hashable, _Summary] = OrderedDict()  # the last used comes last


def _cached_summary(table: np.ndarray) -> _Summary:
    """Summarise a table once for a sweep, which meets its data again and again.

    It is looked up by a digest, which takes a tenth of a summary's time and keeps no table alive.
    """
    digest = hashlib.sha256(np.ascontiguousarray(table).reshape(-1).view(np.uint8).data).digest()
    key = (digest, table.dtype, table.shape, jax.dtypes.canonicalize_dtype(float))
    summary = _recent_summaries.pop(key, None)
    if summary is None:
        summary = _summary(table, np)
    _recent_summaries[key] = summary
    if len(_recent_summaries) > _MOST_SUMMARIES:
        _recent_summaries.popitem(last=False)
    return summary


class _Spelling(NamedTuple):
    code: str
    scalars: list[Var]
    tables: list[Var]


@functools.lru_cache(32)
def _spelling(program: Program) -> _Spelling:
    speller = _Speller(program)
    words = speller.spell((program.begin, program.step, program.observe))
    return _Spelling(_digest(words), speller.scalars, speller.tables)


class _Speller:
    """Spells blocks in words that are the same in every process, and lists what they share.

    A shared scalar is listed at each use, since one traced value stands for several literals.
    """

    def __init__(self, program: Program) -> None:
        self.scalars: list[Var] = []
        self.tables: list[Var] = []
        self._shared = set(program.shared)
        self._numbers: dict[Var, int] = {}

    def spell(self, part: Any) -> Any:
        match part:
            case Block():
                own_inputs = tuple(var for var in part.inputs if var not in self._shared)
                return self.spell((own_inputs, part.equations, part.outputs))
            case Equation():
                parts = part.name, part.inputs, part.outputs, part.blocks, part.frozen_params
                return self.spell(parts)
            case Var():
                return [self._name(part), str(part.dtype), part.shape]
            case tuple():
                return [self.spell(item) for item in part]
        function = getattr(part, "callback_func", part)
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(function))

    def _name(self, var: Var) -> int | str:
        if var in self._shared and not var.shape:
            self.scalars.append(var)
            return "scalar"
        if var in self._shared and var not in self._numbers:
            self.tables.append(var)
        return self._numbers.setdefault(var, len(self._numbers))


def _digest(document: Any) -> str:
    return hashlib.sha256(json.dumps(document).encode()).hexdigest()


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _words(array: Any, xp: Any) -> Any:
    flat = xp.ravel(array)
    if flat.dtype == bool:
        return flat.astype(np.uint32)
    return flat.view(f"u{min(flat.dtype.itemsize, 4)}").astype(np.uint32)


def _scrambled(words: Any) -> Any:
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        words = (words ^ (words >> np.uint32(15))) * np.uint32(multiplier)
    return words ^ (words >> np.uint32(16))


def _hash(words: Any, xp: Any) -> Any:
    places = _scrambled(xp.arange(1, len(words) + 1, dtype=np.uint32))
    return _scrambled(words + places).sum(dtype=np.uint32)


def _sketch(table: Any, xp: Any) -> Any:
    """Its largest size, and two sums with random weights that are scaled to about that size.

    The second sum magnifies small columns, so that labels count beside timestamps.
    """
    precision = jax.dtypes.canonicalize_dtype(float)
    if not _is_float(table) or table.size == 0:
        return xp.zeros(3, precision)
    rows = table.astype(precision).reshape(-1, table.shape[-1])
    finite = xp.where(xp.isfinite(rows), rows, 0)
    largest = abs(finite).max()
    unit = xp.where(largest > 0, largest, 1)
    column_sizes = xp.maximum(abs(finite).max(axis=0, keepdims=True) / unit, _SMALLEST_COLUMN)
    marked = xp.nan_to_num(xp.where(xp.isfinite(rows), 0, rows), nan=2, posinf=3, neginf=-3)
    noise = _scrambled(xp.arange(1, table.size + 1, dtype=np.uint32)).reshape(rows.shape)

    def weighted_sum(entries: Any, bits: Any) -> Any:
        return (entries * (bits.astype(precision) / 2**15 - 1)).sum() / table.size**0.5

    plain = weighted_sum(finite + marked * unit, noise >> np.uint32(16))
    magnified = weighted_sum(finite / column_sizes, noise & np.uint32(0xFFFF))
    return xp.stack([largest, plain, magnified])


def _are_apart(ours: Any, theirs: Any, tolerance: Any) -> Any:
    with np.errstate(over="ignore"):
        return (abs(ours - theirs) > tolerance + _NEGLIGIBLE).any()
