"""Count the kernels that a step would launch on a GPU, and its waits for the host, on a CPU."""

import re
from collections import Counter
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.pretend_gpu import CUDA_ONLY, FUSED, pretending
from benchmarks.workload import Workload
from capblocks.tuned.conditions import as_for_a_graph

COUNTED = "aoanet-xe", "aoanet-scst", "aoanet-beam5", "context-aware-xe"
COUNTED += *(f"{name}-other-sizes" for name in COUNTED), "up-down-xe"
WORDS = 20
# These allocate or relabel memory, or do their work on the host.
_FREE = re.compile(
    r"(new_)?empty.*|_?unsafe_(view|split.*)|_local_scalar_dense|promote_types|_record_function.*"
)
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_LARGE = 2**16  # elements


class Launches(TorchDispatchMode):
    """Counts operations by name. Those on large tensors are skipped, and give zeros."""

    def __init__(self):
        super().__init__()
        self.kernels, self.syncs = Counter(), Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if torch.is_inference_mode_enabled():
            with self:  # in this mode, operations such as linear arrive whole
                result = FUSED.get(name, func.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if waits := _waits(func, name, args, kwargs):
            self.syncs[name] += 1
        if func.is_view or torch.Tag.inplace_view in func.tags or _FREE.fullmatch(name):
            return func(*args, **kwargs)
        self.kernels[name] += 1
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        large = any(x.is_floating_point() and x.numel() > _LARGE for x in tensors)
        if waits or name in CUDA_ONLY or not large:
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0]) if func._schema.returns else None
        args, kwargs = tree_map_only(Tensor, _without_values, (args, kwargs))
        kwargs.pop("device", None)
        return tree_map_only(Tensor, _zeros, func(*args, **kwargs))

    def summary(self):
        return {
            "kernels": self.kernels.total(),
            "syncs": self.syncs.total(),
            "kernels_by_operation": dict(self.kernels.most_common()),
            "syncs_by_operation": dict(self.syncs.most_common()),
        }


def _waits(func, name, args, kwargs):
    if name in _INDEXING:
        masks = [x is not None and x.dtype == torch.bool for x in args[1]]
        # PyTorch turns `x[mask] = number` into a masked fill.
        return any(masks) and (name == "index" or args[2].numel() > 1)
    if name == "lift_fresh":  # a Python list, on its way to the device
        return args[0].ndim > 0
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    return bool(reads) and kwargs.get("output_size") is None


def _without_values(x):
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _zeros(like):
    # NumPy's large zeros cost nothing until they are touched.
    memory = torch.from_numpy(np.zeros(like.untyped_storage().nbytes(), np.uint8))
    zeros = torch.empty(0, dtype=like.dtype)
    return zeros.set_(memory.untyped_storage(), like.storage_offset(), like.shape, like.stride())


def count(function):
    """One call's launches, after a first call that may fill caches."""
    launches = Launches()

    def noted(name):
        method = getattr(Tensor, name)
        return lambda *args, **kwargs: launches.syncs.update([name]) or method(*args, **kwargs)

    with pretending(), Launches():
        function()
    reads = {name: noted(name) for name in ("tolist", "cpu")}
    with pretending(), patch.multiple(Tensor, **reads), launches:
        function()
    return launches


def launches_row(name, build, sizes, sides=("ours", "eager", "baseline")):
    """A row's counts, in bfloat16 at 20 words and without the optimiser.

    Ours are those that a graph would hold, and ``eager`` those of a loop that isn't replayed.
    """
    torch.manual_seed(0)
    cpu = torch.device("cpu")
    contest = build(Workload(cpu, torch.bfloat16, words=WORDS, optimize=False, **sizes))

    def graphed():
        with as_for_a_graph():
            contest.ours()

    functions = {"ours": graphed, "eager": contest.ours, "baseline": contest.baseline}
    counts = {side: count(functions[side]).summary() for side in sides}
    return {"name": name, **counts.pop("ours"), **counts}
