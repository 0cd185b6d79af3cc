"""The problems of the figures on the PL paper, and the wrong samplers of their controls."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from mcjax import Chain, Problem, chains, problems
from mcjax.theory import pl

Pair = tuple[jax.Array, jax.Array]


def sign(flip: float, sigma: float = 1.0, x0: float = 0.0) -> problems.ReadyProblem:
    """f = x^2 / 2 with the field x -+ sigma on two states."""
    chain = chains.finite([[1 - flip, flip], [flip, 1 - flip]])
    return problems.quadratic(chain, [1, 1], [sigma, -sigma], x0=x0)


def scalar_constants(problem: problems.ReadyProblem, A: float) -> pl.Constants:
    """Valid constants of a field h x - b with the mean x, for any A above every h^2.

    The largest (h x - b)^2 - A x^2 is b^2 A / (A - h^2).
    """
    slopes, offsets = problem.recursion.hessians.ravel(), problem.recursion.residuals.ravel()
    C = np.max(offsets**2 * A / (A - slopes**2))
    return dataclasses.replace(problem.constants, A=A, B=0, C=C)


def sign_constants(flip: float, A: float) -> pl.Constants:
    return scalar_constants(sign(flip), A)


def flat_bottom(p: int, t: float) -> Problem:
    """f = |x|^p / p from x = 1, with the field f' -+ 1 on two states of the summed distance t.

    It has the Kurdyka-Łojasiewicz exponent 1 - 1/p, so it is PL only for p = 2.
    """
    return Problem(
        chains.sticky(2, stay=1 - 1 / (2 * t)),
        x0=1.0,
        grad=lambda x, z, key: x * jnp.abs(x) ** (p - 2) + (2 * z - 1).astype(x.dtype),
        gap=lambda x: jnp.abs(x) ** p / p,
    )


def signed_axes(d: int, t: float) -> Problem:
    """f = |x|^2 / 2 from its optimum, with the field x -+ e_i on a sticky chain of 2 d states."""

    def field(x: jax.Array, z: jax.Array, key: jax.Array) -> jax.Array:
        along = jnp.arange(d, dtype=z.dtype) == z // 2
        return x + jnp.where(along, 2 * (z % 2) - 1, 0).astype(x.dtype)

    chain = chains.sticky(2 * d, stay=1 - (1 - 1 / (2 * d)) / t)
    return Problem(chain, x0=np.zeros(d), grad=field, gap=lambda x: x @ x / 2)


def token_at_its_optimum(
    features: np.ndarray, targets: np.ndarray, graph: chains.Graph
) -> problems.ReadyProblem:
    """From this start a bound is about the noise alone, and not about the first gap."""
    x_star = problems.token_regression(features, targets, graph).x_star
    return problems.token_regression(features, targets, graph, x0=x_star)


def private_regression(
    features: np.ndarray,
    targets: np.ndarray,
    sampler: str,
    b: int = 1,
    clip: float | None = None,
    noise_scale: float = 0.0,
) -> problems.ReadyProblem:
    """Regression on a sampler whose mean batch size is 8. For balls in bins that fixes b."""
    n = len(targets)
    samplers = {
        "min_sep": lambda: chains.min_sep(n, b, rho=1 / (n / 8 - (b - 1))),
        "cyclic_poisson": lambda: chains.cyclic_poisson(n, b, rho=8 * b / n),
        "balls_in_bins": lambda: chains.balls_in_bins(n, b=round(n / 8)),
    }
    batches = samplers[sampler]()
    return problems.supervised(features, targets, batches, clip=clip, noise_scale=noise_scale)


def wide_regression(rank: int, orthogonal: bool = False) -> problems.ReadyProblem:
    """16 normal examples with 64 features, on b-min-sep batches.

    Orthogonal rows of one length give the least k0 that a table of this size can have.
    """
    rng = np.random.default_rng(0)
    left, singular, right = np.linalg.svd(rng.normal(size=(16, 64)), full_matrices=False)
    singular = np.full(16, 8.0) if orthogonal else singular
    features = left[:, :rank] * singular[:rank] @ right[:rank]
    return problems.supervised(features, rng.normal(size=16), chains.min_sep(16, b=2, rho=0.25))


def network(width: int) -> problems.ReadyProblem:
    """A tanh network on 16 normal examples with 16 features, on b-min-sep batches."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(16, 16)) / 2
    sampler = chains.min_sep(16, b=2, rho=0.25)
    return problems.wide_network(features, rng.normal(size=16), sampler, width=width, seed=1)


class AlternatingShocks(Chain):
    """The pairs (Z_k, Z_{k+1}) of a scalar system whose shocks are 1, -1, 1, ..."""

    dynamics: float

    def init(self, key: jax.Array) -> Pair:
        return jnp.zeros(1), jnp.ones(1)

    def step(self, key: jax.Array, z: Pair) -> Pair:
        before, now = z
        last_shock = now - self.dynamics * before
        return now, self.dynamics * now - jnp.sign(last_shock)


class Frozen(Chain):
    """A chain that never leaves its first state."""

    chain: Chain

    def init(self, key: jax.Array) -> object:
        return self.chain.init(key)

    def step(self, key: jax.Array, z: object) -> object:
        return z
