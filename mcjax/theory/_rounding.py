"""Rounding the numbers in advice to the side on which the advice stays true."""

import math


def round_up(value: float) -> float:
    """The least number of three significant digits that is not below a positive value."""
    unit = _unit(value)
    return math.ceil(value / unit - 1e-9) * unit


def round_down(value: float) -> float:
    """The largest number of three significant digits that is not above a positive value."""
    unit = _unit(value)
    return math.floor(value / unit + 1e-9) * unit


def _unit(value: float) -> float:
    return 10.0 ** (math.floor(math.log10(value)) - 2)
