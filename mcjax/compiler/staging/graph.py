"""A flat form of a jaxpr in which numbers are arguments.

Calls are inlined, and closed-over arrays and float literals become variables. Two traces of the
same code with other numbers thus give equal graphs, which share one compilation.
"""

import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.extend import core
from jax.ref import AbstractRef

from mcjax._util.errors import InputError
from mcjax.compiler.staging import random
from mcjax.compiler.staging.jaxprs import (
    AnyJaxpr,
    Aval,
    JaxprAtom,
    freeze,
    input_shapes,
    open_jaxpr,
)
from mcjax.compiler.staging.origin import JAX_FOLDER, Origin

_CALLS = {"jit", "pjit", "closed_call", "core_call", "eval_jaxpr", "remat2", "checkpoint"}
_CUSTOM_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call", "stop_gradient"}


@dataclass(frozen=True)
class Var:
    """An array that a block takes or computes. Its type is NumPy's, or JAX's for a key."""

    number: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __hash__(self) -> int:
        return self.number

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Constant:
    """A scalar that is part of the structure: an integer, 0, an infinity or NaN."""

    bits: bytes
    dtype: np.dtype
    shape: ClassVar[tuple[int, ...]] = ()

    @property
    def value(self) -> np.generic:
        return np.frombuffer(self.bits, self.dtype)[0]


Atom: TypeAlias = Var | Constant
Argument: TypeAlias = jax.Array | np.ndarray  # the value of a variable that a block reads


@dataclass(frozen=True)
class Block:
    """Equations with inputs and outputs. They may also read the variables around the block."""

    inputs: tuple[Var, ...]
    equations: tuple["Equation", ...]
    outputs: tuple[Atom, ...]

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.equations, self.outputs))

    @functools.cached_property
    def read(self) -> set[Var]:
        """The variables that it uses and does not compute."""
        read = {atom for atom in self.outputs if isinstance(atom, Var)}
        for equation in reversed(self.equations):
            read.difference_update(equation.outputs)
            read.update(equation.reads)
        return read

    @property
    def free(self) -> set[Var]:
        """The variables that it reads from around it."""
        return self.read.difference(self.inputs)

    def walk(self) -> Iterator["Equation"]:
        """Its equations and those of their blocks, in order."""
        for equation in self.equations:
            yield equation
            for block in equation.blocks:
                yield from block.walk()


@dataclass(frozen=True)
class Equation:
    """One application of a primitive.

    Attributes:
        blocks: The condition and the body of a `while`, the body of a `scan`, or the branches of a
            `cond`.
        frozen_params: What stands for `params` when equations are compared.
        origin: Where it was traced. Equal equations may differ in that.
    """

    name: str
    inputs: tuple[Atom, ...]
    outputs: tuple[Var, ...]
    blocks: tuple[Block, ...]
    has_effects: bool
    frozen_params: Hashable
    params: dict[str, Any] = field(compare=False)
    primitive: core.Primitive = field(compare=False)
    origin: Origin = field(compare=False)

    @property
    def reads(self) -> set[Var]:
        """The variables that it uses, directly or in its blocks."""
        reads = {atom for atom in self.inputs if isinstance(atom, Var)}
        for block in self.blocks:
            reads |= block.free
        return reads


def prune(block: Block) -> Block:
    """Drop the equations that no output needs."""
    needed = set(block.outputs)
    kept = []
    for equation in reversed(block.equations):
        if equation.has_effects or not needed.isdisjoint(equation.outputs):
            kept.append(equation)
            needed.update(equation.reads)
    return Block(block.inputs, tuple(reversed(kept)), block.outputs)


def flatten(jaxpr: AnyJaxpr, *, differentiable: bool) -> tuple[Block, dict[Var, Argument]]:
    """The block of a closed jaxpr, and the values of the variables that it reads.

    If `differentiable`, calls with custom derivatives stay whole.
    """
    flattener = _Flattener(differentiable)
    return flattener.block(jaxpr, []), flattener.arguments


