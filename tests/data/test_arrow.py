"""Hugging Face datasets, with the photos inside them."""

import os

import numpy as np
import pytest
from PIL import Image

from capblocks.data import prepare
from capblocks.data.readers import open_photo, read_captions
from capblocks.errors import InputError
from capblocks.inference import explain_split
from tests.data.samples import COUNTS, draw_scenes, prepare_scenes, train_quickly

datasets = pytest.importorskip("datasets")
SHAPES = {"backbone": "shapes", "progress": False}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"))


def table(scenes, split, path=str):
    """A row for each caption, so each photo is there five times."""
    rows = [
        {"image": {"bytes": (scenes / i.id).read_bytes(), "path": path(i.id)}, "text": caption}
        for i in read_captions(scenes / "captions.csv")
        if i.split == split
        for caption in i.captions
    ]
    return datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())


def whole(scenes, **options):
    names = {"train": "train", "validation": "val", "test": "test"}
    return datasets.DatasetDict({k: table(scenes, split, **options) for k, split in names.items()})


def as_parquet(dataset, folder):
    (folder / "data").mkdir(parents=True)
    for split, part in dataset.items():
        for number in range(2):
            part.shard(2, number).to_parquet(folder / f"data/{split}-0000{number}-of-00002.parquet")
    return folder


SOURCES = {
    "in memory": lambda dataset, folder: dataset.with_format("torch"),
    "a folder of Parquet": as_parquet,
    "Parquet files": lambda *saved: sorted(as_parquet(*saved).glob("data/*")),
    "saved to disk": lambda dataset, folder: dataset.save_to_disk(folder) or folder,
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_it_gives_what_the_same_photos_and_table_give(source, scenes, tmp_path):
    expected = prepare_scenes(scenes, tmp_path / "expected")
    found = prepare(source(whole(scenes), tmp_path / "saved"), tmp_path / "data", **SHAPES)
    assert found.splits == COUNTS
    for split in COUNTS:
        for ours, theirs in zip(found[split], expected[split], strict=True):
            assert (ours.id, ours.captions) == (theirs.id, theirs.captions)
            np.testing.assert_array_equal(ours.features, theirs.features)


@pytest.mark.parametrize("path", [lambda name: None, lambda name: "image.png"])
def test_photos_without_names_of_their_own_are_told_apart_by_content(scenes, path):
    images = read_captions(whole(scenes, path=path).shuffle(seed=0))
    found = {open_photo(image.photo).tobytes(): sorted(image.captions) for image in images}
    listed = read_captions(scenes / "captions.csv")
    assert found == {open_photo(scenes / i.id).tobytes(): sorted(i.captions) for i in listed}


def test_columns_give_ids_names_and_the_true_splits():
    rows = {
        "jpg": [Image.new("RGB", (2, 2), colour) for colour in ("red", "blue")],
        "filename": ["a.jpg", "b.jpg"],
        "img_id": ["7", "8"],
        "sentences": [[{"raw": "Red", "tokens": ["red"]}], [{"raw": "Blue", "tokens": []}]],
        "split": ["train", "val"],
    }
    dataset = datasets.Dataset.from_dict(rows).class_encode_column("split")
    images = read_captions(datasets.DatasetDict(test=dataset))
    assert [(i.id, i.file_name, i.captions, i.split) for i in images] == [
        (7, "a.jpg", ("Red",), "train"),
        (8, "b.jpg", ("Blue",), "val"),
    ]


def test_a_file_that_is_rewritten_with_the_same_date_is_read_again(tmp_path):
    for text in "A dog", "A cat":
        datasets.Dataset.from_dict({"image": ["a.jpg"], "text": [text]}).to_parquet(tmp_path / "a")
        os.utime(tmp_path / "a", (0, 0))
        assert read_captions(tmp_path / "a")[0].captions == (text,)


def test_a_report_takes_its_photos_from_the_dataset(scenes, tmp_path):
    source = as_parquet(whole(scenes, path=lambda name: None), tmp_path / "saved")
    data = prepare(source, tmp_path / "data", **SHAPES)
    model = train_quickly(data, tmp_path / "run")
    shown = next(explain_split(model, data, images=source, progress=False))
    assert open_photo(shown.photo) == open_photo(scenes / "val-0000.png")


def test_what_cannot_be_read_is_named(scenes, tmp_path):
    dataset = table(scenes, "val")
    for language in "en", "de":
        as_parquet({"train": dataset}, tmp_path / "both" / language)
    dataset.to_parquet(cut := tmp_path / "cut.parquet")
    cut.write_bytes(cut.read_bytes()[:-50])
    two = dataset.map(lambda row: {"mask": row["image"]})
    for source, message in [
        (tmp_path / "both", "several configurations"),
        (cut, "can't read .*cut.parquet"),
        (dataset.to_iterable_dataset(), "a stream"),
        (two, "--column image=NAME from .*image.*mask"),
        (
            datasets.Dataset.from_dict({"image": [b"x" * 99, None], "text": ["a", "b"]}),
            "row 2: .* no photo",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            read_captions(source)
    assert len(read_captions(two, {"image": "mask"})) == 4


def test_views_checksums_and_splits_that_hold_rows_out():
    def part(colours, **columns):
        views = [[Image.new("RGB", (2, 2), colour)] * 2 for colour in colours]
        rows = {"images": views, "image_path": [["x.png"]] * len(views), "md5": [b"x"] * len(views)}
        return datasets.Dataset.from_dict(rows | columns)

    train = part(["red", "blue"], text=["Red", "Blue"], split=["train", "val"])
    images = read_captions({"train": train, "test": part(["green"], text=[""])})
    assert [(i.captions, i.split, open_photo(i.photo).getpixel((0, 0))) for i in images] == [
        (("Red",), "train", (255, 0, 0)),
        (("Blue",), "val", (0, 0, 255)),
        ((), "test", (0, 128, 0)),
    ]
    with pytest.raises(InputError, match="'seen' is unknown"):
        read_captions({"seen": train, "holdout": train})
