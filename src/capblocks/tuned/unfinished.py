"""Sparing a loop the captions that have ended.

On the CPU it steps only the smallest block of images × captions that holds every unfinished one.
Elsewhere shapes are static, and a replayed graph can only skip the loop's last steps.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capblocks.tuned.conditions import reads_values
from capblocks.tuned.mode import untuned
from capblocks.tuned.recording import open_recording
from capblocks.tuned.trees import map_tensors, select

# Dropping images copies their memory, so it waits until only this share of them is left.
_KEPT_SHARE = 0.75
# A replay waits for the host each time that it asks whether to go on.
_FIRST_EXIT, _STEPS_BETWEEN_EXITS = 8, 3


def steps_while(
    unfinished: Callable[[], Tensor], limit: int, like: Tensor, least: int
) -> Iterator[Tensor | None]:
    """For each step, ``unfinished()`` where values may be read, while any of it is True.

    No caption ends in the first ``least`` steps, so it isn't asked then. Elsewhere all steps are
    run or recorded, and a replay may skip the last ones. So what follows the loop must ignore
    whatever the steps after the end produce.
    """
    recording = None if torch.compiler.is_compiling() else open_recording.get()
    may_read = reads_values(like)
    for t in range(limit):
        left = unfinished() if t > least and may_read else None
        if left is not None and not left.any():
            return
        if recording and t in range(_FIRST_EXIT, limit - 1, _STEPS_BETWEEN_EXITS):
            recording.exit_unless(unfinished().any())
        yield left
    if recording:
        recording.rejoin()


@untuned
def images_to_keep(unfinished: Tensor) -> Tensor | None:
    """The unfinished images among ``[B]``, or ``None`` while dropping the rest wouldn't pay."""
    images = unfinished.nonzero()[:, 0]
    return images if len(images) <= _KEPT_SHARE * len(unfinished) else None


class Rows:
    """The outputs of a loop over ``[B, G]`` captions, which may drop the finished ones."""

    def __init__(self, like: Tensor) -> None:
        self.shape = like.shape[:2]
        self.numbers: Any = None
        if reads_values(like):
            self.numbers = torch.arange(self.shape.numel(), device="cpu").view(self.shape)
        self.outputs: list[Any] = []
        self.places: list[Any] = []

    @untuned
    def drop(self, unfinished: Tensor, memory: Any, carried: Any) -> tuple[Any, Any]:
        """Shrink memory ``[B, ...]`` and what is carried ``[B, G, ...]``, given ``[B, G]``."""
        carried, counts = (carried, self.numbers), unfinished.sum(1)
        if (images := images_to_keep(counts)) is not None:
            memory, carried, unfinished = select((memory, carried, unfinished), images)
        if (groups := int(counts.max())) < unfinished.shape[1]:
            first = unfinished.argsort(dim=1, descending=True, stable=True)[:, :groups]
            carried = select(carried, torch.arange(len(first), device="cpu")[:, None], first)
        carried, self.numbers = carried
        return memory, carried

    def add(self, output: Any) -> None:
        self.outputs.append(output)
        self.places.append(self.numbers)

    def stacked(self, length: int, mask: Tensor | None = None) -> Any:
        """Each output as ``[B, G, length, ...]``, zero where no step ran or the mask is False."""
        if self.numbers is None:
            return map_tensors(partial(_stack, mask), *self.outputs)
        places = torch.cat([rows.flatten() * length + t for t, rows in enumerate(self.places)])
        is_real = torch.ones_like(places).bool() if mask is None else mask.flatten()[places]
        real = is_real.nonzero()[:, 0]

        def scatter(*steps: Tensor) -> Tensor:
            flat = torch.cat([step.flatten(0, 1) for step in steps]).index_select(0, real)
            blank = flat.new_zeros(self.shape.numel() * length, *flat.shape[1:])
            return blank.index_copy_(0, places[real], flat).unflatten(0, (*self.shape, length))

        return map_tensors(scatter, *self.outputs)


def _stack(mask: Tensor | None, *steps: Tensor) -> Tensor:
    x = torch.stack(steps, 2)
    return x if mask is None else x.where(mask.reshape(mask.shape + (1,) * (x.ndim - 3)), 0)
