import io

import numpy as np
from matplotlib.figure import Figure
from support import KEY, harmonic, sign_problem

import mcjax

NAME = "<b>$x_{1$"


def test_the_fan_draws_the_median_and_keeps_names_as_text():
    problem = sign_problem(metrics={NAME: abs})
    result = mcjax.simulate(problem, harmonic(), key=KEY, runs=51, steps=100, record=[0, 10, 100])
    ax = mcjax.plot.fan(result, NAME, ax=Figure().add_subplot())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), np.median(result[NAME], axis=0)[1:])
    assert (ax.get_ylabel(), len(ax.collections)) == (NAME, 3)
    ax.figure.savefig(io.BytesIO())


def test_a_reports_curves_are_drawn():
    report = mcjax.studies.convergence(sign_problem(), harmonic(), key=KEY, runs=20, steps=100)
    ax = mcjax.plot.curves(report, "gap", labels=["mean", "quantile 0.99"])
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), report.curves["gap"]["mean"].value)
    assert ax.get_ylim()[1] < 100  # though the upper limit of the quantile is infinite
    ax.figure.savefig(io.BytesIO())
