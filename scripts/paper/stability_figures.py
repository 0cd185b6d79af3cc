"""The panels of the figures on the stability paper. No panel holds two instances' bounds."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from mcjax.studies import Curve, Report
from paper.choosing import Layout, Reports
from paper.panel import Panel, known
from paper.rows import rounded

CYCLE = "lazy cycle"
STICKY = "sticky, stay 0.5"
STICKIER = "sticky, stay 0.9"
PAIRS = "pair chain"
REVERSED = "gradient reversed"
TOO_SHORT = "steps 10 times too short"
NEVER_MOVES = "a method that never moves"
INDEPENDENT = "the bound for independent draws"
AS_PRINTED = "the printed D₀ in place of D₀²"
FIRST_EXAMPLE = "the chain's first example in place of the mean"

_SAMPLER_COLOURS = {CYCLE: 1, STICKIER: 2, PAIRS: 2}  # in every panel
_BOUND_COLOURS = (3, 4)
_CONTROL_COLOUR = 5
_TIGHT_STEP_SIZE = 0.01  # as in 10-optimization.toml
_QUANTITIES = {
    "weak_risk": "weak primal-dual risk",
    "strong_empirical_gap": "empirical duality gap",
    "mean_squared_gradient": "squared gradient",
}


def too_long(factor: int) -> str:
    return f"steps {factor:,} times too long"


def _panel(
    title: str,
    report: Report,
    quantity: str,
    measurements: Mapping[str, str],
    bounds: Mapping[str, str],
    *,
    trivial: str | None = "trivial bound",
) -> Panel:
    """One instance's curves of a quantity, by their labels in the report and in the legend."""
    curves = report.curves[quantity]
    panel = Panel(title, _QUANTITIES.get(quantity, quantity.replace("_", " ")))
    for place, (label, name) in enumerate(measurements.items()):
        panel.add(name, curves[label], _SAMPLER_COLOURS.get(name, place))
    for colour, (label, name) in zip(_BOUND_COLOURS, bounds.items()):
        panel.add(name, curves[label], colour)
    if trivial is not None:
        panel.add("trivial bound", curves[trivial], trivial=True)
    return panel


def _with_control(
    title: str,
    reports: Reports,
    point: str,
    quantity: str,
    bounds: Mapping[str, str],
    *,
    sampler: str = STICKY,
    wrong: str = REVERSED,
) -> Panel:
    """The panel of a case on one chain, with its control."""
    chain = next(iter(reports[point].curves[quantity]))
    panel = _panel(title, reports[point], quantity, {chain: sampler}, bounds)
    _add_control(panel, reports, point, quantity, wrong)
    return panel


def _add_control(panel: Panel, reports: Reports, point: str, quantity: str, wrong: str) -> None:
    """The wrong method, which has run at the case's last point."""
    control = next(iter(reports[f"{point}, wrong"].curves[quantity].values()))
    own = next(iter(panel.curves.values()))
    if wrong == NEVER_MOVES:  # its risk is the start's, at every size
        curve = known(own.axis, own.x, np.full(len(own.x), control.value[-1]))
    else:
        curve = dataclasses.replace(control, axis=own.axis, x=own.x[-1:])
    panel.add(f"control: {wrong}", curve, _CONTROL_COLOUR)


def _divided(curve: Curve, unit: np.ndarray) -> Curve:
    value, low, high = np.array([curve.value, curve.low, curve.high]) / unit
    return dataclasses.replace(curve, value=value, low=low, high=high)


def stability(reports: Reports) -> list[Panel]:
    def panel(
        title: str, point: str, chains: Mapping[str, str], part: int, factor: int | None = None
    ) -> Panel:
        suffix = " [cycle]" if len(chains) > 1 else ""
        bounds = {
            f"Theorem 1{suffix}": f"Theorem 1({part})",
            f"Theorem 1 sharp{suffix}": "its sharp form",
        }
        trivial = f"trivial bound{suffix}"
        panel = _panel(title, reports[point], "stability", chains, bounds, trivial=trivial)
        if factor is not None:
            _add_control(panel, reports, point, "stability", too_long(factor))
        return panel

    three_chains = {"iid": "iid", "cycle": CYCLE, "sticky": STICKIER}
    return [
        panel("Logistic loss", "logistic", three_chains, 1, factor=1000),
        panel("Hinge loss", "hinge", {"cycle": CYCLE}, 2),
        panel("Linear loss of random signs", "linear", {"cycle": CYCLE}, 1, factor=10),
        panel("Staircase, non-smooth", "staircase", {"sticky": STICKY}, 2, factor=30),
    ]


