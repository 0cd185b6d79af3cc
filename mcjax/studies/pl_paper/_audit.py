"""A method as a Process that also splits its noise and checks inequalities at every step."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypedDict

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from mcjax import methods
from mcjax._util.jax_helpers import PyTree, inner
from mcjax.core import Process
from mcjax.engine import Descent, State
from mcjax.theory import pl

Field = Callable[..., PyTree]  # of (x, z, *data)


class Inequality(NamedTuple):
    smaller: ArrayLike
    larger: ArrayLike


class Worst(TypedDict):
    """Where a run came closest to breaking an inequality."""

    ratio: ArrayLike  # of the side that should be smaller to the other
    step: jax.Array
    x: jax.Array
    skipped: jax.Array  # how many steps had a NaN side


class Audited(NamedTuple):
    descent: State
    noise: dict[str, jax.Array]  # the parts of the last step's noise
    terms: dict[str, jax.Array]  # the sums of equation (13)
    worst: dict[str, Worst]


class Audit(Process):
    """Runs a descent, and keeps each inequality's worst step.

    Attributes:
        field: g(x, z), the gradient without martingale noise, if it is known.
        poisson: V(x, z), the solution of the Poisson equation, if it is known.
    """

    descent: Descent
    constants: pl.Constants = eqx.field(static=True)
    field: Field | None
    poisson: Field | None

    divergence_lasts: ClassVar[bool] = True

    def data(self, key: jax.Array) -> PyTree:
        return self.descent.data(key)

    def init(self, key: jax.Array, *data: PyTree) -> Audited:
        state = self.descent.init(key, *data)
        start = _visit(self.descent, state, data)

        def first_step() -> PyTree:
            step = _Step(self, key, jnp.int32(0), state, {"start": start.gap}, data)
            return step.noise, step.terms, step.inequalities

        noise, terms, inequalities = jax.tree.map(jnp.zeros_like, jax.eval_shape(first_step))
        unseen = Worst(ratio=0.0, step=jnp.int32(0), x=_flat(start.x), skipped=jnp.int32(0))
        worst = dict.fromkeys(inequalities, unseen)
        return Audited(state, noise, terms | {"start": start.gap}, worst)

    def step(self, key: jax.Array, k: jax.Array, state: Audited, *data: PyTree) -> Audited:
        step = _Step(self, key, k, state.descent, state.terms, data)
        worst = {
            name: _worse(state.worst[name], inequality, k, _flat(step.old.x))
            for name, inequality in step.inequalities.items()
        }
        return Audited(step.moved, step.noise, step.terms, worst)

    def observe(self, state: Audited, *data: PyTree) -> dict[str, jax.Array]:
        terms = {f"{name}_term": value for name, value in state.terms.items()}
        return self.descent.observe(state.descent, *data) | state.noise | terms

    def diverged(self, state: Audited) -> jax.Array:
        return self.descent.diverged(state.descent)


class _Visit(NamedTuple):
    """An iterate with its sample, and the objective there."""

    x: PyTree
    z: PyTree
    gap: jax.Array
    slope: jax.Array  # grad f, flattened


class _Step:
    """Takes one step, and sets up every inequality that the known constants allow.

    Attributes:
        moved: The descent's next state.
        noise: The parts of the sampled gradient less grad f.
        terms: The sums of equation (13) after this step.
    """

    def __init__(
        self,
        audit: Audit,
        key: jax.Array,
        k: jax.Array,
        state: State,
        terms: dict[str, jax.Array],
        data: tuple[PyTree, ...],
    ) -> None:
        descent = audit.descent
        self.moved = descent.step(key, k, state, *data)
        self.old = _visit(descent, state, data)
        self.new = _visit(descent, self.moved, data)
        self.terms = terms
        self.noise: dict[str, jax.Array] = {}
        self.inequalities: dict[str, Inequality] = {}
        self._data = data
        self._constants: Any = audit.constants  # each is read only if it is known

        # Differences of nearby values carry rounding in proportion to the values themselves.
        gap = self.old.gap
        x = _flat(self.old.x)
        self._rounding = 256 * jnp.finfo(gap.dtype).eps
        self._move = _norm(_flat(self.new.x) - x) + self._rounding * (1 + _norm(x))
        self._gap_error = self._rounding * (gap + terms["start"] + jnp.sqrt(abs(gap)) * _norm(x))

        schedule = methods.plain_schedule(descent.method)
        size = None if schedule is None else methods.size_at(schedule, k)
        gradient = _flat(descent.problem.oracle(key, self.old.z, *data).field(self.old.x))
        self._check_objective()
        self._check_gradient(gradient, audit.field)
        if audit.poisson is not None:
            self._check_poisson_solution(audit.poisson, size)
        if size is not None and self._knows("mu", "L", "A", "B", "C"):
            self._check_descent(size)

    def _knows(self, *names: str) -> bool:
        return set(names).isdisjoint(self._constants.unknown)

    def _check_objective(self) -> None:
        """The PL inequality and smoothness."""
        c = self._constants
        if self._knows("mu"):
            least_gap = self.old.gap - self._gap_error
            self.inequalities["mu"] = Inequality(2 * c.mu * least_gap, _square(self.old.slope))
        if self._knows("L"):
            change = _norm(self.new.slope - self.old.slope)
            self.inequalities["L"] = Inequality(change, c.L * self._move)

    def _check_gradient(self, gradient: jax.Array, field: Field | None) -> None:
        """The sampled field's Lipschitz constant and the ABC bound. It splits the noise too."""
        c = self._constants
        old = self.old
        largest_square = _square(gradient)
        if field is None:
            self.noise["noise"] = gradient - old.slope
        else:
            before = _flat(field(old.x, old.z, *self._data))
            after = _flat(field(self.new.x, old.z, *self._data))
            self.noise["martingale"] = gradient - before
            self.noise["markov"] = before - old.slope
            largest_square = jnp.maximum(largest_square, _square(before))
            if self._knows("Lg"):
                self.inequalities["Lg"] = Inequality(self._change(before, after), c.Lg * self._move)
        if self._knows("A", "B", "C"):
            allowed = c.A * _square(old.slope) + c.B * (old.gap + self._gap_error) + c.C
            self.inequalities["A, B, C"] = Inequality(largest_square, allowed)

    def _check_poisson_solution(self, poisson: Field, size: jax.Array | None) -> None:
        """The lemmas of Appendix C. It splits the Markov noise too."""
        old = self.old
        new = self.new
        here = _flat(poisson(old.x, old.z, *self._data))
        ahead = _flat(poisson(old.x, new.z, *self._data))
        moved = _flat(poisson(new.x, new.z, *self._data))
        expected = here - self.noise.pop("markov")  # PV, by Lemma 4.1
        martingale = ahead - expected
        self.noise["poisson_martingale"] = martingale
        self.noise["remainder"] = ahead - here
        if not self._knows("mu", "L", "Lg", "A", "B", "C", "t"):
            return

        c = self._constants
        t = c.t  # the paper's factor sqrt(d) is not needed
        S, m1, m2, m3, m4 = pl.lemma_terms(c)
        level = S * (old.gap + self._gap_error) + c.C
        self.inequalities |= {
            "Lemma C.1": Inequality(_square(here), 4 * t**2 * level),
            "Corollary C.3": Inequality(_square(martingale), 16 * t**2 * level),
            "Lemma C.5": Inequality(self._change(ahead, moved), 2 * t * c.Lg * self._move),
            "Lemma C.7": Inequality(abs(old.slope @ here), t * (m1 * c.L * old.gap + m2)),
        }
        if size is not None:
            before = old.slope @ ahead
            drift = abs(new.slope @ moved - before) - self._rounding * abs(before)
            larger_gap = jnp.maximum(old.gap, new.gap)
            allowed = size * t * (c.L + c.Lg) * (m3 * c.L * larger_gap + m4)
            self.inequalities["Lemma C.9"] = Inequality(drift, allowed)

    def _check_descent(self, size: jax.Array) -> None:
        """Lemma 4.2: the gap is at most the sum of the terms of equation (13)."""
        c = self._constants
        added: dict[str, ArrayLike] = {
            name: (size if name == "remainder" else -size) * (self.old.slope @ part)
            for name, part in self.noise.items()
        }
        added |= {"start": 0, "variance": c.C * c.L * size**2 / 2}
        contraction = 1 - c.mu * size
        self.terms = {
            name: contraction * self.terms.get(name, 0) + value for name, value in added.items()
        }
        least_gap = self.new.gap - self._gap_error
        self.inequalities["Lemma 4.2"] = Inequality(least_gap, sum(self.terms.values()))

    def _change(self, before: jax.Array, after: jax.Array) -> jax.Array:
        """The distance between two vectors, less what rounding can account for."""
        return _norm(after - before) - self._rounding * _norm(before)


def _visit(descent: Descent, state: State, data: tuple[PyTree, ...]) -> _Visit:
    assert descent.problem.gap is not None
    x = descent.iterate(state)
    gap, slope = jax.value_and_grad(descent.problem.gap)(x, *data)
    return _Visit(x, state.z, gap, _flat(slope))


def _worse(so_far: Worst, inequality: Inequality, k: jax.Array, x: jax.Array) -> Worst:
    smaller, larger = map(jnp.asarray, inequality)
    ratio = jnp.where(smaller > 0, smaller / jnp.maximum(larger, 0), 0)
    is_worse = ratio > so_far["ratio"]
    return Worst(
        ratio=jnp.where(is_worse, ratio, so_far["ratio"]),
        step=jnp.where(is_worse, k.astype(jnp.int32), so_far["step"]),
        x=jnp.where(is_worse, x, so_far["x"]),
        skipped=so_far["skipped"] + jnp.isnan(smaller - larger).astype(jnp.int32),
    )


def _flat(tree: PyTree) -> jax.Array:
    flat, _ = ravel_pytree(tree)
    return flat


def _square(vector: jax.Array) -> jax.Array:
    return inner(vector, vector)


def _norm(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(_square(vector))
