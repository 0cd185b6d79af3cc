"""A traced run, cut into what is computed once for all runs, once for each, and at each step."""

import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mcjax.compiler.staging.graph import Atom, Block, Equation, Var, prune

Value = TypeVar("Value")

_SMALL = 256  # constants and broadcasts up to this size stay where they are used, to be folded


class _Level(enum.IntEnum):
    """How often a value must be computed."""

    CONSTANT = enum.auto()
    SHARED = enum.auto()
    PER_RUN = enum.auto()
    PER_STEP = enum.auto()


@dataclass(frozen=True)
class Program:
    """A recursion over many runs. Equal programs differ only in the values of their arguments.

    Attributes:
        prepare: From the arguments to `shared`.
        begin: From `shared` and a run's number to its `data` and its first `carry`.
        step: From `shared`, `data`, k and `carry` to the next `carry`.
        observe: From `shared`, `data` and `carry` to what is recorded.
        shared: What all runs read.
        data: What one run reads. The last is the number of its stream of random draws, which
            `begin` sets to the run's own and from which nothing else in `data` is derived.
        carry: What a step changes.
    """

    prepare: Block
    begin: Block
    step: Block
    observe: Block
    shared: tuple[Var, ...]
    data: tuple[Var, ...]
    carry: tuple[Var, ...]

    def __hash__(self) -> int:
        return hash(self.blocks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._parts == other._parts

    @functools.cached_property
    def _parts(self) -> tuple:
        """Equal programs share these, so a call compares its equations once for all its caches."""
        return _first_equal((self.blocks, self.shared, self.data, self.carry))

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.prepare, self.begin, self.step, self.observe

    @property
    def k(self) -> Var:
        return self.step.inputs[len(self.shared) + len(self.data)]

    @property
    def first_carry(self) -> tuple[Atom, ...]:
        """The outputs of `begin` from which the leaves of the carry start."""
        return self.begin.outputs[len(self.data) :]

    def walk(self) -> Iterator[Equation]:
        """The equations of all its blocks, and of the blocks inside those."""
        for block in self.blocks:
            yield from block.walk()

    def data_and_carry(self, begun: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The two parts of what `begin` returns."""
        return list(begun[: len(self.data)]), list(begun[len(self.data) :])


@functools.lru_cache(32)
def _first_equal(parts: tuple) -> tuple:
    return parts


def cut(whole: Block, arguments: Sequence[Var]) -> Program:
    """Cut a block that maps (run, stream, k, carry) to (first carry, next carry, observations)."""
    run, stream, k, *carry = whole.inputs
    first_carry = whole.outputs[: len(carry)]
    next_carry = whole.outputs[len(carry) : 2 * len(carry)]
    observations = whole.outputs[2 * len(carry) :]

    hoister = _Hoister(arguments, run)
    per_step = hoister.hoist(whole.equations)
    effect_free = tuple(equation for equation in per_step if not equation.has_effects)
    step = prune(Block((stream, k, *carry), per_step, next_carry))
    observe = prune(Block((stream, *carry), effect_free, observations))
    drawn = hoister.at_level(_Level.PER_RUN, step, observe)
    begin = prune(Block((run,), hoister.computed_by(_Level.PER_RUN), (*drawn, run, *first_carry)))
    shared = hoister.at_level(_Level.SHARED, begin, step, observe)
    return Program(
        prepare=prune(Block(tuple(arguments), hoister.computed_by(_Level.SHARED), shared)),
        begin=replace(begin, inputs=(*shared, run)),
        step=replace(step, inputs=(*shared, *drawn, *step.inputs)),
        observe=replace(observe, inputs=(*shared, *drawn, *observe.inputs)),
        shared=shared,
        data=(*drawn, stream),
        carry=tuple(carry),
    )


class _Hoister:
    """Moves each equation to the outermost level at which its inputs are known."""

    def __init__(self, arguments: Sequence[Var], run: Var) -> None:
        self._levels = dict.fromkeys(arguments, _Level.SHARED) | {run: _Level.PER_RUN}
        self._hoisted: list[tuple[_Level, Equation]] = []

    def hoist(self, equations: Sequence[Equation]) -> tuple[Equation, ...]:
        """Note the invariant equations, and return those that must stay."""
        staying = []
        for equation in equations:
            level = self._level(equation)
            if level == _Level.PER_STEP:
                blocks = [replace(b, equations=self.hoist(b.equations)) for b in equation.blocks]
                staying.append(replace(equation, blocks=tuple(blocks)) if blocks else equation)
                continue
            is_small = all(var.size <= _SMALL for var in equation.outputs)
            if not is_small:
                level = max(level, _Level.SHARED)
            self._levels.update(dict.fromkeys(equation.outputs, level))
            if is_small and (level == _Level.CONSTANT or equation.name == "broadcast_in_dim"):
                staying.append(equation)
            self._hoisted.append((level, equation))
        return tuple(staying)

    def computed_by(self, level: _Level) -> tuple[Equation, ...]:
        """The equations of a level, with the constants that they may read."""
        return tuple(equation for at, equation in self._hoisted if at in (level, _Level.CONSTANT))

    def at_level(self, level: _Level, *blocks: Block) -> tuple[Var, ...]:
        """The variables of a level that the blocks read."""
        read = {var for block in blocks for var in block.free if self._levels[var] == level}
        return tuple(sorted(read, key=lambda var: var.number))

    def _level(self, equation: Equation) -> _Level:
        levels = [self._levels.get(var, _Level.PER_STEP) for var in equation.reads]
        # A loop is no constant: it is run once by XLA rather than folded.
        return max([_Level.SHARED if equation.blocks else _Level.CONSTANT, *levels])


def split_draws(program: Program) -> tuple[Block, Block]:
    """The step as two blocks: the hashes that do not depend on the carry, and the rest.

    The first takes (shared, data, k); the second also takes the carry and those hashes.
    """
    step = program.step
    head = (*program.shared, *program.data, program.k)
    known = set(head)
    early = []
    for equation in step.equations:
        if equation.reads <= known and not equation.has_effects:
            known.update(equation.outputs)
            early.append(equation)
    hashes = [equation for equation in early if equation.name == "threefry2x32"]
    late = tuple(equation for equation in step.equations if equation not in hashes)
    rest = prune(replace(step, equations=late))
    drawn = tuple(sorted(rest.free, key=lambda var: var.number))
    return prune(Block(head, (*early,), drawn)), replace(rest, inputs=(*step.inputs, *drawn))
