"""Replaying a function's kernels with one launch, once that has matched the function itself."""

import random
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from capblocks.tuned.conditions import as_for_a_graph
from capblocks.tuned.matching import gaps, same_changes, same_results
from capblocks.tuned.recording import Recorder, Recording
from capblocks.tuned.trees import map_tensors, pytree, tensors_of

Result = TypeVar("Result")

_MOST_SHAPES = 64
_ONE_AT_A_TIME = threading.RLock()  # a graph has one set of inputs and outputs


def recorder_for(tensors: list[Tensor]) -> Recorder | None:
    devices = {tensor.device for tensor in tensors}
    return Recorder(*devices) if len(devices) == 1 and tensors[0].is_cuda else None


@dataclass
class _Shape:
    calls: int = 0
    recording: Recording | None = None
    has_matched: bool = False
    is_trusted: bool = False


class Replayed(Generic[Result]):
    """A function of tensors that, on a GPU, is recorded for each shape of input and then replayed.

    Recurrent models wait for kernel launches on a GPU, and a replay makes just one. For each shape,
    the first call warms up, the second records, and the third runs both ways and compares. Only a
    graph that has matched is used. A function that waits for the GPU, draws random numbers on the
    host or doesn't match runs as it is, with a warning that says why. So do inputs on the CPU,
    with none.

    A graph holds every Python number as it was, so keep what changes in tensors and update those in
    place. A module among the arguments is watched: another mode, attribute or parameter counts as
    another shape. After changing anything else, call :meth:`doubt`.

    Args:
        function: Its results come back detached from autograd.
        changes: Returns the tensors that the function updates in place, as a training step does.
            Without it, the library's decoding stops soon after the last caption has ended.
        name: What warnings call the function.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        *,
        changes: Callable[[], Iterable[Tensor]] | None = None,
        name: str = "this function",
    ) -> None:
        self.function, self.changes, self.name = function, changes, name
        self.refusal: str | None = None
        """Why the function isn't replayed, once that is known."""
        self._shapes: dict[Any, _Shape] = {}
        self._recorder: Any = None

    @property
    def graphs(self) -> int:
        """The number of shapes that are being replayed."""
        return sum(shape.is_trusted for shape in self._shapes.values())

    def doubt(self) -> None:
        """Compare each graph with the function at its next use, and replace it if they differ."""
        for shape in self._shapes.values():
            shape.is_trusted = False

    def __call__(self, *inputs: Any) -> Result:
        if (shape := self._shape_of(inputs)) is None:
            return self.function(*inputs)
        with _ONE_AT_A_TIME:
            if shape.recording and shape.is_trusted:
                return _replay(shape.recording, inputs)
            shape.calls += 1
            with self._recorder.own_stream(), as_for_a_graph():
                if shape.recording:
                    return self._compare(shape, shape.recording, inputs)
                return self._record(shape, inputs) if shape.calls > 1 else self._eager(inputs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shapes": {}, "_recorder": None}  # a copy records its own graphs

    def _shape_of(self, inputs: Any) -> _Shape | None:
        if self.refusal:
            return None
        tensors = tensors_of(inputs)
        self._recorder = self._recorder or recorder_for(tensors)
        if not self._recorder or {tensor.device for tensor in tensors} != {self._recorder.device}:
            return None
        (leaves, structure), device = pytree.tree_flatten(inputs), self._recorder.device.type
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        autocast = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
        key = repr(structure), *map(_described, leaves), modes, autocast
        if key not in self._shapes and len(self._shapes) == _MOST_SHAPES:
            self._shapes = {k: shape for k, shape in self._shapes.items() if shape.recording}
            if len(self._shapes) < _MOST_SHAPES // 8:
                self.refuse("its shapes, or its module's attributes, are new in nearly every call")
        is_full = self.refusal or len(self._shapes) == _MOST_SHAPES
        return self._shapes.get(key) if is_full else self._shapes.setdefault(key, _Shape())

    def _eager(self, inputs: Any) -> Result:
        return map_tensors(Tensor.detach, self.function(*inputs))

    def _record(self, shape: _Shape, inputs: Any) -> Result:
        copies, draws = map_tensors(_copy, inputs), _host_draws(self._recorder)
        with self._recorder.waits() as waits:
            result = self._eager(inputs)
        if waits:
            self.refuse(f"it waits for the GPU at {waits[0]}")
        elif draws != _host_draws(self._recorder):
            self.refuse("it draws random numbers on the host")
        else:
            shape.recording = self._recording_of(copies)
        return result

    def _recording_of(self, inputs: Any) -> Recording | None:
        try:
            with self._recorder.recording():
                made = Recording(self._recorder, self.function, inputs, exits=not self.changes)
        except Exception as error:  # the eager call has just shown that the function is sound
            self.refuse("recording failed: " + str(error).partition("\n")[0])
            return None
        if self._recorder.has_room(sum(tensor.nbytes for tensor in self._state())):
            return made
        self.refuse("its graphs would leave too little of the GPU's memory")
        return None

    def _state(self) -> list[Tensor]:
        return [tensor.detach() for tensor in (self.changes() if self.changes else ())]

    def _compare(self, shape: _Shape, recording: Recording, inputs: Any) -> Result:
        """Replay twice, going back each time, and call the function, whose result counts."""
        state = self._state()
        before, draws = [*map(Tensor.clone, state)], self._recorder.generator.get_state()

        def replay_and_go_back() -> tuple[Any, list[Tensor]]:
            outcome = _replay(recording, inputs), [*map(Tensor.clone, state)]
            map_tensors(Tensor.copy_, state, before)
            self._recorder.generator.set_state(draws)
            return outcome

        replayed, after = replay_and_go_back()
        noise = gaps(after, replay_and_go_back()[1])
        result = self._eager(inputs)
        if same_results(replayed, result) and same_changes(before, after, state, noise):
            shape.has_matched = shape.is_trusted = True
        elif shape.has_matched:
            shape.recording, shape.has_matched = None, False
        else:
            self.refuse("its graph gave other results, as when a Python number changes")
        return result

    def refuse(self, reason: str) -> None:
        """From now on run the function as it is, and warn of this reason."""
        self.refusal, self._shapes, self._recorder = reason, {}, None
        warnings.warn(f"{self.name} runs without CUDA graphs, and slower: {reason}", stacklevel=1)


def _described(argument: Any) -> Hashable:
    """All that a graph would hold of an argument."""
    if isinstance(argument, Tensor):
        return argument.shape, argument.dtype
    if not isinstance(argument, nn.Module):
        return repr(argument)
    attributes = [x for module in argument.modules() for x in vars(module).values()]
    found = *argument.parameters(), *argument.buffers(), *attributes
    return (
        *(x for x in attributes if isinstance(x, int | float | str | None)),
        *((x.data_ptr(), x.requires_grad) for x in found if isinstance(x, Tensor)),
    )


def _copy(tensor: Tensor) -> Tensor:
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    return copy.requires_grad_(tensor.requires_grad)


@torch.no_grad()
def _replay(recording: Recording, inputs: Any) -> Any:
    map_tensors(Tensor.copy_, recording.inputs, inputs)
    return map_tensors(Tensor.clone, recording.replay())


def _host_draws(recorder: Recorder) -> Any:
    is_host = recorder.generator is torch.default_generator
    torch_state = None if is_host else torch.get_rng_state().tolist()
    return random.getstate(), [np.asarray(x).tolist() for x in np.random.get_state()], torch_state


class CudaGraphed(Replayed[Result]):
    """A :class:`~capblocks.tuned.Replayed` function that runs without gradients, as decoding does.

    Weights may change in place between calls.

    Example:
        >>> from capblocks import beam_search
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32).eval()
        >>> decode = CudaGraphed(lambda features: beam_search(model, features, beams=3))
        >>> decode(torch.randn(2, 36, 32)).tokens.shape
        torch.Size([2, 1, 20])
    """

    @torch.no_grad()
    def __call__(self, *inputs: Any) -> Result:
        return super().__call__(*inputs)
