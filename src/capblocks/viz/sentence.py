"""Figures that run along the sentence: the adapter's balance, and the triplets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from capblocks.errors import InputError
from capblocks.inference import Explanation
from capblocks.viz.figures import (
    BLUE,
    ORANGE,
    PHOTO_SIDE,
    finished,
    new_figure,
    open_frame,
    weights_of,
)
from capblocks.viz.layout import lay_out, triplet_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WORD, _TRIPLET, _LETTER, _PHOTO = 0.45, 0.26, 0.08, 2.6  # inches


def plot_balance(explanation: Explanation) -> Figure:
    """For each word, the adapter's weight on the region feature against that on the relations.

    Example:
        >>> weights = {"balance": [[0.9, 0.1], [0.2, 0.8]]}
        >>> figure = plot_balance(Explanation(words=["man", "riding"], attention=weights))
        >>> [label.get_text() for label in figure.axes[0].get_xticklabels()]
        ['man', 'riding']
    """
    region, relation = weights_of(explanation, "balance").T
    figure = new_figure(2.2 + _WORD * len(region), 2.8)
    axes, places = figure.subplots(), range(len(region))
    axes.bar(places, region, color=BLUE, label="region")
    axes.bar(places, relation, bottom=region, color=ORANGE, label="relation")
    axes.set(ylim=(0, 1), ylabel="adapter's weight")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, reverse=True)
    open_frame(axes)
    _words_along(axes, explanation.words)
    return finished(figure)


def plot_triplets(explanation: Explanation) -> Figure:
    """The photo beside its triplets, best first, and each word's weights on them if it has any."""
    if not (names := triplet_names(explanation)):
        raise InputError("this image has no triplets to draw")
    weights = explanation.attention.get("triplets") if explanation.words else None
    table = 0.1 if weights is None else 0.9 + _WORD * len(weights)
    width = _PHOTO + 0.4 + _LETTER * max(map(len, names)) + table
    figure = new_figure(width, max(_PHOTO, 0.9 + _TRIPLET * len(names)))
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[_PHOTO, width - _PHOTO])[0]
    photo, axes = left.subplots(), right.subplots()
    photo.imshow(lay_out(explanation.photo, None, PHOTO_SIDE).photo)
    photo.set_axis_off()
    axes.set_yticks(range(len(names)), names, fontsize=10)
    spare = max(0, _PHOTO / _TRIPLET - len(names)) / 2 if weights is None else 0
    axes.set(xticks=[], ylim=(len(names) - 0.5 + spare, -0.5 - spare), frame_on=False)
    axes.tick_params(length=0)
    if weights is not None:
        image = axes.imshow(weights.T, cmap="Blues", vmin=0, aspect="auto")
        right.colorbar(image, label="weight", pad=0.02).outline.set_visible(False)
        _words_along(axes, explanation.words)
    return finished(figure)


def _words_along(axes: Any, words: Sequence[str]) -> None:
    style = {"fontsize": 11, "rotation": 40, "rotation_mode": "anchor", "ha": "right"}
    axes.set_xticks(range(len(words)), words, **style)
    axes.set_xlim(-0.5, len(words) - 0.5)
