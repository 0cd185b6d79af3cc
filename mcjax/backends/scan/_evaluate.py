"""Running a block with JAX, for one run."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from mcjax._util import threefry
from mcjax.compiler import Atom, Block, Constant, Equation, Var

Values = Sequence[ArrayLike]
Visit = Callable[[Equation, Values], None]
Instead = Callable[[Equation, list], Values | None]

_LONGEST_SUM = 16
_MOST_TERMS = 32
_MOST_SEPARATE_HASHES = 3

_hash = jax.jit(threefry.rounds)  # JAX's own is a loop on CPU


def evaluate(
    block: Block,
    inputs: Values,
    *,
    written_out: bool = False,
    visit: Visit | None = None,
    instead: Instead | None = None,
) -> list[jax.Array]:
    """The block's outputs.

    Args:
        written_out: Spell out hashes and small products, which XLA then fuses but compiles slower.
        visit: Is shown each equation with its operands, also inside branches and loops.
        instead: Likewise, and may give the equation's results in its place.
    """
    return _Evaluator(written_out, visit, instead).block(block, {}, inputs)


@dataclass(frozen=True)
class _Evaluator:
    written_out: bool
    visit: Visit | None
    instead: Instead | None

    def block(
        self, block: Block, around: Mapping[Var, ArrayLike], inputs: Values
    ) -> list[jax.Array]:
        values = {**around, **dict(zip(block.inputs, inputs, strict=True))}

        def read(atom: Atom) -> ArrayLike:
            return atom.value if isinstance(atom, Constant) else values[atom]  # pyright: ignore[reportReturnType]

        for equation in block.equations:
            operands = [read(atom) for atom in equation.inputs]
            if self.visit is not None:
                self.visit(equation, operands)
            values.update(zip(equation.outputs, self._apply(equation, operands, values)))
        return [jnp.asarray(read(atom)) for atom in block.outputs]

    def _apply(self, equation: Equation, operands: list, values: Mapping[Var, ArrayLike]) -> Values:
        if self.instead is not None and (given := self.instead(equation, operands)) is not None:
            return given
        blocks = [functools.partial(self.block, block, values) for block in equation.blocks]
        match equation.name:
            case "while":
                condition, body = blocks
                return lax.while_loop(lambda carry: condition(carry)[0], body, operands)
            case "cond" if not equation.params:
                return lax.switch(operands[0], blocks, [])
            case "scan":
                return _scan(blocks[0], operands, **equation.params)
            case "row":
                return [lax.dynamic_index_in_dim(*operands, keepdims=False)]
            case "threefry2x32" if self.written_out:
                return _written_out_hash(operands, equation.outputs[0].shape)
            case "dot_general" if self.written_out and is_small_product(equation):
                ((left_axis,), (right_axis,)), _ = equation.params["dimension_numbers"]
                left, right = operands
                return [_product(left, right, left_axis, right_axis)]
        primitive = equation.primitive
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        return results if primitive.multiple_results else [results]


def _written_out_hash(words: list, shape: tuple[int, ...]) -> Values:
    """XLA makes vectors along the last axis, which should be the runs, not a split's few keys."""
    if len(shape) != 1 or not 1 < shape[0] <= _MOST_SEPARATE_HASHES:
        return _hash(*words)
    hashes = map(_hash, *(jnp.unstack(jnp.broadcast_to(word, shape)) for word in words))
    return [jnp.stack(halves) for halves in zip(*hashes)]


def _scan(
    body: Callable[[Values], list[jax.Array]],
    operands: list,
    *,
    carried: int,
    length: int,
    reverse: bool,
) -> Values:
    def iterate(carry: list, items: list) -> tuple[list, list]:
        outputs = body([*carry, *items])
        return outputs[:carried], outputs[carried:]

    carry, stacked = lax.scan(iterate, operands[:carried], operands[carried:], length, reverse)
    return [*carry, *stacked]


def is_small_product(equation: Equation) -> bool:
    (summed_axes, _), (batch_axes, _) = equation.params["dimension_numbers"]
    left, right = equation.inputs
    (output,) = equation.outputs
    has_one_type = left.dtype == right.dtype == output.dtype
    if batch_axes or len(summed_axes) != 1 or not has_one_type or output.dtype == bool:
        return False
    terms = left.shape[int(summed_axes[0])]
    return 0 < terms <= _LONGEST_SUM and terms * output.size <= _MOST_TERMS


def _product(left: jax.Array, right: jax.Array, left_axis: int, right_axis: int) -> jax.Array:
    def outer(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.mul(*jnp.broadcast_arrays(a[..., *[None] * b.ndim], b))

    terms = map(outer, jnp.unstack(left, axis=left_axis), jnp.unstack(right, axis=right_axis))
    return functools.reduce(jnp.add, terms)
