"""The fan chart."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.typing import ColorType

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.engine import Result
from mcjax.plot import _style

_MEDIAN = "fan-median"  # the id by which a fan finds the earlier ones on its axes


def fan(
    result: Result,
    name: str = "gap",
    *,
    coverages: Sequence[float] = (0.5, 0.9, 0.98),
    ax: Axes | None = None,
    label: str | None = None,
    colour: ColorType | None = None,
) -> Axes:
    """The median over runs against the step, in bands that hold the central shares of the runs.

    A band runs off the top where diverged runs reach into it.

    Args:
        result: What `simulate` returned.
        name: A recorded quantity with one number for each run and step.
        coverages: The share of the runs in each band: 0.9 reaches from 5% to 95%.
        ax: Where to draw; by default in a new figure. Several fans can share one.
        label: The fan's name. It then has one line in the legend, and the title names the bands.
        colour: Any of matplotlib's; by default each fan on the axes has its own.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> import jax, mcjax
        >>> from matplotlib.figure import Figure
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
        >>> key = jax.random.key(0)
        >>> result = mcjax.simulate(problem, mcjax.sgd(0.1), key=key, runs=8, steps=20)
        >>> fan(result, ax=Figure().add_subplot()).get_title("left")
        '8 runs'
    """
    if colour is not None and not is_color_like(colour):
        raise InputError(f"colour must be one of matplotlib's, such as 'black'; got {colour!r}.")
    if result[name].ndim != 2:
        raise InputError(
            f"A fan needs one number a run and step; {name!r} is {result[name].shape}."
        )
    shares = sorted((checks.share("A coverage", share) for share in coverages), reverse=True)
    is_shown = result.steps > 0  # the axis is logarithmic
    steps = result.steps[is_shown]

    def quantiles(*levels: float) -> np.ndarray:
        return np.asarray(result.quantiles(levels, name))[:, is_shown]

    median = _style.drawable(quantiles(0.5)[0])
    bands = [quantiles((1 - share) / 2, (1 + share) / 2) for share in shares]

    ax = _style.styled(ax)
    fans = sum(str(line.get_gid()).startswith(_MEDIAN) for line in ax.lines)
    if colour is None:
        colour = _style.COLOURS[fans % len(_style.COLOURS)]
    ax.set_xscale("log")
    ax.set_yscale("log" if (median > 0).any() else "linear")
    legend = "median" if label is None else f"{label} ({_count_of_runs(result)})"
    ax.plot(steps, median, color=colour, linewidth=1.5, label=legend, gid=f"{_MEDIAN}-{fans}")
    if bands:
        for edge in bands[0]:  # as lines, the widest band's edges set the axes' limits
            ax.plot(steps, _style.drawable(edge), color=colour, linewidth=0.3, alpha=0.5)
    opacities = np.linspace(0.13, 0.3, len(bands))
    spans = [f"{50 - 50 * share:.4g}% to {50 + 50 * share:.4g}%" for share in shares]
    for span, (low, high), opacity in zip(spans, bands, opacities):
        band_label = span if label is None else None
        _style.add_band(ax, steps, low, high, color=colour, alpha=opacity, label=band_label)
    title = _count_of_runs(result) if label is None else ", ".join(["median", *spans])
    _style.set_labels(ax, "step k", name, title)
    _style.add_legend(ax)
    return ax


def _count_of_runs(result: Result) -> str:
    runs = f"{len(result.runs):,} runs"
    diverged = int(result.diverged.sum())
    return f"{runs}, {diverged:,} diverged" if diverged else runs
