"""Each image gets its own photo, features and triplets, and stays on its own side of a split."""

import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capblocks.data import prepare
from capblocks.data.catalogue import Catalogue
from capblocks.data.photo_folder import locate_photos
from capblocks.data.readers import CaptionedImage
from capblocks.data.splits import held_out
from capblocks.data.summary import describe
from capblocks.errors import InputError
from tests.data.samples import draw_scenes, dump, photo_names

NFC, NFD = (unicodedata.normalize(form, "été/café.jpg") for form in ("NFC", "NFD"))


def catalogue(names, **options):
    return Catalogue([CaptionedImage(name, name, ("A dog",), None) for name in names], **options)


def located(folder, names, on_disk, **options):
    for name in on_disk:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    photos = locate_photos(folder, catalogue(names, **options))
    return [photo.relative_to(folder).as_posix() for photo in photos]


@pytest.mark.parametrize(
    ("names", "on_disk"),
    [
        (["cats/001.jpg", "dogs/001.jpg"], ["cats/001.jpg", "dogs/001.jpg"]),
        (["cats/1.jpg", "dogs/1.jpg"], ["all/cats/001.png", "all/dogs/001.png"]),
        (["1", "01", "a.jpg", "a.png"], ["1.jpg", "01.jpg", "x/a.jpg", "x/a.png"]),
        (["/data/upload/1/a.jpg", "../b.jpg"], ["a.jpg", "b.jpg"]),
        (["val2014/COCO_val2014_000000000042.jpg"], ["train2017/000000000042.jpg"]),
        ([NFC], [NFD]),
        ([NFD], [NFC]),
    ],
)
def test_names_find_their_photos(tmp_path, names, on_disk):
    assert located(tmp_path, names, on_disk) == on_disk


@pytest.mark.parametrize(
    ("names", "on_disk", "message"),
    [
        (["cats/001.jpg"], ["dogs/001.jpg"], "no photo for cats/001.jpg"),
        (["2020/cats/1.jpg"], ["2021/cats/1.jpg"], "no photo"),
        (["cats/1.jpg"], ["1.jpg", "cats/2.jpg"], "no photo"),
        (["1.jpg", "01.jpg"], ["1.jpg"], "no photo for 01.jpg"),
        (["a.jpg", "a.png"], ["a.png"], "no photo for a.jpg"),
        (["1.jpg"], ["cats/1.jpg", "dogs/1.jpg"], "could be cats/1.jpg or dogs/1.jpg"),
        (["cats/1.jpg", "dogs/1.jpg"], ["1.jpg"], "1.jpg could be cats/1.jpg or dogs/1.jpg"),
    ],
)
def test_no_other_photo_stands_in(tmp_path, names, on_disk, message):
    with pytest.raises(InputError, match=message):
        located(tmp_path, names, on_disk)


def test_an_image_that_is_left_out_keeps_its_photo_to_itself(tmp_path):
    with pytest.raises(InputError, match=r"no photo for 01\.jpg"):
        located(tmp_path, ["01.jpg", "1.jpg"], ["1.jpg"], wanted=[0])


paths = st.lists(st.sampled_from("ab"), max_size=3).map(
    lambda folders: "".join(f"{f}/" for f in folders)
)
files = st.sampled_from(["1.jpg", "01.jpg", "1.png", "COCO_val2014_2.jpg", "x.jpg"])


@given(
    st.lists(st.tuples(paths, files), min_size=1, unique_by=lambda n: n[1] if "COCO" in n[1] else n)
)
def test_an_exact_name_always_means_its_own_image(parts):
    names = ["".join(name) for name in parts]
    assert [catalogue(names).find(name, "here") for name in names] == list(range(len(names)))


