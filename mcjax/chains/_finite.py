"""Chains on the states 0..n-1."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks, cuts, labelled_arrays
from mcjax._util.bits import bits64, is_below, scale_bits, threshold
from mcjax._util.errors import InputError
from mcjax.chains._alias import AliasTable, Distribution, DistributionOfAnySize
from mcjax.core import Chain, ControlledChain, OnHost
from mcjax.theory import CycleAnalysis, Matrix, StickyAnalysis
from mcjax.theory.markov import DENSE_STATES, Analysis, analyze

Start = int | ArrayLike | str  # a state, a distribution, or "stationary"

_MOST_STATES = 10**8
_FEW_STATES = 256  # whose stationary distribution takes milliseconds


class FiniteChain(Chain):
    """A chain on the int32 states 0..n-1, as `finite`, `iid`, `sticky` and the walks return.

    Its sampler is a pytree of arrays, so chains of one shape stack leaf by leaf for `jax.vmap`.

    Examples:
        >>> import jax, mcjax
        >>> chain = mcjax.chains.finite([[0, 1], [1, 0]], start=0)
        >>> chain.n, chain.analysis.period, int(chain.step(jax.random.key(0), 0))
        (2, 2, 1)
    """

    _analysis: OnHost[Analysis]
    _start: Distribution
    _stationary: np.ndarray | None  # None unless it is unique and was cheap to find

    def __init__(self, analysis: Analysis, start: Start | Distribution) -> None:
        self._analysis = OnHost(analysis)
        is_ready = isinstance(start, Distribution)
        self._start = start if is_ready else _start_distribution(start, analysis)
        is_known = isinstance(start, str) or (
            analysis.n <= _FEW_STATES and len(analysis.closed_classes) == 1
        )
        self._stationary = analysis.stationary if is_known else None

    @property
    def analysis(self) -> Analysis:
        """The transition matrix, the stationary distribution, the mixing time and more.

        Each is computed on the host when first asked for. A chain that is stacked, or that is an
        argument of `jax.jit` or `jax.vmap`, has only its arrays and raises `InputError`.
        """
        return self._analysis.get("A chain's analysis")

    @property
    def n(self) -> int:
        """The number of states."""
        return self._start.probabilities.shape[-1]

    @property
    def start(self) -> np.ndarray:
        """The distribution of Z_0."""
        return self._start.probabilities

    def init(self, key: jax.Array) -> jax.Array:
        """Draw the first state from the distribution `start`.

        Args:
            key: The source of its randomness.

        Returns:
            Z_0, as an int32.
        """
        return self._start.draw(*bits64(key))

    def index_count(self) -> int:
        return self.n

    def stationary_probabilities(self) -> np.ndarray:
        return self.analysis.stationary if self._stationary is None else self._stationary


class MatrixChain(FiniteChain):
    """The chain that `finite` and the walks make."""

    table: AliasTable

    def __init__(self, analysis: Analysis, start: Start) -> None:
        super().__init__(analysis, start)
        self.table = AliasTable(analysis.matrix)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        return self.table.draw(z, *bits64(key))


class Independent(FiniteChain):
    """The chain that `iid` makes."""

    distribution: Distribution

    def __init__(self, analysis: StickyAnalysis, start: Start) -> None:
        super().__init__(analysis, start)
        self.distribution = Distribution(analysis.stationary)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        return self.distribution.draw(*bits64(key))


class Sticky(FiniteChain):
    """The chain that `sticky` makes."""

    distribution: Distribution
    redraw_below: np.ndarray  # the cut that 64 random bits are below with probability 1 - stay

    def __init__(self, analysis: StickyAnalysis, start: Start) -> None:
        super().__init__(analysis, start)
        self.distribution = Distribution(analysis.stationary)
        self.redraw_below = threshold(1 - analysis.stay)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        high, low = bits64(key)
        cut = jnp.asarray(self.redraw_below)  # NumPy's scalars would be written into the program
        high = cuts.marked(high, lambda: cuts.depths_of_cuts(*cut, slot_bits=0))
        redraws = is_below(high, low, *cut)
        fresh = self.distribution.draw(*bits64(key, 1))
        return jnp.where(redraws, fresh, z)


class LazyCycle(FiniteChain):
    """The chain that `lazy_cycle` makes."""

    def __init__(self, n: int, start: Start) -> None:
        super().__init__(CycleAnalysis(n), start)

    def step(self, key: jax.Array, z: jax.Array) -> jax.Array:
        high, low = bits64(key)
        move = scale_bits(cuts.marked(high), low, 3) - 1
        moved = z + move
        n = self._start.size
        return jnp.where(moved < 0, n - 1, jnp.where(moved == n, 0, moved))


def finite(matrix: Matrix, *, start: Start = "stationary") -> FiniteChain:
    r"""The chain with a given transition matrix.

    $$P(Z_{k+1} = j \mid Z_k = i) = \mathrm{matrix}_{ij}$$

    Args:
        matrix: Square, with rows that sum to 1. Dense or SciPy sparse; sparse stays sparse. Rows
            that are off by rounding (2% at most) are rescaled, with a warning. A DataFrame's
            columns are matched to its rows by label, and so is a Series given as `start`.
        start: Z_0: a state, a probability vector, or "stationary" for the stationary distribution.

    Returns:
        A chain whose states are the numbers of the rows.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.finite([[0.9, 0.1], [0.3, 0.7]]).analysis.stationary
        array([0.75, 0.25])
    """
    if any(map(checks.is_traced, jax.tree.leaves(matrix))):
        raise InputError(
            "The transition matrix is traced, but a chain's tables are built on the host. Make "
            "each chain outside jit, vmap and grad. To run several under vmap, stack them first: "
            "mcjax.stack(chains)."
        )
    return from_analysis(analyze(matrix), start)


def iid(law: int | ArrayLike, *, start: Start = "stationary") -> FiniteChain:
    """Independent samples: the baseline against which to measure what a chain's memory costs.

    Args:
        law: The distribution of Z_1, Z_2, ...: a probability vector, or n for the uniform
            distribution on n states.
        start: Z_0: a state, a probability vector, or "stationary" for `law` itself.

    Returns:
        A chain on the states 0..n-1.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.iid(4).start
        array([0.25, 0.25, 0.25, 0.25])
    """
    return Independent(_sticky_analysis(law, stay=0.0), start)


def sticky(law: int | ArrayLike, stay: float, *, start: Start = "stationary") -> FiniteChain:
    r"""A chain with any distribution and any mixing time: it keeps its state, or else draws afresh.

    $$P(Z_{k+1} = j \mid Z_k = i) =
    \mathrm{stay} \cdot [i = j] + (1 - \mathrm{stay}) \cdot \mathrm{law}_j$$

    Args:
        law: The stationary distribution: a probability vector, or n for the uniform distribution on
            n states.
        stay: The probability of no fresh draw, at least 0 and below 1. The mixing time grows like
            1 / (1 - stay), and the stationary distribution does not change.
        start: Z_0: a state, a probability vector, or "stationary".

    Returns:
        A chain on the states 0..n-1.

    Examples:
        >>> import mcjax
        >>> mcjax.chains.sticky(2, stay=0.75).analysis.spectral_gap
        0.25
    """
    checks.finite_array("stay", stay)  # refuses a traced value, which `real` lets pass
    return Sticky(_sticky_analysis(law, checks.real("stay", stay, least=0, below=1)), start)


def lazy_cycle(n: int, *, start: Start = "stationary") -> FiniteChain:
    """A slow walk round a cycle: it moves by -1, 0 or +1, each with probability 1/3.

    Args:
        n: The number of states, at least 3. The mixing time grows like n^2.
        start: Z_0: a state, a probability vector, or "stationary".

    Returns:
        A chain on the states 0..n-1, whose stationary distribution is uniform.

    Examples:
        >>> import mcjax
        >>> [mcjax.chains.lazy_cycle(n).analysis.mixing_time for n in (3, 10, 100)]
        [1, 7, 712]
    """
    return LazyCycle(checks.count("n", n, least=3, most=_MOST_STATES), start)


def from_analysis(analysis: Analysis, start: Start) -> FiniteChain:
    """The chain that follows an analysis's matrix."""
    return MatrixChain(analysis, start)


