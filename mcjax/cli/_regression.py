"""The job behind `mcjax demo`: token regression, printed."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mcjax import plot, problems, studies
from mcjax.cli import _device
from mcjax.cli._commands import Options
from mcjax.cli._output import note, print_json, table
from mcjax.engine._keys import from_seed
from mcjax.io import _atomic
from mcjax.methods import schedules, sgd
from mcjax.plot import _style
from mcjax.stats._estimates import standard_error

_LEVELS = (0.5, 0.9, 0.99)


def demo(options: Options) -> None:
    import networkx
    from sklearn.datasets import load_diabetes

    diabetes: Any = load_diabetes(scaled=False)
    columns = diabetes.data[:, [diabetes.feature_names.index(name) for name in ("bmi", "bp", "s5")]]
    features = np.c_[(columns - columns.mean(axis=0)) / columns.std(axis=0), np.ones(len(columns))]
    note(
        "The diabetes table: bmi, bp and s5, standardized, with an intercept. Its 442 rows are "
        "dealt in order to the 34 nodes of the unweighted karate club graph, for a Metropolis walk."
    )
    _device.select(options.device)
    problem = problems.token_regression(features, diabetes.target, networkx.karate_club_graph())
    run(problem, 4, 20, options)


def run(problem: problems.ReadyProblem, a: float, k0: float, options: Options) -> None:
    key = from_seed(options.seed)
    _atomic.check_writable(options.out)
    report = studies.convergence(
        problem,
        sgd(schedules.harmonic(a, k0)),
        key=key,
        runs=options.runs,
        steps=options.steps,
        delta=options.delta,
        levels=_LEVELS,
        backend=options.backend,
    )
    result = report.results["gap"]
    result.save(options.out / "result.nc")
    _style.save(_fan_chart(report), options.out / "fan.png")

    document = _document(problem, report) | {"a": a, "k0": k0, "seed": options.seed}
    if options.json:
        print_json(document)
    else:
        print(_text(document), report, sep="\n\n")
    note(f"Wrote {options.out / 'fan.png'} and {options.out / 'result.nc'}.")


def _fan_chart(report: studies.Report) -> Figure:
    figure, curves = Figure(figsize=(5.5, 3.6), layout="constrained"), report.curves["gap"]
    ax = plot.fan(report.results["gap"], ax=figure.add_subplot())
    styles: dict[str, Any] = {
        "mean": {"color": _style.COLOURS[1]},
        "exact mean": {"color": "k", "linestyle": ":"},
    }
    for label in filter(curves.__contains__, styles):
        ax.plot(curves[label].x, _style.drawable(curves[label].value), label=label, **styles[label])
    k, mean = curves["mean"].x, curves["mean"].value
    late = k[k >= k[-1] / 300]
    guide = _style.drawable(20 * mean[-1] * k[-1] / late)
    ax.plot(late, guide, color="0.4", linestyle="--", linewidth=0.8, label="slope of 1/k")
    _style.legend(ax)
    return figure


def _document(problem: problems.ReadyProblem, report: studies.Report) -> dict[str, Any]:
    result, curves, rate = report.results["gap"], report.curves["gap"], report["rate"]
    exact = np.full(len(result.steps), np.nan)
    if "exact mean" in curves:
        exact[: len(curves["exact mean"].x)] = curves["exact mean"].value
    bands = {level: curves[f"quantile {level:g}"] for level in _LEVELS}
    return {
        "constants": dataclasses.asdict(problem.constants) | {"f_star": problem.f_star},
        "runs": len(result.runs),
        "diverged": int(result.diverged.sum()),
        "steps": result.steps,
        "mean": curves["mean"].value,
        "mean_se": standard_error(result["gap"]),
        "exact_mean": exact,
        "quantiles": {
            q: {"value": c.value, "low": c.low, "high": c.high} for q, c in bands.items()
        },
        "rate": {"slope": rate.value, "low": rate.low, "high": rate.high},
        "findings": {name: dataclasses.asdict(finding) for name, finding in report.items()},
        "notes": report.notes,
        "backend": result.backend,
        "backend_reason": result.backend_reason,
        "precision": result.settings["precision"],
    }


def _text(document: dict[str, Any]) -> str:
    spell = lambda name, value: f"{name} = " + ("unknown" if value is None else f"{value:.12g}")
    constants = document["constants"]
    first = [spell(name, constants[name]) for name in ("mu", "L", "f_star")]
    rest = [
        spell(name, value and float(f"{value:.4g}"))
        for name, value in constants.items()
        if name not in ("mu", "L", "f_star")
    ]
    steps = document["steps"]
    rows = [
        ["step", "mean gap", "std. error", "exact mean", *(f"{q:.0%} quantile" for q in _LEVELS)]
    ]
    for i in np.flatnonzero((np.log10(steps) % 1 == 0) | (steps == steps[-1])):
        exact = document["exact_mean"][i]
        rows.append(
            [
                f"{steps[i]:,}",
                f"{document['mean'][i]:.5g}",
                f"{document['mean_se'][i]:.2g}",
                "-" if np.isnan(exact) else f"{exact:.9g}",
                *(f"{band['value'][i]:.4g}" for band in document["quantiles"].values()),
            ]
        )
    return (
        f"{', '.join(first)}\n{', '.join(rest)}\n"
        f"{document['runs']:,} runs with the step size {document['a']:.6g}/(k+{document['k0']:.6g})"
        f", in {document['precision']} on the {document['backend']} back end\n\n{table(rows)}"
    )
