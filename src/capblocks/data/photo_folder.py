"""Finding photos on disk."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from capblocks.data.catalogue import name_of
from capblocks.data.readers import PHOTO_SUFFIXES, CaptionedImage, image_key
from capblocks.errors import InputError


def photos_under(folder: Path) -> list[Path]:
    """The photos in a folder and its subfolders, by name, without hidden files."""
    if not folder.is_dir():
        raise InputError(f"there is no folder of photos at {folder}")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PHOTO_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    )


def expand_photos(paths: Iterable[str | Path]) -> list[Path]:
    """The photos that a list of files and folders names, each once."""
    photos = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"there is no photo or folder at {path}")
        if not (found := photos_under(path) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no photos")
        photos += found
    return list({photo.absolute(): photo for photo in photos}.values())


def locate_photos(folder: Path, images: Sequence[CaptionedImage]) -> list[Path]:
    """Each image's photo: where the caption file says, or else the one file with its key."""
    by_key: dict[str, list[Path]] | None = None
    located = []
    for image in images:
        name = Path(name_of(image).replace("\\", "/"))
        # A caption file may not point outside the folder.
        if not name.is_absolute() and ".." not in name.parts and (folder / name).is_file():
            located.append(folder / name)
            continue
        if by_key is None:
            by_key = defaultdict(list)
            for photo in photos_under(folder):
                by_key[image_key(photo.name)].append(photo)
        matches = by_key[image_key(name.name)]
        if not matches:
            raise InputError(f"{folder} has no photo for {name_of(image)}")
        if len(matches) > 1:
            raise InputError(f"{name_of(image)} could be {matches[0]} or {matches[1]}")
        located.append(matches[0])
    return located
