"""A user's own class, in a file of the current folder."""

import json
import sys
from pathlib import Path

import pytest

from capblocks import CaptionPipeline
from examples import up_down

SUBCLASSES = """
from capblocks.models import AoANet, CaptionModel

class Subclass(UpDown, CaptionModel):
    presets = {"tiny": {"dim": 16}}

class Wrapper(AoANet):
    def __init__(self, vocab_size, feature_dim, **options):
        super().__init__(vocab_size, feature_dim, **options)
"""
TRAIN = "train earlier/data --preset tiny --xe-epochs 1 --device cpu --quiet --out"


@pytest.fixture(autouse=True)
def own_file(capblocks, monkeypatch):
    Path("mine.py").write_text(Path(up_down.__file__).read_text("utf-8") + SUBCLASSES, "utf-8")
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("name", ["UpDown", "Subclass", "Wrapper"])
def test_it_trains_saves_captions_and_evaluates(capblocks, name):
    assert capblocks(f"{TRAIN} run --model mine:{name} --set model.dim=8")[0] == 0
    pipeline = CaptionPipeline("run", model_class=getattr(sys.modules["mine"], name))
    assert pipeline.model.head.in_features == 8
    _, out, _ = capblocks(f"caption run scenes/val-0000.png --model-class mine:{name} --json")
    assert json.loads(out)[0]["caption"] == pipeline("scenes/val-0000.png")
    evaluate = f"evaluate run earlier/data --model-class mine:{name} --json --quiet"
    best = max(entry["score"] for entry in json.loads(Path("run/history.json").read_text()))
    assert json.loads(capblocks(evaluate)[1])["CIDEr-D"] == pytest.approx(best)
    assert capblocks(f"{evaluate} --with earlier/run --precision float32")[0] == 0
    assert capblocks(f"{TRAIN} more --start-from run --model mine:{name} --optimizer SGD")[0] == 0


@pytest.mark.parametrize("architecture", ["UpDown", "mine:UpDown", "mine.UpDown"])
def test_a_saved_file_never_chooses_an_import(capblocks, architecture):
    config = Path("earlier/run/model/config.json")
    config.write_text(config.read_text().replace("AoANet", architecture))
    assert "--model-class" in capblocks("evaluate earlier/run earlier/data")[0]
    assert "mine" not in sys.modules


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{TRAIN} run --model yours:UpDown", "No module named 'yours'"),
        (f"{TRAIN} run --model mine:DownUp", "no attribute 'DownUp'"),
        (f"{TRAIN} run --model mine.UpDown", "as package.module:Class"),
        (f"{TRAIN} run --model mine:UpDown --set model.dims=8", "did you mean dim?"),
        (f"{TRAIN} run --model mine:UpDown --set model.dim=wide", "can't build UpDown"),
        (f"{TRAIN} run --model torch.nn:Linear", "not a captioner"),
        ("evaluate earlier/run earlier/data --model-class mine:UpDown", "AoANet, not a UpDown"),
    ],
)
def test_a_wrong_name_gets_one_line(capblocks, command, message):
    assert message in capblocks(command)[0]
    assert not Path("run").exists()
