"""Two processes over gloo on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from capblocks.inference import evaluate
from capblocks.models import CaptionModel
from tests.training.gradients import ITEMS, OBJECTIVES, plain_gradient


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")
def test_two_processes_train_as_one(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, *loopback, "-m", "tests.training.worker", tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        check=True,
        timeout=300,
    )
    found = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    model = CaptionModel.from_pretrained(tmp_path / "run" / "model")
    for name in *OBJECTIVES, "static embedding":
        expected = plain_gradient(name.removeprefix("static "))
        assert expected.norm() > 0
        for own in found:
            assert (own[name] - expected).norm() < 1e-5 * expected.norm(), name
    for own in found:
        torch.testing.assert_close(own["weights"], model.state_dict(), rtol=0, atol=0)
        assert own["steps"] == [1]
        assert "seed = 0, not 1" in own["errors"][0]
        assert "2 processes can't share a batch of 1" in own["errors"][1]
    assert not (tmp_path / "elsewhere").exists()

    # Five images don't divide by two, and are validated after cross-entropy and after SCST.
    assert [own["captioned"] for own in found] == [[0, 2, 4] * 2, [1, 3] * 2]
    history = json.loads((tmp_path / "run" / "history.json").read_text())
    assert [entry["phase"] for entry in history] == ["xe", "embedding", "scst"]
    best = max(entry["val"].get("CIDEr-D", 0) for entry in history)
    _, scores = evaluate(model, ITEMS, beams=1, max_length=8, progress=False)
    assert scores["CIDEr-D"] == pytest.approx(best)
