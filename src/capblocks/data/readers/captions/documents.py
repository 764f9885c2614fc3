"""JSON and JSON Lines: where each layout keeps its records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capblocks.data.readers.captions.fields import Columns, Records, names_images, names_text, plain
from capblocks.data.readers.captions.records import Row, split_named
from capblocks.data.readers.captions.rows import rows_of
from capblocks.data.readers.json_files import field, numbered, parse_documents
from capblocks.data.readers.keys import image_key, is_photo_name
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
        case [(_, dict(whole))] if not any(_is_a_field(*item) for item in whole.items()):
            return _object_rows(whole, path, columns)
    return rows_of(_records(documents), path, columns)


def _object_rows(whole: dict[str, Any], path: Path, columns: Columns) -> Iterator[Row]:
    def section(key: str, called: str = "") -> Records:
        listed = field(whole, key, str(path), list) if key in whole else []
        return _records(numbered(listed, f"{path}, {called or key + ' record'}"))

    lists = [key for key, value in whole.items() if isinstance(value, list)]
    tables = [key for key in lists if whole[key] and isinstance(whole[key][0], dict)]
    parts = [*tables, *(key for key, value in whole.items() if isinstance(value, dict))]
    if "annotations" in whole:
        images, annotations = section("images", "image"), section("annotations", "annotation")
        yield from _coco_rows(images, annotations, path, columns)
    elif "images" in whole:  # Karpathy's, or a test set's
        yield from rows_of(section("images", "image"), path, columns, need_text=False)
    elif any(map(split_named, parts)):
        for key in (key for key in parts if split_named(key) or key in tables):
            split = None if columns.get("split") == "none" else split_named(key)
            records = section(key) if key in tables else _keyed(whole[key], f"{path}, {key}")
            yield from (row._replace(split=split) for row in rows_of(records, path, columns))
    elif (
        tables
        and all(any(map(names_images, whole[key][0])) for key in tables)
        and not _is_map(whole)
    ):
        yield from rows_of([record for key in tables for record in section(key)], path, columns)
    elif any(map(names_text, whole)) or any(map(names_images, whole)):  # a list for each field
        if len({len(whole[key]) for key in lists}) != 1:
            raise InputError(f"{path}: expected a record for each image, or lists of one length")
        rows = zip(*map(whole.get, lists), strict=True)
        zipped = [dict(zip(lists, row, strict=True)) for row in rows]
        yield from rows_of(_records(numbered(zipped, f"{path}, record")), path, columns)
    else:
        yield from rows_of(_keyed(whole, str(path)), path, columns)


def _keyed(whole: dict[str, Any], where: str) -> Records:
    """Each image's captions, or its record, under its name. A record's own name comes first."""
    records = []
    for key, value in whole.items():
        record = value if isinstance(value, dict) else {"caption": value}
        is_named = any(names_images(k) or is_photo_name(x) for k, x in record.items())
        named = record if is_named and not is_photo_name(key) else {"image": key, **record}
        records.append((f"{where}, key {key!r:.80}", named))
    return records


def _is_map(whole: dict[str, Any]) -> bool:
    """Whether the keys are the images themselves, as in pycocoevalcap's references."""
    key, (first, *_) = next(item for item in whole.items() if isinstance(item[1], list) and item[1])
    return is_photo_name(key) or (
        isinstance(first, dict) and key in map(str, first.values()) and "image_id" in first
    )


def _coco_rows(images: Records, notes: Records, path: Path, columns: Columns) -> Iterator[Row]:
    """Join `annotations` to `images`, which may be absent."""
    of_images = {role: name for role, name in columns.items() if role != "text"}
    rows = list(rows_of(images, path, {"id": "id", **of_images, "text": "none"}, need_text=False))
    yield from rows
    ids, loosely = {row.id for row in rows}, {image_key(row.id or 0): row.id for row in rows}
    of_notes = {"id": "image_id", "image": "none"}
    if "text" in columns or any("caption" in note for _, note in notes[:1]):
        of_notes["text"] = columns.get("text", "caption")
    if columns.get("split") == "none":
        of_notes["split"] = "none"
    for row in rows_of(notes, path, of_notes if rows else columns):
        if rows and row.id not in ids:
            if len(loosely) < len(ids) or image_key(row.id or 0) not in loosely:
                raise InputError(f"{row.where}: image {row.id!r} isn't among the file's images")
            row = row._replace(id=loosely[image_key(row.id or 0)])
        yield row


def _records(documents: Any) -> Records:
    records = []
    blank: dict[str, list] = {}
    for where, record in documents:
        match record:
            case {"data": dict(data), "annotations": list(made)}:  # a task of Label Studio's
                record = {"id": record.get("id"), **data, **(areas := _text_areas(made))}
                blank |= {name: [] for name in areas}
            case {"conversations": [_, {"value": str(answer)}]}:  # LLaVA's prompt and its answer
                record = {**record, "conversations": None, "caption": answer}
            case [str(name), str() | list() as captions]:
                record = {"image": name, "caption": captions}
            case dict():
                pass
            case _:
                raise InputError(f"{where}: expected an object, found {record!r:.60}")
        records.append((where, record))
    # A task that lacks one of the text areas has no captions there.
    return [(where, {**blank, **record}) for where, record in records] if blank else records


def _text_areas(annotations: list) -> dict[str, list]:
    """The texts of each area, under its name."""
    areas: dict[str, list] = {}
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                for result in results:
                    match result:
                        case {"type": "textarea", "value": {"text": texts}}:
                            areas.setdefault(str(result.get("from_name", "caption")), []).append(
                                texts
                            )
    return areas


def _is_a_field(key: str, value: object) -> bool:
    """Of a lone record, rather than a section of the file."""
    is_named = names_images(key) or plain(key) == "caption" or is_photo_name(value)
    return is_named and not is_photo_name(key) and not isinstance(value, list | dict)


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
