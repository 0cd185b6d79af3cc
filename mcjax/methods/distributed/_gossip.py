"""Decentralised steps, after each of which an agent mixes its iterate with its neighbours'."""

import functools
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mcjax import chains, theory
from mcjax._util import labelled_arrays, labels
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, look_up
from mcjax.core import Copies, Method, Oracle
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._starting import check_method
from mcjax.methods.distributed._replicated import Costs, Replicated, agents_of

_ROUNDING = 1e-6  # of a row's or a column's sum, as float32 storage leaves it
_MOST_UNROLLED = 8  # neighbours


class _Mixing(eqx.Module):
    """W X - X, in time that is linear in the edges.

    A table holds each agent's first neighbours. The further edges of hubs are listed one by one,
    since a table as wide as the largest degree could be nearly all padding.
    """

    neighbours: np.ndarray  # (width, agents), padded with the agent itself
    weights: np.ndarray
    further_ends: np.ndarray  # (2, edges): who receives, and who sends
    further_weights: np.ndarray
    messages: int

    def __init__(self, edges: sparse.csr_array) -> None:
        """`edges` is W without its diagonal."""
        degrees = np.diff(edges.indptr)
        agents = np.arange(len(degrees), dtype=np.int32)
        width = min(degrees.max(), int(2 * degrees.mean()))
        receivers = np.repeat(agents, degrees)
        ranks = np.arange(edges.nnz) - edges.indptr[receivers]
        fits = ranks < width
        self.neighbours = np.tile(agents, (width, 1))
        self.weights = np.zeros(self.neighbours.shape)
        self.neighbours[ranks[fits], receivers[fits]] = edges.indices[fits]
        self.weights[ranks[fits], receivers[fits]] = edges.data[fits]
        self.further_ends = np.array([receivers[~fits], edges.indices[~fits]], np.int32)
        self.further_weights = edges.data[~fits]
        self.messages = edges.nnz

    @property
    def agents(self) -> int:
        return self.neighbours.shape[-1]

    def move(self, rows: jax.Array) -> jax.Array:
        """As a sum of differences it keeps its digits, and is 0 for agents that agree."""

        def pull(weights: PyTree, senders: PyTree, own: jax.Array) -> jax.Array:
            weights = as_float(weights).reshape(weights.shape + (1,) * (rows.ndim - 1))
            return weights * (_at(rows, senders) - own)

        if 0 < len(self.neighbours) <= _MOST_UNROLLED:
            first, *others = (pull(*each, rows) for each in zip(self.weights, self.neighbours))
            move = sum(others, first)
        elif len(self.neighbours):
            move = pull(self.weights, self.neighbours, rows[None]).sum(axis=0)
        else:
            move = jnp.zeros_like(rows)
        if len(self.further_weights) == 0:
            return move
        receivers, senders = self.further_ends
        further = pull(self.further_weights, senders, _at(rows, receivers))
        return move.at[receivers].add(further, mode="clip")


def _at(rows: jax.Array, places: PyTree) -> jax.Array:
    """rows[places], for places that are known to be in range."""
    places = jnp.asarray(places, jnp.uint32)
    found = jax.vmap(look_up, (None, 0))(rows, places.ravel())
    return found.reshape(places.shape + rows.shape[1:])


class GossipState(NamedTuple):
    agents: Copies
    lost: PyTree  # to rounding in the last mixing, as in `CompensatedSum`


class Gossip(Replicated):
    """The method that `gossip` makes."""

    mixing: _Mixing
    names: tuple[str, ...] = eqx.field(static=True, default=())  # of the nodes, if they have any

    def init(self, x0: PyTree, oracle: Oracle) -> GossipState:
        if (agents := agents_of(oracle).size) != self.mixing.agents:
            raise InputError(
                f"The graph has {self.mixing.agents:,} nodes, and the problem {agents:,} agents. "
                "Give a graph with one node for each agent."
            )
        inner = self._first_states(x0, oracle)
        exchanged, _ = self._exchanged(inner)
        return GossipState(self._copies(inner), CompensatedSum.of(exchanged).lost)

    def step(self, key: jax.Array, k: jax.Array, state: GossipState, oracle: Oracle) -> GossipState:
        exchanged, replaced = self._exchanged(self._stepped(key, k, state.agents.inner, oracle))
        move = functools.partial(self._move, labels.seating(agents_of(oracle).names, self.names))
        mixed = CompensatedSum(exchanged, state.lost).plus(list(map(move, exchanged)))
        return GossipState(self._copies(replaced(mixed.total)), mixed.lost)

    def costs(self, agents: int) -> Costs:
        return Costs(samples=agents, steps=1, messages=self.mixing.messages)

    def _move(self, seated: np.ndarray | None, rows: jax.Array) -> jax.Array:
        """`seated` has the agent at each node, unless they take the nodes in turn."""
        if seated is None:
            return self.mixing.move(rows)
        return _at(self.mixing.move(_at(rows, seated)), np.argsort(seated))


