"""Batches: a study from an experiment file, swept, cut into chunks, resumable and shardable."""

from mcjax.experiments._report._loaded import Reports
from mcjax.experiments._report._writing import report
from mcjax.experiments._run._loading import load
from mcjax.experiments._run._runner import run

__all__ = ["Reports", "load", "report", "run"]
