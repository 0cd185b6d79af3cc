"""Quantiles of S, the largest (k + k0) x_k^2 / 2 over k <= steps, without simulation.

In one dimension, from x_0 = 0 and with the step size a / (k + k0): for a field that follows a
finite chain, and for its Gaussian limit.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_OVERSHOOT = 1.5
_TOLERANCE = 2e-3
_NODES_PER_DEVIATION = 1  # the rule then loses 1e-8 of the mass in a step
_FEWEST_NODES = 100
_KERNEL_DEVIATIONS = 7


class Window(NamedTuple):
    """The step size a / (k + k0), and the horizon."""

    a: float
    k0: float
    steps: int

    def size(self, k: int) -> float:
        return self.a / (k + self.k0)

    def edge(self, k: int, c: float) -> float:
        """The |x_k| beyond which S > c."""
        return np.sqrt(2 * c / (k + self.k0))


class Field(NamedTuple):
    """slopes[z] x - offsets[z], for a chain z with this transition matrix and start."""

    matrix: np.ndarray
    start: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray


def chain_probability(c: float, field: Field, window: Window, points: int) -> float:
    """P(S > c), by a backward recursion for the probability of crossing later, given x_k and Z_k.

    The only error is that of linear interpolation between the `points`.
    """
    # Even near 0, and geometric far out, where a negative slope multiplies x.
    reach = np.arcsinh(window.edge(0, c))
    unit = np.sinh(np.linspace(-reach, reach, points)) / np.sinh(reach)

    probabilities = np.zeros((len(field.start), points))
    following = unit * window.edge(window.steps, c)
    for k in reversed(range(window.steps)):
        x = unit * window.edge(k, c)
        over_next_state = field.matrix @ probabilities
        for z, (slope, offset) in enumerate(zip(field.slopes, field.offsets)):
            moved = (1 - window.size(k) * slope) * x + window.size(k) * offset
            probabilities[z] = np.interp(moved, following, over_next_state[z], left=1, right=1)
        following = x
    return float(np.interp(0, following, field.start @ probabilities))


def gaussian_probability(c: float, window: Window) -> float:
    """P(S > c) for the field x - N(0, 1). Noise of the variance v multiplies S by v.

    The distribution of the x_k that have not crossed is carried forward by the midpoint rule.
    """
    x = np.zeros(1)
    masses = np.ones(1)
    probability = 0.0
    for k in range(window.steps):
        deviation = window.size(k)
        means = (1 - window.size(k)) * x / deviation
        edge = window.edge(k + 1, c) / deviation
        probability += 2 * masses @ special.ndtr(means - edge)  # by symmetry
        nodes, masses = _after_normal_step(means, masses, edge)
        x = nodes * deviation
    return float(probability)


def _after_normal_step(
    means: np.ndarray, masses: np.ndarray, edge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes within the edges, and the masses that a standard normal step brings to them."""
    count = max(round(2 * edge * _NODES_PER_DEVIATION), _FEWEST_NODES)
    spacing = 2 * edge / count
    nodes = (np.arange(count) + 0.5) * spacing - edge
    band = min(round(2 * _KERNEL_DEVIATIONS / spacing), count)
    firsts = np.searchsorted(nodes, means - _KERNEL_DEVIATIONS).clip(max=count - band)
    targets = firsts[:, None] + np.arange(band)
    moved = masses[:, None] * np.exp(-0.5 * (nodes[targets] - means[:, None]) ** 2)
    arrived = np.bincount(targets.ravel(), moved.ravel(), count)
    return nodes, arrived * spacing / np.sqrt(2 * np.pi)


def quantile(probability: Callable[[float], float], delta: float, guess: float) -> float:
    """The c with probability(c) = delta."""

    # Nearly a straight line, so that few of the costly probabilities are needed.
    @functools.cache
    def miss(log_c: float) -> float:
        found = np.clip(probability(math.exp(log_c)), 1e-300, 1 - 1e-9)
        return math.log(math.log(found) / math.log(delta))

    near = math.log(guess)
    stride = -_OVERSHOOT * miss(near)
    while miss(near) * miss(near + stride) > 0:
        near += stride
        stride *= 2
    return math.exp(optimize.brentq(miss, near, near + stride, xtol=_TOLERANCE))
