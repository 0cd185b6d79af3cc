"""Random walks on graphs."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError
from mcjax._util.labelled_arrays import Labels
from mcjax.chains._finite import FiniteChain, Start, from_analysis
from mcjax.theory import (
    Matrix,
    has_one_way_moves,
    normalize_rows,
    square_matrix,
    state_count,
    stochastic_matrix,
)
from mcjax.theory.markov import MatrixAnalysis


class _HasAdjacency(Protocol):
    """A networkx graph, where `adjacency` is a method, or what `io.read_graph` returns."""

    @property
    def adjacency(self) -> object: ...


Graph = _HasAdjacency | Matrix


def simple_walk(
    graph: Graph, *, weighted: bool = False, start: Start = "stationary"
) -> FiniteChain:
    r"""The random walk on a graph: it moves to a random neighbour.

    $$P_{ij} = \frac{w_{ij}}{\sum_l w_{il}}$$

    Here $w_{ij}$ is 1 for an edge, or its weight. On an undirected graph the stationary
    distribution is in proportion to the degrees. On a bipartite one the walk does not mix: use
    `lazy_walk`.

    Args:
        graph: A connected networkx graph, whose nodes are numbered in its own order, an
            adjacency matrix, dense or sparse, or what `io.read_graph` returns. Self-loops are
            ignored.
        weighted: Choose neighbours in proportion to the edge weights, which are otherwise ignored.
            For a graph from `io.read_graph`, that function's own `weighted` decides.
        start: Z_0: a node's number, a probability vector, or "stationary".

    Returns:
        A chain whose states are the numbers of the nodes.

    Examples:
        >>> import mcjax
        >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
        >>> mcjax.chains.simple_walk(path).analysis.stationary
        array([0.25, 0.5 , 0.25])
    """
    return _walk(graph, _simple_moves(graph, weighted), start)


def lazy_walk(
    graph: Graph, *, stay: float = 0.5, weighted: bool = False, start: Start = "stationary"
) -> FiniteChain:
    r"""A random walk that sometimes stays where it is, and so mixes on a bipartite graph too.

    $$P = \mathrm{stay} \cdot I + (1 - \mathrm{stay}) \cdot P_{\mathrm{simple}}$$

    Args:
        graph: As for `simple_walk`.
        stay: The probability of not moving, at least 0 and below 1.
        weighted, start: As for `simple_walk`.

    Returns:
        A chain on the numbers of the nodes, with the stationary distribution of `simple_walk`.

    Examples:
        >>> from mcjax import chains
        >>> edge = [[0, 1], [1, 0]]
        >>> chains.simple_walk(edge).analysis.mixes, chains.lazy_walk(edge).analysis.mixes
        (False, True)
    """
    stay = checks.real("stay", stay, least=0, below=1)
    moves = _simple_moves(graph, weighted)
    identity = sparse.eye_array(state_count(moves))
    return _walk(graph, stay * identity + (1 - stay) * moves, start)


def metropolis_walk(
    graph: Graph,
    target: ArrayLike | None = None,
    *,
    weighted: bool = False,
    start: Start = "stationary",
) -> FiniteChain:
    r"""A walk on a graph with the stationary distribution of your choice.

    It proposes a move by Q, the matrix of `simple_walk`, and stays where it is if that is rejected.
    With $\pi$ the target, the probability of a move to another node is

    $$P_{ij} = \min(Q_{ij}, \; Q_{ji} \, \pi_j / \pi_i).$$

    Args:
        graph: As for `simple_walk`, with every edge in both directions.
        target: A positive probability for each node; uniform by default.
        weighted, start: As for `simple_walk`.

    Returns:
        A reversible chain on the numbers of the nodes.

    Examples:
        >>> import mcjax
        >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
        >>> mcjax.chains.metropolis_walk(path, [0.5, 0.3, 0.2]).analysis.stationary
        array([0.5, 0.3, 0.2])
    """
    proposal = _simple_moves(graph, weighted)
    n = state_count(proposal)
    target = labelled_arrays.by_state("target", target, node_labels(graph))
    target = np.full(n, 1 / n) if target is None else checks.law("target", target, n)
    if target.min() == 0:
        raise InputError(
            f"target must be positive, but is 0 at node {target.argmin()}: the walk could not "
            "pass through it. Remove that node from the graph."
        )
    if has_one_way_moves(proposal):
        raise InputError("A Metropolis walk needs every edge in both directions: symmetrise it.")
    edges = proposal.tocoo()
    proposed = edges.data
    balanced = target[edges.col] / target[edges.row] * proposal[edges.col, edges.row]
    # Rounding must not reject a move, or a periodic walk would pass for an aperiodic one.
    accepted = np.where(balanced < proposed * (1 - 1e-14), balanced, proposed)
    rejected = np.bincount(edges.row, proposed - accepted, minlength=n)
    moves = sparse.csr_array((accepted, (edges.row, edges.col)), shape=(n, n))
    return _walk(graph, moves + sparse.diags_array(rejected), start)


def adjacency(graph: Graph, weighted: bool = False) -> sparse.csr_array:
    """The graph's adjacency matrix, without self-loops. Its entries are 1 unless `weighted`."""
    given: Any = graph
    if _is_from_file(graph):
        given = given.adjacency
        weighted = True  # `read_graph` has settled the weights
    elif _is_networkx(graph):
        import networkx

        weight: Any = "weight" if weighted else None
        given = networkx.to_scipy_sparse_array(given, weight=weight)
    matrix = square_matrix("The adjacency matrix", given)
    matrix = sparse.csr_array(matrix - sparse.diags_array(matrix.diagonal()))
    matrix.eliminate_zeros()
    if not weighted:
        matrix.data[:] = 1
    return matrix


def _is_from_file(graph: Graph) -> bool:
    return sparse.issparse(getattr(graph, "adjacency", None))


def _is_networkx(graph: Graph) -> bool:
    return callable(getattr(graph, "adjacency", None))


def node_labels(graph: Graph) -> Labels | None:
    """The labels of the rows of `adjacency(graph)`, if it has any."""
    given: Any = graph
    if _is_from_file(graph):
        return getattr(graph, "labels", None)
    if _is_networkx(graph):
        return list(given)
    return labelled_arrays.row_labels(labelled_arrays.square("The adjacency matrix", graph))


def _walk(graph: Graph, matrix: Matrix, start: Start) -> FiniteChain:
    analysis = MatrixAnalysis(stochastic_matrix(matrix), node_labels(graph))
    return from_analysis(analysis, start)


def _simple_moves(graph: Graph, weighted: bool) -> sparse.csr_array:
    """The transition matrix of the simple walk."""
    matrix = adjacency(graph, weighted)
    components, component_of_node = csgraph.connected_components(matrix, connection="strong")
    n = len(component_of_node)
    if components > 1:
        raise InputError(
            f"The graph is not connected: it has {components} components, the largest with "
            f"{np.bincount(component_of_node).max()} of {n} nodes. Keep one component, in which "
            "every node can reach every other."
        )
    return normalize_rows(matrix) if n > 1 else sparse.csr_array([[1.0]])
