"""A report as text, HTML, a DataFrame and LaTeX."""

import math
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from mcjax.stats import Claim, Finding, Hypothesis, MainText, Verdict, judge_exact
from mcjax.studies import Report

NAN = math.nan
NAMES = [
    "[red]a[/red] :smile:",
    "*<b>|x_1^2|</b> & 5% $ #",
    r"\input{x} ~ -- ,, `q' " '"',
    "δ ≤ μ², Łojasiewicz",
]
NOTE = "3 of 9 runs <diverged>."


def claim(verdict, detail="The share that crosses.", **more):
    numbers = {"bound": 0.05, "looseness": 1.27, "last_looseness": 3.5e6, "refuting_factor": 1.75}
    return Finding(0.01025, 0.005417, 0.01749, detail, verdict=verdict, **numbers | more)


FAILED = tuple(Hypothesis(f"k0 >= 1e+12, {'a long story ' * n}", "failed") for n in (20, 1))
REPORT = Report(
    {
        "envelope_constant": Finding(3574, 3574, 3574, "The constant."),
        "Theorem A.4": claim(
            Verdict.NOT_APPLICABLE,
            "Runs.",
            hypotheses=FAILED,
            main_text=MainText("the PL paper", "3.1"),
        ),
        "safe": claim(Verdict.HOLDS),
        "open": claim(Verdict.INCONCLUSIVE, "The share. About 9,000 runs would decide."),
        "wrong": claim(Verdict.VIOLATED, "The share."),
        "deep": Finding(NAN, 2.5, math.inf, "A quantile."),
        "slope": Finding(NAN, NAN, NAN, "The slope. Too few levels.", looseness=NAN),
    },
    notes=(NOTE,),
)
ODD = Report({name: claim(None, f"Of {name}.") for name in NAMES}, notes=tuple(NAMES))


