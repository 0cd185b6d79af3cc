"""Files that are easy to take for something else."""

import numpy as np
import pandas as pd
import pytest

import mcjax
from mcjax.io import read_graph, read_matrix, read_table

COUNTS = pd.DataFrame([[2, 2, 2], [1, 1, 2], [3, 1, 1]], [*"abc"], [*"abc"])
TRANSITIONS = COUNTS.div(COUNTS.sum(axis=1), axis=0)
MOVES = COUNTS.stack().rename_axis(["x", "y"]).reset_index(name="n")
STEPS = MOVES.loc[MOVES.index.repeat(MOVES.n)].reset_index()


def assert_transitions(read, expected=TRANSITIONS):
    found = pd.DataFrame(read.matrix.toarray(), read.labels, read.labels)
    assert sorted(read.labels) == list(expected)
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected)


def weights(path):
    graph = read_graph(path, weighted=True)
    return graph.adjacency[0, 1], graph.adjacency[1, 2]


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("today", "tomorrow"),
        ("day", "next_day"),
        ("from", "to"),
        ("FromState", "ToState"),
        ("rating_from", "rating_to"),
        ("state", "next state"),
        ("origin", "dest"),
        ("previous", "state"),
        ("yesterday", "today"),
        ("X_t", "X_t+1"),
    ],
)
@pytest.mark.parametrize("order", ["xyn", "yxn", "nxy", "ynx"])
def test_triplets_are_read_by_their_headings(start, end, order, write):
    moves = MOVES[[*order]].rename(columns={"x": start, "y": end})
    assert_transitions(read_matrix(write(moves.to_csv(index=False))))
    assert_transitions(read_matrix(write(moves.assign(remark="seen", year=2020).to_csv())))


@pytest.mark.parametrize("header", ["topic,other,p", "departure,arrival,p", "town,dorf,p"])
def test_a_heading_is_no_direction_for_its_first_letters(header, write):
    assert_transitions(read_matrix(write(MOVES.to_csv(index=False, header=header.split(",")))))


@pytest.mark.parametrize("states", ["new old dead", "state1 state2 state3", "V1 V2 V3", "NÉVÉ i x"])
def test_states_may_sound_like_the_ends_of_a_move(states, write):
    expected = TRANSITIONS.set_axis(states.split()).set_axis(states.split(), axis=1)
    for text in (expected.to_csv(), expected.to_csv(index=False)):
        read = read_matrix(write(text))
        assert read.labels == tuple(expected)
        np.testing.assert_allclose(read.matrix.toarray(), expected)


def test_other_columns_may_sound_like_the_ends_of_an_edge(write):
    for header in ("hero,villain,start_year,end_year", "user,friend,state,x"):
        assert read_graph(write(f"{header}\na,b,1,2\nb,c,3,4\n")).labels == ("a", "b", "c")


def test_a_title_is_no_header_that_lacks_its_corner(write):
    for title in ("Monthly report\n\n", "# Source: ours\n"):
        assert weights(write(f"{title}1 2 0.5\n2 3 2\n3 4 1\n")) == (0.5, 2)
    assert read_matrix(write('"1" "2"\n"1" 0.5 0.5\n"2" 1 0\n')).labels == ("1", "2")


def test_states_may_be_called_start_and_end(write):
    for text in (
        "start,mid,end\n0,1,0\n0,0,1\n1,0,0\n",
        ",start,mid,end\nstart,0,1,0\nmid,0,0,1\nend,1,0,0\n",
    ):
        assert read_matrix(write(text)).labels == ("start", "mid", "end")


@pytest.mark.parametrize("name", ["All", "Total"])
@pytest.mark.parametrize("normalize", [False, "index", "all"])
def test_the_margins_of_a_crosstab_are_no_state(name, normalize, write):
    table = pd.crosstab(STEPS.x, STEPS.y, margins=True, margins_name=name, normalize=normalize)
    read = read_matrix(write(table.to_csv()), counts=normalize == "all")
    assert_transitions(read)
    stationary = mcjax.chains.finite(read.matrix).analysis.stationary
    np.testing.assert_allclose(stationary, np.array([6, 4, 5]) / 15)


