"""The key by which captions, splits, photos, features and scene graphs are joined."""

import re

from capblocks.errors import InputError

PHOTO_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})

_KNOWN_SUFFIXES = PHOTO_SUFFIXES | ARRAY_SUFFIXES
_NUMBERED = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_)?([0-9]+)", re.IGNORECASE)
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")


def image_key(id_or_name: int | str) -> str:
    """Reduce an image's id, file name or path to the form on which all its spellings agree.

    >>> {image_key(name) for name in (42, "000000000042.jpg", "COCO_val2014_000000000042.npz")}
    {'42'}
    >>> image_key("photos/a.JPG"), image_key("a.jpg.npy"), image_key("a.jpg.1")
    ('a', 'a', 'a.jpg.1')
    """
    name = str(id_or_name).strip().replace("\\", "/").rpartition("/")[2]
    while (dot := name.rfind(".")) > 0 and name[dot:].lower() in _KNOWN_SUFFIXES:
        name = name[:dot]
    if numbered := _NUMBERED.fullmatch(name):
        return numbered[1].lstrip("0") or "0"
    return name


def checked_id(value: object, where: str) -> int | str:
    """An image id from a file, as written, except that a data frame's 42.0 is 42."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return value
    raise InputError(f"{where}: expected an image id or file name, found {value!r:.60}")


def normalised_id(value: object, where: str) -> int | str:
    """An image id from a file, the same whether it was saved as 42 or as "42"."""
    image_id = checked_id(value, where)
    if isinstance(image_id, int):
        return image_id
    text = image_id.strip()
    return int(text) if _PLAIN_INTEGER.fullmatch(text) else text


class SeenImages:
    """Refuses an image that a file gives twice, under any spelling."""

    def __init__(self) -> None:
        self._spellings: dict[str, int | str] = {}

    def __len__(self) -> int:
        return len(self._spellings)

    def add(self, id_or_name: int | str, where: str) -> str:
        """Return the image's key."""
        key = image_key(id_or_name)
        if key in self._spellings:
            earlier = self._spellings[key]
            spelling = "" if earlier == id_or_name else f", the first time as {earlier!r}"
            raise InputError(f"{where}: image {id_or_name!r} appears twice{spelling}")
        self._spellings[key] = id_or_name
        return key
