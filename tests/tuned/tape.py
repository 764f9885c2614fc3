"""CUDA graphs for a CPU: operations recorded once, and run again on the same memory."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from capblocks.ops.trees import map_tensors, tensors_of
from capblocks.tuned import static_shapes

NEEDS_CUDA = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def waits_for_values(func, args):
    if func is torch.ops.aten.index.Tensor:
        return any(x.dtype == torch.bool for x in tensors_of(args[1]))
    return bool(_WAITS & set(func.tags))


class Waits(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.found += [str(func)] * waits_for_values(func, args)
        return func(*args, **kwargs or {})


class Tape(TorchDispatchMode):
    """Like a capture, recording leaves no trace: writes and random draws are undone."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.draws = [], [], torch.get_rng_state()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert not waits_for_values(func, args), f"{func} can't be recorded"
        for place, argument in enumerate(func._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                written = args[place] if place < len(args) else kwargs.get(argument.name)
                self.overwritten += [(x.data, x.clone()) for x in tensors_of(written)]
        result = func(*args, **kwargs)
        if not (func.is_view or torch.Tag.inplace_view in func.tags or "profiler" in str(func)):
            # The memory as it is laid out now, whatever becomes of these tensors.
            self.calls.append(map_tensors(lambda x: x.data, (func, args, kwargs, result)))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, values in reversed(self.overwritten):
            tensor.copy_(values)
        torch.set_rng_state(self.draws)

    def replay(self):
        with torch.autocast("cpu", enabled=False):
            for func, args, kwargs, recorded in self.calls:
                result = func(*args, **kwargs)
                for target, values in zip(tensors_of(recorded), tensors_of(result), strict=False):
                    if target.data_ptr() != values.data_ptr():
                        target.copy_(values)


class TapeRecorder:
    device, generator = torch.device("cpu"), torch.default_generator
    own_stream = recording = nullcontext

    def has_room(self, state_bytes):
        return True

    @contextmanager
    def waits(self):
        with Waits() as waits:
            yield waits.found

    def begin(self):
        return Tape().__enter__()

    def abandon(self, tape):
        tape.capture_end()


@contextmanager
def replaying(device):
    """The GPU's path, graphs included, on either device."""
    recorder = patch("capblocks.tuned.replay.recorder_for", lambda tensors: TapeRecorder())
    with static_shapes(), recorder if device == "cpu" else nullcontext():
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def replaying_device(request):
    with replaying(request.param):
        yield request.param
