"""Bounds, chain analysis and exact answers, in NumPy float64."""

from mcjax.theory import markov, pl, stability

__all__ = ["markov", "pl", "stability"]
