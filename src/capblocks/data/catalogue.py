"""The images of a caption file: finding them by id or name, and sorting them into splits."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

from capblocks.data.readers import PHOTO_SUFFIXES, CaptionedImage, image_key, read_split
from capblocks.errors import InputError

T = TypeVar("T")
Join = Literal["auto", "id", "name"]

_SPLIT_NAMES = {"dev": "val", "valid": "val", "validation": "val", "restval": "train"}
_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_TO_HOLD_OUT_FROM = 0.1, 1000, 10


def split_name(name: str) -> str:
    return _SPLIT_NAMES.get(name.lower(), name.lower())


def name_of(image: CaptionedImage) -> str:
    return image.file_name or str(image.id)


class Catalogue:
    """Finds images under whichever of their ids or file names another file uses."""

    def __init__(self, images: Sequence[CaptionedImage], join: Join = "auto") -> None:
        if join not in ("auto", "id", "name"):
            raise InputError(f"join must be auto, id or name, got {join!r}")
        self.images, self.join = images, join
        self._by_id = {image_key(image.id): row for row, image in enumerate(images)}
        self._by_name = {image_key(name_of(image)): row for row, image in enumerate(images)}

    def __contains__(self, key: object) -> bool:
        return key in self._by_id or key in self._by_name

    def find(self, id_or_name: int | str, source: Path) -> int | None:
        """The image's position, or ``None`` if there is no such image."""
        key = image_key(id_or_name)
        by_id, by_name = self._by_id.get(key), self._by_name.get(key)
        is_file = Path(str(id_or_name)).suffix.lower() in PHOTO_SUFFIXES
        if is_file or self.join != "auto":
            return by_name if is_file or self.join == "name" else by_id
        if by_id is not None and by_name is not None and by_id != by_name:
            raise InputError(
                f"{source}: {id_or_name!r} is the id of {name_of(self.images[by_id])} and the name "
                f"of {name_of(self.images[by_name])}; say which with --join id or --join name"
            )
        return by_name if by_id is None else by_id

    def each_once(
        self, records: Iterable[tuple[str, T]], source: Path, what: str
    ) -> Iterator[tuple[int, T]]:
        """Pass on the records of these images, and require exactly one for each."""
        lacking = set(range(len(self.images)))
        for key, record in records:
            if (row := self.find(key, source)) is None:
                continue
            if row not in lacking:
                raise InputError(f"{source}: {name_of(self.images[row])} has {what} twice")
            lacking.remove(row)
            yield row, record
        if lacking:
            others = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
            raise InputError(
                f"{source}: no {what} for {name_of(self.images[min(lacking)])}{others}"
            )

    def split_by(self, lists: Mapping[str, Path], captions: Path) -> list[CaptionedImage]:
        """The images that the split files name, each with its split."""
        splits: dict[int, tuple[str, Path]] = {}
        for split, path in lists.items():
            for entry in read_split(path):
                row = self.find(entry, path)
                if row is None or not self.images[row].captions:
                    raise InputError(f"{path}: {entry} has no captions in {captions}")
                other, other_path = splits.setdefault(row, (split_name(split), path))
                if other != split_name(split):
                    raise InputError(
                        f"{path}: {entry} is in two splits, {split} and {other} ({other_path})"
                    )
        return [replace(self.images[row], split=splits[row][0]) for row in sorted(splits)]


def hold_out_validation(images: Sequence[CaptionedImage]) -> list[CaptionedImage]:
    """Move a fixed random tenth of the training images, 1,000 at most, to ``val``."""
    train = [row for row, image in enumerate(images) if image.split == "train"]
    if len(train) < _FEWEST_TO_HOLD_OUT_FROM:
        return list(images)
    count = min(_MOST_HELD_OUT, max(2, round(_HELD_OUT_SHARE * len(train))))
    train.sort(key=lambda row: image_key(name_of(images[row])))
    held = set(random.Random(0).sample(train, count))
    return [
        replace(image, split="val") if row in held else image for row, image in enumerate(images)
    ]
