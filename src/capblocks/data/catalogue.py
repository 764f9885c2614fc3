"""The images of a caption file: finding them by id or name, and sorting them into splits."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

from capblocks.data.readers import (
    PHOTO_SUFFIXES,
    CaptionedImage,
    image_key,
    read_results,
    read_split,
)
from capblocks.errors import InputError

T = TypeVar("T")
Join = Literal["auto", "id", "name"]

_SPLIT_NAMES = {"dev": "val", "valid": "val", "validation": "val", "restval": "train"}
_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_TO_HOLD_OUT_FROM = 0.1, 1000, 10


def split_name(name: str) -> str:
    return _SPLIT_NAMES.get(name.lower(), name.lower())


def name_of(image: CaptionedImage) -> str:
    return image.file_name or str(image.id)


def _is_file_name(name: int | str) -> bool:
    return Path(str(name)).suffix.lower() in PHOTO_SUFFIXES


class Catalogue:
    """Finds images under whichever of their ids or file names another file uses."""

    def __init__(self, images: Sequence[CaptionedImage], join: Join = "auto") -> None:
        if join not in ("auto", "id", "name"):
            raise InputError(f"join must be auto, id or name, got {join!r}")
        self.images, self.join = images, join
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for row, image in enumerate(images):
            self._by_id[image_key(image.id)].append(row)
            self._by_name[image_key(name_of(image))].append(row)

    def __contains__(self, key: object) -> bool:
        return key in self._by_id or key in self._by_name

    def find(self, name: int | str, where: str | Path, join: Join | None = None) -> int | None:
        """The position of the one image that an id or a name means, or ``None`` if none has it."""
        key = image_key(name)
        with_id, with_name = self._by_id.get(key, []), self._by_name.get(key, [])
        either = list(dict.fromkeys(with_id + with_name))
        if _is_file_name(name):
            exact = [r for r in either if name in (self.images[r].id, self.images[r].file_name)]
            rows = exact or with_name
        else:
            rows = {"id": with_id, "name": with_name, "auto": either}[join or self.join]
        if len(rows) > 1:
            choices = " or ".join(_described(self.images[row]) for row in rows[:2])
            hint = "" if rows in (with_id, with_name) else "; say which with --join id or name"
            raise InputError(f"{where}: image {name!r} is ambiguous: it could be {choices}{hint}")
        return rows[0] if rows else None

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

    def results(self, path: Path, captions: Path) -> dict[int | str, str]:
        """The captions of a results file, under these images' ids."""
        results = read_results(path)
        # In COCO results a bare 7 is an id. Only if some aren't ids could it also mean 7.jpg.
        bare = [image_key(name) for name in results if not _is_file_name(name)]
        stems = any(key in self._by_name and key not in self._by_id for key in bare)
        join = "id" if self.join == "auto" and not stems else self.join
        joined: dict[int | str, str] = {}
        for number, (name, caption) in enumerate(results.items(), 1):
            where = f"{path}, result {number}"
            if (row := self.find(name, where, join)) is None:
                raise InputError(f"{where}: image {name!r} isn't in {captions}")
            if (image := self.images[row]).id in joined:
                raise InputError(
                    f"{where}: image {name!r} is id {image.id!r}, which already has a result"
                )
            if not image.captions:
                raise InputError(f"{where}: image {name!r} has no reference captions in {captions}")
            joined[image.id] = caption
        return joined


def _described(image: CaptionedImage) -> str:
    has_both = image.file_name not in (None, image.id)
    return f"id {image.id!r} ({image.file_name})" if has_both else name_of(image)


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
