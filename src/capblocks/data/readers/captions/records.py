"""What every caption layout is read into."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from capblocks.data.readers.keys import spelling, without_suffixes
from capblocks.data.readers.limits import MAX_CAPTION_CHARACTERS
from capblocks.errors import InputError

SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_QUALIFIERS = r"\d|(?:19|20)\d\d|set|split|data|images|public|private|seen|unseen"
FLAGGED = "\0flagged"  # in a row, in place of such a caption


@dataclass(frozen=True)
class CaptionedImage:
    """An image and its reference captions.

    Attributes:
        id: The `image_id` for a COCO results file; the file name where a format has no ids.
        file_name: The photo's path, relative to the photo folder.
        captions: Raw text, in the file's order.
        split: "train", "val" or "test", where the file says.
        flagged: How many more captions the file has, but marks as rejected or canned.
        photo: The photo itself, for `open_photo`, where a table holds it.
    """

    id: int | str
    file_name: str | None
    captions: tuple[str, ...]
    split: str | None
    flagged: int = field(default=0, compare=False)
    photo: Any = field(default=None, compare=False, repr=False)


class Row(NamedTuple):
    """What one record says of an image. It has a name, an id or both."""

    where: str
    name: str | None
    id: int | str | None
    captions: Sequence[object]
    split: str | None = None
    photo: Any = None


def gather(rows: Iterable[Row]) -> list[CaptionedImage]:
    """Each image with the captions of all its rows, in order of first appearance."""
    images: dict[int | str, tuple[Row, list[str]]] = {}
    splits: dict[str, str | None] = {}
    suffixes: dict[str, list[str]] = {}
    for row in rows:
        name = row.name and spelling(row.name).removeprefix("./")
        key = str(name) if row.id is None else spelling(row.id) if type(row.id) is str else row.id
        first, captions = images.setdefault(key, (row, []))
        if first is row and row.id is None:
            _refuse_respelling(str(name), suffixes, row.where)
        if (
            name
            and row.name != first.name
            and name != spelling(first.name or "").removeprefix("./")
        ):
            raise InputError(
                f"{row.where}: id {row.id!r} is both {first.name!r} and {row.name!r}; "
                "if that field doesn't identify images, pass --column id=none"
            )
        earlier = splits.setdefault(name, row.split) if name else first.split
        if not (name or earlier or captions):  # COCO's annotations may say what its images don't
            images[key], earlier = (first._replace(split=row.split), captions), row.split
        if row.split != earlier and (name or row.split):
            raise InputError(
                f"{row.where}: image {row.name or row.id!r} is in two splits, "
                f"{earlier} and {row.split}"
            )
        # Some files repeat an image's whole list of references in each of its rows.
        if len(row.captions) == 1 or row.captions != captions:
            captions += [checked_caption(caption, row.where) for caption in row.captions]
    return [_image(*gathered) for gathered in images.values()]


def _refuse_respelling(name: str, suffixes: dict[str, list[str]], where: str) -> None:
    """a.jpg and a.png may be two photos, but beside a.JPG or a bare a it is likely one."""
    suffix = name[len(stem := without_suffixes(name)) :]
    for other in (earlier := suffixes.setdefault(stem, [])):
        if other.lower() == suffix.lower() or not (other and suffix):
            raise InputError(
                f"{where}: {name!r} may or may not be {stem + other!r}; "
                "spell them alike, or rename one"
            )
    earlier.append(suffix)


def _image(row: Row, captions: list[str]) -> CaptionedImage:
    kept = tuple(caption for caption in captions if caption is not FLAGGED)
    image_id = str(row.name) if row.id is None else row.id
    return CaptionedImage(image_id, row.name, kept, row.split, len(captions) - len(kept), row.photo)


def checked_caption(caption: object, where: str, *, allow_empty: bool = False) -> str:
    if not isinstance(caption, str):
        raise InputError(f"{where}: a caption should be text, not {caption!r:.60}")
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise InputError(
            f"{where}: the caption has {len(caption):,} characters; "
            f"the limit is {MAX_CAPTION_CHARACTERS:,}"
        )
    if not allow_empty and not caption.strip():
        raise InputError(f"{where}: the caption is empty; fill it in or remove the record")
    return caption


def split_named(name: str) -> str | None:
    """The split that is called this, as "Train", "val2014" and "test_public" are."""
    found = re.fullmatch(rf"([a-z]+)(?:[_ -]?(?:{_QUALIFIERS}))?", name.strip().lower())
    return SPLITS.get(found[1]) if found else None


def split_in(names: Iterable[str]) -> str | None:
    """The split that names such as "val2014" and "test-00000-of-00002" agree on, if any."""
    words = re.findall("[a-z]+", " ".join(names).lower())
    found = {SPLITS[word] for word in words if word in SPLITS}
    return found.pop() if len(found) == 1 else None
