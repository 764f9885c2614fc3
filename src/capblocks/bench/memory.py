"""How much tensor memory a call needs."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch


def peak_memory(function: Callable[[], object], device: torch.device | str) -> int:
    """The most bytes of tensors alive during one call, above the level at its start.

    Call the function once beforehand if it compiles or caches anything.

    Example:
        >>> peak_memory(lambda: torch.ones(1000).exp(), "cpu")
        8000
    """
    device = torch.device(device)
    if device.type != "cuda":
        return _cpu_peak(function)
    gc.collect()  # older tensors that were freed during the call would hide its own
    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    start = torch.cuda.memory_allocated(device)
    function()
    torch.cuda.synchronize(device)
    return torch.cuda.max_memory_allocated(device) - start


def _cpu_peak(function: Callable[[], object]) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    # The CPU allocator keeps no statistics, but it tells the profiler of every block.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        function()
    assert profile.kineto_results is not None
    events = _allocations(profile.kineto_results.experimental_event_tree())
    sizes: dict[int, int] = {}
    level = peak = 0
    for event in sorted(events, key=lambda event: event.start_time_ns):
        block = event.extra_fields
        # Older blocks are reported only sometimes when freed, so they never count.
        level -= sizes.pop(block.ptr, 0)
        if block.alloc_size > 0:
            sizes[block.ptr] = block.alloc_size
            level += block.alloc_size
        peak = max(peak, level)
    return peak


def _allocations(events: Iterable[Any]) -> Iterator[Any]:
    for event in events:
        if event.tag.name == "Allocation" and event.extra_fields.device.type == "cpu":
            yield event
        yield from _allocations(event.children)