def test_margins_in_other_shapes(write):
    table = pd.crosstab(STEPS.x, STEPS.y, margins=True)
    assert_transitions(read_matrix(write(table.stack().rename("n").to_csv())))
    assert read_graph(write(table.to_csv())).labels == ("a", "b", "c")
    assert len(read_table(write(table.to_csv()), "c").targets) == 3
    by_columns = pd.crosstab(STEPS.y, STEPS.x, margins=True, normalize="columns")
    assert_transitions(read_matrix(write(by_columns.to_csv())))
    with pytest.raises(mcjax.InputError, match="sums of the others"):
        read_matrix(write(table.to_csv().replace("All", "Totaal")))


@pytest.mark.parametrize("name", ["All", "Average"])
def test_a_state_that_sums_nothing_up_stays(name, write):
    assert read_matrix(write(COUNTS.to_csv().replace("c", name))).labels == ("a", "b", name)


@pytest.mark.parametrize(
    "text",
    [
        "from,exit,a,b\na,1,0,1\nb,3,1,0\nentry,0,1,1\n",
        "from,a,b,exit\na,0,1,1\nb,1,0,3\nentry,1,1,0\n",
    ],
)
def test_the_states_are_those_of_both_axes(text, write):
    states = ["a", "b", "entry", "exit"]
    expected = [[0, 0.5, 0, 0.5], [0.25, 0, 0, 0.75], [0.5, 0.5, 0, 0], [0, 0, 0, 1]]
    assert_transitions(
        read_matrix(write(text), absorbing=True), pd.DataFrame(expected, states, states)
    )
    with pytest.raises(mcjax.InputError, match="--absorbing"):
        read_matrix(write(text))


def test_the_case_of_a_matrix_header_does_not_matter(write):
    read = read_matrix(write(COUNTS.rename(columns=str.upper).iloc[::-1].to_csv()))
    np.testing.assert_allclose(read.matrix.toarray(), TRANSITIONS)


@pytest.mark.parametrize("corner", ["from", ""])
@pytest.mark.parametrize("labels", [[*"abc"], [*"123"]])
def test_a_matrix_may_have_its_labels_last(labels, corner, write):
    expected = TRANSITIONS.set_axis(labels).set_axis(labels, axis=1)
    path = write(expected.assign(**{corner: labels}).iloc[::-1].to_csv(index=False))
    assert_transitions(read_matrix(path), expected)
    assert read_graph(path).labels == (*labels,)


@pytest.mark.parametrize(
    "dates",
    [
        "01/2020 02/2020",
        "10/2020 11/2020",
        "1/2020 2/2020",
        "2019/20 2020/21",
        "01.2020 12.2020",
        "01/02 03/04",
        "01/1880 02/1880",
        "1/1880 2/1880",
        "1880/01 1880/02",
        "13/2020 52/2020",
        "01/2020 2/202",
    ],
)
def test_dates_are_no_numbers(dates, write):
    first, second = dates.split()
    path = write(f"month,x,y\n{first},1.5,2\n{second},3,4\n")
    assert read_table(path, "y").feature_names == ("x",)
    with pytest.raises(mcjax.InputError, match=first):
        read_table(path, "y", features=["month"])
    with pytest.raises(mcjax.InputError, match=first):
        weights(write(f"from,to,weight\na,b,{first}\nb,c,{second}\n"))


def test_fractions_that_may_be_dates_must_be_named(write):
    assert read_table(write("x,y\n1/2,1\n3/4,2\n"), "y").features.tolist() == [[0.5], [0.75]]
    path = write("x,y\n10/20,1\n11/20,2\n")
    with pytest.raises(mcjax.InputError, match="--features"):
        read_table(path, "y")
    assert read_table(path, "y", features=["x"]).features.tolist() == [[0.5], [0.55]]


