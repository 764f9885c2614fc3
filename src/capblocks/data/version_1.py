"""Recognising the inputs of a dataset of format version 1, which recorded no digests of them."""

from pathlib import Path
from typing import Any

import numpy as np

from capblocks.data.catalogue import name_of
from capblocks.data.extractors.pipeline import PhotoPipeline
from capblocks.data.ingredients import Ingredients
from capblocks.data.prepared import DESCRIPTION, TRIPLETS, PreparedDataset
from capblocks.provenance import EXTERNAL

_PHOTOS_CHECKED = 8
_ROUNDING = 0.05  # bfloat16 on another device, as a share of the features' norm


def is_made_from(dataset: PreparedDataset, given: Ingredients, sources: dict[str, Any]) -> bool:
    """Whether it holds what these inputs give. Its own held-out images stand."""
    was_held_out = any(note.startswith("held out") for note in dataset.notes)
    stored = [
        (r["file_name"] or str(r["id"]), r["captions"], _given_split(r["split"], was_held_out))
        for r in dataset.records
    ]
    if stored != [(name_of(image), [*image.captions], image.split) for image in given.images]:
        return False
    for what, new in sources.items():
        old = dataset.preprocessing[what]
        if any((old or {}).get(key) != (new or {}).get(key) for key in ("kind", "name")):
            return False
    if (table := given.triplets) is not None and not (
        list(table.labels) == dataset.triplet_labels
        and table.rows.tobytes() == (dataset.folder / TRIPLETS).read_bytes()
    ):
        return False
    if sources["features"] == EXTERNAL:
        return all(
            np.array_equal(regions.features, dataset.example(place).features)
            for place, regions in given.read_features()
        )
    return _has_the_same_photos(dataset, given)


def _given_split(split: str, was_held_out: bool) -> str:
    return "train" if was_held_out and split == "val" else split


def _has_the_same_photos(dataset: PreparedDataset, given: Ingredients) -> bool:
    """None is newer than the dataset, and a few, extracted again, give its features."""
    written = (dataset.folder / DESCRIPTION).stat().st_mtime_ns
    if not all(isinstance(p, Path) and p.stat().st_mtime_ns <= written for p in given.photos):
        return False
    places = range(0, len(given.photos), -(-len(given.photos) // _PHOTOS_CHECKED))
    pipeline = PhotoPipeline(dataset.preprocessing["features"], None, progress=False)
    for place, found in zip(places, pipeline([given.photos[n] for n in places]), strict=True):
        # By their means, as rounding may reorder a detector's regions.
        old, new = (x.features.mean(0, np.float32) for x in (dataset.example(place), found))
        if old.shape != new.shape or np.linalg.norm(old - new) > _ROUNDING * np.linalg.norm(old):
            return False
    return True
