"""From what a user names to the cases, sizes, dtypes and device to run."""

import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

import torch
from torch import nn

from capblocks.bench.cases import CASES, Case, Inputs
from capblocks.bench.sizes import SIZES, Size
from capblocks.errors import InputError
from capblocks.hardware import has_fast_bfloat16

T = TypeVar("T")

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_cases(
    targets: Sequence[str | Callable[..., Any]], inputs: Inputs | None
) -> dict[str, Case]:
    """Each target's case by its name in the report, which is numbered if it is taken."""
    cases: dict[str, Case] = {}
    for place, target in enumerate(targets, 1):
        name, case = _choose_case(target, inputs)
        cases[f"{name} ({place})" if name in cases else name] = case
    return cases


def _choose_case(target: str | Callable[..., Any], inputs: Inputs | None) -> tuple[str, Case]:
    if isinstance(target, str):
        if inputs is not None:
            raise InputError(f"{target} makes its own inputs; pass a module to give yours")
        return (target, _imported(target)) if ":" in target else _choose("block", target, CASES)
    name = getattr(target, "__name__", type(target).__name__)
    if inputs is not None:
        return name, lambda _: (target, inputs)
    if isinstance(target, nn.Module):
        raise InputError(f"to time this {name}, pass its arguments too: inputs=(x, ...)")
    return name, target


def choose_size(size: str | Size) -> Size:
    """A name, changes to the medium size, or both: ``small,dim=128,regions=100``."""
    if isinstance(size, Size):
        return size
    parts = size.replace(" ", "").split(",")
    base = _choose("size", "medium" if "=" in parts[0] else parts.pop(0), SIZES)[1]
    changes: dict[str, Any] = {}
    for key, _, value in (part.partition("=") for part in parts):
        dimension = _choose("dimension", key, {f.name: f for f in fields(Size)[1:]})[0]
        if not value.isdecimal() or not int(value):
            raise InputError(f"{dimension} must be a whole number above 0, got {value!r}")
        changes[dimension] = int(value)
    return replace(base, name=size, **changes) if changes else base


def choose_dtype(dtype: str | torch.dtype) -> torch.dtype:
    return _choose("dtype", dtype_name(dtype), _DTYPES)[1]


def dtype_name(dtype: str | torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def native_dtypes(device: torch.device) -> list[torch.dtype]:
    """float32, and bfloat16 unless the device would have to emulate it."""
    return [torch.float32, torch.bfloat16] if has_fast_bfloat16(device) else [torch.float32]


def choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", str(device)):
        raise InputError(f"device must be cpu, cuda or cuda:N, got {str(device)!r}")
    chosen, gpus = torch.device(device), torch.cuda.device_count()
    if chosen.type == "cuda" and (chosen.index or 0) >= gpus:
        raise InputError(f"can't use {chosen}: PyTorch sees {gpus} CUDA devices; try cpu")
    return chosen


def _choose(kind: str, wanted: str, choices: Mapping[str, T]) -> tuple[str, T]:
    for name, choice in choices.items():
        if name.replace("_", "").lower() == re.sub("[-_]", "", wanted).lower():
            return name, choice
    raise InputError(f"unknown {kind} {wanted!r}; choose from {', '.join(choices)}")


def _imported(path: str) -> Case:
    try:
        case = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"can't load {path} as package.module:function: {error}") from error
    if not callable(case) or isinstance(case, type | nn.Module):
        raise InputError(f"{path} must be a function from a size to (module, inputs)")
    return case
