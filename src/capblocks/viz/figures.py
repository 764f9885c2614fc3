"""What the figures have in common."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from capblocks.errors import InputError, import_extra
from capblocks.inference import Explanation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, YELLOW, INK = "#0072b2", "#e69f00", "#ffd23f", "#1b1f27"
PHOTO_SIDE = 512


def new_figure(width: float, height: float) -> Figure:
    # Unlike pyplot, a bare Figure needs no display and leaves the caller's own plots alone.
    figures = import_extra("matplotlib.figure", extra="plots")
    return figures.Figure(figsize=(width, height), layout="constrained")


def finished(figure: Figure) -> Figure:
    """Keep every text as it is written: to matplotlib, "$5 or $6" is a formula."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)
        if not text.get_text().isascii():
            fallbacks = dict.fromkeys(filter(None, map(_font_with, text.get_text())))
            text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
    return figure


@cache
def _font_with(character: str) -> str | None:
    """An installed font that has it, since matplotlib's own lacks most scripts."""
    from matplotlib.font_manager import fontManager, get_font

    for font in () if character.isascii() else fontManager.ttflist:
        with suppress(OSError, RuntimeError):
            if "Last Resort" not in font.name and get_font(font.fname).get_char_index(
                ord(character)
            ):
                return font.name
    return None


def open_frame(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)


def weights_of(explanation: Explanation, name: str) -> np.ndarray:
    if name not in explanation.attention:
        has = ", ".join(explanation.attention) or "none"
        raise InputError(f"this figure needs {name!r} weights; the model gave {has}")
    if not explanation.words:
        raise InputError("the caption has no words to draw")
    return explanation.attention[name]
