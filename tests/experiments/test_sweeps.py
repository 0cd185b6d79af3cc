"""Sweeps as data: each case's own, and the columns, dimensions and figures that they become."""

import copy
import csv
import math

import jax
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure

import mcjax
from mcjax import experiments, plot
from mcjax.experiments._report import _sweep_figures, _tables, _xarray
from mcjax.experiments._spec._parameters import parameters_of
from mcjax.experiments._spec._schema import parse
from mcjax.stats import Finding, Verdict
from mcjax.studies import Report

# Its finding spells its arguments, so a value in the wrong cell shows.
OWN = """
import mcjax
from mcjax.stats import Finding
from mcjax.studies import Curve, Job, Plan, Report
import numpy as np

def digits(a=0, b=0, name=""):
    value = 10 * a + b + 100 * len(name)
    line = np.array([value], float)
    curves = {"gap": {"mean": Curve("step", np.array([1]), line, line, line, "exact")}}
    report = Report({"<i>$x_{$": Finding(value, value - 1, value + 2)}, curves if a == 1 else {})
    problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
    job = Job(problem, mcjax.sgd(0.1), runs=2, steps=2)
    return Plan({"gap": job}, lambda results: report)
"""
RAGGED = """
study.use = "own:digits"
sweep.a = [2, 1]
[cases."=plain"]
[cases."$own_{$".sweep]
a = [2, 4]
name = ["@<b>", "$y_{$"]
"""
FINDING = "<i>$x_{$"
RAGGED_VALUES = {
    "=plain, a=2": 20,
    "=plain, a=1": 10,
    "$own_{$, a=2, name=@<b>": 420,
    "$own_{$, a=2, name=$y_{$": 520,
    "$own_{$, a=4, name=@<b>": 440,
    "$own_{$, a=4, name=$y_{$": 540,
}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ragged")
    (folder / "own.py").write_text(OWN)
    (folder / "e.toml").write_text(RAGGED)
    experiments.run(folder / "e.toml", folder / "out")
    experiments.report(folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def loaded(batch):
    return experiments.load(batch)


def rows(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def points_of(text):
    return list(parse(text, "e").points())


def studies_of(text):
    return {point.label: point.study for point in points_of(text)}


def made_up(text):
    """Reports whose finding is their point's number, and the parameters."""
    reports = {label: Report({"f": Finding(i, i, i)}) for i, label in enumerate(studies_of(text))}
    return reports, parameters_of(points_of(text))


def drawn(series, along):
    return plot.draw_findings(series, along, Figure().add_subplot())


def test_a_loaded_batch_is_a_dict_of_reports_by_label(loaded):
    assert isinstance(loaded, dict)
    assert list(loaded) == list(RAGGED_VALUES)
    assert jax.tree.map(lambda report: report[FINDING].value, loaded) == RAGGED_VALUES
    assert copy.copy(loaded).to_xarray().identical(loaded.to_xarray())


def test_the_parameters_follow_the_other_columns(batch):
    header, *findings = rows(batch / "report/findings.csv")
    assert ",".join(header) == (
        "point,name,verdict,value,low,high,plain_high,bound,looseness,last_looseness,"
        "refuting_factor,proved,source,caveats,detail,case,a,study.name"
    )
    assert [(row[3], *row[-3:]) for row in findings[1:4]] == [
        ("10.0", "'=plain", "1", ""),
        ("420.0", "$own_{$", "2", "'@<b>"),
        ("520.0", "$own_{$", "2", "$y_{$"),
    ]
    header, curve = rows(batch / "report/curves.csv")
    assert ",".join(header) == (
        "point,quantity,label,kind,axis,x,value,low,high,plain_high,case,a,study.name"
    )
    assert curve[9:] == ["", "'=plain", "1", ""]
    numbers = xarray.load_dataset(batch / "report/numbers.nc", engine="h5netcdf")
    assert numbers["finding_a"].values.tolist() == [2, 1, 2, 2, 4, 4]
    assert numbers["curve_case"].values.tolist() == ["=plain"]


def test_the_parameters_are_dimensions_and_a_ragged_sweep_has_holes(batch, loaded):
    data = loaded.to_xarray()
    assert data["value"].dims == ("finding", "case", "a", "study.name")
    assert data["a"].values.tolist() == [1, 2, 4]
    assert data["study.name"].values.tolist() == ["@<b>", "$y_{$", ""]
    nan = math.nan
    plain = [[nan, nan, 10], [nan, nan, 20], [nan, nan, nan]]
    own = [[nan, nan, nan], [420, 520, nan], [440, 540, nan]]
    np.testing.assert_array_equal(data["value"].sel(finding=FINDING), [plain, own])
    np.testing.assert_array_equal(data["low"], data["value"] - 1)
    np.testing.assert_array_equal(data["high"], data["value"] + 2)
    labelled = zip(data["point"].values.flat, data["value"].values.flat)
    assert {label: value for label, value in labelled if label} == RAGGED_VALUES
    assert xarray.load_dataset(batch / "report/sweep.nc", engine="h5netcdf").equals(data)


def test_a_parameter_keeps_its_name_beside_a_field_of_that_name(tmp_path):
    text = 'study.use = "convergence"\nsweep.refuting_factor = [7, 8]'
    finding = Finding(1, 0, 2, last_looseness=3.0, refuting_factor=4.0, plain_high=5.0)
    reports = {label: Report({"f": finding}) for label in studies_of(text)}
    parameters = parameters_of(points_of(text))
    expected = {"refuting_factor": 7, "last_looseness": 3, "refuting_factor_": 4, "plain_high": 5}

    _tables.write(tmp_path, reports, parameters, {})
    header, first, _ = rows(tmp_path / "findings.csv")
    assert {name: float(first[header.index(name)]) for name in expected} == expected
    numbers = xarray.load_dataset(tmp_path / "numbers.nc", engine="h5netcdf")
    assert {name: numbers[f"finding_{name}"].values[0] for name in expected} == expected
    grid = _xarray.of_all(reports, parameters)
    assert {name: grid[name].values.flat[0] for name in expected} == expected


def test_a_loaded_batch_shows_a_row_for_each_point(loaded):
    lines = repr(loaded).splitlines()
    assert lines[0] == "6 points."
    assert lines[4].split() == ["=plain,", "a=2", "20", "[19,", "22]"]
    html = loaded._repr_html_()
    assert html.count("<tr") == 7
    assert "name=@&lt;b&gt;" in html and "<b>" not in html and "<i>" not in html


def test_a_long_batch_shows_its_first_points_but_counts_every_verdict_and_note():
    reports = {f"a={a}": Report({"f": Finding(1, 0, 2)}) for a in range(99)}
    violated = Finding(3, 2, 4, bound=1, verdict=Verdict.VIOLATED)
    reports["a=99"] = Report({"mine": violated}, notes=("5 runs diverged.",))
    text = repr(experiments.Reports(reports, {}))
    assert text.startswith("100 points. Claims: 1 violated. The first 30 points:")
    assert text.endswith("At a=99: 5 runs diverged.")


def test_one_case_has_no_holes(loaded):
    assert loaded.to_xarray("=plain")["value"].values.tolist() == [[10, 20]]
    assert loaded.to_xarray("$own_{$")["value"].values.tolist() == [[[420, 520], [440, 540]]]
    with pytest.raises(mcjax.InputError, match="'=plain'"):
        loaded.to_xarray("plain")


def test_the_page_shows_the_sweep_and_keeps_text_as_text(batch):
    names = sorted(path.name for path in batch.glob("report/sweep/*.png"))
    assert names == ["i-x-against-a.png", "i-x-against-study-name.png"]
    page = (batch / "report/index.html").read_text()
    assert 'alt="&lt;i&gt;$x_{$ against a"' in page
    assert "<i>" not in page and "<b>" not in page


def test_a_reordered_sweep_of_a_case_is_another_experiment(batch):
    *before, a, name = RAGGED.splitlines()
    path = batch.parent / "reordered.toml"
    path.write_text("\n".join([*before, name, a]))
    with pytest.raises(mcjax.InputError, match="differs in its order"):
        experiments.run(path, batch)


def test_a_case_adds_to_the_shared_sweep():
    assert studies_of("sweep.a = [1]\ncases.x = {}\ncases.y = { c = 5, sweep.b = [2, 3] }") == {
        "x, a=1": {"a": 1},
        "y, a=1, b=2": {"a": 1, "b": 2, "c": 5},
        "y, a=1, b=3": {"a": 1, "b": 3, "c": 5},
    }


def test_a_studys_own_argument_may_be_named_sweep():
    assert studies_of("cases.x.sweep = [1, 2]") == {"x": {"sweep": [1, 2]}}
    assert studies_of('cases.x.sweep.use = "f"') == {"x": {"sweep": {"use": "f"}}}
    assert studies_of("study.sweep = {}\ncases.x.sweep.a = [1]") == {"x": {"sweep": {"a": [1]}}}


def test_a_case_may_give_that_argument_a_table(tmp_path):
    study = "def total(sweep): return digits(a=sum(sweep['a']), b=sweep['b'])"
    (tmp_path / "own.py").write_text(f"{OWN}\n{study}")
    text = 'study.use = "own:total"\nstudy.sweep = {}\ncases.x.sweep = { a = [1, 2], b = 4 }'
    (tmp_path / "e.toml").write_text(text)
    experiments.run(tmp_path / "e.toml", tmp_path / "out")
    (report,) = experiments.load(tmp_path / "out").values()
    assert 34 in [finding.value for finding in report.values()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cases.x.sweep.a = 2", r"cases.x.sweep.a must be a non-empty list"),
        ("cases.x.sweep.a = []", r"cases.x.sweep.a must be a non-empty list"),
        ("cases.x.sweep.a = [2, 2.0]", "cases.x.sweep.a lists 2 2 times"),
        (
            "cases.x = { use = 'tails', sweep = [1] }",
            r"study.sweep is no setting.*\[cases.NAME.sweep\]",
        ),
        ("cases.x = { a = 1, sweep.a = [2] }", "cases.x.sweep.a would overwrite what cases.x sets"),
        ("sweep.m.a = [1]\ncases.x.sweep.m = [2]", "would overwrite sweep.m.a. List m.a after"),
        ("cases.x.sweep.n.a = [1]", "cases.x.sweep.n.a: the study of cases.x has no table 'n'"),
        ("cases.x = {}\nsweep.x.a = [1]", r"goes into its \[cases.NAME.sweep\]"),
        (f"sweep.a = {[*range(101)]}\ncases.x.sweep.b = {[*range(100)]}", "10,000, and are 10,100"),
    ],
    ids=range(9),
)
def test_a_bad_sweep_is_explained(text, message, tmp_path):
    (tmp_path / "e.toml").write_text(f'study = {{ use = "tails", m = {{}} }}\n{text}')
    with pytest.raises(mcjax.InputError, match=message):
        experiments.run(tmp_path / "e.toml", tmp_path / "out")


def test_a_case_cannot_take_another_points_label():
    with pytest.raises(mcjax.InputError, match="Two points have the label 'x, a=1'"):
        studies_of('cases.x.sweep.a = [1]\ncases."x, a=1" = {}')


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("sweep = { m.a = [1], p.a = [2], p.b = [3] }", ["m.a", "p.a", "b"]),
        ("cases.x.sweep.m.a = [1]\ncases.y.sweep.p.a = [2]", ["case", "a"]),
        ("sweep = { m.value = [1], case = [2] }", ["m.value", "study.case"]),
        ('sweep = { "=a/b" = [1], "=a_b" = [2] }', ["v=a_b", "v=a_b_"]),
    ],
)
def test_a_parameter_has_a_name_of_its_own(text, names):
    assert list(made_up(f"study = {{ m = {{}}, p = {{}} }}\n{text}")[1]) == names


