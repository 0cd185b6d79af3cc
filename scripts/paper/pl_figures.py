"""The panels of the figures on the PL paper's theorems and applications."""

import dataclasses

import numpy as np

from mcjax import plot
from mcjax.stats import Estimate
from mcjax.studies import Curve, Report
from paper.choosing import GREY, Layout, Reports, by_setting, chosen
from paper.panel import Panel, known, measured
from paper.rows import rounded

_LATE = 100  # the step from which limits and guides are drawn
_GUIDES_MEET = 10_000  # the horizon at which two laws of growth start from the measurement
_DELTA = 0.05


def fans(reports: Reports) -> list[Panel]:
    return [
        _fan("Token regression, walk on the karate graph", reports["token"]),
        _fan("Minibatch regression, 8-min-sep sampling", reports["min-sep"]),
        _fan("System identification, one trajectory", reports["system"]),
    ]


def _fan(title: str, report: Report) -> Panel:
    curves = report.curves["gap"]
    panel = Panel(title, "gap")
    for colour, level in zip(plot.shades(3)[::-1], (0.99, 0.9, 0.5)):
        panel.add(f"{level:.0%} quantile", curves[f"quantile {level}"], colour)
        if limit := curves.get(f"limit quantile {level}"):
            panel.add(f"limit, {level:.0%}", _from(_LATE, limit), colour, key="limit law")
    panel.add("mean", curves["mean"], colour=1)
    if "exact mean" in curves:
        panel.add("exact mean", curves["exact mean"])
    panel.add("slope -1", _guide(curves["mean"], -1, _LATE, lift=30), GREY)
    return panel


def _from(step: float, curve: Curve) -> Curve:
    is_late = curve.x >= step
    parts = {name: getattr(curve, name)[is_late] for name in ("x", "value", "low", "high")}
    return dataclasses.replace(curve, **parts)


def _guide(curve: Curve, slope: float, first_step: float, lift: float) -> Curve:
    """A power of k that ends `lift` times above the curve."""
    k = curve.x[curve.x >= first_step]
    return known("step", k, lift * curve.value[-1] * (k / k[-1]) ** slope, "bound")


def envelopes(reports: Reports) -> list[Panel]:
    report = reports["all"]
    fits = ["pointwise", "at checkpoints", "at every step"]
    gaps = chosen("Three fitted envelopes, karate walk", report, "gap", [*fits, "95% quantile"])
    shares = chosen(
        "Other runs that cross them, karate walk",
        report,
        "share that has crossed",
        [*fits, "delta"],
    )
    shares.yscale = "linear"
    return [gaps, shares]


def theorems(reports: Reports) -> list[Panel]:
    return [
        _trial("Theorem 3.1: two states, flip 0.25", reports["3.1"]),
        _trial("Theorem 3.2: two states, iid draws", reports["3.2"]),
        _trial("Theorem 3.3: two states, flip 0.1", reports["3.3"]),
        _against_distance(reports),
        _searches(reports),
    ]


def _against_distance(reports: Reports) -> Panel:
    trials = _swept(reports, "distance, t")

    def at_horizon(label: str) -> Curve:
        def scaled(report: Report) -> Estimate:
            curve = report.curves["gap"][label]
            clock = curve.x[-1] + report["k0"].value
            return Estimate(*(clock * part[-1] for part in (curve.value, curve.low, curve.high)))

        return measured("t", {t: scaled(report) for t, report in trials.items()})

    panel = Panel("Theorem 3.3 against t: two states", "(k+k0) gap", xscale="log", yscale="log")
    panel.add("bound", dataclasses.replace(at_horizon("bound"), kind="bound"), GREY)
    panel.add("mean", at_horizon("runs"), colour=0)
    too_low = dataclasses.replace(at_horizon("wrong t"), kind="bound")
    panel.add("control: bound for iid draws", too_low, colour=1)
    return panel


def _swept(reports: Reports, setting: str) -> dict[float, Report]:
    """The points that are labelled like "a=2", by that number."""
    prefix = f"{setting}="
    own = (label for label in reports if label.startswith(prefix))
    return {float(label.removeprefix(prefix)): reports[label] for label in own}


