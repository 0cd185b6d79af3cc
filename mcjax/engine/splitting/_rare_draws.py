"""Drawing rare random numbers more often, with the likelihood ratio that makes up for it.

Every draw comes from the 64 bits of a hash, and its rare outcomes from bits near the ends of their
range: a far normal number, a coin of probability 1e-8, or a chain's rare move. So one hash of a
call is chosen, and its bits are pushed towards an end. That needs no help from the function, and
all that share a key still share their numbers.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mcjax import backends
from mcjax._util import cuts
from mcjax._util.host_arrays import is_key
from mcjax._util.jax_helpers import PyTree, as_float
from mcjax.compiler import Atom, Block, Constant, Equation, Var, flatten, prune

_HASH = "threefry2x32"
_REARRANGING = {"broadcast_in_dim", "concatenate", "reshape", "squeeze", "stack", "transpose"}
# Of a draw that is no chain's. Deeper ones would leave a float64 few of its 52 bits.
_ANY_DRAW = cuts.Depths(np.uint32(0), np.uint32(1), np.uint32(40))


class Tilt(NamedTuple):
    """Whether a call makes a rare draw, and two uniform numbers for which one and how rare."""

    is_on: jax.Array
    which: jax.Array
    how_rare: jax.Array


class _Site(NamedTuple):
    """The bits of one hash equation. All five are of one shape."""

    high: jax.Array
    low: jax.Array
    slot_bits: jax.Array
    least: jax.Array
    most: jax.Array


def tilted(
    function: Callable[..., PyTree], tilt: Tilt, fixed: Sequence[jax.Array], *state: PyTree
) -> tuple[PyTree, jax.Array]:
    """`function(*fixed, *state)`, where `fixed` is a fresh key and, unless it is a start, the step.

    Returns:
        Its result, and the density of its draws when the tilt is on, relative to plain draws.
    """
    with cuts.marking():
        jaxpr, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(
            *fixed, *state
        )
    block, numbers = flatten(jaxpr, differentiable=False)
    block = Block((*numbers, *block.inputs), block.equations, block.outputs)
    known = [*numbers.values(), *fixed]
    keys = _words_of_keys(block)
    fresh = _following_from(block.inputs[len(numbers)], block)
    may_be_tilted = not _keeps_a_key(block, fresh, is_start=len(fixed) == 1)
    sites = _sites(block, known, fresh, keys) if may_be_tilted else []
    old, new = _chosen_bits(sites, tilt)

    def replaced(high: jax.Array, low: jax.Array) -> tuple[jax.Array, jax.Array]:
        is_chosen = (high == old[0]) & (low == old[1])
        return jnp.where(is_chosen, new[0], high), jnp.where(is_chosen, new[1], low)

    def instead(equation: Equation, operands: Sequence[jax.Array]) -> Sequence[jax.Array] | None:
        if sites and _is_draw(equation, keys):
            return replaced(*equation.primitive.bind(*operands))
        return _unmarked(equation, operands)

    outputs = backends.evaluate(block, [*known, *jax.tree.leaves(state)], instead=instead)
    densities = [_density(_Site(*replaced(site.high, site.low), *site[2:])) for site in sites]
    density = sum(densities) / len(sites) if sites else 1.0
    return jax.tree.structure(shapes).unflatten(outputs), as_float(density)


def _unmarked(equation: Equation, operands: Sequence[jax.Array]) -> Sequence[jax.Array] | None:
    is_mark = equation.primitive is cuts.mark_p
    return [jnp.broadcast_to(operands[0], equation.outputs[0].shape)] if is_mark else None


def _following_from(key: Var, block: Block) -> set[Var]:
    """The variables that depend on a key, also in branches and loops."""
    fresh = {key}
    for equation in block.walk():
        if not fresh.isdisjoint(equation.reads):
            fresh.update(equation.outputs)
    return fresh


def _keeps_a_key(block: Block, fresh: set[Var], *, is_start: bool) -> bool:
    """A fresh key that is kept may make a draw again at a later step, where it is not tilted.

    Two plain words count as a key if the steps may make a key of what is not fresh.
    """
    wrapped = (equation for equation in block.walk() if equation.name == "random_wrap")
    may_be_raw = is_start or any(equation.inputs[0] not in fresh for equation in wrapped)
    return any(
        is_key(atom.dtype) or (may_be_raw and atom.dtype == np.uint32 and atom.shape[-1:] == (2,))
        for atom in block.outputs
        if atom in fresh
    )


def _sites(
    block: Block, known: Sequence[jax.Array], fresh: set[Var], keys: set[Atom]
) -> list[_Site]:
    """The draws that follow from the known inputs alone, and are fresh."""
    inputs = block.inputs[: len(known)]
    early = list(_early(block, set(inputs)))
    marks = [equation for equation in early if equation.primitive is cuts.mark_p]
    any_draw = [Constant(part.tobytes(), part.dtype) for part in map(np.asarray, _ANY_DRAW)]
    atoms: list[Atom] = []
    for equation in early:
        if _is_draw(equation, keys) and equation.outputs[0] in fresh and equation.outputs[0].size:
            own = [mark.inputs[1:] for mark in marks if mark.inputs[0] == equation.outputs[0]]
            for depths in own or [any_draw]:
                atoms += [*equation.outputs, *depths]

    drawing = prune(Block(inputs, tuple(early), tuple(atoms)))
    values = backends.evaluate(drawing, known, instead=_unmarked)
    parts = len(_Site._fields)
    return [
        _Site(*jnp.broadcast_arrays(*values[first : first + parts]))
        for first in range(0, len(values), parts)
    ]


def _early(block: Block, known: set[Var]) -> Iterator[Equation]:
    """The equations, also in branches and loops, that follow from what is known."""
    for equation in block.equations:
        if equation.blocks:
            for inner in equation.blocks if not equation.params.get("branches_platforms") else ():
                yield from _early(inner, known)
        elif equation.reads <= known and not equation.has_effects:
            known.update(equation.outputs)
            yield equation


def _words_of_keys(block: Block) -> set[Atom]:
    words: set[Atom] = set()
    for equation in reversed(list(block.walk())):
        passes_on = equation.name in _REARRANGING and not words.isdisjoint(equation.outputs)
        if equation.name == "random_wrap" or passes_on:
            words.update(equation.inputs)
    return words


def _is_draw(equation: Equation, keys: set[Atom]) -> bool:
    return equation.name == _HASH and keys.isdisjoint(equation.outputs)


def _chosen_bits(sites: Sequence[_Site], tilt: Tilt) -> tuple[Sequence[jax.Array], ...]:
    """The chosen bits, before and after. Sites are equally likely, and so are one's elements."""
    chosen = [jnp.zeros((), jnp.uint32)] * len(_Site._fields)
    place = tilt.which * len(sites)
    for number, site in enumerate(sites):
        size = site.high.size
        element = jnp.floor((place - number) * size)
        is_it = jnp.arange(size, dtype=float).reshape(site.high.shape) == element
        own = [jnp.sum(jnp.where(is_it, part, 0), dtype=jnp.uint32) for part in site]
        chosen = [total + part for total, part in zip(chosen, own)]
    high, low, slot_bits, least, most = chosen
    above_least = (tilt.how_rare * as_float(most - least + 1)).astype(jnp.int32)
    by = jnp.where(tilt.is_on, least + above_least.astype(jnp.uint32), 0)
    return (high, low), cuts.deepened(high, low, slot_bits, by)


def _density(site: _Site) -> jax.Array:
    """Pushing to the depth r gives the density 2^r there, and each r is equally likely."""
    reached = jnp.minimum(cuts.depth(site.high, site.low, site.slot_bits), site.most)
    summed = jnp.maximum(_power_of_two(reached + 1) - _power_of_two(site.least), 0)
    return jnp.mean(summed * (1 / as_float(site.most - site.least + 1)))


def _power_of_two(exponent: jax.Array) -> jax.Array:
    return as_float(lax.bitcast_convert_type((exponent + 127) << 23, jnp.float32))
