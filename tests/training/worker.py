"""What each of two processes does under torchrun. It leaves its findings in a file."""

import sys
from pathlib import Path
from unittest.mock import patch

import torch

from capblocks.errors import InputError
from capblocks.inference.batches import BatchDecoder
from capblocks.training.team import Team
from capblocks.tuned import static_shapes
from tests.data.samples import train_quickly
from tests.training.gradients import ITEMS, OBJECTIVES, gradient_in_parts

ALL_PHASES = {"scst_epochs": 1, "embedding_epochs": 1, "reward": "multi-modal", "accumulate": 2}
ALL_PHASES |= {"xe_batch_size": 3}
DATA = {"train": ITEMS, "val": ITEMS}


def main(folder):
    team, found = Team(), {"captioned": [], "errors": []}
    parts = [[[0], [1]], [[2, 3, 4]]][team.rank]
    for name in OBJECTIVES:
        own = [[n for part in parts for n in part]] if name == "embedding" else parts
        found[name] = gradient_in_parts(name, team, own)

    with static_shapes():
        own = [n for part in parts for n in part]
        found["static embedding"] = gradient_in_parts("embedding", team, [own], most_pairs=7)

    generate = BatchDecoder.captions

    def noting(*arguments):
        for image, caption in generate(*arguments):
            found["captioned"].append(image)
            yield image, caption

    # The second process is given a folder that doesn't exist, as on another machine.
    run = folder / ("run" if team.is_main else "elsewhere")
    steps = []  # one process alone asks to stop, and the next call resumes
    callbacks = [lambda event: steps.append(event.step), lambda event: not team.is_main]
    train_quickly(DATA, run, callbacks=callbacks, **ALL_PHASES)
    found["steps"] = steps
    with patch.object(BatchDecoder, "captions", noting):
        found["weights"] = train_quickly(DATA, run, **ALL_PHASES).state_dict()
    for options in {"seed": 1}, {"xe_batch_size": 1}:
        try:
            train_quickly(DATA, run, **ALL_PHASES | options)
        except InputError as error:
            found["errors"].append(str(error))
    torch.save(found, folder / f"{team.rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
