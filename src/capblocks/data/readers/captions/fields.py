"""Which field of a record is the image, the id, the text and the split."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

from capblocks.data.readers.captions.records import FLAGGED, SPLITS, Row, split_in
from capblocks.data.readers.keys import checked_id, is_photo_name, normalised_id
from capblocks.errors import InputError

Columns = Mapping[str, str]
Records = Sequence[tuple[str, dict[str, Any]]]  # each after its place, for messages

# In order of preference, as `plain` spells them.
_IMAGES = "filename", "imagename", "image", "imagepath", "imagefile", "filepath", "imgpath", "path"
_IDS = "cocoid", "imageid", "imgid", "photoid", "id"
_FOLDERS = "filepath", "folder", "subfolder", "directory", "dir"
_SPLITS = "split", "subset", "set", "setname", "partition", "phase"
_TEXT = "caption|text|comment|raw|sentence|description|report|reference|paragraph"
_ABOUT_TEXT = re.compile(r"token|timed|(?:id|number|num|no|index|idx|count|length|len)s?$")
_FLAGS = {"is_precanned", "is_rejected", "was_cancelled"}  # VizWiz's and Label Studio's
_SAMPLE = 200


@lru_cache(maxsize=256)
def plain(header: str) -> str:
    """Spell "File Name", "file_name" and "fileName" alike."""
    return re.sub(r"[\W_]", "", header).lower()


def names_images(header: str) -> bool:
    return plain(header) in _IMAGES + _IDS


def checked_columns(columns: Columns) -> Columns:
    if unknown := set(columns) - {"image", "id", "text", "split"}:
        raise InputError(f"--column takes image, id, text or split, not {min(unknown)!r}")
    return columns


def rows_of(
    records: Records, source: object, columns: Columns, *, need_text: bool = True
) -> Iterator[Row]:
    """What each record says. ``columns`` settles any role that the names and values leave open."""
    if not records:
        return
    fields = _Fields(records, source, columns, need_text)
    texts, only_text = fields.texts, len(fields.texts) == 1
    required = texts[0] if only_text and need_text else None
    may_be_flagged = not _FLAGS.isdisjoint(fields.keys)
    for where, record in records:
        name, image_id = fields.identity_in(record, where)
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


class _Fields:
    def __init__(self, records: Records, source: object, columns: Columns, need_text: bool) -> None:
        self.records, self.source, self.columns = records, source, columns
        self.keys = list({key: None for _, record in records for key in record})
        given = {role: self._given(role) for role in columns}
        self.left = [key for key in self.keys if key not in given.values()]
        self.folder: str | None = None
        self.image = given["image"] if "image" in given else self._image()
        self.ids = [*filter(None, [given["id"]])] if "id" in given else self._ids()
        if not (self.image or self.ids):
            self._refuse("image", "no field names the image", self.keys)
        self.split = given["split"] if "split" in given else self._split()
        self.texts = [given["text"] or ""] if "text" in given else self._texts(need_text)

    def identity_in(self, record: dict[str, Any], where: str) -> tuple[str | None, Any]:
        """A record's file name and id. It must have one of them."""
        given = None
        for key in self.ids:
            given = record.get(key) if given in (None, "") else given
        if given is None and not self.image:
            _required(record, self.ids[0], where)
        image_id = None if given in (None, "") and self.image else normalised_id(given, where)
        if not self.image or (image_id is not None and not record.get(self.image)):
            return None, image_id
        name = str(checked_id(_first(_required(record, self.image, where)), where)).strip()
        folder = self.folder and record.get(self.folder)
        name = (f"{folder}/{name}" if folder else name).replace("\\", "/")
        # Label Studio serves local files as /data/local-files/?d=NAME.
        return unquote(name.partition("?d=")[2]) if "?d=" in name else name, image_id

    def _given(self, role: str) -> str | None:
        wanted = self.columns[role]
        found = [key for key in self.keys if key == wanted] or self._named(
            [plain(wanted)], self.keys
        )
        if not found and wanted.lower() != "none":
            self._refuse(role, f"there is no field {wanted!r}", self.keys)
        return found[0] if found else None

    def _image(self) -> str | None:
        named = [key for key in self._named(_IMAGES) if not self._any(key, _is_nested)]
        photos = [key for key in self.left if self._all(key, lambda x: is_photo_name(_first(x)))]
        if not named and len(photos) > 1 and not self._named(_IDS):
            self._refuse("image", "several fields name photos", photos)
        if not (image := next(iter(named or (photos if len(photos) == 1 else ())), None)):
            return None
        for key in photos:  # a path tells apart the photos that share a file name
            if plain(key) in _IMAGES and self._count(image, key) > self._count(image):
                image = key
        self.left = [key for key in self.left if key not in (*named, *photos)]
        folders = self._named(_FOLDERS, [key for key in self.keys if key not in (image, *photos)])
        if folders and not self._all(image, lambda name: re.search(r"[/\\]", str(name))):
            self.folder = folders[0]
        self.left = [key for key in self.left if key != self.folder]
        return image

    def _ids(self) -> list[str]:
        named = [key for key in self._named(_IDS) if self._all(key, lambda x: not _is_nested(x))]
        self.left = [key for key in self.left if key not in named]
        if named and self.image and plain(bare := named[0]) == "id":
            # It may number the rows or the captions instead.
            counts = {self._count(bare), self._count(self.image), self._count(bare, self.image)}
            return [bare] if len(counts) == 1 else []
        return [key for key in named if key == named[0] or plain(key) != "id"]

    def _split(self) -> str | None:
        found = [key for key in self._named(_SPLITS) if plain(key) == "split"][:1] or [
            key
            for key in self.left
            if (any if plain(key) in _SPLITS else all)(map(_is_split, self._values(key)))
            and next(self._values(key), None)
        ]
        marks = [key for key in self.left if re.fullmatch(r"(is)?(train|val|test)\w*", plain(key))]
        marks = [key for key in marks if self._all(key, _is_truth_value)]
        if len(found) > 1 or (marks and not found):
            self._refuse("split", "it isn't clear which field names the split", found or marks)
        self.left = [key for key in self.left if key not in found]
        return next(iter(found), None)

    def _texts(self, needed: bool) -> list[str]:
        named, alike = _text_keys(tuple(self.left))
        worded = [key for key in self.left if self._any(key, _has_words)]
        if {plain(key)[:7] for key in named} == {"caption"}:
            rivals = []
        elif named and plain(named[0]) != "comment":
            rivals = [key for key in alike if key in worded and plain(named[0]) not in plain(key)]
        else:  # comments are captions only where nothing else could be
            rivals = [key for key in worded if key not in named and (needed or key in alike)]
        found = [*named, *rivals]
        if not found and needed and self.image and plain(self.image) == "filename":
            found = self.left  # Hugging Face fixes the name of the image's field only
        if len({plain(key).rstrip("0123456789") if key in named else key for key in found}) > 1:
            self._refuse("text", "several fields could hold the captions", found)
        if not found and needed:
            self._refuse("text", "no field holds captions", self.keys)
        return found

    def _named(self, names: Sequence[str], among: Sequence[str] | None = None) -> list[str]:
        return [key for name in names for key in among or self.left if plain(key) == name]

    def _values(self, key: str) -> Iterator[Any]:
        return (value for _, record in self.records if (value := record.get(key)) not in (None, ""))

    def _any(self, key: str, test: Any) -> bool:
        return any(map(test, islice(self._values(key), _SAMPLE)))

    def _all(self, key: str, test: Any) -> bool:
        return self._any(key, test) and not self._any(key, lambda value: not test(value))

    def _count(self, *keys: str) -> int:
        return len({tuple(str(record.get(key)) for key in keys) for _, record in self.records})

    def _refuse(self, role: str, cause: str, candidates: Sequence[str]) -> None:
        choices = [*map(repr, candidates[:12]), *["none"] * (role == "split")]
        raise InputError(
            f"{self.source}: {cause}; choose with --column {role}=NAME from {', '.join(choices)}"
        )


