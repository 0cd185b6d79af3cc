"""Every figure, by its file's name, with the function that lays out its panels."""

from paper import mixing_figures, pl_figures, stability_figures, tail_figures

_UNSORTED = (
    pl_figures.LAYOUTS | tail_figures.LAYOUTS | mixing_figures.LAYOUTS | stability_figures.LAYOUTS
)
LAYOUTS = dict(sorted(_UNSORTED.items()))
