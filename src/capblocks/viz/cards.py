"""One image's part of the report. Everything that a user wrote goes through ``escape``."""

import base64
import io
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from capblocks.data.readers.photos import Photo
from capblocks.errors import InputError
from capblocks.inference import Explanation
from capblocks.viz.layout import (
    Layout,
    described,
    lay_out,
    percent,
    relative,
    strongest,
    strongest_pairs,
    triplet_names,
)

_JPEG_QUALITY = 80
_TINY = 128  # pixels; the page enlarges such a photo, and would enlarge JPEG's artefacts too


class Card(NamedTuple):
    """An explanation without its large arrays."""

    name: str
    caption: str
    words: list[str]  # HTML; empty if the model gave no weights
    triplets: list[str]
    references: Sequence[str]
    photo: Image.Image | Photo | str | None
    boxes: np.ndarray | None


def card_of(explanation: Explanation, name: str) -> Card:
    drawn = [_drawn(explanation, t) for t in range(len(explanation.words))]
    words, rest = [], explanation.caption
    for word, weights in zip(explanation.words, drawn, strict=True):
        space, _, rest = rest.partition(word) if word else ("", "", rest)
        if weights:
            words.append(
                f'{escape(space)}<button data-drawn="{_json(weights)}">{escape(word)}</button>'
            )
    return Card(
        name,
        explanation.caption,
        words,
        triplet_names(explanation),
        explanation.references,
        explanation.photo,
        explanation.boxes,
    )


def _drawn(explanation: Explanation, t: int) -> dict[str, Any]:
    """What the page's script draws for a word. Strengths are percentages."""
    weights = {name: array[t] for name, array in explanation.attention.items()}
    drawn: dict[str, Any] = {}
    notes = []
    if (regions := weights.get("regions")) is not None:
        marked = strongest(regions)
        drawn |= {"regions": _hundredths(relative(regions)), "marked": marked}
        names = (described(explanation, regions[i], i) for i in marked[:2])
        notes.append(", ".join(names) or "no region stands out")
    if (pairs := weights.get("pairs")) is not None:
        links = strongest_pairs(pairs)
        drawn["links"] = [[i, j, round(100 * weight / links[0][2])] for i, j, weight in links]
        notes += [described(explanation, weight, i, j) for i, j, weight in links[:1]]
    if (balance := weights.get("balance")) is not None:
        drawn["balance"] = _hundredths(balance)[0]
        notes.append(f"balance: region {percent(balance[0])}, relation {percent(balance[1])}")
    if (triplets := weights.get("triplets")) is not None:
        drawn["triplets"] = _hundredths(triplets)
    return drawn | {"note": " · ".join(notes)} if drawn else {}


def card_html(card: Card, scores: Mapping[str, float], side: int) -> str:
    try:
        layout = lay_out(card.photo, card.boxes, side)
    except InputError as error:
        # The captions are already made, and one bad photo shouldn't cost them all.
        warnings.warn(f"{error}; the report goes without it", stacklevel=3)
        card, layout = card._replace(photo=None), lay_out(None, card.boxes, side)
    rank = f' data-score="{scores["CIDEr-D"]:.4f}"' if "CIDEr-D" in scores else ""
    alt = escape(card.caption) if card.photo is not None else "No photo"
    name = escape(card.name)
    shown = {m: scores[m] for m in ("BLEU-4", "ROUGE-L", "CIDEr-D") if m in scores}
    return (
        f'<article data-layout="{_json(_places(layout))}"{rank}>'
        f'<figure><img alt="{alt}" loading="lazy" src="{_data_url(layout.photo)}"></figure>'
        f'<p class="caption" dir="auto">{"".join(card.words) or escape(card.caption)}</p>'
        + ('<p class="note" aria-live="polite"></p>' if card.words else "")
        + _listed("Triplets", card.triplets)
        + _listed("References", card.references)
        + scores_html(shown)
        + f"<h2>{name}</h2></article>\n"
    )


def scores_html(scores: Mapping[str, float]) -> str:
    cells = (f"<div><dt>{escape(m)}</dt><dd>{value:.3f}</dd></div>" for m, value in scores.items())
    return f"<dl>{''.join(cells)}</dl>" if scores else ""


def _places(layout: Layout) -> dict[str, Any]:
    if layout.grid:
        return {"grid": layout.grid}
    return {} if layout.boxes is None else {"boxes": layout.boxes.astype(float).round(3).tolist()}


def _listed(heading: str, items: Iterable[str]) -> str:
    rows = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f'<h3>{heading}</h3><ul class="{heading.lower()}">{rows}</ul>' if rows else ""


def _data_url(photo: Image.Image) -> str:
    photo.info.clear()  # a shared page shouldn't carry a photo's comments
    kind = "png" if max(photo.size) <= _TINY else "jpeg"
    photo.save(content := io.BytesIO(), kind, quality=_JPEG_QUALITY, optimize=True)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _hundredths(shares: np.ndarray) -> list[int]:
    return np.rint(100 * shares).astype(int).tolist()


def _json(value: Any) -> str:
    return escape(json.dumps(value, separators=(",", ":")))
