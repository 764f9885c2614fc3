"""Time the steps of ``train`` itself, loading included, on generated data of COCO's shapes."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.contest import TIMINGS
from benchmarks.scale import REGIONS, generate
from benchmarks.workload import FEATURE_DIM
from capblocks.bench import environment
from capblocks.data import prepare
from capblocks.files import read_json
from capblocks.hardware import chosen_precision, pick_device
from capblocks.outputs import check_output, write_rows
from capblocks.training import train

BATCH, VOCABULARY = 32, 9500


def time_training(folder, steps, *, feature_dim=FEATURE_DIM, dim=512, words=VOCABULARY):
    """Yield a row for each phase. Its second epoch is timed, since the first records graphs."""
    generate(folder, steps * BATCH, feature_dim, words)
    sources = {"features": folder / "features", "progress": False}
    data = prepare(folder / "captions.json", folder / "data", **sources)
    images, device = data["train"], pick_device()
    settings = {"xe_batch_size": BATCH, "scst_batch_size": BATCH, "min_count": 1, "progress": False}
    origin = {"model": "aoanet", "model_options": {"dim": dim, "layers": 6}}
    for phase, epochs in {"xe": (2, 0), "scst": (0, 2)}.items():
        settings |= dict(zip(("xe_epochs", "scst_epochs"), epochs, strict=True))
        model = train({"train": images}, folder / phase, **origin, **settings)
        origin = {"start_from": folder / phase / "model"}
        seconds = read_json(folder / phase / "history.json")[-1]["seconds"]
        yield {
            "name": f"train-{phase}",
            "work": f"A step of `train` with loading, width {dim}; {BATCH} images × {REGIONS} "
            f"regions, {len(model.vocabulary):,} words",
            "device": device.type,
            "dtype": chosen_precision(device, "auto"),
            "seconds": {"ours": seconds / len(images) * BATCH},
            "environment": environment(device),
        }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here")
    parser.add_argument("--steps", type=int, default=100, help="batches of images to generate")
    options, rows = parser.parse_args(), []
    if options.json:
        check_output(options.json, TIMINGS)
    with tempfile.TemporaryDirectory() as folder:
        for row in time_training(Path(folder), options.steps):
            print(f"{row['name']:32}{1e3 * row['seconds']['ours']:.1f} ms a step", flush=True)
            rows.append(row)
            if options.json:
                write_rows(options.json, TIMINGS, rows)


if __name__ == "__main__":
    main()
