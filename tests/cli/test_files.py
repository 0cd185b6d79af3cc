import io
import sys

import networkx
import numpy as np
import pytest
from support import diabetes, run_python

SMALL = ["--runs", 20, "--steps", 100, "--json"]


@pytest.fixture
def table(tmp_path):
    features, targets = diabetes(standardize=False)
    np.savetxt(
        tmp_path / "t.csv", np.c_[targets, features[:, :3]], delimiter=",", header="y,bmi,bp,s5"
    )
    return "t.csv"


def test_the_demo_is_a_call_of_simulate(cli, table, tmp_path):
    networkx.write_gml(networkx.karate_club_graph(), tmp_path / "g.gml")
    own = cli(
        "simulate",
        table,
        "--target",
        "Y",
        "--graph",
        "g.gml",
        "--standardize",
        "--a",
        4,
        "--k0",
        20,
        *SMALL,
    )
    assert own.json == cli("demo", *SMALL).json
    assert "Dealt the 442 rows in order to 34 nodes" in own.err


def test_independent_rows_and_chosen_columns(cli, table):
    output = cli(
        "simulate",
        table,
        "--target",
        0,
        "--features",
        "bmi, bp",
        "--no-intercept",
        "--standardize",
        *SMALL,
    )
    assert (output.json["constants"]["d"], output.json["constants"]["t"]) == (
        2,
        pytest.approx(441 / 442),
    )
    assert output.json["a"] * output.json["constants"]["mu"] == pytest.approx(2)


def test_replay_takes_the_rows_in_their_order(cli, tmp_path):
    targets = np.arange(30.0)
    np.savetxt(tmp_path / "r.csv", np.c_[targets, np.ones(30)], delimiter=",", header="y,one")
    flags = ["--target", "y", "--no-intercept", "--a", 2, "--k0", 4, "--replay"]
    output = cli("simulate", "r.csv", *flags, *SMALL)

    x = np.zeros(30)
    for k in range(100):
        x -= 2 / (k + 4) * (x - np.roll(targets, -k))
    assert output.json["exact_mean"][-1] == pytest.approx(np.mean((x - 14.5) ** 2) / 2)
    assert "this record alone" in output.json["notes"][-1]
    assert "periodic" not in output.err


def test_warnings_name_the_conditioning_and_the_weighting(cli, table, tmp_path):
    (tmp_path / "p.txt").write_text("0.9 0.1\n0.5 0.5\n")
    errors = cli("simulate", table, "--target", "y", "--matrix", "p.txt", *SMALL).err
    assert "warning: The conditioning is the trouble" in errors
    assert "warning: The walk's stationary distribution is not the data's weighting" in errors


def test_inspect(cli, table, tmp_path):
    facts = cli("inspect", table, "--as", "table", "--target", "-1", "--json").json
    assert (facts["rows"], facts["features"], facts["target"]) == (442, 3, "s5")
    facts = cli("inspect", "karate", "--as", "graph", "--json").json
    assert [facts[n] for n in ("nodes", "edges", "components", "period", "mixing_time")] == [
        34,
        78,
        1,
        1,
        10,
    ]
    assert cli("inspect", "ring:4", "--as", "graph", "--json").json["mixing_time"] is None
    (tmp_path / "p.csv").write_text("a,b,c\n1,0,0\n0.3,0.4,0.3\n0,0,1\n")
    facts = cli("inspect", "p.csv", "--as", "matrix", "--json").json
    assert (facts["stationary"], facts["closed_classes"]) == (None, [["a"], ["c"]])
    large = cli("inspect", "ring:5001", "--as", "graph")
    assert "mixing_time: none" in large.out
    assert "at most 2,000 states" in large.err


def test_closed_classes_are_named_as_start_takes_them(cli, table, tmp_path):
    (tmp_path / "p.csv").write_text(",1,2,3\n1,1,0,0\n2,0.3,0.4,0.3\n3,0,0,1\n")
    assert "({1}, {3})" in cli("inspect", "p.csv", "--as", "matrix").err
    assert "({1}, {3})" in cli("simulate", table, "--target", "y", "--matrix", "p.csv").err


def test_a_label_outside_the_locale_is_printed(cli, tmp_path, monkeypatch):
    (tmp_path / "g.csv").write_text("from,to\ncafé,b\n", "utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert cli("inspect", "g.csv", "--as", "graph").code == 0
    terminal.flush()
    assert rb"[b, caf\xe9]" in terminal.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t.cvs", "--target", "y"], "Did you mean 't.csv'"),
        (["t.csv"], "--target"),
        (["t.csv", "--target", "y", "--graph", "ring:999"], "Every node needs a row"),
        (["t.csv", "--target", "y", "--graph", "karate", "--matrix", "p"], "not both"),
        (["t.csv", "--target", "y", "--graph", "karate", "--replay"], "own order"),
        (["t.csv", "--target", "y", "--weighted"], "is about --graph"),
        (["t.csv", "--target", "y", "--runs", "4e9"], "GB of memory"),
    ],
)
def test_bad_input_exits_with_2(cli, table, arguments, message):
    output = cli("simulate", *arguments)
    assert output.code == 2
    assert message in output.err


@pytest.mark.slow
def test_a_graph_of_1e5_nodes_takes_under_a_gigabyte(tmp_path):
    rng, n = np.random.default_rng(0), 100_000
    np.save(tmp_path / "t.npy", rng.normal(size=(n, 5)))
    edges = np.r_[np.c_[np.arange(1, n), np.arange(n - 1)], rng.integers(n, size=(2 * n, 2))]
    np.savetxt(tmp_path / "g.txt", edges, "%d")
    output = run_python(f"""
        import os, sys
        sys.modules["pyarrow"] = None  # an extra, which pandas loads wherever it is installed
        from support import peak_bytes
        from mcjax.cli import main
        os.chdir({str(tmp_path)!r})
        try:
            main("simulate t.npy --target 4 --graph g.txt --runs 500 --steps 1e4 --details".split())
        except SystemExit as stop:
            print(stop.code, peak_bytes())
    """)
    code, peak = map(int, output.split()[-2:])
    assert code == 0
    assert peak < 1e9
    assert "t = unknown" in output
