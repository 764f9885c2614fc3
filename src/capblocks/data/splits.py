"""Which images are for training, and which are held out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from capblocks.data.catalogue import Catalogue, name_of
from capblocks.data.readers import read_split
from capblocks.data.readers.captions.records import SPLITS, split_named
from capblocks.errors import InputError
from capblocks.files import digest

_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.1, 2, 1000
_FEWEST_TO_HOLD_OUT_FROM = 10


def split_name(name: str) -> str:
    return SPLITS.get(name.lower(), name.lower())


def given_splits(
    catalogue: Catalogue, lists: Mapping[str, str | Path], captions: object, by_folder: bool
) -> dict[int, str]:
    """The split of each image that has one and has captions, by its position."""
    if lists:
        return _listed(catalogue, lists, captions)
    captioned = {row: image for row, image in enumerate(catalogue.images) if image.captions}
    if any(image.split for image in captioned.values()):
        return {row: image.split for row, image in captioned.items() if image.split}
    names = {row: name_of(image) for row, image in captioned.items()}
    return splits_of_folders(names if by_folder else {}) or dict.fromkeys(captioned, "train")


def _listed(
    catalogue: Catalogue, lists: Mapping[str, str | Path], captions: object
) -> dict[int, str]:
    splits: dict[int, str] = {}
    by_name: dict[str, tuple[str, str | Path]] = {}  # several ids may share one photo
    for split, path in lists.items():
        for entry in read_split(path):
            row = catalogue.find(entry, path)
            if row is None or not ((image := catalogue.images[row]).captions or image.flagged):
                raise InputError(f"{path}: {entry} has no captions in {captions}")
            other, other_path = by_name.setdefault(name_of(image), (split_name(split), path))
            if other != split_name(split):
                raise InputError(
                    f"{path}: {entry} is in two splits, {split} and {other} ({other_path})"
                )
            if image.captions:
                splits[row] = other
    return dict(sorted(splits.items()))


def splits_of_folders(names: Mapping[int, str]) -> dict[int, str]:
    """Each photo's split, where there is a folder such as train/ and one such as val/ or test/.

    Photos in neither are trained on. One such folder alone says nothing: it may hold trains.
    """
    folders = {row: map(split_named, name.split("/")[:-1]) for row, name in names.items()}
    splits = {row: next(filter(None, named), None) for row, named in folders.items()}
    if not ("train" in splits.values() and {"val", "test"} & set(splits.values())):
        return {}
    return {row: split or "train" for row, split in splits.items()}


def held_out(keys: Sequence[str], contents: Sequence[str]) -> set[str]:
    """The contents of about a tenth of the training images.

    Each image draws a number from its key, and those below a bar are held out, unless a copy is
    above it. More images only lower the bar, so one that was trained on is never held out later.
    """
    draws = {key: int(digest(["held out", key]), 16) / 2**64 for key in keys}
    highest: dict[str, float] = {}
    for key, content in zip(keys, contents, strict=True):
        highest[content] = max(highest.get(content, 0), draws[key])
    if len(contents) < _FEWEST_TO_HOLD_OUT_FROM or len(highest) <= _FEWEST_HELD_OUT:
        return set()
    bar = min([_HELD_OUT_SHARE, *sorted(draws.values())[_MOST_HELD_OUT:][:1]])
    ranked = sorted(highest, key=highest.__getitem__)[:-1]
    return {one for n, one in enumerate(ranked) if n < _FEWEST_HELD_OUT or highest[one] < bar}
