"""Links from a square of numbers, with the labels and totals around it."""

import numpy as np
import pandas as pd

from mcjax._util.labels import declared, tidy
from mcjax.io._grid import TOTAL, Grid
from mcjax.io._links import Links, is_label
from mcjax.io._numbers import BLANKS, is_number, is_text, read_numbers
from mcjax.io._source import Source, folded
from mcjax.theory import ROUNDING


def label_column(grid: Grid) -> int | None:
    """The first or last column, if it stands under a corner and repeats most of the top row."""
    for i in (0, len(grid.top) - 1):
        across = {tidy(n).lower() for n in np.delete(grid.top, i) if not TOTAL.fullmatch(n)}
        down = grid.below[i].tolist()
        if _are_labels(down) and 2 * len(across & {tidy(n).lower() for n in down}) > len(across):
            return None if is_number(grid.top[i]) else i
    return None


def read_square(grid: Grid, *, absorbing: bool = False, is_graph: bool = False) -> Links:
    """The square's entries, for the states of both axes in the order of the columns."""
    source = grid.source
    sides = _settle_labels(grid)
    cells = grid.body.drop(columns=[*sides, *_remarks(grid, sides)])
    rows = declared(grid.body[sides[0]]) if sides else []
    columns = declared(grid.top[i] for i in cells) if grid.has_header else []
    if not (rows and columns):
        short, long = sorted(cells.shape)
        labels = rows or columns or declared(range(long))
        if len(labels) < long or not all(map(TOTAL.fullmatch, labels[short:])):
            raise source.error(f"it must be square, not {cells.shape}. Say --header if it has one.")
        rows, columns = (labels[:length] for length in cells.shape)
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
        raise source.error(f"its labels must differ; got {rows[:8]} and {columns[:8]}.")
    values = read_numbers(source, cells)
    missing = cells.to_numpy()[np.isnan(values)]
    if unknown := sorted(set(missing) - BLANKS):
        raise source.error(f"it has missing entries, {unknown}. Write 0 where that is meant.")
    if missing.size:
        source.notes.append(f"Read {missing.size:,} empty cells as 0.")
    frame = _without_totals(source, pd.DataFrame(np.nan_to_num(values), rows, columns))
    return _aligned(source, frame, absorbing, is_graph)


def _settle_labels(grid: Grid) -> list[int]:
    """Settle the header; return the column of labels, if any. Numbers show as labels by shape."""
    width = len(grid.top)
    side = label_column(grid)
    is_tall = len(grid.below) in (0, width) and width > 1 and _are_labels(grid.top)
    grid.settle_header(is_evident=is_tall or side is not None)
    sides = [i for i in (0, width - 1) if all(map(is_text, grid.body[i])) or i == side]
    height = len(grid.body) - bool(TOTAL.fullmatch(grid.body.iat[-1, 0]))
    is_wide = width - bool(TOTAL.fullmatch(grid.top[-1])) == height + 1
    return sides[:1] or ([0] if is_wide and _are_labels(grid.body[0].tolist()) else [])


def _remarks(grid: Grid, sides: list[int]) -> list[int]:
    """The columns of a labelled square that are no state's, and hold no number."""
    if not (sides and grid.has_header):
        return []
    states = set(map(tidy, grid.body[sides[0]]))
    others = [i for i in grid.body if i not in sides and tidy(grid.top[i]) not in states]
    worded = [i for i in others if any(map(is_text, grid.body[i]))]
    remarks = [i for i in worded if not any(map(is_number, grid.body[i]))]
    grid.source.notes += [f"Skipped the column {grid.top[i]!r}." for i in remarks]
    return remarks


def _are_labels(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(map(is_label, cells))


def _without_totals(source: Source, frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the totals. "All" or "Mean" is a state if it has a row, and its column is no sum."""
    rows, columns = (set(filter(TOTAL.fullmatch, axis)) for axis in frame.axes)
    rest = frame.drop(columns=list(columns))
    are_distributions = np.allclose(frame.sum(axis=1), 1, ROUNDING)
    summaries = () if are_distributions else (rest.sum(axis=1), rest.mean(axis=1))
    both = {name for name in rows & columns if are_distributions or "total" not in name.lower()}
    states = {n for n in both if not any(np.allclose(frame[n], s, ROUNDING) for s in summaries)}
    for what, names in (("row", rows - states), ("column", columns - states)):
        source.notes += [f"Skipped the {what} {name!r}." for name in sorted(names)]
    frame = frame.drop(index=list(rows - states), columns=list(columns - states))
    sums = [f for f in (frame, frame.T) if len(f) > 2 and np.allclose(2 * f.iloc[-1], f.sum())]
    is_extra = any(is_text(f.index[-1]) and len(f) > f.shape[1] for f in sums)
    if (is_extra or len(sums) == 2) and frame.to_numpy().any():
        remedy = "Remove it, call it Total or, if it is a state, put it first."
        raise source.error(
            f"the last, {sums[0].index[-1]!r}, holds the sums of the others. {remedy}"
        )
    return frame


def _is_triangle(values: np.ndarray) -> bool:
    """Whether it is half of a graph's matrix, moved one place onto the diagonal."""
    has_both_halves = np.tril(values, -1).any() and np.triu(values, 1).any()
    return bool(np.diag(values).any()) and not has_both_halves


def _aligned(source: Source, frame: pd.DataFrame, absorbing: bool, is_graph: bool) -> Links:
    written = list(frame.index)
    columns = list(frame)
    spelling = {folded(label): label for label in columns if label not in frame.index}
    rows = [row if row in frame else spelling.pop(folded(row), row) for row in written]
    entries = [label for label in rows if label not in frame]
    finals = [label for label in columns if label not in rows]
    if entries and len(rows) == len(columns):
        counts = [declared(range(first, first + len(rows))) for first in (0, 1)]
        is_triangle = is_graph and _is_triangle(frame.to_numpy())
        count_apart = rows in counts and columns in counts and not (absorbing or is_triangle)
        differing = [sorted(pair, key=len) for pair in zip(rows, columns) if pair[0] != pair[1]]
        abbreviate = len(differing) == len(entries) and all(b.startswith(a) for a, b in differing)
        if entries == rows or count_apart or abbreviate:
            source.notes.append("The rows' and columns' labels differ; matched them by position.")
            return Links(frame.to_numpy(), written)
    if entries and not (absorbing or is_graph):
        lack = f"{entries[:8]} have no column" + (f", and {finals[:8]} no row" if finals else "")
        remedy = "Fix their labels, remove them or, if all are states, say --absorbing."
        raise source.error(f"{lack}. {remedy}")
    if entries and is_graph:
        source.notes.append(f"The nodes {entries[:8]} have a row but no column.")
    elif entries:
        source.notes.append(f"The states {entries[:8]} have no column, so nothing leads to them.")
    labels = columns + entries
    if rows != sorted(rows, key=labels.index):
        source.notes.append("Put the rows in the order of the columns.")
    square = frame.set_axis(rows).reindex(labels, columns=labels, fill_value=0)
    return Links(square.to_numpy(), labels)
