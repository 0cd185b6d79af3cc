"""The recursion of the second moments of SGD on an affine field, which gives the mean gap.

With v = (y, 1), a step in state z maps v to (I - size F_z) v, plus noise. So the matrices
E[v v' 1{Z = z}] follow a linear recursion. It is written once, for NumPy and for JAX. A small step
is compiled, since Python would take longer than its arithmetic. A large one is left to NumPy.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from mcjax._util.jax_helpers import namespace, on_host
from mcjax.theory._closed_forms import StickyAnalysis
from mcjax.theory._move_chain import MoveAnalysis
from mcjax.theory.markov import Analysis

Array = Any  # of NumPy or of JAX
Noise = Callable[[Array], Array]  # maps E[v v' 1{Z = z}] to E[M M' 1{Z = z}]

STEPS_PER_CALL = 2**16
_MOST_COMPILED_PRODUCTS = 1_500_000  # in a step
_COST_OF_A_TABLE = 2  # in products, for each entry that a step reads from a large table
_LARGEST_UNROLLED = 7
_LARGEST_ACROSS_STATES = 11
_FEWEST_ACROSS_STATES = 16


class _ByState(NamedTuple):
    """A step of one moment matrix for each state."""

    fields: Array  # F_z
    advance: Callable[[Array], Array]  # moves rows of mass along the chain
    noise: Noise | None

    def second(self, moments: Array, size: Array) -> Array:
        """The next E[v v' 1{Z = z}]."""
        move = np.eye(moments.shape[-1]) - size * self.fields
        moved = _product(_product(move, moments), move.mT)
        if self.noise is not None:
            added = size * size * self.noise(moments)
            moved += namespace(added).pad(added, [(0, 0), (0, 1), (0, 1)])
        return self._advanced(moved)

    def cross(self, cross: Array, size: Array) -> Array:
        """The next E[v s' 1{Z = z}], for an s of the past, which the new noise is blind to."""
        return self._advanced(cross - size * _product(self.fields, cross))

    def _advanced(self, moments: Array) -> Array:
        return self.advance(moments.reshape(len(moments), -1)).reshape(moments.shape)


class _AcrossStates(NamedTuple):
    """The step of `_ByState` for many small matrices, in JAX.

    The moments have the state's axis last, so that a vector instruction serves several states.
    """

    columns: Array  # of F_z, as (column, row, state)
    matrix: Array  # the chain's
    noise: Noise | None

    def second(self, moments: Array, size: Array) -> Array:
        # Without the loop XLA would fuse the products, and compute the first anew for each entry.
        moved = jax.lax.fori_loop(0, 2, lambda _, half: self._moved(half, size), moments)
        if self.noise is not None:
            added = size * size * self.noise(moments.T).T  # all these matrices are symmetric
            moved += jnp.pad(added, [(0, 1), (0, 1), (0, 0)])
        return moved @ self.matrix

    def cross(self, cross: Array, size: Array) -> Array:
        return self._moved(cross, size).swapaxes(0, 1) @ self.matrix

    def _moved(self, moments: Array, size: Array) -> Array:
        """The transpose of (I - size F_z) times the moments."""
        pulled = sum(row[:, None] * column for row, column in zip(moments, self.columns))
        return moments.swapaxes(0, 1) - size * pulled


class _Pooled(NamedTuple):
    """A step of the moments for independent samples, where one matrix serves all states."""

    mean_field: Array
    mean_kronecker: Array  # E[F (x) F]

    @staticmethod
    def of(fields: np.ndarray, weights: np.ndarray) -> "_Pooled":
        m = fields.shape[-1]
        flat = fields.reshape(len(fields), -1)
        products = ((flat.T * weights) @ flat).reshape(m, m, m, m)
        kronecker = products.transpose(0, 2, 1, 3).reshape(m * m, m * m)
        return _Pooled(np.tensordot(weights, fields, 1)[None], kronecker)

    def second(self, moments: Array, size: Array) -> Array:
        pulled = _product(self.mean_field, moments) + _product(moments, self.mean_field.mT)
        squared = (self.mean_kronecker @ moments.ravel()).reshape(moments.shape)
        return moments - size * (pulled - size * squared)

    def cross(self, cross: Array, size: Array) -> Array:
        return cross - size * _product(self.mean_field, cross)


class _Sum(NamedTuple):
    """The moments of s, the weighted sum of the y that are averaged."""

    cross: Array  # E[v s' 1{Z = z}]
    square: Array  # E[s'Hs]
    weight: Array


class _State(NamedTuple):
    moments: Array
    total: _Sum | None  # None for the last iterate


class _Model(NamedTuple):
    update: _ByState | _AcrossStates | _Pooled
    hessian: Array
    inflation: Array  # of the moments' diagonal in each step, as a share of it


class MomentRecursion:
    """The mean gap after each step, for the fields F_z and the gap y'Hy / 2."""

    def __init__(
        self,
        chain: Analysis,
        start: np.ndarray,
        fields: np.ndarray,
        noise: Noise | None,
        hessian: np.ndarray,
        y0: np.ndarray,
    ) -> None:
        n, m, _ = fields.shape
        self._hessian = hessian
        v0 = np.r_[y0, 1]
        is_iid = isinstance(chain, StickyAnalysis) and chain.stay == 0
        is_stationary = is_iid and np.array_equal(start, chain.stationary)
        if is_stationary and noise is None and m <= min(n, 64) + 1:
            self._first = np.outer(v0, v0)[None]
            self._update = _Pooled.of(fields, start)
            products = _COST_OF_A_TABLE * m**4
            in_numpy = 6e-6 + 2e-10 * products
        else:
            self._first = start[:, None, None] * np.outer(v0, v0)
            self._update = _ByState(fields, chain.advance, noise)
            of_noise = 0 if noise is None else _COST_OF_A_TABLE * m**2
            products = n * m**2 * (n // 4 + 6 * m + of_noise)
            in_numpy = _seconds_in_numpy(chain, m) * (1 if noise is None else 3)
        self.is_compiled = products <= _MOST_COMPILED_PRODUCTS
        self.seconds_per_step = 2e-7 + 5e-11 * products if self.is_compiled else in_numpy
        if self.is_compiled and isinstance(self._update, _ByState):
            arrivals = chain.advance(np.eye(n))
            table = None if noise is None else Partial(_contract, tabulated_noise(noise, n, m))
            if m <= _LARGEST_ACROSS_STATES and n >= _FEWEST_ACROSS_STATES:
                self._update = _AcrossStates(fields.T, arrivals.T, table)
            else:
                self._update = _ByState(fields, Partial(jnp.matmul, arrivals), table)

    @property
    def first_gap(self) -> float:
        return float(_form(self._hessian, self._first.sum(axis=0))) / 2

    def gaps(
        self, chunks: Iterable[tuple[np.ndarray, np.ndarray]], *, averages: bool, inflated: bool
    ) -> Iterator[np.ndarray]:
        """The mean gaps after each chunk's steps, from its step sizes and weights in the average.

        `inflated` adds to the moments, in each step, more than rounding can take from them. The
        gaps then rise by a bound on their rounding error.
        """
        inflation = 4 * self._first.shape[-1] * np.finfo(float).eps if inflated else 0.0
        model = _Model(self._update, self._hessian, np.float64(inflation))
        axis = _state_axis(self._update)
        first = np.moveaxis(self._first, 0, axis)
        total = _Sum(np.zeros_like(_with_y(first, axis)), np.float64(0), np.float64(0))
        state = _State(first, total if averages else None)
        run = _run_compiled if self.is_compiled else _run_in_numpy
        for sizes, weights in chunks:
            state, gaps = run(model, state, sizes, weights)
            yield gaps


def _step(model: _Model, state: _State, size: Array, weight: Array) -> tuple[_State, Array]:
    """The next moments, and the mean gap of the method's output."""
    update, hessian, inflation = model
    axis = _state_axis(update)
    diagonal = np.expand_dims(np.eye(len(hessian) + 1), axis)
    moments = update.second(state.moments * (1 + inflation * diagonal), size)
    last = _form(hessian, moments.sum(axis))
    if state.total is None:
        return _State(moments, None), last / 2
    cross = update.cross(state.total.cross, size)
    with_past = _form(hessian, cross.sum(axis))
    total = _Sum(
        cross=cross + weight * _with_y(moments, axis),
        square=state.total.square + weight * (2 * with_past + weight * last),
        weight=state.total.weight + weight,
    )
    output = namespace(last).where(total.weight > 0, total.square / total.weight**2, last)
    return _State(moments, total), output / 2


def _state_axis(update: _ByState | _AcrossStates | _Pooled) -> int:
    return -1 if isinstance(update, _AcrossStates) else 0


def _with_y(moments: Array, state_axis: int) -> Array:
    """E[v y' 1{Z = z}], from E[v v' 1{Z = z}]."""
    return moments[..., :-1] if state_axis == 0 else moments[:, :-1]


def _run_in_numpy(
    model: _Model, state: _State, sizes: np.ndarray, weights: np.ndarray
) -> tuple[_State, np.ndarray]:
    gaps = np.empty(len(sizes))
    with np.errstate(all="ignore"):
        for k, (size, weight) in enumerate(zip(sizes, weights)):
            state, gaps[k] = _step(model, state, size, weight)
    return state, gaps


def _run_compiled(
    model: _Model, state: _State, sizes: np.ndarray, weights: np.ndarray
) -> tuple[_State, np.ndarray]:
    count = len(sizes)
    padded = np.pad([sizes, weights], [(0, 0), (0, STEPS_PER_CALL - count)])  # to compile once
    with (
        jax.core.eval_context(),
        on_host(),
        jax.debug_nans(False),  # an overflow is a result
        jax.debug_infs(False),
        jax.numpy_rank_promotion("allow"),
    ):
        state, gaps = jax.device_get(_loop(model, state, *padded, count))
    return state, gaps[:count]


@jax.jit(compiler_options={"xla_cpu_prefer_vector_width": 512})
def _loop(
    model: _Model, state: _State, sizes: jax.Array, weights: jax.Array, count: int
) -> tuple[_State, jax.Array]:
    def body(k: jax.Array, carry: tuple[_State, jax.Array]) -> tuple[_State, jax.Array]:
        state, gap = _step(model, carry[0], sizes[k], weights[k])
        return state, carry[1].at[k].set(gap)

    return jax.lax.fori_loop(0, count, body, (state, jnp.zeros_like(sizes)))


def _product(left: Array, right: Array) -> Array:
    """`left @ right` for stacks of matrices. For small ones, XLA is faster with a written sum."""
    if namespace(left, right) is np or left.shape[-1] > _LARGEST_UNROLLED:
        return left @ right
    return sum(left[:, :, i, None] * right[:, None, i, :] for i in range(left.shape[-1]))


def _form(hessian: Array, moments: Array) -> Array:
    """E[y'Hu], from the moments E[v u'] of v = (y, 1) with u or with (u, 1)."""
    d = len(hessian)
    return (hessian * moments[:d, :d]).sum()


def tabulated_noise(noise: Noise, n: int, m: int) -> np.ndarray:
    """The noise of each state, which is linear in its moments, as (n, d, d, m * m)."""
    units = np.eye(m * m).reshape(m * m, m, m)
    return np.stack([noise(np.tile(unit, (n, 1, 1))) for unit in units], axis=-1)


def _contract(table: Array, moments: Array) -> Array:
    return (table * moments.reshape(len(moments), 1, 1, -1)).sum(axis=-1)


def _seconds_in_numpy(chain: Analysis, m: int) -> float:
    needs_no_matrix = isinstance(chain, StickyAnalysis | MoveAnalysis)
    transitions = chain.n if needs_no_matrix else chain.matrix.nnz
    return 8e-6 + chain.n * 4e-7 + (chain.n * (m + 24) + 2 * transitions) * m**2 * 2e-10
