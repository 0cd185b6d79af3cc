"""The tail of S, the largest (k + k0) x_k^2 / 2, for the field x - N(0, 1), without simulation.

The runs start at 0, with the step size 2 / (k + k0). Noise of the variance v multiplies S by v.
"""

import numpy as np
from scipy import optimize, stats

NODES = 200


def gaussian_probability(c, k0, steps):
    """P(S > c). The midpoint rule carries forward the distribution of what has not crossed."""
    x = np.zeros(1)
    masses = np.ones(1)
    probability = 0.0
    for k in range(steps):
        size = 2 / (k + k0)
        means = (1 - size) * x
        edge = np.sqrt(2 * c / (k + 1 + k0))
        probability += 2 * masses @ stats.norm.sf(edge, means, size)  # by symmetry
        spacing = 2 * edge / NODES
        x = (np.arange(NODES) + 0.5) * spacing - edge
        kernel = np.exp(-0.5 * ((x[:, None] - means) / size) ** 2) / (size * np.sqrt(2 * np.pi))
        masses = spacing * kernel @ masses
    return probability


def gaussian_quantile(delta, k0, steps):
    """The c with P(S > c) = delta."""

    def excess(c):
        return np.log(gaussian_probability(c, k0, steps) / delta)

    return optimize.brentq(excess, 0.1, -3 * np.log(delta), rtol=1e-5)
