"""The committed claims page agrees with the code that writes it, and with new runs."""

import dataclasses
import math
import re
import tomllib

import jax
import make_figures
import pytest
from paper import claims
from paper.choosing import figure_number
from paper.layouts import LAYOUTS

import mcjax
from mcjax.stats import Verdict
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


def test_the_page_has_the_scripts_rows_none_violated_and_each_holds_with_a_caught_control():
    for row, line in zip(ROWS, LINES, strict=True):
        statement, instance, sampler, verdict, _, _, control, link, _ = cells(line)
        assert (statement, instance, sampler) == (row.statement, row.instance, row.sampler)
        assert sampler and NAMES[row.figure] in link, line
        assert verdict != "violated", line
        assert bool(control) == (verdict == "holds"), line
        assert claims.NOT_CAUGHT not in control, line


def test_every_row_and_control_is_a_case_of_its_figure():
    for row in ROWS:
        cases = tomllib.loads((FIGURES / f"{NAMES[row.figure]}.toml").read_text())["cases"]
        for point in {row.point, row.control.point if row.control else row.point}:
            assert re.sub(r", \w+=\w+$", "", point) in cases or point in cases, row


def test_new_runs_give_the_rows_of_the_lemmas(lemmas):
    assert len(LEMMAS) == 6
    for row in LEMMAS:
        assert claims.line(row, NAMES[5], lemmas) in LINES
        assert not claims.fault(row, lemmas)


def test_a_control_that_passes_and_a_violated_claim_are_faults(lemmas):
    for row in LEMMAS:
        harmless_control = {**lemmas, row.control.point: lemmas[row.point]}
        assert claims.NOT_CAUGHT in claims.line(row, NAMES[5], harmless_control)
        assert "not caught" in claims.fault(row, harmless_control)
        assert "violated" in claims.fault(row, {**lemmas, row.point: lemmas[row.control.point]})


def test_a_bound_that_no_factor_would_refute_is_a_fault(lemmas):
    row = dataclasses.replace(LEMMAS[0], control=None)
    finding = lemmas[row.point][row.finding]
    assert finding.verdict == Verdict.HOLDS and not claims.fault(row, lemmas)
    irrefutable = dataclasses.replace(finding, refuting_factor=math.inf)
    assert "not caught" in claims.fault(row, {row.point: Report({row.finding: irrefutable})})
