"""Stochastic gradient descent, and descent-ascent."""

from typing import ClassVar, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, as_pytree
from mcjax.core import Method, Oracle, Schedule
from mcjax.methods import _means, _optax, _optax_points, _optax_signs, _schedules
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._means import Mean
from mcjax.methods._projections import Projection, checked_projections, for_each_player

Average = Literal["step", "uniform"] | None
Part = TypeVar("Part")
ForEach = Part | tuple[Part | None, Part | None] | None  # one for both players, or a pair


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

    @property
    def mean(self) -> Mean:
        value = CompensatedSum(self.average, self.memory.average_lost)
        if self.memory.weight is None:
            return Mean(value)
        return Mean(value, CompensatedSum(self.memory.weight, self.memory.weight_lost))

    def with_mean(self, mean: Mean) -> "SGDState":
        weight, weight_lost = mean.weight or (None, None)
        memory = self.memory._replace(
            average_lost=mean.value.lost, weight=weight, weight_lost=weight_lost
        )
        return SGDState(self.x, mean.value.total, memory)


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
        start = CompensatedSum.of(x0)
        memory = Memory(x_lost=start.lost)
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
        weight = CompensatedSum.of(jnp.zeros(())) if self.average == "step" else None
        return SGDState(x0, None, memory).with_mean(Mean(start, weight))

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
        if self.average is None:
            return moved
        return moved.with_mean(state.mean.including(self.output(moved), as_float(k) + 1, size))

    def output(self, state: SGDState) -> PyTree:
        return state.x if state.average is None else state.average

    def iterate(self, state: SGDState) -> PyTree:
        return state.x

    def step_size_schedule(self) -> Schedule | None:
        return self.schedule

    def expected_rate(self) -> Schedule | None:
        """The rate on a strongly convex problem; None if Optax reshapes the steps."""
        sizes = _schedules.power_law(self.schedule)
        is_plain_update = self.transform is None and type(self).step is SGD.step
        # With b > 1, the steps stop short of the optimum.
        if sizes is None or not is_plain_update or sizes.b > 1:
            return None
        if self.average == "uniform":
            return _means.uniform_rate(sizes)
        if self.average == "step":
            return _means.weighted_rate(sizes)
        return _schedules.decay(sizes.k0, sizes.b)

    def split_state(self, state: SGDState) -> SGDState:
        return state

    def join_state(self, x: PyTree, average: PyTree, memory: Memory) -> SGDState:
        return SGDState(x, average, memory)


class SGDA(SGD):
    """The method that `sgda` makes: SGD along a saddle problem's field."""

    is_saddle: ClassVar[bool] = True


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


def sgda(
    schedule: Schedule | float | _optax.Rule,
    *,
    transform: ForEach[_optax.Rule] = None,
    project: ForEach[Projection] = None,
    average: Average = None,
) -> SGDA:
    r"""Stochastic gradient descent-ascent, with both gradients taken at the old pair.

    $$x_{k+1} = x_k - \alpha_k \nabla_x \mathrm{loss}(x_k, y_k, Z_k)$$

    $$y_{k+1} = y_k + \alpha_k \nabla_y \mathrm{loss}(x_k, y_k, Z_k)$$

    Here $\alpha_k$ is `schedule(k)`. For a step size of each player's own, see
    `methods.two_timescales`.

    Args:
        schedule: As for `sgd`. Of a complete Optax optimiser, each player gets a copy.
        transform: As for `sgd`, on each player alone: one for both, or a pair in which None leaves
            a player as it is.
        project: Likewise one for both players, or a pair.
        average: As for `sgd`. The stability paper's output is "step".

    Returns:
        A `Method` for a `SaddleProblem`. In its result, `final.x` is the pair of players.

    Examples:
        >>> import jax, jax.numpy as jnp, mcjax
        >>> loss = lambda x, y, z: x * y
        >>> game = mcjax.SaddleProblem(mcjax.chains.iid(1), x0=1, y0=1, loss=loss, gap=jnp.hypot)
        >>> method = mcjax.sgda(0.5, project=(None, mcjax.projections.box(0, 1.25)))
        >>> x, y = mcjax.simulate(game, method, key=jax.random.key(0), runs=1, steps=1).final.x
        >>> x.item(), y.item()
        (0.5, 1.25)
    """
    transforms = [_optax.as_transformation(each) for each in _pair("transform", transform)]
    project = checked_projections(project)
    for each in transforms:
        if each is not None:
            _optax_signs.check_transform(each)
    one_player = sgd(schedule, transform=transforms[0] or transforms[1], average=average)
    if one_player.schedule is None:  # a complete optimiser, of which each player gets a copy
        transforms = one_player.transform, one_player.transform
    return SGDA(
        one_player.schedule,
        _side_by_side(*transforms) if any(transforms) else None,
        for_each_player(project),
        average,
    )


def _pair(name: str, value: PyTree) -> tuple[PyTree, PyTree]:
    if isinstance(value, optax.GradientTransformation) or not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise InputError(f"{name} must be one for both players or a pair; got {len(value)} items.")
    return value[0], value[1]


def _side_by_side(*transforms: optax.GradientTransformation | None) -> optax.GradientTransformation:
    rules = (_optax.adapted(each or optax.identity()) for each in transforms)
    by_player: PyTree = {str(i): rule for i, rule in enumerate(rules)}
    return optax.partition(by_player, ("0", "1"))
