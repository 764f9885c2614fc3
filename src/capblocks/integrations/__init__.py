"""Adapters for other libraries' trainers. None of those libraries is a dependency."""

from typing import TYPE_CHECKING, Any

from capblocks.integrations.trl import trl_reward

if TYPE_CHECKING:
    from capblocks.integrations.torchmetrics import CaptionScores

__all__ = ["CaptionScores", "trl_reward"]


def __getattr__(name: str) -> Any:
    if name != "CaptionScores":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from capblocks.integrations.torchmetrics import CaptionScores  # it needs torchmetrics

    return CaptionScores
