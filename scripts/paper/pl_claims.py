"""The PL paper's part of the claims page."""

from mcjax.stats import Finding
from mcjax.studies import Report
from paper.choosing import Reports
from paper.rows import Control, Paper, Row, Worst, rounded

_LESSON = """\
No corrected bound was violated, but the test of Corollary 5.6(1) is inconclusive. On two \
states the mean gap grows in proportion to the mixing time t, as its bound does. From the \
optimum, that bound is 17 times the mean on the worst instance found. For the high-probability \
bounds the factor is 9,400 or 4e5, so their tests catch only gross faults (figure 5). Whether \
Theorem 3.1 needs t² or only t stays open. No instance found needs t², but only two states were \
searched up to t = 64, far below the theorem's k0 (figure 4). The mean gap usually fell as 1/k, \
also on a non-convex function. It fell faster for models that interpolate and under balls in \
bins (figures 14 and 15). It fell more slowly with other step sizes, with clipping, or without \
the PL condition (figures 6, 15 and 16)."""

_NON_CONVEX = "non-convex x² + 3 sin² x"
_SKEWED = "a chain with the distribution 90:10"
_RARE = "a sampling probability ρ that is 100 times too small"
_SLOW = "distance, t=32"
_MIN_SEP = "b-min-sep, b = 2"
_KARATE = "Metropolis walk, karate graph"
_TRAJECTORY = "one trajectory of the system"


def _exponent(rate: Finding) -> str:
    text = f"mean's exponent {rate.value:.2f} [{rate.low:.2f}, {rate.high:.2f}], claimed -1"
    return text.replace("-", "−")


def _weakness(report: Report, control: str) -> str:
    curves = report.curves["gap"]
    share = rounded(curves["bound"].value[-1] / curves["worst case"].value[-1])
    outcome = "catches" if report[control].verdict == "violated" else "misses"
    return (
        f"the bound ends at {share} times the largest possible gap, "
        f"and the test {outcome} the control {control}"
    )


def _trial(
    statement: str,
    instance: str,
    figure: int,
    point: str,
    *,
    sampler: str,
    control: str,
    wrong: str | None = None,
    is_searched: bool = False,
    is_weak: bool = False,
    is_drawn: bool = True,
) -> Row:
    """A row for a test at the least admissible k0.

    `control` is the experiment's name for the control, and `wrong` a fuller one for the page.
    """

    def remark(reports: Reports) -> str:
        report = reports[point]
        step_size = f"aμ = {report['a mu'].value:g}, k0 = {rounded(report['k0'].value)}"
        weakness = [_weakness(report, control)] if is_weak else []
        return "; ".join([*weakness, step_size, _exponent(report["rate"])])

    return Row(
        statement,
        instance,
        figure,
        point,
        "theorem",
        sampler=sampler,
        control=Control(wrong or control, point, control),
        worst=Worst(figure, f"worst {point}") if is_searched else None,
        remark=remark,
        is_drawn=is_drawn,
    )


def _practical(statement: str, instance: str, figure: int, point: str, *, sampler: str) -> Row:
    """A row for a high-probability bound at a k0 that one would use."""
    return Row(
        statement,
        f"{instance}, a practical k0",
        figure,
        point,
        "Theorem A.4",
        sampler=sampler,
        remark=lambda reports: _exponent(reports[point]["rate"]),
    )


def _lemma(name: str, control: Control) -> Row:
    instance = "two Hessians, every step"
    sampler = "two states, flip 0.1"
    return Row(name, instance, 5, "lemmas", name, sampler=sampler, control=control, is_drawn=False)


