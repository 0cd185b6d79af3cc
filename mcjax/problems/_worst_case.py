"""How large the gap of plain SGD can be after k steps, whatever the samples and the noise."""

import math

import numpy as np
from numpy.typing import ArrayLike

from mcjax import methods
from mcjax._util import retracing
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import as_float
from mcjax.core import Method, Problem, Process, is_sampler
from mcjax.problems._facts import Facts
from mcjax.problems._rank import WELL_CONDITIONED
from mcjax.problems._ready import ReadyProblem
from mcjax.theory.pl import Constants

_SINGLE_STEPS = 2000  # later ones are summed in blocks of about k / _SINGLE_STEPS


def largest_gap(
    problem: Problem | Process,
    method: Method | None,
    steps: ArrayLike,
    declared: Constants | None = None,
) -> np.ndarray:
    """A level that no run exceeds after each of `steps`; infinite where none is known.

    It is the least of three. The one for an affine field is attained if the field is scalar, and
    the chain can stay in a state that is the worst throughout. `declared` takes the place of the
    problem's own constants.
    """
    levels = [np.full(np.shape(steps), np.inf)]
    power_law = methods.power_law(methods.plain_schedule(method))
    if isinstance(problem, Process) or power_law is None:
        return levels[0]
    sizes = _StepSizes(power_law, np.asarray(steps))
    facts = problem.facts if isinstance(problem, ReadyProblem) else None
    constants = declared or problem.constants
    if constants is not None and (facts is None or facts.has_bounded_noise):
        levels += _by_the_constants(constants, first_gap(problem), sizes)
    if facts is not None and sizes.first * facts.largest_curvature <= 1:
        levels.append(np.full(np.shape(steps), facts.sure_gap))
        levels += _of_an_affine_field(facts, sizes)
    return np.min(levels, axis=0)


def first_gap(problem: Problem) -> float | None:
    """The gap at x0, unless it differs between runs."""
    if problem.gap is None or problem.data is not None or is_sampler(problem.x0):
        return None
    return max(float(retracing.call(problem.gap, as_float(problem.x0))), 0.0)


class _StepSizes:
    """Sums over the step sizes before each of some steps, right to about seven digits."""

    def __init__(self, power_law: methods.PowerLaw, steps: np.ndarray) -> None:
        last = max(int(steps.max()), _SINGLE_STEPS)
        blocks = math.ceil(_SINGLE_STEPS * math.log(last / _SINGLE_STEPS)) + 1
        late_edges = np.geomspace(_SINGLE_STEPS, last, blocks).round()
        edges = np.unique(np.r_[np.arange(_SINGLE_STEPS), late_edges, steps])
        self._lengths = np.diff(edges)
        middles = edges[:-1] + (self._lengths - 1) / 2
        self._sizes = power_law.a / (middles + power_law.k0) ** power_law.b
        self._places = np.searchsorted(edges, steps)
        self.first = float(self._sizes[0])

    def total(self) -> np.ndarray:
        return self._summed(self._sizes)

    def contraction(self, curvature: float) -> np.ndarray:
        """The product of 1 - curvature * size."""
        with np.errstate(divide="ignore"):
            return np.exp(self._summed(np.log1p(-np.minimum(curvature * self._sizes, 1))))

    def _summed(self, terms: np.ndarray) -> np.ndarray:
        return np.r_[0, np.cumsum(self._lengths * terms)][self._places]


def _by_the_constants(
    constants: Constants, gap0: float | None, sizes: _StepSizes
) -> list[np.ndarray]:
    """The gap if every step goes straight uphill, and is as long as the ABC bound allows.

    A step raises u = sqrt(gap) by at most size * sqrt(L/2) * sqrt(S u^2 + C), with S = 2AL + B.
    So u stays below the solution of that differential equation.
    """
    L, A, B, C = constants.L, constants.A, constants.B, constants.C
    if gap0 is None or L is None or A is None or B is None or C is None:
        return []
    S = 2 * A * L + B
    speed = math.sqrt(S * gap0 + C)
    if S == 0 or speed == 0:
        return [(math.sqrt(gap0) + speed * math.sqrt(L / 2) * sizes.total()) ** 2]
    angle = np.minimum(math.sqrt(L * S / 2) * sizes.total(), 700)  # cosh overflows soon after
    with np.errstate(over="ignore"):
        return [(math.sqrt(gap0) * np.cosh(angle) + speed / math.sqrt(S) * np.sinh(angle)) ** 2]


def _of_an_affine_field(facts: Facts, sizes: _StepSizes) -> list[np.ndarray]:
    """Bounds on the gap for the field H_z y + r_z, if each H_z is symmetric and contracts."""
    try:
        recursion = facts.recursion
    except InputError:
        return []
    is_symmetric = np.allclose(recursion.hessians, recursion.hessians.mT, rtol=1e-12, atol=0)
    if recursion.noise is not None or not is_symmetric:
        return []
    curvatures, basis = np.linalg.eigh(recursion.hessian)
    is_curved = curvatures > WELL_CONDITIONED * curvatures[-1]
    if not is_curved.all() and facts.mu < 2 * WELL_CONDITIONED * curvatures[-1]:
        return []  # a flat direction cannot be told from a curved one
    curvatures = curvatures[is_curved]
    basis = basis[:, is_curved]
    hessians = basis.T @ recursion.hessians @ basis
    residuals = recursion.residuals @ basis
    y0 = recursion.y0 @ basis
    spectra = np.linalg.eigvalsh(hessians)
    if spectra.min() <= 0 or sizes.first * spectra.max() > 1 + 1e-12:
        return []

    pushes = np.linalg.norm(residuals, axis=1)
    radius = _highest(float(np.linalg.norm(y0)), spectra[:, 0], pushes, sizes)
    levels = [curvatures[-1] * radius**2 / 2]
    pulls = np.linalg.diagonal(hessians)
    coupling = np.abs(hessians - pulls[..., None] * np.eye(len(y0))).max()
    if coupling <= 1e-12 * spectra.max():
        extents = [
            np.maximum(_highest(y, pull, -residual, sizes), _highest(-y, pull, residual, sizes))
            for y, pull, residual in zip(y0, pulls.T, residuals.T)
        ]
        levels.append(curvatures @ np.square(extents) / 2)
    return levels


def _highest(start: float, pulls: np.ndarray, pushes: np.ndarray, sizes: _StepSizes) -> np.ndarray:
    """A bound on y under y <- y + size * (pushes[z] - pulls[z] * y), for any choice of states.

    The largest drift is convex in y, so it lies below its chord from the start to its zero.
    """
    rest = np.max(pushes / pulls)
    chord = pulls.max() if rest == start else np.max(pushes - pulls * start) / (rest - start)
    chord = np.clip(chord, pulls.min(), pulls.max())  # against rounding, for a start near the rest
    return rest + (start - rest) * sizes.contraction(chord)
