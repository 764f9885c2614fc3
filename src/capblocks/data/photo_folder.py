"""Finding photos on disk."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from capblocks.data.catalogue import Catalogue, name_of
from capblocks.data.examples import Examples, example_at
from capblocks.data.names import Name
from capblocks.data.prepared import Split
from capblocks.data.readers import CaptionedImage
from capblocks.data.readers.captions.arrow import is_dataset, photos_in
from capblocks.data.readers.files import files_under
from capblocks.data.readers.keys import is_photo_name
from capblocks.data.readers.photos import Photo
from capblocks.errors import InputError

_TABLES = {".csv", ".tsv", ".json", ".jsonl"}  # expected beside photos, so no cause for alarm


def expand_photos(paths: Iterable[str | Path], progress: bool) -> dict[Path, str]:
    """The photos that a list of files and folders names, each once, with a name of its own.

    That is its path within the folder that was given, or its whole path if two would share one.
    """
    found: dict[Path, tuple[Path, str]] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"there is no photo or folder at {path}")
        folder = path if path.is_dir() else path.parent
        for photo in _photos_under(path, progress) if path.is_dir() else [path]:
            found.setdefault(photo.absolute(), (photo, photo.relative_to(folder).as_posix()))
    uses = Counter(name for _, name in found.values())
    return {photo: name if uses[name] == 1 else str(photo) for photo, name in found.values()}


def _photos_under(folder: Path, progress: bool) -> list[Path]:
    files, skipped = files_under(folder)
    if not (photos := [file for file in files if is_photo_name(file.name)]):
        raise InputError(f"{folder} holds no photos")
    kinds = Counter(f.suffix.lower() or "unsuffixed" for f in files if not is_photo_name(f.name))
    kinds += Counter("hidden" if path.name.startswith(".") else "unreachable" for path in skipped)
    if kinds.keys() - (set() if progress else _TABLES):
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        message = (
            f"{folder}: skipped {kinds.total():,} besides the {len(photos):,} photos: {counts}"
        )
        warnings.warn(message, stacklevel=2)
    return photos


def photos_of(images: Sequence[CaptionedImage], rows: Sequence[int], source: Any) -> list[Photo]:
    """The photos of some of these images, from a folder or from a dataset that holds them."""
    if not (held := photos_in(source) if is_dataset(source) else {}):
        return [*locate_photos(Path(source), Catalogue(images, wanted=rows))]
    names = [name_of(images[row]) for row in rows]
    if lacking := [name for name in names if name not in held]:
        raise InputError(f"the dataset has no photo for {lacking[0]}")
    return [held[name] for name in names]


def photos_of_examples(examples: Examples, source: Any) -> list[tuple[Any, Photo]]:
    """Each example's id and photo. In a user's own dataset, the id is the photo's name."""
    if isinstance(examples, Split):
        records, rows = examples.dataset.records, examples.rows
        images = [CaptionedImage(r["id"], r["file_name"], (), None) for r in records]
    else:
        rows = list(range(len(examples)))
        ids: list[Any] = [example_at(examples, row).id for row in rows]
        images = [CaptionedImage(image, None, (), None) for image in ids]
    return list(zip((images[row].id for row in rows), photos_of(images, rows, source), strict=True))


def locate_photos(folder: Path, catalogue: Catalogue) -> list[Path]:
    """Each wanted image's photo: where its name says, or else the one file that it can mean."""
    if not folder.is_dir():
        raise InputError(f"there is no folder of photos at {folder}")
    names = {row: Path(name_of(catalogue.images[row])) for row in catalogue.wanted}
    located = {
        row: folder / name
        for row, name in names.items()
        # A caption file may not point outside the folder.
        if not name.is_absolute() and ".." not in name.parts and (folder / name).is_file()
    }
    if lacking := [row for row in names if row not in located]:
        files = (file for file in files_under(folder)[0] if is_photo_name(file.name))
        photos = [file.relative_to(folder).as_posix() for file in files]
        matches = Catalogue(catalogue.images, wanted=lacking).matches(photos, folder)
        for row in lacking:
            # A photo outside any folder doesn't stand in for one that its own folder lacks.
            has_own = any((folder / own).is_dir() for own in Name.of(str(names[row])).folders[-1:])
            if row not in matches or (has_own and "/" not in photos[matches[row]]):
                raise InputError(f"{folder} has no photo for {name_of(catalogue.images[row])}")
            located[row] = folder / photos[matches[row]]
    return [located[row] for row in names]
