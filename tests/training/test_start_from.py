"""A new run that starts from a saved model."""

import pytest
import torch

from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.models import MODELS
from capblocks.training import train
from tests.data.samples import assert_same_weights, contents, train_quickly

SCST = {"preset": "tiny", "scst_epochs": 1, "max_length": 8, "progress": False}


@pytest.mark.parametrize("name", MODELS)
def test_it_equals_the_scst_phase_of_one_run(data, tmp_path, name):
    unvalidated = {"train": data["train"]}
    train_quickly(unvalidated, tmp_path / "xe", model=name)
    before = contents(tmp_path / "xe")
    model = train(unvalidated, tmp_path / "scst", start_from=tmp_path / "xe" / "model", **SCST)
    whole = train_quickly(unvalidated, tmp_path / "whole", model=name, scst_epochs=1)
    assert_same_weights(model, whole)
    assert contents(tmp_path / "whole" / "xe-model") == contents(tmp_path / "xe" / "model")
    assert [entry["phase"] for entry in read_json(tmp_path / "scst" / "history.json")] == ["scst"]
    assert contents(tmp_path / "xe") == before


def test_what_does_not_suit_the_saved_model_is_refused(data, tmp_path):
    model = train_quickly(data, tmp_path / "xe")
    options = {"start_from": tmp_path / "xe", **SCST}
    narrow = {"train": [(torch.ones(2, 3), ["a red circle"])] * 2}
    for dataset, out, changes, message in [
        (narrow, "new", {}, "3 wide"),
        (data, "new", {"model": "context-aware"}, "holds a AoANet"),
        (data, "new", {"model_options": {"dim": 8}}, "only to a new model"),
        (data, "new", {"scst_epochs": 0}, "nothing to train"),
        (data, "xe", {}, "choose a new folder"),
    ]:
        with pytest.raises(InputError, match=message):
            train(dataset, tmp_path / out, **options | changes)

    train(data, tmp_path / "new", **options)
    model.head.bias.data += 1
    model.save_pretrained(tmp_path / "xe" / "model")
    with pytest.raises(InputError, match="with starting weights"):
        train(data, tmp_path / "new", **options)