@lru_cache(maxsize=256)
def _text_keys(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Those that are named as text is, and those whose names only mention it."""
    mention = [k for k in keys if re.search(_TEXT, plain(k)) and not _ABOUT_TEXT.search(plain(k))]
    named = [k for k in mention if re.fullmatch(rf"({_TEXT})s?\d*|captionstr", plain(k))]
    return named, [key for key in mention if key not in named]


def _captions_in(cell: Any, where: str) -> list[object]:
    """A caption, a list of them, or objects that hold them, as Karpathy's sentences do."""
    if isinstance(cell, list):
        present = (item for item in cell if item is not None and item == item)  # not NaN
        return [caption for item in present for caption in _captions_in(item, where)]
    if not isinstance(cell, dict):
        return [cell]
    if len(named := _text_keys(tuple(cell))[0]) != 1:
        raise InputError(f"{where}: expected one caption or text field among {list(cell)!r:.120}")
    return [FLAGGED] if _is_flagged(cell) else _captions_in(cell[named[0]], where)


def _required(record: dict[str, Any], key: str, where: str) -> Any:
    if key not in record:
        raise InputError(f"{where}: {key!r} is missing; the keys are {list(record)!r:.120}")
    return record[key]


def _checked_split(value: object, where: str) -> str | None:
    name = "" if value is None else str(value).strip().lower()
    if name and not (split := SPLITS.get(name) or split_in([name])):
        raise InputError(f"{where}: unknown split {value!r:.60}; use train, val or test")
    return split if name else None


def _is_flagged(record: dict[str, Any]) -> bool:
    return any(str(record[flag]).lower() in ("true", "1") for flag in record.keys() & _FLAGS)


def _first(value: Any) -> Any:
    """Of several views of one subject, as in a radiology report, the first is the image."""
    return value[0] if isinstance(value, list) and value else value


def _is_nested(value: object) -> bool:
    return isinstance(_first(value), list | dict)


def _is_split(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in SPLITS


def _is_truth_value(value: object) -> bool:
    return str(value).lower() in ("true", "false", "0", "1")


def _has_words(value: object) -> bool:
    """Two words, or letters of a script that may be written without spaces."""
    if isinstance(value, list):
        return any(map(_has_words, value))
    return isinstance(value, str) and bool(
        re.search(r"[^\W\d]\W* \W*[^\W\d]|[^\W\0-\u024f]", value)
    )
