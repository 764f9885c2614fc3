import json
import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load, save

from capblocks import Vocabulary
from capblocks.errors import InputError
from capblocks.models import AoANet, CaptionModel, ContextAwareCaptioner, SceneGraphAoA
from tests.blocks.batches import Batch
from tests.blocks.cases import each
from tests.models.registry import MODEL_VARIANTS, MODELS, SCENE_GRAPH_AOA
from tests.ops.compare import assert_identical

BATCH = Batch()
FILES = ["config.json", "model.safetensors", "preprocessor_config.json", "vocab.json"]


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    download = Mock(side_effect=OSError("offline"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return download


@pytest.fixture
def model():
    model = SCENE_GRAPH_AOA.build(BATCH, torch.float32)
    model.vocabulary = Vocabulary(["a", "café", "犬", "two\nlines", '"'])
    model.triplet_vocabulary = Vocabulary(list("vwxyz"))
    model.preprocessing = {"backbone": "resnet", "size": [224, 224]}
    return model


@pytest.fixture
def folder(model, tmp_path):
    model.save_pretrained(tmp_path / "run" / "model")
    return tmp_path / "run" / "model"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@each(MODELS + MODEL_VARIANTS)
def test_a_loaded_model_gives_the_same_values_and_gradients(case, tmp_path):
    model, inputs = case.build(BATCH), case.feed(BATCH)
    model.save_pretrained(tmp_path)
    loaded = CaptionModel.from_pretrained(str(tmp_path))
    assert (type(loaded), loaded.config, loaded.training) == (case.kind, model.config, False)
    assert_identical(case.run(loaded, inputs), case.run(model, inputs))


def test_vocabularies_and_preprocessing_travel_with_the_model(model, folder):
    loaded = SceneGraphAoA.from_pretrained(folder)
    assert sorted(contents(folder)) == FILES
    assert loaded.vocabulary == model.vocabulary
    assert loaded.triplet_vocabulary == model.triplet_vocabulary
    assert loaded.preprocessing == model.preprocessing


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_each_weight_keeps_its_type(model, dtype, tmp_path):
    model.to(dtype).head.float()
    model.save_pretrained(tmp_path)
    assert_identical(SceneGraphAoA.from_pretrained(tmp_path).state_dict(), model.state_dict())


def test_a_device_and_a_type_can_be_asked_for(folder):
    loaded = SceneGraphAoA.from_pretrained(folder, device="meta", dtype=torch.float16)
    assert {(p.device.type, p.dtype) for p in loaded.parameters()} == {("meta", torch.float16)}


def test_loading_leaves_the_random_numbers_alone(folder):
    before = torch.get_rng_state()
    SceneGraphAoA.from_pretrained(folder)
    assert torch.equal(torch.get_rng_state(), before)


class TiedAoANet(AoANet):
    def __init__(self, vocab_size, **options):
        super().__init__(vocab_size, feature_dim=6, layers=1, **options)
        self.head.weight = self.decoder.embedding.weight


def test_a_subclass_keeps_its_own_arguments_and_its_tied_weights(tmp_path):
    model = TiedAoANet(9, dim=8, dtype=torch.float64)
    model.save_pretrained(tmp_path)
    loaded = CaptionModel.from_pretrained(tmp_path)
    assert loaded.config == {"vocab_size": 9, "dim": 8}
    assert loaded.head.weight is loaded.decoder.embedding.weight
    assert_identical(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head.bias": None}, r"Missing.*head\.bias"),
        ({"tail.bias": torch.zeros(9)}, r"Unexpected.*tail\.bias"),
        ({"head.bias": torch.zeros(10)}, r"size mismatch for head\.bias"),
        ({"head.bias": torch.zeros(9, dtype=torch.long)}, "floating point"),
    ],
    ids=["missing", "extra", "misshapen", "integer"],
)
def test_weights_must_fit_exactly(folder, changes, message):
    path = folder / "model.safetensors"
    weights = load(path.read_bytes()) | changes
    path.write_bytes(save({name: x for name, x in weights.items() if x is not None}))
    with pytest.raises(InputError, match=message):
        SceneGraphAoA.from_pretrained(folder)


def test_the_wrong_class_is_refused(folder):
    with pytest.raises(InputError, match="holds a SceneGraphAoA, not a ContextAwareCaptioner"):
        ContextAwareCaptioner.from_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("vocab.json", {"captions": ["a"]}, "has 5 ids where the model has 9"),
        ("vocab.json", {"triplets": list("abcdef")}, "has 10 ids where the model has 9"),
        ("vocab.json", {"captions": list("aabcd")}, "damaged"),
        ("vocab.json", {"captions": [1, 2, 3, 4, 5]}, "damaged"),
        ("config.json", {"format_version": 99}, "format version 99 .* upgrade"),
        ("config.json", {"format": "other"}, "does not describe a capblocks model"),
        ("config.json", {"arguments": {"colour": 1}}, "colour"),
        ("config.json", {"arguments": None}, "don't fit together"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(folder, name, changes, message):
    edit_json(folder / name, **changes)
    with pytest.raises(InputError, match=message):
        SceneGraphAoA.from_pretrained(folder)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda p: p.write_bytes(p.read_bytes()[:-9]), lambda p: p.write_text("[1]")],
    ids=["missing", "truncated", "foreign"],
)
def test_a_damaged_file_is_named(folder, name, damage):
    damage(folder / name)
    with pytest.raises(InputError, match=name):
        SceneGraphAoA.from_pretrained(folder)


@pytest.mark.parametrize(
    ("attribute", "value", "error"),
    [
        ("vocabulary", Vocabulary(list("ab")), ValueError),
        ("triplet_vocabulary", Vocabulary(list("ab")), ValueError),
        ("preprocessing", {"mean": torch.zeros(3)}, TypeError),
    ],
)
def test_a_model_that_cannot_be_saved_leaves_the_earlier_one_whole(folder, attribute, value, error):
    before, other = contents(folder), SCENE_GRAPH_AOA.build(BATCH, ordered=True)
    setattr(other, attribute, value)
    with pytest.raises(error):
        other.save_pretrained(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("written", range(len(FILES)))
def test_a_disk_that_fills_up_leaves_the_earlier_model_whole(folder, written, monkeypatch):
    before = contents(folder)
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None] * written + [OSError("disk full")]))
    with pytest.raises(OSError, match="disk full"):
        SCENE_GRAPH_AOA.build(BATCH, ordered=True).save_pretrained(folder)
    assert contents(folder) == before


def test_a_hub_name_downloads_the_models_own_files(model, folder, hub):
    hub.side_effect = [str(folder)]
    loaded = CaptionModel.from_pretrained("someone/captioner", revision="v2")
    assert_identical(loaded.state_dict(), model.state_dict())
    assert hub.call_args.args == ("someone/captioner",)
    assert hub.call_args.kwargs["revision"] == "v2"
    assert sorted(hub.call_args.kwargs["allow_patterns"]) == FILES


def test_a_failed_download_gives_its_reason():
    with pytest.raises(InputError, match="neither a folder nor a model on the Hub: offline"):
        CaptionModel.from_pretrained("someone/captioner")


@pytest.mark.parametrize("path", ["run/modle", "modle", "./a/b", "a/b/c", Path("a/b")], ids=repr)
def test_a_mistyped_path_is_never_sent_to_the_hub(path, folder, hub, monkeypatch):
    monkeypatch.chdir(folder.parents[1])
    with pytest.raises(InputError, match="there is no model folder"):
        CaptionModel.from_pretrained(path)
    hub.assert_not_called()
