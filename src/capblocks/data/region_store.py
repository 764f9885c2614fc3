"""Appending images' regions to disk, in a way that an interrupted extraction can resume."""

import json
import os
from itertools import takewhile
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np

from capblocks.data.extractors.protocol import Extracted
from capblocks.errors import InputError
from capblocks.files import replacing, versioned

FEATURES, BOXES, JOURNAL = "features.bin", "boxes.bin", "journal.jsonl"
_IMAGES_PER_COMMIT = 256
_BOX_BYTES = 4 * 4


class Stored(NamedTuple):
    start: int
    regions: int
    labels: Any
    triplets: Any
    vector: str | None = None


def is_journal(path: Path) -> bool:
    with path.open("rb") as file:
        match json.loads(file.readline(2**16)):
            case {"format": "capblocks-journal"}:
                return True
            case [{"features": {"kind": _}, "triplets": _}, list(), str(), str()]:  # version 1
                return True
    return False


class RegionStore:
    """Two flat arrays, and a journal that lists an image only once its rows are safely on disk.

    Photos are filed under the digest of their content. A journal that was written with other
    ``settings`` is discarded.
    """

    def __init__(self, folder: Path, settings: Any) -> None:
        self.stored: dict[str, Stored] = {}
        self.width, self.dtype, self.rows = 0, np.dtype(np.float16), 0
        self._pending: list[str] = []
        header = json.dumps(versioned("journal", {"settings": settings}), sort_keys=True).encode()
        journal = folder / JOURNAL
        # The last piece is empty or cut short.
        lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
        if lines[:1] != [header]:
            with replacing(journal) as draft:  # first, since it marks the folder as ours
                draft.write_bytes(header + b"\n")
            lines = []
        self._journal, self._features, self._boxes = (
            (folder / name).open("a+b") for name in (JOURNAL, FEATURES, BOXES)
        )
        kept = [header, *takewhile(self._recover, lines[1:])]
        self._journal.truncate(sum(len(line) + 1 for line in kept))
        self._features.truncate(self.rows * self.width * self.dtype.itemsize)
        self._boxes.truncate(self.rows * _BOX_BYTES)

    def _recover(self, line: bytes) -> bool:
        """Take on a journal's entry, unless it is damaged or the arrays have lost its rows."""
        try:
            stamp, width, dtype_name, *fields = json.loads(line)
            entry, dtype = Stored(*fields), np.dtype(dtype_name)
        except (ValueError, TypeError):
            return False
        rows = entry.start + entry.regions
        for file, row_bytes in (self._features, width * dtype.itemsize), (self._boxes, _BOX_BYTES):
            if os.fstat(file.fileno()).st_size < rows * row_bytes:
                return False
        self.stored[stamp], self.width, self.dtype, self.rows = entry, width, dtype, rows
        return True

    def add(self, stamp: str, found: Extracted, name: str) -> None:
        self.stored[stamp] = entry = self.append(found, name)
        self._pending.append(json.dumps([stamp, self.width, self.dtype.name, *entry]) + "\n")
        if len(self._pending) >= _IMAGES_PER_COMMIT:
            self._commit()

    def append(self, found: Extracted, name: str) -> Stored:
        """Without the journal, for rows that cost no more to write again than to recognise."""
        features, boxes = found.features, found.boxes
        if len(features) and not self.rows:
            self.width, self.dtype = features.shape[1], features.dtype
        if len(features) and not np.can_cast(features.dtype, self.dtype):
            raise InputError(f"{name} has {features.dtype} features; earlier ones are {self.dtype}")
        boxes = np.full((len(features), 4), np.nan) if boxes is None else boxes
        self._features.write(features.astype(self.dtype, copy=False).tobytes())
        self._boxes.write(boxes.astype(np.float32, copy=False).tobytes())
        self.rows += len(features)
        start = self.rows - len(features)
        return Stored(start, len(features), found.labels, found.triplets, found.vector)

    def _commit(self) -> None:
        for file in self._features, self._boxes:
            file.flush()
            os.fsync(file.fileno())
        pending, self._pending = self._pending, []
        self._journal.write("".join(pending).encode())
        self._journal.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        with self._journal, self._features, self._boxes:
            self._commit()
