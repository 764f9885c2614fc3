"""One HTML page of photos and captions, where each word lights up its regions."""

import base64
import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from capblocks.errors import InputError
from capblocks.files import replacing
from capblocks.inference import Explanation
from capblocks.metrics import Scores, score
from capblocks.outputs import Kind, check_output, starts_with
from capblocks.viz.cards import Card, card_html, card_of, scores_html

# The longest side of a photo, by the most photos that a page may have at that size.
_SIDES, _SMALLEST_SIDE = {200: 512, 1000: 320}, 224
# Behind the escaping, the browser itself refuses any other script and any request.
_OPENING = (
    '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src "
)


class Report(NamedTuple):
    """What a page shows."""

    captions: dict[Any, str]
    """By id, or by position for an image that has none."""
    scores: Scores | None
    """Over the images that have references, if there are at least two."""


def write_report(
    explanations: Iterable[Explanation],
    path: str | Path,
    *,
    title: str = "Captions",
    tokenizer: Any = "auto",
    progress: bool = True,
) -> Report:
    """Write a page that needs no other file and no network, and score what has references.

    Args:
        explanations: As from :func:`~capblocks.inference.explain`. They are read once, and only
            what the page shows of each is kept.
        path: Ends in ``.html``. Only an earlier report is replaced, once the new one is whole.
        tokenizer: That of :func:`~capblocks.metrics.score`.

    Example:
        >>> import tempfile
        >>> shown = Explanation(words=["a", "dog"], attention={"regions": [[1, 0], [0, 1]]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_report([shown], f"{folder}/report.html", progress=False)
        Report(captions={0: 'a dog'}, scores=None)
    """
    path = Path(path)
    check_report_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    cards: dict[Any, Card] = {}
    for position, explanation in enumerate(explanations):
        image: Hashable = position if explanation.id is None else explanation.id
        if image in cards:
            raise InputError(f"two images have the id {image!r}")
        cards[image] = card_of(explanation, str(image))
    scores, per_image = _scored(cards, tokenizer)
    side = next((side for most, side in _SIDES.items() if len(cards) <= most), _SMALLEST_SIDE)
    style, script = (_asset(name) for name in ("report.css", "report.js"))
    # File names needn't be valid Unicode.
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as page:
        page.write(_head(title, style, script) + _header(title, list(cards.values()), scores))
        page.write("<main>\n")
        for image, card in tqdm(cards.items(), "report", leave=False, disable=not progress):
            page.write(card_html(card, per_image.get(image, {}), side))
        page.write(f"</main>\n<script>{script}</script>\n</html>\n")
    return Report({image: card.caption for image, card in cards.items()}, scores)


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report must be a file whose name ends in .html, got {path}")
    check_output(path, Kind("a report", lambda page: starts_with(page, _OPENING.encode())))


def _scored(
    cards: Mapping[Hashable, Card], tokenizer: Any
) -> tuple[Scores | None, dict[Hashable, dict[str, float]]]:
    references = {image: card.references for image, card in cards.items() if card.references}
    captions = {image: cards[image].caption for image in references}
    if len(references) > 1:
        scores = score(references, captions, tokenizer=tokenizer)
        return scores, scores.per_image
    if not references:
        return None, {}
    # One image gives CIDEr-D no frequencies, but the other metrics still hold.
    ((image, texts),) = references.items()
    alone = dict(score(references, captions, tokenizer=tokenizer, corpus={0: texts, 1: texts}))
    del alone["CIDEr-D"]
    return None, {image: alone}


def _asset(name: str) -> str:
    return files("capblocks.viz").joinpath(name).read_text("utf-8")


def _head(title: str, style: str, script: str) -> str:
    return (
        f'{_OPENING}{_hash(style)}; script-src {_hash(script)}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,">\n<title>{escape(title)}</title>\n<style>{style}</style>\n'
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _header(title: str, cards: Sequence[Card], scores: Scores | None) -> str:
    about = f"{len(cards):,} image{'' if len(cards) == 1 else 's'}"
    about += "." if scores is None else f", {len(scores.images):,} of them scored."
    if any(card.words for card in cards):
        about += " Point at a word, or tab to it, to see where the model looked."
    summary = order = ""
    if scores is not None:
        summary = f'{scores_html(scores)}<p class="signature">{escape(scores.signature)}</p>'
        order = (
            '<select aria-label="Order"><option value="0">As given</option>'
            '<option value="1">Lowest CIDEr-D first</option>'
            '<option value="-1">Highest CIDEr-D first</option></select>'
        )
    search = '<input type="search" aria-label="Filter" placeholder="Filter by caption or name">'
    return (
        f"<header><h1>{escape(title)}</h1><p>{about}</p>{summary}"
        f'<div class="controls">{search}{order}<output></output></div></header>\n'
    )
