"""A batch's findings and curves as rows, and those as CSV and netCDF."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mcjax.experiments._spec._parameters import Parameters, trailing_columns
from mcjax.storage import atomic, netcdf
from mcjax.studies import Report

_NUMERIC_COLUMNS = ("x", "value", "low", "high", "bound", "looseness", "proved")
_FORMULA_SIGNS = ("=", "+", "-", "@")


class _FindingRow(NamedTuple):
    point: str
    name: str
    verdict: str | None
    value: float
    low: float
    high: float
    bound: float | None
    looseness: float | None
    proved: bool
    detail: str


class _CurveRow(NamedTuple):
    point: str
    quantity: str
    label: str
    kind: str
    axis: str
    x: float
    value: float
    low: float
    high: float


_Rows = Sequence[_FindingRow] | Sequence[_CurveRow]
_Columns = Mapping[str, Sequence[float | None]]


def write(
    folder: Path,
    reports: Mapping[str, Report],
    parameters: Parameters,
    attributes: Mapping[str, str],
) -> None:
    """Write findings.csv and curves.csv, and both as numbers.nc, which gets the attributes.

    Each row goes on with its point's case and swept values, a finding's with two factors, and both
    kinds with the upper limit of plain runs beside a number from splitting.
    """
    import xarray

    findings = list(_finding_rows(reports))
    curves = list(_curve_rows(reports))
    trailing = trailing_columns(parameters)
    of_findings = {
        column: [getattr(each, field) for report in reports.values() for each in report.values()]
        for column, field in trailing.items()
    }
    of_curves = {
        column: list(_plain_highs(reports))
        for column, field in trailing.items()
        if field == "plain_high"
    }
    _write_csv(folder / "findings.csv", _FindingRow._fields, findings, parameters, of_findings)
    _write_csv(folder / "curves.csv", _CurveRow._fields, curves, parameters, of_curves)
    variables = _variables("finding", findings, parameters, of_findings)
    variables |= _variables("curve", curves, parameters, of_curves)
    netcdf.write(xarray.Dataset(variables, attrs=dict(attributes)), folder / "numbers.nc", "report")


def _finding_rows(reports: Mapping[str, Report]) -> Iterator[_FindingRow]:
    for point, report in reports.items():
        for name, finding in report.items():
            yield _FindingRow(
                point=point,
                name=name,
                verdict=finding.verdict,
                value=finding.value,
                low=finding.low,
                high=finding.high,
                bound=finding.bound,
                looseness=finding.looseness,
                proved=finding.proved,
                detail=finding.detail,
            )


def _curve_rows(reports: Mapping[str, Report]) -> Iterator[_CurveRow]:
    for point, report in reports.items():
        for quantity, curves in report.curves.items():
            for label, curve in curves.items():
                columns = [part.tolist() for part in (curve.x, curve.value, curve.low, curve.high)]
                for numbers in zip(*columns):
                    yield _CurveRow(point, quantity, label, curve.kind, curve.axis, *numbers)


def _plain_highs(reports: Mapping[str, Report]) -> Iterator[float | None]:
    """One for each of the curves' rows; None where splitting had no part."""
    groups = (curves for report in reports.values() for curves in report.curves.values())
    for curve in (curve for curves in groups for curve in curves.values()):
        highs = np.full(len(curve.x), np.nan) if curve.plain_high is None else curve.plain_high
        yield from (None if np.isnan(high) else high for high in highs.tolist())


def _write_csv(
    path: Path, header: Sequence[str], rows: _Rows, parameters: Parameters, trailing: _Columns
) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_plain_cell, [*header, *parameters, *trailing]))
    for row, *ending in zip(rows, *trailing.values()):
        swept = [parameter.by_point.get(row.point) for parameter in parameters.values()]
        writer.writerow(map(_as_plain_cell, [*row, *swept, *ending]))
    atomic.write(path, text.getvalue().encode())


def _as_plain_cell(value: object) -> object:
    """Mark a text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_SIGNS)
    return f"'{value}" if is_formula else value


def _variables(
    dimension: str, rows: _Rows, parameters: Parameters, trailing: _Columns
) -> dict[str, tuple[str, np.ndarray]]:
    """A netCDF variable for each column, named like "finding_value"."""
    if not rows:
        return {}
    variables = {}
    for name, values in zip(rows[0]._fields, zip(*rows)):
        if name in _NUMERIC_COLUMNS:
            array = np.array(values, float)
        else:
            array = np.array([str(value or "") for value in values], str)
        variables[f"{dimension}_{name}"] = (dimension, array)
    for name, parameter in parameters.items():
        swept = [parameter.by_point.get(row.point) for row in rows]
        variables[f"{dimension}_{name}"] = (dimension, parameter.as_array(swept))
    for name, values in trailing.items():
        variables[f"{dimension}_{name}"] = (dimension, np.array(values, float))
    return variables
