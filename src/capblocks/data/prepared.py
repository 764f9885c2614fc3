"""A prepared dataset: captions and triplets in JSON and arrays, and memory-mapped features."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capblocks.data.examples import Example
from capblocks.data.extractors.protocol import TOP_TRIPLETS
from capblocks.data.readers import CaptionedImage, Triplet
from capblocks.data.region_store import BOXES, FEATURES, JOURNAL, Stored, is_journal
from capblocks.data.splits import split_name
from capblocks.errors import InputError
from capblocks.files import (
    bytes_digest,
    describes,
    digest,
    read_json,
    read_versioned,
    versioned,
    write_json,
)
from capblocks.outputs import VISIBLE, Kind

DESCRIPTION, IMAGES, TRIPLETS = "dataset.json", "images.json", "triplets.bin"
DATASET = Kind(
    "a dataset",
    lambda folder: (
        describes(folder / DESCRIPTION, "dataset")
        if (folder / DESCRIPTION).exists()
        else is_journal(folder / JOURNAL)
    ),
    VISIBLE,
)

# Positions in the description's list of labels; −1 past an image's last triplet.
_TRIPLET = np.dtype([("labels", "<i4", 3), ("score", "<f4")])


class TripletTable:
    """Every image's triplets as numbers, since millions of tuples of strings would fill memory."""

    def __init__(self, images: int) -> None:
        self.rows = np.full((images, TOP_TRIPLETS), np.array(((-1, -1, -1), 0), _TRIPLET))
        self.labels: dict[str, int] = {}

    def put(self, row: int, triplets: Sequence[Sequence[Any]]) -> None:
        self.rows[row, : len(triplets)] = [
            ([self.labels.setdefault(label, len(self.labels)) for label in labels], score)
            for *labels, score in triplets
        ]

    def digest(self) -> str:
        return digest([list(self.labels), bytes_digest(self.rows)])


def write_dataset(
    folder: Path,
    images: Sequence[CaptionedImage],
    regions: Sequence[Stored],
    triplets: TripletTable | None,
    description: dict[str, Any],
) -> None:
    """Write what accompanies the features. The description comes last and marks completion."""
    records = [
        {name: getattr(image, name) for name in ("id", "file_name", "captions", "split")}
        | {"start": entry.start, "regions": entry.regions, "labels": entry.labels}
        for image, entry in zip(images, regions, strict=True)
    ]
    write_json(folder / IMAGES, records, indent=None)
    if triplets is not None:
        triplets.rows.tofile(folder / TRIPLETS)
    description |= {"triplet_labels": None if triplets is None else list(triplets.labels)}
    write_json(folder / DESCRIPTION, versioned("dataset", description))


class PreparedDataset:
    """What :func:`prepare` wrote. ``dataset["train"]`` is a ``Dataset`` of :class:`Example`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        description = read_versioned(self.folder / DESCRIPTION, "dataset")
        self.records: list[dict[str, Any]] = read_json(self.folder / IMAGES)
        self.format_version: int = description["format_version"]
        try:
            self.preprocessing: dict[str, Any] = description["preprocessing"]
            self.fingerprint: str = description["fingerprint"]
            self.notes: list[str] = description["notes"]
            self.feature_dim: int = description["feature_dim"]
            self.triplet_labels: list[str] | None = description["triplet_labels"]
            self.splits = dict(Counter(record["split"] for record in self.records))
            rows, dtype = description["regions"], description["dtype"]
        except (KeyError, TypeError) as error:
            raise InputError(f"the JSON files in {self.folder} are damaged: {error!r}") from error
        self._features = self._map(FEATURES, np.dtype(dtype), (rows, self.feature_dim))
        self._boxes = self._map(BOXES, np.dtype(np.float32), (rows, 4))
        if self.triplet_labels is not None:
            self._triplets = self._map(TRIPLETS, _TRIPLET, (len(self.records), TOP_TRIPLETS))

    def _map(self, name: str, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        path, expected = self.folder / name, shape[0] * shape[1] * dtype.itemsize
        if (size := path.stat().st_size if path.exists() else 0) != expected:
            raise InputError(f"{path} has {size:,} bytes where {expected:,} were written")
        return np.asarray(np.memmap(path, dtype, "r", shape=shape))

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return PreparedDataset, (self.folder,)  # a DataLoader's workers map the files themselves

    def __getitem__(self, split: str) -> "Split":
        if split_name(split) not in self.splits:
            raise InputError(f"{self.folder} has no split {split!r}, only {', '.join(self.splits)}")
        rows = [row for row, r in enumerate(self.records) if r["split"] == split_name(split)]
        return Split(self, rows)

    def triplets(self, row: int) -> list[Triplet] | None:
        if (names := self.triplet_labels) is None:
            return None
        found = self._triplets[row]
        return [
            Triplet(names[subject], names[predicate], names[other], score)
            for (subject, predicate, other), score in zip(
                found["labels"].tolist(), found["score"].tolist(), strict=True
            )
            if subject >= 0
        ]

    def example(self, row: int) -> Example:
        record = self.records[row]
        regions = slice(record["start"], record["start"] + record["regions"])
        boxes = self._boxes[regions]
        return Example(
            features=self._features[regions],
            captions=record["captions"],
            triplets=self.triplets(row),
            id=record["id"],
            boxes=None if np.isnan(boxes[:1]).any() else boxes,
            labels=record["labels"],
        )


class Split(torch.utils.data.Dataset):
    def __init__(self, dataset: PreparedDataset, rows: list[int]) -> None:
        self.dataset, self.rows = dataset, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Example:
        return self.dataset.example(self.rows[index])
