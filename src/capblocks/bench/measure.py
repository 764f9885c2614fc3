"""Every figure for one workload."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch

from capblocks.bench.flops import count_flops
from capblocks.bench.memory import peak_memory
from capblocks.bench.results import Ceilings, Measured, Row
from capblocks.bench.timing import Timing, time_in_turns
from capblocks.bench.workload import Workload


@dataclass(frozen=True)
class Meter:
    """What all the rows of one report share."""

    device: torch.device
    ceilings: Ceilings
    min_seconds: float

    def rows(
        self,
        name: str,
        size: str,
        dtype: str,
        work: Workload,
        *,
        first: Workload | None,
        compile: bool,
    ) -> Iterator[Row]:
        """A row for each pass of ``work``, with its speed-up over the same pass of ``first``."""
        for direction in work.passes:
            calls = {"eager": work.eager(direction)}
            flops, traffic = count_flops(calls["eager"]), work.least_traffic(calls["eager"]())
            bound, least = self._least_time(flops, traffic, dtype)
            if self.device.type == "cuda" and (graphed := work.graphed(direction)):
                calls["graphed"] = graphed
            if compile:
                calls["compiled"] = work.compiled(direction)
            rivals = {}
            if first not in (None, work) and direction in first.passes:
                rivals["first"] = first.eager(direction)
            timings, not_compiled = self._time(calls | rivals)
            reference = timings["eager"] if first is work else timings.pop("first", None)
            measured = {
                mode: Measured(
                    timing.median,
                    timing.spread,
                    timing.first_call,
                    None if mode == "graphed" else peak_memory(calls[mode], self.device),
                    ceiling_share=least and least / timing.median,
                    speedup=reference.median / timing.median if reference else None,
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
                bound,
                eager=measured["eager"],
                compiled=measured.get("compiled"),
                not_compiled=not_compiled,
                graphed=measured.get("graphed"),
            )

    def _least_time(
        self, flops: int | None, traffic: int, dtype: str
    ) -> tuple[Literal["matmul", "bandwidth"] | None, float | None]:
        """The ceiling that allows less, and the time that it allows."""
        if flops is None:
            return None, None
        computing, moving = flops / self.ceilings.matmul[dtype], traffic / self.ceilings.bandwidth
        return "matmul" if computing > moving else "bandwidth", max(computing, moving)

    def _time(self, calls: dict[str, Callable[[], object]]) -> tuple[dict[str, Timing], str | None]:
        """The timings, and why there is none for the compiled form, if there isn't."""
        reason = "skipped"
        if "compiled" in calls:
            try:
                return time_in_turns(calls, self.device, min_seconds=self.min_seconds), None
            except Exception as error:  # one that isn't the compiler's is raised again below
                first_line = str(error).partition("\n")[0]
                missing = "InvalidCxxCompiler" in str(error)
                reason = "no C++ compiler" if missing else f"failed: {first_line}"
        others = {mode: call for mode, call in calls.items() if mode != "compiled"}
        return time_in_turns(others, self.device, min_seconds=self.min_seconds), reason
