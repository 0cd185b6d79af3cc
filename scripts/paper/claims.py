"""The claims page: a verdict for every theorem and corollary, from the figures' runs."""

from collections.abc import Mapping

from paper.panels import Reports

# The statement, the instance, and the figure, point and finding that test it.
PL = [
    ("Theorem 3.1 (A.4)", "two states, k0 = 1.5e6, 1e8 steps", 5, "3.1", "Theorem A.4"),
    ("Theorem 3.2 (D.1)", "two states, k0 = 62,715, 1e7 steps", 5, "3.2", "Theorem D.1"),
    ("Theorem 3.3 (B.1)", "sticky two states, k0 = 14,674", 5, "3.3", "Theorem B.1"),
    *(
        row
        for number, point in (("5.3", "token"), ("5.6", "min-sep"), ("5.9", "system"))
        for row in (
            (f"Corollary {number}(1)", f"{point}, a practical k0", 1, point, "Theorem A.4"),
            (
                f"Corollary {number}(2)",
                f"{point}, the least admissible k0",
                5,
                point,
                "Theorem B.1",
            ),
        )
    ),
    *(
        (f"Lemma {number}", "sticky two states, every step", 5, "lemmas", f"Lemma {number}")
        for number in ("4.2", "C.1", "C.3", "C.5", "C.7", "C.9")
    ),
]
STABILITY = [
    ("Theorem 1(1)", "logistic, lazy cycle", 8, "logistic", "Theorem 1 [cycle]"),
    ("Theorem 1(1)", "linear, nearly tight", 8, "linear", "Theorem 1"),
    ("Theorem 1(2)", "hinge, lazy cycle", 8, "hinge", "Theorem 1 [cycle]"),
    ("Theorem 1(2)", "staircase, nearly tight", 8, "staircase", "Theorem 1"),
    ("Theorem 2(1)", "logistic, lazy cycle", 9, "logistic", "Theorem 2 [cycle]"),
    ("Theorem 2(2)", "hinge, i.i.d.", 9, "hinge", "Theorem 2"),
    ("Theorem 3", "logistic, i.i.d.", 9, "logistic", "Theorem 3 [iid]"),
    ("Theorem 3", "logistic, lazy cycle", 9, "logistic", "Theorem 3 [cycle]"),
    ("Theorem 4", "hinge, i.i.d.", 9, "hinge", "Theorem 4"),
    ("Theorem 5(1)", "bilinear", 11, "bilinear", "Theorem 5(1)"),
    ("Theorem 5(2)", "strongly concave", 11, "concave", "Theorem 5(2)"),
    *(
        (f"Theorem {number}({part})", point, 11, point, f"Theorem {number}")
        for number in (6, 7)
        for part, point in ((1, "bilinear"), (2, "non-smooth"))
    ),
    ("Theorem 8", "strongly concave", 11, "concave", "Theorem 8"),
    ("Theorem 9(1)", "bilinear", 11, "bilinear", "Theorem 9"),
    ("Theorem 9(2)", "non-smooth", 11, "non-smooth", "Theorem 9"),
    ("Theorem 10", "strongly concave", 11, "concave", "Theorem 10"),
    ("Lemma A.4", "logistic, i.i.d.", 9, "logistic", "Lemma A.4 [iid]"),
    ("Theorem B.1", "logistic, i.i.d.", 10, "logistic", "Theorem B.1"),
    ("Theorem B.1", "absolute loss, nearly tight", 10, "tight", "Theorem B.1"),
    ("Theorem B.2", "logistic, i.i.d.", 10, "logistic", "Theorem B.2"),
    ("Theorem B.3", "sigmoid, i.i.d.", 10, "sigmoid", "Theorem B.3"),
    ("Theorem C.3", "bilinear, T up to 262,144", 11, "tail", "Theorem C.3"),
    ("Theorem C.4", "bilinear, T up to 262,144", 11, "tail", "Theorem C.4"),
]
PAPERS = {
    "High-Probability Bounds for SGD under the Polyak-Łojasiewicz Condition "
    "with Markovian Noise": PL,
    "Stability and Generalization for Markov Chain Stochastic Gradient Methods": STABILITY,
}
_PREFACE = """# The verdict on every theorem

`make figures` writes this page from the figures' runs. Looseness is the bound over the measurement
where the two are closest, which for a bound that starts at the initial gap is the first step. The
bounds are those of the [errata](../docs/errata.md); the [verdicts](../docs/statistics.md) speak
only of these instances and horizons.
"""


def page(reports: Mapping[str, Reports]) -> str:
    figures, lines = {int(name[:2]): name for name in reports}, [_PREFACE]
    for paper, rows in PAPERS.items():
        lines += [
            f"## {paper}\n",
            "| Statement | Instance | Verdict | Looseness | Figure | Remark |",
            "|---" * 6 + "|",
        ]
        for statement, instance, number, point, name in rows:
            found = reports[figures[number]][point][name]
            remarks = [f"needs {h.statement}" for h in found.hypotheses if h.status == "failed"]
            remarks += ["the proof has a gap"] * (not found.proved)
            link = f"[{number}]({figures[number]}.png)"
            cells = statement, instance, found.verdict, f"{found.looseness:.3g}"
            lines.append(f"| {' | '.join([*cells, link, '; '.join(remarks)])} |")
        lines.append("")
    return "\n".join(lines)
