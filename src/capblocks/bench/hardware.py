"""What a measurement was taken on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from capblocks._version import __version__


def environment(device: torch.device | str) -> dict[str, Any]:
    """The hardware, settings and versions, ready for JSON. It holds no host name and no path.

    Example:
        >>> environment("cpu")["device"]
        'cpu'
    """
    device = torch.device(device)
    facts: dict[str, Any] = {
        "device": device.type,
        "hardware": _cpu_name(),
        "cpu": _cpu_name(),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": _installed_version("triton"),
        "capblocks": __version__,
    }
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        facts |= {
            "hardware": gpu.name,
            "gpu_capability": f"{gpu.major}.{gpu.minor}",
            "gpu_memory": gpu.total_memory,
            "cuda": torch.version.cuda,
            # The older allow_tf32 raises if this newer switch has been set.
            "tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        }
    return facts


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = listing.is_file() and re.search(r"model name\s*: (.+)", listing.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def _installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
