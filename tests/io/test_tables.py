import gzip
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mcjax
from mcjax.io import read_table

FEATURES, TARGETS = [[1.5, -2], [0.25, 1234.5], [3, 4], [-1, 0.125]], [5, 6.5, 7, 8]
CLEAN = "größe,body mass,y\n1.5,-2,5\n0.25,1234.5,6.5\n3,4,7\n-1,0.125,8\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEAD, BODY = CLEAN.split("\n", 1)
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace("body mass", '"body mass"').replace(",", "   "),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1234,5", "1.234,5"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "declared separator": "sep=;\n" + GERMAN,
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "Measurements, 2024\n\n" + CLEAN,
    "padded title": "Measurements,,\n,,\n" + CLEAN + ",,\nSource: ours,,\n",
    "commented header": "# by hand\n# " + CLEAN,
    "units": f"{HEAD}\ncm,kg,s\n{BODY}",
    "total": CLEAN + "Total,1236.625,26.5\n",
    "repeated header": CLEAN.replace("3,4,7", f"{HEAD}\n3,4,7"),
    "missing cells": CLEAN + "1,,2\nNA,3,4\n?,1\n",
    "text column": "".join(
        f"{name},{line}\n" for name, line in zip(["name", *"abcd"], CLEAN.splitlines())
    ),
    "row numbers": "".join(f"{i},{line},\n" for i, line in zip(["", *"0123"], CLEAN.splitlines())),
    "typographic minus": CLEAN.replace("-", "−"),
}


def assert_clean(table):
    assert (table.features.tolist(), table.targets.tolist()) == (FEATURES, TARGETS)


@pytest.mark.parametrize("name", SAME)
def test_every_ordinary_spelling_gives_the_clean_table(name, write):
    table = read_table(write(SAME[name]), " Y ")
    assert_clean(table)
    assert table.feature_names == ("größe", "body mass")


def test_what_was_done_is_said(write):
    notes = " ".join(read_table(write("Title\n" + SAME["text column"] + "e,1,,2\n"), "y").notes)
    for words in (
        "Skipped line 1 above",
        "['name']",
        "Dropped line 7 with a missing cell in ['body mass']",
    ):
        assert words in notes


def test_columns_by_position_and_without_a_header(write):
    assert_clean(read_table(write(BODY), -1))
    assert_clean(read_table(write(CLEAN), "2", features=[0, "BODY  MASS"]))
    assert_clean(read_table(write("0,1,2\n" + BODY), 2, header=True))
    assert len(read_table(write(CLEAN + "1,,2\n"), "y", features=["größe"]).targets) == 5


@pytest.mark.parametrize(("no", "yes"), [("M", "R"), ("no", "Yes"), ("FALSE", "true"), ("-", "+")])
def test_two_labels_become_signs(no, yes, write):
    table = read_table(write(f"1.5,{yes}\n2,{no}\n3, {yes.upper()}\n4,\n"), -1)
    assert table.targets.tolist() == [1, -1, 1]


def test_binary_formats(tmp_path):
    whole, book = np.c_[FEATURES, TARGETS], openpyxl.Workbook()
    np.save(tmp_path / "a.npy", whole)
    np.savez(tmp_path / "a.npz", X=FEATURES, y=TARGETS)
    for row in (["A title"], [], ["a", "b", "y"], *whole.tolist()):
        book.active.append([None, *row])
    book.save(tmp_path / "a.xlsx")
    for name, target in (("a.npy", -1), ("a.npz", None), ("a.xlsx", "y")):
        assert_clean(read_table(tmp_path / name, target))
    book.create_sheet("more").append([1, 2])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(mcjax.InputError, match="--sheet"):
        read_table(tmp_path / "a.xlsx", "y")
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(mcjax.InputError, match="never loaded"):
        read_table(tmp_path / "a.npy")


