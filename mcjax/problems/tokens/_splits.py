"""Dealing the rows of a table to the nodes of a graph."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError

Split = Literal["even", "label", "dirichlet"]


def deal(
    nodes: Split | ArrayLike, labels: np.ndarray, n: int, concentration: float | None, seed: int
) -> np.ndarray:
    """The node of each row. Each of the n nodes gets at least one."""
    is_dirichlet = isinstance(nodes, str) and nodes == "dirichlet"
    if is_dirichlet != (concentration is not None):
        raise InputError('Give nodes="dirichlet" and a concentration, such as 0.5, or neither.')
    if len(labels) < n:
        raise InputError(
            f"Every node needs a row, but there are {len(labels):,} rows and {n:,} nodes. "
            "Use more rows or a smaller graph."
        )
    if not isinstance(nodes, str):
        return _checked(nodes, len(labels), n)
    checks.one_of("nodes", nodes, get_args(Split))
    # Unlike a Generator's, this stream is the same in every version of NumPy.
    random = np.random.RandomState(checks.count("seed", seed, least=0, most=2**32 - 1))
    order = random.permutation(len(labels))
    if nodes == "label":
        order = order[np.argsort(labels[order], kind="stable")]
    node_of_row = np.empty(len(labels), int)
    if is_dirichlet:
        concentration = checks.real("concentration", concentration, above=0)
        node_of_row[order[:n]] = np.arange(n)
        node_of_row[order[n:]] = _by_dirichlet(labels[order[n:]], n, concentration, random)
    else:
        node_of_row[order] = np.arange(len(labels)) * n // len(labels)
    return node_of_row


def _by_dirichlet(
    labels: np.ndarray, n: int, concentration: float, random: np.random.RandomState
) -> np.ndarray:
    """Each label draws its own distribution over the nodes, from which its rows draw theirs."""
    classes = np.unique(labels)
    if len(classes) > max(len(labels) / 2, 10):
        raise InputError(
            f"A Dirichlet split is by class, but the targets take {len(classes):,} values or more. "
            'Use nodes="label", which sorts by them, or give the node of each row.'
        )
    node_of_row = np.empty(len(labels), int)
    for label in classes:
        # Gamma(c) is Gamma(c + 1) U^(1/c). In logarithms it does not underflow at a small c.
        logs = np.log(random.gamma(concentration + 1, size=n))
        logs -= random.standard_exponential(n) / concentration
        weights = np.exp(logs - logs.max())
        has_label = labels == label
        node_of_row[has_label] = random.choice(n, has_label.sum(), p=weights / weights.sum())
    return node_of_row


def _checked(nodes: ArrayLike, rows: int, n: int) -> np.ndarray:
    given = checks.finite_array("nodes", nodes, 1)
    if len(given) != rows or not np.isin(given, np.arange(n)).all():
        raise InputError(f"nodes must give each of the {rows} rows a node from 0 to {n - 1}.")
    node_of_row = given.astype(int)
    counts = np.bincount(node_of_row, minlength=n)
    if counts.min() == 0:
        raise InputError(f"Every node needs a row, but node {counts.argmin()} has none.")
    return node_of_row
