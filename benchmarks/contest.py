"""One row: two ways of doing the same work, checked against each other and then timed in turns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

from capblocks.bench import count_flops, peak_memory, time_in_turns
from capblocks.files import read_json
from capblocks.ops.trees import tensors_of
from capblocks.outputs import Kind
from capblocks.tuned import Replayed

TIMINGS = Kind("a file of timings", lambda path: all("seconds" in row for row in read_json(path)))
# Relative to the norm of the baseline's result.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 6e-2}


@dataclass
class Contest:
    work: str
    ours: Callable[[], object]
    baseline: Callable[[], object]
    results: Callable[[], tuple[list, list]]  # ours and the baseline's, with no randomness
    against: str = "conventional"
    compiled: Callable[[], object] | None = None  # the baseline under torch.compile
    eager: Callable[[], object] | None = None  # our side, if `ours` replays it as a CUDA graph
    weigh_memory: bool = False
    tolerances: dict = field(default_factory=lambda: TOLERANCES)


def disagreement(contest):
    ours, theirs = contest.results()
    pairs = [
        [torch.as_tensor(x).detach().double() for x in p] for p in zip(ours, theirs, strict=True)
    ]
    return max(float((a.flatten() - b.flatten()).norm() / b.norm()) for a, b in pairs)


def hold(name, contest, workload, seconds, ceiling):
    device, dtype = workload.device, workload.dtype
    error = disagreement(contest)
    if not error <= contest.tolerances[dtype]:
        raise AssertionError(f"{name}: the two sides differ by {error:.1e} in {dtype}")
    sides = {"ours": contest.ours, "baseline": contest.baseline, "compiled": contest.compiled}
    sides = {side: function for side, function in sides.items() if function}
    timings = time_in_turns(sides, device, min_seconds=seconds, min_rounds=3)
    ours, flops = timings["ours"].median, count_flops(contest.eager or contest.ours)
    row = {
        "name": name,
        "work": contest.work,
        "against": contest.against,
        "device": device.type,
        "dtype": str(dtype).removeprefix("torch."),
        "speedup": timings["baseline"].median / ours,
        "disagreement": error,
        "seconds": {side: timing.median for side, timing in timings.items()},
        "spread": {side: timing.spread for side, timing in timings.items()},
        "ceiling_share": flops and flops / ours / ceiling,
    }
    if contest.compiled:
        row["speedup_over_compiled"] = timings["compiled"].median / ours
    if contest.weigh_memory:
        row["peak_bytes"] = {
            side: peak_memory(sides[side], device) for side in ("ours", "baseline")
        }
    return row


def replayed(function, *inputs, changes=None):
    """``function(*inputs)`` as a CUDA graph, which has by then been checked against it."""
    replay = Replayed(function, changes=changes)
    for _ in range(3):
        replay(*inputs)
    if tensors_of(inputs)[0].is_cuda and not replay.graphs:
        raise RuntimeError(f"there is no graph to time: {replay.refusal}")
    return partial(replay, *inputs)


def gradients(loss, parameters):
    """All of a loss's gradients as one vector."""
    parts = torch.autograd.grad(loss, list(parameters), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])
