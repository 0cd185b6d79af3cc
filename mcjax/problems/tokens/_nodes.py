"""What the nodes contribute: their gradients, bounds on them, and their noise at the optimum."""

import jax
import jax.numpy as jnp
import numpy as np

from mcjax._util.bits import bits64, scale_bits
from mcjax._util.errors import InputError, TooLargeError
from mcjax._util.jax_helpers import as_float, look_up
from mcjax.chains import FiniteChain
from mcjax.problems._facts import Linearization, summed_distance
from mcjax.problems.tokens._objective import Objective
from mcjax.theory.pl import Constants

_MOST_FOR_LIMIT = 1024  # numbers in the iterate


class Nodes:
    """The field of node z is weights[z] * (the mean gradient of its rows) + ridge * x.

    Attributes:
        weights: A node's share of the rows over its share of the walk's time. With them the
            stationary mean of the fields is the objective's gradient, whatever the walk.
    """

    def __init__(
        self, objective: Objective, node_of_row: np.ndarray, chain: FiniteChain, batch: int | None
    ) -> None:
        stationary = chain.analysis.stationary
        if stationary.min() <= 0:
            raise InputError(
                f"In the long run the walk never visits node {stationary.argmin()}, so it cannot "
                "learn from its rows. Use an irreducible chain."
            )
        self.objective = objective
        self.chain = chain
        self.batch = batch
        self.counts = np.bincount(node_of_row)
        self.weights = self.counts / len(node_of_row) / stationary
        self._first = np.cumsum(self.counts) - self.counts
        self._order = np.argsort(node_of_row, kind="stable")
        self._rows = objective.rows[self._order]
        self._spans = np.c_[self._first, self.counts].astype(np.int32)

    def field(self, x: jax.Array, z: jax.Array) -> jax.Array:
        """From all rows of node z. It costs as much at every node as at the largest."""
        first, count = look_up(self._spans, z)
        places = jnp.arange(self.counts.max(), dtype=jnp.int32)
        shares = as_float(places < count) / as_float(count)
        return self._from_rows(x, z, first + jnp.minimum(places, count - 1), shares)

    def grad(self, x: jax.Array, z: jax.Array, key: jax.Array) -> jax.Array:
        """The field, or its estimate from a batch that is drawn with replacement."""
        if self.batch is None:
            return self.field(x, z)
        first, count = look_up(self._spans, z)
        places = scale_bits(*bits64(key, jnp.arange(self.batch)), count)
        return self._from_rows(x, z, first + places, 1 / self.batch)

    def largest_curvature(self) -> float:
        """One sample's largest curvature: a bound for a named loss, and else an estimate."""
        bounds = self.objective.model.bounds
        if bounds is None:
            of_loss = float(self.weights.max()) * self.objective.probed_curvature()
        else:
            of_loss = bounds.curvature * self._largest(self._norms() ** 2, self.batch)
        return of_loss + self.objective.ridge

    def constants(self) -> Constants:
        """The constants of the PL theorems. Of the user's loss only convexity is assumed."""
        objective = self.objective
        ridge = objective.ridge
        bounds = objective.model.bounds
        d = objective.x_star.size
        t = summed_distance(self.chain)
        if bounds is None:
            return Constants(mu=ridge, d=d, t=t)
        mean_square = np.linalg.norm(self._rows[:, :-1], 2) ** 2 / len(self._rows)
        # A gradient is a bounded part plus ridge * (x - x*), and ridge |x - x*|^2 <= 2 gap.
        bounded = bounds.slope * self._largest(self._norms(), self.batch)
        bounded += ridge * float(np.linalg.norm(objective.x_star))
        return Constants(
            mu=ridge,
            L=bounds.curvature * float(mean_square) + ridge,
            Lg=bounds.curvature * self._largest(self._norms() ** 2, None) + ridge,
            A=0,
            B=4 * ridge,
            C=2 * bounded**2,
            d=d,
            t=t,
        )

    def linearization(self) -> Linearization:
        """The Hessian at x*, and the covariance of the gradients there, summed over all lags."""
        objective = self.objective
        if objective.x_star.size > _MOST_FOR_LIMIT:
            raise TooLargeError(f"The limit law is found for at most {_MOST_FOR_LIMIT:,} weights.")
        stationary = self.chain.analysis.stationary
        gradients = objective.gradients()[self._order]
        means = np.add.reduceat(gradients, self._first) / self.counts[:, None]
        fields = self.weights[:, None] * means + objective.ridge * objective.x_star.ravel()
        weighted = stationary[:, None] * fields
        ahead = weighted.T @ self.chain.analysis.poisson(fields)
        covariance = ahead + ahead.T - weighted.T @ fields
        if self.batch is not None:
            deviations = gradients - np.repeat(means, self.counts, axis=0)
            shares = np.repeat(stationary * self.weights**2 / self.counts, self.counts)
            covariance += (shares[:, None] * deviations).T @ deviations / self.batch
        return Linearization(objective.hessian(), covariance)

    def _from_rows(
        self, x: jax.Array, z: jax.Array, places: jax.Array, shares: jax.Array | float
    ) -> jax.Array:
        rows = as_float(self._rows)[places]

        def mean_loss(x: jax.Array) -> jax.Array:
            return jnp.sum(shares * self.objective.losses(x, rows))

        weight = look_up(as_float(self.weights), z)
        return weight * jax.grad(mean_loss)(x) + self.objective.ridge * x

    def _norms(self) -> np.ndarray:
        return np.linalg.norm(self._rows[:, :-1], axis=1)

    def _largest(self, values: np.ndarray, batch: int | None) -> float:
        """The most that the weighted mean of the rows' values can be, over a node or a batch."""
        if batch is None:
            of_nodes = np.add.reduceat(values, self._first) / self.counts
        else:
            of_nodes = np.maximum.reduceat(values, self._first)
        return float(np.max(self.weights * of_nodes))
