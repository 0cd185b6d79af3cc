"""The entry point for deep tails."""

import math

import jax
import numpy as np

from mcjax._util import checks
from mcjax._util.errors import InputError, warn
from mcjax.backends import BackendName
from mcjax.core import Method, Problem, Process
from mcjax.engine._recorders import Envelope
from mcjax.engine.splitting._scores import Score
from mcjax.engine.splitting._splitter import ENSEMBLES, MOST_ENSEMBLES, Splitter
from mcjax.engine.splitting._tail import DeepTail

_MOST_ENSEMBLES_FOR_A_WIDTH = 4096
_MARGIN = 2  # on the number of ensembles, since the first ones' variance is itself uncertain


def deep_tail(
    problem: Problem | Process,
    method: Method | None = None,
    *,
    key: jax.Array,
    steps: int,
    envelope: Envelope,
    after: int = 0,
    down_to: float = 1e-12,
    score: Score | None = None,
    ensembles: int | range | None = None,
    width: float | None = None,
    backend: BackendName = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> DeepTail:
    r"""Estimate how likely the gap is to ever cross an envelope, where plain runs see no crossing.

    For every factor c at once, it estimates

    $$P(S > c), \qquad S = \max_{\mathrm{after} < k \le \mathrm{steps}}
    \frac{\mathrm{gap}_k}{\mathrm{envelope}(k)}.$$

    Runs whose gap, iterate, memory or chain goes far are copied and the others merged, and rare
    draws are made more often, with weights that keep the estimate unbiased. It may still miss a
    route to a large gap, so it can refute a bound but never prove it. It computes in float64,
    whatever JAX's switch says, unless on a TPU.

    Args:
        problem: A `Problem`, or a `Process` that observes a "gap".
        method: The method, as for `simulate`.
        key: A key from `jax.random.key`.
        steps: The horizon.
        envelope: A positive function of k, which arrives as a float.
        after: The steps up to this one do not count. `steps - 1` leaves only the last.
        down_to: The least probability that you will ask about.
        score: `score(k, state)` says how near a run is to a large gap. It is followed beside the
            usual scores. The state is one run's, as in `Result.final`. Its scale does not matter.
        ensembles: How many independent ensembles, by default 64; under 16 resolve little. Each
            has 1,024 runs, or up to 16,384 if the problem needs them. A range says which, and
            `join` puts the tails of adjacent ranges together.
        width: In place of `ensembles`, the half-width to aim at for the probability `down_to`, as a
            share of it. 64 ensembles are spent on finding how many that takes, up to 4,096.
        backend, threads, progress: As for `simulate`.

    Returns:
        The tail of S. `survival(c)` is the probability for a factor, and `constant(delta)` the
        factor for a probability, each with an interval. With `splitting=False`, both give what the
        plain runs beside the ensembles guarantee.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
        >>> method = mcjax.sgd(lambda k: 1 / (k + 1))  # x is the mean of k random signs
        >>> options = dict(steps=30, after=29, envelope=lambda k: 0.5, down_to=2e-9)
        >>> tail = mcjax.deep_tail(problem, method, key=jax.random.key(0), **options)
        >>> _, low, high = tail.survival(0.95)  # all 30 agree
        >>> bool(low < 2.0**-29 < high < 2 * low)
        True
    """
    if width is not None and ensembles is not None:
        raise InputError("Give either ensembles or width, not both.")
    numbers = _check_ensembles(ENSEMBLES if ensembles is None else ensembles)
    width = None if width is None else checks.share("width", width)
    splitter = Splitter(
        problem,
        method,
        key=key,
        steps=steps,
        envelope=envelope,
        after=after,
        down_to=down_to,
        score=score,
        backend=backend,
        threads=threads,
        progress=progress,
    )
    for caution in splitter.cautions():
        warn(caution)
    tail = splitter.run(numbers)
    if width is not None:
        # Fresh ones: to stop as soon as the interval looks narrow would favour low estimates.
        tail = splitter.run(range(ENSEMBLES, ENSEMBLES + _enough(tail, width)))
        if _half_width(tail) > width and not tail.doubts:
            warn(f"The half-width is {_half_width(tail):.2g}, not {width:g}. Take more ensembles.")
    for note in tail.doubts:
        warn(note)
    return tail


def _check_ensembles(ensembles: int | range) -> range:
    if not isinstance(ensembles, range):
        return range(checks.count("ensembles", ensembles, most=MOST_ENSEMBLES))
    if ensembles.step != 1 or not 0 <= ensembles.start < ensembles.stop <= MOST_ENSEMBLES:
        raise InputError(
            f"ensembles must be a non-empty range of step 1 within 0..{MOST_ENSEMBLES:,}; "
            f"got {ensembles}."
        )
    return ensembles


def _enough(first: DeepTail, width: float) -> int:
    wanted = _MARGIN * len(first.ensembles) * (_half_width(first) / width) ** 2
    return math.ceil(min(max(wanted, ENSEMBLES), _MOST_ENSEMBLES_FOR_A_WIDTH))


def _half_width(tail: DeepTail) -> float:
    """At the depth that was asked for or, failing that, at the deepest that is resolved."""
    resolved = tail.survival(tail.levels)
    places = np.flatnonzero(resolved.value >= tail.down_to)
    if not places.size:
        return 0.0
    value, low, high = (float(part[places[-1]]) for part in resolved)
    return max(high / value - 1, 1 - low / value)
