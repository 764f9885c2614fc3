"""Here a caption is written as its triplet, such as "dog run grass", so no parser is needed."""

import json
import shutil
from dataclasses import asdict
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import transformers as hf

from capblocks import CaptionPipeline
from capblocks.data import prepare, scene_graphs
from capblocks.data.extractors import inventory as ranking
from capblocks.data.extractors.inventory import Inventory, packed
from capblocks.errors import InputError
from capblocks.inference import evaluate
from capblocks.metrics import ImageTextScore
from tests.data.samples import train_quickly
from tests.metrics.judges import noise_photos, save_judge

COMMON = ["dog run grass", "cat on bed", "man ride bike"]
# Photos 0 to 2 share a fourth phrase, which is just enough. The last two are for validation.
CAPTIONS = [[*COMMON[: 1 + n % 3], *["boy in snow"] * (n < 3)] for n in range(12)]
CAPTIONS += [["gnu eat hay"]] * 3


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    save_judge(folder := tmp_path_factory.mktemp("siglip"), "Siglip")
    return str(folder)


@pytest.fixture
def prepared(siglip, tmp_path, monkeypatch):
    reader = SimpleNamespace(pipe=lambda pairs, as_tuples: pairs)
    monkeypatch.setattr(scene_graphs, "parser", lambda: reader)
    monkeypatch.setattr(scene_graphs, "relations", lambda text: {tuple(text.split())})
    monkeypatch.setattr(ranking, "_SAME_MEANING", 1)  # a random model's phrases are all alike
    for n, photo in enumerate(noise_photos(len(CAPTIONS))):
        photo.save(tmp_path / f"{n}.png")

    def run(out="data", captions=CAPTIONS, **options):
        rows = [
            f"{n}.png,{x},{'train' if n < 12 else 'val'}"
            for n, each in enumerate(captions)
            for x in each
        ]
        (tmp_path / "captions.csv").write_text("\n".join(["image,caption,split", *rows]))
        options = {"backbone": siglip, "scene_graphs": siglip, "precision": "float32"} | options
        return prepare(
            tmp_path / "captions.csv", tmp_path / out, images=tmp_path, progress=False, **options
        )

    return run


def texts(triplets):
    return [" ".join(triplet[:3]) for triplet in triplets]


def test_scores_are_the_logit_less_half_its_mean_plus_twice_the_log_count(
    prepared, siglip, tmp_path
):
    found, judge = prepared().triplets(12), ImageTextScore(siglip)
    counts = dict(zip([*COMMON, "boy in snow"], [12, 8, 4, 3], strict=True))
    assert set(texts(found)) == set(counts)  # and nothing from the validation captions
    for text, triplet in zip(texts(found), found, strict=True):
        logits = judge([text] * 13, [tmp_path / f"{n}.png" for n in range(13)]) * judge.model.scale
        expected = logits[12] - logits[:12].mean() / 2 + 2 * np.log(counts[text])
        assert triplet.score == pytest.approx(expected.item(), abs=2e-3)
    assert found == sorted(found, key=lambda triplet: -triplet.score)


@pytest.mark.parametrize("photo", [0, 5, 13])
@pytest.mark.parametrize("own", [["boy in snow", "man ride bike"], ["gnu eat hay"]])
def test_a_photos_own_captions_never_decide_its_triplets(photo, own, prepared):
    before = prepared().triplets(photo)
    after = prepared("other", [*CAPTIONS[:photo], own, *CAPTIONS[photo + 1 :]]).triplets(photo)
    assert texts(after) == texts(before)
    assert [x.score for x in after] == pytest.approx([x.score for x in before], abs=2e-3)
    assert ("boy in snow" in texts(before)) == (photo != 0)


def test_near_duplicates_leave_their_places_to_others():
    vectors = np.array([[1, 0, 0], [0.99, 0.14, 0], [0.6, 0, 0.8]])
    phrases = [["child", "in", "water"], ["kid", "in", "water"], ["dog", "in", "water"]]
    saved = Inventory(phrases, [3] * 3, 3, 100.0, packed(vectors), packed(np.zeros(3)))
    assert texts(saved.ranked(packed(vectors[0]))) == ["child in water", "dog in water"]
    with pytest.raises(InputError, match="inventory of triplets is damaged"):
        Inventory.of(asdict(saved) | {"counts": [3]})


def test_one_pass_serves_both_and_gives_the_backbones_own_features(prepared, judge_folder):
    embeddings = hf.models.siglip.modeling_siglip.SiglipVisionEmbeddings
    with patch.object(embeddings, "forward", autospec=True, side_effect=embeddings.forward) as run:
        both = prepared()
    assert sum(len(call.args[1]) for call in run.call_args_list) == len(CAPTIONS)
    alone, apart = (
        prepared("alone", scene_graphs=None),
        prepared("apart", backbone=str(judge_folder)),
    )
    np.testing.assert_array_equal(both.example(3).features, alone.example(3).features)
    assert apart.triplets(3) == both.triplets(3)
    assert prepared().fingerprint == both.fingerprint  # the same call again


def test_a_saved_model_captions_from_the_photo_alone(prepared, tmp_path):
    data = prepared()
    model = train_quickly(data, tmp_path / "run", model="scene-graph-aoa", scst_epochs=0)
    expected, captions = data.triplets(13), evaluate(model, data, progress=False)[0]
    with pytest.raises(InputError, match=r"trained on triplets from .* inventory"):
        evaluate(model, prepared("other", [["dog run grass"], *CAPTIONS[1:]]), progress=False)
    shutil.rmtree(data.folder)
    pipeline = CaptionPipeline(tmp_path / "run/model")
    (example,) = pipeline.examples([tmp_path / "13.png"])
    assert texts(example.triplets) == texts(expected)
    assert pipeline(tmp_path / "13.png") == captions["13.png"]


def test_an_interrupted_extraction_resumes_to_the_same_triplets(prepared):
    with (
        patch.object(scene_graphs.SceneGraphs, "ranked", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        prepared()
    with patch("capblocks.data.ingredients.PhotoPipeline", side_effect=AssertionError):
        resumed = prepared()
    assert resumed.triplets(4) == prepared("whole").triplets(4)


def test_a_file_of_triplets_needs_no_parser(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(scene_graphs, "parser", None)
    graphs = {
        f"vg{n}.jpg": [["Zebra", "grazing on", "grass"], ["rare", "is", str(n)]] for n in range(3)
    }
    (file := tmp_path / "graphs.json").write_text(json.dumps(graphs))
    assert texts(prepared(inventory=file).triplets(0)) == ["zebra grazing on grass"]
    file.write_text(json.dumps(dict(list(graphs.items())[:2])))
    with pytest.raises(InputError, match="made from other inputs"):
        prepared(inventory=file)
    with pytest.raises(InputError, match="no triplet was seen with 3 of the 2 images"):
        prepared("new", inventory=file)


def test_options_that_clash_are_refused(prepared):
    with pytest.raises(InputError, match="leave out --triplets"):
        prepared(detector="shapes")
    with pytest.raises(InputError, match="give that too"):
        prepared(scene_graphs=None, inventory="graphs.json")
