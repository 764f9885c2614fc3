"""Time capblocks beside the baselines, and optionally write the results."""

import argparse
import sys
import traceback
from pathlib import Path

import torch

from benchmarks.contest import hold
from benchmarks.rows import HEADLINE, OTHER_SIZES, ROWS
from benchmarks.workload import Workload, caption_source
from capblocks.bench import environment, matmul_ceiling
from capblocks.bench.choices import native_dtypes
from capblocks.files import read_json
from capblocks.hardware import pick_device
from capblocks.outputs import Kind, check_output, write_rows

ALL = [(name, build, {}) for name, build in ROWS]
ALL += [(f"{name}-other-sizes", build, OTHER_SIZES) for name, build in HEADLINE]
DTYPES = ["float32", "bfloat16"]
RESULTS = Kind("a file of timings", lambda path: all("speedup" in row for row in read_json(path)))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help="names of rows; by default, all")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here")
    parser.add_argument("--device", help="by default, the GPU if there is one")
    parser.add_argument(
        "--dtype", choices=DTYPES, help="by default, both, unless bfloat16 is emulated"
    )
    parser.add_argument("--seconds", type=float, default=2.0, help="least time for each row")
    options = parser.parse_args()
    names = list(dict.fromkeys(name for name, *_ in ALL))
    if unknown := set(options.rows).difference(names):
        parser.error(f"no row is named {min(unknown)}; choose from {', '.join(names)}")
    if options.json:
        check_output(options.json, RESULTS)
    device, rows, failed = pick_device(options.device), [], []
    machine = {**environment(device), "captions": caption_source()}
    dtypes = [getattr(torch, options.dtype)] if options.dtype else native_dtypes(device)
    ceilings = {dtype: matmul_ceiling(device, dtype) for dtype in dtypes}
    for name, build, sizes in ALL:
        for dtype, ceiling in ceilings.items():
            torch.manual_seed(0)
            workload = Workload(device, dtype, **sizes)
            try:
                if name not in (options.rows or names) or not (contest := build(workload)):
                    continue
                row = hold(name, contest, workload, options.seconds, ceiling)
            except Exception:  # the other rows are still worth having
                traceback.print_exc()
                failed.append(f"{name} in {dtype}")
                continue
            rows.append({**row, "environment": {**machine, "matmul_ceiling": ceiling}})
            print(_line(row), file=sys.stderr, flush=True)
            if options.json:
                write_rows(options.json, RESULTS, rows)
    if failed:
        sys.exit(f"these rows failed: {', '.join(failed)}")


def _line(row):
    times = "  ".join(f"{side} {1e3 * seconds:.3f} ms" for side, seconds in row["seconds"].items())
    peaks = "".join(
        f"  {side} {size / 1e6:.0f} MB" for side, size in row.get("peak_bytes", {}).items()
    )
    return f"{row['name']:32}{row['dtype']:9}{row['speedup']:7.2f}×  {times}{peaks}"


if __name__ == "__main__":
    main()
