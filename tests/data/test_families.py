"""Small random models of many families give the features that their own processors lead to."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from capblocks.data.extractors import PhotoPipeline
from capblocks.data.extractors.hub import hub_settings

transformers = pytest.importorskip("transformers")

VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 32, "patch_size": 8, "initializer_range": 0.5}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
MOBILE = {"image_size": 64, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 6 + [16]}
SQUARE, SHORTEST = {"height": 32, "width": 32}, {"shortest_edge": 32}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": SQUARE}


def square(side):
    return {"height": side, "width": side}


# The model and its options, its processor and that one's, and the size of the whole photo.
FAMILIES = {
    "ViT": ("ViT", VIT, "ViT", {"size": SQUARE}, (32, 32)),
    "ViT, not square": (
        "ViT", VIT | {"image_size": [16, 48]}, "ViT", {"size": {"height": 16, "width": 48}},
        (16, 48),
    ),
    "ViT-MAE": ("ViTMAE", VIT, "ViT", {"size": SQUARE}, (32, 32)),
    "DeiT": ("DeiT", VIT, "DeiT", {"size": square(40), "crop_size": SQUARE}, (32, 32)),
    "BEiT": (
        "Beit", VIT, "Beit", {"size": SQUARE, "crop_size": square(16), "do_center_crop": False},
        (32, 32),
    ),
    "DINOv2": ("Dinov2", VIT, "Bit", CROPPED, (32, 32)),
    "DINOv2 with registers": (
        "Dinov2WithRegisters", VIT | {"num_register_tokens": 9}, "Bit", CROPPED, (32, 32),
    ),
    "CLIP": ("CLIPVision", VIT, "CLIP", CROPPED, (32, 32)),
    "SigLIP": ("SiglipVision", VIT, "Siglip", {"size": SQUARE}, (32, 32)),
    "Swin": ("Swin", SWIN, "ViT", {"size": SQUARE}, (32, 32)),
    "ResNet": ("ResNet", STAGES | {"embedding_size": 8}, "ConvNext", {"size": SHORTEST}, (32, 32)),
    "ConvNeXt": ("ConvNext", STAGES | {"num_stages": 2}, "ConvNext", {"size": SHORTEST}, (32, 32)),
    "MobileViT": (
        "MobileViT", MOBILE, "MobileViT", {"size": {"shortest_edge": 72}, "crop_size": square(64)},
        (64, 64),
    ),
    "MobileNetV2": ("MobileNetV2", {"depth_multiplier": 0.1}, "MobileNetV2", CROPPED, (32, 32)),
    "EfficientNet": (
        "EfficientNet", {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNet", {"size": square(64), "resample": 0, "rescale_offset": True}, (64, 64),
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """Larger than any input, not square, and different in each channel and place."""
    levels = np.random.default_rng(0).integers(0, 256, (9, 15, 3)) * [1, 0.6, 0.3]
    path = tmp_path_factory.mktemp("photo") / "photo.png"
    Image.fromarray(np.uint8(levels)).resize((1500, 900)).save(path)
    return path


def calibrated(model, size):
    """Without statistics, a random network's batch norms let its features fade to nothing."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.ones_(module.weight)
    model.train()(torch.randn(4, 3, *size))
    return model.eval()


def assert_gives(folder, photo, grid):
    """``grid`` is channels-first."""
    settings = hub_settings(str(folder), "float32", progress=False)
    (found,) = PhotoPipeline(settings, None, progress=False)([photo])
    expected = F.adaptive_avg_pool2d(grid, [min(8, n) for n in grid.shape[1:]]).flatten(1).T
    assert found.features.shape == expected.shape
    assert expected.norm() > 0.1
    assert (torch.tensor(found.features) - expected).norm() < 2e-3 * expected.norm()


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_family(family, photo, tmp_path):
    kind, options, processor_kind, processor_options, (height, width) = FAMILIES[family]
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**options))
    calibrated(model, (height, width)).save_pretrained(tmp_path)
    processor = getattr(transformers, f"{processor_kind}ImageProcessorPil")(**processor_options)
    processor.save_pretrained(tmp_path)
    # At the size of its own output, a photo is resized and cropped no further.
    whole = {"size": {"height": height, "width": width}, "do_center_crop": False}
    if processor_kind == "ConvNext":  # it crops whenever it resizes
        opened, whole = (
            Image.open(photo).resize((width, height), processor.resample),
            {"do_resize": False},
        )
    else:
        opened = Image.open(photo)
    pixels = processor(opened, return_tensors="pt", **whole)
    model.config.mask_ratio = 0.0
    output = model(**pixels)
    hidden = output.last_hidden_state[0]
    if hidden.ndim == 2:
        patches = hidden[-(height // 8) * (width // 8) :]
        patches = patches[output.ids_restore[0]] if "ids_restore" in output else patches
        hidden = patches.T.unflatten(1, (height // 8, width // 8))
    assert_gives(tmp_path, photo, hidden)


@pytest.mark.parametrize(
    ("name", "options", "as_grid"),
    [
        ("resnet10t", {}, lambda x: x),
        ("vit_tiny_patch16_224", {"depth": 1}, lambda x: x[1:].T.unflatten(1, (14, 14))),
        # Its grid is 56 × 56 × 56, so that only the model can say which axis is which.
        ("swin_tiny_patch4_window7_224", {"embed_dim": 56, "depths": [1], "num_heads": [1]}, None),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 4, "num_heads": [1] * 4}, None),
    ],
)
@torch.no_grad()
def test_a_timm_model(name, options, as_grid, photo, tmp_path):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model(name, **options).eval()
    timm.models._hub.save_for_hf(model, tmp_path, model_args=options, safe_serialization=True)
    config = json.loads((tmp_path / "config.json").read_text())["pretrained_cfg"]
    resized = Image.open(photo).resize(config["input_size"][1:], Image.Resampling.BICUBIC)
    pixels = (np.asarray(resized) / 255 - config["mean"]) / config["std"]
    hidden = model.forward_features(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0]
    assert_gives(tmp_path, photo, as_grid(hidden) if as_grid else hidden.permute(2, 0, 1))
