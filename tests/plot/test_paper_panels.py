from itertools import combinations

import numpy as np
import pytest
from paper.panel import Panel, known
from paper.picture import picture

from mcjax.studies import Curve

K = np.geomspace(1, 1e4, 9)


def crowded_panel(title="logistic loss on breast cancer, sticky chain"):
    panel = Panel(title, "optimization error")
    for colour, sampler in enumerate(
        ["iid", "sticky, t = 64", "a lazy walk on a cycle of 442 nodes, from one end"]
    ):
        value = (colour + 1) / K
        value[-1] = np.nan
        panel.add(
            sampler, Curve("step", K, value, 0.7 * value, 2 * (colour + 1) / K, "measured"), colour
        )
        panel.add(f"bound {sampler}", known("step", K, 30 * value, "bound"), colour, key="bound")
        panel.add(f"sharp {sampler}", known("step", K, 8 * value, "bound"), colour, key="Theorem 1")
    panel.add("exact mean", known("step", K, 0.3 / K))
    panel.add("limit", known("step", K, 0.1 / K))
    panel.add("trivial bound", known("step", K, np.full(len(K), 20), "bound"), trivial=True)
    return panel


def test_every_line_is_explained_once_in_a_style_of_its_own():
    plot, below = picture([crowded_panel()]).axes
    texts = [text.get_text() for text in below.get_legend().get_texts()]
    assert texts[3:] == ["exact mean", "limit", "trivial bound", "unresolved", "bound", "Theorem 1"]
    patterns = {line.get_label(): line._unscaled_dash_pattern for line in plot.lines}
    assert patterns["bound iid"] == patterns["bound sticky, t = 64"] != patterns["sharp iid"]
    assert patterns["exact mean"] != patterns["limit"]


@pytest.mark.parametrize("count", [2, 5])
def test_panels_are_lettered_and_nothing_overlaps_or_is_cut_off(count):
    panels = [crowded_panel() for _ in range(count)]
    for place, panel in enumerate(panels):
        panel.add(f"only in {place}", known("step", K, 0.2 / K))
    figure = picture(panels)
    figure.draw_without_rendering()
    plots = figure.axes[::2]
    assert [ax.get_title("left")[:3] for ax in plots] == ["(a)", "(b)", "(c)", "(d)", "(e)"][:count]
    boxes = [ax.get_tightbbox() for ax in plots]
    boxes += [ax.get_legend().get_window_extent() for ax in figure.axes[1::2]]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_row_shares_one_legend_only_if_its_lines_look_alike():
    one, other = crowded_panel(), crowded_panel()
    del other.curves["trivial bound"]
    assert [ax.get_legend() is None for ax in picture([one, other]).axes[1::2]] == [False, True]
    other.colours["iid"] = 4
    assert all(ax.get_legend() for ax in picture([one, other]).axes[1::2])


def test_a_panel_needs_a_title():
    with pytest.raises(ValueError, match="needs a title"):
        picture([crowded_panel(title="")])