def gossip(method: Method, graph: chains.Graph) -> Gossip:
    r"""Let each agent take a step of its own, and then mix its iterate with its neighbours'.

    $$x^i \leftarrow \sum_j W_{ij} \, x^j$$

    The rest of an agent's state stays its own, as under `local`.

    Args:
        method: Any method. Each agent runs a copy on its own problem.
        graph: Connected and undirected, with a node for each agent: a networkx graph, what
            `io.read_graph` returns, or an adjacency matrix of zeros and ones. An edge gets the
            Metropolis weight 1 / (1 + the larger degree of its ends), whatever its own. Any other
            matrix is W itself, and must be doubly stochastic. Agents that `problems.divided` has
            labelled sit at the nodes of their names, which for a DataFrame are its labels. Names
            that agree only in part are refused, unless the nodes are 0, 1, 2, ... Other agents
            take numbered nodes in rising order, and other nodes in the graph's order.

    Returns:
        A `Method` for `problems.agents`, whose output is the mean of the agents' outputs. A step's
        cost grows with the number of edges.

    Examples:
        >>> import jax, mcjax
        >>> from mcjax import methods, problems
        >>> team = problems.agents([problems.quadratic(None, [1], [c]) for c in (0, 4)])
        >>> method = methods.gossip(mcjax.sgd(0.5), [[0.75, 0.25], [0.25, 0.75]])
        >>> result = mcjax.simulate(team, method, key=jax.random.key(0), runs=1, steps=1)
        >>> result.final.memory.agents.x.tolist()
        [[[0.5], [1.5]]]
    """
    method = check_method(method)
    if isinstance(graph, str):
        raise InputError(f"graph must be a graph, not a name. Pass io.read_graph({graph!r}).")
    edges = chains.adjacency(graph)
    names = _names_of_nodes(graph)
    order = np.arange(len(edges.indptr) - 1)
    if names and labels.are_numbers(names):
        order = np.array(sorted(order, key=lambda node: labels.rising(names[node])))
        names = [names[node] for node in order]
    edges = _reordered(edges, order)
    _check_connected(edges)
    is_matrix = not hasattr(graph, "adjacency")
    given = theory.square_matrix("The matrix", cast(theory.Matrix, graph)) if is_matrix else None
    if given is None or (given.data == 1).all():
        weights = _metropolis_weights(edges)
    else:
        _check_mixes(given)
        weights = _reordered(chains.adjacency(given, weighted=True), order)
    return Gossip(method, _Mixing(weights), () if labels.are_counts(names) else tuple(names))


def _names_of_nodes(graph: chains.Graph) -> list[str]:
    """A DataFrame that was read without an index has them only above its columns."""
    names = labels.declared(chains.node_labels(graph) or ())
    if labels.are_counts(names):
        return labels.declared(labelled_arrays.axis_names(graph, 1) or names)
    return names


def _reordered(edges: sparse.csr_array, order: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(edges[order][:, order]).sorted_indices()


def _check_connected(edges: sparse.csr_array) -> None:
    components, component_of_node = csgraph.connected_components(edges, connection="weak")
    if components > 1:
        apart = np.flatnonzero(component_of_node != component_of_node[0])[0]
        raise InputError(
            f"The graph is not connected: it has {components:,} components, and the agents 0 and "
            f"{apart} never hear of each other. Add edges, or keep the agents of one component."
        )


def _metropolis_weights(edges: sparse.csr_array) -> sparse.csr_array:
    if theory.has_one_way_moves(edges):
        raise InputError(
            "Metropolis weights need every edge in both directions. Symmetrise the graph, or give "
            "a doubly stochastic matrix."
        )
    degrees = np.diff(edges.indptr)
    larger = np.maximum(np.repeat(degrees, degrees), degrees[edges.indices])
    return sparse.csr_array((1 / (1 + larger), edges.indices, edges.indptr), shape=edges.shape)


def _check_mixes(matrix: sparse.csr_array) -> None:
    for axis, name in ((1, "row"), (0, "column")):
        sums = matrix.sum(axis=axis)
        worst = np.abs(sums - 1).argmax()
        if abs(sums[worst] - 1) > _ROUNDING:
            raise InputError(
                f"The mixing matrix is not doubly stochastic: {name} {worst} sums to "
                f"{sums[worst]:.7g}, so mixing would move the agents' mean. Make every row and "
                "column sum to 1, or pass `matrix > 0` to get Metropolis weights."
            )
    if (period := theory.markov.analyze(matrix).period) > 1:
        raise InputError(
            f"The mixing matrix has period {period}, so it passes the iterates round and never "
            "brings them together. Use (W + I) / 2."
        )
