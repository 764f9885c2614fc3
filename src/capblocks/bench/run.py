"""The function behind ``capblocks bench``."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from capblocks.bench import choices
from capblocks.bench.cases import CASES, SLOW_TO_COMPILE, Case, Inputs
from capblocks.bench.ceilings import bandwidth_ceiling, matmul_ceiling
from capblocks.bench.hardware import environment
from capblocks.bench.measure import Meter
from capblocks.bench.plot import save_plot
from capblocks.bench.results import Ceilings, Results, Row
from capblocks.bench.sizes import Size
from capblocks.bench.table import format_table
from capblocks.bench.workload import Workload
from capblocks.errors import InputError


class Report(Results):
    """The ``rows``, with their ``environment``, ``ceilings`` and ``sizes``. Prints as a table."""

    def __repr__(self) -> str:
        return format_table(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for ``json.dumps``."""
        return asdict(self)

    def plot(self, path: str | Path) -> None:
        """Draw the times and ceiling shares, in the format that the file's suffix names."""
        save_plot(self, Path(path))


def bench(
    *targets: str | Callable[..., Any],
    inputs: Tensor | Inputs | None = None,
    device: torch.device | str | None = None,
    sizes: Sequence[str | Size] = (),
    dtypes: Sequence[str | torch.dtype] = (),
    compile: bool | None = None,
    min_seconds: float = 0.3,
    progress: bool = False,
) -> Report:
    """Time blocks or your own modules, forward and with backward, eager beside compiled.

    On CUDA, each pass is also replayed as a CUDA graph.

    Args:
        targets: Each is the name of a block, loss or reward; a function from a :class:`Size` to
            ``(module, inputs)``, or its ``"package.module:function"``; or, with ``inputs``, any
            module or function. With none, all the library's own are timed. With several, each
            row has its speed-up over the first.
        inputs: A tensor, a tuple of arguments or a dictionary of keyword arguments. The backward
            pass reaches the parameters and every floating-point input.
        device: By default CUDA if there is one, else the CPU.
        sizes: Each is a :class:`Size`, its name, or changes to one, as in ``"small,dim=128"``. By
            default small and medium; with no targets, small alone.
        dtypes: Copies of the module and the inputs are cast to each. By default float32, and
            bfloat16 where the device supports it.
        compile: By default, only the targets given are compiled, except the library's loops over
            a caption's words. Compiling empties ``torch.compile``'s caches in this process.
        min_seconds: The least time spent on timing each row.
        progress: Show a progress bar, if standard error is a terminal.

    Example:
        >>> layer, x = torch.nn.Linear(64, 32), torch.randn(8, 64)
        >>> report = bench(layer, inputs=x, dtypes=["float32"], compile=False, min_seconds=0)
        >>> [(row.direction, row.flops) for row in report.rows]
        [('forward', 32768), ('forward+backward', 98304)]
    """
    if inputs is not None and sizes:
        raise InputError("inputs have one size; for several, pass a function of the size instead")
    given = None if inputs is None else _arguments(inputs)
    cases = choices.choose_cases(targets or list(CASES), given)
    default_sizes = ["small", "medium"] if targets else ["small"]
    chosen_sizes = [choices.choose_size(size) for size in _listed(sizes) or default_sizes]
    if given is not None:
        chosen_sizes = [Size("given")]
    device = choices.choose_device(device)
    chosen_dtypes = {
        choices.dtype_name(dtype): dtype
        for dtype in map(choices.choose_dtype, _listed(dtypes) or choices.native_dtypes(device))
    }

    matmul = {name: matmul_ceiling(device, dtype) for name, dtype in chosen_dtypes.items()}
    meter, rows = (
        Meter(device, Ceilings(matmul, bandwidth_ceiling(device)), min_seconds),
        list[Row](),
    )
    plan = list(itertools.product(cases, chosen_sizes, chosen_dtypes))
    leader = next(iter(cases))
    with tqdm(plan, leave=False, disable=None if progress else True) as bar:
        for name, size, dtype in bar:
            setting = size, device, chosen_dtypes[dtype]
            bar.set_description(f"{name}, {size.name}, {dtype}")
            work, first = _workload(name, cases[name], *setting), None
            if len(targets) > 1:
                first = work if name == leader else _workload(leader, cases[leader], *setting)
            worth_compiling = bool(targets) and name not in SLOW_TO_COMPILE
            compiles = worth_compiling if compile is None else compile
            rows += meter.rows(name, size.name, dtype, work, first=first, compile=compiles)
    return Report(environment(device), meter.ceilings, chosen_sizes if given is None else [], rows)


def _workload(
    name: str, case: Case, size: Size, device: torch.device, dtype: torch.dtype
) -> Workload:
    try:
        built = case(size)
    except ValueError as error:
        raise InputError(f"{name} can't be built at the size {size.name}: {error}") from error
    if not (isinstance(built, tuple) and len(built) == 2 and callable(built[0])):
        raise InputError(f"{name} must return (module, inputs), got {type(built).__name__}")
    cache = torch.cuda.get_device_properties(device).L2_cache_size if device.type == "cuda" else 0
    return Workload(built[0], _arguments(built[1]), device, dtype, rotated_bytes=2 * cache)


def _arguments(inputs: Any) -> Inputs:
    return inputs if isinstance(inputs, dict) else tuple(_listed(inputs))


def _listed(one_or_several: Any) -> list[Any]:
    return list(one_or_several) if isinstance(one_or_several, list | tuple) else [one_or_several]
