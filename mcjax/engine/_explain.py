"""Asking the compiler about a step, without running it."""

from typing import Literal

from mcjax._util import checks, prng
from mcjax._util.jax_helpers import own_settings
from mcjax.backends import Explanation, explain_program
from mcjax.core import Method, Problem, Process
from mcjax.engine._recorders import Envelopes
from mcjax.engine._simulation import Simulation


def explain(
    problem: Problem | Process,
    method: Method | None = None,
    envelopes: Envelopes | None = None,
    target: Literal["cpu", "cuda"] = "cpu",
) -> Explanation:
    """Say whether a step compiles to one fused kernel and, if not, which line prevents it.

    A step that does not fuse still runs, on the scan back end, which is usually slower.

    Args:
        problem: A `Problem`, or a `Process`, as for `simulate`.
        method: The method, as for `simulate`.
        envelopes: With envelopes the gap is part of every step, and must fuse too.
        target: The processor to compile for: "cpu", or "cuda", which needs no GPU.

    Returns:
        An object with three attributes. `fuses` says whether `backend="fused"` can run the step.
        `reason` names the operation that prevents it, with its file and line. `assembly` is the
        kernel as PTX or as the host's assembly, or None.

    Examples:
        >>> import jax.numpy as jnp, mcjax
        >>> loss = lambda x, z: jnp.sort(x)[0]
        >>> problem = mcjax.Problem(mcjax.chains.iid(2), x0=[1, 2], loss=loss, gap=jnp.sum)
        >>> plan = mcjax.explain(problem, mcjax.sgd(0.1))
        >>> plan.fuses, "sort" in plan.reason
        (False, True)
    """
    checks.one_of("target", target, ["cpu", "cuda"])
    with own_settings():
        simulation = Simulation(problem, method, prng.from_seed(0), envelopes)
        return explain_program(simulation.program, target)
