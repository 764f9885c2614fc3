"""What each record says, once its fields are known."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from capblocks.data.readers.captions.fields import Columns, Fields, Records, first_view, text_keys
from capblocks.data.readers.captions.records import FLAGGED, SPLITS, Row, split_in
from capblocks.data.readers.keys import checked_id, normalised_id
from capblocks.errors import InputError

_FLAGS = {"is_precanned", "is_rejected", "was_cancelled"}  # VizWiz's and Label Studio's


def rows_of(
    records: Records, source: object, columns: Columns, *, need_text: bool = True
) -> Iterator[Row]:
    """What each record says. ``columns`` settles any role that the names and values leave open."""
    if not records:
        return
    fields = Fields(records, source, columns, need_text)
    texts, only_text = fields.texts, len(fields.texts) == 1
    required = texts[0] if only_text and need_text else None
    may_be_flagged = not _FLAGS.isdisjoint(fields.keys)
    for where, record in records:
        name, image_id = _identity(fields, record, where)
        if required is not None:
            _required(record, required, where)
        captions: list[object] = []
        for key in texts:
            # With caption_1, caption_2, …, a photo that has fewer leaves the rest blank.
            if key in record and (only_text or record[key]):
                captions += _captions_in(record[key], where)
        if may_be_flagged and _is_flagged(record):
            captions = [FLAGGED]
        split = fields.split and _checked_split(record.get(fields.split), where)
        yield Row(where, name, image_id, captions, split)


def _identity(fields: Fields, record: dict[str, Any], where: str) -> tuple[str | None, Any]:
    """A record's file name and id. It must have one of them."""
    given = None
    for key in fields.ids:
        given = record.get(key) if given in (None, "") else given
    if given is None and not fields.image:
        _required(record, fields.ids[0], where)
    image_id = None if given in (None, "") and fields.image else normalised_id(given, where)
    if not fields.image or (image_id is not None and not record.get(fields.image)):
        return None, image_id
    name = str(checked_id(first_view(_required(record, fields.image, where)), where)).strip()
    folder = fields.folder and record.get(fields.folder)
    name = (f"{folder}/{name}" if folder else name).replace("\\", "/")
    # Label Studio serves local files as /data/local-files/?d=NAME.
    return unquote(name.partition("?d=")[2]) if "?d=" in name else name, image_id


def _captions_in(cell: Any, where: str) -> list[object]:
    """A caption, a list of them, or objects that hold them, as Karpathy's sentences do."""
    if isinstance(cell, list | tuple):
        present = (item for item in cell if item is not None and item == item)  # not NaN
        return [caption for item in present for caption in _captions_in(item, where)]
    if not isinstance(cell, dict):
        return [cell]
    named = [key for key in ("raw", "caption") if key in cell][:1] or text_keys(tuple(cell))[0]
    if len(named) != 1:
        raise InputError(f"{where}: expected one caption or text field among {list(cell)!r:.120}")
    return [FLAGGED] if _is_flagged(cell) else _captions_in(cell[named[0]], where)


def _required(record: dict[str, Any], key: str, where: str) -> Any:
    if key not in record:
        raise InputError(f"{where}: {key!r} is missing; the keys are {list(record)!r:.120}")
    return record[key]


def _checked_split(value: object, where: str) -> str | None:
    name = "" if value is None else str(value).strip().lower()
    if name and not (split := SPLITS.get(name) or split_in([name])):
        raise InputError(
            f"{where}: unknown split {value!r:.60}; use train, val or test, leave it blank, "
            "or pass --column split=none"
        )
    return split if name else None


def _is_flagged(record: dict[str, Any]) -> bool:
    return any(str(record[flag]).lower() in ("true", "1") for flag in record.keys() & _FLAGS)
