"""Peak memory of one training step of the second model, with 64 images of 100 regions."""

import argparse
import resource
import sys

import torch

from benchmarks.workload import FEATURE_DIM, Workload
from capblocks.hardware import pick_device
from capblocks.models import ContextAwareCaptioner
from capblocks.training import CrossEntropyObjective

WORDS, LONGEST = 10_335, 21


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="paper-table")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--device")
    options = parser.parse_args()
    w = Workload(pick_device(options.device), getattr(torch, options.dtype), images=64, regions=100)
    model = ContextAwareCaptioner.from_preset(options.preset, WORDS, FEATURE_DIM, device=w.device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with w.autocast():
        loss = CrossEntropyObjective(model)(w.inputs(), w.captions()[..., :LONGEST])["loss"]
    loss.backward()
    optimizer.step()
    if w.device.type == "cuda":
        peak = torch.cuda.max_memory_allocated(w.device)
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