def generalization(reports: Reports) -> list[Panel]:
    def gap(title: str, point: str, theorem: str) -> Panel:
        bounds = {"Theorem 2": theorem}
        return _panel(title, reports[point], "generalization_gap", {"sticky": STICKY}, bounds)

    def logistic(title: str, chain: str, sampler: str) -> Panel:
        bounds = {f"Theorem 3 [{chain}]": "Theorem 3"}
        trivial = f"trivial bound [{chain}]"
        report = reports["logistic"]
        panel = _panel(title, report, "excess_risk", {chain: sampler}, bounds, trivial=trivial)
        _add_control(panel, reports, "logistic", "excess_risk", NEVER_MOVES)
        return panel

    def risk(title: str, point: str, theorem: str) -> Panel:
        bounds = {theorem: theorem}
        return _with_control(title, reports, point, "excess_risk", bounds, wrong=NEVER_MOVES)

    median = risk("Smoothed median", "median", "Theorem 3")
    only_noise = reports["median, from the optimum"].curves["excess_risk"]["sticky"]
    median.add("SGD from the optimum", only_noise, 2)
    return [
        gap("Logistic loss, radius 16", "wide logistic", "Theorem 2(1)"),
        gap("Hinge loss, radius 16", "wide hinge", "Theorem 2(2)"),
        risk("Hinge loss, radius 2", "hinge", "Theorem 4"),
        logistic("Logistic loss, radius 2", "sticky", STICKY),
        logistic("As (d), on a slow chain", "cycle", CYCLE),
        median,
    ]


def optimization(reports: Reports) -> list[Panel]:
    def logistic(title: str, quantity: str, theorem: str) -> Panel:
        panel = _with_control(title, reports, "logistic", quantity, {theorem: theorem})
        return dataclasses.replace(panel, quantity="optimization error")

    sigmoid = _with_control(
        "Sigmoid loss, non-convex",
        reports,
        "sigmoid",
        "mean_squared_gradient",
        {"Theorem B.3 mean": "Theorem B.3"},
        sampler="mean over the steps",
        wrong=TOO_SHORT,
    )
    least = reports["sigmoid"].curves["least_squared_gradient"]["sticky"]
    sigmoid.add("least over the steps", least, 1)
    return [
        logistic("Logistic loss, mean", "optimization_error", "Theorem B.1"),
        logistic("Logistic loss, 95% quantile", "0.95 quantile", "Theorem B.2"),
        sigmoid,
        _nearly_attained(reports),
    ]


def _nearly_attained(reports: Reports) -> Panel:
    """The instance grows with T, so all is drawn in units of the start's distance."""
    curves = reports["tight"].curves["optimization_error"]
    printed = reports["tight, wrong"].curves["optimization_error"]["Theorem B.1"]
    distance = _TIGHT_STEP_SIZE * printed.x
    title = "Absolute loss, from a distance D₀ = 0.01 T"
    panel = Panel(title, "optimization error / D₀", yscale="linear", ylim=(0, None))
    panel.add(STICKY, _divided(curves["sticky"], distance), 0)
    panel.add("Theorem B.1", _divided(curves["Theorem B.1"], distance), _BOUND_COLOURS[0])
    panel.add(f"control: {AS_PRINTED}", _divided(printed, distance), _CONTROL_COLOUR)
    return panel


def sgda(reports: Reports) -> list[Panel]:
    def noisy(title: str, quantity: str, theorem: str) -> Panel:
        bounds = {theorem: f"{theorem}(1)"}
        return _panel(title, reports["noisy"], quantity, {"sticky": STICKY}, bounds)

    def drifting(title: str, point: str, quantity: str, theorem: str, part: str = "") -> Panel:
        return _with_control(title, reports, point, quantity, {theorem: theorem + part})

    fixed = drifting("Drifting, fixed data", "fixed", "strong_empirical_gap", "Theorem C.3")
    quantiles = reports["fixed"].curves["0.95 quantile"]
    fixed.add("95% quantile", quantiles["sticky"], 1)
    fixed.add("Theorem C.4, on the quantile", quantiles["Theorem C.4"], _BOUND_COLOURS[1])
    distance = noisy("Noisy game: stability", "stability", "Theorem 6")
    _add_control(distance, reports, "noisy", "stability", too_long(100))
    kinked = "Drifting, non-smooth"
    return [
        distance,
        noisy("Noisy game: gap", "primal_generalization_gap", "Theorem 8"),
        drifting("Drifting: weak risk", "drifting", "weak_risk", "Theorem 9", "(1)"),
        drifting(kinked, "drifting, non-smooth", "weak_risk", "Theorem 9", "(2)"),
        drifting("Drifting: primal risk", "drifting", "excess_primal_risk", "Theorem 10"),
        fixed,
    ]


