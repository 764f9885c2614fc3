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

FEATURES, BOXES, JOURNAL = "features.bin", "boxes.bin", "journal.jsonl"
_IMAGES_PER_COMMIT = 256
_BOX_BYTES = 4 * 4


class Stored(NamedTuple):
    start: int
    regions: int
    labels: Any
    triplets: Any


class RegionStore:
    """Two flat arrays, and a journal that lists an image only once its rows are safely on disk.

    Images are filed under a stamp that changes with their source. A journal that was written
    with other ``settings`` is discarded.
    """

    def __init__(self, folder: Path, settings: Any) -> None:
        self.stored: dict[str, Stored] = {}
        self.width, self.dtype, self.rows = 0, np.dtype(np.float16), 0
        self._pending: list[str] = []
        header = json.dumps(settings, sort_keys=True).encode()
        self._journal, self._features, self._boxes = (
            (folder / name).open("a+b") for name in (JOURNAL, FEATURES, BOXES)
        )
        self._journal.seek(0)
        lines = self._journal.read().split(b"\n")[:-1]  # the last piece is empty or cut short
        kept = [header, *takewhile(self._recover, lines[1:])] if lines[:1] == [header] else []
        self._journal.truncate(sum(len(line) + 1 for line in kept))
        self._features.truncate(self.rows * self.width * self.dtype.itemsize)
        self._boxes.truncate(self.rows * _BOX_BYTES)
        if not kept:
            self._journal.write(header + b"\n")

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
        features, boxes = found.features, found.boxes
        if len(features) and not self.rows:
            self.width, self.dtype = features.shape[1], features.dtype
        if len(features) and not np.can_cast(features.dtype, self.dtype):
            raise InputError(f"{name} has {features.dtype} features; earlier ones are {self.dtype}")
        boxes = np.full((len(features), 4), np.nan) if boxes is None else boxes
        self._features.write(features.astype(self.dtype, copy=False).tobytes())
        self._boxes.write(boxes.astype(np.float32, copy=False).tobytes())
        self.stored[stamp] = entry = Stored(self.rows, len(features), found.labels, found.triplets)
        self.rows += len(features)
        self._pending.append(json.dumps([stamp, self.width, self.dtype.name, *entry]) + "\n")
        if len(self._pending) >= _IMAGES_PER_COMMIT:
            self._commit()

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
