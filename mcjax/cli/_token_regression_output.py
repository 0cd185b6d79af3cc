"""What `mcjax demo` and `mcjax simulate` show of a convergence study: text, JSON and a chart."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from mcjax import plot
from mcjax.cli._token_regression_answer import answer
from mcjax.display import formatting
from mcjax.display.formatting import Column, Table
from mcjax.problems import ReadyProblem
from mcjax.stats import is_resolved, standard_error
from mcjax.studies import Curve, Report

LEVELS = (0.5, 0.9, 0.99)  # of the quantiles that the study must measure
_LEADING_CONSTANTS = ("mu", "L", "f_star")


def text(problem: ReadyProblem, report: Report, *, a: float, k0: float, details: bool) -> str:
    """The problem's constants, the gap at each power of ten, and at the end the answer."""
    result = report.results["gap"]
    setting = (
        f"{len(result.runs):,} runs with the step size {a:.6g}/(k+{k0:.6g}), "
        f"in {result.settings['precision']} on the {result.backend} back end"
    )
    leading, others = _constants_lines(_constants(problem))
    return formatting.paragraphs(
        "\n".join([leading, others, setting] if details else [leading, setting]),
        formatting.table_text(_gap_table(report)),
        report.details() if details else formatting.notes_text(report.notes),
        answer(report),
    )


def document(problem: ReadyProblem, report: Report) -> dict[str, object]:
    """All the numbers, for `--json`."""
    result = report.results["gap"]
    rate = report["rate"]
    quantiles = {
        level: {"value": curve.value, "low": curve.low, "high": curve.high}
        for level, curve in _quantiles(report).items()
    }
    return {
        "constants": _constants(problem),
        "runs": len(result.runs),
        "diverged": int(result.diverged.sum()),
        "steps": result.steps,
        "mean": report.curves["gap"]["mean"].value,
        "mean_se": standard_error(result["gap"]),
        "exact_mean": _exact_mean(report),
        "quantiles": quantiles,
        "rate": {"slope": rate.value, "low": rate.low, "high": rate.high},
        "findings": {name: dataclasses.asdict(finding) for name, finding in report.items()},
        "notes": report.notes,
        "backend": result.backend,
        "backend_reason": result.backend_reason,
        "precision": result.settings["precision"],
    }


def fan_chart(report: Report) -> Figure:
    """The fan of the gap, with its measured and exact means, under a line of the slope of 1/k."""
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    ax = plot.fan(report.results["gap"], ax=figure.add_subplot())
    curves = report.curves["gap"]
    mean = curves["mean"]
    ax.plot(mean.x, plot.drawable(mean.value), label="mean", color=plot.COLOURS[1])
    if (exact := curves.get("exact mean")) is not None:
        ax.plot(exact.x, plot.drawable(exact.value), label="exact mean", color="k", linestyle=":")

    horizon = mean.x[-1]
    late = mean.x[mean.x >= horizon / 300]
    guide = plot.drawable(20 * mean.value[-1] * horizon / late)
    ax.plot(late, guide, label="slope of 1/k", color="0.4", linestyle="--", linewidth=0.8)
    plot.add_legend(ax)
    return figure


def _constants(problem: ReadyProblem) -> dict[str, float | None]:
    return dataclasses.asdict(problem.constants) | {"f_star": problem.f_star}


def _quantiles(report: Report) -> dict[float, Curve]:
    return {level: report.curves["gap"][f"quantile {level:g}"] for level in LEVELS}


def _exact_mean(report: Report) -> np.ndarray:
    """At each recorded step; NaN beyond those for which it is known."""
    means = np.full(len(report.results["gap"].steps), np.nan)
    if (exact := report.curves["gap"].get("exact mean")) is not None:
        means[: len(exact.value)] = exact.value
    return means


def _constants_lines(constants: Mapping[str, float | None]) -> tuple[str, str]:
    """The leading constants in full, and the others to four digits."""

    def equation(name: str, digits: int) -> str:
        value = constants[name]
        if value is None:
            return f"{name} = unknown"
        rounded = float(f"{value:.{digits}g}")
        return f"{name} = {rounded:.12g}"

    leading = [equation(name, 12) for name in _LEADING_CONSTANTS]
    others = [equation(name, 4) for name in constants if name not in _LEADING_CONSTANTS]
    return ", ".join(leading), ", ".join(others)


def _gap_table(report: Report) -> Table:
    result = report.results["gap"]
    steps = result.steps
    means = report.curves["gap"]["mean"].value
    errors = standard_error(result["gap"])
    exact_means = _exact_mean(report)
    quantiles = _quantiles(report)

    def quantile(level: float, place: int) -> str:
        is_shown = is_resolved(1 - level, len(result.runs), "precise")
        return formatting.number(quantiles[level].value[place] if is_shown else np.nan)

    rows = []
    is_power_of_ten = np.log10(steps) % 1 == 0
    for i in np.flatnonzero(is_power_of_ten | (steps == steps[-1])).tolist():
        error = f"{errors[i]:.2g}" if np.isfinite(errors[i]) else ""
        exact = "" if np.isnan(exact_means[i]) else f"{exact_means[i]:.9g}"
        row = [f"{steps[i]:,}", formatting.number(means[i], 5), error, exact]
        rows.append(row + [quantile(level, i) for level in quantiles])
    headings = ["step", "mean gap", "std. error", "exact mean"]
    headings += [f"{level:.0%} quantile" for level in quantiles]
    return Table([Column(heading) for heading in headings], rows).without_empty_columns()
