"""Hugging Face models, tiny and randomly initialised so that nothing is downloaded."""

import numpy as np
import pytest
import torch
from PIL import Image

from capblocks import hardware
from capblocks.errors import InputError
from capblocks.inference import caption, evaluate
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


def test_the_grid_is_the_patch_tokens_of_the_normalised_photo(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: False)
    backbone = saved(dinov2, tmp_path / "backbone")
    example = prepare_scenes(scenes, tmp_path / "data", backbone=backbone, device="cpu")["val"][0]
    photo = np.array(Image.open(scenes / example.id).resize((32, 32), Image.Resampling.BICUBIC))
    pixels = (torch.tensor(photo).permute(2, 0, 1)[None] / 255 - 0.4) / 0.2
    expected = transformers.AutoModel.from_pretrained(backbone)(pixels).last_hidden_state[0, 1:]
    torch.testing.assert_close(torch.tensor(example.features), expected.half())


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
    with pytest.raises(InputError, match=r"trained on features from .*detector.*shapes"):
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
