"""A run that is killed again and again, at random moments."""

import json
import multiprocessing
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest
import torch

from capblocks.training.learner import Learner
from tests.data.samples import contents, train_quickly

PHASES = "xe", "embedding", "scst"
SETTINGS = {
    **{f"{phase}_{name}": n for phase in PHASES for name, n in [("epochs", 2), ("batch_size", 4)]},
    "reward": "multi-modal",
    "scheduled_sampling": 0.3,
    "average_over": 2,
    "accumulate": 2,
    "checkpoint_seconds": 0,
}


class Augmented:
    """A user's dataset that draws from all three global generators."""

    def __init__(self, examples):
        self.examples = examples

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        noise = random.random() + np.random.random() + torch.rand(()).item()
        example = self.examples[index]
        return example._replace(features=example.features + 0.01 * noise)


def live(data, out, share):
    """Train, and die ``share`` of a step's time after the second step, whatever is going on."""
    torch.set_num_threads(1)
    step, times = Learner.step, []

    def watched(*arguments):
        times.append(time.perf_counter())
        if len(times) == 2 and share is not None:
            delay = share * (times[1] - times[0])
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
        return step(*arguments)

    Learner.step = watched
    train_quickly({"train": Augmented(data["train"]), "val": data["val"]}, out, **SETTINGS)


@pytest.mark.skipif(sys.platform == "win32" or torch.cuda.is_available(), reason="for POSIX CPUs")
def test_a_killed_run_ends_exactly_as_an_undisturbed_one(data, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["capblocks.training", "torch._dynamo", "pytest"])

    def exit_code(out, share):
        process = context.Process(target=live, args=(data, out, share))
        process.start()
        process.join(120)
        return process.exitcode

    calm, killed, chance, places = tmp_path / "calm", tmp_path / "killed", random.Random(0), set()
    assert exit_code(calm, None) == 0
    while (code := exit_code(killed, chance.random())) == -signal.SIGKILL:
        if (killed / "checkpoint.pt").exists():
            checkpoint = torch.load(killed / "checkpoint.pt")
            places.add((checkpoint["phase"], bool(checkpoint["totals"])))
    assert code == 0
    assert {phase for phase, _ in places} == set(PHASES)
    assert any(within_an_epoch for _, within_an_epoch in places)

    def outcome(run):
        files = contents(run)
        return files, [entry | {"seconds": 0} for entry in json.loads(files.pop("history.json"))]

    assert outcome(killed) == outcome(calm)
