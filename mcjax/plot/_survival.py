"""The survival function of a deep tail."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from mcjax._util.errors import InputError
from mcjax.engine import DeepTail
from mcjax.plot import _style
from mcjax.stats import CONFIDENCE

_POINTS = 512
_NEARLY_SURE = 0.99
_HEAVY_GROWTH = (
    5  # of c as the probability is squared: it is 2 for exp(-c), and 4 for exp(-sqrt(c))
)
_BEYOND_LIGHT = 1.3  # how far to go on past the last resolved c, as a factor
_BEYOND_HEAVY = 10


class _Span(NamedTuple):
    """The values of c that are worth drawing, and whether they need a logarithmic axis."""

    first: float
    last: float
    is_heavy: bool


def survival(
    tail: DeepTail,
    ax: Axes | None = None,
    *,
    label: str = "estimate",
    colour: ColorType | None = None,
    confidence: float = CONFIDENCE,
) -> Axes:
    """P(S > c) against c, with its interval as a band, down to the tail's `down_to`.

    S is a run's largest gap / envelope, so this is the probability of ever crossing c * envelope.
    Where the tail is unresolved there is no estimate, only its upper limit: dashed, with marks that
    point down. Splitting may miss a route, so a dotted line shows the upper limit that the plain
    runs alone guarantee. A heavy tail makes the axis of c logarithmic, so that a power law is a
    line.

    Args:
        tail: What `deep_tail` returned.
        ax: Where to draw; by default in a new figure. Several tails can share one.
        label: The tail's name in the legend.
        colour: Any of matplotlib's; by default each band on the axes has its own.
        confidence: That of the interval at each c.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> import jax, mcjax
        >>> from matplotlib.figure import Figure
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
        >>> method = mcjax.sgd(lambda k: 1 / (k + 1))
        >>> options = dict(steps=10, after=9, envelope=lambda k: 0.5, down_to=0.01)
        >>> tail = mcjax.deep_tail(problem, method, key=jax.random.key(0), **options)
        >>> survival(tail, Figure().add_subplot()).get_yscale()
        'log'
    """
    if not isinstance(tail, DeepTail):
        raise InputError(f"tail must be what deep_tail returned; got a {type(tail).__name__}.")
    span = _span(tail)
    c = np.geomspace(span.first, span.last, _POINTS)
    value, low, high = tail.survival(c, confidence=confidence)
    is_resolved = ~np.isnan(value)

    ax = _style.styled(ax)
    if colour is None:
        colour = _style.COLOURS[len(ax.collections) % len(_style.COLOURS)]
    ax.set_yscale("log")
    if span.is_heavy:
        ax.set_xscale("log")
    if is_resolved.any():
        ax.plot(c[is_resolved], value[is_resolved], color=colour, linewidth=1.2, label=label)
    if not is_resolved.all():
        ax.plot(
            c[~is_resolved],
            high[~is_resolved],
            color=colour,
            linewidth=1,
            linestyle="--",
            marker="v",
            markersize=4,
            markerfacecolor="white",
            markevery=0.05,
            label=f"{label}: unresolved, upper limit",
        )
    plain_high = tail.survival(c, confidence=confidence, splitting=False).high
    if np.any(high < plain_high):
        guarantee = f"{label}: upper limit of plain runs"
        ax.plot(c, plain_high, color=colour, linewidth=1, linestyle=":", label=guarantee)
    ax.update_datalim(np.c_[c, low][is_resolved & (low > 0)])
    band = (c[is_resolved], low[is_resolved], high[is_resolved])
    _style.add_band(ax, *band, color=colour, alpha=0.25)
    _style.set_labels(ax, "c", "P(largest gap / envelope > c)")
    _style.add_legend(ax)
    return ax


def _span(tail: DeepTail) -> _Span:
    """From where the probability starts to fall to `down_to`, or some way past what is resolved."""
    levels = tail.levels[tail.levels > 0]
    probabilities = np.nan_to_num(tail.survival(levels).value)
    falling = probabilities - probabilities[-1]  # diverged runs pass every level

    def first_level_within(probability: float) -> float:
        return float(levels[np.argmax(falling <= probability)])

    if falling[0] <= 0:  # no finite S above 0 was resolved
        return _Span(first=0.1, last=1, is_heavy=False)
    deepest = max(tail.down_to, falling[falling > 0].min())
    last = first_level_within(tail.down_to)
    first = min(first_level_within(_NEARLY_SURE * falling[0]), last / 2)
    halfway = first_level_within(np.sqrt(deepest * falling[0]))
    is_heavy = last > _HEAVY_GROWTH * halfway
    if tail.reach > tail.down_to:
        last *= _BEYOND_HEAVY if is_heavy else _BEYOND_LIGHT
    return _Span(first, last, is_heavy)
