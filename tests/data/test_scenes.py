import pytest

from capblocks.data.extractors import spatial_triplets
from capblocks.data.scenes import Scene, write_scenes
from tests.data.samples import prepare_scenes


def test_the_shape_finder_recovers_the_graphs_that_the_captions_describe(tmp_path):
    scenes = write_scenes(tmp_path / "scenes", {"train": 100, "val": 20})
    dataset = prepare_scenes(tmp_path / "scenes", tmp_path / "data")
    for example in [*dataset["train"], *dataset["val"]]:
        scene = scenes[example.id]
        assert {triplet[:3] for triplet in example.triplets} == set(scene.graph())
        assert all(map(scene.is_described_by, example.captions))
    assert len(set(scenes.values())) == len(scenes)


@pytest.mark.parametrize(
    "caption",
    [
        "a red circle right of a blue square",
        "a blue square left of a red circle",
        "a red square left of a blue circle",
        "a red circle left of a blue square above a black square",
        "a red circle",
    ],
)
def test_a_wrong_caption_does_not_describe_a_scene(caption):
    assert not Scene("red circle", "left of", "blue square").is_described_by(caption)


@pytest.mark.parametrize(
    ("box", "predicate", "inverse"),
    [
        ((0.0, 0.4, 0.2, 0.6), "left of", "right of"),
        ((0.4, 0.0, 0.6, 0.2), "above", "below"),
        ((0.4, 0.2, 0.6, 0.45), "on", "under"),
        ((0.2, 0.4, 0.45, 0.6), "beside", "beside"),
        ((0.45, 0.45, 0.5, 0.5), "inside", "around"),
    ],
)
def test_predicates_come_from_geometry(box, predicate, inverse):
    triplets = spatial_triplets([box, (0.4, 0.4, 0.6, 0.6)], ["a", "b"], [1, 1])
    assert [triplet[:3] for triplet in triplets] == [("a", predicate, "b"), ("b", inverse, "a")]


def test_the_twenty_nearest_and_surest_pairs_come_first():
    boxes = [(n / 8, 0, (n + 1) / 8, 1) for n in range(8)]
    triplets = spatial_triplets(boxes, "abcdefgh", [0.5] * 6 + [1, 1])
    assert len(triplets) == 20
    assert triplets[0] == ("g", "left of", "h", 1 / (1 + 1 / 8))
    assert triplets == sorted(triplets, key=lambda triplet: -triplet.score)


def test_one_object_is_in_the_photo_and_none_has_no_triplets():
    assert spatial_triplets([(0, 0, 1, 1)], ["dog"], [0.5]) == [("dog", "in", "photo", 0.5)]
    assert spatial_triplets([], [], []) == []
