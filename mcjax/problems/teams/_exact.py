"""Exact answers for affine agents who share one iterate."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mcjax._util.errors import TooLargeError
from mcjax.problems._facts import Facts, Linearization
from mcjax.theory import LinearRecursion, tabulated_noise
from mcjax.theory.markov import MatrixAnalysis

_MOST_ENTRIES = 2**22  # of the joint chain's matrix, or of an array with a row for each state


def linearization(
    agents: Sequence[Facts], x_star: np.ndarray, hessian: np.ndarray, jacobian: np.ndarray | None
) -> Linearization:
    """The agents are independent, so the covariances of their fields at x* add up."""
    covariance = 0
    for facts, copies in Counter(agents).items():
        own = _about(facts, x_star)
        mean_field = np.tensordot(own.chain.stationary, own.hessians, 1) @ (x_star - facts.x_star)
        centred = dataclasses.replace(own, residuals=own.residuals - mean_field)
        covariance += copies * centred.long_run_covariance()
    return Linearization(hessian, np.asarray(covariance) / len(agents) ** 2, jacobian)


def recursion(
    agents: Sequence[Facts], x_star: np.ndarray, hessian: np.ndarray, x0: np.ndarray
) -> LinearRecursion:
    """The recursion on the product of the agents' chains."""
    parts: list[LinearRecursion] = []
    for facts in agents:
        parts.append(_about(facts, x_star))
        _check_size(parts)
    counts = [part.chain.n for part in parts]
    strides = [math.prod(counts[place + 1 :]) for place in range(len(parts))]
    states = [np.arange(math.prod(counts)) // stride % n for stride, n in zip(strides, counts)]

    def mean(tables: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(sum(table[own] for table, own in zip(tables, states))) / len(parts)

    matrix = functools.reduce(sparse.kron, (part.chain.matrix for part in parts))
    return LinearRecursion(
        chain=MatrixAnalysis(sparse.csr_array(matrix)),
        start=functools.reduce(np.kron, (part.start for part in parts)),
        hessians=mean([part.hessians for part in parts]),
        residuals=mean([part.residuals for part in parts]),
        hessian=hessian,
        y0=x0 - x_star,
        noise=_joint_noise(parts, mean),
        x_size=max(part.x_size for part in parts),
    )


def _about(facts: Facts, x_star: np.ndarray) -> LinearRecursion:
    """An agent's field and noise as functions of x less the joint optimum, and not its own."""
    own = facts.recursion
    shift = x_star - facts.x_star
    to_own = np.eye(len(shift) + 1)
    to_own[:-1, -1] = shift
    noise = own.noise
    return dataclasses.replace(
        own,
        residuals=own.residuals + own.hessians @ shift,
        noise=None if noise is None else lambda moments: noise(to_own @ moments @ to_own.T),
        x_size=max(own.x_size, np.abs(x_star).max()),
    )


def _joint_noise(
    parts: Sequence[LinearRecursion], mean: Callable[[Sequence[np.ndarray]], np.ndarray]
) -> Callable[[np.ndarray], np.ndarray] | None:
    if all(part.noise is None for part in parts):
        return None
    d = len(parts[0].y0)
    tables = [
        np.zeros((part.chain.n, d, d, (d + 1) ** 2))
        if part.noise is None
        else tabulated_noise(part.noise, part.chain.n, d + 1)
        for part in parts
    ]
    table = mean(tables) / len(parts)
    return lambda moments: np.einsum("zijk,zk->zij", table, moments.reshape(len(table), -1))


def _check_size(parts: Sequence[LinearRecursion]) -> None:
    states = math.prod(part.chain.n for part in parts)
    power = 2 if all(part.noise is None for part in parts) else 4
    is_small = states * (len(parts[0].y0) + 1) ** power <= _MOST_ENTRIES and states <= 2**14
    if not is_small or math.prod(part.chain.matrix.nnz for part in parts) > _MOST_ENTRIES:
        raise TooLargeError(
            "The exact mean and the bias of agents follow all their chains at once, and those of "
            f"the first {len(parts)} have {states:,} joint states already. Simulate them. The "
            "limit law has no such limit."
        )
