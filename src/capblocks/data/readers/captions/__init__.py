"""Reference captions, split lists and generated captions.

A container gives records, ``fields`` says what each part of a record is, ``rows`` reads them, and
``records`` gathers them into images. A new layout only has to give records.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capblocks.data.readers.captions.arrow import dataset_rows, is_dataset
from capblocks.data.readers.captions.documents import json_rows
from capblocks.data.readers.captions.fields import Columns, checked_columns
from capblocks.data.readers.captions.lists import read_results, read_split
from capblocks.data.readers.captions.records import CaptionedImage, Row, gather
from capblocks.data.readers.captions.rows import rows_of
from capblocks.data.readers.captions.tables import table_records
from capblocks.data.readers.files import files_under, read_text
from capblocks.data.readers.keys import is_photo_name, spelling
from capblocks.errors import InputError

__all__ = ["CaptionedImage", "read_captions", "read_results", "read_split"]

_JSON_OPENING = re.compile(r"\s*(?:\{|\[\s*[{\[\]])")


def read_captions(source: Any, columns: Columns | None = None) -> list[CaptionedImage]:
    """Read images with their captions, recognising the layout by content.

    Args:
        source: A file; a folder of photos with text files or ``metadata`` files beside them;
            a Hugging Face ``Dataset`` or ``DatasetDict``, or its Parquet files or their folder.
        columns: The fields that hold the ``"image"``, ``"id"``, ``"text"`` or ``"split"``, where
            that isn't clear, as in ``{"text": "caption_en"}``. ``"none"`` says that none does.
    """
    columns = checked_columns(columns or {})
    if is_dataset(source):
        rows = dataset_rows(source, columns)
    else:
        rows = (_folder_rows if Path(source).is_dir() else _file_rows)(Path(source), columns)
    if not (images := gather(rows)):
        raise InputError(f"{source}: lists no images")
    return images


def _file_rows(path: Path, columns: Columns) -> Iterator[Row]:
    text = read_text(path)
    if _JSON_OPENING.match(text):
        return json_rows(text, path, columns)
    return rows_of(table_records(text, path, columns), path, columns)


def _folder_rows(folder: Path, columns: Columns) -> Iterator[Row]:
    """Hugging Face's image folder, or else a text file of captions beside each photo."""
    files = files_under(folder)[0]
    for table in (tables := [f for f in files if f.name in ("metadata.csv", "metadata.jsonl")]):
        for row in _file_rows(table, columns):
            name = table.parent.relative_to(folder) / (row.name or str(row.id))
            yield row._replace(name=name.as_posix())
    if tables:
        return
    texts = {spelling(str(f.with_suffix(""))): f for f in files if f.suffix.lower() == ".txt"}
    if not texts:
        raise InputError(f"{folder}: this is a folder with no .txt, metadata or Parquet files")
    for photo in (file for file in files if is_photo_name(file.name)):
        beside = texts.get(spelling(str(photo))) or texts.get(spelling(str(photo.with_suffix(""))))
        lines = read_text(beside).split("\n") if beside and beside.stat().st_size else []
        captions = [line.strip() for line in lines if line.strip()]
        yield Row(str(beside or photo), photo.relative_to(folder).as_posix(), None, captions)
