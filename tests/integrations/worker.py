"""One of two processes that use the adapters: python -m tests.integrations.worker RANK FOLDER."""

import json
import sys
from pathlib import Path

import pytest
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from capblocks import MultiModalReward
from capblocks.errors import InputError
from capblocks.integrations import CaptionScores, trl_reward
from capblocks.metrics import CiderD

CANDIDATES = ["a dog runs on grass", "two cats", "a bus on a street", "un café", "a man with a"]
REFERENCES = [
    ["A dog runs on the grass.", "A dog."],
    ["Two cats on a bed."],
    ["A red bus on the street."],
    ["Un café noir."],
    ["A man with a hat."],
]
# One image's four completions, of which the first process has three.
COLUMNS = {"completions": CANDIDATES[:4], "captions": REFERENCES[:1] * 4, "image": [1, 1, 1, 1]}


def letters(candidates, photos):
    return list(map(len, candidates))


def mixed_reward():
    mixed = MultiModalReward(CiderD(REFERENCES), letters, standardize=True)
    return trl_reward(mixed, ["captions", "image"])


def scores_of(images):
    metric = CaptionScores()
    for n in images:
        metric.update([CANDIDATES[n]], [REFERENCES[n]], ids=[n])
    return {name: value.item() for name, value in metric.compute().items()}


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    with pytest.raises(InputError, match="pass each image's id"):
        CaptionScores().update(CANDIDATES, REFERENCES)
    share = {name: values[3:] if rank else values[:3] for name, values in COLUMNS.items()}
    found = {
        "padded": scores_of(DistributedSampler(CANDIDATES)),
        "idle": scores_of(range(0 if rank else 5)),
        "rewards": mixed_reward()(prompts=None, **share),
    }
    (folder / f"{rank}.json").write_text(json.dumps(found))
    dist.destroy_process_group()
