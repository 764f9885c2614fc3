"""Settings and photos at the extremes get a result or one line, never a traceback."""

import json
import re
from pathlib import Path

import pytest
import torch
from PIL import Image

from capblocks.inference.loading import load_model
from capblocks.models import AoANet

TRAIN = "train earlier/data --out new --preset tiny --quiet"
CAPTION = "caption earlier/run scenes/val-0000.png --quiet"
EVALUATE = "evaluate earlier/run earlier/data --quiet"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        *(
            (f"{CAPTION} --length-penalty {x}", "from -5 to 5")
            for x in (30, 300, -30, "nan", "inf")
        ),
        (f"{EVALUATE} --beams 1 --length-penalty nan", "from -5 to 5"),
        (f"{TRAIN} --set length_penalty=30", "from -5 to 5"),
        (f"{TRAIN} --set model.dim=0", "dim must be at least 1"),
        (f"{TRAIN} --set model.layers=-1", "layers must be at least 0"),
        (f"{TRAIN} --set model.dropout=nan", "dropout must be a finite number"),
        (f"{TRAIN} --model context-aware --set model.region_rank=0", "at least 1"),
        (f"{TRAIN} --set model.dim=8000000000000", "out of memory; .*model.dim"),
        *((f"{CAPTION} --{x} {10**20}", "at most") for x in ("beams", "max-length", "batch-size")),
        (f"{CAPTION} --device meta", "can't be used"),
    ],
)
def test_one_line_names_the_cause(capblocks, command, message):
    status, out, err = capblocks(command)
    assert re.fullmatch(f"error: .*{message}.*", status)
    assert (out, err) == ("", "")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory."), MemoryError()])
@pytest.mark.parametrize(("command", "lower"), [(TRAIN, "accumulate"), (EVALUATE, "--batch-size")])
def test_running_out_of_memory_names_what_to_lower(capblocks, monkeypatch, error, command, lower):
    def encode(self, inputs):
        raise error

    monkeypatch.setattr(AoANet, "encode", encode)
    assert re.fullmatch(f"error: out of memory; .*{lower}.*", capblocks(command)[0])


@pytest.mark.parametrize("penalty", [-5, 5])
def test_the_greatest_length_penalties_still_give_words(capblocks, penalty):
    _, out, _ = capblocks(f"{CAPTION} --length-penalty {penalty} --max-length 200 --json")
    assert json.loads(out)[0]["caption"]


def test_an_ensemble_needs_one_width_of_features(capblocks):
    vocabulary = load_model("earlier/run", "cpu").vocabulary
    other = AoANet.from_preset("tiny", len(vocabulary), 7)
    other.save_pretrained("other")
    assert "same width of features" in capblocks(f"{EVALUATE} --with other")[0]


@pytest.mark.parametrize("size", [(30_000, 20), (20, 30_000), (70_000, 1)])
def test_a_report_shows_a_long_thin_photo(capblocks, size):
    Image.new("RGB", size, "red").save("thin.png")
    assert capblocks("caption earlier/run thin.png --report thin.html --quiet")[0] == 0
    assert 'alt="No photo"' not in Path("thin.html").read_text("utf-8")
