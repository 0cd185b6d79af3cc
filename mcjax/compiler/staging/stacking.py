"""One program for the runs of several instances, which differ in some of their shared values."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jax import lax
from jax.extend import core

from mcjax.compiler.staging.graph import Atom, Block, Constant, Equation, Var, prune
from mcjax.compiler.staging.origin import Origin
from mcjax.compiler.staging.program import Program

_NUMBER = np.dtype(np.uint32)


def stacked(program: Program, varies: Sequence[bool], instances: int) -> Program:
    """The program whose run n is the run n // instances of the instance n % instances.

    Its arguments are its shared values. A run's data has its instance, just before its stream.

    Args:
        varies: For each shared value, whether it gains a first axis with a row for each instance.
    """
    *shared, run = program.begin.inputs
    least = min(0, *(var.number for var in (run, *shared, *program.data)))
    unused = itertools.count(least - 1, -1)
    number = Var(next(unused), (), _NUMBER)
    instance = Var(next(unused), (), _NUMBER)
    tables = {
        var: Var(next(unused), (instances, *var.shape), var.dtype)
        for var in itertools.compress(shared, varies)
    }
    inputs = tuple(tables.get(var, var) for var in shared)
    rows = [_equation("row", lax.gather_p, (table, instance), var) for var, table in tables.items()]
    count = Constant(_NUMBER.type(instances).tobytes(), _NUMBER)
    numbering = [
        _equation("rem", lax.rem_p, (number, count), instance),
        _equation("div", lax.div_p, (number, count), run),
    ]
    drawn = len(program.data) - 1

    def with_instance(atoms: Sequence[Atom]) -> tuple:
        return *atoms[:drawn], instance, *atoms[drawn:]

    def of_an_instance(block: Block) -> Block:
        own = with_instance(block.inputs[len(shared) :])
        return prune(replace(block, inputs=(*inputs, *own), equations=(*rows, *block.equations)))

    begin = Block(
        inputs=(*inputs, number),
        equations=(*numbering, *rows, *program.begin.equations),
        outputs=with_instance(program.begin.outputs),
    )
    return Program(
        prepare=Block(inputs, (), inputs),
        begin=prune(begin),
        step=of_an_instance(program.step),
        observe=of_an_instance(program.observe),
        shared=inputs,
        data=with_instance(program.data),
        carry=program.carry,
    )


def _equation(
    name: str, primitive: core.Primitive, inputs: tuple[Atom, ...], output: Var
) -> Equation:
    return Equation(
        name=name,
        inputs=inputs,
        outputs=(output,),
        blocks=(),
        has_effects=False,
        frozen_params=(),
        params={},
        primitive=primitive,
        origin=Origin(),
    )
