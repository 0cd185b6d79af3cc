"""A function that is PL but not convex."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import look_up
from mcjax.chains import FiniteChain, check_finite, iid
from mcjax.problems._facts import Facts, mixing_facts, summed_distance
from mcjax.problems._ready import CatalogueProblem, ReadyProblem
from mcjax.theory.pl import Constants

_MU = 0.175  # f'^2 / (2 f) is least, 0.1755, near x = 2.2
_L = 8.0  # f'' is largest at the optimum


def nonconvex_pl(
    chain: FiniteChain | None = None, shifts: ArrayLike | None = None, *, x0: float = 3.0
) -> ReadyProblem:
    """Minimise f(x) = x^2 + 3 sin^2 x, which is PL but not convex, with the field f' + shifts[z].

    PL stands for Polyak and Łojasiewicz's inequality f'(x)^2 >= 2 mu (f(x) - min f).

    Args:
        chain: A finite chain. Without one the gradient is exact; `with_noise` adds martingale
            noise.
        shifts: A number for each state, with stationary mean zero. They are zero by default.
        x0: The start.

    Returns:
        A problem that knows its `constants`. Its minimiser is 0, and its gap is f.

    Examples:
        >>> nonconvex_pl().constants.mu
        0.175
    """
    chain = iid(1) if chain is None else check_finite(chain)
    shifts = labelled_arrays.by_state("shifts", shifts, chain.analysis.labels)
    shifts = np.zeros(chain.n) if shifts is None else checks.finite_array("shifts", shifts, 1)
    largest_shift = np.abs(shifts).max()
    if len(shifts) != chain.n:
        raise InputError(f"shifts must give each of the {chain.n} states a number; got {shifts}.")
    if abs(chain.analysis.stationary @ shifts) > 1e-9 * largest_shift:
        raise InputError(
            f"shifts must have the stationary mean 0; got {shifts}. "
            "Subtract chain.analysis.stationary @ shifts."
        )

    def field(x: jax.Array, z: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return 2 * x + 3 * jnp.sin(2 * x) + look_up(shifts, z)

    def gap(x: jax.Array) -> jax.Array:
        return x**2 + 3 * jnp.sin(x) ** 2

    def find_constants() -> Constants:
        A = 2 if largest_shift > 0 else 1
        C = 2 * largest_shift**2
        return Constants(mu=_MU, L=_L, Lg=_L, A=A, B=0, C=C, d=1, t=summed_distance(chain))

    mixing = mixing_facts(chain)
    facts = Facts(
        x_star=0.0,
        f_star=0.0,
        mu=_MU,
        local_mu=_L,
        largest_curvature=_L,
        find_constants=find_constants,
        hypotheses=(mixing.hypothesis,),
        cautions=mixing.cautions,
        field=field,
    )
    return CatalogueProblem(chain, facts, x0=checks.real("x0", x0), grad=field, gap=gap)
