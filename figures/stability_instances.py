"""The problems and studies of the figures on the stability paper."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
import optax
from scipy import stats as scipy_stats
from sklearn import datasets

from mcjax import Result, chains, problems, projections, stats
from mcjax.studies import Curve, Job, Plan, Report
from mcjax.theory import stability

MakesTask = Callable[..., problems.Learning]  # from steps= and step_size=


def _tumour_table() -> tuple[np.ndarray, np.ndarray]:
    """The ten mean measurements of the breast cancer table, and its diagnoses."""
    features, targets = datasets.load_breast_cancer(return_X_y=True)
    return features[:, :10], targets


def tumours(loss: str, radius: float = 2.0) -> problems.Learning:
    """A linear model on the breast cancer table."""
    return problems.linear_model(*_tumour_table(), loss, radius=radius)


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

        def grad(x: object, row: jax.Array) -> object:
            return jax.tree.map(lambda leaf: factor * leaf, gradient(x, row))

        return dataclasses.replace(right, grad=grad)

    return wrong


def attained_auc(runs: int, horizons: Sequence[int]) -> Plan:
    """The population's AUC after T steps on 256 examples, with the last horizon's step size."""
    tasks = {"saddle": tumour_auc(pairwise=False), "pair chain": tumour_auc(pairwise=True)}

    def job(task: problems.Learning, T: int) -> Job:
        _, size = stability.prescription(
            task.constants, 256, steps=max(horizons), saddle=task.saddle
        )
        chain = chains.sticky(256, 0.5) if task.saddle else chains.iid(256)
        return Job(task.on(chain), task.method(size), runs=runs, steps=T, record=[])

    def auc(task: problems.Learning, result: Result) -> np.ndarray:
        """Each run's, from the ranks of the positive examples' scores."""
        rows = task.population[:, :-1]
        is_positive = task.population[:, -1] > 0
        if task.saddle:
            x, _ = result.final.average
            weights = x[:, :-2]  # the last two are the classes' mean scores
        else:
            weights = result.final.average
        ranks = scipy_stats.rankdata(weights @ rows.T, axis=1)[:, is_positive]
        return (ranks.mean(axis=1) - (is_positive.sum() + 1) / 2) / (~is_positive).sum()

    def conclude(results: Mapping[str, Result]) -> Report:
        curves = {}
        for name, task in tasks.items():
            aucs = np.stack([auc(task, results[f"{name} {T}"]) for T in horizons], axis=1)
            curves[name] = Curve("T", np.array(horizons), *stats.mean(aucs), "measured")
        return Report({}, {"AUC": curves})

    jobs = {f"{name} {T}": job(task, T) for name, task in tasks.items() for T in horizons}
    return Plan(jobs, conclude)