def test_libsvm_files_align(write):
    train, test = read_table(write("1 0:2 2:1\n2 1:1\n")), write("1 2:1\n", "test")
    assert (train.features.tolist(), train.targets.tolist()) == ([[2, 0, 1], [0, 1, 0]], [1, 2])
    assert read_table(test, features=train.feature_names).features.tolist() == [[0, 0, 1]]
    assert read_table(test, zero_based=True).features.tolist() == [[0, 0, 1]]
    assert read_table(test).feature_names == ("1", "2")


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        ("", "y", "empty"),
        (CLEAN, "body", "Did you mean 'body mass'"),
        (CLEAN, 3, "from 0 to 2"),
        (CLEAN.replace("3,4,7", "3,4x,7"), "y", "line 4, column 'body mass', holds '4x'"),
        (CLEAN.replace("1.5,-2", "1.5,-2x"), "y", "line 2, column 'body mass'"),
        (CLEAN.replace("3,4,7", "3,inf,7"), "y", "no finite number"),
        (CLEAN.replace("3,4,7", "3,4,5,7"), "y", "line 4 has 4 cells"),
        (CLEAN.replace("größe", "Y "), " y", "all called"),
        (GERMAN.replace("1,5", "1.5"), "y", "one decimal mark"),
        ("a;y\n1,234;5\n2,345;6\n", "y", "--decimal"),
        ("0,1,2\n" + BODY, 2, "--header or --no-header"),
        ("a,y\n1,u\n2,v\n3,w\n", "y", "3 labels"),
        ("1 1000000000000:1\n", None, "index 1,000,000,000,000"),
        ("1 2:1 1:3\n", None, "LIBSVM"),
        (pickle.dumps([1]), 0, "pickle"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "y", "gzip"),
    ],
)
def test_what_cannot_be_read_is_named(content, target, message, write):
    with pytest.raises(mcjax.InputError, match=message):
        read_table(write(content), target)


def test_standardizing_survives_any_scale_and_offset():
    steps = np.array([0.0, 1.0, 1.0, 2.0, 7.0, 3.0, 1.0])
    columns = {
        "huge": 1e300 * steps,
        "tiny": 1e-300 * steps,
        "offset": 2.0**48 + steps,
        "rounding": np.where(steps > 1, 0.1 + 0.2, 0.3),
        "zero": 0 * steps,
    }
    table = mcjax.io.Table(np.column_stack([*columns.values()]), None, (*columns,), None)
    standardized = table.standardized()
    assert standardized.feature_names == ("huge", "tiny", "offset")
    for column in standardized.features.T:
        np.testing.assert_allclose(column, (steps - steps.mean()) / steps.std(), rtol=1e-12)
    assert "constant columns ['rounding', 'zero']" in standardized.notes[1]
    assert "['rounding'] vary only in their last bits" in standardized.notes[2]


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": np.eye(3) * 1j, "y": np.arange(3)},
        {"X": np.eye(3), "y": np.array([1j, 2j, 1j])},
        {"a": np.arange(3), "b": np.arange(3) + 1j, "y": np.arange(3)},
    ],
)
def test_complex_numbers_are_refused(arrays, tmp_path):
    np.savez(tmp_path / "t.npz", **arrays)
    with pytest.raises(mcjax.InputError, match="must be real"):
        read_table(tmp_path / "t.npz", "y")


@pytest.mark.parametrize("read", [read_table, mcjax.io.read_graph, mcjax.io.read_matrix])
def test_a_complex_matrix_is_refused_by_every_reader(read, tmp_path):
    np.save(tmp_path / "m.npy", np.full((2, 2), 0.5 + 1j))
    header = "%%MatrixMarket matrix coordinate complex general"
    (tmp_path / "m.mtx").write_text(f"{header}\n2 2 2\n1 2 1 1\n2 1 1 1\n")
    for name in ("m.npy", "m.mtx"):
        with pytest.raises(mcjax.InputError, match="array of reals; got complex"):
            read(tmp_path / name)


def test_a_sheets_numbers_do_not_decide_how_a_comma_in_its_text_is_read(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5, "4,209"], "y": [0.5, 1, 2]}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    with pytest.raises(mcjax.InputError, match="decimal or a thousands mark"):
        read_table(tmp_path / "t.xlsx", "y")
    features = read_table(tmp_path / "t.xlsx", "y", decimal=",").features
    assert features.ravel().tolist() == [1.5, 2.5, 4.209]