def _searches(reports: Reports) -> Panel:
    panel = Panel("Searches for the worst instance", "gap / bound", xscale="linear", yscale="log")
    for colour, theorem in enumerate(("3.3", "3.2", "3.1")):
        report = reports[f"worst {theorem}"]
        best = report.curves["ratio"]["restart 1, best of a generation"]
        label = f"Theorem {theorem}: 1/{rounded(1 / report['ratio'].value)}"
        panel.add(label, dataclasses.replace(best, axis="instances tried"), colour)
    last = max(curve.x[-1] for curve in panel.curves.values())
    panel.add("bound", known("instances tried", [0, last], [1, 1], "bound"), GREY)
    return panel


def corollaries(reports: Reports) -> list[Panel]:
    def trial(point: str, instance: str, *, has_worst_case: bool) -> Panel:
        title = f"Corollary {point.partition(',')[0]}: {instance}"
        return _trial(title, reports[point], has_worst_case=has_worst_case)

    system = "one trajectory, scalar system"
    weak = reports["5.6(1)"]["theorem"].verdict
    return [
        trial("5.3(2)", "walk on a path of 3 nodes", has_worst_case=True),
        trial("5.6(2)", "16×64 table, 2-min-sep", has_worst_case=True),
        trial("5.9(2)", system, has_worst_case=False),
        trial("5.3(2), karate", "walk on the karate graph", has_worst_case=False),
        trial("5.6(1)", f"one example, {weak}", has_worst_case=True),
        trial("5.9(1)", system, has_worst_case=False),
    ]


def _trial(title: str, report: Report, *, has_worst_case: bool = True) -> Panel:
    """A bound, the runs and the controls, over the last four decades of steps."""
    every_step = report.curves["gap"]
    first_step = every_step["runs"].x[-1] / 1e4
    curves = {label: _from(first_step, curve) for label, curve in every_step.items()}
    has_band = np.any(curves["runs"].low < curves["runs"].high)
    statistic = "mean" if has_band else "largest of the runs"
    panel = Panel(title, "gap", yscale="log")
    panel.add("bound", curves["bound"], GREY)
    if has_worst_case:
        panel.add("worst case", curves["worst case"], trivial=True)
    panel.add(statistic, curves["runs"], colour=0)
    controls = [label for label in curves if label.startswith("control: ")]
    for colour, label in enumerate(controls, 1):
        is_caught = report[label.removeprefix("control: ")].verdict == "violated"
        panel.add(label if is_caught else f"{label}, missed", curves[label], colour)
    return panel


def step_sizes(reports: Reports) -> list[Panel]:
    quantity = "exponent of the mean gap"
    linear = {"xscale": "linear", "yscale": "linear"}
    by_a = by_setting(reports, "harmonic, a", "rate")
    harmonic = Panel("Step a/(k+10); two states, flip 0.1", quantity, **linear)
    harmonic.add("measured", measured("a mu", by_a), colour=0)
    harmonic.add("-min(2 a mu, 1)", known("a mu", [0.1, 0.5, 2], [-0.2, -1, -1]))

    by_b = by_setting(reports, "power, b", "rate") | {1.0: by_a[2]}
    power = Panel("Step 2/(k+10)^b; two states, flip 0.1", quantity, **linear)
    power.add("measured", measured("b", by_b), colour=0)
    power.add("-b", known("b", [0.55, 1], [-0.55, -1]))
    return [harmonic, power]


def samplers(reports: Reports) -> list[Panel]:
    graphs = {point: point for point in reports if "=" not in point} | {"independent": "iid nodes"}
    walks = _means("Token regression: walks on 34 nodes", reports, graphs)
    title = "Minibatch regression: b-min-sep sampling"
    separated = Panel(title, "last mean gap", xscale="log", yscale="linear")
    separated.add("measured", measured("b", by_setting(reports, "min-sep, b", "mean")), colour=0)
    return [walks, separated]


def _means(title: str, reports: Reports, labels: dict[str, str]) -> Panel:
    """The mean gap of some points, each with its label and its slope over the last decade."""
    panel = Panel(title, "mean gap")
    for colour, (point, label) in enumerate(labels.items()):
        report = reports[point]
        slope = report["rate"].value
        panel.add(f"{label}: slope {slope:z.2f}", report.curves["gap"]["mean"], colour)
    return panel


