"""JSON and JSON Lines: where each layout keeps its records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capblocks.data.readers.captions.fields import Columns, Records, names_images, rows_of
from capblocks.data.readers.captions.records import SPLITS, Row
from capblocks.data.readers.json_files import field, numbered, parse_documents
from capblocks.data.readers.keys import image_key
from capblocks.errors import InputError


def json_rows(text: str, path: Path, columns: Columns) -> Iterator[Row]:
    documents = list(parse_documents(text, path, _without_tokens))
    match documents:
        case [(_, list(records))]:
            if not columns and _are_results(records):
                raise InputError(
                    f"{path}: these are COCO results; if they are meant as reference captions, "
                    "pass --column text=caption"
                )
            return rows_of(_records(numbered(records, f"{path}, record")), path, columns)
        case [(_, dict(whole))] if not any(_names_one_image(*item) for item in whole.items()):
            return _object_rows(whole, path, columns)
    return rows_of(_records(documents), path, columns)


def _object_rows(whole: dict[str, Any], path: Path, columns: Columns) -> Iterator[Row]:
    def section(key: str, called: str = "") -> Records:
        listed = field(whole, key, str(path), list) if key in whole else []
        return _records(numbered(listed, f"{path}, {called or key + ' record'}"))

    lists = [key for key, value in whole.items() if isinstance(value, list)]
    tables = [key for key in lists if whole[key] and isinstance(whole[key][0], dict)]
    if "annotations" in whole:
        images, annotations = section("images", "image"), section("annotations", "annotation")
        yield from _coco_rows(images, annotations, path, columns)
    elif "images" in whole:  # Karpathy's, or a test set's
        yield from rows_of(section("images", "image"), path, columns, need_text=False)
    elif splits := [key for key in tables if key.lower() in SPLITS]:
        for key in splits:
            for row in rows_of(section(key), path, columns):
                yield row._replace(split=SPLITS[key.lower()])
    elif len(tables) == 1 and any(map(names_images, whole[tables[0]][0])):
        yield from rows_of(section(tables[0]), path, columns)
    elif any(map(names_images, whole)):
        raise InputError(f"{path}: expected a record for each image, not a list for each field")
    else:  # each image's captions, or its record, under its name
        keyed = [
            (f"{path}, key {key!r:.80}", {"image": key, **_as_record(value)})
            for key, value in whole.items()
        ]
        yield from rows_of(keyed, path, columns)


def _coco_rows(images: Records, notes: Records, path: Path, columns: Columns) -> Iterator[Row]:
    """Join `annotations` to `images`, which may be absent."""
    of_images = {role: name for role, name in columns.items() if role != "text"}
    rows = list(rows_of(images, path, {"id": "id", **of_images, "text": "none"}, need_text=False))
    yield from rows
    ids, loosely = {row.id for row in rows}, {image_key(row.id or 0): row.id for row in rows}
    of_notes = {"id": "image_id", "image": "none", "text": columns.get("text", "caption")}
    for row in rows_of(notes, path, of_notes if rows else columns):
        if rows and row.id not in ids:
            if len(loosely) < len(ids) or image_key(row.id or 0) not in loosely:
                raise InputError(f"{row.where}: image {row.id!r} isn't among the file's images")
            row = row._replace(id=loosely[image_key(row.id or 0)])
        yield row


def _records(documents: Any) -> Records:
    records = []
    for where, record in documents:
        match record:
            case {"data": dict(data), "annotations": list(made)}:  # a task of Label Studio's
                results = (
                    r for a in made if not a.get("was_cancelled") for r in a.get("result", ())
                )
                texts = [r["value"] for r in results if r.get("type") == "textarea"]
                record = {"id": record.get("id"), **data, "caption": texts}
            case dict():
                pass
            case _:
                raise InputError(f"{where}: expected an object, found {record!r:.60}")
        records.append((where, record))
    return records


def _as_record(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"caption": value}


def _names_one_image(key: str, value: object) -> bool:
    return names_images(key) and not isinstance(value, list | dict)


def _are_results(records: list) -> bool:
    """One text for each id, and nothing else."""
    keys = {"image_id", "caption"}
    if not records or not all(isinstance(r, dict) and r.keys() == keys for r in records):
        return False
    ids = {str(record["image_id"]) for record in records if isinstance(record["caption"], str)}
    return len(ids) == len(records)


def _without_tokens(record: dict) -> dict:
    """Drop Karpathy's tokens during parsing: they are unused, and most of the file's memory."""
    record.pop("tokens", None)
    return record