class _Operands(NamedTuple):
    """An equation's inputs and parameters, once its inner jaxprs have become blocks."""

    inputs: Sequence[Atom]
    params: dict[str, Any]
    blocks: Sequence[Block] = ()


class _Flattener:
    def __init__(self, differentiable: bool) -> None:
        self.differentiable = differentiable
        self.arguments: dict[Var, Argument] = {}
        self._by_identity: dict[int, Var] = {}
        self._kept_alive: list[object] = []  # so that no other value gets the id of one of these
        self._count = 0
        self._jax_call: Origin | None = None  # set inside one of JAX's own functions

    def block(self, jaxpr: AnyJaxpr, bound: Sequence[Atom]) -> Block:
        """The block of a jaxpr whose first inputs are `bound` to atoms around it."""
        inputs = [self._var(var.aval) for var in open_jaxpr(jaxpr).invars[len(bound) :]]
        equations: list[Equation] = []
        outputs = self._inline(jaxpr, [*bound, *inputs], equations)
        return prune(Block(tuple(inputs), tuple(equations), tuple(outputs)))

    def _var(self, aval: Aval) -> Var:
        self._count += 1
        return Var(self._count, tuple(aval.shape), aval.dtype)

    def _argument(self, value: object, aval: Aval) -> Var:
        if isinstance(aval, AbstractRef):
            raise InputError(
                "A run must be a pure function of its keys, but this one uses a jax.Ref from "
                "outside. Keep what changes in the state, and read constants from arrays."
            )
        var = self._var(aval)
        # A copy: while JAX's own conversion of a NumPy array is alive, it reuses it, even after the
        # array or the precision has changed.
        self.arguments[var] = value if isinstance(value, jax.Array) else np.array(value, aval.dtype)
        return var

    def _closed_over(self, value: object, aval: Aval) -> Var:
        """An array is one argument however often it is closed over. A scalar is new each time."""
        if id(value) not in self._by_identity or aval.shape == ():
            self._by_identity[id(value)] = self._argument(value, aval)
            self._kept_alive.append(value)
        return self._by_identity[id(value)]

    def _literal(self, literal: core.Literal) -> Atom:
        aval: Aval = literal.aval
        value = np.asarray(literal.val, aval.dtype)
        if value.shape or (value.dtype.kind == "f" and value != 0 and np.isfinite(value)):
            return self._argument(value, aval)
        return Constant(value.tobytes(), value.dtype)

    def _inline(self, jaxpr: AnyJaxpr, inputs: Sequence[Atom], into: list[Equation]) -> list[Atom]:
        """Append a jaxpr's equations, and return its outputs."""
        body = open_jaxpr(jaxpr)
        atoms: dict[core.Var, Atom] = dict(zip(body.invars, inputs, strict=True))
        for var, value in zip(body.constvars, getattr(jaxpr, "consts", ()), strict=True):
            atoms[var] = self._closed_over(value, var.aval)

        def read(atom: JaxprAtom) -> Atom:
            return self._literal(atom) if isinstance(atom, core.Literal) else atoms[atom]

        for eqn in body.eqns:
            outputs = self._equation(eqn, [read(atom) for atom in eqn.invars], into)
            atoms.update(zip(eqn.outvars, outputs))
        return [read(atom) for atom in body.outvars]

    def _equation(
        self, eqn: core.JaxprEqn, inputs: list[Atom], into: list[Equation]
    ) -> Sequence[Atom]:
        """Append an equation, or those that it stands for, and return its outputs."""
        outer = self._jax_call
        origin = outer or Origin(eqn.source_info.traceback)
        if eqn.primitive.name == "new_ref":
            raise InputError(
                f"mcjax cannot run jax.new_ref, which is called at {origin.line}. Keep the value "
                "in an array, and change it with array.at[index].set(value)."
            )
        if outer is None and _is_jax_function(eqn):
            self._jax_call = Origin(origin.traceback, eqn.params["name"])
        try:
            return self._translate(eqn, inputs, into, origin)
        finally:
            self._jax_call = outer

    def _translate(
        self, eqn: core.JaxprEqn, inputs: list[Atom], into: list[Equation], origin: Origin
    ) -> Sequence[Atom]:
        name = eqn.primitive.name
        if name in _CALLS or (name in _CUSTOM_DERIVATIVES and not self.differentiable):
            inner = eqn.params.get("jaxpr", eqn.params.get("call_jaxpr"))
            return inputs if inner is None else self._inline(inner, inputs, into)
        if (definition := random.definition(eqn)) is not None:
            return self._inline(definition, inputs, into)
        if name == "call_hi_primitive" and not self.differentiable:
            return self._inline(_expansion(eqn), inputs, into)

        match name:
            case "while":
                operands = self._while(eqn, inputs)
            case "cond":
                operands = self._cond(eqn, inputs)
            case "scan":
                operands = self._scan(eqn, inputs)
            case _:
                operands = _Operands(inputs, eqn.params)
        equation = Equation(
            name=name,
            inputs=tuple(operands.inputs),
            outputs=tuple(self._var(var.aval) for var in eqn.outvars),
            blocks=tuple(operands.blocks),
            has_effects=bool(eqn.effects),
            frozen_params=freeze(operands.params) if operands.params else (),
            params=operands.params,
            primitive=eqn.primitive,
            origin=origin,
        )
        into.append(equation)
        return equation.outputs

    def _while(self, eqn: core.JaxprEqn, inputs: list[Atom]) -> _Operands:
        body_start = eqn.params["cond_nconsts"]
        carry_start = body_start + eqn.params["body_nconsts"]
        condition = self.block(eqn.params["cond_jaxpr"], inputs[:body_start])
        body = self.block(eqn.params["body_jaxpr"], inputs[body_start:carry_start])
        return _Operands(inputs[carry_start:], {}, [condition, body])

    def _cond(self, eqn: core.JaxprEqn, inputs: list[Atom]) -> _Operands:
        chosen, *closed_over = inputs
        branches = eqn.params["branches"]
        platforms = eqn.params.get("branches_platforms")
        if platforms is None:
            return _Operands([chosen], {}, [self.block(branch, closed_over) for branch in branches])
        # A choice by platform: JAX keeps making it, and the block is the CPU's.
        for_cpu = [branch for branch, on in zip(branches, platforms) if on is None or "cpu" in on]
        blocks = [self.block(branch, closed_over) for branch in for_cpu[:1]]
        return _Operands(inputs, eqn.params, blocks)

    def _scan(self, eqn: core.JaxprEqn, inputs: list[Atom]) -> _Operands:
        # JAX's versions spell the counts differently; the stacked values show in their rank.
        jaxpr = eqn.params["jaxpr"]
        carried = _count_unstacked(eqn.outvars, open_jaxpr(jaxpr).outvars)
        closed_over = _count_unstacked(eqn.invars, open_jaxpr(jaxpr).invars) - carried
        params = {
            "carried": carried,
            "length": eqn.params["length"],
            "reverse": eqn.params["reverse"],
        }
        return _Operands(inputs[closed_over:], params, [self.block(jaxpr, inputs[:closed_over])])


def _count_unstacked(outside: Sequence[JaxprAtom], inside: Sequence[JaxprAtom]) -> int:
    """How many values have the same rank outside a scan and in its body."""
    pairs: list[tuple[Aval, Aval]] = [
        (a.aval, b.aval) for a, b in zip(outside, inside, strict=True)
    ]
    return sum(len(outer.shape) == len(inner.shape) for outer, inner in pairs)


def _is_jax_function(eqn: core.JaxprEqn) -> bool:
    if eqn.primitive.name not in ("jit", "pjit"):
        return False
    source_file = open_jaxpr(eqn.params["jaxpr"]).debug_info.func_filename or ""
    return source_file.startswith(JAX_FOLDER)


def _expansion(eqn: core.JaxprEqn) -> AnyJaxpr:
    """The jaxpr of a function, such as searchsorted, that newer JAX keeps whole until it lowers."""
    whole = eqn.params["_prim"]

    def expand(*leaves: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(whole.expand(*whole.in_tree.unflatten(leaves)))

    return jax.make_jaxpr(expand)(*input_shapes(eqn))
