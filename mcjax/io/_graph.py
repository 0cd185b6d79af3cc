"""Undirected graphs."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import networkx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from mcjax._util import checks
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.labels import declared
from mcjax.io import _links, _lists, _networkx, _square_matrices
from mcjax.io._arrays import only_matrix, read_arrays
from mcjax.io._grid import Grid
from mcjax.io._links import Links, is_label
from mcjax.io._numbers import is_text, parse, read_numbers
from mcjax.io._source import Source

_GML = re.compile(r"(?m)^\s*graph\s*\[")
_KONECT = re.compile(
    r"(?im)^\W*%\W*(?:(?P<bipartite>bip)\b|a?sym\W+(?:\w*weighted|\w*signed|positive|dynamic))"
)
_OTHER_FORMATS = {  # which could pass for delimited text
    "in Pajek's format": r"(?im)^\*vertices\s+\d",
    "in the format graph6 or sparse6": r"^>>(graph|sparse)6<<",
    "in the format GEXF": r"<gexf\b",
    "a drawing of a graph": r"(?m)^([╙╟]──|\+--) |\\begin\{tikzpicture\}",
}
_MOST_NAMED_EDGES = 3_000_000
_FAMILIES = {  # name: the generator, and roughly its edges
    "karate": (networkx.karate_club_graph, lambda: 78),
    "ring": (networkx.cycle_graph, lambda n: n),
    "path": (networkx.path_graph, lambda n: n),
    "star": (lambda n: networkx.star_graph(n - 1), lambda n: n),
    "complete": (networkx.complete_graph, lambda n: n * n // 2),
    "barbell": (lambda n: networkx.barbell_graph(n // 2, n % 2), lambda n: n * n // 4),
    "hypercube": (networkx.hypercube_graph, lambda d: d * 2 ** min(d, 64)),
    "grid": (networkx.grid_2d_graph, lambda rows, columns: 2 * rows * columns),
    "torus": (lambda r, c: networkx.grid_2d_graph(r, c, periodic=True), lambda r, c: 2 * r * c),
}


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph, as `read_graph` returns it and the walks of `mcjax.chains` take it.

    Attributes:
        adjacency: A symmetric SciPy sparse array of edge weights, without self-loops.
        labels: The nodes' names, sorted: whole numbers first, and by value.
        components: The number of connected components.
        notes: All that was done to the file.
    """

    adjacency: Any
    labels: tuple[str, ...]
    components: int
    notes: tuple[str, ...]

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return len(self.labels)

    @property
    def edges(self) -> int:
        """The number of edges."""
        return self.adjacency.nnz // 2


