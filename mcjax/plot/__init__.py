"""Plots. Each function draws on the Axes or figure that it is given, or on a new one."""

from mcjax.plot._curves import curves
from mcjax.plot._curves import draw_curves as draw_curves
from mcjax.plot._fan import fan
from mcjax.plot._findings import draw_findings as draw_findings
from mcjax.plot._routes import routes
from mcjax.plot._saving import encode_figure as encode_figure
from mcjax.plot._saving import save_figure as save_figure
from mcjax.plot._style import COLOURS as COLOURS
from mcjax.plot._style import Colour as Colour
from mcjax.plot._style import Scale as Scale
from mcjax.plot._style import add_legend as add_legend
from mcjax.plot._style import drawable as drawable
from mcjax.plot._style import place_ticks as place_ticks
from mcjax.plot._style import sample_of as sample_of
from mcjax.plot._style import set_labels as set_labels
from mcjax.plot._style import shades as shades
from mcjax.plot._survival import survival

__all__ = ["curves", "fan", "routes", "survival"]
