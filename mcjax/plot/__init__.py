"""Plots. Each function draws on the Axes that it is given, or on a new one, and returns it."""

from mcjax.plot._curves import curves
from mcjax.plot._fan import fan

__all__ = ["curves", "fan"]
