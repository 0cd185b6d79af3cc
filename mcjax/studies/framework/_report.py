"""What a study returns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax.display import html
from mcjax.stats import Finding
from mcjax.studies.framework import _table, _views

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Curve:
    """A quantity along an axis, such as the step. Only a measured curve has an interval.

    A report's curves are `report.curves[quantity][label]`, and `plot.curves` draws them.

    Attributes:
        axis: What x is, such as "step".
        x: The places along the axis.
        value: The quantity at each x; NaN where the runs do not resolve it.
        low: The lower limit at each x. Without sampling error it equals the value.
        high: The upper limit at each x.
        kind: "measured", "exact" for a value that theory gives, or "bound".
        plain_high: At each x that splitting measured, the upper limit that plain runs alone
            guarantee, and NaN at the others. It may be None if there is no such x.

    Examples:
        >>> k = np.array([1, 10, 100])
        >>> Curve("step", k, 1 / k, 1 / k, 1 / k, "bound").value
        array([1.  , 0.1 , 0.01])
    """

    axis: str
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    kind: Literal["measured", "exact", "bound"]
    plain_high: np.ndarray | None = None


def measured_curve(axis: str, x: ArrayLike, estimate: Iterable[ArrayLike]) -> Curve:
    """The curve of an estimate: its values and limits, and for splitting those of plain runs."""
    value, low, high, *plain_high = (np.ravel(part).astype(float) for part in estimate)
    return Curve(axis, np.ravel(x), value, low, high, "measured", *plain_high)


def known_curve(
    axis: str, x: ArrayLike, value: ArrayLike, kind: Literal["exact", "bound"]
) -> Curve:
    """A curve without sampling error."""
    value = np.broadcast_to(np.asarray(value, float), np.shape(x))
    return Curve(axis, np.asarray(x), value, value, value, kind)


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, Finding]):
    """What a study found: a mapping from names to `stats.Finding`s.

    It prints, and shows in a notebook, as a table that begins with the violated claims:

    | Column | Holds |
    |---|---|
    | verdict | What the runs say of a claim. A plain measurement has none. |
    | measured, interval | The value, or "unresolved", with its interval: 99% by default |
    | plain runs guarantee | Beside a number from splitting, the upper limit to rely on |
    | bound | What the value may not exceed. For a share of runs that cross, that is delta. |
    | looseness | How many times too large the bound is, where it comes closest |
    | at horizon | The same at the last step or point |

    Attributes:
        findings: The findings by name; `report[name]` is one of them.
        curves: The curves behind the findings, as `curves[quantity][label]`.
        notes: What was skipped, and what a reader should know. Every view shows them.
        results: The simulations, by the names of their jobs: `Result`s, or `Gaps` in summary mode.

    Examples:
        >>> from mcjax import stats
        >>> report = Report({"my bound": stats.crossing(np.full(1000, 0.5), delta=0.05)})
        >>> report.to_dataframe().loc["my bound", "verdict"]
        'holds'
        >>> print(report)  # doctest: +ELLIPSIS
        verdict  finding   measured  interval       bound  looseness
        ------------------------------------------------------------
        holds    my bound         0  [0, 0.005284]   0.05          2
        <BLANKLINE>
        Intervals are 99% by default. Looseness is how many times ...
        <BLANKLINE>
        my bound  0 of 1,000 runs cross.
    """

    findings: Mapping[str, Finding]
    curves: Mapping[str, Mapping[str, Curve]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    results: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Finding:
        if name not in self.findings:
            raise KeyError(f"There is no finding {name!r}. {checks.suggestion(name, self)}")
        return self.findings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __repr__(self) -> str:
        return _views.brief_text(self.findings, self.notes)

    def _repr_html_(self) -> str:
        return html.for_notebook(_views.report_html(self.findings, self.notes))

    def details(self) -> str:
        """All that the report has to say, as text to print.

        Returns:
            The table, with the claims that do not apply too; for each finding its whole detail,
            its hypotheses and the factor that would have refuted it; and the notes.

        Examples:
            >>> from mcjax.stats import Finding
            >>> report = Report({"mean": Finding(2.0, 1.5, 2.5, "The mean gap.")})
            >>> "The mean gap." in report.details()
            True
        """
        return _views.full_text(self.findings, self.notes)

    def to_dataframe(self) -> "pandas.DataFrame":
        """The table with its numbers unrounded.

        Returns:
            A row for each finding, indexed by its name, in the printed order. The columns are a
            `Finding`'s verdict, value, low, high, plain_high, bound, looseness, last_looseness,
            refuting_factor, proved, source, caveats and detail. A number that is absent or
            unresolved is NaN, and an absent verdict is "". The notes are in `attrs["notes"]`.

        Examples:
            >>> from mcjax.stats import Finding
            >>> report = Report({"mean": Finding(2.0, 1.5, 2.5)})
            >>> report.to_dataframe()["high"].to_dict()
            {'mean': 2.5}
        """
        frame = _table.findings_frame(_table.in_order(self.findings).items())
        frame.attrs["notes"] = list(self.notes)
        return frame

    def to_latex(self, *, remarks: bool = True) -> str:
        r"""The table for a paper, with the notes below it.

        The preamble needs `\usepackage[T1]{fontenc}` and `\usepackage{amsmath,amssymb,booktabs}`.
        Names and notes are printed as they are written, and are never read as LaTeX. A character
        that those packages lack is given by its code point, such as U+4E2D.

        Args:
            remarks: Whether to say, below the table, what the columns and the rows mean.

        Returns:
            A `tabular` in a small size, to put in a `table` environment.

        Examples:
            >>> from mcjax.stats import Finding
            >>> report = Report({"x_1": Finding(2e-9, 1e-9, float("inf"))})
            >>> print(report.to_latex(remarks=False))
            {\footnotesize\setlength{\tabcolsep}{4pt}%
            \begin{tabular}{lrl}
            \toprule
            finding & measured & interval \\
            \midrule
            x{\_}1 & $2 \times 10^{-9}$ & [$1 \times 10^{-9}$, $\infty$] \\
            \bottomrule
            \end{tabular}
            }
            <BLANKLINE>
        """
        return _views.latex(self.findings, self.notes, remarks=remarks)