def test_no_parameter_can_take_a_name_of_the_reports():
    reports, parameters = made_up("cases.x = {}")
    data = _xarray.of_all(reports, parameters)
    names = {*_tables.findings(reports), *_tables._curves(reports), *data.variables}
    get_an_underscore = {"last_looseness", "refuting_factor", "plain_high", "source", "caveats"}
    for name in names - get_an_underscore:
        assert list(made_up(f"sweep.{name} = [1]")[1]) == [f"study.{name}"]


@pytest.mark.parametrize(
    ("values", "coordinates"),
    [
        ("[1e-1, -3, inf]", [-3, 0.1, math.inf]),
        ("[true, false]", ["true", "false"]),
        ('[2, "auto"]', ["2", "auto"]),
        ("[0.0, -0.0]", ["0", "-0"]),
        ('[[1, 2], { use = "iid", law = 2 }]', ["[1, 2]", "iid(law=2)"]),
    ],
)
def test_values_are_numbers_only_if_all_are(values, coordinates):
    assert _xarray.of_all(*made_up(f"sweep.a = {values}"))["a"].values.tolist() == coordinates


def test_a_batch_without_a_sweep_or_without_findings_is_a_data_set_too(tmp_path):
    assert _xarray.of_all(*made_up(""))["value"].sel(finding="f") == 0
    reports, parameters = made_up("sweep.a = [1, 2]")
    _xarray.write(tmp_path, dict.fromkeys(reports, Report({})), parameters, {})
    empty = xarray.load_dataset(tmp_path / "sweep.nc", engine="h5netcdf")
    assert empty["value"].shape == (0, 2)