class Texts(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts = []
        self.feed(html)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(autouse=True)
def _wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")


def test_the_table_leads_with_the_violated_claim():
    headings, _, *rows = (re.split(r"  +", line) for line in repr(REPORT).splitlines()[:5])
    assert headings == [
        "verdict",
        "finding",
        "measured",
        "interval",
        "bound",
        "looseness",
        "at horizon",
    ]
    assert rows[0] == [
        "violated",
        "wrong",
        "0.01025",
        "[0.005417, 0.01749]",
        "0.05",
        "1.27",
        "3.5e+06",
    ]
    assert [row[0] for row in rows] == ["violated", "inconclusive", "holds"]


@pytest.mark.parametrize(("terminal", "width"), [(80, 80), (200, 100)])
def test_the_text_fits_and_splits_no_number(monkeypatch, terminal, width):
    monkeypatch.setenv("COLUMNS", str(terminal))
    report = Report({**REPORT, "a long name " * 9: claim(Verdict.HOLDS), "x" * 150: claim(None)})
    for text in (repr(report), report.details()):
        assert max(map(len, text.splitlines())) <= width
        assert "[0.005417, 0.01749]" in text and "3.5e+06" in text
        assert "…" not in text
    assert repr(REPORT).count("envelope_constant") == 2  # in the table too, it is not folded


def test_numbers_too_long_for_the_terminal_stay_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    low, high = -1.23456789011e-100, -1.23456789012e-100
    text = repr(Report({"narrow": Finding(low, high, low, "", high, 1e100, Verdict.VIOLATED)}))
    assert f"[{high}, {low}]" in text and "1e+100" in text


def test_a_claim_that_does_not_apply_takes_a_line_that_names_the_theorem_and_its_need():
    (line,) = (line for line in repr(REPORT).splitlines() if "A.4" in line or "story" in line)
    assert line.startswith("Theorem A.4 (= 3.1)  Needs k0 >= 1e+12")


def test_the_words_of_a_source_give_a_theorem_no_second_number():
    finding = judge_exact(Claim(2.0, source="Theorem 2.1 of the PL paper"), 1.0, what="The gap")
    assert "main text" not in repr(Report({"Theorem A.1": finding}))


def test_a_finding_prints_the_digits_that_show_its_violation():
    finding = judge_exact(Claim(1.0), 1.0004, what="The ratio")
    assert str(finding).startswith("violated: 1.0004 against 1.")


def test_only_the_details_have_the_hypotheses_and_the_refuting_factor():
    for words in ("Fails: k0", "1.75"):
        assert words in REPORT.details()
        assert words not in repr(REPORT)


@pytest.mark.parametrize(
    "reservation", [{"proved": False}, {"hypotheses": [Hypothesis("L", "unknown")]}]
)
def test_a_verdict_with_a_reservation_is_never_shown_without_it(reservation):
    finding = judge_exact(Claim(2.0, **reservation), 1.0, what="The gap")
    (caveat,) = finding.caveats
    assert finding.detail == f"The gap. {caveat}"
    assert finding.detail in repr(Report({"mine": finding}))


def test_a_source_of_several_sentences_is_shown_whole():
    source = "Theorem 3.1. This is no test of Corollary 5.6(1)"
    finding = judge_exact(Claim(2.0, source=source), 1.0, what="The gap")
    assert f"({source}) The gap." in repr(Report({"mine": finding}))


def test_a_narrow_violation_gets_the_digits_that_show_it():
    report = Report({"lemma": judge_exact(Claim(1.0), 1.000002, what="The ratio")})
    assert repr(report).splitlines()[2].split()[:4] == ["violated", "lemma", "1.000002", "1"]
    assert repr(report).splitlines()[2].split()[4] == "0.999998"  # the looseness


def test_rounding_neither_widens_an_interval_nor_moves_it_within_the_bound():
    narrow = Finding(1.0005, 1.00049, 1.00051)
    barely_beyond = Finding(0.95, 0.9, 1.00004, bound=1.0, verdict=Verdict.INCONCLUSIVE)
    text = repr(Report({"narrow": narrow, "open": barely_beyond}))
    assert "[1.00049, 1.00051]" in text
    assert "[0.9, 1.00004]" in text


def test_the_legend_says_when_the_looseness_is_not_the_bound_over_the_value():
    assert "that of the curve" in " ".join(repr(REPORT).split())
    plain = Report({"lemma": judge_exact(Claim(2.0), 0.3, what="The ratio")})
    assert "curve" not in repr(plain)


@pytest.mark.parametrize("view", [repr, Report.details, Report._repr_html_, Report.to_latex])
def test_every_view_has_the_warnings_and_no_nan(view):
    text = view(REPORT)
    for words in ("3 of 9 runs", "would decide", "Too few levels", "unresolved"):
        assert words in text
    assert not re.search(r"\bnan\b", text, re.IGNORECASE)
    assert "Unfinished" in view(Report({}, notes=("Unfinished",)))


def test_names_stay_text_in_print_and_in_html():
    texts = Texts(ODD._repr_html_()).texts
    for name in NAMES:
        assert name in repr(ODD)
        assert texts.count(name) == 3  # as a row, a note and a detail
    assert "\x1b" not in repr(Report({"\x1b[2J": claim(None)}))


def test_the_dataframe_has_the_findings_unrounded():
    frame = REPORT.to_dataframe()
    assert list(frame.index[:3]) == ["wrong", "open", "safe"]
    found = claim(Verdict.NOT_REFUTED, plain_high=0.5, source="Lemma 1", caveats=("One.", "Two."))
    fields = vars(found) | {"caveats": "One. Two."}
    del fields["hypotheses"], fields["main_text"]
    assert Report({"found": found}).to_dataframe().loc["found"].to_dict() == fields
    assert math.isnan(frame.loc["deep", "value"]) and math.isnan(frame.loc["deep", "bound"])
    assert frame.attrs["notes"] == [NOTE]
    assert list(Report({}).to_dataframe().dtypes) == list(frame.dtypes)


def test_latex_has_typeset_numbers_and_no_live_text():
    assert r"$1.27$ & $3.5 \times 10^{6}$ \\" in REPORT.to_latex()
    assert r"unresolved & [$2.5$, $\infty$]" in REPORT.to_latex()
    rows = ODD.to_latex(remarks=False).splitlines()[5:9]
    names = [row.split(" & ")[0] for row in rows]
    assert names[0].startswith("{[}red]")
    assert names[1].startswith(r"{*}{\ensuremath{<}}b{\ensuremath{>}}{\textbar}x{\_}1")
    assert names[2].startswith(r"{\textbackslash}input{\{}x{\}} {\textasciitilde} -{}- ,{},")
    assert ODD.to_latex().isascii()


def test_latex_wraps_a_long_name():
    assert r"{tabular}{lrl}" in Report({"short": Finding(2, 1, 3)}).to_latex()
    assert r"{tabular}{p{0.3\linewidth}rl}" in Report({"long " * 9: Finding(2, 1, 3)}).to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles(tmp_path):
    preamble = (
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{amsmath,amssymb,booktabs}"
    )
    tables = [REPORT, ODD, Report({}), Report({"(中) Жук " * 9: claim(None)})]
    body = "\n".join(report.to_latex() for report in tables)
    (tmp_path / "t.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
