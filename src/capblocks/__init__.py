"""Exact, fast PyTorch building blocks for image captioning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capblocks._exports import *  # noqa: F403
    from capblocks.inference import CaptionPipeline as CaptionPipeline
else:
    # The names load on first use, so that the command line can give help without importing torch.
    def __getattr__(name: str) -> Any:
        if name == "CaptionPipeline":  # apart, since the blocks shouldn't wait for Pillow
            return import_module("capblocks.inference").CaptionPipeline
        exports = import_module("capblocks._exports")
        if name == "__all__" or name in exports.__all__:
            return getattr(exports, name)
        raise AttributeError(f"module 'capblocks' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__"), "CaptionPipeline"})
