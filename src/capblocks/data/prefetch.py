"""Making the next batch ready while a GPU works on this one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, pairwise
from typing import TypeVar

import torch
from torch import Tensor

from capblocks.ops.trees import map_tensors, tensors_of
from capblocks.tuned import reads_values

T = TypeVar("T")


def wants_static_shapes(device: torch.device) -> bool:
    return not reads_values(torch.empty(0, device=device))


def prefetched(jobs: Iterable[Callable[[], T]], device: torch.device) -> Iterator[T]:
    """What each job gives, on the device. Except on a CPU, a thread works one job ahead.

    ``jobs`` itself is advanced in the caller's thread, so whatever draws global random numbers, or
    uses an open file, belongs there and not in a job.
    """
    if not wants_static_shapes(device):
        yield from (map_tensors(lambda tensor: tensor.to(device), job()) for job in jobs)
        return
    stream = _copying_stream(device) if device.type == "cuda" else None
    with ThreadPoolExecutor(1) as thread:
        started = (thread.submit(_sent, job, stream) for job in jobs)
        for coming, _ in pairwise(chain(started, [None])):
            batch, copied = coming.result()  # type: ignore[union-attr]
            if copied is not None:
                (own := torch.cuda.current_stream(device)).wait_event(copied)
                for tensor in tensors_of(batch):
                    tensor.record_stream(own)  # or the next copy could reuse its memory too soon
            yield map_tensors(lambda tensor: tensor.to(device), batch)


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since the allocator keeps memory apart for each stream."""
    return torch.cuda.Stream(device)


def _sent(
    job: Callable[[], T], stream: torch.cuda.Stream | None
) -> tuple[T, torch.cuda.Event | None]:
    batch = job()
    if stream is None:
        return batch, None

    def send(tensor: Tensor) -> Tensor:
        pinned = tensor.contiguous().pin_memory() if tensor.is_cpu else tensor
        return pinned.to(stream.device, non_blocking=True)

    with torch.cuda.stream(stream):
        return map_tensors(send, batch), stream.record_event()
