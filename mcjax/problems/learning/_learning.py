"""Learning from a data set that is drawn from a population."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax._util.bits import bits64, scale_bits
from mcjax._util.errors import InputError, warn
from mcjax._util.jax_helpers import PyTree, as_data, as_float, look_up
from mcjax.chains import FiniteChain, check_finite, transitions
from mcjax.core import (
    Chain,
    Method,
    Problem,
    SaddleProblem,
    Schedule,
    call_checked,
    check_scalar,
    checked_start,
    descent_field,
)
from mcjax.methods import Projection, sgd, sgda
from mcjax.problems.learning._saddle_sections import Section, least
from mcjax.theory.stability import Constants

Function = Callable[..., PyTree]

_NEGLIGIBLE_RISK = 1e-6
_SMALL_POPULATION = 1024
_BLOCK = 64  # of examples that are counted at once


@dataclass(frozen=True, eq=False)
class Learning:
    """A loss over a population of equally likely rows.

    Each run draws its own data set of n rows, with replacement, and a chain on n states picks among
    them. The risk F is the exact mean over the population. The catalogue's are made by
    `linear_model`, `saddle_family`, `square_auc`, `pairwise_auc` and `nearly_tight`.

    Attributes:
        loss: `loss(x, row)`. If `saddle`, x is the pair of players.
        population: The rows, along the first axis.
        x0: The start.
        project: The projection on the domain, as `sgd` or `sgda` takes it.
        grad: `grad(x, row)`, where a particular subgradient is wanted.
        saddle: Whether the first player of x minimises the loss, and the second maximises it.
        constants: The `theory.stability.Constants` that hold on the domain.
        x_star: The minimiser of F, if it is known.
        tolerance: A certified bound on how far the risk at `x_star` is above the least.

    Examples:
        >>> task = Learning(lambda w, z: (w - z) ** 2, [0.0, 1.0], x0=0.0, x_star=0.5)
        >>> float(task.risk(0.5))
        0.25
    """

    loss: Function
    population: PyTree  # any array-like; it is kept as a float64 array
    _: dataclasses.KW_ONLY
    x0: PyTree
    project: Projection | tuple[Projection | None, Projection | None] | None = None
    grad: Function | None = None
    saddle: bool = False
    constants: Constants | None = None
    x_star: PyTree = None
    tolerance: float = 0.0
    _sections: tuple[Section, Section] | None = None
    _pair_risk: Function | None = None  # of a loss of two rows: its mean over all pairs
    _fixed_rows: tuple[int, int] | None = None  # every example, and every replacement
    # Not an argument, so that a copy with another start or loss is no longer certified.
    _is_certified: bool = dataclasses.field(default=False, init=False)

    def __post_init__(self) -> None:
        checks.function("loss", self.loss, "lambda x, row: ...")
        population = labelled_arrays.dense("population", self.population)
        population = checks.finite_array("population", population)
        if population.ndim == 0:
            raise InputError("population must be an array with one row for each member.")
        object.__setattr__(self, "population", population)
        object.__setattr__(self, "x0", checked_start(self.x0))
        is_pair = isinstance(self.x0, tuple) and len(self.x0) == 2
        if self.saddle and not is_pair:
            raise InputError("For a saddle problem, x0 must be the tuple of both players' starts.")
        if self.project is None and self.constants and self.constants.diameter is not None:
            raise InputError("The constants give a diameter, but nothing projects. Give project=.")
        jax.eval_shape(self._call_the_loss)

    def risk(self, x: PyTree, rows: ArrayLike | None = None) -> jax.Array:
        """The mean loss over a data set.

        Args:
            x: The iterate.
            rows: The data set; by default, the population.

        Returns:
            A scalar.
        """
        return self.weighted_risk(x, self.population if rows is None else rows)

    def method(self, schedule: Schedule | float) -> Method:
        """The stability paper's method for this problem.

        Args:
            schedule: A step size, or a function of k.

        Returns:
            `sgd` or `sgda`, projected, with the step-weighted average.
        """
        project: PyTree = self.project  # a pair only for a saddle problem
        return (sgda if self.saddle else sgd)(schedule, project=project, average="step")

    def on(self, chain: FiniteChain) -> Problem:
        """The problem for `simulate`.

        Args:
            chain: It picks each step's example. A data set has one example for each of its states.

        Returns:
            A problem whose gap is the excess risk, or the population's duality gap, where that is
            known. Its metrics are "risk" and "empirical_risk".
        """
        n = check_finite(chain).n

        def gap(x: PyTree, data_set: jax.Array) -> jax.Array:
            return self.gap(x, self.population)

        def risk(x: PyTree, data_set: jax.Array) -> jax.Array:
            return self.risk(x)

        def empirical_risk(x: PyTree, data_set: jax.Array) -> jax.Array:
            return self.risk(x, self.examples(data_set, jnp.arange(n)))

        return self.as_problem(
            chain,
            self.examples,
            gap=gap if self.has_gap else None,
            metrics={"risk": risk, "empirical_risk": empirical_risk},
            data=lambda key: key,
        )

    # What follows serves the studies, and is no part of the public interface.

    @property
    def is_certified(self) -> bool:
        """Whether the constants are derived by the catalogue, and not declared."""
        return self._is_certified

    @property
    def is_pairwise(self) -> bool:
        """Whether the loss takes two rows."""
        return self._pair_risk is not None

    @property
    def has_fixed_rows(self) -> bool:
        """Whether the data set and its neighbours are chosen, and not drawn."""
        return self._fixed_rows is not None

    @property
    def sections(self) -> tuple[Section, Section] | None:
        """The forms of both players' sides, if their best replies can be found exactly."""
        return self._sections

    @property
    def projection(self) -> Projection:
        """The projection of the whole iterate, which for a saddle problem is the pair."""
        project: PyTree = self.project
        return (sgda if self.saddle else sgd)(1.0, project=project).project or (lambda x: x)

    @property
    def has_gap(self) -> bool:
        return (self._sections if self.saddle else self.x_star) is not None

    def weighted_risk(
        self, x: PyTree, rows: ArrayLike, shares: jax.Array | None = None
    ) -> jax.Array:
        """The mean loss on a data set of which these rows have these shares; by default, equal."""
        rows = jnp.asarray(rows)
        if self._pair_risk is not None:
            return self._pair_risk(x, rows, shares)
        losses = jax.vmap(self.loss, (None, 0))(x, rows)
        return losses.mean() if shares is None else shares @ losses

    def gap(self, x: PyTree, rows: ArrayLike) -> jax.Array:
        """On these rows, the risk above that at `x_star`, or the duality gap."""
        if self._sections is None:
            return self.risk(x, rows) - self.risk(as_float(self.x_star), rows)
        return -sum(map(least, self._sections, self.sides(x, rows)), jnp.zeros(()))

    def sides(
        self, pair: PyTree, rows: ArrayLike, shares: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """The coefficients of F(., v) and of -F(w, .) on these rows, where pair = (w, v)."""
        assert self._sections is not None
        w, v = pair
        w_section, v_section = self._sections
        return (
            w_section.coefficients(lambda u: self.weighted_risk((u, v), rows, shares), len(w)),
            v_section.coefficients(lambda u: -self.weighted_risk((w, u), rows, shares), len(v)),
        )

    def examples(self, data_set: jax.Array, indices: ArrayLike, redrawn: bool = False) -> jax.Array:
        """Rows of the data set that a key stands for, or their replacements. None is stored."""
        members = self._members(data_set, indices, redrawn)
        if members.ndim == 0:
            return look_up(self.population, members)
        return jnp.asarray(self.population)[members]

    def whole(self, data_set: jax.Array, n: int) -> tuple[ArrayLike, jax.Array | None]:
        """The rows and shares of a whole data set.

        Unless the population is large, they are its rows, which makes one program serve every n.
        """
        if len(self.population) > max(n, _SMALL_POPULATION):
            return self.examples(data_set, jnp.arange(n)), None
        size = as_data(n)

        def count(block: jax.Array, counts: jax.Array) -> jax.Array:
            indices = block * _BLOCK + jnp.arange(_BLOCK)
            members = self._members(data_set, indices, redrawn=False)
            return counts.at[members.astype(jnp.uint32)].add((indices < size).astype(float))

        blocks = as_data(math.ceil(n / _BLOCK))
        counts = jax.lax.fori_loop(0, blocks, count, jnp.zeros(len(self.population)))
        return self.population, counts / size.astype(float)

    def sampler(self, chain: FiniteChain) -> Chain:
        """The chain whose state holds the index of each row that one step uses."""
        return transitions(chain) if self.is_pairwise else chain

    def field(self, x: PyTree, *rows: jax.Array) -> PyTree:
        """What a method moves against at one step's rows."""
        gradient = self._gradient(x, *rows)
        return descent_field(gradient) if self.saddle else gradient

    def as_problem(
        self,
        chain: FiniteChain,
        example: Callable[..., jax.Array],
        *,
        gap: Function | None,
        metrics: Mapping[str, Function],
        data: Function | None = None,
    ) -> Problem:
        """The problem in which the chain picks among the rows `example(*data, index)`."""

        def grad(x: PyTree, z: PyTree, key: jax.Array, *data: PyTree) -> PyTree:
            return self._gradient(x, *(example(*data, index) for index in jax.tree.leaves(z)))

        if not self.saddle:
            return Problem(
                self.sampler(chain), x0=self.x0, grad=grad, gap=gap, metrics=metrics, data=data
            )
        w0, v0 = self.x0
        return SaddleProblem(
            chain,
            x0=w0,
            y0=v0,
            grad=_of_two_players(grad),
            gap=None if gap is None else _of_two_players(gap),
            metrics={name: _of_two_players(metric) for name, metric in metrics.items()},
            data=data,
        )

    def _members(self, data_set: jax.Array, indices: ArrayLike, redrawn: bool) -> jax.Array:
        """The place in the population of each of these examples."""
        if self._fixed_rows is not None:
            return jnp.full(jnp.shape(indices), self._fixed_rows[redrawn])
        counters = 2 * jnp.asarray(indices, jnp.uint32) + int(redrawn)
        return scale_bits(*bits64(data_set, counters), len(self.population))

    def _gradient(self, x: PyTree, *rows: jax.Array) -> PyTree:
        gradient = jax.grad(self.loss) if self.grad is None else self.grad
        return as_float(gradient(x, *rows))

    def _call_the_loss(self) -> None:
        """Trace the loss once, so that a mistake shows where the task is made."""
        rows = [jnp.asarray(self.population[0])] * (2 if self.is_pairwise else 1)
        arguments = as_float(self.x0), *rows
        check_scalar("loss", call_checked("loss", self.loss, "x, row", arguments, ()))


def certified(task: Learning) -> Learning:
    """Mark a task of the catalogue, whose constants are derived and not declared."""
    if task.tolerance > _NEGLIGIBLE_RISK:
        warn(
            f"The optimum was found only to within {task.tolerance:.2g} in risk, so excess risks "
            "and gaps can be that much too low. A smaller radius, or data of smaller norm, "
            "makes it easier to find."
        )
    object.__setattr__(task, "_is_certified", True)
    return task


def _of_two_players(function_of_pair: Function) -> Function:
    return lambda w, v, *rest: function_of_pair((w, v), *rest)
