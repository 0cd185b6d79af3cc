"""The linear fields with given constants, as a family to search."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.chains import FiniteChain
from mcjax.core import Family, Member, Size
from mcjax.problems._least_squares import start_or_zero
from mcjax.problems._ready import ReadyProblem
from mcjax.problems.approximation import linear
from mcjax.problems.quadratics import quadratic

_MOST_DIMENSIONS = 10
_MOST_STATES = 100  # each has its own numbers to search


def linear_family(
    chain: FiniteChain | Family[FiniteChain],
    *,
    mu: float,
    L: float,
    noise: float,
    d: int = 1,
    symmetric: bool = True,
    x0: ArrayLike | None = None,
) -> Family[ReadyProblem]:
    r"""The fields $A_z x - b_z$ with given constants, for the box of `studies.worst_case`.

    With the means taken over the chain's stationary distribution, its members are those with

    $$\lambda_{\min}(E[A + A^\top] / 2) = \mu, \qquad \|A_z\| \le L, \qquad
    E[b] = 0, \qquad \|b_z\| \le \mathrm{noise}.$$

    So the optimum is x* = 0. A single $A_z$ need not be positive.

    Args:
        chain: A finite chain, or a `chains.finite_family` to search too.
        mu: The least curvature of the mean field, above 0.
        L: The limit on each state's matrix. With L = mu, the noise is additive.
        noise: The limit on each state's field at the optimum.
        d: The dimension, at most 10.
        symmetric: If true, the members are `quadratic`s, whose gap is f(x) - f*. Otherwise they
            are `linear`: they may rotate, and their gap is |x|^2 / 2.
        x0: The start; zero by default.

    Returns:
        An entry for a box. The search's `instance` gets a ready problem in its place.

    Examples:
        >>> import jax, mcjax
        >>> family = linear_family(mcjax.chains.iid(2), mu=1, L=1, noise=3)
        >>> def instance(problem):
        ...     return problem, mcjax.sgd(lambda k: 1 / (k + 1)), lambda k: 1 / k
        >>> options = dict(steps=10, evaluations=48, key=jax.random.key(0))
        >>> report = mcjax.studies.worst_case(instance, {"problem": family}, **options)
        >>> round(report["ratio"].value, 3)  # noise^2 / 2
        4.5
    """
    chains = _as_family(chain)
    mu = checks.real("mu", mu, above=0)
    L = checks.real("L", L, least=mu)
    noise = checks.real("noise", noise, least=0)
    d = checks.count("d", d, most=_MOST_DIMENSIONS)
    checks.one_of("symmetric", symmetric, [True, False])
    start = start_or_zero("x0", x0, (d,))
    if noise == 0 and not start.any():
        raise InputError("Without noise, a run from the optimum never moves. Give x0, or noise.")
    n = _any_member(chains).n
    is_free = np.triu(np.ones((d, d), bool)) if symmetric else np.ones((d, d), bool)
    build = quadratic if symmetric else linear

    def member(entries: np.ndarray, offsets: np.ndarray, **rest: np.ndarray) -> Member:
        its_chain = chains.member(**rest)
        stationary = its_chain.value.analysis.stationary
        matrices = np.zeros((n, d, d))
        matrices[:, is_free] = entries
        A = _with_curvatures(np.where(is_free, matrices, matrices.mT), stationary, mu, L)
        b = _centred_within(offsets, stationary, noise)
        arguments = f"{its_chain.source}, {A.tolist()}, {b.tolist()}, x0={start.tolist()}"
        own = {"L": Size(_largest_norm(A), L), "noise": Size(_largest_length(b), noise)}
        problem = build(its_chain.value, A, b, x0=start)
        source = f"mcjax.problems.{build.__name__}({arguments})"
        return Member(problem, source, {**its_chain.sizes, **own})

    entries = np.full((n, is_free.sum()), L if mu < L else 0.0)
    offsets = np.full((n, d), noise)
    box = {**chains.box, "entries": (-entries, entries), "offsets": (-offsets, offsets)}
    constants = f"mu = {mu:g}, L = {L:g} and noise = {noise:g}"
    return Family(f"fields with d = {d}, {constants}, on {chains.description}", box, member)


def _as_family(chain: object) -> Family[FiniteChain]:
    if isinstance(chain, FiniteChain):
        checks.count("The chain's number of states", chain.n, most=_MOST_STATES)
        matrix = chain.analysis.matrix.toarray().tolist()
        source = f"mcjax.chains.finite({matrix}, start={chain.start.tolist()})"
        return Family(f"a chain of {chain.n:,} states", {}, lambda: Member(chain, source, {}))
    if not isinstance(chain, Family) or not isinstance(_any_member(chain), FiniteChain):
        raise InputError(
            "chain must be a finite chain of mcjax.chains, or a chains.finite_family; "
            f"got {type(chain).__name__}."
        )
    return chain


def _any_member(family: Family[FiniteChain]) -> FiniteChain:
    return family.member(**{name: high for name, (_, high) in family.box.items()}).value


def _with_curvatures(
    matrices: np.ndarray, stationary: np.ndarray, mu: float, L: float
) -> np.ndarray:
    """The matrices shifted to the least mean curvature mu, and drawn towards mu I until within L.

    Those that meet both conditions stay as they are, so every member is reached.
    """
    identity = np.eye(matrices.shape[-1])
    mean = np.tensordot(stationary, matrices, 1)
    spread = matrices - np.linalg.eigvalsh(mean + mean.T)[0] / 2 * identity

    def excess(share: float) -> float:
        return _largest_norm(mu * identity + share * spread) - L

    share = 1.0 if excess(1) <= 0 or not spread.any() else optimize.brentq(excess, 0, 1)
    return mu * identity + share * spread


def _centred_within(offsets: np.ndarray, stationary: np.ndarray, limit: float) -> np.ndarray:
    centred = offsets - stationary @ offsets
    length = _largest_length(centred)
    return centred if length <= limit else centred * (limit / length)


def _largest_norm(matrices: np.ndarray) -> float:
    return float(np.linalg.norm(matrices, 2, axis=(1, 2)).max())


def _largest_length(vectors: np.ndarray) -> float:
    return float(np.linalg.norm(vectors, axis=1).max())
