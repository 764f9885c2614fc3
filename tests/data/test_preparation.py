import json
import pickle

import numpy as np
import pytest

from capblocks.data import prepare
from capblocks.data.summary import describe, triplet_word_share
from capblocks.errors import InputError
from tests.data.samples import (
    COUNTS,
    contents,
    draw_scenes,
    dump,
    photo_names,
    prepare_scenes,
    write_features,
)


@pytest.fixture
def scenes(tmp_path):
    return draw_scenes(tmp_path / "scenes")


def examples(dataset):
    return {example.id: example for split in dataset.splits for example in dataset[split]}


def prepare_numbered(folder, count, **options):
    """Images 0.jpg, 1.jpg, … with two captions each and no splits of their own."""
    rows = [f"{n}.jpg#{k}\tCaption {k} of {n}\n" for n in range(count) for k in range(2)]
    (folder / "tokens.txt").write_text("".join(rows))
    write_features(folder / "features", range(count))
    options |= {"features": folder / "features", "progress": False}
    return prepare(folder / "tokens.txt", folder / "data", **options)


def test_photos_become_regions_with_boxes_labels_and_captions(scenes, tmp_path):
    dataset = prepare_scenes(scenes, tmp_path / "data")
    example = dataset["dev"][0]
    assert dataset.splits == COUNTS
    assert (example.id, len(example.captions), len(example.labels)) == ("val-0000.png", 5, 3)
    assert (example.features.shape, example.boxes.shape) == ((3, dataset.feature_dim), (3, 4))
    assert pickle.loads(pickle.dumps(dataset)).records == dataset.records
    with pytest.raises(InputError, match="no split 'extra', only train, val, test"):
        dataset["extra"]


def test_ragged_features_and_their_boxes_are_kept_exactly(scenes, tmp_path):
    arrays = write_features(tmp_path / "features", [*photo_names(scenes), "unwanted"])
    found = examples(prepare_scenes(scenes, tmp_path / "data", features=tmp_path / "features"))
    assert sorted(found) == photo_names(scenes)
    for name, example in found.items():
        np.testing.assert_array_equal(example.features, arrays[name][0])
        np.testing.assert_array_equal(example.boxes, arrays[name][1])
        assert example.triplets is None


def test_a_triplets_file_takes_the_place_of_detected_triplets(scenes, tmp_path):
    graphs = {name: [["Man", "near", name, 0.5]] for name in photo_names(scenes)}
    graphs["val-0000.png"] = []
    dataset = prepare_scenes(scenes, tmp_path / "data", triplets=dump(tmp_path / "g.json", graphs))
    assert dataset["train"][1].triplets == [("man", "near", "train-0001.png", 0.5)]
    assert dataset["val"][0].triplets == []
    assert dataset.preprocessing["triplets"] == {"kind": "external"}


def test_a_detector_adds_triplets_to_precomputed_features(scenes, tmp_path):
    arrays = write_features(tmp_path / "features", photo_names(scenes))
    options = {"features": tmp_path / "features", "images": scenes, "detector": "shapes"}
    detected = examples(prepare_scenes(scenes, tmp_path / "detected"))
    for name, example in examples(prepare_scenes(scenes, tmp_path / "data", **options)).items():
        np.testing.assert_array_equal(example.features, arrays[name][0])
        assert example.triplets == detected[name].triplets


def test_a_generator_sees_photos_and_its_best_twenty_triplets_are_kept(scenes, tmp_path):
    def generator(photos):
        return [[(photo.mode, "rank", str(n)) for n in range(25)] for photo in photos]

    triplets = prepare_scenes(scenes, tmp_path / "data", triplets=generator)["test"][3].triplets
    assert triplets == [("rgb", "rank", str(n), 1.0) for n in range(20)]


@pytest.mark.parametrize("graph", [None, ["a on b"], [("a", "b")], [7], [("a", "on", "b", "x")]])
def test_a_generators_malformed_graph_is_refused(scenes, tmp_path, graph):
    with pytest.raises(InputError, match="the generator must give"):
        prepare_scenes(scenes, tmp_path / "data", triplets=lambda photos: [graph] * len(photos))


