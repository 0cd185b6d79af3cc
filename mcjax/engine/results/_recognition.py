"""Whether results are parts of one simulation, so that they may be joined or continued."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.calls_to_python import on_host_or_else
from mcjax._util.errors import InputError, warn
from mcjax._util.host_arrays import to_host
from mcjax.engine.results._fingerprint import Identity
from mcjax.engine.results._result import Result
from mcjax.storage import pytrees

Rerun = Callable[..., Result]  # takes `runs`, `steps` and `record`, as `simulate` does

EARLY_STEPS = 256  # rounding has had little time to grow by then
_LATE_STEPS = 10**6
_REPLAYED_RUN_STEPS = 2**16
_FEWEST_REPLAYED_RUNS = 8


class Match(enum.Enum):
    SAME = enum.auto()
    ROUNDED = enum.auto()  # the same equations, and numbers that are the same up to rounding
    UNKNOWN = enum.auto()  # only running both can tell
    OTHER_KEY = "key"
    OTHER_PRECISION = "precision"
    OTHER_PROBLEM = "problem, method or envelopes"

    @property
    def differs(self) -> bool:
        return isinstance(self.value, str)


def compare(one: dict[str, Any], other: dict[str, Any]) -> Match:
    """What the settings of two results show. They may lack the key and the identity."""

    def both_have(aspect: str) -> bool:
        return aspect in one and aspect in other

    if one["precision"] != other["precision"]:
        return Match.OTHER_PRECISION
    if both_have("key") and one["key"] != other["key"]:
        return Match.OTHER_KEY
    if both_have("fingerprint") and one["fingerprint"] == other["fingerprint"]:
        return Match.SAME
    if both_have("identity"):
        ours = Identity.from_json(one["identity"])
        theirs = Identity.from_json(other["identity"])
        if ours.has_other_problem(theirs, is_same_machine=_is_same_machine(one, other)):
            return Match.OTHER_PROBLEM
        return Match.ROUNDED if ours.code == theirs.code else Match.UNKNOWN
    if both_have("fingerprint") and one["versions"] == other["versions"]:
        return Match.OTHER_PROBLEM
    return Match.UNKNOWN


def _is_same_machine(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(one.get(aspect) == other.get(aspect) for aspect in ("versions", "cores"))


def confirm(earlier: Result, settings: dict[str, Any], rerun: Rerun) -> Match:
    """SAME if a call with these settings made `earlier`. If they cannot tell, it is run again."""
    match = compare(earlier.settings, settings)
    if match.differs or match == Match.SAME:
        return match
    record = early_steps(earlier.steps, earlier.horizon)
    is_same = _is_reproduced(earlier, rerun, record, is_late=False)
    # Other equations may part from these at any step, and so may a suspect history.
    furthest = earlier.horizon if earlier.settings.get("is_suspect") else _LATE_STEPS
    later = [k for k in earlier.recorded if k <= furthest]
    if is_same and match == Match.UNKNOWN and len(later) > len(record):
        is_same = _is_reproduced(earlier, rerun, later, is_late=True)
    return Match.SAME if is_same else Match.OTHER_PROBLEM


def verified(
    result: Result,
    settings: dict[str, Any],
    identity: Identity | None,
    who: str,
    rerun: Rerun | None = None,
) -> Result:
    """The result, if it belongs to the call with these settings and this identity.

    If either identity is traced, the refusal comes when the returned result is computed.
    """
    if "renumbered" in result.settings or "renumbered" in settings:
        raise InputError("A result of an unfinished batch has renumbered runs. Finish the batch.")
    match = (
        compare(result.settings, settings) if rerun is None else confirm(result, settings, rerun)
    )
    if match.differs:
        raise InputError(_refusal(who, match))
    if match == Match.SAME:
        return result
    own = result.identity
    is_undecided = "identity" not in settings or "identity" not in result.settings
    if is_undecided and identity is not None and own is not None:  # traced, or under vmap
        is_same_machine = _is_same_machine(result.settings, settings)
        has_other_problem = identity.has_other_problem(own, is_same_machine=is_same_machine)
        result = _unless(identity.has_other_key(own), result, _refusal(who, Match.OTHER_KEY))
        result = _unless(has_other_problem, result, _refusal(who, Match.OTHER_PROBLEM))
        if identity.code == own.code:
            return result
    warn(
        f"{who} come from other libraries, processors or transformations, so it is not confirmed "
        "that they have the same key, problem and method: make sure that they belong together."
    )
    return result


def _refusal(who: str, match: Match) -> str:
    return f"{who} differ in their {match.value}. Only parts of one simulation join."


def _unless(differs: ArrayLike, result: Result, refusal: str) -> Result:
    if not checks.is_traced(differs):
        if differs:
            raise InputError(refusal)
        return result

    def refuse(differs: jax.Array) -> list[jax.Array]:
        return [eqx.error_if(differs, differs, refusal)]

    def let_pass(differs: jax.Array) -> list[jax.Array]:
        return [differs]  # exported code cannot raise, so its runs count as diverged

    # The guard has no derivative, so the arrays depend on it through a flag alone.
    (is_refused,) = on_host_or_else(refuse, let_pass, differs, platform=None)

    def guarded(array: jax.Array) -> jax.Array:
        if jnp.issubdtype(array.dtype, jnp.floating):
            return jnp.where(is_refused, jnp.inf, array)
        return array

    quantities, accumulators, final = jax.tree.map(
        guarded, (result.quantities, result.accumulators, result.final)
    )
    failed = result.failed | is_refused
    return dataclasses.replace(
        result, quantities=quantities, accumulators=accumulators, final=final, failed=failed
    )


def early_steps(recorded: np.ndarray, horizon: int) -> list[int]:
    """The recorded steps to run again: the early ones, and at least one after the start."""
    first = min(recorded[recorded > 0].tolist(), default=horizon)
    return [k for k in recorded.tolist() if k <= max(first, EARLY_STEPS)]


def _is_reproduced(earlier: Result, rerun: Rerun, record: list[int], *, is_late: bool) -> bool:
    is_whole = len(record) == len(earlier.steps)
    steps = earlier.horizon if is_whole else record[-1]
    runs = earlier.runs[: max(_REPLAYED_RUN_STEPS // steps, _FEWEST_REPLAYED_RUNS)]
    again = rerun(runs=runs, steps=steps, record=record)
    if (again.names, again.envelopes) != (earlier.names, earlier.envelopes):
        return False

    groups = [[(earlier[name][:, : len(record)], again[name])] for name in earlier.names]
    groups += [[(earlier.sup(name, until=steps), again.sup(name))] for name in earlier.envelopes]
    if is_whole:
        try:
            leaves = pytrees.leaves_like(again.final, earlier.final)
        except ValueError:
            return False
        groups.append(list(zip(leaves, jax.tree.leaves(again.final))))

    precision = again.settings["precision"]
    disagrees = np.zeros(len(runs), bool)
    for group in groups:
        pairs = [(to_host(old)[: len(runs)], to_host(new)) for old, new in group]
        sizes = [_size(new).max(initial=0) for _, new in pairs if new.dtype.kind in "fc"]
        for old, new in pairs:
            disagrees |= _disagreeing_runs(old, new, precision, max(sizes, default=0))
    if precision == "float64":
        return not disagrees.any()
    # In float32, rounding now and then sends a run to the other side of a kink.
    return disagrees.mean() <= (0.5 if is_late else 0.02)


def _size(array: np.ndarray) -> np.ndarray:
    """The largest finite size over the runs."""
    return np.abs(np.where(np.isfinite(array), array, 0)).max(initial=0, axis=0)


def _disagreeing_runs(
    old: np.ndarray, new: np.ndarray, precision: str, largest: float
) -> np.ndarray | bool:
    """Which runs differ by more than rounding, that of the `largest` related value included."""
    if old.shape != new.shape:
        return True
    if new.dtype.kind in "biu":
        agrees = old == new
    else:
        unit = np.finfo(precision).eps
        tolerance = unit**0.5 * _size(new) + 100 * unit * largest + unit**2
        agrees = np.isclose(old, new, rtol=0, atol=tolerance, equal_nan=True)
    return np.asarray(~agrees.all(axis=tuple(range(1, agrees.ndim))))
