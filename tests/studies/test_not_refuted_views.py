"""Every view sets what plain runs guarantee beside a number from splitting."""

import csv
import math

import numpy as np
from matplotlib.figure import Figure

from mcjax import plot
from mcjax.experiments import Reports
from mcjax.experiments._report import _tables
from mcjax.stats import Finding, Verdict
from mcjax.studies import Curve, Report

HUNTED = Finding(
    2e-12, 1e-12, 3e-12, bound=1e-9, looseness=1.4, verdict=Verdict.NOT_REFUTED, plain_high=4e-5
)
HIGHS = np.array([2.0, 3.0, 4.0])
CURVE = Curve("t", HIGHS, HIGHS - 1, HIGHS - 2, HIGHS, "measured", np.array([np.nan, 3, np.inf]))
REPORT = Report(
    {
        "sure": Finding(0.0, 0.0, 0.01, bound=0.05, looseness=2.5, verdict=Verdict.HOLDS),
        "mine": HUNTED,
        "quantile": Finding(0.3, 0.2, 0.4, plain_high=math.inf),
    },
    {"gap": {"deep": CURVE}},
)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_table(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    mine, sure, quantile = (" ".join(line.split()) for line in repr(REPORT).splitlines()[2:5])
    assert mine == "not refuted mine 2e-12 [1e-12, 3e-12] <= 4e-05 1e-09 <= 1.4"
    assert sure == "holds sure 0 [0, 0.01] 0.05 2.5"
    assert quantile == "quantile 0.3 [0.2, 0.4] no limit"
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, repr(REPORT).splitlines())) <= 80


def test_html_and_latex():
    html = REPORT._repr_html_()
    assert '<tr class="not-refuted">' in html and ".not-refuted td" in html
    assert "&lt;= 4e-05" in html
    latex = REPORT.to_latex(remarks=False)
    assert r"& $\le 4 \times 10^{-5}$ &" in latex and r"& $\le 1.4$ \\" in latex
    assert "& no limit &" in latex


def test_a_batch(tmp_path):
    reports = Reports({"all": REPORT}, {})
    assert "Claims: 1 not refuted, 1 holds." in repr(reports)
    assert "no limit" in repr(reports)
    mine = reports.to_xarray().sel(finding="mine")
    assert (mine["verdict"], mine["plain_high"]) == ("not refuted", 4e-5)
    _tables.write(tmp_path, reports, {}, {})
    for name, expected in {"findings": ["", "4e-05", "inf"], "curves": ["", "3.0", "inf"]}.items():
        rows = csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines())
        assert [row["plain_high"] for row in rows] == expected


def test_a_curve_marks_the_points_that_plain_runs_do_not_confirm():
    ax = plot.curves(REPORT, "gap", ax=Figure().add_subplot())
    assert legend(ax) == ["deep", "deep: by splitting, may be higher"]
    assert ax.lines[1].get_xydata().tolist() == [[4, 4]]


def test_a_sweep_draws_what_plain_runs_do_not_exclude():
    series = {"mine": {1: Finding(0.5, 0.4, 0.6), 2: Finding(0.2, 0.1, 0.3, plain_high=0.55)}}
    ax = plot.draw_findings(series, [1, 2], Figure().add_subplot())
    assert ax.collections[-1].get_segments()[0].tolist() == [[2, 0.3], [2, 0.55]]
    assert "not excluded by plain runs" in ax.get_legend_handles_labels()[1]
