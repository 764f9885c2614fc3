"""The processes that train together: one, or those of ``torchrun`` or ``accelerate launch``."""

from collections.abc import Callable
from typing import Any, TypeVar

from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast_object_list, gather_object

from capblocks.errors import InputError
from capblocks.hardware import pick_device

T = TypeVar("T")


class Team:
    """Every process must call each method, in the same order."""

    def __init__(self, **options: Any) -> None:
        # A reward's tables are buffers, and needn't be sent again at every step.
        wrapping = DistributedDataParallelKwargs(
            broadcast_buffers=False, find_unused_parameters=True
        )
        self.accelerator = Accelerator(
            cpu=pick_device().type == "cpu",  # without it, CPU processes wouldn't find each other
            mixed_precision="no",  # Accelerate's is fixed for a process, and ours for a run
            kwargs_handlers=[wrapping],
            **options,
        )
        self.device, self.is_main = self.accelerator.device, self.accelerator.is_main_process
        self.rank, self.size = self.accelerator.process_index, self.accelerator.num_processes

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

    def gather(self, items: list[T]) -> list[T]:
        """Every process's items."""
        return gather_object(items)