def interpolation(reports: Reports) -> list[Panel]:
    def against_the_claim(model: str, point: str) -> Panel:
        panel = _means(f"{model}, 2-min-sep sampling", reports, {point: "measured"})
        mean = reports[point].curves["gap"]["mean"]
        late = _from(_LATE, mean)
        lift = 3 * np.max(late.value * late.x) / (mean.value[-1] * mean.x[-1])
        panel.add("slope -1, the theorems' rate", _guide(mean, -1, _LATE, lift), GREY)
        return panel

    return [
        against_the_claim("16×64 table of rank 16", "regression, rank=16"),
        against_the_claim("16×64 table of rank 4", "regression, rank=4"),
        against_the_claim("Wide tanh network", "network"),
    ]


def privacy(reports: Reports) -> list[Panel]:
    schemes = {
        "Poisson": "Poisson",
        "min-sep": "32-min-sep",
        "cyclic": "cyclic Poisson, 32 groups",
        "bins": "balls in 55 bins",
    }
    mechanisms = {
        "min-sep": "neither",
        "noise": "noise",
        "clipping": "clipping",
        "both": "clipping and noise",
    }
    return [
        _means("Four samplers with a mean batch of 8", reports, schemes),
        _means("Clipping and noise, 32-min-sep sampling", reports, mechanisms),
    ]


def beyond_quadratics(reports: Reports) -> list[Panel]:
    return [
        _trial("x^2 + 3 sin^2 x: Theorem 3.3", reports["3.3"], has_worst_case=False),
        _fan("x^2 + 3 sin^2 x: a practical k0", reports["practical"]),
        _flat_exponents(reports),
        _flat_against_distance(reports),
    ]


def _flat_exponents(reports: Reports) -> Panel:
    quantity = "exponent of the mean gap"
    panel = Panel("|x|ᵖ/p: the step 1/(k+10)^b", quantity, xscale="linear", yscale="linear")
    for colour, p in enumerate((2, 3, 4)):
        rates = by_setting(reports, f"power {p}, b", "rate")
        panel.add(f"p = {p}", measured("b", rates), colour)
    ends = np.array([min(rates), max(rates)])
    panel.add("-b, the rate under PL", known("b", ends, -ends))
    return panel


def _flat_against_distance(reports: Reports) -> Panel:
    """With small steps, x has a density proportional to exp(-2 f / (size * variance))."""
    swept = _swept(reports, "flat, t")
    t = np.array(list(swept))
    steps = next(iter(swept.values())).curves["gap"]["mean"].x[-1]
    panel = Panel("x⁴/4: the step 1/√(k+10)", "last mean gap", xscale="log", yscale="log")
    panel.add("measured", measured("t", by_setting(reports, "flat, t", "mean")), colour=2)
    panel.add("step × (4t − 1)/8", known("t", t, (4 * t - 1) / 8 / np.sqrt(steps + 10)))
    return panel


def growth(reports: Reports) -> list[Panel]:
    return [_against_horizon(reports["horizon"]), _against_dimension(reports)]


def _against_horizon(report: Report) -> Panel:
    curve = report.curves["quantile"]["measured"]
    panel = Panel("Two states, one dimension", "95% quantile of S", xscale="log", yscale="linear")
    panel.add("measured", curve, colour=0)
    late = _from(min(_GUIDES_MEET, curve.x[-1]), curve)
    shapes = {"log(k/delta)": np.log(late.x / _DELTA)}
    shapes["log(log(k/k0)/delta)"] = np.log(np.log(late.x / report["k0"].value) / _DELTA)
    for colour, (name, shape) in zip((GREY, 1), shapes.items()):
        guide = late.value[0] * shape / shape[0]
        panel.add(f"∝ {name}", known(curve.axis, late.x, guide, "bound"), colour)
    return panel


def _against_dimension(reports: Reports) -> Panel:
    curve = measured("d", by_setting(reports, "dimension, d", "quantile"))
    panel = Panel(
        "Noise of norm 1, spread over d axes", "95% quantile of S", xscale="log", yscale="log"
    )
    panel.add("measured", curve, colour=0)
    guide = curve.value[0] * curve.x / curve.x[0]
    panel.add("∝ d", known("d", curve.x, guide, "bound"), GREY)
    return panel


LAYOUTS: dict[str, Layout] = {
    "01-fans": fans,
    "02-envelopes": envelopes,
    "05-theorems": theorems,
    "06-step-sizes": step_sizes,
    "07-samplers": samplers,
    "13-corollaries": corollaries,
    "14-interpolation": interpolation,
    "15-privacy": privacy,
    "16-beyond-quadratics": beyond_quadratics,
    "17-growth": growth,
}
