"""A clear error in place of JAX's, which cannot differentiate a `while_loop` in reverse mode."""

from typing import NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree


@jax.custom_jvp
def forward_mode_only(batch_sum: PyTree) -> PyTree:
    """The identity, whose tangent raises `InputError` when reverse mode transposes it."""
    return batch_sum


@forward_mode_only.defjvp
def _derivative(primals: tuple[PyTree], tangents: tuple[PyTree]) -> tuple[PyTree, PyTree]:
    return primals[0], jax.tree.map(_tangent.bind, tangents[0])


def _refuse(*_: object) -> NoReturn:
    raise InputError(
        "jax.grad cannot differentiate the sum over a subsampler's batch, whose size is random. "
        "Use jax.jacfwd or jax.jvp, which can."
    )


_tangent = Primitive("forward_mode_only")
_tangent.def_impl(lambda x: x)
_tangent.def_abstract_eval(lambda x: x)
ad.deflinear2(_tangent, _refuse)
batching.defvectorized(_tangent)
mlir.register_lowering(_tangent, lambda context, x: [x])
