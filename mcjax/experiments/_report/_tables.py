"""A batch's findings and curves as DataFrames, and those as CSV and netCDF."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mcjax.experiments._spec._parameters import Parameters
from mcjax.storage import atomic, netcdf
from mcjax.studies import Report, findings_frame

if TYPE_CHECKING:
    import pandas

_CURVE_TEXTS = ("point", "quantity", "label", "kind", "axis")
_CURVE_NUMBERS = ("value", "low", "high", "plain_high")
_MEASUREMENT = ("value", "low", "high")  # NaN is "unresolved" here, and "absent" in other columns
_FORMULA_SIGNS = ("=", "+", "-", "@")


def write(
    folder: Path,
    reports: Mapping[str, Report],
    parameters: Parameters,
    attributes: Mapping[str, str],
) -> None:
    """Write findings.csv and curves.csv, and both as numbers.nc, which gets the attributes."""
    import xarray

    variables = {}
    for dimension, frame in {"finding": findings(reports), "curve": _curves(reports)}.items():
        frame = frame.rename(columns=lambda column: column_name(column, parameters))
        _write_csv(folder / f"{dimension}s.csv", frame, parameters)
        for name, array in _arrays(frame, parameters):
            variables[f"{dimension}_{name}"] = (dimension, array)
    netcdf.write(xarray.Dataset(variables, attrs=dict(attributes)), folder / "numbers.nc", "report")


def findings(reports: Mapping[str, Report]) -> "pandas.DataFrame":
    """A row for each finding of each point: "point", "name", and a report's own columns."""
    frame = findings_frame(item for report in reports.values() for item in report.items())
    frame = frame.reset_index(names="name")
    frame.insert(0, "point", np.array([label for label in reports for _ in reports[label]], object))
    return frame


def column_name(column: str, parameters: Parameters) -> str:
    """The column's name, with an underscore added if a swept parameter has it too."""
    return netcdf.Names(parameters).add(column)


def _curves(reports: Mapping[str, Report]) -> "pandas.DataFrame":
    """A row for each point of each curve. "x" stays an integer where it is one."""
    import pandas

    rows = []
    for point, report in reports.items():
        for quantity, curves in report.curves.items():
            for label, curve in curves.items():
                texts = point, quantity, label, curve.kind, curve.axis
                plain_high = np.nan if curve.plain_high is None else curve.plain_high
                parts = np.broadcast_arrays(curve.x, curve.value, curve.low, curve.high, plain_high)
                rows += [(*texts, *numbers) for numbers in zip(*(part.tolist() for part in parts))]
    columns = pandas.Index([*_CURVE_TEXTS, "x", *_CURVE_NUMBERS])
    frame = pandas.DataFrame(rows, columns=columns, dtype=object)
    return frame.astype(dict.fromkeys(_CURVE_NUMBERS, float))


def _write_csv(path: Path, frame: "pandas.DataFrame", parameters: Parameters) -> None:
    cells = frame.astype(object)
    for name in _MEASUREMENT:
        cells[name] = cells[name].where(frame[name].notna(), "nan")
    for name, parameter in parameters.items():
        cells[name] = np.array([parameter.by_point.get(each) for each in frame["point"]], object)
    for name in cells:
        cells[name] = np.array([_as_plain_cell(cell) for cell in cells[name]], object)
    text = cells.rename(columns=_as_plain_cell).to_csv(index=False, lineterminator="\r\n")
    atomic.write(path, text.encode())


def _as_plain_cell(value: object) -> object:
    """Mark a text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_SIGNS)
    return f"'{value}" if is_formula else value


def _arrays(frame: "pandas.DataFrame", parameters: Parameters) -> Iterator[tuple[str, np.ndarray]]:
    """Each column and each parameter by name, as floats or as text; nothing if there is no row."""
    if frame.empty:
        return
    frame = frame.infer_objects()
    numeric = frame.select_dtypes(["number", "bool"])
    for name in frame:
        yield name, np.array(frame[name].tolist(), float if name in numeric else str)
    for name, parameter in parameters.items():
        yield name, parameter.as_array([parameter.by_point.get(each) for each in frame["point"]])
