"""Decentralised linear regression by a token that walks a graph (Section 5.1 of the PL paper)."""

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError
from mcjax.chains import FiniteChain, Graph, adjacency, iid, metropolis_walk
from mcjax.problems._facts import Corollary, Facts, mixing_facts, summed_distance
from mcjax.problems._least_squares import LeastSquares, quadratic_gap, start_or_zero
from mcjax.problems._ready import CatalogueProblem, ReadyProblem
from mcjax.problems.quadratics._affine import linearization, without_noise
from mcjax.problems.quadratics._node_rows import NodeRows
from mcjax.stats import Hypothesis, checked
from mcjax.theory import state_count
from mcjax.theory.pl import Constants


def token_regression(
    features: ArrayLike,
    targets: ArrayLike,
    graph: Graph | FiniteChain | None = None,
    *,
    nodes: ArrayLike | None = None,
    batch: int | None = None,
    x0: ArrayLike | None = None,
) -> ReadyProblem:
    """Minimise |X x - y|^2 / (2N) when each step sees only the rows of one node.

    The N rows are spread over a graph, and a token carries x from node to node. At a node with
    the n rows (X_z, y_z), the sampled gradient is X_z'(X_z x - y_z) / n.

    Args:
        features: X, as (N, d), of any rank. No intercept is added.
        targets: y.
        graph: A graph, on which a Metropolis walk is aimed at the nodes' shares of the rows and
            started from them; or a finite chain to follow. None draws single rows independently.
        nodes: The node of each row. By default rows are assigned in order, as `numpy.array_split`
            does. Who holds which rows can matter as much as the chain.
        batch: Use so many rows of the node, drawn with replacement, in place of all.
        x0: The start; zero by default.

    Returns:
        A problem that knows `x_star`, its `constants`, and the `exact_mean` and `limit_law` of SGD.
        Its verdicts are those of Corollary 5.3 of the PL paper.

    Examples:
        >>> problem = token_regression([[1.0], [2.0]], [1.0, 1.0])
        >>> round(problem.constants.mu, 6), problem.x_star.round(6)
        (2.5, array([0.6]))
    """
    nodes = labelled_arrays.like("nodes", nodes, "features", labelled_arrays.row_labels(features))
    x0 = labelled_arrays.like(
        "x0", x0, "the features' columns", labelled_arrays.column_labels(features)
    )
    fit = LeastSquares(features, targets)
    nodes = None if nodes is None else checks.finite_array("nodes", nodes, 1)
    x0 = start_or_zero("x0", x0, (fit.d,))
    batch = None if batch is None else checks.count("batch", batch, most=2**20)

    rows = NodeRows(fit, nodes, _node_count(graph, nodes, len(fit.targets)))
    shares = rows.counts / len(fit.targets)
    chain = _token_walk(graph, shares)
    field = rows.field()
    node_curvature, node_noise = rows.curvature_and_noise()
    if batch is None:
        grad = without_noise(field)
        largest_curvature = node_curvature
        noise = node_noise
    else:
        grad = rows.minibatch_gradient(batch)
        largest_curvature = float(fit.squared_norms.max())
        noise = fit.row_noise()

    def find_constants() -> Constants:
        t = summed_distance(chain)
        return Constants(mu=fit.mu, L=fit.L, Lg=node_curvature, d=fit.d, t=t, **noise._asdict())

    mixing = mixing_facts(chain)
    aim_hypothesis, aim_cautions = _aim_facts(chain, shares)
    facts = Facts(
        x_star=fit.x_star,
        f_star=fit.f_star,
        mu=fit.mu,
        local_mu=fit.mu,
        largest_curvature=largest_curvature,
        find_conditioning_remedy=fit.conditioning_remedy,
        find_constants=find_constants,
        hypotheses=(mixing.hypothesis, aim_hypothesis),
        cautions=mixing.cautions + aim_cautions,
        corollary=Corollary("5.3"),
        sure_gap=fit.sure_gap(x0),
        field=field,
        find_recursion=lambda: rows.recursion(chain, x0, batch),
        find_limit=lambda: linearization(facts.recursion),
    )
    return CatalogueProblem(chain, facts, x0=x0, grad=grad, gap=quadratic_gap(fit.root, fit.x_star))


def _node_count(graph: Graph | FiniteChain | None, nodes: np.ndarray | None, rows: int) -> int:
    if isinstance(graph, FiniteChain):
        return graph.n
    if graph is not None:
        return state_count(adjacency(graph))
    return rows if nodes is None else int(nodes.max()) + 1


def _token_walk(graph: Graph | FiniteChain | None, shares: np.ndarray) -> FiniteChain:
    if isinstance(graph, FiniteChain):
        return graph
    return iid(shares) if graph is None else metropolis_walk(graph, shares)


def _aim_facts(chain: FiniteChain, shares: np.ndarray) -> tuple[Hypothesis, tuple[str, ...]]:
    """The hypothesis that the walk weights all rows alike, and what to warn of."""
    statement = "a walk whose stationary distribution is the nodes' shares of the rows"
    try:
        distance = np.abs(chain.analysis.stationary - shares).sum() / 2
    except InputError:
        return Hypothesis(statement, "unknown"), ()
    is_aimed = distance < 1e-9
    hypothesis = checked(is_aimed, f"{statement} (off by {distance:.2g})")
    if is_aimed:
        return hypothesis, ()
    caution = (
        "The walk's stationary distribution is not the data's weighting (total variation "
        f"{distance:.3g} from the nodes' shares of the rows), so SGD can converge to another "
        "point, and the gap level off. Pass a graph in place of the chain: it gets a Metropolis "
        "walk aimed at those shares."
    )
    return hypothesis, (caution,)
