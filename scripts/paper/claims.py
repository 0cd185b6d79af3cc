"""The claims page: a verdict for every theorem and corollary, from the figures' runs."""

from collections.abc import Mapping

from mcjax.studies import Report
from paper.panels import Reports

# The statement, the instance, and the figure, point and finding that test it.
PL = [
    ("Theorem 3.1 (A.4)", "two states, k0 = 1.5e6", 5, "3.1", "Theorem A.4"),
    ("Theorem 3.2 (D.1)", "two states, k0 = 62,715", 5, "3.2", "Theorem D.1"),
    ("Theorem 3.3 (B.1)", "sticky two states, k0 = 14,674", 5, "3.3", "Theorem B.1"),
    ("Corollary 5.3(1)", "token, a practical k0", 1, "token", "Theorem A.4"),
    ("Corollary 5.3(2)", "token, the least admissible k0", 5, "token", "Theorem B.1"),
    ("Corollary 5.6(1)", "min-sep, a practical k0", 1, "min-sep", "Theorem A.4"),
    ("Corollary 5.6(2)", "min-sep, the least admissible k0", 5, "min-sep", "Theorem B.1"),
    ("Corollary 5.9(1)", "system, a practical k0", 1, "system", "Theorem A.4"),
    ("Corollary 5.9(2)", "system, the least admissible k0", 5, "system", "Theorem B.1"),
    *(
        (name, "two Hessians, every step", 5, "lemmas", name)
        for name in (
            "Lemma 4.2",
            "Lemma C.1",
            "Corollary C.3",
            "Lemma C.5",
            "Lemma C.7",
            "Lemma C.9",
        )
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
    ("Theorem 6(1)", "bilinear", 11, "bilinear", "Theorem 6"),
    ("Theorem 6(2)", "non-smooth", 11, "non-smooth", "Theorem 6"),
    ("Theorem 7(1)", "bilinear", 11, "bilinear", "Theorem 7"),
    ("Theorem 7(2)", "non-smooth", 11, "non-smooth", "Theorem 7"),
    ("Theorem 8(1)", "strongly concave", 11, "concave", "Theorem 8"),
    ("Theorem 8(2)", "non-smooth, strongly concave", 11, "non-smooth, concave", "Theorem 8"),
    ("Theorem 9(1)", "bilinear", 11, "bilinear", "Theorem 9"),
    ("Theorem 9(2)", "non-smooth", 11, "non-smooth", "Theorem 9"),
    ("Theorem 10", "strongly concave", 11, "concave", "Theorem 10"),
    ("Lemma A.4", "logistic, i.i.d.", 9, "logistic", "Lemma A.4 [iid]"),
    ("Theorem B.1", "logistic, i.i.d.", 10, "logistic", "Theorem B.1"),
    ("Theorem B.1", "absolute loss, nearly tight", 10, "tight", "Theorem B.1"),
    ("Theorem B.2", "logistic, i.i.d.", 10, "logistic", "Theorem B.2"),
    ("Theorem B.3", "sigmoid, i.i.d.", 10, "sigmoid", "Theorem B.3"),
    ("Theorem B.3, averaged", "sigmoid, i.i.d.", 10, "sigmoid", "Theorem B.3 mean"),
    ("Theorem C.3, weak gap", "non-smooth", 11, "non-smooth", "Theorem C.3 weak"),
    ("Theorem C.3", "bilinear, T = n", 11, "bilinear", "Theorem C.3"),
    ("Theorem C.3", "bilinear, T up to 262,144", 11, "tail", "Theorem C.3"),
    ("Theorem C.4", "bilinear, T up to 262,144", 11, "tail", "Theorem C.4"),
]
NOT_DRAWN = {
    *((5, point) for point in ("token", "min-sep", "system", "lemmas")),
    *((10, "tight"), (11, "non-smooth, concave"), (11, "tail")),
}
PAPERS = {
    "High-Probability Bounds for SGD under the Polyak-Łojasiewicz Condition "
    "with Markovian Noise": PL,
    "Stability and Generalization for Markov Chain Stochastic Gradient Methods": STABILITY,
}
_PREFACE = """# The verdict on every theorem

`make figures` writes this page from the figures' runs. Looseness is the bound over the
measurement where the two are closest, which for a bound that starts near the initial gap is the
first step. The [verdicts](../docs/statistics.md) speak only of these instances and horizons. The
bounds are those of the [errata](../docs/errata.md), which also name the printed propositions and
lemmas that are false.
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
            figure = figures[number]
            found = reports[figure][point][name]
            remarks = [f"needs {h.statement}" for h in found.hypotheses if h.status == "failed"]
            remarks += _at_the_horizon(reports[figure][point], name)
            remarks += [] if found.proved else ["the proof has a gap"]
            is_drawn = (number, point) not in NOT_DRAWN
            link = f"[{number}]({figure}.png)" if is_drawn else f"[not drawn]({figure}.toml)"
            cells = statement, instance, found.verdict, _rounded(found.looseness), link
            lines.append(f"| {' | '.join([*cells, '; '.join(remarks)])} |")
        lines.append("")
    return "\n".join(lines)


def _at_the_horizon(report: Report, name: str) -> list[str]:
    curves = report.curves.get("gap", {})
    if name not in curves:
        return []
    bound, truth = curves[name], curves["mean" if name == "Theorem B.1" else "quantile 0.95"]
    factor, fall = bound.value[-1] / truth.value[-1], bound.value[-1] / bound.value[0]
    return [
        f"by step {_rounded(bound.x[-1])} the bound has fallen to {_rounded(fall)} of its start, "
        f"and is {_rounded(factor)} times the truth"
    ]


def _rounded(number: float) -> str:
    """Two digits, which is about what the runs support."""
    rounded = float(f"{number:.2g}")
    return (
        f"{rounded:g}" if rounded < 1e4 else f"{rounded:.1e}".replace("e+0", "e").replace("+", "")
    )
