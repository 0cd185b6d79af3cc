"""Bounds, chain analysis and exact answers, in NumPy float64."""

from mcjax.theory import markov, pl

__all__ = ["markov", "pl"]