_THEOREMS = [
    _trial(
        "Theorem 3.1 (A.4)",
        "field x ∓ 1, δ = 0.05",
        5,
        "3.1",
        sampler="two states, flip 0.25",
        control="flip 1e-8",
        wrong="a chain that almost never moves: its t is 2.5e7 times larger",
        is_searched=True,
    ),
    _practical("Theorem 3.1 (A.4)", _NON_CONVEX, 16, "practical", sampler="two states, flip 0.25"),
    _trial(
        "Theorem 3.2 (D.1)",
        "field x ∓ 1, δ = 0.05",
        5,
        "3.2",
        sampler="i.i.d., as it requires",
        control="law 65:35",
        wrong="draws with the distribution 65:35",
        is_searched=True,
    ),
    _trial(
        "Theorem 3.3 (B.1)",
        "field x ∓ 1, A = 50 declared",
        5,
        "3.3",
        sampler="two states, flip 0.1",
        control="flip 0.002",
        wrong="a chain whose t is 50 times larger",
        is_searched=True,
    ),
    Row(
        "Theorem 3.3 (B.1)",
        "field x ∓ 1, A = 50 declared",
        5,
        _SLOW,
        "theorem",
        sampler="two states, t = 32",
        control=Control("the bound for independent draws", _SLOW, "wrong t"),
    ),
    _trial(
        "Theorem 3.3 (B.1)",
        _NON_CONVEX,
        16,
        "3.3",
        sampler="two states, flip 0.25",
        control="law 90:10",
        wrong=_SKEWED,
    ),
    _trial(
        "Theorem 3.3 (B.1)",
        "4 × 2 regression of rank 1",
        14,
        "singular",
        sampler=_MIN_SEP,
        control="frozen",
        wrong="one batch for ever",
        is_drawn=False,
    ),
]

_TOKEN = [
    _trial(
        "Corollary 5.3(1)",
        "two nodes: the runs of Theorem 3.1",
        5,
        "3.1",
        sampler="two states, flip 0.25",
        control="law 90:10",
        wrong=_SKEWED,
    ),
    _practical("Corollary 5.3(1)", "diabetes table", 1, "token", sampler=_KARATE),
    _trial(
        "Corollary 5.3(2)",
        "3 × 2 regression of rank 1",
        13,
        "5.3(2)",
        sampler="Metropolis walk, path of 3 nodes",
        control="slow token",
        wrong="a token that moves once in 3,000 steps",
    ),
    _trial(
        "Corollary 5.3(2)",
        "diabetes table, from the optimum",
        13,
        "5.3(2), karate",
        sampler=_KARATE,
        control="frozen token",
        wrong="a token that never moves",
    ),
]

_SUBSAMPLING = [
    _trial(
        "Corollary 5.6(1)",
        "one example, δ = 0.1",
        13,
        "5.6(1)",
        sampler=_MIN_SEP,
        control="ρ ÷ 100",
        wrong=_RARE,
        is_weak=True,
    ),
    _practical(
        "Corollary 5.6(1)", "16 × 64 regression", 14, "regression, rank=16", sampler=_MIN_SEP
    ),
    _trial(
        "Corollary 5.6(2)",
        "16 × 64 regression, orthogonal rows",
        13,
        "5.6(2)",
        sampler=_MIN_SEP,
        control="ρ ÷ 100",
        wrong=_RARE,
    ),
    Row(
        "Corollary 5.6(2)",
        "4 × 2 regression of rank 1",
        14,
        "singular",
        "corollary",
        sampler=_MIN_SEP,
        is_drawn=False,
    ),
]

_SYSTEM = [
    _trial(
        "Corollary 5.9(1)",
        "F = 0.25, shocks ±1, δ = 0.1",
        13,
        "5.9(1)",
        sampler=_TRAJECTORY,
        control="alternating shocks",
    ),
    _practical("Corollary 5.9(1)", "3 × 3 system", 1, "system", sampler=_TRAJECTORY),
    _trial(
        "Corollary 5.9(2)",
        "F = 0.25, shocks ±1",
        13,
        "5.9(2)",
        sampler=_TRAJECTORY,
        control="alternating shocks",
    ),
]

_LEMMAS = [
    _lemma("Lemma 4.2", Control("a C that is 4 times too small", "lemmas, wrong C", "Lemma 4.2")),
    *(
        _lemma(name, Control("the t of independent draws", "lemmas, wrong t", name))
        for name in ("Lemma C.1", "Corollary C.3", "Lemma C.5", "Lemma C.7", "Lemma C.9")
    ),
]

PAPER = Paper(
    "High-Probability Bounds for SGD under the Polyak-Łojasiewicz Condition with Markovian Noise",
    _LESSON,
    [*_THEOREMS, *_TOKEN, *_SUBSAMPLING, *_SYSTEM, *_LEMMAS],
)
