"""What every caption format is read into, and the checks that they share."""

from dataclasses import dataclass

from capblocks.data.readers.limits import MAX_CAPTION_CHARACTERS
from capblocks.errors import InputError

_SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    "test": "test",
}


@dataclass(frozen=True)
class CaptionedImage:
    """An image and its reference captions.

    Attributes:
        id: The `image_id` for a COCO results file; the file name where a format has no ids.
        file_name: The photo's path, relative to the photo folder.
        captions: Raw text, in the file's order.
        split: "train", "val" or "test", where the file says.
    """

    id: int | str
    file_name: str | None
    captions: tuple[str, ...]
    split: str | None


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


def checked_split(split: object, where: str) -> str | None:
    name = "" if split is None else str(split).strip().lower()
    if name and name not in _SPLITS:
        raise InputError(f"{where}: unknown split {split!r:.60}; use train, val or test")
    return _SPLITS.get(name)


def relative_path(*parts: str) -> str:
    """Join the parts with forward slashes, which open on every system."""
    return "/".join(part.strip() for part in parts if part).replace("\\", "/")
