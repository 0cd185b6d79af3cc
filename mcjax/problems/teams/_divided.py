"""A table whose rows are divided among agents."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays, labels
from mcjax._util.bits import bits64, is_below, scale_bits, threshold
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import as_pytree, look_up
from mcjax.core import Chain, Problem
from mcjax.problems import tokens
from mcjax.problems._facts import Facts, Linearization
from mcjax.problems._least_squares import (
    LeastSquares,
    quadratic_gap,
    regression_data,
    start_or_zero,
)
from mcjax.problems._ready import CatalogueProblem, Function, ReadyProblem
from mcjax.problems.teams._agents import parts_of
from mcjax.stats import Hypothesis
from mcjax.theory.pl import Constants

if TYPE_CHECKING:
    from mcjax import io


class _OwnRows(Chain):
    """A sticky chain on consecutive rows. Its arrays have one shape for any number of them."""

    span: np.ndarray  # the first row, and how many there are
    redraw_below: np.ndarray | None  # as in `chains.sticky`; None for independent draws

    def init(self, key: jax.Array) -> jax.Array:
        first, count = self.span
        return first + scale_bits(*bits64(key), count)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        if self.redraw_below is None:
            return self.init(key)
        return jnp.where(is_below(*bits64(key, 1), *self.redraw_below), self.init(key), z)


class _Fit(NamedTuple):
    """The objective on all the rows.

    Attributes:
        curvatures: A bound on that of each row's loss.
        find_derivatives: At the optimum: the objective's Hessian, and each row's loss's gradient.
    """

    loss: tokens.Loss
    rows: np.ndarray  # the features, with the target as a last column
    x0: np.ndarray
    gap: Function
    x_star: np.ndarray
    f_star: float
    mu: float
    curvatures: np.ndarray | float
    find_derivatives: Callable[[], tuple[np.ndarray, np.ndarray]]


def divided(
    table: "io.Table | tuple[ArrayLike, ArrayLike]",
    agents: int | str | ArrayLike,
    *,
    loss: Literal["squared"] | tokens.LossName | tokens.Loss = "squared",
    ridge: float = 0.0,
    stay: float = 0.0,
    split: tokens.Split = "even",
    concentration: float | None = None,
    seed: int = 0,
    x0: ArrayLike | None = None,
) -> ReadyProblem:
    r"""Divide a table's rows among agents, each of whom samples one of its own rows in a step.

    Over the n rows $u_j$ and their targets $y_j$, they minimise what a token on that table does:

    $$f(x) = \frac{1}{n} \sum_j \mathrm{loss}(x, u_j, y_j) + \frac{\mathrm{ridge}}{2} |x|^2.$$

    Every row has the same weight: an agent's loss is multiplied by its rows over the mean number.

    Args:
        table: What `io.read_table` returns, or the pair (features, targets).
        agents: How many there are. Or the name of a column of numbers or text, which is then no
            feature, with an agent for each of its values in rising order. Or such a value for
            each row. Numbers come first and by value, also if they are held as text.
        loss: "squared" for half the squared error, or as for `token_learning`.
        ridge: At least 0, and above 0 unless the loss is "squared".
        stay: The probability that an agent keeps its row for another step, as in `chains.sticky`.
        split: How to deal the rows to a number of agents, as `nodes` of `token_learning`.
        concentration, seed, x0: As for `token_learning`.

    Returns:
        A ready problem such as `agents` returns, with the gap f(x) - f* and a `limit_law`.

    Examples:
        >>> from mcjax import problems
        >>> table = [[1.0], [2.0], [3.0]], [1.0, 1.0, 2.0]
        >>> team = problems.divided(table, agents=["north", "south", "south"])
        >>> team.agent_count, team.x_star.round(4)
        (2, array([0.6429]))
    """
    features, targets, agents = _columns(table, agents)
    names, holders = _holders(agents, targets, split, concentration, seed)
    ridge = checks.real("ridge", ridge, least=0)
    stay = checks.real("stay", stay, least=0, below=1)
    order = np.argsort(holders, kind="stable")
    fit = _fit(features[order], targets[order], loss, ridge, x0)

    counts = np.bincount(holders)
    spans = np.c_[np.cumsum(counts) - counts, counts].astype(np.int32)
    weights = counts / counts.mean()
    members = [
        Problem(
            _OwnRows(span, threshold(1 - stay) if stay else None),
            x0=fit.x0,
            loss=Partial(_loss_of_row, as_pytree(fit.loss), fit.rows, float(weight), ridge),
            gap=jnp.sum,  # which the team never calls
        )
        for span, weight in zip(spans, weights)
    ]

    def find_limit() -> Linearization:
        hessian, gradients = fit.find_derivatives()
        means = np.add.reduceat(gradients, spans[:, 0]) / counts[:, None]
        centred = gradients - np.repeat(means, counts, axis=0)
        shares = np.repeat(weights**2 / counts, counts) / len(counts) ** 2
        return Linearization(hessian, (centred.T * shares) @ centred * (1 + stay) / (1 - stay))

    facts = Facts(
        x_star=fit.x_star,
        f_star=fit.f_star,
        mu=fit.mu,
        local_mu=None if ridge else fit.mu,
        largest_curvature=float(np.max(np.repeat(weights, counts) * fit.curvatures)) + ridge,
        find_constants=lambda: Constants(mu=fit.mu, d=fit.x_star.size),
        is_certified=not callable(loss),
        hypotheses=(Hypothesis("a convex loss", "declared" if callable(loss) else "certified"),),
        find_limit=find_limit,
    )
    parts = parts_of(members, names=names)
    return CatalogueProblem(facts=facts, x0=fit.x0, gap=fit.gap, **parts)


def _loss_of_row(
    loss: tokens.Loss, rows: np.ndarray, weight: float, ridge: float, x: jax.Array, z: jax.Array
) -> jax.Array:
    row = look_up(rows, z)
    return weight * loss(x, row[:-1], row[-1]) + ridge * jnp.sum(x**2) / 2


def _squared(x: jax.Array, features: jax.Array, target: jax.Array) -> jax.Array:
    return (features @ x - target) ** 2 / 2


def _fit(
    features: np.ndarray,
    targets: np.ndarray,
    loss: Literal["squared"] | tokens.LossName | tokens.Loss,
    ridge: float,
    x0: ArrayLike | None,
) -> _Fit:
    if not callable(loss):
        checks.one_of("loss", loss, ["squared", "logistic", "softmax"])
    curvatures = np.sum(features**2, axis=1)
    if loss == "squared":
        x0 = start_or_zero("x0", x0, features.shape[1:])
        if ridge == 0:
            return _least_squares(LeastSquares(features, targets), x0)
    elif ridge == 0:
        raise InputError("This loss needs a ridge above 0, which certifies its least value.")
    model = tokens.model(_squared if loss == "squared" else loss, features, targets, x0)
    objective = tokens.Objective(model, features, ridge)
    if model.bounds is not None:
        curvatures *= model.bounds.curvature
    return _Fit(
        model.loss,
        objective.rows,
        model.x0,
        objective.gap,
        objective.x_star,
        objective.f_star,
        mu=ridge,
        curvatures=objective.probed_curvature() if callable(loss) else curvatures,
        find_derivatives=lambda: (objective.hessian(), objective.gradients()),
    )


def _least_squares(fit: LeastSquares, x0: np.ndarray) -> _Fit:
    return _Fit(
        _squared,
        np.c_[fit.features, fit.targets],
        x0,
        quadratic_gap(fit.root, fit.x_star),
        fit.x_star,
        fit.f_star,
        mu=fit.mu,
        curvatures=fit.squared_norms,
        find_derivatives=lambda: (fit.root.T @ fit.root, fit.errors[:, None] * fit.features),
    )


def _columns(
    table: object, agents: int | str | ArrayLike
) -> tuple[np.ndarray, np.ndarray, int | ArrayLike]:
    """The features, the targets, and `agents` with a column's values in place of its name."""
    from mcjax import io  # only here, since it loads pandas

    if isinstance(table, io.Table):
        if table.targets is None:
            raise InputError("The table has no target. Name one, as in read_table(path, 'price').")
        features, targets, names = table.features, table.targets, list(table.feature_names)
    elif isinstance(table, tuple | list) and len(table) == 2:
        features, targets = table
        names = list(map(str, labelled_arrays.column_labels(features) or ()))
    else:
        raise InputError(
            "table must come from io.read_table, or be the pair (features, targets); "
            f"got {type(table).__name__}."
        )
    if not isinstance(agents, str):
        rows = labelled_arrays.row_labels(features)
        agents = labelled_arrays.like("agents", agents, "features", rows)
        return *regression_data(features, targets), agents
    if agents in names:
        values, features = _taken_out(features, names.index(agents))
        values = table.labels(agents) if isinstance(table, io.Table) else values
        return *regression_data(features, targets), values
    if isinstance(table, io.Table):
        return *regression_data(features, targets), table.labels(agents)
    hint = checks.suggestion(agents, names) if names else "Give each row's agent as agents=."
    raise InputError(f"The features have no column {agents!r} to divide by. {hint}")


