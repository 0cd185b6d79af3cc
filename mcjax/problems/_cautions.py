"""What to warn of when SGD's step sizes do not suit a problem's curvatures."""

import contextlib

import numpy as np
from scipy import linalg

from mcjax import methods
from mcjax._util import prng
from mcjax.core import Method
from mcjax.problems._facts import NO_GRADIENT, Facts
from mcjax.theory import round_down, round_up


def step_size_cautions(facts: Facts, method: Method, steps: int) -> list[str]:
    """The cautions for SGD. None is known to hold for another update, whatever its step sizes."""
    method = methods.unwrapped(method)
    if not isinstance(method, methods.SGD) or method.transform is not None:
        return []
    sizes = methods.power_law(method.step_size_schedule())
    if sizes is None:
        return []
    cautions = [_of_conditioning(facts, sizes, steps), _of_small_steps(facts, sizes)]
    if method.project is None:
        cautions.append(_of_large_steps(facts, sizes))
    return [caution for caution in cautions if caution is not None]


def mean_square_curvature(matrices: np.ndarray, weights: np.ndarray) -> float:
    """One over a step size at which independent steps I - size A_z contract in mean square.

    The weighted mean of the matrices must be stable. Symmetric, positive semi-definite matrices
    give at most their largest norm; those that expand or rotate can give far more.
    """
    mean = np.tensordot(weights, matrices, 1)
    identity = np.eye(len(mean))
    norms: list[np.ndarray] = [identity]
    if np.abs(mean - mean.T).max() > 1e-8 * np.abs(mean).max():
        norms.append(linalg.solve_continuous_lyapunov(mean.T, identity))
    found = []
    for norm in norms:
        spread = np.tensordot(weights, matrices.mT @ norm @ matrices, 1)
        with contextlib.suppress(linalg.LinAlgError):  # the mean does not contract in this norm
            found.append(linalg.eigvalsh(spread, (mean.T @ norm + norm @ mean) / 2)[-1])
    return float(min(found, default=0))


def _of_conditioning(facts: Facts, sizes: methods.PowerLaw, steps: int) -> str | None:
    condition_number = facts.largest_curvature / facts.mu
    if sizes.b == 0 or condition_number <= max(100, steps / 20):
        return None
    enough = round_up(20 * condition_number)
    longer = f"Run {enough:,.0f} steps or more."
    if enough > prng.MOST_STEPS:
        longer = "No run can be long enough."
    return (
        f"The conditioning is the trouble: the largest curvature is {condition_number:.2g} "
        f"times mu, so the final rate sets in only well after {2 * condition_number:.2g} steps, "
        f"and the horizon is {steps:,}. {longer} {facts.conditioning_remedy}"
    ).rstrip()


def _of_small_steps(facts: Facts, sizes: methods.PowerLaw) -> str | None:
    if sizes.b != 1 or sizes.a * facts.mu >= 2 - 1e-9:
        return None
    effects = []
    take, proviso = "For them to apply, take", " A smaller a may still give a smaller gap."
    if facts.local_mu is not None and (rate := 2 * sizes.a * facts.local_mu) < 1:
        take, proviso = "Take", ""
        effects.append(f"the gap decays like k^-{rate:.2g}, not 1/k")
    if NO_GRADIENT not in facts.hypotheses:
        effects.append("the PL theorems need a*mu >= 2")
    if not effects:
        return None
    a = round_up(2 / facts.mu)
    return (
        f"a*mu = {sizes.a * facts.mu:.3g} is too small: {', and '.join(effects)}. "
        f"{take} a >= {a:g} and k0 >= {round_up(a * facts.safe_curvature):g}, and raise k0 in "
        f"proportion to a, so that the first steps stay stable.{proviso}"
    )


def _of_large_steps(facts: Facts, sizes: methods.PowerLaw) -> str | None:
    curvature = facts.largest_curvature
    first_size = sizes.a / sizes.k0**sizes.b
    if first_size * curvature <= 2:
        return None
    if sizes.b >= 0.1:  # with a slower decay, no k0 of a sensible size would help
        remedy = f"k0 >= {round_up((sizes.a * facts.safe_curvature) ** (1 / sizes.b)):g}"
    else:
        name = "a step size" if sizes.b == 0 else "a"
        remedy = f"{name} <= {round_down(sizes.k0**sizes.b / facts.safe_curvature):g}"
    return (
        f"The first steps can blow up: the step size starts at {first_size:.3g}, above "
        f"2 / (largest curvature) = {2 / curvature:.3g}. Take {remedy}."
    )
