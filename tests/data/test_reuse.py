"""Earlier work is reused only if its inputs had the same content."""

import os
import random
import shutil

import numpy as np
import pytest
import torch

from capblocks.data.region_store import RegionStore
from capblocks.errors import InputError
from capblocks.inference import caption, evaluate
from tests.data.samples import (
    assert_same_weights,
    draw_scenes,
    dump,
    interrupt,
    photo_names,
    prepare_scenes,
    train_quickly,
    write_features,
)


@pytest.fixture
def scenes(tmp_path):
    return draw_scenes(tmp_path / "scenes")


def refused(*arguments, **options):
    with pytest.raises(InputError, match="made from other inputs"):
        prepare_scenes(*arguments, **options)


def test_files_that_moved_are_the_same_and_files_that_kept_their_dates_are_not(scenes, tmp_path):
    write_features(features := tmp_path / "features", photo_names(scenes))
    for out, changed, options in [
        ("a", scenes / "val-0000.png", {}),
        ("b", features / "val-0000.png.npz", {"features": features}),
    ]:
        prepare_scenes(scenes, tmp_path / out, **options)
        moved = shutil.copytree(scenes, tmp_path / f"moved {out}", copy_function=shutil.copy)
        prepare_scenes(moved, tmp_path / out, **options)
        was = changed.stat()
        shutil.copy(str(changed).replace("val-0000", "test-0000"), changed)
        os.utime(changed, ns=(was.st_atime_ns, was.st_mtime_ns))
        refused(scenes, tmp_path / out, **options)


def generator(last):
    """They share a name and their code, and differ on one photo only."""
    count = iter(range(1, 1000))
    return lambda photos: [[("a", "on", last if next(count) == 20 else "b")] for _ in photos]


def test_a_generator_is_known_by_what_it_gives(scenes, tmp_path, monkeypatch):
    interrupt(monkeypatch, RegionStore, "add", 12)
    with pytest.raises(KeyboardInterrupt):
        prepare_scenes(scenes, tmp_path / "data", triplets=lambda p: [[("x", "y", "z")]] * len(p))
    for _ in range(2):
        dataset = prepare_scenes(scenes, tmp_path / "data", triplets=generator("c"))
        assert dataset.triplet_labels == ["a", "on", "b", "c"]
    refused(scenes, tmp_path / "data", triplets=generator("d"))


def test_the_label_names_beside_a_scene_graph_file_count(scenes, tmp_path):
    names = photo_names(scenes)
    graph = {"bbox_labels": [1, 2], "bbox_scores": [1, 1], "rel_pairs": [[0, 1]]}
    graph |= {"rel_labels": [1], "rel_scores": [1]}
    graphs = dump(tmp_path / "custom_prediction.json", dict.fromkeys(range(len(names)), graph))
    info = {"idx_to_files": names, "ind_to_predicates": ["", "on"]}
    dump(tmp_path / "custom_data_info.json", info | {"ind_to_classes": ["", "cat", "mat"]})
    prepare_scenes(scenes, tmp_path / "data", triplets=graphs)
    dump(tmp_path / "custom_data_info.json", info | {"ind_to_classes": ["", "dog", "mat"]})
    refused(scenes, tmp_path / "data", triplets=graphs)


class Noisy:
    """Augments its features with each of the usual sources of random numbers."""

    def __init__(self, level, own=None):
        self.level, self.own = level, own

    def __len__(self):
        return 12

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + (self.own.random() if self.own else 0)
        return torch.rand(2, 4) + noise + self.level * (index == 11), [f"number {index}"]


def test_a_run_knows_its_own_dataset_by_its_features_too(tmp_path):
    first = train_quickly({"train": Noisy(0)}, tmp_path)
    assert_same_weights(train_quickly({"train": Noisy(0)}, tmp_path), first)
    with pytest.raises(InputError, match="holds a run with inputs"):
        train_quickly({"train": Noisy(1)}, tmp_path)


def test_a_dataset_that_never_repeats_itself_can_still_resume(tmp_path):
    models = [train_quickly({"train": Noisy(0, random.Random(n))}, tmp_path) for n in range(2)]
    assert_same_weights(*models)


def test_a_model_that_records_its_extractor_refuses_features_from_elsewhere(scenes, tmp_path):
    data = prepare_scenes(scenes, tmp_path / "data")
    model, features = train_quickly(data, tmp_path / "run"), tmp_path / "features"
    write_features(features, photo_names(scenes), width=data.feature_dim)
    other = prepare_scenes(scenes, tmp_path / "other", features=features)
    for use in (
        lambda: evaluate(model, other),
        lambda: evaluate(model, torch.utils.data.Subset(other["val"], [0, 1])),
        lambda: caption(model, scenes, features=features, progress=False),
        lambda: train_quickly(other, tmp_path / "again", start_from=tmp_path / "run", xe_epochs=1),
    ):
        with pytest.raises(InputError, match=r"from the shapes extractor, but .* made outside"):
            use()
