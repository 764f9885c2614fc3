"""Every figure for one workload."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from capblocks.bench.flops import count_flops
from capblocks.bench.memory import peak_memory
from capblocks.bench.results import Ceilings, Measured, Row
from capblocks.bench.timing import Timing, time_in_turns
from capblocks.bench.workload import Workload


def measure(
    work: Workload,
    name: str,
    size: str,
    dtype: str,
    *,
    device: torch.device,
    ceilings: Ceilings,
    compile: bool,
    min_seconds: float,
) -> Iterator[Row]:
    """A row for the forward pass, and one for forward plus backward if there are gradients."""
    passes: dict[str, Callable[..., object]] = {"forward": work.forward}
    if work.has_backward:
        passes["forward+backward"] = work.forward_backward
    for direction, run in passes.items():
        calls = {"eager": partial(run, work.module)}
        flops, traffic = count_flops(calls["eager"]), work.least_traffic(calls["eager"]())
        computing, moving = flops / ceilings.matmul[dtype], traffic / ceilings.bandwidth
        if compile:
            # After a few variants of one module, the compiler would quietly run the rest eagerly.
            torch.compiler.reset()
            calls["compiled"] = partial(run, torch.compile(work.module, dynamic=False))
        timings, not_compiled = _time(calls, device, min_seconds)
        measured = {
            mode: Measured(
                timing.median,
                timing.spread,
                timing.first_call,
                peak_memory(calls[mode], device),
                ceiling_share=max(computing, moving) / timing.median,
            )
            for mode, timing in timings.items()
        }
        yield Row(
            name,
            size,
            dtype,
            direction,
            flops,
            traffic,
            bound="matmul" if computing > moving else "bandwidth",
            eager=measured["eager"],
            compiled=measured.get("compiled"),
            not_compiled=not_compiled,
        )


def _time(
    calls: dict[str, partial[object]], device: torch.device, min_seconds: float
) -> tuple[dict[str, Timing], str | None]:
    """The timings, and why there is none for the compiled form, if there isn't."""
    reason = "skipped"
    if "compiled" in calls:
        try:
            return time_in_turns(calls, device, min_seconds=min_seconds), None
        except torch._dynamo.exc.TorchDynamoException as error:
            first_line = str(error).partition("\n")[0]
            missing = "InvalidCxxCompiler" in str(error)
            reason = "no C++ compiler" if missing else f"failed: {first_line}"
    return time_in_turns({"eager": calls["eager"]}, device, min_seconds=min_seconds), reason
