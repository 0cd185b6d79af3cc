"""The problems and studies of the figures on deep tails."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pl_instances import sign

from mcjax import exact_tail, schedules, sgd, studies
from mcjax.studies import Curve, Plan, Report

_POINTS = 2**14


def exact_tail_growth(
    flip: float, a: float, k0: float, runs: int, steps: int, after: int, deltas: Sequence[float]
) -> Plan:
    """`tail_growth` on `sign`, with the exact probability of exceeding each of its quantiles."""
    method = sgd(schedules.harmonic(a, k0))
    plan = studies.tail_growth.plan(
        sign(flip), method, runs=runs, steps=steps, after=after, deltas=deltas, splitting=True
    )

    def conclude(results: Mapping[str, Any]) -> Report:
        report = plan.conclude(results)
        measured = report.curves["uniform quantile"]["every step"]
        is_resolved = np.isfinite(measured.value)
        c = measured.value[is_resolved]
        window = {"steps": steps, "after": after, "envelope": schedules.harmonic(1, k0)}
        exact = exact_tail(sign(flip), method, **window, points=_POINTS).survival(c).value
        logs = -np.log(exact)
        probability = results["tail"].survival(c)
        ratio = (part / exact for part in probability)
        curves = {
            "uniform quantile": {
                "measured": measured,
                "exact": Curve(measured.axis, logs, c, c, c, "exact"),
            },
            "probability": {
                "measured": Curve("c", c, *probability, "measured"),
                "exact": Curve("c", c, exact, exact, exact, "exact"),
            },
            "probability / exact": {"measured": Curve(measured.axis, logs, *ratio, "measured")},
        }
        return dataclasses.replace(report, curves=curves)

    return dataclasses.replace(plan, conclude=conclude)
