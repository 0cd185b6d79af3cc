"""The stability paper's part of the claims page."""

from typing import NamedTuple

from paper.choosing import Reports
from paper.rows import Control, Paper, Row, Worst
from paper.stability_figures import (
    AS_PRINTED,
    CYCLE,
    FIRST_EXAMPLE,
    INDEPENDENT,
    NEVER_MOVES,
    PAIRS,
    REVERSED,
    STICKIER,
    STICKY,
    TOO_SHORT,
    too_long,
)
from paper.stability_remarks import (
    Rate,
    Remark,
    evidence_of,
    exponent,
    growth,
    reach,
    resolution,
    saying,
    with_chain,
)

_SEARCHES = 19  # the figure, whose cases are named by these theorems' numbers
_SEARCHED = ("1(1)", "1(2)", "3", "4", "6(1)", "9(1)")


class _Case(NamedTuple):
    """A case of a figure, and the name of its control, which is the case "POINT, wrong"."""

    instance: str
    sampler: str
    figure: int
    point: str
    chain: str = ""  # its name, if the case has several
    wrong: str | None = None

    def row(self, statement: str, finding: str, *remarks: Remark, is_drawn: bool = True) -> Row:
        def remark(reports: Reports) -> str:
            evidence = evidence_of(reports[self.point], finding, self.chain)
            return "; ".join(filter(None, (say(evidence) for say in (reach, resolution, *remarks))))

        control = Control(self.wrong, f"{self.point}, wrong", finding) if self.wrong else None
        number = statement.removeprefix("Theorem ")
        return Row(
            statement,
            self.instance,
            self.figure,
            self.point,
            with_chain(finding, self.chain),
            sampler=self.sampler,
            control=control,
            worst=Worst(_SEARCHES, number) if number in _SEARCHED else None,
            remark=remark,
            is_drawn=is_drawn,
        )


_LOGISTIC = _Case("logistic, radius 16", CYCLE, 8, "logistic", "cycle", too_long(1000))
_HINGE = _Case("hinge, radius 16", CYCLE, 8, "hinge")
_LINEAR = _Case("linear, nearly tight", CYCLE, 8, "linear", wrong=too_long(10))
_STAIRCASE = _Case("staircase", STICKY, 8, "staircase", wrong=too_long(30))
_WIDE_LOGISTIC = _Case("logistic, radius 16", STICKY, 9, "wide logistic")
_WIDE_HINGE = _Case("hinge, radius 16", STICKY, 9, "wide hinge")
_LOGISTIC_RISK = _Case("logistic", STICKY, 9, "logistic", "sticky", NEVER_MOVES)
_MEDIAN_RISK = _Case("smoothed median", STICKY, 9, "median", wrong=NEVER_MOVES)
_SLOW_RISK = _Case("logistic", CYCLE, 9, "logistic", "cycle")
_HINGE_RISK = _Case("hinge", STICKY, 9, "hinge", wrong=NEVER_MOVES)
_FIXED_LOGISTIC = _Case("logistic", STICKY, 10, "logistic", wrong=REVERSED)
_ABSOLUTE = _Case("absolute loss, nearly tight", STICKY, 10, "tight", wrong=AS_PRINTED)
_SIGMOID = _Case("sigmoid", STICKY, 10, "sigmoid", wrong=TOO_SHORT)
_NOISY = _Case("noisy game", STICKY, 11, "noisy")
_MANY_RUNS = _Case("noisy game", STICKY, 11, "noisy, many runs")
_NOISY_KINKED = _Case("noisy game, non-smooth", STICKIER, 11, "noisy, non-smooth")
_DRIFTING = _Case("drifting game", STICKY, 11, "drifting", wrong=REVERSED)
_KINKED = _Case("drifting game, non-smooth", STICKY, 11, "drifting, non-smooth", wrong=REVERSED)
_FIXED_GAME = _Case("drifting game, fixed data", STICKY, 11, "fixed", wrong=REVERSED)
_AUC = _Case("square-loss AUC", STICKY, 12, "saddle")
_PAIRWISE = _Case("pairwise AUC", PAIRS, 12, "pair chain")

_SWEEP = "sticky, stay 0 to 0.999"
_MEDIAN = _Case("median", _SWEEP, 18, "median", wrong=INDEPENDENT)
_SMOOTH_MEDIAN = _Case("smoothed median", _SWEEP, 18, "smooth median", wrong=INDEPENDENT)
_CORNERED = _Case("cornered game", _SWEEP, 18, "game", wrong=INDEPENDENT)
_FIXED_START = _Case(
    "logistic", "sticky, stay 0 to 0.99, from one example", 20, "sgd", wrong=FIRST_EXAMPLE
)
_ASYMMETRIC = _Case("smoothed median", "de Bruijn shift", 20, "de Bruijn", wrong=NEVER_MOVES)

_ROOT_N = Rate("1/√n", 0)
_ROOT_LOG_N = Rate("√(log n / n)", 0.5)
_LOG_N = Rate("log n / √n", 1)
_ROOT_LOG_T = Rate("√(log T / T)", 0.5)
_LOG_T = Rate("log T / √T", 1)

_BLIND_TO_SIGN = saying("a reversed gradient would pass too: it descends 1 − f, to a flat point")
_ANY_METHOD = saying("it holds for every method, so no wrong method can be a control")
_START_DOMINATES = saying("the start dominates this risk, and the control is only just caught")
_IMPLIED = saying("it follows from Theorems 5(1) and 6(1)")