def _taken_out(features: Any, place: int) -> tuple[np.ndarray, Any]:
    """A column and the others. A DataFrame stays one, since its index orders the targets."""
    others = np.arange(features.shape[1]) != place
    cells = getattr(features, "iloc", features)
    return np.asarray(cells[:, place]), cells[:, others]


def _holders(
    agents: int | ArrayLike,
    targets: np.ndarray,
    split: tokens.Split,
    concentration: float | None,
    seed: int,
) -> tuple[tuple[str, ...] | None, np.ndarray]:
    """The agents' names if the rows are labelled, and the agent of each row."""
    # NumPy would give a list one type, which can round its integers.
    values = np.asarray(agents, object if isinstance(agents, list | tuple) else None)
    if values.ndim == 0:
        checks.one_of("split", split, ["even", "label", "dirichlet"])
        count = checks.count("agents", agents, most=len(targets))
        if (split == "dirichlet") != (concentration is not None):
            raise InputError('Give split="dirichlet" and a concentration, such as 0.5, or neither.')
        return None, tokens.deal(split, targets, count, concentration, seed)
    if split != "even" or concentration is not None:
        raise InputError("Each row's agent is given already. Leave out split and concentration.")
    if values.shape != targets.shape:
        raise InputError(
            f"agents must name the agent of each of the {len(targets):,} rows; "
            f"got the shape {values.shape}."
        )
    return labels.groups("agents", values)
