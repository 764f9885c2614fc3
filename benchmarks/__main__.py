"""Time capblocks beside the baselines, or count the kernels that both would launch on a GPU."""

import argparse
import fnmatch
import sys
import traceback
from functools import partial
from pathlib import Path

import torch

from benchmarks.contest import TIMINGS, hold
from benchmarks.launches import COUNTED, launches_row
from benchmarks.rows import ALL
from benchmarks.workload import Workload, caption_source
from capblocks.bench import environment, matmul_ceiling
from capblocks.bench.choices import native_dtypes
from capblocks.files import read_json
from capblocks.hardware import pick_device
from capblocks.outputs import Kind, check_output, write_rows

COUNTS = Kind("a file of counts", lambda path: all("kernels" in row for row in read_json(path)))


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="names or patterns, in the order to run them; by default, all")
    add("--skip", nargs="+", default=[], metavar="ROW", help="names or patterns to leave out")
    add("--json", type=Path, metavar="FILE", help="write the rows here, as each is finished")
    add("--device", help="by default, the GPU if there is one")
    add("--dtype", choices=["float32", "bfloat16"], help="by default, each that isn't emulated")
    add("--seconds", type=float, default=2.0, help="least time for each row")
    add("--launches", action="store_true", help="count kernels and waits, which needs no GPU")
    add("--by-operation", action="store_true", help="with --launches, print each operation's count")
    options = parser.parse_args(arguments)
    names = list(dict.fromkeys(name for name, *_ in ALL))
    for pattern in options.rows + options.skip:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no row is named {pattern}; choose from {', '.join(names)}")
    default = COUNTED if options.launches else names
    options.skip += ["*-cuda-graph"] * options.launches  # kernels are counted before any graph
    wanted, skipped = (
        dict.fromkeys(name for pattern in patterns for name in fnmatch.filter(names, pattern))
        for patterns in (options.rows or default, options.skip)
    )
    chosen = [row for name in wanted if name not in skipped for row in ALL if row[0] == name]
    kind, jobs = (COUNTS, _counts) if options.launches else (TIMINGS, _timings)
    if options.json:
        check_output(options.json, kind)
    rows, failed = [], []
    for label, job in jobs(chosen, options):
        try:
            row = job()
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            failed.append(label)
            continue
        if row and options.json:
            rows.append(row)
            write_rows(options.json, kind, rows)
    if failed:
        sys.exit(f"these rows failed: {', '.join(failed)}")


def _counts(chosen, options):
    def job(name, build, sizes):
        row = launches_row(name, build, sizes)
        line = "{kernels:6,} kernels {syncs:4} waits".format_map
        others = "".join(f"    {side} {line(row[side])}" for side in ("eager", "baseline"))
        print(f"{name:30}{line(row)}{others}", flush=True)
        for kind in ("kernels", "syncs") * options.by_operation:
            ours, theirs = (side[f"{kind}_by_operation"] for side in (row, row["baseline"]))
            for operation, count in ours.items():
                print(f"  {count:6} {kind:8}{operation:56}baseline {theirs.get(operation, 0):4}")
        return row

    return [(row[0], partial(job, *row)) for row in chosen]


def _timings(chosen, options):
    device = pick_device(options.device)
    machine = {**environment(device), "captions": caption_source()}
    dtypes = [getattr(torch, options.dtype)] if options.dtype else native_dtypes(device)

    def job(name, build, sizes, dtype):
        torch.manual_seed(0)
        workload = Workload(device, dtype, **sizes)
        if (workload.graphed and device.type != "cuda") or not (contest := build(workload)):
            return None
        ceiling = matmul_ceiling(device, dtype)  # for each row, since a shared machine drifts
        row = hold(name, contest, workload, options.seconds, ceiling)
        print(_line(row), flush=True)
        return {**row, "environment": {**machine, "matmul_ceiling": ceiling}}

    return [(f"{row[0]} in {d}", partial(job, *row, d)) for row in chosen for d in dtypes]


def _line(row):
    times = "  ".join(f"{side} {1e3 * seconds:.3f} ms" for side, seconds in row["seconds"].items())
    peaks = "".join(
        f"  {side} {size / 1e6:.0f} MB" for side, size in row.get("peak_bytes", {}).items()
    )
    return f"{row['name']:32}{row['dtype']:9}{row['speedup']:7.2f}×  {times}{peaks}"


if __name__ == "__main__":
    main()