_ROWS = [
    _LOGISTIC.row("Theorem 1(1)", "Theorem 1"),
    _LINEAR.row("Theorem 1(1)", "Theorem 1"),
    _FIXED_START.row("Theorem 1(1), Remark 3", "Theorem 1"),
    _PAIRWISE.row("Theorem 1(1), doubled", "Theorem 1"),
    _HINGE.row("Theorem 1(2)", "Theorem 1"),
    _STAIRCASE.row("Theorem 1(2)", "Theorem 1"),
    _WIDE_LOGISTIC.row("Theorem 2(1)", "Theorem 2"),
    _LINEAR.row("Theorem 2(1)", "Theorem 2", is_drawn=False),
    _WIDE_HINGE.row("Theorem 2(2)", "Theorem 2"),
    _MEDIAN_RISK.row("Theorem 3", "Theorem 3", exponent(_ROOT_LOG_N)),
    _SMOOTH_MEDIAN.row("Theorem 3", "Theorem 3", growth),
    _LOGISTIC_RISK.row("Theorem 3", "Theorem 3", exponent(_ROOT_LOG_N), _START_DOMINATES),
    _SLOW_RISK.row("Theorem 3", "Theorem 3", saying("1/log(1/λ) grows as n² on this chain")),
    _ASYMMETRIC.row("Theorem 3 without symmetry, Remark 4", "Theorem 3", is_drawn=False),
    _HINGE_RISK.row("Theorem 4", "Theorem 4", exponent(_ROOT_N)),
    _MANY_RUNS.row("Theorem 5(1)", "Theorem 5(1)", _ANY_METHOD, is_drawn=False),
    _MANY_RUNS.row("Theorem 5(2)", "Theorem 5(2)", _ANY_METHOD, is_drawn=False),
    _NOISY._replace(wrong=too_long(100)).row("Theorem 6(1)", "Theorem 6"),
    _AUC.row("Theorem 6(1)", "Theorem 6"),
    _NOISY_KINKED.row("Theorem 6(2)", "Theorem 6", is_drawn=False),
    _NOISY.row("Theorem 7(1)", "Theorem 7", _IMPLIED, is_drawn=False),
    _NOISY_KINKED.row("Theorem 7(2)", "Theorem 7", is_drawn=False),
    _NOISY.row("Theorem 8(1)", "Theorem 8"),
    _NOISY_KINKED.row("Theorem 8(2)", "Theorem 8", is_drawn=False),
    _DRIFTING.row("Theorem 9(1)", "Theorem 9", exponent(_LOG_N, "as its proof gives √log n")),
    _KINKED.row("Theorem 9(2)", "Theorem 9", exponent(_ROOT_N)),
    _DRIFTING.row("Theorem 10", "Theorem 10", exponent(_ROOT_LOG_N)),
    _AUC.row("Theorem 10", "Theorem 10", exponent(_ROOT_LOG_N), saying("its step size is capped")),
    _HINGE_RISK._replace(wrong=None).row("Lemma A.4", "Lemma A.4", _ANY_METHOD, is_drawn=False),
    _FIXED_LOGISTIC.row("Theorem B.1", "Theorem B.1", exponent(_ROOT_LOG_T)),
    _ABSOLUTE.row("Theorem B.1", "Theorem B.1"),
    _MEDIAN.row("Theorem B.1", "Theorem B.1", growth),
    _FIXED_LOGISTIC.row("Theorem B.2", "Theorem B.2", exponent(_ROOT_LOG_T)),
    _SIGMOID.row("Theorem B.3", "Theorem B.3", exponent(_LOG_T), _BLIND_TO_SIGN),
    _SIGMOID.row("Theorem B.3, averaged", "Theorem B.3 mean", exponent(_LOG_T), _BLIND_TO_SIGN),
    _DRIFTING.row(
        "Theorem C.3, weak gap", "Theorem C.3 weak", exponent(_ROOT_LOG_N), is_drawn=False
    ),
    _FIXED_GAME.row("Theorem C.3", "Theorem C.3", exponent(_ROOT_LOG_T)),
    _CORNERED.row("Theorem C.3", "Theorem C.3", growth),
    _FIXED_GAME.row("Theorem C.4", "Theorem C.4", exponent(_ROOT_LOG_T)),
]

_LESSON = (
    "No corrected bound was violated, but Theorem B.1 as printed is (figure 10). On instances "
    "built to show it, the error grows with 1/(1 − λ(P)) over three decades, and the bound for "
    "independent draws fails. The theorems are over 100 times too high there (figure 18). On a "
    "logistic loss a slow chain hardly changes the risk (figure 9). Instances without noise need "
    "86% of Theorem 3, 68% of Theorem 4 and 99% of Theorem B.1. The stability stayed below a "
    "third of Theorem 1 and a tenth of Theorem 6, also in small searches (figure 19). A slow "
    "chain can make one example exceed Theorem 1, so Remark 3's average is needed (figure 20). "
    "On a real AUC problem Theorem 10 is vacuous (figure 12)."
)

PAPER = Paper(
    "Stability and Generalization for Markov Chain Stochastic Gradient Methods",
    _LESSON,
    _ROWS,
)
