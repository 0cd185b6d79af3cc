"""A batch's findings as an xarray data set, with a dimension for each parameter."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.experiments._report import _tables
from mcjax.experiments._spec._parameters import CASE, Parameter, Parameters, Value
from mcjax.storage import netcdf
from mcjax.studies import Report

if TYPE_CHECKING:
    import xarray

_MOST_COMBINATIONS = 100_000  # one case always fits

Places = dict[Value | None, int]  # along one dimension; None is for the points that lack it


def of_all(reports: Mapping[str, Report], parameters: Parameters) -> "xarray.Dataset":
    """The findings on the grid of all the values that these points' parameters take."""
    import xarray

    dimensions = _dimensions(reports, parameters)
    shape = tuple(map(len, dimensions.values()))
    if math.prod(shape) > _MOST_COMBINATIONS:
        raise InputError(
            f"The cases' sweeps span {math.prod(shape):,} combinations together, and a data set "
            f"holds {_MOST_COMBINATIONS:,}. Take one case at a time, with to_xarray(case=NAME)."
        )

    labels = np.full(shape, "", object)
    cells = {}
    for label in reports:
        cells[label] = tuple(
            places[parameters[name].by_point.get(label)] for name, places in dimensions.items()
        )
        labels[cells[label]] = label

    frame = _tables.findings(reports)
    rows, names = frame["name"].factorize()
    where = np.array([(row, *cells[label]) for row, label in zip(rows, frame["point"])], int)
    variables = {}
    for column in [*frame.select_dtypes(["number", "bool"]), "verdict"]:
        absent = "" if column == "verdict" else math.nan
        array = np.full((len(names), *shape), absent, object)
        array[*where.reshape(-1, array.ndim).T] = frame[column]
        name = _tables.column_name(column, parameters)
        variables[name] = ("finding", *dimensions), array.astype(type(absent))
    swept = {name: parameters[name].as_array(list(places)) for name, places in dimensions.items()}
    data = xarray.Dataset(variables, {"finding": np.array(names, str)} | swept)
    return data.assign_coords(point=(tuple(dimensions), labels.astype(str)))


def of_case(reports: Mapping[str, Report], parameters: Parameters, case: str) -> "xarray.Dataset":
    """The findings of one case, on the grid of its own sweep."""
    if CASE not in parameters:
        raise InputError(f"The experiment has no cases, so leave out case={case!r}.")
    cases = parameters[CASE]
    checks.one_of("case", case, cases.values_at(reports))
    own = {label: report for label, report in reports.items() if cases.by_point[label] == case}
    return of_all(own, parameters).squeeze(CASE)


def write(
    folder: Path,
    reports: Mapping[str, Report],
    parameters: Parameters,
    attributes: Mapping[str, str],
) -> None:
    """Write sweep.nc, or a file for each case if their grids are too different to share one."""
    if not parameters:
        return
    if math.prod(map(len, _dimensions(reports, parameters).values())) <= _MOST_COMBINATIONS:
        grids = {"sweep.nc": of_all(reports, parameters)}
    else:
        grids = {
            f"sweep-{number}.nc": of_case(reports, parameters, str(case))
            for number, case in enumerate(parameters[CASE].values_at(reports))
        }
    for name, grid in grids.items():
        netcdf.write(grid.assign_attrs(attributes), folder / name, "sweep")


def _dimensions(reports: Mapping[str, Report], parameters: Parameters) -> dict[str, Places]:
    """The parameters that any of these points sweeps."""
    return {
        name: _places(reports, parameter)
        for name, parameter in parameters.items()
        if parameter.values_at(reports)
    }


def _places(reports: Mapping[str, Report], parameter: Parameter) -> Places:
    values: list[Value | None] = [*parameter.values_at(reports)]
    if any(label not in parameter.by_point for label in reports):
        values.append(None)
    return {value: place for place, value in enumerate(values)}
