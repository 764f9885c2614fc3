"""Small inputs, and a quick training run, that tests of several layers share."""

import json

import numpy as np
import torch

from capblocks.data import prepare
from capblocks.data.scenes import write_scenes
from capblocks.training import train

COUNTS = {"train": 12, "val": 4, "test": 4}
QUICK = {"preset": "tiny", "xe_epochs": 1, "scst_epochs": 0, "max_length": 8, "beams": 1}


def draw_scenes(folder, seed=0):
    write_scenes(folder, COUNTS, seed)
    return folder


def prepare_scenes(scenes, out, **options):
    source = {} if "features" in options else {"images": scenes, "backbone": "shapes"}
    return prepare(scenes / "captions.csv", out, progress=False, **source | options)


def train_quickly(data, out, **options):
    return train(data, out, progress=False, **QUICK | options)


def write_features(folder, names, width=6):
    """Ragged features with boxes, a file for each name. Returns both arrays by name."""
    folder.mkdir()
    rng, arrays = np.random.default_rng(0), {}
    for number, name in enumerate(names):
        features, boxes = (rng.random((1 + number % 4, n), np.float32) for n in (width, 4))
        np.savez(folder / f"{name}.npz", feat=features, boxes=boxes)
        arrays[name] = features, boxes
    return arrays


def photo_names(scenes):
    return sorted(path.name for path in scenes.glob("*.png"))


def dump(path, value):
    path.write_text(json.dumps(value))
    return path


def contents(folder):
    """Every visible file's bytes."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_same_weights(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def interrupt(monkeypatch, owner, name, at_call=1):
    """Make one call of a function act as if the user had pressed Ctrl-C just before it."""
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def interrupted(*args, **kwargs):
        if next(calls) == at_call:
            raise KeyboardInterrupt
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, interrupted)
