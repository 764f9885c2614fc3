"""A release of PyTorch that lacks a private name makes the library slower, and no less right."""

import re
from pathlib import Path

import pytest
import torch

import capblocks
from capblocks import beam_search
from capblocks.tuned import private
from tests.decoding.toy import MODELS as KINDS
from tests.decoding.toy import tiny_inputs, tiny_model
from tests.models.registry import MODELS
from tests.models.test_tuned_paths import WIDE
from tests.ops.compare import assert_near, joined

SOURCE = Path(capblocks.__file__).parent
NAMES = re.findall(r"^(\w+) = find", (SOURCE / "tuned/private.py").read_text("utf-8"), re.M)


def results(dtype):
    found = [
        beam_search(tiny_model(k).to(dtype), tiny_inputs(dtype=dtype), max_length=4) for k in KINDS
    ]
    return [joined(case.evaluate(WIDE, dtype)) for case in MODELS], [x.scores for x in found]


@pytest.fixture(scope="module")
def in_float64():
    return results(torch.float64)


@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients_need_none_of_the_names(name, in_float64, monkeypatch):
    assert getattr(private, name) is not None, "this release lacks it, so the tuned path is off"
    monkeypatch.setattr(private, name, None)
    assert_near(results(torch.float32), in_float64)


def test_a_name_that_is_missing_is_none():
    assert private.find("_C._no_such.name") is private.find("ops.aten._no_such_op") is None


def test_only_the_tuned_paths_use_private_names():
    name = re.compile(
        r"\btorch(\.\w+)*\._[a-zA-Z]|from torch\S* import _|\._\w*(hooks|version)\b(?! import)"
    )
    files = [path for path in SOURCE.rglob("*.py") if "tuned" not in path.parts]
    assert not [path.name for path in files if name.search(path.read_text("utf-8"))]
