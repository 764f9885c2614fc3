"""Objectives, recipes, and the one loop that runs them."""

from capblocks.training.entry import train
from capblocks.training.fitting import fit
from capblocks.training.objectives import (
    CrossEntropyObjective,
    EmbeddingObjective,
    SelfCriticalObjective,
)
from capblocks.training.plan import Event, LoopSettings
from capblocks.training.recipe import Recipe

__all__ = [
    "CrossEntropyObjective",
    "EmbeddingObjective",
    "Event",
    "LoopSettings",
    "Recipe",
    "SelfCriticalObjective",
    "fit",
    "train",
]
