"""Bounds, chain analysis and exact answers, in NumPy float64."""

from mcjax.theory import exact, markov, pl

__all__ = ["exact", "markov", "pl"]
