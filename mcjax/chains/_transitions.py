"""The chain of a chain's consecutive pairs, and that of a finite chain's numbered moves."""

import jax
import numpy as np

from mcjax._util.bits import bits64
from mcjax._util.jax_helpers import PyTree, look_up
from mcjax.chains._alias import AliasTable, Distribution
from mcjax.chains._finite import FiniteChain, check_finite
from mcjax.core import Chain, check_chain
from mcjax.theory import MoveAnalysis


class Transitions(Chain):
    """The chain that `transitions` makes."""

    chain: Chain

    @property
    def analysis(self) -> MoveAnalysis:
        """The facts of a finite chain's pairs. Its state i is (`source[i]`, `target[i]`)."""
        return MoveAnalysis.of(check_finite(self.chain).analysis)

    def init(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        first_key, second_key = jax.random.split(key)
        first = self.chain.init(first_key)
        return first, self.chain.step(second_key, first)

    def step(self, key: jax.Array, z: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        _, current = z
        return current, self.chain.step(key, current)

    def index_count(self) -> int | None:
        return self.chain.index_count()


class Moves(FiniteChain):
    """The chain of the moves' numbers. Its first move leaves a state drawn from `first_state`."""

    target: np.ndarray
    choices: AliasTable

    def __init__(self, analysis: MoveAnalysis, first_state: np.ndarray) -> None:
        super().__init__(analysis, Distribution(analysis.leaving(first_state)))
        self.target = analysis.target.astype(np.int32)
        self.choices = AliasTable(analysis.choices)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        return self.choices.draw(look_up(self.target, z), *bits64(key))


def transitions(chain: Chain) -> Transitions:
    """The chain of consecutive pairs, as TD(0) and system identification need.

    Args:
        chain: Any `Chain`.

    Returns:
        A chain whose state is the tuple (Z_k, Z_{k+1}). The pairs of a finite chain have an
        `analysis`. It numbers those that can occur, in lexicographic order: its state i is the pair
        (`analysis.source[i]`, `analysis.target[i]`).

    Examples:
        >>> import jax, mcjax
        >>> pairs = mcjax.chains.transitions(mcjax.chains.finite([[0, 1], [1, 0]], start=0))
        >>> [int(state) for state in pairs.init(jax.random.key(0))]
        [0, 1]
        >>> pairs.analysis.stationary
        array([0.5, 0.5])
    """
    return Transitions(check_chain(chain))
