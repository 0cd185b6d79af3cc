"""Confidence intervals from one run of an averaged method, and how often they cover."""
