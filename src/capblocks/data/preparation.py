"""``prepare``: join captions, splits, features and triplets, and store them once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from capblocks.data import version_1
from capblocks.data.catalogue import Join
from capblocks.data.extractors.pipeline import (
    DEFAULT_BACKBONE,
    extractor_settings,
    finds_objects,
    ranker_settings,
)
from capblocks.data.extractors.protocol import SceneGraphGenerator
from capblocks.data.ingredients import Ingredients
from capblocks.data.prepared import DATASET, DESCRIPTION, PreparedDataset, write_dataset
from capblocks.data.region_store import JOURNAL, RegionStore
from capblocks.data.scene_graphs import SceneGraphs, count_phrases
from capblocks.errors import InputError
from capblocks.files import digest
from capblocks.hardware import Precision, backbone_precision, pick_device
from capblocks.outputs import check_output, claimed
from capblocks.provenance import EXTERNAL


def prepare(
    captions: Any,
    out: str | Path,
    *,
    images: str | Path | None = None,
    features: str | Path | None = None,
    backbone: str | None = None,
    splits: Mapping[str, str | Path] | None = None,
    triplets: str | Path | SceneGraphGenerator | None = None,
    triplet_labels: str | Path | None = None,
    detector: str | None = None,
    scene_graphs: str | None = None,
    inventory: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    join: Join = "auto",
    device: torch.device | str | None = None,
    precision: Precision = "auto",
    batch_size: int | None = None,
    progress: bool = True,
) -> PreparedDataset:
    """Build a dataset in the folder ``out``. The same call again resumes, or returns it as it is.

    Args:
        captions: Whatever :func:`~capblocks.data.readers.read_captions` takes: a file, a folder,
            or a Hugging Face dataset.
        images: The folder of photos, unless ``captions`` holds them.
        features: Precomputed features, in place of a backbone's.
        backbone: A Hugging Face name or folder. A detector gives regions and spatial triplets;
            any other vision model gives a grid.
        splits: Files of names or ids, by split. Without them the captions' own splits hold,
            or else every image is for training. If there is no ``val``, some are held out.
        triplets: A scene-graph file, or your own generator.
        triplet_labels: The label names for that file or the inventory, if they aren't beside it.
        detector: A Hugging Face detector whose boxes give spatial triplets.
        scene_graphs: A Hugging Face model such as SigLIP, which ranks an inventory of triplets for
            each photo.
        inventory: A scene-graph file to count that inventory in, in place of the training captions.
        columns: The fields that hold the ``"image"``, ``"id"``, ``"text"`` or ``"split"``, where
            that isn't clear.
        join: Whether other files know an image by its ``"id"`` or its file ``"name"``, for when
            one image's id is another's name.
        precision: Of the backbone. By default, the 16-bit type that the hardware has. A type that
            it lacks becomes float32, and the dataset records the one that was used.
        batch_size: The photos that the backbone takes at once.
    """
    out, device = Path(out), pick_device(device)
    if features is not None and backbone is not None:
        raise InputError("give either --features or a --backbone to compute them, not both")
    if triplets is not None and detector is not None:
        raise InputError("give either --triplets or a --detector to compute them, not both")
    if scene_graphs is not None and (triplets is not None or detector is not None):
        raise InputError("--scene-graphs gives the triplets; leave out --triplets and --detector")
    if inventory is not None and scene_graphs is None:
        raise InputError("--inventory holds the triplets that --scene-graphs ranks; give that too")
    if triplet_labels is not None and not isinstance(triplets or inventory, str | Path):
        raise InputError("--triplet-labels names the labels of a --triplets file; give that too")
    if batch_size is not None and batch_size < 1:
        raise InputError(f"the batch size must be at least 1, got {batch_size}")
    check_output(out, DATASET)

    given = Ingredients(captions, columns, splits or {}, join, images, features, progress)
    given.find_photos(
        needed=features is None or bool(detector or scene_graphs) or callable(triplets)
    )
    how = backbone_precision(device, precision), progress
    source = EXTERNAL if features else extractor_settings(backbone or DEFAULT_BACKBONE, *how)
    finder = source if finds_objects(source) else None
    if detector is not None and not finds_objects(finder := extractor_settings(detector, *how)):
        raise InputError(f"{detector} is not an object detector")
    counted = None if inventory is None else count_phrases(inventory, triplet_labels)
    if scene_graphs is not None:
        finder = ranker_settings(scene_graphs, *how)
        finder["counted"] = counted and digest([sorted(counted[0].items()), counted[1]])
    preprocessing: dict[str, Any] = {
        "features": source,
        "triplets": finder if triplets is None else EXTERNAL,
    }
    running = {"device": device, "batch_size": batch_size, "progress": progress}
    given.read_triplets(triplets, triplet_labels, running)

    with claimed(out, DATASET):
        if (out / DESCRIPTION).exists():
            dataset = PreparedDataset(out)
            if not _is_made_from(dataset, given, preprocessing):
                raise InputError(
                    f"{out} holds a dataset made from other inputs; choose a new folder"
                )
        else:
            if scene_graphs is not None:  # first, so that a fault is found before the long part
                graphs = SceneGraphs(given.with_splits()[0], given.photo_digests, counted, progress)
                graphs.embed_phrases(preprocessing["triplets"], device)
            with RegionStore(out, preprocessing) as store:
                regions, table = given.store_in(store, preprocessing, running)
            (chosen, notes), fingerprint = given.with_splits(), given.fingerprint(preprocessing)
            if scene_graphs is not None:
                learnt, table = graphs.ranked({key: x.vector for key, x in store.stored.items()})
                preprocessing["triplets"] |= learnt
            description = {
                "fingerprint": fingerprint,
                "preprocessing": preprocessing,
                "feature_dim": store.width,
                "dtype": store.dtype.name,
                "regions": store.rows,
                "notes": notes,
            }
            write_dataset(out, chosen, regions, table, description)
            dataset = PreparedDataset(out)
        (out / JOURNAL).unlink(missing_ok=True)
    return dataset


def _is_made_from(dataset: PreparedDataset, given: Ingredients, preprocessing: dict) -> bool:
    if dataset.format_version == 1:
        return version_1.is_made_from(dataset, given, preprocessing)
    return dataset.fingerprint == given.fingerprint(preprocessing)
