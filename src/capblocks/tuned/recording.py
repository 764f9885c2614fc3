"""Recording a function's kernels as CUDA graphs, with exits from its loops."""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor

from capblocks.tuned.sharing import forget

open_recording: ContextVar["Recording | None"] = ContextVar("open_recording", default=None)


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """PyTorch hands out a few streams in rotation. One of high priority is never a loader's."""
    return torch.cuda.Stream(device, priority=-1)


class Recorder:
    """What recording needs of one GPU. Its graphs share their memory, so they run one at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, _recording_stream(device)
        self.pool, self.pool_bytes = torch.cuda.graph_pool_handle(), 0
        self.first_graph: Any = None  # a pool that has lost all of its graphs can't be used again
        self.generator = torch.cuda.default_generators[device.index]

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        """The default stream can't be recorded, and libraries set up each stream on first use."""
        current = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
                yield
        finally:
            current.wait_stream(self.stream)

    @contextmanager
    def waits(self) -> Iterator[list[str]]:
        """Collects the lines at which this thread waits for the GPU."""
        found, thread, mode = [], threading.get_ident(), torch.cuda.get_sync_debug_mode()
        show = warnings.showwarning

        def note(message: Any, category: Any, filename: str, line: int, *rest: Any) -> None:
            if "synchronizing CUDA operation" not in str(message):
                show(message, category, filename, line, *rest)
            elif threading.get_ident() == thread:
                found.append(f"{filename}:{line}")

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode")
            warnings.filterwarnings("always", ".*synchronizing CUDA operation")
            warnings.showwarning = note  # type: ignore[assignment]
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield found
            finally:
                torch.cuda.set_sync_debug_mode(mode)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Counts the graphs' memory. Collecting an old graph meanwhile would spoil them."""
        torch.cuda.empty_cache()  # which can't be done once a recording has run short
        before, collects = torch.cuda.memory_reserved(self.device), gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            self.pool_bytes += torch.cuda.memory_reserved(self.device) - before
            if collects:
                gc.enable()

    def has_room(self, state_bytes: int) -> bool:
        """Whether a larger eager call, and copies of the state, fit beside the graphs."""
        return torch.cuda.mem_get_info(self.device)[0] >= 2 * (self.pool_bytes + state_bytes)

    def begin(self) -> Any:
        graph = torch.cuda.CUDAGraph()
        self.first_graph = self.first_graph or graph
        # The generator's own tensors are made here, and later graphs write to them in any mode.
        with torch.inference_mode(False):
            # Another thread may be pinning or copying the next batch.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
        return graph

    def abandon(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:  # which leaves the generator believing that it is being recorded
            self.generator.graphsafe_set_state(self.generator.clone_state())


class Recording:
    """A function's graphs in their order, and the tensors that they read and write."""

    def __init__(self, recorder: Recorder, function: Callable, inputs: Any, *, exits: bool) -> None:
        self.recorder, self.inputs, self.graphs = recorder, inputs, [recorder.begin()]
        self.flags: dict[int, Tensor] = {}  # after this graph, whether its loop goes on
        self.ends: dict[int, int] = {}  # and if not, the graph that follows the loop
        token = open_recording.set(self if exits else None)
        forget()  # weights that were cast earlier would go stale under the graph
        try:
            self.result = function(*inputs)
            self.graphs[-1].capture_end()
        except BaseException:
            recorder.abandon(self.graphs[-1])
            raise
        finally:
            forget()
            open_recording.reset(token)

    def exit_unless(self, goes_on: Tensor) -> None:
        """From here, a replay skips to :meth:`rejoin` unless this scalar is True."""
        self.flags[len(self.graphs) - 1] = goes_on
        self._split()

    def rejoin(self) -> None:
        if exits := self.flags.keys() - self.ends.keys():
            self.ends |= dict.fromkeys(exits, len(self.graphs))
            self._split()

    def _split(self) -> None:
        self.graphs[-1].capture_end()
        self.graphs.append(self.recorder.begin())

    def replay(self) -> Any:
        index = 0
        while index < len(self.graphs):
            self.graphs[index].replay()
            index = self.ends[index] if index in self.ends and not self.flags[index] else index + 1
        forget()
        return self.result
