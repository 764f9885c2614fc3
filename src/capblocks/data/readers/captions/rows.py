"""Formats with a row per caption or per photo: naming their columns and grouping their rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from capblocks.data.readers.captions.records import (
    CaptionedImage,
    checked_caption,
    checked_split,
    relative_path,
)
from capblocks.data.readers.json_files import field
from capblocks.data.readers.keys import SeenImages, checked_id
from capblocks.errors import InputError

# In order of preference, as `column_name` spells them.
IMAGE_COLUMNS = ("filename", "imagename", "image", "imagepath", "imagefile", "filepath")
_TEXT_COLUMN = re.compile(r"(caption|text|comment|raw|sentence|description)s?\d*")
EXPECTED_COLUMNS = "an image column (file_name, image or image_name) and a caption or text column"


class Row(NamedTuple):
    where: str
    image: object
    captions: Sequence[object]
    split: object = None


class Columns(NamedTuple):
    """Positions within a row."""

    image: int
    texts: tuple[int, ...]
    split: int | None

    def row(self, cells: Sequence[Any], where: str) -> Row:
        captions: list[object] = []
        for position in self.texts:
            cell = cells[position]
            # With caption_1, caption_2, ..., a photo that has fewer leaves the rest blank.
            if cell or len(self.texts) == 1:
                captions += cell if isinstance(cell, list) else [cell]
        split = None if self.split is None else cells[self.split]
        return Row(where, cells[self.image], captions, split)


def column_name(header: str) -> str:
    """Spell "File Name", "file_name" and "fileName" alike."""
    return re.sub(r"[\W_]", "", header).lower()


def find_columns(headers: tuple[str, ...], where: str) -> Columns | None:
    """Locate the columns, or return None if these aren't the headers of a caption table."""
    columns = _candidate_columns(headers)
    if columns is not None:
        texts = [headers[position] for position in columns.texts]
        if len({column_name(text).rstrip("0123456789") for text in texts}) > 1:
            raise InputError(f"{where}: any of {texts} could hold the captions; keep only one")
    return columns


@lru_cache(maxsize=32)  # JSON Lines repeat their headers in every record.
def _candidate_columns(headers: tuple[str, ...]) -> Columns | None:
    names = [column_name(header) for header in headers]
    image = next((names.index(name) for name in IMAGE_COLUMNS if name in names), None)
    if image is None:
        return None
    split = names.index("split") if "split" in names else None
    texts = [position for position, name in enumerate(names) if _TEXT_COLUMN.fullmatch(name)]
    if not texts and names[image] == "filename":
        # Hugging Face fixes the name of the image column only.
        texts = [at for at, name in enumerate(names) if name and at not in (image, split)]
    return Columns(image, tuple(texts), split) if texts else None


def json_rows(records: Iterable[tuple[str, Any]]) -> Iterator[Row]:
    """The rows of a Hugging Face metadata.jsonl."""
    for where, record in records:
        columns = find_columns(tuple(record), where) if isinstance(record, dict) else None
        if columns is None:
            if isinstance(record, dict) and {"image_id", "caption"} <= record.keys():
                raise InputError(f"{where}: these are COCO results, not reference captions")
            field(record, "file_name", where)
            raise InputError(f"{where}: there is no caption or text beside 'file_name'")
        yield columns.row(list(record.values()), where)


def group_rows(rows: Iterable[Row]) -> list[CaptionedImage]:
    """Gather each photo's captions, in order of first appearance."""
    photos: dict[str, tuple[str | None, list[str]]] = {}
    seen = SeenImages()
    for row in rows:
        name = relative_path(str(checked_id(row.image, row.where)))
        split = checked_split(row.split, row.where)
        if name not in photos:
            # Keys ignore folders and suffixes, so cats/1.jpg would get dogs/1.jpg's features.
            seen.add(name, f"{row.where} (names must differ in more than folder or suffix)")
            photos[name] = (split, [])
        first_split, captions = photos[name]
        if split != first_split:
            raise InputError(
                f"{row.where}: image {name!r} is in two splits, {first_split} and {split}"
            )
        captions += (checked_caption(caption, row.where) for caption in row.captions)
    return [
        CaptionedImage(name, name, tuple(captions), split)
        for name, (split, captions) in photos.items()
    ]
