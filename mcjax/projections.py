"""Euclidean projections, for `project=`. Any function of the iterate will do as well."""

from mcjax.methods._projections import ball, box

__all__ = ["ball", "box"]
