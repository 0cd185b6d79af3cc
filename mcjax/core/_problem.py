"""What is minimised, and where its samples come from."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from mcjax._util import checks, prng, retracing
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, as_pytree, outline, own_settings, tracing
from mcjax.core._agents import IndependentChains, MeanField
from mcjax.core._chain import Chain, ControlledChain, check_chain
from mcjax.core._method import Method
from mcjax.core._oracle import Oracle
from mcjax.core._starts import checked_start, draw_start, is_sampler
from mcjax.core._validation import call_checked, check_scalar, takes_state
from mcjax.theory.pl import Constants

Function = Callable[..., PyTree]
AnyProblem = TypeVar("AnyProblem", bound="Problem")


class Problem(eqx.Module):
    r"""What to minimise, where its samples come from, and how to measure progress.

    $$\min_x \; f(x) = \mathbb{E}\,[\,\mathrm{loss}(x, Z)\,]$$

    Here Z has the chain's stationary distribution. Each function is for one run and one sample, in
    pure JAX. They are traced at once, so a mistake shows where the problem is made.

    Args:
        chain: The samples: a `Chain` or a `ControlledChain`. Step k uses Z_k.
        x0: The start: any pytree of arrays, or a function of a key that draws each run's own.
        loss: `loss(x, z)`, a scalar that JAX differentiates in x.
        grad: `grad(x, z, key)`, in place of `loss`: for noise that is drawn afresh at each step,
            and for fields that are no gradient.
        gap: `gap(x)`, the error that is recorded and bounded: usually f(x) - f*, where f* is the
            least value of f. It may be left out if there are `metrics`.
        metrics: Further named functions of x to record, scalar or not. One that has a further
            parameter `state`, as in `lambda x, *, state: ...`, also gets the run's state as
            `Result.final` shows it, with the method's own in `state.memory`.
        data: `data(key)`, drawn once by each run. `loss`, `grad`, `gap` and `metrics` then get
            it as their last argument.
        constants: The `theory.pl.Constants` that you declare to hold.

    Attributes:
        chain: The chain. A finite one has its stationary distribution and mixing time in
            `chain.analysis`.
        x0: The start, as arrays, or the function that draws it.
        loss: The function that was given, or None.
        grad: Likewise.
        gap: Likewise: `problem.gap(problem.x0)` is the first gap.
        metrics: A dict of the further functions, which may be empty.
        data: The function that draws a run's data, or None.

    Examples:
        >>> import jax.numpy as jnp, mcjax
        >>> shifts = jnp.array([-1.0, 1.0])
        >>> problem = mcjax.Problem(
        ...     mcjax.chains.sticky(2, stay=0.8),
        ...     x0=1.0,
        ...     loss=lambda x, z: (x - shifts[z]) ** 2 / 2,
        ...     gap=lambda x: x**2 / 2,
        ... )
        >>> float(problem.gap(problem.x0)), problem.chain.analysis.mixing_time
        (0.5, 4)
    """

    chain: Chain | ControlledChain
    x0: PyTree
    loss: Function | None
    grad: Function | None
    gap: Function | None
    metrics: dict[str, Function]
    data: Function | None
    _declared: Constants | None = eqx.field(static=True)
    is_saddle: ClassVar[bool] = False

    def __init__(
        self,
        chain: Chain | ControlledChain,
        *,
        x0: PyTree,
        loss: Function | None = None,
        grad: Function | None = None,
        gap: Function | None = None,
        metrics: Mapping[str, Function] | None = None,
        data: Function | None = None,
        constants: Constants | None = None,
    ) -> None:
        if (loss is None) == (grad is None):
            raise InputError(
                "Give exactly one of loss=lambda x, z: ... and grad=lambda x, z, key: ..."
            )
        if gap is None and not metrics:
            raise InputError(
                "Give gap=lambda x: f(x) - f_star. mcjax never guesses f* from the best value "
                "seen. If f* is unknown, record metrics={'loss': f} instead."
            )
        if not isinstance(constants, Constants | None):
            raise InputError(f"constants must be a theory.pl.Constants; got {constants!r}.")
        self.chain = chain if isinstance(chain, ControlledChain) else check_chain(chain)
        self.x0 = as_pytree(x0) if is_sampler(x0) else checked_start(x0)
        self.loss = _optional("loss", loss, "lambda x, z: ...")
        self.grad = _optional("grad", grad, "lambda x, z, key: ...")
        self.gap = _optional("gap", gap, "lambda x: f(x) - f_star")
        self.data = _optional("data", data, "lambda key: ...")
        self.metrics = self._checked_metrics(metrics or {})
        self._declared = constants

    def __check_init__(self) -> None:
        with own_settings():
            retracing.check(lambda: self._call_each_function(prng.from_seed(0)))

    @property
    def constants(self) -> Constants | None:
        """The constants of the PL theorems: certified by a ready problem, or declared by you."""
        return self._declared

    @property
    def agent_count(self) -> int | None:
        """How many samples a step takes, if the problem comes from `problems.agents`."""
        return len(self.chain.chains) if isinstance(self.chain, IndependentChains) else None

    def default_method(self) -> Method:
        """The method that `simulate` and the studies use when they are given none.

        Returns:
            That of a ready problem or of your subclass. A plain `Problem` raises `InputError`.
        """
        raise InputError(
            "This problem has no default method. "
            "Pass one, such as mcjax.sgd(mcjax.schedules.harmonic(a, k0))."
        )

    def first_iterate(self, key: jax.Array) -> PyTree:
        """Draw a run's start inside a `Process` of your own, as every method meets it.

        Args:
            key: The one that `Process.init` got.

        Returns:
            x_0, in the precision in force.
        """
        return draw_start(self.x0, prng.sibling(key))

    def oracle(self, key: jax.Array, z: PyTree, *data: PyTree) -> Oracle:
        """Ask for gradients inside a `Process` of your own.

        Args:
            key: The one that `Process.step` got. The oracle's noise is then what every method meets
                at that step, and shares no draw with the chain's.
            z: The sample Z_k.
            *data: The run's data, if the problem has `data`.

        Returns:
            The oracle at that sample.
        """
        noise_key = prng.sibling(key)

        def field(x: PyTree, z: PyTree) -> PyTree:
            return self.sampled_field(x, z, noise_key, *data)

        def loss(x: PyTree, z: PyTree) -> jax.Array:
            assert self.loss is not None
            return self.loss(x, z, *data)

        if isinstance(self.grad, MeanField):
            agents = self.grad.agents(noise_key, z)
            return Oracle(
                z,
                chain=self.chain,
                field=field,
                loss=self.grad.loss,
                is_saddle=False,
                agents=agents,
            )
        return Oracle(
            z,
            chain=self.chain,
            field=field,
            loss=None if self.loss is None else loss,
            is_saddle=self.is_saddle,
        )

    def sampled_field(self, x: PyTree, z: PyTree, key: jax.Array, *data: PyTree) -> PyTree:
        """What a method moves against, with the noise of the given key."""
        if self.loss is not None:
            gradient = jax.grad(self.loss)(x, z, *data)
        else:
            assert self.grad is not None
            gradient = as_float(self.grad(x, z, key, *data))
        return descent_field(gradient) if self.is_saddle else gradient

    def next_sample(self, key: jax.Array, z: PyTree, x: PyTree) -> PyTree:
        """Z_{k+1}, given Z_k = z and the iterate x that will use it."""
        if isinstance(self.chain, ControlledChain):
            return self.chain.step(key, z, x)
        return self.chain.step(key, z)

    def measurements(self, x: PyTree, *data: PyTree, state: PyTree = None) -> dict[str, jax.Array]:
        """The gap and the metrics at x, by name. `state` goes to the metrics that ask for it."""
        values = {} if self.gap is None else {"gap": self.gap(x, *data)}
        for name, metric in self.metrics.items():
            keywords = {"state": state} if takes_state(metric, 1 + len(data)) else {}
            values[name] = metric(x, *data, **keywords)
        return values

    def cautions(self, method: Method, steps: int) -> list[str]:
        """What to warn of before the method takes so many steps on this problem."""
        return []

    def _checked_metrics(self, metrics: Mapping[str, Function]) -> dict[str, Function]:
        if not isinstance(metrics, Mapping):
            raise InputError(
                f"metrics must map names to functions, as in {{'size': abs}}; got {metrics!r}."
            )
        if "gap" in metrics:
            raise InputError("A metric cannot be called 'gap': pass that function as gap=.")
        return {name: self._checked_metric(name, metric) for name, metric in metrics.items()}

    def _checked_metric(self, name: str, metric: Function) -> Function:
        return as_pytree(checks.function(f"The metric {name!r}", metric, "lambda x: ..."))

    def _call_each_function(self, key: jax.Array) -> None:
        """Trace every function once, so that a mistake shows where the problem is made."""
        with tracing("x0, data or the chain"):
            x = draw_start(self.x0, key)
            z = self.next_sample(key, self.chain.init(key), x)
            data = () if self.data is None else (self.data(key),)
        if self.loss is not None:
            check_scalar("loss", call_checked("loss", self.loss, "x, z", (x, z), data))
        if self.grad is not None:
            gradient = as_float(call_checked("grad", self.grad, "x, z, key", (x, z, key), data))
            if outline(gradient) != outline(x):
                raise InputError(
                    f"grad must return {outline(x)}, as x0 is; got {outline(gradient)}."
                )
        if self.gap is not None:
            check_scalar("gap", call_checked("gap", self.gap, "x", (x,), data))
        for name, metric in self.metrics.items():
            if not takes_state(metric, 1 + len(data)):  # there is no state without a method
                call_checked(f"The metric {name!r}", metric, "x", (x,), data)


def with_metrics(problem: AnyProblem, metrics: Mapping[str, Function]) -> AnyProblem:
    """The same problem with further quantities to record. A ready problem keeps all that it knows.

    Args:
        problem: Any `Problem`.
        metrics: Named functions, as `Problem` takes them. One that has a further parameter `state`
            also gets the run's state. Each replaces a metric of the same name.

    Returns:
        A problem of the same kind, on which a key gives the same runs.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1])
        >>> metrics = {"table": lambda x, *, state: state.memory.table}
        >>> watched = mcjax.problems.with_metrics(problem, metrics)
        >>> method = mcjax.methods.sag(0.1)
        >>> mcjax.simulate(watched, method, key=jax.random.key(0), runs=5, steps=3)["table"].shape
        (5, 3, 2, 1)
    """
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a mcjax.Problem; got {type(problem).__name__}.")
    combined = problem.metrics | problem._checked_metrics(metrics)
    extended = eqx.tree_at(lambda problem: problem.metrics, problem, combined)
    extended.__check_init__()
    return extended


def descent_field(gradients: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
    """The field along which both players of a saddle problem descend."""
    in_x, in_y = gradients
    return in_x, jax.tree.map(jnp.negative, in_y)


def _optional(name: str, function: Function | None, example: str) -> Function | None:
    return None if function is None else as_pytree(checks.function(name, function, example))
