import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torchmetrics import MetricCollection

from capblocks.errors import InputError
from capblocks.inference import evaluate
from capblocks.integrations import CaptionScores
from capblocks.metrics import score
from tests.data.samples import draw_scenes, prepare_scenes, train_quickly
from tests.integrations.worker import CANDIDATES, COLUMNS, REFERENCES, mixed_reward

EXPECTED = pytest.approx(dict(score(REFERENCES, CANDIDATES)), abs=1e-6)


def test_batches_add_up_to_the_whole_and_each_call_scores_its_own():
    metrics = MetricCollection([CaptionScores()]).clone()
    first = metrics(CANDIDATES[:4], REFERENCES[:4])
    assert first == pytest.approx(dict(score(REFERENCES[:4], CANDIDATES[:4])), abs=1e-6)
    last = metrics(CANDIDATES[4:], REFERENCES[4:])
    assert last["CIDEr-D"].isnan()
    assert last["ROUGE-L"] > 0
    assert metrics.compute() == EXPECTED
    metrics.reset()
    metrics.update(CANDIDATES * 2, REFERENCES * 2, ids=torch.arange(10) % 5)
    assert metrics.compute() == EXPECTED


def test_ids_that_count_within_each_batch_are_refused():
    (metric := CaptionScores()).update(CANDIDATES, REFERENCES, ids=[0, 1, 0, 1, 0])
    with pytest.raises(InputError, match="the id 0 was given to images with different references"):
        metric.compute()


def test_two_processes_give_what_one_does(tmp_path):
    command = [sys.executable, "-m", "tests.integrations.worker"]
    root = Path(__file__).parents[2]
    workers = [subprocess.Popen([*command, rank, tmp_path], cwd=root) for rank in "01"]
    try:
        assert [worker.wait(200) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    found = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01"]
    assert [each[case] for each in found for case in ("padded", "idle")] == [EXPECTED] * 4
    rewards = mixed_reward()(prompts=None, **COLUMNS)
    assert found[0]["rewards"] + found[1]["rewards"] == pytest.approx(rewards)


def test_the_lightning_example_trains_and_reports_the_official_score(tmp_path):
    from examples.lightning_scst import fine_tune

    data = prepare_scenes(draw_scenes(tmp_path / "scenes"), tmp_path / "data")
    model = train_quickly(data, tmp_path / "run", scst_epochs=0)
    weights = model.head.weight.detach().clone()
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    after = fine_tune(model, data, epochs=2, accelerator="cpu", **quiet)
    assert after["reward"] > 0
    assert not model.head.weight.equal(weights)
    plain = {"beams": 1, "bad_endings": [], "max_length": 20, "precision": "float32"}
    expected = evaluate(model, data["val"], progress=False, **plain)[1]
    assert after["CIDEr-D"] == pytest.approx(expected["CIDEr-D"], abs=1e-5)
