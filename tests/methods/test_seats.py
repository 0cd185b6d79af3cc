"""Which rows make an agent, and at which node of a graph it sits."""

import dataclasses

import networkx
import numpy as np
import pandas as pd
import pytest
from support import KEY

import mcjax
from mcjax import InputError, io, methods, problems

TARGETS = [0.0, 3.0, 30.0]
PATH = networkx.Graph([("bob", "ann"), ("ann", "cy")])
FRAME = networkx.to_pandas_adjacency(PATH)
W = FRAME / 3 + np.diag(1 - FRAME.sum() / 3)
NAMES = ["ann", "bob", "cy"]


def team(labels):
    return problems.divided((np.ones((3, 1)), TARGETS), labels)


def mixed(problem, graph):
    """One step of size 1 takes each agent to its target, and then they mix once."""
    method = methods.gossip(mcjax.sgd(1.0), graph)
    return mcjax.simulate(problem, method, key=KEY, runs=1, steps=1).final.memory.agents.x.ravel()


def table(tmp_path, labels, **options):
    rows = [f"{label},1,{target}\n" for label, target in zip(labels, TARGETS)]
    (tmp_path / "rows.csv").write_text("site,u,y\n" + "".join(rows))
    return io.read_table(tmp_path / "rows.csv", "y", **options)


@pytest.mark.parametrize(
    ("labels", "graph"),
    [
        (NAMES, FRAME),
        (NAMES, FRAME.reset_index(drop=True)),
        (NAMES, W[["cy", "ann", "bob"]]),
        (["1", "2", "10"], networkx.path_graph([2, 1, 10])),
        (["1", "2", "10"], networkx.path_graph([1, 0, 2])),
        (["01", "02", "10"], networkx.path_graph([2.0, 1.0, 10.0])),
        ([1, 2, 10], networkx.path_graph(["2", "1", "10"])),
        ([1, "b", "c "], networkx.path_graph(["b", "1", "c"])),
        ([0, 1, 2], networkx.path_graph([2, 1, 3])),
    ],
)
def test_the_first_agent_sits_in_the_middle_of_the_path(labels, graph):
    np.testing.assert_allclose(mixed(team(labels), graph), [11, 2, 20], rtol=1e-6)


def test_agents_without_names_take_a_frames_numbered_nodes_in_rising_order():
    problem = problems.agents([problems.quadratic(None, [1], [target]) for target in TARGETS])
    graph = W.set_axis([2, 1, 10]).set_axis(["2", "1", "10"], axis=1)
    np.testing.assert_allclose(mixed(problem, graph), [11, 2, 20], rtol=1e-6)


@pytest.mark.parametrize("features", [None, ["u"]])
@pytest.mark.parametrize("labels", [["1.1", "1.10", "1.2"], [str(2**53 + i) for i in (0, 1, 3)]])
def test_a_files_labels_are_taken_as_written(tmp_path, labels, features):
    problem = problems.divided(table(tmp_path, labels, features=features), "site")
    graph = networkx.path_graph([labels[1], labels[0], labels[2]])
    np.testing.assert_allclose(mixed(problem, graph), [11, 2, 20], rtol=1e-6)


def test_labels_outlast_standardizing_and_follow_replaced_rows(tmp_path):
    read = table(tmp_path, [1, 2, 10])
    assert read.standardized().labels("site").tolist() == [1, 2, 10]
    backwards = dataclasses.replace(read, features=read.features[::-1])
    assert backwards.labels("site").tolist() == [10, 2, 1]


@pytest.mark.parametrize(
    ("labels", "nodes", "message"),
    [
        (NAMES, ["bob", "ann", "Cy"], "without a node: 'cy'. Nodes without an agent: 'Cy'"),
        (NAMES, ["Bob", "Ann", "Cy"], "without a node: 'ann', 'bob', 'cy'"),
        ([1, 2, 10], [1, 2, 11], "without a node: '10'. Nodes without an agent: '11'"),
    ],
)
def test_names_that_agree_in_part_are_refused(labels, nodes, message):
    with pytest.raises(InputError, match=message):
        mixed(team(labels), networkx.path_graph(nodes))


@pytest.mark.parametrize("features", [None, ["u"]])
def test_one_number_in_two_spellings_is_refused(tmp_path, features):
    with pytest.raises(InputError, match="'01' and '1', which are one number"):
        problems.divided(table(tmp_path, ["01", "1", "2"], features=features), "site")


def test_floats_that_may_have_merged_are_refused():
    with pytest.raises(InputError, match="too large to tell"):
        team(np.array([2**53, 2**53 + 1, 5], float))


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "", "  "])
@pytest.mark.parametrize("label", ["a", 1.5])
def test_a_missing_label_is_refused_with_its_row(label, gap):
    labels = [label, gap, label]
    frame = pd.DataFrame({"site": labels, "u": 1.0})
    for features, agents in ((frame, "site"), (frame[["u"]], labels)):
        with pytest.raises(InputError, match="row 1, counting from 0"):
            problems.divided((features, TARGETS), agents)


@pytest.mark.parametrize("labels", [["a", "a ", "A"], [1, "1", "b"], [1, 1.0, "b"]])
def test_spaces_and_types_make_no_new_agent(labels):
    frame = pd.DataFrame({"site": labels, "u": 1.0})
    assert problems.divided((frame, TARGETS), "site").agent_count == 2