def auc(reports: Reports) -> list[Panel]:
    def saddle(title: str, quantity: str, bounds: Mapping[str, str]) -> Panel:
        return _panel(title, reports["saddle"], quantity, {"sticky": STICKY}, bounds)

    methods = {"saddle": f"square loss, {STICKY}", "pair chain": f"pairwise loss, {PAIRS}"}
    doubled = {"Theorem 1": "Theorem 1(1), doubled"}
    return [
        _panel("Both losses", reports["auc"], "AUC", methods, {}, trivial=None),
        _panel("Pairwise loss", reports["pair chain"], "stability", {"iid": PAIRS}, doubled),
        saddle("Square loss: stability", "stability", {"Theorem 6": "Theorem 6(1)"}),
        saddle("Square loss: risk", "excess_primal_risk", {"Theorem 10": "Theorem 10"}),
    ]


def dependence_on_lambda(reports: Reports) -> list[Panel]:
    def panel(title: str, point: str, quantity: str, theorem: str) -> Panel:
        panel = _panel(title, reports[point], quantity, {"sticky": "sticky chains"}, {})
        bound = reports[point].curves[quantity][theorem]
        level = reports[f"{point}, wrong"].curves[quantity][theorem].value[0]
        independent = known(bound.axis, bound.x, np.full(len(bound.x), level), "bound")
        panel.add("the theorem's bound", bound, _BOUND_COLOURS[0])
        panel.add(f"control: {INDEPENDENT}", independent, _CONTROL_COLOUR)
        return panel

    return [
        panel("Theorem B.1", "median", "optimization_error", "Theorem B.1"),
        panel("Theorem 3", "smooth median", "excess_risk", "Theorem 3"),
        panel("Theorem C.3", "game", "strong_empirical_gap", "Theorem C.3"),
    ]


def worst_ratios(reports: Reports) -> list[Panel]:
    def panel(theorem: str, report: Report) -> Panel:
        title = f"Theorem {theorem}: {rounded(report['ratio'].value)}"
        panel = Panel(title, "measured / bound", "linear", "linear", ylim=(0, 1.05))
        for colour, (label, curve) in enumerate(report.curves["ratio"].items()):
            panel.add(label, dataclasses.replace(curve, axis="instances evaluated"), colour)
        return panel

    return [panel(theorem, report) for theorem, report in reports.items()]


def remarks(reports: Reports) -> list[Panel]:
    def distance(point: str, chain: str = "sticky") -> Curve:
        return reports[point].curves["stability"][chain]

    def by_example(title: str, mean: str, first: str) -> Panel:
        panel = Panel(title, "stability")
        panel.add("mean over the examples", distance(mean), 0)
        panel.add("the chain's first example", distance(first), 1)
        panel.add("Theorem 1(1), for SGD", distance("sgd", "Theorem 1"), _BOUND_COLOURS[0])
        return panel

    long_steps = Panel("SGD and SAG, with steps of 1", "stability")
    for place, (method, chain) in enumerate(itertools.product(("SGD", "SAG"), ("iid", "cycle"))):
        curve = distance(f"{method.lower()}, long steps", chain)
        long_steps.add(f"{method}, {CYCLE if chain == 'cycle' else chain}", curve, place)
    chains = {
        "iid": "iid",
        "cycle": CYCLE,
        "de Bruijn": "de Bruijn shift, not symmetric",
        "one way": "one-way cycle, not symmetric",
    }
    title = "Remark 4: chains without symmetry"
    return [
        by_example("Remark 3: SGD", "sgd", "sgd, wrong"),
        by_example("As (a), for SAG", "sag", "sag, first example"),
        long_steps,
        _panel(title, reports["asymmetric"], "excess_risk", chains, {}, trivial=None),
    ]


LAYOUTS: dict[str, Layout] = {
    "08-stability": stability,
    "09-generalization": generalization,
    "10-optimization": optimization,
    "11-sgda": sgda,
    "12-auc": auc,
    "18-lambda": dependence_on_lambda,
    "19-worst-ratios": worst_ratios,
    "20-remarks": remarks,
}
