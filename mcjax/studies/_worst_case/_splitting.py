"""An instance's ratio at a small delta, by splitting."""

import math

import numpy as np

from mcjax.engine import DeepTail
from mcjax.studies._worst_case._question import Instance, Question
from mcjax.studies.jobs._contract import TracedJob
from mcjax.studies.jobs._tail import TailJob

_RUNS_PER_ENSEMBLE = 512  # of the question's runs; a ratio needs far fewer than a probability
_DEPTH_MARGIN = 10


def tail_job(question: Question, instance: Instance, effort: int) -> TailJob:
    assert question.delta is not None
    return TailJob(
        instance.problem,
        instance.method,
        steps=question.steps,
        envelope=instance.bound,
        down_to=question.delta / _DEPTH_MARGIN,
        after=question.after,
        ensembles=effort * math.ceil(question.runs / _RUNS_PER_ENSEMBLE),
    )


def rough_constant(question: Question, traced: TracedJob[DeepTail]) -> float:
    """The highest level that is passed with a weight above delta, however few ensembles say so."""
    passages = traced.run(traced.extent.runs).passages
    is_likely = passages.weights.mean(axis=0) > question.delta
    return float(np.max(passages.levels, where=is_likely, initial=0))
