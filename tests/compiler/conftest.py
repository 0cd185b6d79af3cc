import dataclasses
import functools

import jax
import numpy as np
import pytest
import stand_in

from mcjax.backends import on_cuda
from mcjax.backends.fused.cpu import Kernel
from mcjax.compiler import CpuTarget, Program, flatten, host


def program_of(step, carry, data=()):
    """The program of `step(k, *data, *carry) -> carry`, and the values of its shared arrays.

    `carry` and `data` give the shapes and types of one run's arrays.
    """
    jaxpr = jax.make_jaxpr(step)(np.int32(0), *data, *carry)
    block, arguments = flatten(jaxpr, differentiable=False)
    shared = tuple(sorted(block.free, key=lambda var: var.number))
    k, *per_run = block.inputs
    data_vars = tuple(per_run[: len(data)])
    carry_vars = tuple(per_run[len(data) :])
    block = dataclasses.replace(block, inputs=(*shared, *data_vars, k, *carry_vars))
    unread = dict.fromkeys(field.name for field in dataclasses.fields(Program))
    read = {"step": block, "shared": shared, "data": data_vars, "carry": carry_vars}
    return Program(**unread | read), [np.asarray(arguments[var]) for var in shared]


@pytest.fixture(name="program_of", scope="session")
def _program_of():
    return program_of


@pytest.fixture
def kernels(request):
    """A program's kernels: for this processor, for AVX2 if its vectors are wider, and for CUDA."""
    native = host()
    targets = [native]
    if native.registers.width > 32:
        targets.append(CpuTarget(native.triple, "haswell", "+avx2,+fma"))
    makers = [functools.partial(Kernel, target=target) for target in targets]
    if stand_in.IS_AVAILABLE:
        request.getfixturevalue("driver")
    if stand_in.IS_AVAILABLE or on_cuda():
        makers.append(stand_in.KernelOnNumPy)
    return lambda program: [make(program) for make in makers]


@pytest.fixture
def fused(kernels):
    """`jax.vmap(function)(*inputs)` through a kernel: a list with the result of each target."""

    def run(function, *inputs):
        runs = len(inputs[0])
        one_run = [jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in inputs]
        traced_once = jax.jit(function)
        outputs, structure = jax.tree.flatten(traced_once.eval_shape(*one_run))

        def step(k, *carry):
            given = carry[: len(inputs)]
            return *given, *jax.tree.leaves(traced_once(*given))

        blanks = [np.zeros((runs, *output.shape), output.dtype) for output in outputs]
        program, shared = program_of(step, [*one_run, *(blank[0] for blank in blanks)])
        carries = [each.advance(shared, [], [*inputs, *blanks], 0, 1) for each in kernels(program)]
        return [structure.unflatten(carry[len(inputs) :]) for carry in carries]

    return run
