"""Which of many images' names another file's spelling means."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from capblocks.data.readers.keys import ARRAY_SUFFIXES, image_key, spelling, without_suffixes

_COCO_PREFIX = re.compile(r"COCO_[a-z]+[0-9]{4}_", re.IGNORECASE)


class Name(NamedTuple):
    folders: tuple[str, ...]
    file: str
    key: str

    @staticmethod
    def of(id_or_name: int | str) -> "Name":
        *folders, file = spelling(id_or_name).split("/")
        file = without_suffixes(file, ARRAY_SUFFIXES)
        # COCO's prefix says what the folder would, wherever the photo is kept.
        kept = () if _COCO_PREFIX.match(file) else (f for f in folders if f not in ("", ".", ".."))
        return Name(tuple(kept), file, image_key(file))

    def closeness(self, other: "Name") -> tuple[int, int]:
        """How well two names that can mean one image agree: in their folders, and in the rest."""
        shared = min(len(self.folders), len(other.folders))
        stems_agree = without_suffixes(self.file) == without_suffixes(other.file)
        return 2 * shared + (self.folders == other.folders), stems_agree + (self.file == other.file)


class Names:
    """Two names can mean one image if their keys agree, and one's folders end the other's.

    >>> names = Names(["cats/001.jpg", "dogs/001.jpg", "7.jpg", "007.jpg"])
    >>> [names.closest(Name.of(n)) for n in ("/pets/dogs/1", "birds/001.jpg", "001.jpg", "7.npy")]
    [[1], [], [0, 1], [2]]
    """

    def __init__(self, names: Iterable[int | str]) -> None:
        self.names = list(map(Name.of, names))
        self._ending_in: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._whole: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for row, (folders, _, key) in enumerate(self.names):
            self._whole[(*folders, key)].append(row)
            for start in range(1, len(folders) + 1):
                self._ending_in[(*folders[start:], key)].append(row)

    def closest(self, name: Name) -> list[int]:
        """The position of the name that agrees best. More than one means that it is ambiguous."""
        parts = (*name.folders, name.key)
        rows = [row for start in range(len(parts)) for row in self._whole.get(parts[start:], ())]
        rows += self._ending_in.get(parts, ())
        if len(rows) < 2:
            return rows
        scores = [name.closeness(self.names[row]) for row in rows]
        best = tuple(map(max, zip(*scores, strict=True)))
        return [row for row, score in zip(rows, scores, strict=True) if score == best] or rows
