"""One plot of a figure, and the curves that can be put on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mcjax.plot import Colour, Scale
from mcjax.stats import Estimate, Finding
from mcjax.studies import Curve


@dataclass
class Panel:
    """Labelled curves of one quantity. `picture` gives it its letter, and a legend below it.

    Every line is in the legend: by its own label, or by a key that it shares with others.

        panel = Panel("logistic loss, sticky chain", "stability")
        for colour, size in enumerate(sizes):
            panel.add(f"n = {size}", measurements[size], colour)
            panel.add(f"Theorem 1, n = {size}", bounds[size], colour, key="Theorem 1")
        panel.add("diameter of the domain", diameter, trivial=True)

    Attributes:
        title: It may not be empty. A long one is wrapped.
        xscale: By default it follows from the values, and so does `yscale`.
        colours: Some labels' colours. Curves of one colour belong together.
        keys: For some labels, the legend's entry that stands for them.
        trivial: The labels of the bounds that need no theorem.
        ylim: The range of the quantity to show; by default all of every curve and band.
        marks_open_bands: Whether a point without an upper limit gets a mark on the frame, in
            place of a band that runs off the plot.
    """

    title: str
    quantity: str
    xscale: Scale | None = None
    yscale: Scale | None = None
    curves: dict[str, Curve] = field(default_factory=dict)
    colours: dict[str, Colour] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    trivial: set[str] = field(default_factory=set)
    ylim: tuple[float | None, float | None] = (None, None)
    marks_open_bands: bool = False

    def add(
        self,
        label: str,
        curve: Curve,
        colour: Colour | None = None,
        *,
        key: str | None = None,
        trivial: bool = False,
    ) -> None:
        """Add a curve. An exact one without a colour is black.

        Args:
            label: The curve's name in the figure's numbers, and in the legend if it has no key.
            colour: Its place in the palette, or a colour such as one of `plot.shades`.
            key: One legend entry for the curves of any colour that have this key. They share a
                line style, which another key of their kind does not have.
            trivial: Whether it is a bound that needs no theorem. That is a broad pale line, grey
                unless it has a colour.
        """
        self.curves[label] = curve
        if colour is not None:
            self.colours[label] = colour
        if key:
            self.keys[label] = key
        if trivial:
            self.trivial.add(label)


def known(
    axis: str, x: ArrayLike, y: ArrayLike, kind: Literal["exact", "bound"] = "exact"
) -> Curve:
    """A curve that has no interval."""
    y = np.asarray(y, float)
    return Curve(axis, np.asarray(x), y, y, y, kind)


def measured(axis: str, points: Mapping[float, Finding | Estimate]) -> Curve:
    """A curve through single measurements, by their places on the axis."""
    value, low, high = np.array([(p.value, p.low, p.high) for p in points.values()]).T
    return Curve(axis, np.array(list(points)), value, low, high, "measured")