def table(folder, names):
    rows = [f"{name},A photo of {number}" for number, name in enumerate(names)]
    (folder / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    return folder / "captions.csv"


@pytest.mark.parametrize("store", ["folder", "hdf5"])
def test_features_and_triplets_follow_folders(tmp_path, store):
    names = ["cats/1.jpg", "dogs/1.jpg", "1.jpg"]
    features = tmp_path / "features"
    if store == "hdf5":
        with pytest.importorskip("h5py").File(features, "w") as file:
            file.update({name: np.full((1, 2), n) for n, name in enumerate(names)})
    else:
        for number, name in enumerate([*names, "birds/1.jpg"]):
            (features / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(features / name.replace(".jpg", ".npy"), np.full((1, 2), number))
    graphs = dump(tmp_path / "g.json", {name: [[name, "is", "it"]] for name in reversed(names)})
    options = {"features": features, "triplets": graphs, "progress": False}
    found = prepare(table(tmp_path, names), tmp_path / "data", **options)["train"]
    assert [(e.id, e.features[0, 0], e.triplets[0].subject) for e in found] == [
        (name, number, name) for number, name in enumerate(names)
    ]


@pytest.mark.parametrize("ids", [[1, 2], ["1.jpg", "2.jpg"]])
def test_a_records_id_is_not_another_images_name(tmp_path, ids):
    images = [CaptionedImage(n, f"{3 - n}.jpg", ("A dog",), None) for n in (1, 2)]
    results = dump(tmp_path / "r.json", [{"image_id": n, "caption": str(n)} for n in ids])
    expected = {1: "1", 2: "2"} if ids == [1, 2] else {2: "1.jpg", 1: "2.jpg"}
    assert Catalogue(images).results(results, tmp_path) == expected


def test_an_image_whose_references_are_all_flagged_is_not_scored(tmp_path):
    images = [CaptionedImage(1, None, ("A dog",), None), CaptionedImage(2, None, (), None, 3)]
    results = dump(tmp_path / "r.json", [{"image_id": n, "caption": "x"} for n in (1, 2)])
    with pytest.warns(UserWarning, match="left out 1 .* flagged"):
        assert Catalogue(images).results(results, tmp_path) == {1: "x"}


@given(st.integers(10, 60), st.integers(1, 60), st.integers())
def test_no_training_image_is_held_out_once_more_are_added(count, added, salt):
    contents = [f"{salt} {n}" for n in range(count + added)]
    before, after = held_out(*[contents[:count]] * 2), held_out(contents, contents)
    assert len(before) >= 2
    assert after & set(contents[:count]) <= before


def test_about_a_tenth_is_held_out_and_a_thousand_at_most():
    contents = [str(n) for n in range(20_000)]
    some, more = held_out(*[contents[:5000]] * 2), held_out(contents, contents)
    assert (450 < len(some) < 550, len(more)) == (True, 1000)
    assert more & set(contents[:5000]) <= some


def test_without_photos_names_decide_and_copies_stay_together(tmp_path):
    def held(names, offset):
        (features := tmp_path / f"{len(names)} {offset}").mkdir()
        for number, name in enumerate(names):
            np.save(features / f"{name}.npy", np.full((1, 2), number % 100 + offset))
        data = prepare(table(tmp_path, names), features / "data", features=features, progress=False)
        return {int(example.id) for example in data["val"]}

    before, with_copies = held(range(100), 0), held(range(150), 0)
    assert held(range(100), 10) == before
    assert {n % 100 for n in with_copies} <= before
    assert {n + 100 for n in with_copies if n < 50} == {n for n in with_copies if n >= 100}


def test_the_split_follows_the_photo_whatever_its_name(tmp_path):
    scenes = draw_scenes(tmp_path / "scenes")
    names = photo_names(scenes)

    def splits(names, out):
        options = {"images": scenes, "backbone": "shapes", "progress": False}
        dataset = prepare(table(tmp_path, names), tmp_path / out, **options)
        return [record["split"] for record in dataset.records]

    copies = [shutil.copy(scenes / name, scenes / f"copy {name}").name for name in names]
    assert splits([*names, *copies], "twice") == 2 * splits(names, "once")


def test_folders_named_for_splits_are_the_splits_and_twins_are_reported(tmp_path):
    names = ["train/1.jpg", "train/2.jpg", "Test/1.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{name}.npy", np.full((1, 2), int(name[-5])))
    dataset = prepare(table(tmp_path, names), tmp_path / "data", features=tmp_path, progress=False)
    assert dataset.splits == {"train": 2, "test": 1}
    assert "1 training images are identical to images of the other splits" in describe(dataset)


def test_split_lists_cannot_part_two_ids_of_one_photo(tmp_path):
    images = [{"id": n, "file_name": "a.jpg"} for n in (1, 2)]
    notes = [{"image_id": n, "caption": "A dog"} for n in (1, 2)]
    captions = dump(tmp_path / "coco.json", {"images": images, "annotations": notes})
    lists = {split: dump(tmp_path / split, n) for n, split in enumerate(["train", "test"], 1)}
    with pytest.raises(InputError, match="2 is in two splits"):
        prepare(captions, tmp_path / "data", features=tmp_path, splits=lists)


@pytest.mark.parametrize(
    ("folders", "columns", "splits"),
    [
        (["train2014", "test2014", "extra"], {}, {"train": 2, "test": 1}),
        (["train", "test", "extra"], {"split": "none"}, {"train": 3}),
        (["train", "bus", "car"], {}, {"train": 3}),
    ],
)
def test_bare_names_are_split_by_their_photos_folders(tmp_path, folders, columns, splits):
    names = photo_names(scenes := draw_scenes(tmp_path / "scenes"))[:3]
    for folder, name in zip(folders, names, strict=True):
        (scenes / folder).mkdir()
        (scenes / name).rename(scenes / folder / name)
    options = {"images": scenes, "backbone": "shapes", "columns": columns, "progress": False}
    assert prepare(table(tmp_path, names), tmp_path / "data", **options).splits == splits


@pytest.mark.parametrize("slip", ["SOCK", "sock.", "ｓｏｃｋ"])
def test_a_slip_in_one_rows_id_does_not_cost_a_reference_unnoticed(tmp_path, slip):
    images, results = catalogue(["sock", slip]), [{"image_id": "sock", "caption": "x"}]
    with pytest.raises(InputError, match="may be 'sock' spelt another way"):
        images.results(dump(tmp_path / "r.json", results), tmp_path)
    both = dump(tmp_path / "r.json", [*results, {"image_id": slip, "caption": "y"}])
    assert len(images.results(both, tmp_path)) == 2
