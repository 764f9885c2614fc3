"""Choosing the device and the precision."""

from typing import Any, Literal, get_args

import torch

from capblocks.errors import InputError
from capblocks.tuned import has_cpu_bfloat16

Precision = Literal["auto", "float32", "bfloat16", "float16"]


def pick_device(device: torch.device | str | None = None) -> torch.device:
    """The device asked for, or else the machine's accelerator, or else the CPU."""
    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=device).cpu().to(device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"device {device!r} can't be used: {reason}") from error


def photos_at_once(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 64


def usual_precision(device: torch.device) -> str:
    """The 16-bit type that has its own instructions here. Emulated, it is slower than float32."""
    if device.type != "cuda":
        return "bfloat16" if device.type == "cpu" and has_cpu_bfloat16() else "float32"
    generation, _ = torch.cuda.get_device_capability(device)
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"


def has_fast_bfloat16(device: torch.device) -> bool:
    return usual_precision(device) == "bfloat16"


def chosen_precision(device: torch.device, precision: Precision) -> str:
    if precision not in get_args(Precision):
        raise InputError(f"precision must be auto, float32, bfloat16 or float16, got {precision!r}")
    return usual_precision(device) if precision == "auto" else precision


def backbone_precision(device: torch.device, wanted: Any) -> Any:
    """16 bits only approximate float32, which stands in wherever the type wanted is slow."""
    chosen = chosen_precision(device, wanted or "auto")
    return chosen if chosen == usual_precision(device) else "float32"


def autocast(device: torch.device, precision: Precision = "auto") -> torch.autocast:
    chosen = chosen_precision(device, precision)
    dtype = torch.bfloat16 if chosen == "bfloat16" else torch.float16
    return torch.autocast(device.type, dtype, enabled=chosen != "float32")
