"""Refusing a list that holds several chains, such as one for each action of an MDP."""

import numpy as np
import pandas as pd

from mcjax.io import _headings
from mcjax.io._grid import Grid
from mcjax.io._links import is_label, tidy
from mcjax.theory import ROUNDING

_FOR_AN_MDP = "For an MDP, pass its arrays to mcjax.problems.mdp."


def check_no_action_is_read(grid: Grid, names: list[str], columns: list[int]) -> None:
    """Refuse to take an MDP's actions or rewards for the ends or the values of transitions."""
    for i in {*_headings.actions(names), *_headings.rewards(names)} & set(columns):
        raise grid.source.error(
            f"its column {names[i]!r} belongs to an MDP, and holds neither states nor "
            f"probabilities. For one chain, list from, to and probability. {_FOR_AN_MDP}"
        )


def check_one_chain(grid: Grid, ends: list[int], further: list[int], values: np.ndarray) -> None:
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
