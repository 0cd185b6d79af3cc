"""A batch at a glance: a row for each point."""

from collections import defaultdict
from collections.abc import Mapping

from mcjax.display import formatting
from mcjax.display.formatting import Column, Table
from mcjax.stats import Verdict, digits_of
from mcjax.studies import Report, count_verdicts

_MOST_MEASUREMENTS = 2
_MOST_NAMED_POINTS = 3


def headline(reports: Mapping[str, Report]) -> str:
    """The numbers of points and of verdicts."""
    points = formatting.counted(len(reports), "point")
    verdicts = count_verdicts(each for report in reports.values() for each in report.values())
    return f"{points}. Claims: {verdicts}." if verdicts else f"{points}."


def table(reports: Mapping[str, Report]) -> Table:
    """Each point's first measurements, and the count of the verdicts on claims that apply."""
    measurements = dict.fromkeys(
        name for report in reports.values() for name, each in report.items() if not each.verdict
    )
    names = list(measurements)[:_MOST_MEASUREMENTS]
    columns = [Column("point", "name")]
    for name in names:
        columns += [Column(name), Column("interval", "interval"), formatting.GUARANTEED]
    rows = [
        [
            label,
            *(cell for name in names for cell in _measurement(report, name)),
            count_verdicts(
                each for each in report.values() if each.verdict != Verdict.NOT_APPLICABLE
            ),
        ]
        for label, report in reports.items()
    ]
    return Table([*columns, Column("claims", "prose")], rows).without_empty_columns()


def notes(reports: Mapping[str, Report]) -> list[str]:
    """Each note once, after its points unless it is true of all."""
    points = defaultdict(list)
    for label, report in reports.items():
        for note in dict.fromkeys(report.notes):
            points[note].append(label)
    return [
        note if len(labels) == len(reports) else f"At {_listed(labels)}: {note}"
        for note, labels in points.items()
    ]


def _measurement(report: Report, name: str) -> tuple[str, str, str]:
    if name not in report:
        return "", "", ""
    finding = report[name]
    digits = digits_of(finding)
    value = formatting.number(finding.value, digits)
    interval = formatting.interval(finding.low, finding.high, digits)
    return value, interval, formatting.upper_limit(finding.plain_high)


def _listed(labels: list[str]) -> str:
    named = "; ".join(labels[:_MOST_NAMED_POINTS])
    others = len(labels) - _MOST_NAMED_POINTS
    return f"{named} and {others:,} more" if others > 0 else named
