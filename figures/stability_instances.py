"""The problems, chains and wrong methods of the figures on the stability paper."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse
from sklearn import datasets

from mcjax import chains, methods, problems, projections
from mcjax.core import Method, Schedule
from mcjax.theory import stability

MakesTask = Callable[..., problems.Learning]  # from steps= and step_size=

_FAR = 1000.0  # an outlier that no run reaches


def _tumour_table() -> tuple[np.ndarray, np.ndarray]:
    """The ten mean measurements of the breast cancer table, and its diagnoses."""
    features, targets = datasets.load_breast_cancer(return_X_y=True)
    return features[:, :10], targets


def tumours(loss: str, radius: float = 2.0) -> problems.Learning:
    """A linear model on the breast cancer table."""
    return problems.linear_model(*_tumour_table(), loss, radius=radius)


def free_logistic() -> problems.Learning:
    """The logistic loss of `tumours` on the whole space, since SAG does not project."""
    task = tumours("logistic")
    constants = stability.Constants(G=task.constants.G, L=task.constants.L)
    return problems.Learning(task.loss, task.population, x0=task.x0, constants=constants)


def tumour_auc(pairwise: bool) -> problems.Learning:
    """AUC maximization on every fourth row, since a pairwise risk costs the square of the rows."""
    features, targets = _tumour_table()
    make = problems.pairwise_auc if pairwise else problems.square_auc
    return make(features[::4], targets[::4])


def centred_huber() -> problems.Learning:
    """Huber(w - z), z spread over [-1/2, 1/2]. It starts at its optimum, so only noise is seen."""
    constants = stability.Constants(G=1, L=1, f0=0.125, B=1, D0=0, diameter=2)
    population = np.linspace(-0.5, 0.5, 101)
    return problems.Learning(
        optax.huber_loss,
        population,
        x0=0.0,
        project=projections.ball(1),
        constants=constants,
        x_star=0.0,
    )


def median() -> problems.Learning:
    """|w - z| from its optimum 0, where 60% of the examples lie. The rest are far to the right.

    SGD is a walk that is reflected at 0, so its error is in proportion to the long-run variance.
    """
    constants = stability.Constants(G=1, f0=_FAR, D0=0)
    population = [0, 0, 0, _FAR, _FAR]
    return problems.Learning(
        lambda w, z: jnp.abs(w - z), population, x0=0.0, constants=constants, x_star=0.0
    )


def smooth_median(percent: int, distance: float = 0.0, width: float = 0.01) -> problems.Learning:
    """As `median`, with the kink rounded over `width`, and the optimum at `distance` from 0.

    `percent` of the examples lie at the median.
    """
    # At the optimum, the pull of the near examples balances that of the far ones.
    near = distance - width * (100 - percent) / percent
    return problems.Learning(
        lambda w, z: optax.huber_loss(w, z, delta=width) / width,
        np.repeat([near, _FAR], [percent, 100 - percent]),
        x0=0.0,
        constants=stability.Constants(G=1, L=1 / width, f0=_FAR, D0=distance),
        x_star=distance,
    )


def cornered_game() -> problems.Learning:
    """b w - c v on [-1, 1]^2, from its saddle point (-1, -1). 70% of the signs b and c are +1.

    Each player is a walk that is reflected at -1, as in `median`.
    """
    signs = np.repeat([1.0, -1.0], [7, 3])[:, None]
    game = problems.saddle_family(np.zeros((len(signs), 1, 1)), signs, signs)
    return dataclasses.replace(game, x0=(-np.ones(1), -np.ones(1)))


def drifting_game(kappa: float = 0.0) -> problems.Learning:
    """A strongly concave game in 3 + 3 dimensions, where the risks' bounds are not vacuous.

    Its sixteen rows mostly pull one way, so that the risks range over much of G times the diameter.
    """
    rng = np.random.default_rng(0)
    A = rng.normal(size=(16, 3, 3))
    b, c = rng.normal(loc=1.5, size=(2, 16, 3))
    A *= 0.1 / np.linalg.norm(A, 2, (1, 2), keepdims=True)
    b /= np.linalg.norm(b, axis=1, keepdims=True)
    c *= 0.5 / np.linalg.norm(c, axis=1, keepdims=True)
    return problems.saddle_family(A, b, c, radii=(5, 2), rho=0.1, kappa=kappa)


def noisy_game(steps: int, step_size: float, kappa: float = 0.0) -> problems.Learning:
    """A strongly concave game of random signs, where the generalization bounds are not vacuous.

    There is nothing to learn, and w has as much room to fit the noise as its average can use.
    """
    room = steps * step_size / 2
    A, b, c = np.array(list(itertools.product([-1, 1], repeat=3))).T[..., None]
    coupling = 0.1 / room * A[..., None]
    return problems.saddle_family(coupling, b, 0.4 * c, radii=(room, 1), rho=0.5, kappa=kappa)


def with_gradient_times(factor: float, task: problems.Learning | MakesTask) -> MakesTask:
    """The task with a wrong gradient, which is judged by the bounds of the right one."""

    def wrong(**settings: float) -> problems.Learning:
        right = task if isinstance(task, problems.Learning) else task(**settings)
        gradient = right.grad or jax.grad(right.loss)

        def grad(x: object, *rows: jax.Array) -> object:
            return jax.tree.map(lambda leaf: factor * leaf, gradient(x, *rows))

        return dataclasses.replace(right, grad=grad)

    return wrong


def absolute_as_printed(steps: int, step_size: float) -> problems.Learning:
    """The tight instance of Theorem B.1, with constants that give the bound its printed D0."""
    task = problems.nearly_tight("absolute", steps=steps, step_size=step_size)
    right = task.constants
    D0 = math.sqrt(right.D0)
    # The lags depend on sqrt((G^2 + 2 f0) H) + D0, which must stay as it is.
    H = steps * step_size
    root = math.sqrt((right.G**2 + 2 * right.f0) * H) + right.D0 - D0
    f0 = (root**2 / H - right.G**2) / 2
    return dataclasses.replace(task, constants=dataclasses.replace(right, D0=D0, f0=f0))


def averaged_sag(schedule: Schedule) -> Method:
    """SAG with the output of the paper's SGD."""
    return methods.averaged(methods.sag(schedule))


def sticky_chains(
    n: int, stays: Sequence[float], start: int | str = "stationary"
) -> list[chains.FiniteChain]:
    """A sweep along lambda(P), which is (1 + stay) / 2."""
    return [chains.sticky(n, stay, start=start) for stay in stays]


def de_bruijn(n: int) -> chains.FiniteChain:
    """It shifts a random bit into its state. Its Jordan blocks have up to log2(n) rows."""
    return _either(2 * np.arange(n) % n, (2 * np.arange(n) + 1) % n)


def one_way_cycle(n: int) -> chains.FiniteChain:
    """It stays or moves on by one. As on the lazy cycle, 1 / (1 - lambda(P)) grows as n^2."""
    return _either(np.arange(n), (np.arange(n) + 1) % n)


def _either(first: np.ndarray, second: np.ndarray) -> chains.FiniteChain:
    """The chain that moves from state i to first[i] or to second[i], from a uniform start."""
    n = len(first)
    places = np.tile(np.arange(n), 2), np.r_[first, second]
    return chains.finite(sparse.csr_array((np.full(2 * n, 0.5), places)), start=np.full(n, 1 / n))
