"""Reading JAX's own jaxprs, and comparing the parameters of their equations."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend import core

from mcjax._util.checks import is_traced
from mcjax._util.host_arrays import to_host

AnyJaxpr: TypeAlias = core.Jaxpr | core.ClosedJaxpr
JaxprAtom: TypeAlias = core.Var | core.Literal
Aval: TypeAlias = Any  # has a shape and a dtype, which JAX's declared type for it does not say


def open_jaxpr(jaxpr: AnyJaxpr) -> core.Jaxpr:
    """The jaxpr without the values of its constants."""
    return jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr


def input_shapes(eqn: core.JaxprEqn) -> tuple[jax.ShapeDtypeStruct, ...]:
    avals: list[Aval] = [atom.aval for atom in eqn.invars]
    return tuple(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals)


def freeze(value: object) -> Hashable:
    """A key that is equal for two parameters only if they compute the same."""
    if value is None or type(value) in (bool, int, str):  # as most are
        return value
    if isinstance(value, AnyJaxpr):
        return _freeze_jaxpr(value)
    if isinstance(value, dict):
        return tuple((name, freeze(item)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(freeze, value))
    if is_traced(value):
        return object()  # equal to nothing else
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = to_host(value)
        return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
    try:
        hash(value)
    except TypeError:
        return object()
    return value


def _freeze_jaxpr(jaxpr: AnyJaxpr) -> Hashable:
    body = open_jaxpr(jaxpr)
    numbers: dict[core.Var, int] = {}

    def name(atom: JaxprAtom) -> Hashable:
        if isinstance(atom, core.Literal):
            return freeze(np.asarray(atom.val))
        return numbers.setdefault(atom, len(numbers)), atom.aval

    def names(atoms: Sequence[JaxprAtom]) -> Hashable:
        return tuple(map(name, atoms))

    inputs = names([*body.constvars, *body.invars])
    constants = freeze(getattr(jaxpr, "consts", ()))
    equations = tuple(
        (eqn.primitive, names(eqn.invars), names(eqn.outvars), freeze(eqn.params))
        for eqn in body.eqns
    )
    return (inputs, constants), equations, names(body.outvars)
