"""Rebuild the pictures of deep tails: the README's, and that of a hidden route."""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import mcjax

ROOT = Path(__file__).parent.parent
FLIP = 0.1
A = 2
K0 = 100
STEPS = 1000
PLAIN_RUNS = 2**18


def draw_tail() -> None:
    """By plain runs, by splitting, and exactly."""
    chain = mcjax.chains.finite([[1 - FLIP, FLIP], [FLIP, 1 - FLIP]])
    problem = mcjax.problems.quadratic(chain, hessians=[1, 1], offsets=[1, -1])
    method = mcjax.sgd(mcjax.schedules.harmonic(A, K0))
    envelope = mcjax.schedules.harmonic(1, K0)
    options = {"key": jax.random.key(0), "steps": STEPS}
    tail = mcjax.deep_tail(problem, method, envelope=envelope, **options)
    plain = mcjax.simulate(problem, method, runs=PLAIN_RUNS, envelopes={"S": envelope}, **options)

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    ax = figure.add_subplot()
    sups = np.sort(plain.sup("S"))[::-1]
    shares = np.arange(1, PLAIN_RUNS + 1) / PLAIN_RUNS
    ax.step(sups, shares, color="0.7", linewidth=4, label=f"{PLAIN_RUNS:,} plain runs")
    mcjax.plot.survival(tail, ax, label="mcjax.deep_tail")

    levels = np.linspace(20, tail.constant(tail.down_to).value, 12)
    exact = mcjax.exact_tail(problem, method, steps=STEPS, envelope=envelope).survival(levels).value
    ax.plot(levels, exact, "k.", label="exact")
    mcjax.plot.set_labels(
        ax,
        "c",
        f"P(the gap ever exceeds c / (k + {K0}))",
        f"SGD on a sticky two-state chain, for {STEPS:,} steps",
    )
    mcjax.plot.add_legend(ax)
    mcjax.plot.save_figure(figure, ROOT / "docs/gallery/front.png")


def draw_routes() -> None:
    """The second weight is multiplied by 1.2 in the state 2, and otherwise by 0.5."""
    chain = mcjax.chains.finite([[0.4, 0.4, 0.2], [0.4, 0.4, 0.2], [0.2, 0.2, 0.6]])
    hessians = [np.diag([1, curvature]) for curvature in (10, 10, -4)]
    problem = mcjax.problems.quadratic(chain, hessians, [[1, 0], [-1, 0], [0, 0]], x0=[0, 0.002])
    window = {"steps": 60, "envelope": lambda k: 1.0, "down_to": 1e-9}
    tail = mcjax.deep_tail(problem, mcjax.sgd(0.05), key=jax.random.key(0), **window)
    figure = mcjax.plot.routes(tail, Figure(figsize=(6.4, 5), layout="constrained"))
    mcjax.plot.save_figure(figure, ROOT / "docs/gallery/routes.png")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    draw_tail()
    draw_routes()
