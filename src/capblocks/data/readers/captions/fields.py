"""Which field of a record is the image, the id, the text and the split."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from capblocks.data.readers.captions.records import split_named
from capblocks.data.readers.keys import image_key, is_photo_name
from capblocks.errors import InputError

Columns = Mapping[str, str]
Records = Sequence[tuple[str, dict[str, Any]]]  # each after its place, for messages

# In order of preference, as `plain` spells them.
_NAMES = "filename", "imagename", "image", "imagepath", "imagefile", "filepath", "imgpath", "path"
_IMAGES = *_NAMES, "img", "imgname", "photo", "file"
_IDS = "cocoid", "imageid", "imgid", "photoid", "id"
_FOLDERS = "filepath", "folder", "subfolder", "directory", "dir"
_SPLITS = "split", "subset", "set", "setname", "partition", "phase"
_SPLIT_MARK = r"(is)?(train|training|val|validation|test)(set|image)?"
_TEXT = "caption|text|comment|raw|sentence|description|report|reference|paragraph"
_ABOUT_TEXT = re.compile(
    r"token|timed|(?:id|number|num|no|index|idx|count|length|len|source|src|author|license)s?$"
)
_ANSWERS = "answer", "response", "output", "target", "cap"  # beside these, a text may be a prompt
_SAMPLE, _MOST_FIELDS = 200, 1000


@lru_cache(maxsize=256)
def plain(header: str) -> str:
    """Spell "File Name", "file_name" and "fileName" alike."""
    return re.sub(r"[\W_]", "", header).lower()


def names_images(header: str) -> bool:
    return plain(header) in _IMAGES + _IDS


def names_text(header: str) -> bool:
    return bool(re.fullmatch(r"(caption|text)s?", plain(header)))


def checked_columns(columns: Columns) -> Columns:
    if unknown := set(columns) - {"image", "id", "text", "split"}:
        raise InputError(f"--column takes image, id, text or split, not {min(unknown)!r}")
    return {role: "none" if name.lower() == "none" else name for role, name in columns.items()}


class Fields:
    """The keys of ``image``, ``folder``, ``ids``, ``split`` and ``texts`` among some records."""

    def __init__(self, records: Records, source: object, columns: Columns, need_text: bool) -> None:
        self.records, self.source, self.columns = records, source, columns
        self.keys = list({key: None for _, record in records for key in record})
        if len(self.keys) > _MOST_FIELDS:
            raise InputError(f"{source}: its records have {len(self.keys):,} different fields")
        given = {role: self._given(role) for role in columns}
        self.left = [key for key in self.keys if key not in given.values()]
        self.folder: str | None = None
        self.image = given["image"] if "image" in given else self._image()
        self.ids = [*filter(None, [given["id"]])] if "id" in given else self._ids()
        if not (self.image or self.ids):
            self._refuse("image", "no field names the image", self.keys)
        self.split = given["split"] if "split" in given else self._split()
        self.texts = [given["text"] or ""] if "text" in given else self._texts(need_text)

    def _given(self, role: str) -> str | None:
        wanted = self.columns[role]
        found = [wanted] if wanted in self.keys else self._named([plain(wanted)], self.keys)
        if not found and wanted != "none":
            self._refuse(role, f"there is no field {wanted!r}", self.keys)
        return found[0] if found else None

    def _image(self) -> str | None:
        named = [key for key in self._named(_IMAGES) if not self._any(key, _is_nested)]
        photos = [key for key in self.left if self._most(key, _names_a_photo)]
        # Mirrors of one photo, as in coco_url and flickr_url, leave the id to name it.
        if not named and len(photos) > 1 and not all("url" in plain(key) for key in photos):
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
            if len(counts) == 1 and self._clash(bare, self.image):
                self._refuse(
                    "id", "one row's id is another's file name, and may be a row number", [bare]
                )
            return [bare] if len(counts) == 1 else []
        return [key for key in named if key == named[0] or plain(key) != "id"]

    def _clash(self, ids: str, names: str) -> bool:
        """Whether one row's number is another's file name."""
        pairs = {
            (str(r.get(ids)), image_key(str(first_view(r.get(names))))) for _, r in self.records
        }
        numbers = {number for number, _ in pairs}
        return any(key in numbers and key != number for number, key in pairs)

    def _split(self) -> str | None:
        found = [key for key in self.left if plain(key) == "split"][:1]
        found = found or list(filter(self._holds_splits, self.left))
        marks = [key for key in self.left if re.fullmatch(_SPLIT_MARK, plain(key))]
        marks = [key for key in marks if self._all(key, _is_truth_value)]
        if len(found) > 1 or (marks and not found):
            self._refuse("split", "it isn't clear which field names the split", found or marks)
        self.left = [key for key in self.left if key not in found]
        return next(iter(found), None)

    def _holds_splits(self, key: str) -> bool:
        """A class may be called "train" too, so a field needs a telling name or no other values."""
        if plain(key) in _SPLITS or plain(key).endswith("split"):
            splits = set(map(split_named, {str(value) for value in self._values(key)})) - {None}
            return len(splits) > 1 or self._most(key, _is_split)
        return self._any(key, _is_split) and all(map(_is_split, self._values(key)))

    def _texts(self, needed: bool) -> list[str]:
        named, alike = text_keys(tuple(self.left))
        worded = [key for key in self.left if self._any(key, _has_words)]
        if {plain(key)[:7] for key in named} == {"caption"}:
            rivals = []
        elif named and plain(named[0]) != "comment":
            named = [key for key in named if key in worded] or named
            rivals = [key for key in worded if key in alike or plain(key) in _ANSWERS]
        else:  # comments are captions only where nothing else could be
            rivals = [key for key in worded if key not in named and (needed or key in alike)]
            rivals += [key for key in self.left if plain(key) in _ANSWERS and key not in rivals]
        found = [*named, *(key for key in rivals if not _ABOUT_TEXT.search(plain(key)))]
        # In Karpathy's layout the sentences are the captions, whatever else describes an image.
        found = [
            k for k in found if needed or plain(k).startswith(("caption", "sentence"))
        ] or found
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

    def _most(self, key: str, test: Any) -> bool:
        sample = list(islice(self._values(key), _SAMPLE))
        return 2 * sum(map(test, sample)) >= max(1, len(sample))

    def _count(self, *keys: str) -> int:
        return len({tuple(str(record.get(key)) for key in keys) for _, record in self.records})

    def _refuse(self, role: str, cause: str, candidates: Sequence[str]) -> None:
        choices = [*map(repr, candidates[:12]), *["none"] * (role in ("split", "id"))]
        raise InputError(
            f"{self.source}: {cause}; choose with --column {role}=NAME from {', '.join(choices)}"
        )


@lru_cache(maxsize=256)
def text_keys(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Those that are named as text is, and those whose names only mention it."""
    mention = [k for k in keys if re.search(rf"^({_TEXT})|({_TEXT})s?$", plain(k))]
    mention = [key for key in mention if not _ABOUT_TEXT.search(plain(key))]
    named = [k for k in mention if re.fullmatch(rf"({_TEXT})s?\d*|captionstr", plain(k))]
    return named, [key for key in mention if key not in named]


def first_view(value: Any) -> Any:
    """Of several views of one subject, as in a radiology report, the first is the image."""
    return value[0] if isinstance(value, list) and value else value


def _names_a_photo(value: object) -> bool:
    return is_photo_name(first_view(value))


def _is_nested(value: object) -> bool:
    return isinstance(first_view(value), list | dict)


def _is_split(value: object) -> bool:
    return isinstance(value, str) and split_named(value) is not None


def _is_truth_value(value: object) -> bool:
    return str(value).lower() in ("true", "false", "0", "1")


def _has_words(value: object) -> bool:
    """Two words, or letters of a script that may be written without spaces."""
    if isinstance(value, list):
        return any(map(_has_words, value))
    return isinstance(value, str) and bool(
        re.search(r"[^\W\d]\W* \W*[^\W\d]|[^\W\0-\u024f]", value)
    )
