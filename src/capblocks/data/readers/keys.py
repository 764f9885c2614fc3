"""Images' ids and names, by which captions, splits, photos, features and graphs are joined."""

import re
import unicodedata

from capblocks.errors import InputError

PHOTO_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
PHOTO_ENDING = rf"(?i:{'|'.join(map(re.escape, sorted(PHOTO_SUFFIXES)))})"

_KNOWN_SUFFIXES = PHOTO_SUFFIXES | ARRAY_SUFFIXES
_NUMBERED = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_)?([0-9]+)", re.IGNORECASE)
_PLAIN_INTEGER = re.compile(r"(0|[1-9][0-9]{0,17})(?:\.0)?")


def spelling(id_or_name: int | str) -> str:
    """A name with forward slashes and composed accents, however a system wrote it."""
    return unicodedata.normalize("NFC", str(id_or_name).strip().replace("\\", "/"))


def is_photo_name(name: object) -> bool:
    return isinstance(name, str) and name[name.rfind(".") :].rstrip().lower() in PHOTO_SUFFIXES


def without_suffixes(name: str, suffixes: frozenset[str] = _KNOWN_SUFFIXES) -> str:
    while (dot := name.rfind(".")) > 0 and name[dot:].lower() in suffixes:
        name = name[:dot]
    return name


def image_key(id_or_name: int | str) -> str:
    """What all spellings of an image's id, file name or path share. Other images may share it too.

    >>> {image_key(name) for name in (42, "000000000042.jpg", "COCO_val2014_000000000042.npz")}
    {'42'}
    >>> image_key("photos/a.JPG"), image_key("a.jpg.npy"), image_key("a.jpg.1")
    ('a', 'a', 'a.jpg.1')
    """
    name = without_suffixes(spelling(id_or_name).rpartition("/")[2])
    if numbered := _NUMBERED.fullmatch(name):
        return numbered[1].lstrip("0") or "0"
    return name


def checked_id(value: object, where: str) -> int | str:
    """An image id from a file, as written, except that a data frame's 42.0 is 42."""
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    raise InputError(f"{where}: expected an image id or file name, found {value!r:.60}")


def normalised_id(value: object, where: str) -> int | str:
    """An image id from a file, the same whether it was saved as 42 or as "42"."""
    if isinstance(image_id := checked_id(value, where), int):
        return image_id
    number = _PLAIN_INTEGER.fullmatch(image_id.strip())
    return int(number[1]) if number else image_id.strip()


def first_time(seen: dict[str, int | str], key: str, name: int | str, where: str) -> str:
    """Note an image's key, and refuse one that the file has given before."""
    if key in seen:
        earlier = "" if seen[key] == name else f", the first time as {seen[key]!r}"
        raise InputError(f"{where}: image {name!r} appears twice{earlier}")
    seen[key] = name
    return key
