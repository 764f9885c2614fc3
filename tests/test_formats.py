"""Files saved in each released format still open, whole. Never regenerate them."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from capblocks.data import PreparedDataset
from capblocks.data.examples import collate_inputs
from capblocks.data.scenes import write_scenes
from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.models import CaptionModel
from capblocks.training import Recipe, train
from capblocks.weights import read_weights
from tests.data.samples import COUNTS, contents, draw_scenes, prepare_scenes

SAVED = Path(__file__).parent / "formats" / "1"
# What each model gave when it was saved.
LOGITS = {
    "aoanet": [-5.40603, -5.459594, -2.461761, -5.539783, -1.787076],
    "scene-graph-aoa": [-5.272213, -5.453172, -2.471744, -5.504621, -1.748175],
    "context-aware": [-5.592545, -5.457887, -2.353856, -5.612792, -1.856187],
}


def test_a_dataset_opens():
    data = PreparedDataset(SAVED / "data")
    example = data["val"][0]
    assert data.splits == {"train": 4, "val": 2}
    assert example.id == "val-0000.png"
    assert example.captions[2] == "There is a purple square left of a blue triangle."
    assert example.labels == ["photo", "blue triangle", "purple square"]
    assert example.triplets[1][:3] == ("purple square", "left of", "blue triangle")
    assert example.boxes[2].tolist() == [0.15625, 0.34375, 0.375, 0.5625]
    assert example.features[1, -4:-2].tolist() == [0.75, -1.75]


@pytest.mark.parametrize("name", LOGITS)
def test_a_model_gives_the_same_logits(name):
    model = CaptionModel.from_pretrained(SAVED / name / "model")
    inputs = collate_inputs(
        [PreparedDataset(SAVED / "data")["val"][0]], None, model.triplet_vocabulary
    )
    logits = model(inputs, torch.tensor([[[4, 5, 2]]]))[0, 0, -1, :5]
    assert logits.tolist() == pytest.approx(LOGITS[name], abs=1e-5)
    assert model.preprocessing["features"] == {"kind": "shapes"}


def test_a_run_that_stopped_within_an_epoch_goes_on(tmp_path):
    run = shutil.copytree(SAVED / "aoanet", tmp_path / "run")
    was, (first,) = read_json(run / "run.json")["identity"], read_json(run / "history.json")
    settings = {name: value for name, value in was.items() if name in Recipe.names()}
    options = {"dim": was["model.dim"], "heads": was["model.heads"]}
    train(SAVED / "data", run, preset="tiny", model_options=options, progress=False, **settings)
    kept, second = read_json(run / "history.json")
    assert kept == first
    assert second["epoch"] == 2


def test_a_run_that_stopped_while_training_its_reward_goes_on_as_it_would_have(tmp_path):
    run = shutil.copytree(SAVED / "multi-modal", tmp_path / "run")
    was = read_json(run / "run.json")["identity"]
    settings = {name: value for name, value in was.items() if name in Recipe.names()}
    options = {"dim": was["model.dim"], "heads": was["model.heads"]}
    train(SAVED / "data", run, preset="tiny", model_options=options, progress=False, **settings)
    *_, embedding, scst = read_json(run / "history.json")
    assert (embedding["epoch"], scst["phase"]) == (2, "scst")
    assert "feature_moments" not in read_weights(run / "embedding" / "model.safetensors")
    assert read_json(run / "run.json")["format_version"] == 2


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("scene-graph-aoa", {"dim": 4, "heads": 2, "word_dim": 2}),
        ("context-aware", {"dim": 4, "region_rank": 8, "relation_rank": 2, "adapter_dim": 2}),
    ],
)
def test_a_run_of_a_paper_preset_keeps_the_model_that_it_began_with(model, sizes, tmp_path):
    run = shutil.copytree(SAVED / f"paper-{model}", tmp_path / "run")
    settings = {"xe_epochs": 1, "scst_epochs": 0, "min_count": 1, "model_options": sizes}
    trained = train(SAVED / "data", run, model=model, preset="paper", **settings)
    assert trained.config == CaptionModel.from_pretrained(run / "model").config


def test_preparing_a_dataset_again_leaves_it_as_it_is_unless_the_inputs_differ(tmp_path):
    scenes = tmp_path / "scenes"
    write_scenes(scenes, {"train": 4, "val": 2})
    data = shutil.copytree(SAVED / "data", tmp_path / "data", copy_function=shutil.copy)
    assert prepare_scenes(scenes, data).format_version == 1
    shutil.copy(scenes / "train-0001.png", scenes / "train-0000.png")
    for options in {}, {"triplets": scenes / "scene_graphs.json"}:
        os.utime(scenes / "train-0000.png", (0, 0))
        with pytest.raises(InputError, match="made from other inputs"):
            prepare_scenes(scenes, data, **options)
    assert contents(data) == contents(SAVED / "data")


def test_an_unfinished_dataset_is_ours_to_finish(tmp_path):
    (data := tmp_path / "data").mkdir()
    header = [{"features": {"kind": "shapes"}, "triplets": {"kind": "shapes"}}, [], "", "auto"]
    (data / "journal.jsonl").write_text(json.dumps(header) + "\n")
    (data / "features.bin").write_bytes(b"stale rows")
    assert prepare_scenes(draw_scenes(tmp_path / "scenes"), data).splits == COUNTS