def test_cases_too_different_for_one_grid_get_a_file_each(tmp_path):
    reports, parameters = made_up(
        "\n".join(f"cases.{c}.sweep.{c} = {[*range(30)]}" for c in "pqrs")
    )
    with pytest.raises(mcjax.InputError, match="one case at a time"):
        _xarray.of_all(reports, parameters)
    _xarray.write(tmp_path, reports, parameters, {})
    last = xarray.load_dataset(tmp_path / "sweep-3.nc", engine="h5netcdf")
    assert last["value"].sel(finding="f", s=4) == 94
    assert last["case"] == "s"


def test_each_parameter_has_charts_with_a_series_for_each_value_of_the_others():
    text = "cases.x.sweep = { a = [1, 2, 3], b = [5, 6], c = [7] }\ncases.y = {}\ncases.z = {}"
    charts = {
        chart.description: {
            label: {x: finding.value for x, finding in series.items()}
            for label, series in chart.series.items()
        }
        for chart in _sweep_figures.charts(*made_up(text), most_series=2)
    }
    assert charts == {
        "f against case": {"": {"y": 6, "z": 7}},
        "f against a": {"x, b=5, c=7": {1: 0, 2: 2, 3: 4}, "x, b=6, c=7": {1: 1, 2: 3, 3: 5}},
        "f against b": {"x, a=1, c=7": {5: 0, 6: 1}, "x, a=2, c=7": {5: 2, 6: 3}},
        "f against b, part 2": {"x, a=3, c=7": {5: 4, 6: 5}},
    }


