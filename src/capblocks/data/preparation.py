"""``prepare``: join captions, splits, features and triplets, and store them once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from capblocks.data.catalogue import Catalogue, Join, hold_out_validation, name_of
from capblocks.data.extractors.pipeline import (
    DEFAULT_BACKBONE,
    EXTERNAL,
    PhotoPipeline,
    extractor_settings,
    finds_objects,
)
from capblocks.data.extractors.protocol import TOP_TRIPLETS, Extracted, SceneGraphGenerator
from capblocks.data.photo_folder import locate_photos
from capblocks.data.prepared import DESCRIPTION, PreparedDataset, TripletTable, write_dataset
from capblocks.data.readers import CaptionedImage, read_captions, read_features, read_triplets
from capblocks.data.region_store import JOURNAL, RegionStore, Stored
from capblocks.errors import InputError
from capblocks.files import claimed, digest


def prepare(
    captions: str | Path,
    out: str | Path,
    *,
    images: str | Path | None = None,
    features: str | Path | None = None,
    backbone: str | None = None,
    splits: Mapping[str, str | Path] | None = None,
    triplets: str | Path | SceneGraphGenerator | None = None,
    triplet_labels: str | Path | None = None,
    detector: str | None = None,
    join: Join = "auto",
    device: torch.device | str | None = None,
    progress: bool = True,
) -> PreparedDataset:
    """Build a dataset in the folder ``out``. The same call again resumes, or returns it as it is.

    Args:
        captions: A caption file in any of the supported formats.
        images: The folder of photos.
        features: Precomputed features, in place of a backbone's.
        backbone: A Hugging Face name or folder. A detector gives regions and spatial triplets;
            any other vision model gives a grid.
        splits: Files of names or ids, by split. Without them the caption file's own splits hold,
            or else every image is for training. If there is no ``val``, some are held out.
        triplets: A scene-graph file, or your own generator.
        triplet_labels: The label names for that file, if they aren't beside it.
        detector: A Hugging Face detector whose boxes give spatial triplets.
        join: Whether other files know an image by its ``"id"`` or its file ``"name"``, for when
            one image's id is another's name.
    """
    out, captions = Path(out), Path(captions)
    if features is None and images is None:
        raise InputError("give a folder of photos (--images) or precomputed --features")
    if features is not None and backbone is not None:
        raise InputError("give either --features or a --backbone to compute them, not both")
    if triplets is not None and detector is not None:
        raise InputError("give either --triplets or a --detector to compute them, not both")
    if images is None and (detector is not None or callable(triplets)):
        raise InputError("computing triplets needs the photos (--images)")
    if triplet_labels is not None and not isinstance(triplets, str | Path):
        raise InputError("--triplet-labels names the labels of a --triplets file; give that too")

    chosen, notes = _choose_images(captions, splits or {}, join)
    catalogue = Catalogue(chosen, join)
    preprocessing = _preprocessing(features is not None, backbone, triplets is not None, detector)
    region_source = None if features is not None else preprocessing["features"]
    triplet_source = preprocessing["triplets"] if triplets is None else triplets
    triplet_source = None if isinstance(triplet_source, str | Path) else triplet_source
    uses_photos = images is not None and (region_source or triplet_source)
    photos = locate_photos(Path(str(images)), chosen) if uses_photos else []
    photo_stamps = [_stamp(photo) for photo in photos]

    table = None if preprocessing["triplets"] is None else TripletTable(len(chosen))
    if table is not None and isinstance(triplets, str | Path):
        labels = None if triplet_labels is None else Path(triplet_labels)
        graphs = read_triplets(triplets, top=TOP_TRIPLETS, labels=labels)
        joined = catalogue.each_once(graphs, Path(triplets), "triplets")
        for row, graph in tqdm(joined, "triplets", len(chosen), disable=not progress):
            table.put(row, graph)

    files = features, triplets, triplet_labels
    sources = [_stamp(Path(path)) for path in files if isinstance(path, str | Path)]
    generator = _function_name(triplets) if callable(triplets) else ""
    settings = [preprocessing, sources, generator, join]
    fingerprint = digest([settings, photo_stamps, [[*vars(image).values()] for image in chosen]])
    with claimed(out, DESCRIPTION, JOURNAL):
        if (out / DESCRIPTION).exists():
            if (dataset := PreparedDataset(out)).fingerprint != fingerprint:
                raise InputError(
                    f"{out} holds a dataset made from other inputs; choose a new folder"
                )
            (out / JOURNAL).unlink(missing_ok=True)  # a crash may have come just before this
            return dataset
        with RegionStore(out, settings) as store:
            if todo := [row for row, stamp in enumerate(photo_stamps) if stamp not in store.stored]:
                pipeline = PhotoPipeline(region_source, triplet_source, device, progress=progress)
                found = pipeline([photos[row] for row in todo])
                done = len(photos) - len(todo)
                bar = tqdm(found, "photos", len(photos), initial=done, disable=not progress)
                for extracted, row in zip(bar, todo, strict=True):
                    store.add(photo_stamps[row], extracted, str(photos[row]))
            regions = [store.stored[stamp] for stamp in photo_stamps]
            if table is not None and triplet_source is not None:
                for row, entry in enumerate(regions):
                    table.put(row, entry.triplets)
            if features is not None:
                regions = _copy_features(Path(features), catalogue, store, progress)
        description = {
            "fingerprint": fingerprint,
            "preprocessing": preprocessing,
            "feature_dim": store.width,
            "dtype": store.dtype.name,
            "regions": store.rows,
            "notes": notes,
        }
        write_dataset(out, chosen, regions, table, description)
        (out / JOURNAL).unlink()
    return PreparedDataset(out)


def _choose_images(
    captions: Path, splits: Mapping[str, str | Path], join: Join
) -> tuple[list[CaptionedImage], list[str]]:
    """The images to prepare, each with its split, and notes on what was left out or moved."""
    listed = read_captions(captions)
    captioned = [image for image in listed if image.captions]
    if splits:
        lists = {split: Path(path) for split, path in splits.items()}
        chosen = Catalogue(listed, join).split_by(lists, captions)
    elif any(image.split for image in captioned):
        chosen = [image for image in captioned if image.split]
    else:
        chosen = [replace(image, split="train") for image in captioned]
    if not chosen:
        raise InputError(f"{captions}: there are no captioned images to prepare")
    notes = []
    if left_out := len(captioned) - len(chosen):
        lines = sum(len(i.captions) for i in captioned) - sum(len(i.captions) for i in chosen)
        notes.append(f"left out {lines:,} captions of {left_out:,} images that are in no split")
    if blank := len(listed) - len(captioned):
        notes.append(f"left out {blank:,} images that have no captions")
    if not any(image.split == "val" for image in chosen):
        chosen = hold_out_validation(chosen)
        if held := sum(image.split == "val" for image in chosen):
            notes.append(f"held out {held:,} training images as val, since none were given")
    return chosen, notes


def _preprocessing(
    has_features: bool, backbone: str | None, has_triplets: bool, detector: str | None
) -> dict[str, Any]:
    features = EXTERNAL if has_features else extractor_settings(backbone or DEFAULT_BACKBONE)
    triplets = features if finds_objects(features) else None
    if detector is not None and not finds_objects(triplets := extractor_settings(detector)):
        raise InputError(f"{detector} is not an object detector")
    return {"features": features, "triplets": EXTERNAL if has_triplets else triplets}


def _copy_features(
    path: Path, catalogue: Catalogue, store: RegionStore, progress: bool
) -> list[Stored]:
    stamps = [f"features of {image.id}, {name_of(image)}" for image in catalogue.images]
    joined = catalogue.each_once(read_features(path, catalogue), path, "features")
    for row, regions in tqdm(joined, "features", len(stamps), disable=not progress):
        if stamps[row] not in store.stored:
            store.add(stamps[row], Extracted(*regions), f"{path}: {catalogue.images[row].id}")
    return [store.stored[stamp] for stamp in stamps]


def _function_name(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)


def _stamp(path: Path) -> str:
    """Changes when the file does, or any file in the folder, which may hold the output too."""
    files = [*path.iterdir(), *path.glob("*.lmdb/data.mdb")] if path.is_dir() else [path]
    # Reading an LMDB touches its lock file.
    stats = [(f.name, f.stat()) for f in files if f.is_file() and f.name != "lock.mdb"]
    return digest([str(path.resolve()), sorted((n, s.st_size, s.st_mtime_ns) for n, s in stats)])