def test_triplets_never_depend_on_captions(scenes, tmp_path):
    before = examples(prepare_scenes(scenes, tmp_path / "before"))
    rows = [f"{name},A dog on a sofa." for name in before]
    (scenes / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    after = examples(prepare_scenes(scenes, tmp_path / "after"))
    assert all(after[name].triplets == example.triplets != [] for name, example in before.items())


def test_the_triplet_word_share_matches_a_hand_count():
    dog = None, ["A dog runs.", "It is on grass"], [("dog", "on", "tall grass"), ("dog", "by", "x")]
    cat = None, ["A cat."], [("cat", "on", "dog")]
    assert triplet_word_share([dog, cat]) == (3 + 1 + 1) / (4 + 3 + 3)


def test_captions_in_no_split_are_counted(tmp_path):
    (tmp_path / "train.txt").write_text("0.jpg\n1.jpg\n")
    (tmp_path / "dev.txt").write_text("2\n")
    splits = {name: tmp_path / f"{name}.txt" for name in ("train", "dev")}
    dataset = prepare_numbered(tmp_path, 6, splits=splits)
    assert dataset.splits == {"train": 2, "val": 1}
    assert "left out 6 captions of 3 images that are in no split" in describe(dataset)


@pytest.mark.parametrize("count", [9, 10, 30])
def test_validation_is_held_out_when_there_are_enough_images(tmp_path, count):
    dataset = prepare_numbered(tmp_path, count)
    held = dataset.splits.get("val", 0)
    assert held == 0 if count < 10 else 2 <= held < count / 3
    assert (f"held out {held}" in describe(dataset)) == bool(held)


@pytest.mark.parametrize(("join", "files"), [("id", [0, 1]), ("name", [1, 0])])
def test_karpathy_ids_that_are_other_images_names_need_a_join(tmp_path, join, files):
    images = [
        {"imgid": n, "filename": f"{1 - n}.jpg", "split": "train", "sentences": [{"raw": "A dog"}]}
        for n in range(2)
    ]
    captions = dump(tmp_path / "karpathy.json", {"images": images})
    arrays = write_features(tmp_path / "features", range(2))
    options = {"features": tmp_path / "features", "progress": False}
    with pytest.raises(InputError, match=r"id 0 \(1.jpg\) or id 1 \(0.jpg\).*--join"):
        prepare(captions, tmp_path / "data", **options)
    dataset = prepare(captions, tmp_path / "data", join=join, **options)
    for example, file in zip(dataset["train"], files, strict=True):
        np.testing.assert_array_equal(example.features, arrays[file][0])


def test_features_are_not_guessed_for_photos_that_share_a_name(tmp_path):
    images = [{"id": 1, "file_name": "a/x.jpg"}, {"id": 2, "file_name": "b/x.jpg"}]
    annotations = [{"image_id": n, "caption": "A dog"} for n in (1, 2)]
    captions = dump(tmp_path / "coco.json", {"images": images, "annotations": annotations})
    write_features(tmp_path / "features", [1, "x"])
    with pytest.raises(InputError, match=r"'x.npz' is ambiguous.*a/x.jpg.*b/x.jpg"):
        prepare(captions, tmp_path / "data", features=tmp_path / "features", progress=False)


def test_the_same_call_again_writes_nothing_even_inside_the_features_folder(scenes, tmp_path):
    features, out = tmp_path / "features", tmp_path / "features" / "data"
    write_features(features, photo_names(scenes))
    first = prepare_scenes(scenes, out, features=features)
    written = {path: path.stat().st_mtime_ns for path in out.glob("[!.]*")}
    assert prepare_scenes(scenes, out, features=features).fingerprint == first.fingerprint
    assert {path: path.stat().st_mtime_ns for path in out.glob("[!.]*")} == written


@pytest.mark.parametrize("changed", ["caption", "photo", "triplets"])
def test_other_inputs_are_refused_and_the_dataset_stays_whole(scenes, tmp_path, changed):
    before = contents(prepare_scenes(scenes, tmp_path / "data").folder)
    if changed == "caption":
        with (scenes / "captions.csv").open("a") as file:
            file.write("train-0000.png,One more.,train\n")
    if changed == "photo":
        (scenes / "val-0000.png").write_bytes((scenes / "val-0001.png").read_bytes())
    options = {"triplets": scenes / "scene_graphs.json"} if changed == "triplets" else {}
    with pytest.raises(InputError, match="made from other inputs"):
        prepare_scenes(scenes, tmp_path / "data", **options)
    assert contents(tmp_path / "data") == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--images"),
        ({"features": "f", "backbone": "shapes"}, "not both"),
        ({"images": "i", "triplets": "t", "detector": "shapes"}, "not both"),
        ({"features": "f", "detector": "shapes"}, "needs the photos"),
        ({"features": "f", "triplet_labels": "l"}, "--triplets"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(scenes, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        prepare(scenes / "captions.csv", tmp_path / "data", **options)


def test_real_karpathy_captions_join_real_features(real_data, tmp_path):
    formats = real_data / "formats"
    captions = formats / "karpathy_flickr8k_excerpt.json"
    images = json.loads(captions.read_text())["images"]
    (tmp_path / "train.txt").write_text(images[0]["filename"])
    features = tmp_path / f"{images[0]['imgid']}.npz"
    features.symlink_to(formats / "573223.npz")
    splits = {"train": tmp_path / "train.txt"}
    dataset = prepare(captions, tmp_path / "data", features=features, splits=splits, progress=False)
    (example,) = dataset["train"]
    assert example.captions == [sentence["raw"] for sentence in images[0]["sentences"]]
    np.testing.assert_array_equal(example.features, np.load(features)["att_feat"])