def test_quoted_cells_are_data(write):
    poem = "\n".join(["one", "# two", "", "3,4,5", "five", "% six", "seven"])
    text = f'"% fat",id,y\n1,"{poem}",2\n# a "remark\n3,b,\n5,c,6\n'
    table = read_table(write(text), "y")
    assert (table.feature_names, table.features.tolist()) == (("% fat",), [[1], [5]])
    assert "Dropped line 10 with a missing cell in ['y']." in table.notes
    assert len(read_table(write('id,x,y\n"#1",1,2\n"#2",3,4\n'), "y").targets) == 2
    assert read_table(write("% fat,y\n1,2\n3,4\n"), "y").feature_names == ("% fat",)
    assert read_graph(write('from,to\n"#1","#2"\n"#2","% 3"\n')).labels == ("#1", "#2", "% 3")
    assert read_matrix(write(',"#1","#2"\n"#1",1,3\n"#2",2,2\n')).labels == ("#1", "#2")


def test_konect_counts_each_side_from_one(write):
    graph = read_graph(write("% bip unweighted\n% 5 3 3\n1 1\n1 2\n2 2\n2 3\n3 3\n"))
    assert (graph.nodes, graph.edges) == (6, 5)
    assert weights(write("% sym positive\n1 2 5 1999\n2 3 7 2001\n3 4 1 2002\n")) == (5, 7)


def test_a_banner_with_one_percent_sign(write):
    entries = "3 3 5\n1 1 1\n1 2 3\n2 3 1\n3 1 2\n3 3 2\n"
    read = read_matrix(write(f"%MatrixMarket matrix coordinate integer general\n{entries}"))
    assert read.matrix.toarray().tolist() == [[0.25, 0.75, 0], [0, 0, 1], [0.5, 0, 0.5]]
    graph = read_graph(write("%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 2"))
    assert (graph.nodes, graph.edges) == (3, 2)


def graphml(body, default="", kind="double"):
    key = f'<key id="w" for="edge" attr.name="weight" attr.type="{kind}">{default}</key>'
    return f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{key}{body}</graphml>'


def graph_of(weight, inner=""):
    nodes = f'<node id="1">{inner}</node><node id="2"/><node id="3"/>'
    edges = f'<edge source="1" target="2"><data key="w">{weight}</data></edge><edge source="2" target="3"/>'
    return f'<graph edgedefault="undirected">{nodes}{edges}</graph>'


def gml(weight, key="weight", labels="123"):
    nodes = "".join(f'node [ id {i} label "{label}" ]\n' for i, label in enumerate(labels))
    return f"graph [\n{nodes}edge [ source 0 target 1 {key} {weight} ]\nedge [ source 1 target 2 {key} 2 ]\n]"


def test_graphml(write):
    assert weights(write(graphml(graph_of(5), "<default>2.5</default>"))) == (5, 2.5)
    for body in (graph_of(5) * 2, graph_of(5, inner=graph_of(1))):
        with pytest.raises(mcjax.InputError, match="several graphs, or nested"):
            read_graph(write(graphml(body)))
    with pytest.raises(mcjax.InputError, match=r"\('2', '3'\) lacks its weight"):
        weights(write(graphml(graph_of(5))))


def test_gml(write):
    assert weights(write(gml(5, key="value"))) == (5, 2)
    assert read_graph(write(gml(5, labels=["1", "01", "2"]))).labels == ("01", "1", "2")


@pytest.mark.parametrize(
    "quarter", ["0.25", ".25", "+0.25", "25e-2", "2.5E-1", "2.5D-01", "0,25", "1/4", "25%"]
)
def test_every_spelling_of_a_number_in_every_format(quarter, write):
    for text in (
        f"1 2 {quarter}\n2 3 2\n",
        f"1 2 {{'weight': '{quarter}'}}\n2 3 {{'color': 'red', 'weight': np.int64(2)}}\n",
        gml(quarter),
        gml(f'"{quarter}"'),
        graphml(graph_of(quarter), "<default>2</default>", "int"),
        f"%%MatrixMarket matrix coordinate integer general\n3 3 2\n1 2 {quarter}\n2 3 2\n",
    ):
        assert weights(write(text)) == (0.25, 2), text
    for text in (
        f"{quarter}\t3/4\n1\t0\n",
        f"from;to;p\na;a;{quarter}\na;b;3/4\nb;a;1\n",
        f"%%MatrixMarket matrix array real general\n2 2\n{quarter}\n1\n3/4\n0\n",
    ):
        assert read_matrix(write(text)).matrix[0, 0] == 0.25, text


