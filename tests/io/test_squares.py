"""Squares of numbers, and the small files that look like them."""

import numpy as np
import pytest

import mcjax
from mcjax.io import read_graph, read_matrix


def test_an_extra_row_is_a_state_only_on_request(write):
    path = write(",a,b\na,0.9,0.1\nb,0.5,0.5\npi,0.83,0.17\n")
    with pytest.raises(mcjax.InputError, match=r"\['pi'\] have no column.*--absorbing"):
        read_matrix(path)
    assert read_matrix(path, absorbing=True).labels == ("a", "b", "pi")


def test_a_column_of_remarks_is_no_state(write):
    read = read_matrix(write(",a,b,remark\na,0.9,0.1,checked\nb,0.5,0.5,guessed\n"))
    assert read.matrix.toarray().tolist() == [[0.9, 0.1], [0.5, 0.5]]
    assert "Skipped the column 'remark'." in read.notes


def test_margins_without_labels_are_refused(write):
    with pytest.raises(mcjax.InputError, match="sums of the others"):
        read_matrix(write("2 2 2 6\n1 1 2 4\n3 1 1 5\n6 4 5 15\n"))


def test_a_state_may_be_called_none(write):
    rows = ["0.5,0.5,0", "0.25,0.5,0.25", "0,0,1"]
    labelled = [f"{label},{row}" for label, row in zip(["None", "Mild", "Severe"], rows)]
    for lines in (["None,Mild,Severe", *rows], [",None,Mild,Severe", *labelled], labelled):
        read = read_matrix(write("\n".join(lines)))
        assert read.labels == ("None", "Mild", "Severe")
        assert read.matrix.toarray()[1].tolist() == [0.25, 0.5, 0.25]


def test_a_first_row_may_be_nearly_empty(write):
    read = read_matrix(write("1,,\n0.5,0.5,\n,0.5,0.5\n"))
    assert read.matrix.toarray().tolist() == [[1, 0, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]]


def test_four_transitions_need_no_header(write):
    read = read_matrix(write("0 0 0.9\n0 1 0.1\n1 0 0.5\n1 1 0.5\n"))
    np.testing.assert_allclose(read.matrix.toarray(), [[0.9, 0.1], [0.5, 0.5]])


def test_four_rows_of_whole_numbers_may_begin_with_labels(write):
    path = write("0 1 5\n1 0 2\n1 2 2\n2 0 1\n")
    with pytest.raises(mcjax.InputError, match="--header or --no-header"):
        read_matrix(path)
    assert read_matrix(path, header=True).labels == ("0", "1", "5")
    assert read_matrix(path, header=False).matrix.toarray()[1].tolist() == [0.5, 0, 0.5]


def test_three_transitions_may_be_a_square_of_counts(write):
    path = write("1 1 3\n1 2 1\n2 1 5\n")
    with pytest.raises(mcjax.InputError, match="from,to,p.*--counts"):
        read_matrix(path)
    assert read_matrix(path, counts=True).matrix.shape == (3, 3)


def test_three_edges_may_be_a_symmetric_square(write):
    with pytest.raises(mcjax.InputError, match="three edges or an adjacency matrix"):
        read_graph(write("1 2 3\n2 3 1\n3 1 2\n"))
    graph = read_graph(write("0 1 2\n1 0 3\n2 3 0\n"), weighted=True)
    assert graph.adjacency.toarray().tolist() == [[0, 1, 2], [1, 0, 3], [2, 3, 0]]


def test_probabilities_are_no_nodes(write):
    assert read_graph(write("0 .5 .5\n.5 0 .5\n.25 .75 0\n")).labels == ("0", "1", "2")


@pytest.mark.parametrize("labels", ["abcd", "0123"])
def test_an_adjacency_matrix_may_be_a_triangle(labels, write):
    text = ",{1},{2},{3}\n{0},1,1,1\n{1},,1,0\n{2},,,0\n".format(*labels)
    paw = [[0, 1, 1, 1], [1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]]
    assert read_graph(write(text)).adjacency.toarray().tolist() == paw
