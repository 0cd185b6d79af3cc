"""Recognising the methods for which exact answers are known."""

import dataclasses
from typing import NamedTuple

from mcjax import methods
from mcjax.core import Method, Schedule
from mcjax.theory import Average


class PlainSGD(NamedTuple):
    """x - schedule(k) * field, whose output is the last iterate or an average of the iterates."""

    schedule: Schedule
    average: Average | None


def plain_sgd(method: Method | None) -> PlainSGD | None:
    """The method's schedule and average, if it is known to consist of nothing else."""
    average = None
    if type(method) is methods.Averaged:
        average = Average(start=method.start)
        method = method.method
    elif type(method) is methods.SGD and method.average is not None:
        average = Average(is_weighted=method.average == "step")
        method = dataclasses.replace(method, average=None)
    schedule = methods.plain_schedule(method)
    return None if schedule is None else PlainSGD(schedule, average)
