"""Links from lines that each hold two ends, and perhaps a value."""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from mcjax._util.labels import tidy
from mcjax.io import _headings
from mcjax.io._grid import TOTAL, Grid
from mcjax.io._headings import is_amount, is_end, is_occasion
from mcjax.io._links import Links, from_pairs, is_label
from mcjax.io._numbers import are_dates, is_number, is_text, mostly, read_numbers
from mcjax.theory import ROUNDING

_QUOTE_NAMES = "If names hold the separator, put them in double quotes, or separate them by tabs."
_FOR_AN_MDP = "For an MDP, pass its arrays to mcjax.problems.mdp."


def is_list(grid: Grid) -> bool:
    """Whether the cells or the headings show pairs. A square's states may be start and end."""
    top = [name.lower() for name in grid.top]
    rows = grid.below.head(200)
    sides = [i for i in rows if all(map(is_label, filter(None, rows[i])))]
    ends = [i for i in sides if _headings.may_name_an_end(grid.top[i])]
    has_value = any(is_amount(name) or name in ("p", "n") for name in top)
    is_series = len(top) > 2 and len({name.rstrip("0123456789") for name in top}) == 1  # R's V1, V2
    is_named = (all(map(is_end, top[:2])) and not is_series) or "to" in top or "target" in top
    is_evident = has_value or is_named or len(top) - len(rows) not in (0, 1)
    has_names = len(rows) > 0 and sum(all(map(is_text, rows[i])) for i in sides) > 1
    return has_names or (len(ends) > 1 and is_evident)


def read_list(grid: Grid, what: str | None) -> Links:
    """The links in the grid. `what` names their values: "weight" or "probability".

    The values are NaN if the file has none, and 0 if it has some and `what` is None.
    """
    source = grid.source
    _settle_header(grid)
    if len(grid.top) < 2 or (len(grid.top) > 3 and not grid.has_header):
        remedy = "Add a header that names source, target and weight, or say --separator."
        raise source.error(f"it has {len(grid.top)} columns. {remedy}")
    names = grid.top if grid.has_header else [f"column {i + 1}" for i in range(len(grid.top))]
    ends = _ends(grid, names)
    partial = grid.body.loc[(grid.body[ends] == "").any(axis=1), ends]
    for line, *cells in partial.itertuples():
        if not any(map(TOTAL.fullmatch, cells)):
            raise source.error(f"line {line} lacks one of its ends. Complete or remove it.")
    grid.drop(partial.index.tolist(), "a total")
    is_plain = not grid.has_header or what != "probability" or is_end(names[1])
    if ends != [0, 1] or not is_plain:
        source.notes.append(f"Took {names[ends[0]]!r} as from, and {names[ends[1]]!r} as to.")
    others = {i: name for i, name in enumerate(names) if name and i not in ends}
    others = {i: name for i, name in others.items() if not _is_arrow(grid, i)}
    if not _headings.named_ends(names):
        _check_skipped_lines(grid, ends)
    if not (grid.has_header or source.is_separator_given):
        _check_third_column(grid, ends, list(others))
    if what == "probability":
        _check_no_action_is_read(grid, names, ends)
    if not (what and others):
        unread = np.full(len(grid.body), 0.0 if others else np.nan)
        return from_pairs(grid.body[ends].to_numpy(), unread)
    column = _value_column(grid, others, what)
    further = [i for i in others if i != column]
    if what == "probability":
        _check_no_action_is_read(grid, names, [column])
    values = _values(grid, column, what)
    if further:
        source.notes.append(f"Took {names[column]!r} as the {what}.")
        source.notes.append(f"Skipped the columns {[names[i] for i in further]}.")
    if further and what == "probability":
        _check_one_chain(grid, ends, further, values)
    return from_pairs(grid.body[ends].to_numpy(), values)


def _settle_header(grid: Grid) -> None:
    first = grid.top[:2]
    later = set(grid.below.iloc[:, :2].to_numpy().flat) - {""}
    is_named = sum(map(is_end, grid.top)) > 1 or _headings.heads_an_mdp(grid.top)
    is_apart = later.isdisjoint(first) and all(map(is_text, filter(None, first)))
    is_evident = is_apart and (is_named or bool(later and is_end(first[0])))
    # A header of text would pass for a pair, and a first pair with a bad value for a header.
    names = list(filter(None, grid.top))
    recurs = not later.isdisjoint(first) or grid.below.head(1000).isin(names).any(axis=None)
    is_odd = bool(recurs) if grid.has_header else is_apart and bool(later)
    grid.settle_header(is_evident=is_evident, is_ambiguous=is_odd and not (is_evident or is_named))


def _ends(grid: Grid, names: list[str]) -> list[int]:
    named = _headings.named_ends(names)
    ends = _headings.in_time(names, named or _unnamed_ends(grid, names))
    if grid.line in grid.comments and ends != [0, 1] and not (named or grid.source.header):
        remedy = "Say --header or --no-header."
        raise grid.source.error(f"line {grid.line} may be a header or a comment. {remedy}")
    return ends