def check_finite(chain: object) -> FiniteChain:
    """The chain, if it is a finite one."""
    if not isinstance(chain, FiniteChain):
        raise InputError(
            f"chain must be a finite chain of mcjax.chains; got {type(chain).__name__}. "
            "For a transition matrix P, pass mcjax.chains.finite(P)."
        )
    return chain


def of_any_size(chain: FiniteChain) -> FiniteChain:
    """The same draws, a little slower, from a program that all sizes of a uniform chain share."""

    def is_distribution(part: object) -> bool:
        return isinstance(part, Distribution)

    def resizable(part: object) -> object:
        if isinstance(part, Distribution) and part.table is None:
            return DistributionOfAnySize(part)
        return part

    return jax.tree.map(resizable, chain, is_leaf=is_distribution)


def is_independent(chain: Chain | ControlledChain) -> bool:
    """Whether Z_0, Z_1, ... are known to be independent with one distribution."""
    if not isinstance(chain, FiniteChain):
        return False

    def equals_start(rows: np.ndarray) -> bool:
        return np.allclose(rows, chain.start, rtol=0, atol=1e-14)

    analysis = chain.analysis
    if isinstance(analysis, StickyAnalysis):
        return analysis.stay == 0 and equals_start(analysis.stationary)
    return chain.n <= DENSE_STATES and equals_start(analysis.matrix.toarray())


def _sticky_analysis(law: int | ArrayLike, stay: float) -> StickyAnalysis:
    law = labelled_arrays.numbered(labelled_arrays.dense("law", law))
    if np.ndim(law) == 0:
        n = checks.count("The number of states", law, most=_MOST_STATES)
        probabilities = np.full(n, 1 / n)
    else:
        probabilities = checks.law("law", law, np.shape(law)[0])
    return StickyAnalysis(probabilities, stay, labelled_arrays.row_labels(law))


def _start_distribution(start: Start, analysis: Analysis) -> Distribution:
    if isinstance(start, str):
        checks.one_of("start", start, ["stationary"])
        return Distribution(_stationary_start(analysis))
    start = labelled_arrays.by_state("start", start, analysis.labels)
    if np.ndim(start) == 0:
        point_mass = np.zeros(analysis.n)
        point_mass[checks.count("start", start, least=0, most=analysis.n - 1)] = 1
        return Distribution(point_mass)
    return Distribution(checks.law("start", start, analysis.n))


def _stationary_start(analysis: Analysis) -> np.ndarray:
    try:
        return analysis.stationary
    except InputError as error:
        hint = "" if analysis.labels is None else " `--start` takes a label, `start=` a position."
        raise type(error)(
            f"{error} Give `start` a state or a probability vector to run the chain as it is.{hint}"
        ) from None
