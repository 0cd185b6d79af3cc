"""The committed claims page agrees with the code that writes it, and with new runs."""

import dataclasses
import re
import tomllib

import jax
import make_figures
import pytest
from paper import claims
from paper.choosing import figure_number
from paper.layouts import LAYOUTS
from paper.rows import Worst

import mcjax
from mcjax.stats import Finding, Verdict
from mcjax.studies import Report

FIGURES = make_figures.FIGURES
PAGE = (FIGURES / "claims.md").read_text("utf-8")
LINES = re.findall(r"(?m)^\| (?!Statement).*$", PAGE)
ROWS = [row for paper in claims.PAPERS.values() for row in paper.rows]
LEMMAS = [row for row in ROWS if row.point == "lemmas"]
NAMES = {figure_number(name): name for name in LAYOUTS}


def cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


@pytest.fixture(scope="module")
def lemmas(tmp_path_factory):
    """The reports of figure 5 on the lemmas and on their controls, at the page's full size."""
    head, *cases = re.split(r"(?m)^(?=\[cases\.)", (FIGURES / f"{NAMES[5]}.toml").read_text())
    kept = [case for case in cases if 'use = "pathwise"' in case]
    folder = tmp_path_factory.mktemp("lemmas")
    (folder / "e.toml").write_text(head.replace("pl_studies:trial", "pathwise") + "".join(kept))
    with jax.enable_x64(True):
        mcjax.experiments.run(folder / "e.toml", folder / "out")
        return mcjax.experiments.load(folder / "out")


def test_the_page_has_every_theorem_and_corollary():
    *_, pl, stability = PAGE.split("\n## ")

    def numbers(part):
        statements = re.findall(r"(?m)^\| (?:Theorem|Corollary) ([^|,]*)", part)
        return set(re.findall(r"\w\.\d|(?<!\()\b\d+", " ".join(statements)))

    assert numbers(pl) == {"3.1", "3.2", "3.3", "5.3", "5.6", "5.9", "A.4", "B.1", "C.3", "D.1"}
    assert numbers(stability) == {*map(str, range(1, 11)), "B.1", "B.2", "B.3", "C.3", "C.4"}


def test_the_page_has_the_scripts_rows_none_violated_and_each_control_caught():
    for row, line in zip(ROWS, LINES, strict=True):
        statement, instance, verdict, _, worst, control = cells(line)
        assert statement == row.statement, line
        assert row.sampler and instance.startswith(f"{row.instance}; {row.sampler}"), line
        assert NAMES[row.figure] in instance, line
        assert verdict != "violated", line
        assert bool(worst) == (row.worst is not None), line
        if verdict in ("holds", "not refuted"):
            assert control.startswith(row.control.name if row.control else claims.NO_CONTROL), line
        else:
            assert not control, line


def test_every_row_control_and_search_is_a_case_of_its_figure():
    for row in ROWS:
        for place in filter(None, (row, row.control, row.worst)):
            name = NAMES[place.figure or row.figure]
            cases = tomllib.loads((FIGURES / f"{name}.toml").read_text())["cases"]
            assert re.sub(r", \w+=\w+$", "", place.point) in cases or place.point in cases, row


def test_new_runs_give_the_rows_of_the_lemmas(lemmas):
    assert len(LEMMAS) == 6
    for row in LEMMAS:
        assert claims.line(row, {NAMES[5]: lemmas}) in LINES
        assert not claims.fault(row, {NAMES[5]: lemmas})


def test_a_control_that_passes_and_a_violated_claim_are_faults(lemmas):
    for row in LEMMAS:
        harmless_control = {NAMES[5]: {**lemmas, row.control.point: lemmas[row.point]}}
        assert claims.NOT_CAUGHT in claims.line(row, harmless_control)
        assert "not caught" in claims.fault(row, harmless_control)
        violated = {NAMES[5]: {**lemmas, row.point: lemmas[row.control.point]}}
        assert "violated" in claims.fault(row, violated)


def test_a_row_without_a_control_says_so(lemmas):
    row = dataclasses.replace(LEMMAS[0], control=None)
    _, _, verdict, *_, control = cells(claims.line(row, {NAMES[5]: lemmas}))
    assert (verdict, control) == ("holds", "no control")


def test_a_control_is_read_from_the_figure_that_it_names(lemmas):
    own = LEMMAS[0].control
    row = dataclasses.replace(LEMMAS[0], control=own._replace(figure=8))
    assert "needs figure 8" in claims.line(row, {NAMES[5]: lemmas})
    caught = {NAMES[5]: lemmas, NAMES[8]: lemmas}
    assert NAMES[8] in claims.line(row, caught) and not claims.fault(row, caught)
    missed = caught | {NAMES[8]: {own.point: lemmas[row.point]}}
    assert "not caught" in claims.fault(row, missed)


def test_a_searched_ratio_is_shown_and_a_counterexample_is_a_fault(lemmas):
    row = dataclasses.replace(LEMMAS[0], worst=Worst(8, "search"))

    def figures(ratio, verdict):
        report = Report({"ratio": Finding(ratio, ratio, ratio, verdict=verdict)})
        return {NAMES[5]: lemmas, NAMES[8]: {"search": report}}

    within = figures(0.483, Verdict.NOT_REFUTED)
    assert f"[0.48]({NAMES[8]}.png)" in claims.line(row, within)
    assert not claims.fault(row, within)
    assert "worst instance" in claims.fault(row, figures(1.5, Verdict.VIOLATED))
