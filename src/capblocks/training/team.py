"""The processes that train together: one, or those of ``torchrun`` or ``accelerate launch``."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, reduce
from torch import Tensor, nn

from capblocks.errors import InputError
from capblocks.hardware import pick_device

T = TypeVar("T")


class Team:
    """Every process must call each method, in the same order."""

    def __init__(self, device: torch.device | str | None = None) -> None:
        # CPU processes find each other only if told to. Accelerate keeps that choice for good, so
        # a process that is alone on a machine with a GPU doesn't make it.
        asks_for_cpu = str(device).startswith("cpu") and "WORLD_SIZE" in os.environ
        state = PartialState(cpu=asks_for_cpu or pick_device().type == "cpu")
        self.rank, self.size = state.process_index, state.num_processes
        self.is_main = state.is_main_process
        self.device = pick_device(device) if self.size == 1 else state.device
        if self.size > 1 and device is not None and str(device) != self.device.type:
            raise InputError(
                f"each of several processes has its own {self.device.type} device, so they can't "
                f"all use {str(device)!r}"
            )

    def check_share(self, items: int, batch_size: int, setting: str) -> None:
        if (smallest := items // -(-items // batch_size)) < self.size:
            raise InputError(
                f"{self.size} processes can't share a batch of {smallest}; "
                f"raise {setting}, which counts the items of all of them"
            )

    def shared(self, objective: nn.Module) -> Any:
        """With its gradients averaged over the processes."""
        if self.size == 1:
            return objective
        # A reward's tables are buffers, and needn't be sent again at every step.
        return nn.parallel.DistributedDataParallel(
            objective, broadcast_buffers=False, find_unused_parameters=True
        )

    def on_main(self, action: Callable[[], T]) -> T:
        """Act in the main process alone, and give all of them its result or its error.

        Only the main process touches the run's folder, so the others needn't share its disk.
        """
        if self.size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = action()
            except (InputError, OSError) as error:
                outcome[1] = error
        result, failure = broadcast_object_list(outcome)
        if failure is not None:
            raise failure
        return result

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the processes."""
        return tensor if self.size == 1 else reduce(tensor, "sum")

    def gather(self, items: list[T]) -> list[T]:
        """Every process's items."""
        return gather_object(items)
