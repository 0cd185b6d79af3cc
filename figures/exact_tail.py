"""The exact tail of the largest (k + k0) gap on the two-state problem, by a backward recursion."""

import numpy as np

POINTS = 16_001  # within 1% at 1e-12 for figure 3, as a finer grid shows


def crossing_probability(
    c: float, *, flip: float, a: float, k0: float, steps: int, after: int = 0, points: int = POINTS
) -> float:
    """P((k + k0) x_k^2 / 2 > c for some after < k <= steps).

    From x_0 = 0, x_{k+1} = x_k - a / (k + k0) (x_k - Z_k). The sign Z_k starts stationary, and
    changes with the probability `flip`. With a <= k0, every x_k lies in [-1, 1].

    The probability of crossing after step k, given x_k and Z_k = 1, is kept on a grid of the x_k
    that have not crossed. Given Z_k = -1 it is the mirror image. The only error is that of linear
    interpolation between the `points`.
    """
    if a > k0:
        raise ValueError(f"The steps must be at most 1, so a <= k0; got a = {a} and k0 = {k0}.")
    unit = np.linspace(-1, 1, points)

    def grid(k: int) -> np.ndarray:
        """Before the window nothing crosses, and x_k may be anywhere."""
        return unit * min(np.sqrt(2 * c / (k + k0)), 1) if k > after else unit

    probability = np.zeros(points)
    following = grid(steps)
    for k in reversed(range(steps)):
        x = grid(k)
        moved = x - a / (k + k0) * (x - 1)
        over_next_sign = (1 - flip) * probability + flip * probability[::-1]
        probability = np.interp(moved, following, over_next_sign, left=1, right=1)
        following = x
    return float(np.interp(0, following, probability))