@pytest.mark.parametrize(
    ("along", "scale"),
    [
        ([4, 6, 8], "linear"),
        ([*range(1, 21)], "linear"),
        ([-1, 1, 100], "linear"),
        ([0, 1, 2], "linear"),
        ([0.01, 0.02, 0.04, 0.08], "log"),
        ([0, 1e-3, 1e-2, 1e-1], "symlog"),
        ([0.5, 0.9, 0.99, 0.999], "logit"),
        ([1, 10, math.inf], "linear"),
    ],
)
def test_the_scale_follows_the_swept_values(along, scale):
    ax = drawn({"": dict.fromkeys(along, Finding(1, 1, 1))}, along)
    assert ax.get_xscale() == scale
    left, right = ax.get_xlim()
    assert all(left < x < right for x in ax.lines[0].get_xdata())


@pytest.mark.parametrize(("values", "scale"), [([1, 100], "log"), ([0, 100], "linear")])
def test_a_logarithmic_axis_loses_no_value(values, scale):
    series = {x: Finding(value, value, value) for x, value in enumerate(values)}
    assert drawn({"": series}, [0, 1]).get_yscale() == scale


def test_what_is_unresolved_or_infinite_or_missing_is_not_drawn_as_a_value():
    findings = {
        1: Finding(2, 1, 3, bound=5, verdict=Verdict.HOLDS),
        2: Finding(math.nan, 4, math.inf, bound=6, verdict=Verdict.NOT_APPLICABLE),
        3: Finding(math.inf, math.inf, math.inf),
        4: None,
        5: Finding(3, 2, 7, bound=1e9, verdict=Verdict.HOLDS),
    }
    ax = drawn({"s": findings}, list(findings))
    values, lower_caps, upper_caps, bounds, _, crosses, _, triangles, _ = ax.lines
    nan = math.nan
    np.testing.assert_array_equal(values.get_ydata(), [2, nan, nan, nan, 3])
    np.testing.assert_array_equal(lower_caps.get_ydata(), [nan, 4, nan, nan, nan])
    assert np.isnan(upper_caps.get_ydata()).all()
    np.testing.assert_array_equal(bounds.get_ydata(), [5, nan, nan, nan, nan])
    assert (crosses.get_marker(), crosses.get_xdata().tolist()) == ("x", [2])
    assert (triangles.get_marker(), triangles.get_xdata().tolist()) == ("^", [3])
    solid, dotted = (bars.get_segments() for bars in ax.collections)
    bottom, top = ax.get_ylim()
    assert bottom < 1 and 7 < top < 8
    assert solid[0].tolist() == [[1, 1], [1, 3]]
    assert dotted[0].tolist() == [[2, 4], [2, top]]