def read_graph(
    path: str | os.PathLike[str],
    *,
    weighted: bool = False,
    largest_component: bool = False,
    allow_disconnected: bool = False,
    header: bool | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> Graph:
    """Read a graph, or make a named one. Directions, self-loops and repeated edges are dropped.

    Args:
        path: An edge list or an adjacency matrix, in any format of `read_matrix`; GML; GraphML; or
            an adjacency list of NetworkX. Or a name: karate; ring:N, path:N, star:N, complete:N
            or barbell:N, with N nodes; hypercube:D; grid:RxC or torus:RxC.
        weighted: Keep the edge weights, which are otherwise ignored.
        largest_component: Keep only that. Otherwise a disconnected graph is refused.
        allow_disconnected: Return a disconnected graph whole.
        header: Whether there is one, where the file leaves it open.
        separator: The character between cells, or "tab", or "space".
        decimal: The decimal mark of the weights.
        sheet: The worksheet, if several hold data.

    Returns:
        The graph, with its nodes in the order of their labels.

    Examples:
        >>> ring = read_graph("ring:5")
        >>> ring.nodes, ring.edges
        (5, 5)
    """
    name = os.fspath(path)
    if not os.path.exists(name) and is_graph_name(name):
        graph = _named(name)
        links = _from_networkx(graph, [w for *_, w in graph.edges(data="weight")])
        notes = []
    else:
        source = Source(Path(path), header, separator, decimal, sheet)
        links = _read(source, weighted)
        notes = source.notes
    adjacency, labels = _undirected(name, _links.in_order(links, notes), weighted, notes)
    components, membership = csgraph.connected_components(adjacency, directed=False)
    kept = np.flatnonzero(membership == np.bincount(membership).argmax())
    largest = f"{len(kept):,} of {len(labels):,} nodes"
    if components > 1 and largest_component:
        notes.append(f"Kept the largest of {components:,} components: {largest}.")
        adjacency = adjacency[kept][:, kept]
        labels = [labels[i] for i in kept]
        components = 1
    if components > 1 and not allow_disconnected:
        raise InputError(
            f"{name} is not connected: it has {components:,} components, the largest with "
            f"{largest}. Keep that one with --largest-component."
        )
    using = f"Using {len(labels):,} nodes, in the order of their labels,"
    notes.append(f"{using} and {adjacency.nnz // 2:,} edges.")
    return Graph(adjacency, (*labels,), components, (*notes,))


def is_graph_name(name: str) -> bool:
    return name in _FAMILIES or bool(re.fullmatch(r"[a-z]{2,}:[^/\\]*", name))


def _named(name: str) -> Any:
    family, _, size = name.partition(":")
    make, edges = _FAMILIES[checks.one_of("A graph family", family, _FAMILIES)]
    what = f"The size in {name!r}"
    sizes = [checks.count(what, parse(n, ".") or n, least=2) for n in size.split("x") if size]
    if len(sizes) != edges.__code__.co_argcount or (family == "barbell" and sizes[0] < 4):
        raise InputError(f"{name!r} is no named graph. Write karate, ring:32 or grid:4x8.")
    if edges(*sizes) > _MOST_NAMED_EDGES:
        raise TooLargeError(f"{name} is past the limit for names, {_MOST_NAMED_EDGES:,} edges.")
    return networkx.convert_node_labels_to_integers(make(*sizes), ordering="sorted")


def _read(source: Source, weighted: bool) -> Links:
    """The file's edges. A weight is NaN if the file has none, and may be 0 if not asked for."""
    if arrays := read_arrays(source):
        array, labels = only_matrix(source, arrays)
        if array.shape[0] == array.shape[1]:
            return Links(array.astype(float), labels)
        if sparse.issparse(array) or array.shape[1] not in (2, 3):
            raise source.error(f"it must be square, or a list of edges; got shape {array.shape}.")
        return _links.from_pairs(array[:, :2], np.c_[array, np.full(len(array), np.nan)][:, 2])
    if (is_graphml := "<graphml" in source.text[:10_000]) or _GML.search(source.text):
        return _with_weights(source, _graphml(source) if is_graphml else _gml(source), weighted)
    if _networkx.is_adjacency_list(source):
        return _from_adjacency_list(source, weighted)
    for name, pattern in _OTHER_FORMATS.items():
        if re.search(pattern, source.text[:10_000]):
            raise source.error(f"it is {name}. Save it as GraphML, GML or an edge list.")
    source.text = re.sub(r'(?m)(?<=[\w)}])[ \t]+#[ \t][^"\n}]*$', "", source.text)  # a remark
    return _from_grid(_networkx.read_cells(source, default_weight="1"), weighted)


def _with_weights(source: Source, graph: Any, weighted: bool) -> Links:
    """The links of a NetworkX graph whose weights may still be text."""
    defaults = graph.graph.get("edge_default", {})
    edges = pd.DataFrame([defaults | data for *_, data in graph.edges(data=True)])
    keys = [key for word in ("weight", "value") for key in edges if key.lower() == word]
    cells = edges.reindex(columns=keys[:1] or [""]).astype(object).fillna("").map(str)
    unread = np.where(cells.isin(["", "1", "1.0"]), np.nan, 0)
    weights = read_numbers(source, cells, "an edge") if weighted else unread
    return _from_networkx(graph, weights.ravel())


def _from_networkx(graph: Any, weights: Any) -> Links:
    place = {node: i for i, node in enumerate(graph)}
    ends = np.array([[place[u], place[v]] for u, v in graph.edges()], int).reshape(-1, 2)
    entries = sparse.coo_array((np.array(weights, float), tuple(ends.T)), (len(place),) * 2)
    return Links(entries, declared(graph))


def _graphml(source: Source) -> Any:
    text = re.sub(r"(?s)<\?xml.*?\?>|<!--.*?-->", "", source.text)
    if "<!ENTITY" in text:
        raise source.error("it defines XML entities, which are not expanded. Remove them.")
    if len(re.findall(r"<graph[\s>]", text)) > 1:
        raise source.error("it holds several graphs, or nested ones. Save one flat graph.")
    # Numbers stay text, to be read as in any other file; and NetworkX skips a default for="all".
    text = re.sub(r"""attr\.type=["'](int|long|float|double)["']""", 'attr.type="string"', text)
    with source.parsing("GraphML"):
        return networkx.parse_graphml(re.sub(r"""\bfor=["']all["']""", 'for="edge"', text))


def _gml(source: Source) -> Any:
    text = _GML.sub("graph [ multigraph 1 ", source.text, count=1)  # repeats are merged later
    text = re.sub(r"(?<=\s)NP\.FLOAT\d+\((\S+)\)", r"\1", text)  # as NetworkX writes NumPy's floats
    # NetworkX reads 1e-3 as 1 and a key e of -3, so numbers other than whole ones stay text.
    tokens = r'"[^"]*"|#.*|(?<=\s)(?![+-]?\d+[\s\]])([-+.\d][^\s\]]*)'
    text = re.sub(tokens, lambda token: f'"{token[1]}"' if token[1] else token[0], text)
    with source.parsing("GML"):
        graph = networkx.parse_gml(text, label="id")
    labels = dict(graph.nodes(data="label"))
    distinct = {str(label) for label in labels.values() if label is not None}
    return networkx.relabel_nodes(graph, labels) if len(distinct) == len(labels) else graph


def _from_adjacency_list(source: Source, weighted: bool) -> Links:
    nodes, edges = _networkx.read_adjacency_list(source)
    graph = networkx.MultiDiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((u, v, {} if w is None else {"weight": w}) for u, v, w in edges)
    return _with_weights(source, graph, weighted)


def _from_grid(grid: Grid, weighted: bool) -> Links:
    source = grid.source
    if konect := _KONECT.search("\n".join(grid.comments.values())):
        grid.top = ["from", "to", "weight", "time"][: len(grid.top)]
        grid.line = 0
        grid.has_header = True
        if konect["bipartite"]:  # each side counts from 1
            with source.parsing("a bipartite graph of KONECT"):
                left = grid.body[0].astype(int).max()
                grid.body[1] = (grid.body[1].astype(int) + left).astype(str)
            source.notes.append(f"It is bipartite; added {left:,} to the second column's numbers.")
    elif not grid.is_known_list and _is_adjacency(grid):
        source.notes.append("Read it as an adjacency matrix.")
        return _square_matrices.read_square(grid, is_graph=True)
    return _lists.read_list(grid, "weight" if weighted else None)


def _is_adjacency(grid: Grid) -> bool:
    """Whether it is a square, perhaps with labels, that does not look like an edge list."""
    rows, width = grid.body.shape
    corner = grid.body.tail(3).to_numpy()[:, -3:]
    if abs(rows - width) > 1 or width < 3:
        return False
    is_symmetric = rows > 2 and (corner == corner.T).all()
    may_be_ends = all(is_label(cell) or cell == "" for cell in corner[:, :2].flat)
    if rows == width == 3 and is_symmetric and _may_be_three_edges(grid):
        remedy = "Head it from,to,weight if it lists edges, or else with the three nodes' labels."
        raise grid.source.error(f"it may be three edges or an adjacency matrix. {remedy}")
    is_evident = is_symmetric or (rows > 2 and ({*corner.flat} <= {"0", "1"} or not may_be_ends))
    is_square = (width > 3 or is_evident) and not any(map(is_text, corner[1:].flat))
    return _square_matrices.label_column(grid) is not None or (
        is_square and not _lists.is_list(grid)
    )


def _may_be_three_edges(grid: Grid) -> bool:
    """Whether the rows, without a header, hold three different pairs and no loop."""
    pairs = {frozenset(ends) for ends in grid.body.iloc[:, :2].to_numpy()}
    are_edges = len(pairs) == 3 and all(len(p) == 2 and all(map(is_label, p)) for p in pairs)
    return are_edges and not grid.has_header and "0" not in grid.body[2].tolist()


def _undirected(name: str, links: Links, weighted: bool, notes: list[str]) -> Links:
    entries, labels = links
    if not labels:
        raise InputError(f"{name} has no nodes.")
    if weighted and np.isnan(entries.data).all():
        raise InputError(f"{name} has no edge weights. Leave out --weighted.")
    if not weighted and (np.nan_to_num(entries.data, nan=1) != 1).any():
        notes.append("Ignored the edge weights; --weighted uses them.")
    low, high = np.sort(entries.coords, axis=0)
    edges = pd.DataFrame({"low": low, "high": high, "weight": entries.data if weighted else 1.0})
    distinct = edges.loc[low < high].drop_duplicates()
    for faulty, fault in (
        (edges.loc[edges.weight.isna()], "lacks its weight"),
        (edges.loc[~edges.weight.between(0, np.inf, "neither")], "needs a positive, finite weight"),
        (distinct.loc[distinct.duplicated(["low", "high"])], "has two weights"),
    ):
        if len(faulty):
            pair = labels[faulty.iat[0, 0]], labels[faulty.iat[0, 1]]
            raise InputError(f"{name}: the edge {pair} {fault}. Fix it, or leave out --weighted.")
    if loops := set(low[low == high]):
        notes.append(f"Dropped {len(loops):,} self-loops.")
    if repeats := (low < high).sum() - len(distinct):
        notes.append(f"Merged {repeats:,} repeated or reversed edges; the graph is undirected.")
    upper = sparse.csr_array((distinct.weight, (distinct.low, distinct.high)), entries.shape)
    return Links((upper + upper.T).tocsr(), labels)
