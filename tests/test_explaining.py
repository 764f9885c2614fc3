"""``explain`` and ``explain_split``, and the commands that write their report."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from capblocks import Vocabulary
from capblocks.cli import app
from capblocks.errors import InputError
from capblocks.inference import Explanation, evaluate, explain, explain_split
from capblocks.models import AoANet, ContextAwareCaptioner, SceneGraphAoA
from tests.data.samples import draw_scenes, dump, photo_names, prepare_scenes, write_features

EXACT = {"precision": "float32", "progress": False, "max_length": 5}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def data(scenes, tmp_path_factory):
    return prepare_scenes(scenes, tmp_path_factory.mktemp("data"))


def untrained(kind, data):
    torch.manual_seed(0)
    words = Vocabulary(["red", "blue", "circle", "square", "above"])
    sizes = [len(words), data.feature_dim] + [len(words)] * (kind is SceneGraphAoA)
    model = kind.from_preset("tiny", *sizes)
    model.vocabulary, model.preprocessing = words, data.preprocessing
    model.triplet_vocabulary = words if kind is SceneGraphAoA else None
    return model


def test_a_photo_is_explained_as_its_prepared_self_is(scenes, data):
    model = untrained(SceneGraphAoA, data)
    prepared = list(explain_split(model, data, images=scenes, **EXACT))
    assert {e.id: e.caption for e in prepared} == evaluate(model, data, **EXACT)[0]
    photos, references = [e.photo for e in prepared], scenes / "captions.csv"
    for ours, theirs in zip(
        explain(model, photos, references=references, **EXACT), prepared, strict=True
    ):
        assert (ours.photo, ours.id) == (scenes / theirs.id, str(scenes / theirs.id))
        assert (ours.words, ours.labels) == (theirs.words, theirs.labels)
        assert list(ours.references) == theirs.references
        np.testing.assert_allclose(ours.boxes, theirs.boxes)
        torch.testing.assert_close(ours.attention, theirs.attention)


@pytest.mark.parametrize("beams", [1, 3])
def test_each_image_gets_its_own_weights_without_the_batchs_padding(scenes, tmp_path, beams):
    arrays = write_features(tmp_path / "features", photo_names(scenes))
    data = prepare_scenes(scenes, tmp_path / "data", features=tmp_path / "features")
    model, options = untrained(ContextAwareCaptioner, data), EXACT | {"beams": beams}
    photos = sorted(scenes.glob("val-*.png"))
    batched = explain(model, photos, features=tmp_path / "features", **options)
    alone = {e.id: e for e in explain_split(model, data, batch_size=1, **options)}
    for shown in batched:
        np.testing.assert_array_equal(shown.boxes, arrays[shown.photo.name][1])
        np.testing.assert_allclose(shown.attention["regions"].sum(1), 1, rtol=1e-5)
        torch.testing.assert_close(shown.attention, alone.pop(shown.photo.name).attention)
    assert not alone


def test_your_own_dataset_and_a_model_without_weights(scenes, data, monkeypatch):
    monkeypatch.delattr(AoANet, "step_with_attention")
    own = [{"features": data["val"][0].features, "captions": ["red"], "id": "val-0002"}]
    (shown,) = explain_split(untrained(AoANet, data), own, images=scenes, **EXACT)
    assert (shown.photo, shown.attention, shown.boxes) == (scenes / "val-0002.png", {}, None)


def test_references_are_found_by_path_or_number_and_may_be_missing(scenes, data, tmp_path):
    names = ["a/x.png", "b/x.png", "000042.png", "other.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(scenes / "val-0000.png", tmp_path / name)
    images = [{"id": 1, "file_name": names[0]}, {"id": 2, "file_name": names[1]}]
    images.append({"id": 42, "file_name": "COCO_val2014_000000000042.jpg"})
    annotations = [{"image_id": n, "caption": f"number {n}"} for n in (1, 2, 42)]
    file = dump(tmp_path / "coco.json", {"images": images, "annotations": annotations})
    model, photos = untrained(AoANet, data), [tmp_path / name for name in names]
    found = [e.references for e in explain(model, photos, references=file, **EXACT)]
    assert found == [("number 1",), ("number 2",), ("number 42",), ()]
    with pytest.warns(UserWarning, match="no captions for any of these photos"):
        explain(model, photos[-1], references=file, **EXACT)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"words": "a dog"}, "words must be a list"),
        ({"attention": {"regions": torch.ones(2, 8, 3)}}, r"\[2, regions\], got \[2, 8, 3\]"),
        ({"attention": {"regions": np.ones((2, 3))}, "labels": ["x"]}, r"\[2, 1\], got \[2, 3\]"),
        ({"attention": {"pairs": np.ones((2, 3, 4))}}, r"'pairs'\] must have shape"),
        ({"attention": {"triplets": np.ones((2, 3))}, "triplets": []}, r"\[2, 0\], got \[2, 3\]"),
        ({"boxes": [[0, 0, 1, np.nan]], "id": 7}, "image 7: boxes holds NaN"),
    ],
)
def test_parts_that_do_not_fit_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        Explanation(**{"words": ["a", "dog"]} | fields)


@pytest.fixture
def run(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untrained(SceneGraphAoA, data).save_pretrained("model")

    def run(command, *arguments):
        words = [command, "model", *map(str, arguments), "--max-length", "4"]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    return run


def test_a_report_leaves_the_commands_output_as_it_was(run, scenes, data, tmp_path):
    for command, options, images in (
        (["caption", scenes], ["--references", scenes / "captions.csv"], 20),
        (["evaluate", data.folder], ["--images", scenes], 4),
    ):
        printed = run(*command, "--json", "--report", "report.html", *options)
        assert json.loads(printed) == json.loads(run(*command, "--json"))
        page = (tmp_path / "report.html").read_text("utf-8")
        assert len(re.findall("<article[^>]*data-score", page)) == images
        assert "No photo" not in page
        with pytest.raises(InputError, match=f"{options[0]} is for a --report"):
            run(*command, *options)


def test_evaluate_says_what_its_report_lacks(run, scenes, data, tmp_path):
    with pytest.warns(UserWarning, match="no photos; give --images"):
        run("evaluate", data.folder, "--report", "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("No photo") == 4
    (tmp_path / "one.txt").write_text("val-0000.png")
    prepare_scenes(scenes, tmp_path / "one", splits={"val": tmp_path / "one.txt"})
    with pytest.raises(InputError, match="at least two images"):
        run("evaluate", "one", "--report", "report.html", "--images", scenes)
