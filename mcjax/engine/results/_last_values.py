"""The table by which a result shows its recorded quantities."""

from collections.abc import Mapping

import jax
import numpy as np

from mcjax._util import checks
from mcjax.backends import Array
from mcjax.display import formatting
from mcjax.display.formatting import Column, Table

_STATISTICS = {"least": np.min, "median": np.median, "mean": np.mean, "largest": np.max}


def is_at_hand(array: object) -> bool:
    """Whether it has numbers. A result's leaves may be traced, or mapped to anything."""
    return isinstance(array, np.ndarray | jax.Array) and not checks.is_traced(array)


def last_values(quantities: Mapping[str, Array], last_step: int) -> Table:
    """Each quantity's shape and, if it is one number a run and step, how the runs ended."""
    columns = [
        Column(f"at step {last_step:,}", "name"),
        *map(Column, _STATISTICS),
        Column("shape"),
    ]
    rows = [
        [name, *_statistics(values), str(getattr(values, "shape", ""))]
        for name, values in sorted(quantities.items())
    ]
    return Table(columns, rows).without_empty_columns()


def notes_on_nan(quantities: Mapping[str, Array]) -> list[str]:
    """Which of the table's infinities stand for NaN."""
    return [
        f"{name!r} ends as NaN in {count:,} of the runs, which count as +inf."
        for name, values in sorted(quantities.items())
        if _has_statistics(values) and (count := int(np.isnan(values[:, -1]).sum()))
    ]


def _has_statistics(values: Array) -> bool:
    is_table = is_at_hand(values) and values.ndim == 2 and values.size > 0
    return is_table and not np.iscomplexobj(values)


def _statistics(values: Array) -> list[str]:
    if not _has_statistics(values):
        return [""] * len(_STATISTICS)
    last = np.asarray(values[:, -1], float)
    last = np.where(np.isnan(last), np.inf, last)  # as in `Result.quantiles`
    with np.errstate(invalid="ignore", over="ignore"):
        return [formatting.number(statistic(last)) for statistic in _STATISTICS.values()]
