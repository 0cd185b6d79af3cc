"""Decentralised learning by a token that walks a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import jax
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax.chains import FiniteChain, Graph, adjacency, metropolis_walk
from mcjax.problems._facts import Facts, mixing_facts
from mcjax.problems._least_squares import regression_data
from mcjax.problems._ready import CatalogueProblem
from mcjax.problems.tokens._losses import Loss, LossName, Model, model
from mcjax.problems.tokens._nodes import Nodes
from mcjax.problems.tokens._objective import Objective
from mcjax.problems.tokens._splits import Split, deal
from mcjax.stats import Hypothesis
from mcjax.theory import state_count


@dataclass(eq=False, kw_only=True)
class _TokenFacts(Facts):
    nodes: np.ndarray
    objective: Objective


class TokenProblem(CatalogueProblem):
    """The problem that `token_learning` makes."""

    def __init__(self, holders: Nodes, facts: _TokenFacts) -> None:
        objective = holders.objective
        x0 = objective.model.x0
        super().__init__(holders.chain, facts, x0=x0, grad=holders.grad, gap=objective.gap)

    @property
    def nodes(self) -> np.ndarray:
        """The node of each row."""
        return cast(_TokenFacts, self.facts).nodes

    @property
    def tolerance(self) -> float:
        """The most by which the objective at `x_star` exceeds its least value."""
        return cast(_TokenFacts, self.facts).objective.tolerance


def token_learning(
    features: ArrayLike,
    targets: ArrayLike,
    graph: Graph | FiniteChain,
    *,
    ridge: float,
    loss: LossName | Loss = "logistic",
    nodes: Split | ArrayLike = "even",
    concentration: float | None = None,
    seed: int = 0,
    batch: int | None = None,
    x0: ArrayLike | None = None,
) -> TokenProblem:
    r"""Decentralised learning: the model walks a graph as a token, and sees one node's rows a step.

    Over the N rows $u_i$ of `features` and their targets $y_i$, it minimises

    $$f(x) = \frac{1}{N} \sum_i \mathrm{loss}(x, u_i, y_i) + \frac{\mathrm{ridge}}{2} |x|^2.$$

    Every row has the same weight, whatever the split and the walk: a node's gradient is multiplied
    by its share of the rows over its share of the walk's time.

    Args:
        features: As (N, d). No intercept is added.
        targets: The labels, or whatever your loss takes.
        graph: A graph, on which a Metropolis walk is aimed at the nodes' shares of the rows; or an
            irreducible finite chain to follow.
        ridge: Above 0. It is the PL constant mu, and it certifies the least value f*.
        loss: "logistic" for two classes; "softmax", whose x has a row for each class in rising
            order; or your own `loss(x, features, target)` of one row, smooth and convex in x.
        nodes: The node of each row, or how to deal them: "even", at random; "label", evenly in the
            order of the targets; or "dirichlet": one row to each node, and the rest of each class
            by shares drawn from a Dirichlet distribution.
        concentration: That distribution's parameter. The smaller it is, the fewer nodes hold a
            class.
        seed: Of the dealing, which all runs share.
        batch: Use so many rows of the node, drawn with replacement, in place of all.
        x0: The start; zero by default. With your own loss it may be an array of any shape.

    Returns:
        A `ReadyProblem` with the gap f(x) - f*, and with a `limit_law`. Its `nodes` has the node of
        each row, and its `tolerance` is a certified bound on the error of `f_star`.

    Examples:
        >>> import mcjax
        >>> rows, labels, edge = [[1.0], [2.0], [3.0]], [1, 0, 1], [[0, 1], [1, 0]]
        >>> problem = mcjax.problems.token_learning(rows, labels, edge, ridge=0.1, nodes=[0, 1, 1])
        >>> problem.chain.analysis.stationary.round(3), problem.tolerance < 1e-20
        (array([0.333, 0.667]), True)
    """
    nodes = labelled_arrays.like("nodes", nodes, "features", labelled_arrays.row_labels(features))
    x0 = labelled_arrays.like(
        "x0", x0, "the features' columns", labelled_arrays.column_labels(features)
    )
    features, targets = regression_data(features, targets)
    ridge = checks.real("ridge", ridge, above=0)
    batch = None if batch is None else checks.count("batch", batch, most=2**20)
    n = graph.n if isinstance(graph, FiniteChain) else state_count(adjacency(graph))
    node_of_row = deal(nodes, targets, n, concentration, seed)
    shares = np.bincount(node_of_row) / len(node_of_row)
    chain = graph if isinstance(graph, FiniteChain) else metropolis_walk(graph, shares)

    objective = Objective(model(loss, features, targets, x0), features, ridge)
    holders = Nodes(objective, node_of_row, chain, batch)
    mixing = mixing_facts(chain)
    is_own_loss = callable(loss)
    convexity = Hypothesis("a convex loss", "declared" if is_own_loss else "certified")
    facts = _TokenFacts(
        x_star=objective.x_star,
        f_star=objective.f_star,
        mu=ridge,
        largest_curvature=holders.largest_curvature(),
        find_conditioning_remedy=lambda _: "A larger ridge lowers that ratio.",
        find_constants=holders.constants,
        is_certified=not is_own_loss,
        hypotheses=(mixing.hypothesis, convexity),
        cautions=mixing.cautions,
        field=holders.field,
        find_limit=holders.linearization,
        nodes=node_of_row,
        objective=objective,
    )
    return TokenProblem(holders, facts)


def mean_objective(problems: Sequence[Facts]) -> Objective | None:
    """The mean of these problems' objectives, if all are from `token_learning` with one loss."""
    objectives = [facts.objective for facts in problems if isinstance(facts, _TokenFacts)]
    if len(objectives) < len(problems):
        return None
    first = objectives[0].model
    if any(each.model.loss is not first.loss for each in objectives):
        return None

    def weighted_loss(x: jax.Array, features: jax.Array, target: jax.Array) -> jax.Array:
        return features[-1] * first.loss(x, features[:-1], target)

    counts = np.array([len(each.rows) for each in objectives])
    weights = np.repeat(counts.mean() / counts, counts)
    rows = np.vstack([each.rows for each in objectives])
    ridge = float(np.mean([each.ridge for each in objectives]))
    pooled = Model(weighted_loss, rows[:, -1], first.x0, bounds=None)
    return Objective(pooled, np.c_[rows[:, :-1], weights], ridge)
