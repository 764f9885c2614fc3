"""The photo once for each word, with that word's regions or pairs drawn on it."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from capblocks.errors import InputError
from capblocks.inference import Explanation
from capblocks.viz.figures import (
    BLUE,
    INK,
    PHOTO_SIDE,
    YELLOW,
    finished,
    new_figure,
    open_frame,
    weights_of,
)
from capblocks.viz.layout import (
    Layout,
    described,
    lay_out,
    relative,
    strongest,
    strongest_pairs,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL, _TEXTS = 1.9, 0.55  # inches
_VEIL, _LIGHT_VEIL, _VEIL_PIXELS = 0.72, 0.45, 256
_HOT = 3  # the hottest colour takes this many times an even share, so that a flat map looks cool
_NOTE_LETTERS, _NONE = 28, "none stands out"


def plot_attention(explanation: Explanation, *, columns: int = 6) -> Figure:
    """Each word's regions: a heat map over a grid, lit boxes, or bars if there are no boxes.

    Each panel is scaled to its word's strongest region.

    Example:
        >>> from capblocks.viz import grid_boxes
        >>> weights = {"regions": np.full((2, 49), 1 / 49)}
        >>> shown = Explanation(words=["a", "dog"], attention=weights, boxes=grid_boxes(7, 7))
        >>> [axes.get_title() for axes in plot_attention(shown).axes]
        ['', 'a', 'dog']
    """
    weights = weights_of(explanation, "regions")
    layout = lay_out(explanation.photo, explanation.boxes, PHOTO_SIDE)
    figure, panels = _panels(layout, explanation.words, columns)
    for axes, row in zip(panels, weights, strict=True):
        if layout.boxes is None:
            axes.bar(range(len(row)), row, color=BLUE)
            axes.set_ylim(0, weights.max(initial=0) or 1)
            _number_regions(axes, "region")
            continue
        marked = strongest(row)
        if layout.grid:
            hottest = max(row.max(), _HOT * row.mean()) or 1
            heat = row.reshape(layout.grid) / hottest
            _overlay(axes, heat, cmap="inferno", vmin=0, vmax=1, alpha=0.55, interpolation="catrom")
        else:
            _veil(axes, layout.boxes, relative(row), _VEIL)
            for index in marked:
                _outline(axes, layout.boxes[index], 0.5 + 1.5 * relative(row)[index])
        _note(axes, described(explanation, row[marked[0]], marked[0]) if marked else _NONE)
    return finished(figure)


def plot_pairs(explanation: Explanation, *, top: int = 3, columns: int = 6) -> Figure:
    """Each word's ``top`` region pairs as arrows, or the whole matrix if there are no boxes.

    An arrow points from a region to the one that it attends to.
    """
    weights = weights_of(explanation, "pairs")
    if top < 1:
        raise InputError(f"top must be at least 1, got {top}")
    layout = lay_out(explanation.photo, explanation.boxes, PHOTO_SIDE)
    figure, panels = _panels(layout, explanation.words, columns)
    for axes, matrix in zip(panels, weights, strict=True):
        if layout.boxes is None:
            edge = max(1, len(matrix)) - 0.5
            axes.imshow(
                matrix, cmap="Blues", vmin=0, aspect="auto", extent=(-0.5, edge, edge, -0.5)
            )
            _number_regions(axes, "attended region")
            continue
        pairs = strongest_pairs(matrix, top)
        ends = sorted({end for i, j, _ in pairs for end in (i, j)})
        _veil(axes, layout.boxes[ends], np.ones(len(ends)), _LIGHT_VEIL)
        for end in ends:
            _outline(axes, layout.boxes[end], 0.8)
        for i, j, weight in reversed(pairs):
            _link(axes, layout.boxes[i], layout.boxes[j], 0.6 + 1.8 * weight / pairs[0][2])
        _note(axes, described(explanation, pairs[0][2], *pairs[0][:2]) if pairs else _NONE)
    return finished(figure)


def _panels(layout: Layout, words: Sequence[str], columns: int) -> tuple[Figure, list[Any]]:
    """The plain photo, then a panel for each word, which shows the photo if it has boxes."""
    if columns < 1:
        raise InputError(f"columns must be at least 1, got {columns}")
    count = len(words) + 1
    rows = -(-count // columns)
    columns = -(-count // rows)  # rows of even length
    aspect = layout.photo.height / layout.photo.width
    height = _PANEL * float(np.clip(aspect, 0.5, 1.5)) + _TEXTS
    figure = new_figure(_PANEL * columns, height * rows)
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for axes in panels[:1] if layout.boxes is None else panels:
        axes.imshow(layout.photo, extent=(0, 1, 1, 0), aspect=aspect)
        axes.set(xticks=[], yticks=[], autoscale_on=False)
        axes.spines[:].set_color("0.8")
    for axes, word in zip(panels[1:], words, strict=True):
        axes.set_title(word, fontsize=13)
    return figure, panels[1:]


def _number_regions(axes: Any, label: str) -> None:
    open_frame(axes)
    axes.locator_params(nbins=4, integer=True)
    axes.set_xlabel(label, fontsize=8)


def _overlay(axes: Any, image: np.ndarray, **style: Any) -> None:
    axes.imshow(image, extent=(0, 1, 1, 0), aspect=axes.get_aspect(), **style)


def _veil(axes: Any, boxes: np.ndarray, shares: np.ndarray, darkest: float) -> None:
    """Darken the photo, leaving each point as light as the strongest box that covers it."""
    veil = np.zeros((_VEIL_PIXELS, _VEIL_PIXELS, 4))
    veil[..., 3] = darkest
    for index in shares.argsort():
        left, top, right, bottom = np.rint(boxes[index] * _VEIL_PIXELS).astype(int)
        veil[top:bottom, left:right, 3] = darkest * (1 - shares[index])
    _overlay(axes, veil)


def _outline(axes: Any, box: np.ndarray, width: float) -> None:
    left, top, right, bottom = box
    xs, ys = [left, right, right, left], [top, top, bottom, bottom]
    axes.fill(xs, ys, fill=False, edgecolor=YELLOW, linewidth=width, clip_on=False, zorder=3)


def _link(axes: Any, source: np.ndarray, target: np.ndarray, width: float) -> None:
    from matplotlib.patheffects import withStroke

    start, end = ((box[:2] + box[2:]) / 2 for box in (source, target))
    arrow = {
        "arrowstyle": "-|>",
        "connectionstyle": "arc3,rad=0.25",  # so that a pair and its reverse don't overlap
        "color": "white",
        "linewidth": width,
        "shrinkA": 0,
        "shrinkB": 0,
        "path_effects": [withStroke(linewidth=width + 1.8, foreground=INK)],
    }
    axes.annotate("", end, start, arrowprops=arrow, zorder=4)


def _note(axes: Any, text: str) -> None:
    axes.set_xlabel(fill(text, _NOTE_LETTERS), fontsize=8, color="0.3", labelpad=3)
