"""An instance's ratio at a small delta, by splitting."""

import math

import jax
import numpy as np

from mcjax.engine import DeepTail
from mcjax.studies._worst_case._question import Instance, Question
from mcjax.studies.jobs._contract import Options
from mcjax.studies.jobs._tail import TailJob

_RUNS_PER_ENSEMBLE = 1024  # of the question's runs; a ratio needs far fewer than a probability


def deep_tail(
    question: Question,
    instance: Instance,
    key: jax.Array,
    options: Options,
    effort: int,
    margin: float = 1,
) -> DeepTail:
    """The instance's tail, down to `margin` times less than delta."""
    assert question.delta is not None
    job = TailJob(
        instance.problem,
        instance.method,
        steps=question.steps,
        envelope=instance.bound,
        down_to=question.delta / margin,
        after=question.after,
        ensembles=effort * math.ceil(question.runs / _RUNS_PER_ENSEMBLE),
    )
    traced = job.trace(key, options)
    return traced.run(traced.extent.runs)


def rough_constant(question: Question, tail: DeepTail) -> float:
    """The highest level that is passed with a weight above delta, however few ensembles say so."""
    is_likely = tail.passages.weights.mean(axis=0) > question.delta
    if is_likely[-1]:  # only runs that diverge pass the last
        return math.inf
    return float(np.max(tail.levels, where=is_likely, initial=0))
