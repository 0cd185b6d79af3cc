"""Writing a batch's report: its page, its figures and its numbers."""

import dataclasses
import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcjax.engine import DeepTail
from mcjax.experiments._report import _tables, _xarray
from mcjax.experiments._report._loaded import Reports
from mcjax.experiments._report._page import page
from mcjax.experiments._report._sweep_figures import Chart, charts
from mcjax.experiments._run._loading import PointReport, conclude, swept_parameters
from mcjax.experiments._run._store import Store
from mcjax.experiments._spec._parameters import Parameters
from mcjax.experiments._spec._sweeps import ONLY_POINT
from mcjax.stats import Verdict
from mcjax.storage import atomic, netcdf
from mcjax.studies import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def report(out: str | os.PathLike[str]) -> dict[str, Any]:
    """Write a batch's page, figures and tables, as `mcjax report` does.

    They go into the batch's folder "report": index.html, the figures as PDF and PNG, and the
    numbers as CSV and netCDF. An unfinished batch is read as by `load`, and marked as such.

    Args:
        out: The directory that `run` wrote.

    Returns:
        A dict with the path of the "page", whether the batch is "finished", and the "reports"
        without their results.

    Examples:
        >>> import mcjax, pathlib, tempfile
        >>> text = 'study = {use = "tails", runs = 100, steps = 10, problem.use = "nonconvex_pl"}'
        >>> with tempfile.TemporaryDirectory() as out:
        ...     _ = pathlib.Path(out, "e.toml").write_text(text)
        ...     _ = mcjax.experiments.run(f"{out}/e.toml", f"{out}/batch")
        ...     written = mcjax.experiments.report(f"{out}/batch")
        >>> written["page"].name, written["finished"]
        ('index.html', True)
    """
    store = Store(out)
    manifest = store.existing_manifest()
    folder = store.folder / "report"
    title = manifest.experiment.title
    parameters = swept_parameters(manifest)

    reports = Reports({}, parameters)
    pictures = {}
    is_finished = True
    for number, point in enumerate(conclude(store, manifest)):
        reports[point.label] = dataclasses.replace(point.report, results={})  # to free the memory
        pictures[point.label] = _write_figures(point, number, title, folder / "figures")
        is_finished &= point.is_finished

    attributes = {"title": title, "experiment": manifest.text, "finished": str(is_finished).lower()}
    _tables.write(folder, reports, parameters, attributes)
    _xarray.write(folder, reports, parameters, attributes)
    heading = _heading(title, ONLY_POINT, is_finished)
    sweep_pictures = _write_sweep_figures(reports, parameters, heading, folder / "sweep")
    index = folder / "index.html"
    atomic.write(index, page(manifest, reports, pictures, sweep_pictures, is_finished).encode())
    return {"page": index, "finished": is_finished, "reports": reports}


def _write_figures(point: PointReport, number: int, title: str, folder: Path) -> dict[str, bytes]:
    """Write a figure for each quantity and deep tail of a point, and return them as PNG."""
    from mcjax import plot  # only here and below, since running a batch needs no matplotlib

    heading = _heading(title, point.label, point.is_finished)
    pictures = {}
    for place, quantity in enumerate(point.report.curves):
        figure = _new_figure()
        ax = plot.curves(point.report, quantity, ax=figure.add_subplot())
        _annotate(ax, heading)
        pictures[quantity] = _save(figure, folder / f"{number}-{place}-{_as_file_name(quantity)}")
    for place, (name, tail) in enumerate(point.report.results.items()):
        if isinstance(tail, DeepTail) and tail.routes is not None:
            figure = plot.routes(tail, _new_figure(height=6))
            figure.suptitle(_heading(name, point.label, point.is_finished), parse_math=False)
            stem = folder / f"{number}-routes-{place}-{_as_file_name(name)}"
            pictures[f"the rarest runs of {name!r}"] = _save(figure, stem)
    return pictures


def _write_sweep_figures(
    reports: Mapping[str, Report], parameters: Parameters, heading: str, folder: Path
) -> dict[str, bytes]:
    """Write the figures of each finding against each parameter. Return the page's, as PNG."""
    from mcjax import plot

    file_names = netcdf.Names([])
    pictures = {}
    for chart in charts(reports, parameters, most_series=len(plot.COLOURS)):
        figure = _new_figure()
        ax = figure.add_subplot()
        plot.draw_findings(chart.series, chart.along, ax)
        plot.set_labels(ax, chart.parameter, chart.finding)
        _annotate(ax, heading)
        parts = [_as_file_name(chart.finding), "against", _as_file_name(chart.parameter)]
        if chart.number > 1:
            parts.append(str(chart.number))
        name = file_names.add("-".join(parts).lower())  # some file systems ignore case
        png = _save(figure, folder / name)
        if _applies_somewhere(chart):
            pictures[chart.description] = png
    return pictures


def _applies_somewhere(chart: Chart) -> bool:
    findings = (finding for series in chart.series.values() for finding in series.values())
    return any(finding and finding.verdict != Verdict.NOT_APPLICABLE for finding in findings)


def _heading(title: str, label: str, is_finished: bool) -> str:
    parts = [title] if title else []
    if label != ONLY_POINT:
        parts.append(label)
    if not is_finished:
        parts.append("unfinished")
    return textwrap.fill(": ".join(parts), 70, max_lines=3)


def _as_file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text)[:40].strip("-")


def _new_figure(height: float = 3.6) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(6.4, height), layout="constrained")


def _annotate(ax: "Axes", heading: str) -> None:
    """Add the heading, and put the legend beside the plot."""
    from mcjax import plot

    plot.set_labels(ax, ax.get_xlabel(), ax.get_ylabel(), heading)
    plot.add_legend(ax, loc="upper left", bbox_to_anchor=(1, 1))


def _save(figure: "Figure", stem: Path) -> bytes:
    """Write the figure as PDF and PNG, and return the PNG."""
    from mcjax import plot

    plot.save_figure(figure, stem.with_suffix(".pdf"))
    png = plot.encode_figure(figure, "png")
    atomic.write(stem.with_suffix(".png"), png)
    return png
