"""What NetworkX writes is read as the graph that it wrote, or is refused."""

import functools
from contextlib import suppress

import networkx
import numpy as np
import pytest

import mcjax
from mcjax.io import read_graph, read_matrix

EDGES = [(0, 1, 0.5), (1, 2, np.float64(1.5)), (2, 0, 2), (2, 3, 1), (3, 4, 4)]
NODES = {
    "numbers": [3, 1, 4, 15, 9],
    "tuples": [(0, 0), (0, 1), (1, 0), (1, 1), (2, 100)],
    "nested": [((i, "a b"), (np.int64(i),)) for i in range(5)],
    "sets": [frozenset({i, 9}) for i in range(5)],
    "mixed": [0, "bb", (1, 2), 3, (0, "x")],
}
SPACED = {
    "all": ["New York", "San Diego", "El Paso", "San Jose", "Las Vegas"],
    "some": ["New York", "Reno", "Waco", "Austin", "Salt Lake City"],
    "first": ["Reno", "Waco", "Austin", "Boston", "El Paso"][::-1],
    "numbered": [f"node {i}" for i in range(5)],
    "commas": ["Ito, K", "Doob, J", "Levy, P", "Kac, M", "Feller, W"],
}
WRITERS = {  # and whether each keeps the weights
    "dictionaries": (networkx.write_edgelist, True),
    "bare": (functools.partial(networkx.write_edgelist, data=False), False),
    "weighted": (networkx.write_weighted_edgelist, True),
    "adjlist": (networkx.write_adjlist, False),
    "multiline": (networkx.write_multiline_adjlist, True),
}


def graph_on(nodes):
    graph = networkx.Graph()
    for u, v, weight in EDGES:
        graph.add_edge(nodes[u], nodes[v], about={"weight": 7}, weight=weight, name="a, b")
    return graph


def assert_is_read_back(nodes, writer, delimiter, path):
    save, weighted = WRITERS[writer]
    graph = graph_on(nodes)
    save(graph, path, delimiter=delimiter)
    read = read_graph(path, weighted=weighted)
    assert sorted(read.labels) == sorted(map(str, nodes))
    expected = networkx.to_numpy_array(
        networkx.relabel_nodes(graph, str), read.labels, weight="weight" if weighted else None
    )
    np.testing.assert_array_equal(read.adjacency.toarray(), expected)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", NODES)
def test_nodes_of_any_type_with_any_delimiter(kind, writer, tmp_path):
    for delimiter in (" ", ",", "\t", ";", "|", ", "):
        assert_is_read_back(NODES[kind], writer, delimiter, tmp_path / "graph")


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", SPACED)
def test_names_with_spaces_are_whole_or_refused(kind, writer, tmp_path):
    assert_is_read_back(SPACED[kind], writer, "\t", tmp_path / "graph")
    for delimiter in (" ", ",", " -> "):
        with suppress(mcjax.InputError):
            assert_is_read_back(SPACED[kind], writer, delimiter, tmp_path / "graph")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("New York Reno {}\nNew York Waco {}\n", "line 1 has .* two nodes"),
        ("New York Reno\nNew York Waco\n", "parts of names"),
        ("hub New York\nhub El Paso\n", "parts of names"),
        ("New York a\na b\nb c\nc a\n", "line 1 names a node"),
        ("a b\nb c 1\nc d 2\n", "header or data"),
        ("#\n# GMT today\n# \nNew York Reno\nReno\n", "adjacency list"),
    ],
)
def test_a_name_that_was_cut_is_refused(text, message, write):
    with pytest.raises(mcjax.InputError, match=message):
        read_graph(write(text))


def test_the_advice_on_cut_names_works(write):
    for text in ('"New York" Reno {}\n"New York" Waco {}\n', '"New York" Reno\n"New York" Waco\n'):
        assert read_graph(write(text)).labels == ("New York", "Reno", "Waco")
    coloured = write("hub a red\nhub b blue\n")
    assert read_graph(coloured, separator="space").labels == ("a", "b", "hub")


@pytest.mark.parametrize("delimiter", [" -> ", " : "])
@pytest.mark.parametrize("writer", ["dictionaries", "bare", "multiline"])
def test_a_delimiter_of_several_characters_is_no_node(writer, delimiter, tmp_path):
    assert_is_read_back(NODES["numbers"], writer, delimiter, tmp_path / "graph")


def test_a_title_of_two_words_is_no_edge(write):
    assert read_graph(write("My graph\n0 1\n1 2 {}\n2 3 {}\n")).labels == ("0", "1", "2", "3")


def test_dictionaries_without_a_weight_give_none(write):
    with pytest.raises(mcjax.InputError, match="no edge weights"):
        read_graph(write("1 2 {'capacity': 3}\n2 3 {'capacity': 5}\n"), weighted=True)
    with pytest.raises(mcjax.InputError, match="line 2 lacks its probability"):
        read_matrix(write("1 2 {'weight': 1}\n2 1 {'p': 0.3}\n2 2 {'p': 0.7}\n"))


def test_gml_with_numpy_weights(tmp_path):
    networkx.write_gml(graph_on(NODES["numbers"]), tmp_path / "graph")
    assert read_graph(tmp_path / "graph", weighted=True).adjacency.sum() == 2 * 9


@pytest.mark.parametrize("form", ["pajek", "gexf", "graph6", "sparse6", "network_text", "latex"])
def test_the_other_formats_are_refused_as_such(form, tmp_path):
    getattr(networkx, f"write_{form}")(networkx.path_graph(4), tmp_path / "graph")
    with pytest.raises(mcjax.InputError, match="Save it as GraphML"):
        read_graph(tmp_path / "graph")


@pytest.mark.parametrize("save", [networkx.write_edgelist, networkx.write_weighted_edgelist])
def test_a_chain_on_tuples(save, tmp_path):
    matrix = [[0.9, 0.1], [0.4, 0.6]]
    states = [(0, 0), (0, 1)]
    save(
        networkx.from_numpy_array(np.array(matrix), create_using=networkx.DiGraph, nodelist=states),
        tmp_path / "chain",
    )
    read = read_matrix(tmp_path / "chain")
    assert (read.labels, read.matrix.toarray().tolist()) == (("(0, 0)", "(0, 1)"), matrix)
