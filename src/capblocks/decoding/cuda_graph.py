"""Replaying a whole decoding as one CUDA graph."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from capblocks.ops.trees import map_tensors, tensors_of

Result = TypeVar("Result")

_WARM_UP_CALLS = 2


class _Capture(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    inputs: Any
    result: Any


class CudaGraphed(Generic[Result]):
    """Records a function of tensors once for each shape of input, and then replays its kernels.

    Decoding is bound by kernel launches on a GPU, and a replay makes just one. The function runs
    without gradients and must not read values on the host, which holds for the library's decoding
    functions and rewards. Weights may change in place between calls; changing anything else that
    the function uses, such as eval mode, needs a new ``CudaGraphed``. Inputs that aren't on a GPU
    go straight to the function.

    Example:
        >>> from capblocks import beam_search
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32).eval()
        >>> decode = CudaGraphed(lambda features: beam_search(model, features, beams=3))
        >>> decode(torch.randn(2, 36, 32)).tokens.shape
        torch.Size([2, 1, 20])
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self._captures: dict[str, _Capture] = {}

    @torch.no_grad()
    def __call__(self, *inputs: Any) -> Result:
        tensors = tensors_of(inputs)
        if not tensors or not all(tensor.is_cuda for tensor in tensors):
            return self.function(*inputs)
        autocast = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        key = repr((map_tensors(_layout, inputs), autocast, torch.is_inference_mode_enabled()))
        with torch.cuda.device(tensors[0].device):
            if key not in self._captures:
                # Autocast's cached weights would be freed, or go stale, under the graph.
                with torch.autocast("cuda", autocast[1], autocast[0], cache_enabled=False):
                    self._captures[key] = self._capture(inputs)
            capture = self._captures[key]
            map_tensors(Tensor.copy_, capture.inputs, inputs)
            capture.graph.replay()
        return map_tensors(Tensor.clone, capture.result)

    def _capture(self, inputs: Any) -> _Capture:
        inputs = map_tensors(Tensor.clone, inputs)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                self.function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = self.function(*inputs)
        return _Capture(graph, inputs, result)


def _layout(tensor: Tensor) -> Any:
    return tensor.shape, tensor.dtype, tensor.device
