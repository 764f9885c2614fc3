import json

import pytest
from PIL import ExifTags, Image

from capblocks.errors import InputError
from capblocks.inference import caption, evaluate
from tests.data.samples import (
    draw_scenes,
    photo_names,
    prepare_scenes,
    train_quickly,
    write_features,
)

# Long enough for captions to differ between images, so that mixing two up would show.
LEARNING = {"model": "scene-graph-aoa", "xe_epochs": 15, "xe_batch_size": 4}
EXACT = {"precision": "float32", "progress": False}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def own(scenes, tmp_path_factory):
    """A model that runs its own extractors, and its data."""
    folder = tmp_path_factory.mktemp("own")
    data = prepare_scenes(scenes, folder / "data")
    return train_quickly({"train": data["train"]}, folder / "run", **LEARNING), data


@pytest.fixture(scope="module")
def external(scenes, tmp_path_factory):
    """A model trained on ragged features and triplets from elsewhere, its data, and their files."""
    folder = tmp_path_factory.mktemp("external")
    write_features(folder / "features", photo_names(scenes))
    files = {"features": folder / "features", "triplets": scenes / "scene_graphs.json"}
    data = prepare_scenes(scenes, folder / "data", **files)
    return train_quickly({"train": data["train"]}, folder / "run", **LEARNING), data, files


def assert_captions_match_the_dataset(model, data, scenes, **files):
    expected, _ = evaluate(model, data, "train", **EXACT)
    captions = caption(model, [scenes / "train-0005.png", scenes], **files, **EXACT)
    assert len(captions) == len(photo_names(scenes))
    assert len(set(expected.values())) > 3
    assert {name: captions[scenes / name] for name in expected} == expected


def test_photos_and_folders_get_the_captions_of_their_prepared_selves(own, scenes):
    assert_captions_match_the_dataset(*own, scenes)


def test_external_features_and_triplets_are_asked_for_and_then_used(external, scenes):
    model, data, files = external
    for lacking in files:
        with pytest.raises(InputError, match=f"--{lacking}"):
            caption(model, scenes, **files | {lacking: None}, **EXACT)
    assert_captions_match_the_dataset(model, data, scenes, **files)


def test_a_generator_can_supply_the_triplets(external, scenes):
    model, _, files = external
    photo = scenes / "train-0003.png"
    graph = json.loads(files["triplets"].read_text())[photo.name]
    generated = caption(model, photo, **files | {"triplets": lambda photos: [graph]}, **EXACT)
    assert generated == caption(model, photo, **files, **EXACT)


@pytest.mark.parametrize("beams", [1, 3])
def test_padding_and_batch_size_do_not_change_captions(external, beams):
    model, data, _ = external
    alone, padded = (
        evaluate(model, data, "train", beams=beams, batch_size=size, **EXACT)[0] for size in (1, 7)
    )
    assert alone == padded


def test_a_photos_mode_and_rotation_do_not_change_its_caption(own, scenes, tmp_path):
    photo = Image.open(scenes / "train-0000.png")
    for mode in "RGB", "RGBA", "CMYK":
        photo.convert(mode).save(tmp_path / f"{mode}.tif")
    photo.quantize().save(tmp_path / "palette.gif")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.rotate(90).save(tmp_path / "rotated.png", exif=exif)
    captions = caption(own[0], tmp_path, **EXACT)
    assert (len(captions), len(set(captions.values()))) == (5, 1)


def test_tiny_grey_and_deep_photos_are_captioned(own, tmp_path):
    for mode in "1", "L", "LA", "I;16":
        Image.new(mode, (1, 3)).save(tmp_path / f"{mode}.png")
    assert [bool(text) for text in caption(own[0], tmp_path, **EXACT).values()] == [True] * 4


def test_features_that_are_missing_or_of_another_width_are_named(external, own, scenes, tmp_path):
    model, _, files = external
    write_features(tmp_path / "wide", ["val-0000"], width=9)
    files = files | {"features": tmp_path / "wide"}
    with pytest.raises(InputError, match=r"wide, for .*val-0000.png: .* 9 wide.* takes 6"):
        caption(model, scenes / "val-0000.png", **files, **EXACT)
    with pytest.raises(InputError, match=r"wide: no features for .*val-0001.png"):
        caption(model, scenes / "val-0001.png", **files, **EXACT)
    with pytest.raises(InputError, match=r"outside capblocks, but .*data has them from the shapes"):
        evaluate(model, own[1], **EXACT)


def test_photos_that_share_a_name_cannot_share_features(external, tmp_path):
    model, _, files = external
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "val-0000.png").touch()
    with pytest.raises(InputError, match=r"ambiguous.*a.val-0000.png or .*b.val-0000.png"):
        caption(model, tmp_path, **files, **EXACT)