def test_labels_that_nearly_agree_get_a_note(write):
    graph = read_graph(write("from,to\ncara,bo\nCARA,bo\ncara.,bo\nAA,bo\nAA-,bo\n1.1,11\n11,bo\n"))
    assert graph.nodes == 8
    assert graph.notes[0].endswith("[['CARA', 'cara', 'cara.']].")
    assert "['ete', 'Été']" in read_matrix(write("from,to,p\nÉté,ete,1\nete,Été,1\n")).notes[0]


@pytest.mark.parametrize("title", ["", "Results\n\n"])
@pytest.mark.parametrize(
    ("read", "header"),
    [
        (read_table, "a,b,y"),
        (read_table, "# a,b,y"),
        (read_graph, "source,target"),
        (read_graph, "from,to,weight"),
        (read_matrix, "from,to,p"),
        (read_matrix, ",a,b"),
        (read_matrix, "a,b,c,d"),
    ],
)
def test_a_header_alone_is_no_data(read, header, title, write):
    with pytest.raises(mcjax.InputError, match="no data"):
        read(write(f"{title}{header}\n"))


def test_a_repeated_header_is_no_data(write):
    with pytest.raises(mcjax.InputError, match="no data"):
        read_matrix(write("a,b\na,b\n"), header=True)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]
)
@pytest.mark.parametrize("label", ["café", "größe", "año", "µg", "prix €", "à"])
def test_short_files_keep_their_accents(label, encoding, write):
    for read, text, names in (
        (read_table, f"{label},été\n1,2\n", "feature_names"),
        (read_graph, f"from,to\n{label},été\n", "labels"),
        (read_matrix, f";{label};été\n{label};1;3\nété;2;2\n", "labels"),
    ):
        assert {*getattr(read(write(text.encode(encoding))), names)} == {label, "été"}


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_a_sheet_keeps_its_numbers_and_its_line_numbers(suffix, tmp_path):
    path = tmp_path / f"file.{suffix}"
    columns = {"x": [1.234, None, 3, 4.5], "note": ["two\nlines", *"abc"], "y": [1, 2, 3, 4]}
    frame = pd.DataFrame(columns | {"share": ["1,5", "2", "2,5", "3"]})
    frame.to_parquet(path) if suffix == "parquet" else frame.to_excel(path, index=False)
    for decimal in (None, ","):  # the mark is that of text, and leaves the numbers alone
        table = read_table(path, "y", decimal=decimal)
        assert table.features.tolist() == [[1.234, 1.5], [3, 2.5], [4.5, 3]]
        assert "Dropped line 3 with a missing cell in ['x']." in table.notes


def test_a_nul_character_is_refused_with_its_line(write):
    with pytest.raises(mcjax.InputError, match="line 42 holds a NUL"):
        read_table(write("a,y\n" + "1.5,2.5\n" * 40 + "1\x005,2\n3,4\n"), "y")
    assert read_table(write("a,y\r\n1,2\r\n\x1a\0\0"), "y").targets.tolist() == [2]


def test_parquet(tmp_path):
    path = tmp_path / "file"
    frame = pd.DataFrame({"x": [1.234, 0.1 + 0.2, None], "name": [*"uvw"], "y": [1, 2, 3]})
    frame.assign(day=pd.Timestamp("2020-01-01")).to_parquet(path)
    table = read_table(path, "y")
    assert (table.features.tolist(), table.targets.tolist()) == ([[1.234], [0.1 + 0.2]], [1, 2])
    for frame in (TRANSITIONS, MOVES):
        frame.to_parquet(path)
        assert_transitions(read_matrix(path))
        assert read_graph(path).labels == ("a", "b", "c")


