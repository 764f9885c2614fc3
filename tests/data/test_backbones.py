"""Hugging Face models, tiny and randomly initialised so that nothing is downloaded."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from capblocks.data.extractors import PhotoPipeline, hub
from capblocks.errors import InputError
from capblocks.inference import caption, evaluate
from capblocks.provenance import same_source
from tests.data.samples import draw_scenes, dump, prepare_scenes, train_quickly

transformers = pytest.importorskip("transformers")

WIDTH = 16
TRANSFORMER = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TRANSFORMER | {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, WIDTH], "depths": [1, 1]}


def resnet():
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(**RESNET))


def vit():
    return transformers.ViTForImageClassification(transformers.ViTConfig(**VISION))


def dinov2():
    return transformers.Dinov2Model(transformers.Dinov2Config(**VISION))


def clip():
    text = TRANSFORMER | {"intermediate_size": 16}
    return transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=VISION))


def detr():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(
            **RESNET | {"hidden_sizes": [8] * 4, "depths": [1] * 4}
        ),
        backbone=None,
        use_timm_backbone=False,
        use_pretrained_backbone=False,
        d_model=WIDTH,
        num_queries=5,
        id2label={0: "Cat", 1: "Dog"},
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    model = transformers.DetrForObjectDetection(config)
    model.class_labels_classifier.bias.data = torch.tensor([0.0, 9.0, 0.0])  # sure of dogs
    return model


def saved(build, folder):
    torch.manual_seed(0)
    build().save_pretrained(folder)
    processor = {"size": {"shortest_edge": 32}, "image_mean": [0.4] * 3, "image_std": [0.2] * 3}
    dump(folder / "preprocessor_config.json", processor)
    return str(folder)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.mark.parametrize("build", [resnet, vit, dinov2, clip])
def test_a_backbone_quietly_gives_a_grid(build, scenes, tmp_path, capfd):
    backbone = saved(build, tmp_path / "backbone")
    capfd.readouterr()
    example = prepare_scenes(scenes, tmp_path / "data", backbone=backbone)["val"][0]
    assert capfd.readouterr() == ("", "")
    assert transformers.logging.is_progress_bar_enabled()
    assert (example.features.shape, example.triplets) == ((16, WIDTH), None)
    assert example.boxes[1].tolist() == [0.25, 0, 0.5, 0.25]


def test_other_weights_in_the_same_folder_are_noticed(scenes, tmp_path):
    backbone, data = saved(vit, tmp_path / "vit"), tmp_path / "data"
    model = train_quickly(prepare_scenes(scenes, data, backbone=backbone), tmp_path / "run")
    assert model.preprocessing["features"]["precision"] in ("float32", "bfloat16")
    copy = str(shutil.copytree(backbone, tmp_path / "copy"))
    prepare_scenes(scenes, data, backbone=copy, precision="float32")  # the same weights
    evaluate(model, prepare_scenes(scenes, tmp_path / "same", backbone=copy), progress=False)
    vit().save_pretrained(backbone)
    with pytest.raises(InputError, match="made from other inputs"):
        prepare_scenes(scenes, data, backbone=backbone)
    with pytest.raises(InputError, match="have changed since"):
        caption(model, scenes, progress=False)
    with pytest.raises(InputError, match=r"trained on features from .*digest.* but .*digest"):
        evaluate(model, prepare_scenes(scenes, tmp_path / "other", backbone=backbone))


def test_a_hub_model_stays_at_the_revision_that_was_trained_on(scenes, tmp_path, monkeypatch):
    def download(name, revision, **options):
        return tmp_path / (revision or latest)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    saved(vit, tmp_path / (latest := "first"))
    model = train_quickly(prepare_scenes(scenes, tmp_path / "a", backbone="x/y"), tmp_path / "run")
    expected = caption(model, scenes, progress=False)
    saved(dinov2, tmp_path / (latest := "second"))
    assert model.preprocessing["features"]["revision"] == "first"
    assert caption(model, scenes, progress=False) == expected
    with pytest.raises(InputError, match="made from other inputs"):
        prepare_scenes(scenes, tmp_path / "a", backbone="x/y")


def test_a_model_of_format_1_keeps_the_pixels_that_it_was_trained_on(scenes, tmp_path):
    backbone, path = saved(dinov2, tmp_path / "backbone"), scenes / "val-0000.png"
    old = {"kind": "grid", "name": backbone, "mean": [0.4] * 3, "std": 0.2, "size": 32, "grid": 8}
    (found,) = PhotoPipeline(old | {"precision": "float32"}, None, "cpu", progress=False)([path])
    photo = np.array(Image.open(path).resize((32, 32), Image.Resampling.BICUBIC))
    pixels = (torch.tensor(photo).permute(2, 0, 1)[None] / 255 - 0.4) / 0.2
    expected = transformers.AutoModel.from_pretrained(backbone)(pixels).last_hidden_state[0, 1:]
    torch.testing.assert_close(torch.tensor(found.features), expected.half())
    new = hub.hub_settings(backbone, "float32", progress=False)
    assert same_source(old, new)
    assert not same_source(new, old | {"std": 0.25})
    assert not same_source(new, old | {"size": 16})


def test_a_detector_serves_training_and_then_new_photos(scenes, tmp_path, capfd):
    dataset = prepare_scenes(scenes, tmp_path / "data", backbone=saved(detr, tmp_path / "detr"))
    example = dataset["val"][0]
    assert (example.features.shape, example.labels) == ((5, WIDTH), ["dog"] * 5)
    assert (example.boxes[:, :2] <= example.boxes[:, 2:]).all()
    assert {(triplet.subject, triplet.object) for triplet in example.triplets} == {("dog", "dog")}
    model = train_quickly(dataset, tmp_path / "run", model="scene-graph-aoa")
    expected, _ = evaluate(model, dataset, progress=False)
    capfd.readouterr()
    captions = caption(tmp_path / "run", [scenes / name for name in expected], progress=False)
    assert list(captions.values()) == list(expected.values())
    assert capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match=r"trained on features from the detector.*shapes"):
        evaluate(model, prepare_scenes(scenes, tmp_path / "shapes"))


def test_a_backbone_is_not_a_detector(scenes, tmp_path):
    with pytest.raises(InputError, match="is not an object detector"):
        prepare_scenes(scenes, tmp_path / "data", detector=saved(vit, tmp_path / "vit"))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "preprocessor_config.json"])
def test_a_truncated_backbone_is_named(scenes, tmp_path, name):
    backbone = saved(vit, tmp_path / "vit")
    path = tmp_path / "vit" / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"can't load the vision model .*vit"):
        prepare_scenes(scenes, tmp_path / "data", backbone=backbone)
