"""Reference captions, split lists and generated captions."""

import re
from pathlib import Path

from capblocks.data.readers.captions import coco
from capblocks.data.readers.captions.coco import read_results
from capblocks.data.readers.captions.records import CaptionedImage
from capblocks.data.readers.captions.rows import group_rows, json_rows
from capblocks.data.readers.captions.splits import read_split
from capblocks.data.readers.captions.tables import table_rows
from capblocks.data.readers.files import read_text
from capblocks.data.readers.json_files import numbered, parse_documents
from capblocks.errors import InputError

__all__ = ["CaptionedImage", "read_captions", "read_results", "read_split"]

_JSON_OPENING = re.compile(r"\s*(?:\{|\[\s*[{\]])")


def read_captions(path: Path | str) -> list[CaptionedImage]:
    """Read COCO, Karpathy, Flickr or Hugging Face captions, recognising the format by content."""
    path = Path(path)
    text = read_text(path)
    if _JSON_OPENING.match(text):
        images = _json_images(text, path)
    else:
        images = group_rows(table_rows(text, path))
    if not images:
        raise InputError(f"{path}: the file lists no images")
    return images


def _json_images(text: str, path: Path) -> list[CaptionedImage]:
    documents = list(parse_documents(text, path, coco.without_tokens))
    match documents:
        case [(_, dict(document))] if coco.is_karpathy(document):
            return coco.karpathy_images(document, path)
        case [(_, {"images": _} | {"annotations": _} as document)]:
            return coco.coco_images(document, path)
        case [(_, list(records))]:
            return group_rows(json_rows(numbered(records, f"{path}, record")))
    return group_rows(json_rows(documents))