@pytest.mark.parametrize(("separator", "decimal"), [",.", ";,", "\t.", " ."])
def test_a_long_table_is_exact_and_its_late_rows_are_checked(separator, decimal, write):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)), columns=[*"aby"])
    text = frame.to_csv(sep=separator, decimal=decimal, index=False)
    for ending in (
        "",
        "# the end\n",
        separator.join(["Total", "1", "2"]),
        "Source: a, b; c, d, e; f; g",
    ):
        assert (read_table(write(text + ending)).features == frame).all(axis=None)
    for cells, message in (
        ("1 2x 3", "line 502, column 'b'"),
        ("1 2 3 4 5 6 7", "line 502 has 7 cells"),
    ):
        with pytest.raises(mcjax.InputError, match=message):
            read_table(write(text + cells.replace(" ", separator)))


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(("header_end", "row_end"), [(",", ""), ("", ","), ("", ",,"), (",,", ",")])
def test_a_trailing_separator_shifts_no_heading(header_end, row_end, separator, write):
    def written(header, *rows):
        lines = [header + header_end, *(row + row_end for row in rows)]
        return write("\n".join(lines).replace(",", separator))

    table = read_table(written("a,b,y", "1.5,2,3", "4,5,6", "7,8,9"), "b")
    assert table.feature_names == ("a", "y")
    assert table.features.tolist() == [[1.5, 3], [4, 6], [7, 9]]
    assert table.targets.tolist() == [2, 5, 8]
    assert weights(written("weight,from,to", "5,a,b", "7,b,c")) == (5, 7)
    assert_transitions(read_matrix(written(*TRANSITIONS.to_csv().split())))


def test_a_row_may_end_before_its_column_of_text(write):
    path = write("x,kind\n1, yes \n2\n3,no\n4,yes\n")
    table = read_table(path, "kind")
    assert (table.features.tolist(), table.targets.tolist()) == ([[1], [3], [4]], [1, -1, 1])


def test_row_numbers_under_a_number_sign_are_no_feature(tmp_path):
    frame = pd.DataFrame({"#": [1, 2], "a": [2, 4], "y": [3, 6]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_csv(tmp_path / "t.csv", index=False)
    for name in ("t.xlsx", "t.csv"):
        assert read_table(tmp_path / name, "y").feature_names == ("a",)


@pytest.mark.parametrize("denominators", [(2, 4, 8, 16, 1024), (16, 1000, 32), (2, 4, 2000)])
def test_a_cell_that_is_no_date_proves_fractions(denominators, write):
    rows = "".join(f"n{i},n{i + 1},1/{n}\n" for i, n in enumerate(denominators))
    path = write(f"from,to,weight\n{rows}")
    fractions = [1 / n for n in denominators]
    for features in (None, ["weight"]):
        assert read_table(path, features=features).features.ravel().tolist() == fractions
    assert weights(path) == (*fractions[:2],)


@pytest.mark.parametrize(
    ("banner", "separator"),
    [
        ("% BIP UNWEIGHTED", " "),
        ("% bip unweighted,", ","),
        ("%bip", "\t"),
        ("My graph\n\n% bip unweighted", " "),
        ("% Actors and films\n% bip unweighted", " "),
    ],
)
def test_konect_is_known_by_any_spelling_of_its_banner(banner, separator, write):
    edges = "1 1\n1 2\n2 2\n2 3\n3 3\n".replace(" ", separator)
    graph = read_graph(write(f"{banner}\n{edges}"))
    assert (graph.nodes, graph.edges) == (6, 5)


@pytest.mark.parametrize("years", ["2018,2019,2020", "2010,2000,1990"])
def test_a_row_of_years_may_be_a_header(years, write):
    path = write(f"country,{years}\nal,1.5,2.5,3.5\nbo,6.1,7.2,3.3\n")
    with pytest.raises(mcjax.InputError, match="--header or --no-header"):
        read_table(path, -1)
    assert read_table(path, -1, header=True).targets.tolist() == [3.5, 3.3]
    assert len(read_table(write(f"al,{years}\nbo,1999,2004,2011\n"), -1).targets) == 2
