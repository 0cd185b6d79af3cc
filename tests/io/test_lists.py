"""Which columns of a list are its ends, and which its value."""

import numpy as np
import pytest

import mcjax
from mcjax.io import read_graph, read_matrix

MOVES = [("a", "a", 0.9), ("a", "b", 0.1), ("b", "a", 0.5), ("b", "b", 0.5)]
TRANSITIONS = [[0.9, 0.1], [0.5, 0.5]]


def lines(form):
    return "".join(form.format(*move) + "\n" for move in MOVES)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("from_candidate", "to_candidate"),
        ("this_year", "next_year"),
        ("state_lag", "state"),
        ("last_state", "state"),
        ("prior_state", "state"),
        ("first", "last"),
        ("initial", "final"),
        ("pre", "post"),
        ("von", "nach"),
        ("X_t-1", "X_t"),
        ("i", "j"),
        ("state1", "state2"),
        ("rating_2020", "rating_2021"),
    ],
)
def test_a_move_goes_from_the_earlier_heading_to_the_later(start, end, write):
    for text in (
        f"{start},{end},p\n" + lines("{0},{1},{2}"),
        f"{end},{start},p\n" + lines("{1},{0},{2}"),
        f"p,{end},{start}\n" + lines("{2},{1},{0}"),
    ):
        np.testing.assert_allclose(read_matrix(write(text)).matrix.toarray(), TRANSITIONS)


def test_a_direction_that_the_headings_leave_open_is_noted(write):
    for text in ("x,y,p\n" + lines("{0},{1},{2}"), "p,x,y\n" + lines("{2},{0},{1}")):
        read = read_matrix(write(text))
        np.testing.assert_allclose(read.matrix.toarray(), TRANSITIONS)
        assert "Took 'x' as from, and 'y' as to." in read.notes


@pytest.mark.parametrize(
    "text",
    [
        "year,exporter,importer\n2020,1,2\n2020,2,3\n",
        "id,person1,person2\n1,1,2\n2,2,3\n3,3,2\n4,2,1\n",
        "user,friend,first_seen,last_seen\n1,2,10,20\n2,3,30,40\n",
        "1 -> 2\n2 -> 3\n",
        "# Weighted undirected graph\n1 2 5\n2 3 7\n",
    ],
)
def test_the_ends_of_a_path(text, write):
    graph = read_graph(write(text))
    assert graph.labels == ("1", "2", "3")
    assert graph.adjacency.toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a pp b\nb pp c\nc pp d\n", "Head the two that you mean from and to"),
        ("kind,one,other\n1,a,b\n2,b,c\n", r"\('kind', 'one'\) or \('one', 'other'\)"),
        ("# weight of edges\n1 2 5\n2 3 7\n", "header or a comment"),
    ],
)
def test_ambiguous_ends_are_refused(text, message, write):
    with pytest.raises(mcjax.InputError, match=message):
        read_graph(write(text))


@pytest.mark.parametrize("headings", ["r,p", "r,pvalue", "r,p_value", "amount,account"])
def test_a_weight_is_not_guessed_from_part_of_a_heading(headings, write):
    with pytest.raises(mcjax.InputError, match="Call one weight"):
        read_graph(write(f"from,to,{headings}\na,b,5,1\nb,c,7,2\n"), weighted=True)


@pytest.mark.parametrize("headings", ["edge_weight,p", "Weights,count", "trade,year", "count,sd"])
def test_the_weight_among_other_numbers(headings, write):
    graph = read_graph(write(f"from,to,{headings}\na,b,5,1\nb,c,7,2\n"), weighted=True)
    assert sorted(graph.adjacency.data) == [5, 5, 7, 7]
    assert f"Took {headings.split(',')[0]!r} as the weight." in graph.notes


def test_columns_that_r_has_numbered_may_be_a_square_or_a_list(write):
    square = read_graph(write("V1,V2,V3,V4\n0,1,1,1\n1,0,1,0\n1,1,0,0\n1,0,0,0\n"))
    assert (square.labels, square.edges) == (("V1", "V2", "V3", "V4"), 4)
    listed = read_graph(write("V1,V2,V3\n1,2,5\n2,3,1\n3,4,1\n4,5,2\n"))
    assert (listed.nodes, listed.edges) == (5, 4)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (
            "state,action,next_state,probability\na,stay,a,1\na,go,b,1\nb,stay,b,1\nb,go,a,1",
            "action",
        ),
        ("state,action,next_state,n\na,stay,a,5\na,go,b,3\nb,stay,b,2\nb,go,a,7", "action"),
        ("state,action,next_state\n0,1,0\n0,2,1\n1,1,1\n1,2,0", "action"),
        ("state,action,next_state,reward\n0,0,0,1\n0,1,1,2\n1,0,1,3\n1,1,0,4", "reward"),
        ("state,action,probability\n0,0,0.5\n0,1,0.5\n1,0,0.2\n1,1,0.8", "action"),
        ("state,action,x,y\nx,l,0.5,0.5\nx,r,1,0\ny,l,0,1\ny,r,0.2,0.8", "action"),
        ("s,a,s2,p\n0,0,0,1\n0,1,1,1\n1,0,1,1\n1,1,0,1", "a"),
        ("from,to,year,p\na,a,2020,1\na,b,2021,1\nb,b,2020,1\nb,a,2021,1", "year"),
        ("sex,from,to,p\nf,a,a,50\nf,a,b,50\nm,a,a,100\nf,b,a,100\nm,b,a,100", "sex"),
        ("x,y,from,to,p\n0,0,a,a,1\n0,1,a,b,1\n1,0,a,c,1\n0,0,b,a,1\n0,0,c,a,1", "x' and 'y"),
    ],
)
def test_a_table_of_several_chains_is_not_read_as_one(text, column, write):
    for counts in (False, True):
        with pytest.raises(mcjax.InputError, match=f"'{column}'.*one chain"):
            read_matrix(write(text), counts=counts)


@pytest.mark.parametrize(
    "text",
    [
        "state,action,next_state,p\na,go,a,.9\na,go,b,.1\nb,wait,a,.5\nb,wait,b,.5",
        "state,action,next_state,p\na,wait,a,.9\na,go,b,.1\nb,go,a,.5\nb,wait,b,.5",
        "from,to,n,remark\na,a,18,sure\na,b,2,rare\nb,a,3,rare\nb,b,3,sure",
        "state,next_state,probability,reward\na,a,.9,1\na,b,.1,0\nb,a,.5,0\nb,b,.5,1",
    ],
)
def test_a_further_column_that_leaves_one_chain_is_skipped_with_a_note(text, write):
    read = read_matrix(write(text))
    np.testing.assert_allclose(read.matrix.toarray(), TRANSITIONS)
    assert any(note.startswith("Skipped the columns") for note in read.notes)


def test_a_chain_whose_states_are_actions(write):
    read = read_matrix(write("action,next_action,p\n" + lines("{0},{1},{2}")))
    np.testing.assert_allclose(read.matrix.toarray(), TRANSITIONS)
