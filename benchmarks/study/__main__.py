"""Train and measure the study's trials. The same command again resumes."""

import argparse
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.study.measure import measure
from benchmarks.study.report import RESULTS
from benchmarks.study.trials import TRIALS
from capblocks.data import PreparedDataset
from capblocks.errors import InputError
from capblocks.files import write_json


def main(arguments=None, **changes):
    parser = argparse.ArgumentParser("python -m benchmarks.study", description=__doc__)
    parser.add_argument("data", type=Path, help="A prepared dataset with a grid and triplets.")
    parser.add_argument("trials", nargs="*", default=["*"], help="Names, or patterns as 'graph-*'.")
    parser.add_argument("--runs", type=Path, default=Path("runs/study"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args(arguments)
    names = []
    for pattern in given.trials:
        if not (matches := [name for name in TRIALS if fnmatch(name, pattern)]):
            parser.error(f"there is no trial {pattern!r}; choose from {', '.join(TRIALS)}")
        names += matches
    try:
        data = PreparedDataset(given.data)
        if data.triplet_labels is None and any(name.startswith("graph") for name in names):
            parser.error(f"{given.data} has no triplets; prepare it with --detector")
        given.results.mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys(names):
            print(name, flush=True)
            result = measure(name, data, given.runs, **changes)
            write_json(given.results / f"{name}.json", result, indent=None)
    except InputError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
