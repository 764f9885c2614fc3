"""The ``device`` and ``dtype`` arguments that each block hands on to its layers."""

from typing import TypedDict

import torch

Device = torch.device | str | None


class Factory(TypedDict):
    device: Device
    dtype: torch.dtype | None
