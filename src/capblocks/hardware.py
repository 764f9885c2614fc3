"""Choosing the device and the precision."""

from typing import Literal

import torch

from capblocks.errors import InputError

Precision = Literal["auto", "float32", "bfloat16"]


def pick_device(device: torch.device | str | None = None) -> torch.device:
    """The device asked for, or else the machine's accelerator, or else the CPU."""
    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=device).cpu().to(device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"device {device!r} can't be used: {reason}") from error


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 has its own instructions here. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def chosen_precision(device: torch.device, precision: Precision) -> str:
    if precision not in ("auto", "float32", "bfloat16"):
        raise InputError(f"precision must be auto, float32 or bfloat16, got {precision!r}")
    if precision != "auto":
        return precision
    return "bfloat16" if has_fast_bfloat16(device) else "float32"


def autocast(device: torch.device, precision: Precision = "auto") -> torch.autocast:
    enabled = chosen_precision(device, precision) == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled)
