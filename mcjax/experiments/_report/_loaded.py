"""What a batch is loaded as."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax

from mcjax.display import formatting, html
from mcjax.experiments._report import _overview, _xarray
from mcjax.experiments._spec._parameters import Parameters
from mcjax.studies import Report

if TYPE_CHECKING:
    import xarray

_MOST_SHOWN_POINTS = 30


class Reports(dict[str, Report]):
    """A dict of a batch's reports by their points' labels, which knows what was swept.

    `load` returns one. A label names the point's case and its swept values, such as "a=2".
    Printed, or in a notebook, it shows a row for each point, and the notes.

    Examples:
        >>> from mcjax.stats import Finding
        >>> from mcjax.studies import Report
        >>> Reports({"a=2": Report({"mean": Finding(2.0, 1.5, 2.5)})}, {})
        1 point.
        <BLANKLINE>
        point  mean  interval
        -----------------------
        a=2       2  [1.5, 2.5]
    """

    def __init__(self, reports: Mapping[str, Report], parameters: Parameters) -> None:
        super().__init__(reports)
        self._parameters = parameters

    def __repr__(self) -> str:
        return formatting.paragraphs(
            formatting.prose(self._headline()),
            formatting.table_text(self._first_points()),
            formatting.notes_text(_overview.notes(self)),
        )

    def _repr_html_(self) -> str:
        return html.for_notebook(
            html.headline(self._headline()),
            html.table(self._first_points()),
            html.notes(_overview.notes(self)),
        )

    def _headline(self) -> str:
        is_cut = len(self) > _MOST_SHOWN_POINTS
        cut = f" The first {_MOST_SHOWN_POINTS} points:" if is_cut else ""
        return _overview.headline(self) + cut

    def _first_points(self) -> formatting.Table:
        return _overview.table(dict(list(self.items())[:_MOST_SHOWN_POINTS]))

    def to_xarray(self, case: str | None = None) -> "xarray.Dataset":
        """Lay the findings out along the dimensions "finding", "case" and each swept parameter.

        Args:
            case: Take only this case, along only the parameters and values that it sweeps.

        Returns:
            A dataset whose variables are a `Finding`'s value, low, high, bound, looseness, proved,
            verdict, last_looseness, refuting_factor and plain_high. If a parameter has one of the
            last three names, the variable's ends in an underscore.

            So `to_xarray()["value"].sel(finding="mean", a=2)` is `self["a=2"]["mean"].value`. The
            coordinate "point" has the labels. A combination that is no point has NaN and no
            label. A case that does not sweep a parameter lies at its last coordinate, NaN or "".
        """
        if case is None:
            return _xarray.of_all(self, self._parameters)
        return _xarray.of_case(self, self._parameters, case)


def _as_plain_dict(reports: dict[str, Report]) -> tuple[list[dict[str, Report]], None]:
    return [dict(reports)], None


# JAX would take a subclass of dict for a leaf, where `jax.tree.map` should reach the reports.
jax.tree_util.register_pytree_node(Reports, _as_plain_dict, lambda _, children: children[0])
