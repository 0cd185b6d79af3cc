"""Lining up users' arrays: labelled axes are matched by label, and sparse arrays are made dense.

Labels come from pandas and xarray. Plain arrays pass through untouched.
"""

import math
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError, warn

Labels = Sequence[Hashable]
AnyArray = Any  # this module imports neither pandas nor xarray, so it cannot name their types


def is_sparse(value: AnyArray) -> bool:
    """Whether the value is a sparse array of SciPy, of JAX or of the package `sparse`."""
    return hasattr(type(value), "todense")


def dense(name: str, value: AnyArray) -> AnyArray:
    """The value with a sparse array, or each one in a list, made dense."""
    if isinstance(value, list | tuple):
        return [dense(name, part) for part in value] if any(map(is_sparse, value)) else value
    if not is_sparse(value):
        return value
    checks.fits_in_memory(
        f"The dense form of the sparse {name}, of shape {value.shape},",
        16.0 * math.prod(value.shape),
        "Keep fewer rows or columns.",
    )
    return np.asarray(value.todense())


def axis_labels(value: AnyArray, axis: int) -> Labels | None:
    """The labels along an axis of a Series, a DataFrame, a DataArray or a list of them."""
    if isinstance(value, list | tuple):
        of_parts = (axis_labels(part, axis - 1) for part in value)
        return next(filter(None, of_parts), None) if axis > 0 else None
    if _is_pandas(value) and axis < value.ndim:
        return value.axes[axis].tolist()
    if _is_xarray(value) and axis < value.ndim and value.dims[axis] in value.indexes:
        return value.indexes[value.dims[axis]].tolist()
    return None


def row_labels(value: AnyArray) -> Labels | None:
    """The labels of the first axis, such as the index of a DataFrame."""
    return axis_labels(value, 0)


def column_labels(value: AnyArray) -> Labels | None:
    """The labels of the second axis, such as the columns of a DataFrame."""
    return axis_labels(value, 1)


def axis_names(value: AnyArray, axis: int) -> Labels | None:
    """The labels along an axis, unless they are only the numbers 0..n-1 in some order."""
    labels = axis_labels(value, axis)
    return None if labels is None or _are_numbers(labels) else labels


def numbered(value: AnyArray) -> AnyArray:
    """A Series whose labels are 0..n-1 in any order, as `value_counts` gives, in rising order."""
    labels = row_labels(value)
    if labels is None or set(labels) != set(range(len(labels))):
        return value
    return _take(value, np.argsort(np.array(labels)).tolist(), 0)


def square(name: str, matrix: AnyArray) -> AnyArray:
    """A labelled matrix with its columns in the order of its rows."""
    rows = row_labels(matrix)
    columns = column_labels(matrix)
    if rows is None or columns is None or len(rows) != len(columns) or rows == columns:
        return matrix
    if set(rows) == set(columns):
        matrix = numbered(matrix)
    order = _order(f"{name}'s columns", columns, "its rows", row_labels(matrix) or rows)
    return _take(matrix, order, 1)


def along(name: str, value: AnyArray, axis: int, other: str, wanted: Labels | None) -> AnyArray:
    """The value with one axis in the order of `wanted`, the labels of `other`, or else 0..n-1."""
    labels = axis_labels(value, axis)
    if labels is not None and isinstance(value, list | tuple):
        return [along(name, part, axis - 1, other, wanted) for part in value]
    if labels is None or (wanted is not None and len(wanted) != len(labels)):
        return dense(name, value)
    order = _order(name, labels, other, range(len(labels)) if wanted is None else wanted)
    if order is not None and _is_default(labels):
        _warn_of_default(name, other)
    return _take(value, order, axis)


def by_state(name: str, value: AnyArray, states: Labels | None, axis: int = 0) -> AnyArray:
    """The value with its rows, or another axis, in the order of the states."""
    return along(name, value, axis, "the states", states)


def by_coordinate(
    matrices: AnyArray, vectors: AnyArray, x0: AnyArray, axis: int
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """An affine field's coefficients and start in one order of the coordinates, from `axis` on."""
    labels = axis_labels(vectors, axis) or axis_labels(matrices, axis)
    other = "the coordinates"
    matrices = along("the matrices' rows", matrices, axis, other, labels)
    matrices = along("the matrices' columns", matrices, axis + 1, other, labels)
    vectors = along("the vectors' entries", vectors, axis, other, labels)
    return matrices, vectors, like("x0", x0, other, labels)


def like(name: str, value: AnyArray, other: str, wanted: Labels | None) -> AnyArray:
    """A Series with its rows in the order of `wanted`, the labels of an axis of a data table."""
    labels = row_labels(value)
    if labels is None or wanted is None or len(labels) != len(wanted):
        return dense(name, value)
    has_default = _is_default(labels) or _is_default(wanted)
    # A reset index and a lagged series differ from the table's on purpose.
    if set(labels) != set(wanted) and (has_default or _keep_order(labels, wanted)):
        return value
    order = _order(name, labels, other, wanted)
    if order is not None and has_default:
        _warn_of_default(name, other)
    return _take(value, order, 0)


def _is_pandas(value: AnyArray) -> bool:
    pandas = sys.modules.get("pandas")  # whoever holds a DataFrame has imported it
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def _is_xarray(value: AnyArray) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def _take(value: AnyArray, order: list[int] | None, axis: int) -> AnyArray:
    """A labelled array with one axis reordered; None leaves it as it is."""
    if order is None:
        return value
    return value.take(order, axis) if _is_pandas(value) else value.isel({value.dims[axis]: order})


def _are_numbers(labels: Labels) -> bool:
    return set(map(str, labels)) == set(map(str, range(len(labels))))


def _order(name: str, labels: Labels, other: str, wanted: Labels) -> list[int] | None:
    """Where each of `wanted` is among `labels`; None if they are to be matched by position."""
    if set(labels) != set(wanted):  # a file's header gives "1" where its first column gives 1
        labels = [str(label) for label in labels]
        wanted = [str(label) for label in wanted]
    shared = set(labels) & set(wanted)
    shared_are_in_place = all(
        own == theirs for own, theirs in zip(labels, wanted) if own in shared or theirs in shared
    )
    if shared_are_in_place:
        return None
    if len(shared) == len(labels):
        place = {label: position for position, label in enumerate(labels)}
        return [place[label] for label in wanted]
    if _is_default(labels, first=1) and _is_default(wanted):
        return None
    if _is_default(labels) and _is_default(wanted, first=1):
        return None
    raise InputError(
        f"The labels of {name}, {_abridged(labels)}, cannot be matched one to one with those of "
        f"{other}, {_abridged(wanted)}. Give both the same labels, each once, or match them by "
        "position with .to_numpy()."
    )


def _is_default(labels: Labels, first: int = 0) -> bool:
    """Whether the labels only count the rows, from `first`."""
    return all(str(label) == str(position) for position, label in enumerate(labels, first))


def _keep_order(labels: Labels, wanted: Labels) -> bool:
    """Whether the labels that both have come in the same order."""
    shared = set(labels) & set(wanted)

    def common(sequence: Iterable[Hashable]) -> list[Hashable]:
        return list(dict.fromkeys(label for label in sequence if label in shared))

    return common(labels) == common(wanted)


def _warn_of_default(name: str, other: str) -> None:
    warn(
        f"The labels of {name} come in another order than those of {other}, so they were matched "
        "by label. If 0, 1, 2, ... is only a default index, match by position with .to_numpy()."
    )


def _abridged(labels: Labels) -> str:
    return "[" + ", ".join(map(str, labels[:6])) + (", ...]" if len(labels) > 6 else "]")