def _unnamed_ends(grid: Grid, names: list[str]) -> tuple[int, int]:
    """The first two columns that may be ends, unless two others look more like them."""
    cells = [set(grid.body[i].head(1000)) for i in range(len(names))]
    plain = [i for i, name in enumerate(names) if name and not is_amount(name)]
    for is_unlikely in (
        lambda i: _is_arrow(grid, i),
        lambda i: names[i].lower() == "p" and not all(map(is_label, cells[i])),
        lambda i: is_occasion(names[i]),
    ):
        likely = [i for i in plain if not is_unlikely(i)]
        plain = likely if len(likely) > 1 else plain
    first, second, *_ = plain if len(plain) > 1 else (0, 1)
    rivals = [(i, j) for i, j in combinations(plain, 2) if any(map(is_text, cells[i] & cells[j]))]
    if rivals and cells[first].isdisjoint(cells[second]):
        pairs = [(names[i], names[j]) for i, j in ((first, second), rivals[0])]
        remedy = "Head the two that you mean from and to."
        raise grid.source.error(f"its ends may be {pairs[0]} or {pairs[1]}. {remedy}")
    return first, second


def _is_arrow(grid: Grid, column: int) -> bool:
    """Whether the column holds arrows, or one mark such as the colon in 1 : 2."""
    cells = set(grid.body[column])
    pattern = r"[^\w\s]+" if len(cells) == 1 else r"<?[-=]+>|--|[→↔]"
    return all(re.fullmatch(pattern, cell) for cell in cells)


def _nodes(grid: Grid, column: int) -> set[str]:
    return set(map(tidy, set(grid.body[column])))


def _check_skipped_lines(grid: Grid, ends: list[int]) -> None:
    """Refuse a title or a footnote that may be a pair with a name such as New York."""
    nodes = _nodes(grid, ends[0]) | _nodes(grid, ends[1]) if grid.skipped else set()
    for line, cells in grid.skipped.items():
        names = list(map(tidy, filter(None, cells)))
        has_value = len(names) > 2 and is_number(names[-1])
        if len(names) > 1 and {names[0], *names[-2 if has_value else -1 :]} & nodes:
            raise grid.source.error(
                f"line {line} names a node, but does not have the cells of the other lines. "
                f"{_QUOTE_NAMES} If it is a title or a remark, begin it with #."
            )


def _check_third_column(grid: Grid, ends: list[int], others: list[int]) -> None:
    """Refuse words after the ends, unless the ends are evidently whole names without them."""
    for column in others:
        words = {cell for cell in set(grid.body[column].head(1000)) if is_text(cell)}
        if not words:
            continue
        starts, stops = (_nodes(grid, i) for i in ends)
        are_whole = not starts.isdisjoint(stops) or not any(map(is_text, starts | stops))
        if not (are_whole and words.isdisjoint(starts | stops)):
            raise grid.source.error(
                f"its third column has words, such as {min(words)!r}, which may be parts of names. "
                f"{_QUOTE_NAMES} If they are attributes, confirm the separator with --separator."
            )


def _value_column(grid: Grid, names: dict[int, str], what: str) -> int:
    """The column that is headed as the values are, or else the only numeric one."""
    numeric = [i for i in names if mostly(is_number, grid.body[i].tolist())]
    actions = _headings.actions(grid.top)
    measured = [i for i in numeric if not (is_occasion(names[i]) or i in actions)]
    columns = _headings.named_values(names, what) or measured or numeric or list(names)
    if len(columns) > 1:
        headings = [names[i] for i in columns]
        raise grid.source.error(f"its values may be any of {headings}. Call one {what}.")
    return columns[0]


def _values(grid: Grid, column: int, what: str) -> np.ndarray:
    error = grid.source.error
    cells = grid.body[column].tolist()
    if what == "weight" and are_dates(cells):
        raise error(f"it has dates, such as {cells[0]!r}, where the weights should be.")
    values = read_numbers(grid.source, grid.body.loc[:, [column]])[:, 0]
    if (lacking := grid.body.index[np.isnan(values)]).size:
        raise error(f"line {lacking[0]} lacks its {what}. Complete or remove it.")
    return values


def _check_no_action_is_read(grid: Grid, names: list[str], columns: list[int]) -> None:
    """Refuse to take an MDP's actions or rewards for the ends or the values of transitions."""
    for i in {*_headings.actions(names), *_headings.rewards(names)} & set(columns):
        raise grid.source.error(
            f"its column {names[i]!r} belongs to an MDP, and holds neither states nor "
            f"probabilities. For one chain, list from, to and probability. {_FOR_AN_MDP}"
        )


def _check_one_chain(grid: Grid, ends: list[int], further: list[int], values: np.ndarray) -> None:
    """Refuse a further column that divides the transitions out of a state into several sets."""
    table = grid.body[ends].map(tidy).join(grid.body[further])
    start = ends[0]

    def varies(column: int, within: list[int]) -> bool:
        return len(table.drop_duplicates([*within, column])) > len(table.drop_duplicates(within))

    def are_distributions(keys: list[int]) -> bool:
        sums = pd.Series(values, table.index).groupby([table[i] for i in (start, *keys)]).sum()
        return any(np.allclose(np.asarray(sums), total, rtol=ROUNDING) for total in (1, 100))

    dividing = [i for i in further if varies(i, within=[start])]
    actions = [i for i in _headings.actions(grid.top) if i in dividing]
    labels = [i for i in dividing if all(map(is_label, set(table[i]))) and not table[i].is_unique]
    if table.duplicated(ends).any():
        differing = [i for i in dividing if varies(i, within=ends)]
        keys = actions or [i for i in differing if i in labels] or differing
    elif not dividing or are_distributions([]):
        keys = []
    else:
        candidates = [*([i] for i in labels), labels]
        keys = actions or next(filter(are_distributions, candidates), [])
    if keys:
        named = " and ".join(repr(grid.top[i]) for i in keys)
        raise grid.source.error(
            f"it lists the transitions out of a state for each {named}, so it is not one chain. "
            f"Keep the lines of one {named}, or pool them into one line for each transition "
            f"without that column. {_FOR_AN_MDP}"
        )
