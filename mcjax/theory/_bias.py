"""Where the mean of a linear recursion settles under a constant step size."""

import numpy as np

from mcjax._util.errors import InputError, TooLargeError
from mcjax.theory._linear import LinearRecursion
from mcjax.theory._move_chain import MoveAnalysis

_MOST_UNKNOWNS = 3000  # of a dense eigenvalue problem


def stationary_bias(recursion: LinearRecursion, size: float) -> np.ndarray:
    """The limit of E[y_k].

    With m_s = E[y 1{state = s}], a move from s to s' of probability p and field H y + r adds
    p ((I - size H) m_s - size pi_s r) to the next m_s'. The bias is the fixed point's sum.
    """
    chain = recursion.chain
    states = chain.states if isinstance(chain, MoveAnalysis) else chain
    d = len(recursion.y0)
    unknowns = states.n * d
    if unknowns > _MOST_UNKNOWNS:
        raise TooLargeError(
            f"The bias is computed for at most {_MOST_UNKNOWNS:,} states times dimensions, and "
            f"this problem has {states.n:,} times {d:,}. Measure it with studies.bias."
        )
    if not states.mixes:
        raise InputError(
            f"The chain has period {states.period}, so the mean iterate need not settle. "
            "Let the chain stay put sometimes, as chains.finite((P + I) / 2) does."
        )
    if isinstance(chain, MoveAnalysis):
        moves = chain
        sample = np.arange(moves.n)
    else:
        moves = MoveAnalysis.of(chain)
        sample = moves.source

    blocks = np.zeros((states.n, states.n, d, d))
    contractions = np.eye(d) - size * recursion.hessians[sample]
    np.add.at(blocks, (moves.target, moves.source), moves.probability[:, None, None] * contractions)
    step = blocks.transpose(0, 2, 1, 3).reshape(unknowns, unknowns)
    _check_contraction(step, size)

    push = np.zeros((states.n, d))
    np.add.at(push, moves.target, -size * moves.stationary[:, None] * recursion.residuals[sample])
    masses = np.linalg.solve(np.eye(unknowns) - step, push.ravel())
    return masses.reshape(states.n, d).sum(axis=0)


def _check_contraction(step: np.ndarray, size: float) -> None:
    radius = np.abs(np.linalg.eigvals(step)).max()
    if abs(radius - 1) < 1e-11:
        raise InputError(
            f"At the step size {size:g} the mean iterate contracts too little for float64 to "
            "resolve, if at all. The step is tiny, or the mean matrix is singular."
        )
    if radius > 1:
        raise InputError(
            f"At the step size {size:g} the mean iterate diverges, by a factor of {radius:.6g} "
            "in each step, so there is no bias. Take a smaller step."
        )
