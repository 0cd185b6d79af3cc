"""What the claims page says of a paper: its statements, each with a test and a control."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from paper.choosing import Reports


class Control(NamedTuple):
    """Something wrong, by its name, and the finding in which the row's own test must catch it.

    It is a wrong method, a wrong sampler or a dropped term, by default in the row's figure.
    """

    name: str
    point: str
    finding: str
    figure: int | None = None


class Worst(NamedTuple):
    """Where a search has left its largest ratio of the measurement to the row's bound."""

    figure: int
    point: str
    finding: str = "ratio"


@dataclass(frozen=True)
class Row:
    """A paper's statement, the instance on which it is tested, and where its verdict is found.

    Attributes:
        point: The label of a report of the figure's experiment.
        control: Without one, the page says that the row has none.
        worst: The search over instances whose ratio stands beside the looseness.
        remark: Words on what the figure's reports show, such as a fitted rate. They stand below
            the table.
    """

    statement: str
    instance: str
    figure: int
    point: str
    finding: str
    _: KW_ONLY
    sampler: str = ""
    control: Control | None = None
    worst: Worst | None = None
    remark: Callable[[Reports], str] | None = None
    is_drawn: bool = True


class Paper(NamedTuple):
    """A paper's part of the page. `lesson` says in a few short sentences what was learned."""

    title: str
    lesson: str
    rows: Sequence[Row]


def rounded(number: float) -> str:
    """The number to two digits, which is about what the runs support."""
    two_digits = float(f"{number:.2g}")
    if two_digits == 0 or 1e-3 <= abs(two_digits) < 1e4:
        return f"{two_digits:g}"
    return f"{two_digits:.1e}".replace("e-0", "e-").replace("e+0", "e").replace("+", "")
