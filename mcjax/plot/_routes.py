"""The way that a deep tail's rarest runs took."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mcjax._util.errors import InputError
from mcjax.engine import DeepTail, Routes
from mcjax.plot import _style

_MOST_COORDINATES = 3
_MOST_NAMED_STATES = 10
_DECADES = 5  # of the gap, below its highest


def routes(tail: DeepTail, figure: Figure | None = None) -> Figure:
    """How a few of the rarest runs came to cross: their gap, state and chain over time.

    Each run is drawn from those that crossed in proportion to its probability, so that they show
    the likeliest routes. The points are the ends of its last stretches; the very crossing may lie
    between two. Of the first 12 numbers of the state, the three that moved most are shown.

    Args:
        tail: What `deep_tail` returned, or a tail among a report's `results`.
        figure: An empty figure to draw in; by default a new one.

    Returns:
        The figure, with one panel above another.

    Examples:
        >>> import jax, mcjax
        >>> from matplotlib.figure import Figure
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
        >>> method = mcjax.sgd(lambda k: 1 / (k + 1))
        >>> options = dict(steps=10, after=9, envelope=lambda k: 0.5, down_to=0.01)
        >>> tail = mcjax.deep_tail(problem, method, key=jax.random.key(0), **options)
        >>> [ax.get_ylabel() for ax in routes(tail, Figure()).axes[:3]]
        ['gap', 'x', 'run']
    """
    if not isinstance(tail, DeepTail):
        raise InputError(f"tail must be what deep_tail returned; got a {type(tail).__name__}.")
    if (found := tail.routes) is None:
        raise InputError(
            "This tail has no routes: no run reached its rarest level, or an older mcjax made it. "
            "Compute it again, with a larger down_to if need be."
        )
    if figure is None:
        from matplotlib import pyplot  # only here, since it picks a window system

        figure = pyplot.figure(figsize=(6.4, 6), layout="constrained")
    names = _moving_most(found)
    has_chain = len(np.unique(found.chain[~np.isnan(found.chain)])) > 1
    heights = [2, *[1.2] * len(names), *[0.8] * has_chain]
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]

    _draw_gaps(found, panels[0])
    for name, ax in zip(names, panels[1:]):
        _draw_lines(found, found.coordinates[name], ax)
        _style.set_labels(ax, "", name)
    if has_chain:
        _draw_chain(found, panels[-1])
    probability = tail.survival(found.c).value
    rarity = "" if np.isnan(probability) else f", which has probability {probability:.1g}"
    _style.set_labels(panels[0], "", "gap", f"Runs that cross {found.c:.3g} × envelope{rarity}")
    _style.set_labels(panels[-1], "step", panels[-1].get_ylabel())
    return figure


def _moving_most(found: Routes) -> list[str]:
    """The names of the numbers whose whole range most exceeds their usual one, in their order."""

    def movement(name: str) -> float:
        values = found.coordinates[name]
        values = values[np.isfinite(values)]
        if not values.size or not np.ptp(values):
            return 0
        usual = np.ptp(np.quantile(values, [0.25, 0.75]))
        return np.ptp(values) / max(usual, 1e-3 * np.ptp(values))

    most = sorted(filter(movement, found.coordinates), key=movement)[-_MOST_COORDINATES:]
    return [name for name in found.coordinates if name in most]


def _draw_lines(found: Routes, values: np.ndarray, ax: Axes, *, is_named: bool = False) -> None:
    _style.styled(ax)
    for number, (steps, own) in enumerate(zip(found.steps, _style.drawable(values))):
        last = int(np.nanargmax(steps))
        name = {"label": f"run {number + 1}"} if is_named else {}
        ends = {"marker": _style.MARKERS[number], "markevery": [last], "markersize": 4}
        ax.plot(steps, own, color=_style.COLOURS[number], linewidth=1, **ends, **name)  # pyright: ignore[reportArgumentType]


def _draw_gaps(found: Routes, ax: Axes) -> None:
    _draw_lines(found, found.gap, ax, is_named=True)
    is_claimed = np.isfinite(found.bound)
    steps, places = np.unique(found.steps[is_claimed], return_index=True)
    bound = _style.drawable(found.bound[is_claimed][places])
    marker = "_" if len(steps) == 1 else ""
    ax.plot(steps, bound, color="black", linewidth=1, linestyle="--", marker=marker, label="bound")
    gaps = _style.drawable(found.gap)
    if not (gaps < 0).any() and (gaps > 0).any():
        ax.set_yscale("log", nonpositive="mask")
        highest = np.nanmax(np.r_[gaps.ravel(), bound])
        ax.set_ylim(max(np.nanmin(gaps[gaps > 0]), highest / 10**_DECADES) / 2, 3 * highest)
    _style.add_legend(ax, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_chain(found: Routes, ax: Axes) -> None:
    """A strip for each run. A state colours the steps up to the next point."""
    _style.styled(ax).grid(False)
    lowest, highest = np.nanmin(found.chain), np.nanmax(found.chain)
    count = int(highest - lowest) + 1
    colours, norm = colormaps["viridis"], Normalize(lowest, highest)
    if count <= _MOST_NAMED_STATES:
        norm = BoundaryNorm(np.arange(lowest - 0.5, highest + 1), colours.N)
    strip = None
    for number, (steps, states) in enumerate(zip(found.steps, found.chain), start=1):
        edges = np.r_[steps[~np.isnan(steps)], np.nanmax(steps) + 1]
        row = states[None, : len(edges) - 1]
        strip = ax.pcolormesh(edges, [number - 0.4, number + 0.4], row, cmap=colours, norm=norm)
    assert strip is not None
    ax.set_yticks(range(1, len(found.steps) + 1))
    ax.invert_yaxis()
    _style.set_labels(ax, "", "run")
    scale = ax.inset_axes((1.02, 0, 0.025, 1))
    ax.figure.colorbar(strip, cax=scale, ticks=MaxNLocator(4, integer=True))
    scale.tick_params(labelsize=7, which="both")
    scale.minorticks_off()
    _style.set_labels(scale, "", "chain's state")
