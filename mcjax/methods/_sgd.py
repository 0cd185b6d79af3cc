"""Stochastic gradient descent."""

from typing import ClassVar, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, as_pytree
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods import _optax, _optax_points, _optax_signs, _rates, _schedules
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._projections import Projection

Average = Literal["step", "uniform"] | None


class Memory(NamedTuple):
    """What SGD keeps beside its iterate and its average; None where it needs no such part."""

    x_lost: PyTree = None  # to rounding, as in `CompensatedSum`
    optax: PyTree = None
    average_lost: PyTree = None
    weight: jax.Array | None = None  # the sum of the step sizes so far
    weight_lost: jax.Array | None = None


class SGDState(NamedTuple):
    x: PyTree
    average: PyTree  # the output: None if that is x, else a mean or an Optax rule's own point
    memory: Memory


class SGD(Method):
    """The method that `sgd` makes."""

    schedule: Schedule | None  # None if `transform` is a complete optimiser
    transform: optax.GradientTransformation | None = eqx.field(static=True)
    project: Projection | None
    average: Average = eqx.field(static=True)

    is_saddle: ClassVar[bool] = False

    def init(self, x0: PyTree, oracle: Oracle) -> SGDState:
        if oracle.is_saddle != self.is_saddle:
            raise InputError(
                "A Problem needs a method from mcjax.sgd, and a SaddleProblem one from sgda."
            )
        nothing_lost = CompensatedSum.of(x0).lost
        memory = Memory(x_lost=nothing_lost)
        if self.transform is not None:
            memory = memory._replace(optax=_optax.init(self.transform, x0))
            _optax_points.check_use(
                memory.optax,
                x0,
                is_scaled=self.schedule is not None,
                is_projected=self.project is not None,
            )
        if self.average is None:
            return SGDState(x0, _optax_points.evaluated(memory.optax, x0), memory)
        memory = memory._replace(average_lost=nothing_lost)
        if self.average == "step":
            weight = CompensatedSum.of(jnp.zeros(()))
            memory = memory._replace(weight=weight.total, weight_lost=weight.lost)
        return SGDState(x0, x0, memory)

    def step(self, key: jax.Array, k: jax.Array, state: SGDState, oracle: Oracle) -> SGDState:
        memory = state.memory
        if self.transform is None:
            move = oracle.field(state.x)
        else:
            loss = None if self.is_saddle else oracle.value
            move, optax_state = _optax.update(
                self.transform, memory.optax, state.x, key, oracle.field, loss
            )
            memory = memory._replace(optax=optax_state)
        size = 1.0
        if self.schedule is not None:
            size = _schedules.size_at(self.schedule, k)
            move = jax.tree.map(lambda leaf: -size * leaf, move)
        x = CompensatedSum(state.x, memory.x_lost).plus(as_float(move), self.project)
        evaluated = _optax_points.evaluated(memory.optax, x.total)
        moved = SGDState(x.total, evaluated, memory._replace(x_lost=x.lost))
        return moved if self.average is None else self._averaged(moved, state.average, k, size)

    def output(self, state: SGDState) -> PyTree:
        return state.x if state.average is None else state.average

    def iterate(self, state: SGDState) -> PyTree:
        return state.x

    def step_size_schedule(self) -> Schedule | None:
        return self.schedule

    def expected_rate(self) -> Schedule | None:
        """That of a strongly convex problem. Nothing is known once Optax reshapes the steps."""
        law = _schedules.power_law(self.schedule)
        is_plain_update = self.transform is None and type(self).step is SGD.step
        if law is None or not is_plain_update or law.b > 1:  # such steps stop short of the optimum
            return None
        if self.average == "uniform":
            return _rates.of_uniform_average(law)
        if self.average == "step":
            return _rates.of_weighted_average(law)
        return _schedules.decay(law.k0, law.b)

    def _averaged(self, state: SGDState, mean: PyTree, k: jax.Array, size: ArrayLike) -> SGDState:
        """The state whose output is the mean of the earlier outputs and this state's own."""
        memory = state.memory
        if self.average == "uniform":
            share = 1 / (as_float(k) + 1)
        else:
            weight = CompensatedSum(memory.weight, memory.weight_lost).plus(size)
            memory = memory._replace(weight=weight.total, weight_lost=weight.lost)
            share = size / jnp.where(weight.total > 0, weight.total, 1)
        average = CompensatedSum(mean, memory.average_lost).towards(self.output(state), share)
        return SGDState(state.x, average.total, memory._replace(average_lost=average.lost))


def plain_schedule(method: Method | None) -> Schedule | None:
    """The schedule, if the method is known to be x - size * gradient and to output that."""
    if not isinstance(method, SGD) or type(method).step is not SGD.step:
        return None
    is_plain = method.transform is None and method.project is None and method.average is None
    return method.schedule if is_plain else None


def sgd(
    schedule: Schedule | float | _optax.Rule,
    *,
    transform: _optax.Rule | None = None,
    project: Projection | None = None,
    average: Average = None,
) -> SGD:
    r"""Stochastic gradient descent.

    $$x_{k+1} = \mathrm{project}(x_k - \alpha_k \, \mathrm{transform}(g_k))$$

    Here $\alpha_k$ is `schedule(k)`, and $g_k$ is the gradient at $x_k$ for the sample $Z_k$.

    Args:
        schedule: One of `mcjax.schedules`, any function of k (which arrives as a float), a
            constant step size, or a complete Optax optimiser such as `optax.adam(1e-2)`.
            Lookahead, schedule-free and SAM output the point that their authors evaluate.
        transform: An Optax transformation without a learning rate, such as
            `optax.scale_by_adam()` or `optax.trace(0.9)`.
        project: One of `mcjax.projections`, or any function of the iterate.
        average: Output the mean of x_1..x_k in place of x_k: "uniform", or "step" to weight each
            iterate by the step size that produced it.

    Returns:
        A `Method` for a `Problem`. In its result, `final.x` is each run's last iterate, and
        `final.average` its output if that is another point, or else None.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.Problem(mcjax.chains.iid(1), x0=4, loss=lambda x, z: x**2 / 2, gap=abs)
        >>> method = mcjax.sgd(0.5, average="uniform")
        >>> final = mcjax.simulate(problem, method, key=jax.random.key(0), runs=1, steps=2).final
        >>> final.x.item(), final.average.item()
        (1.0, 1.5)
    """
    checks.one_of("average", average, [None, "step", "uniform"])
    if project is not None:
        checks.function("project", project, "mcjax.projections.ball(1.0)")
    if isinstance(schedule, _optax.Rule):
        if transform is not None or average == "step":
            raise InputError(
                "A complete Optax optimiser hides its step size, so it takes neither `transform` "
                'nor average="step". Use average="uniform", or keep the step size in sight: '
                "sgd(schedule, transform=optax.scale_by_adam())."
            )
        optimiser = _optax.as_transformation(schedule)
        _optax_signs.check_optimiser(optimiser)
        return SGD(None, optimiser, as_pytree(project), average)
    transformation = _optax.as_transformation(transform)
    if transformation is not None:
        _optax_signs.check_transform(transformation)
    return SGD(_schedules.as_schedule(schedule), transformation, as_pytree(project), average)
