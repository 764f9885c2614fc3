"""Objectives, recipes, and the one loop that runs them."""

from capblocks.training.entry import train
from capblocks.training.objectives import (
    CrossEntropyObjective,
    EmbeddingObjective,
    SelfCriticalObjective,
)
from capblocks.training.recipe import Recipe

__all__ = [
    "CrossEntropyObjective",
    "EmbeddingObjective",
    "Recipe",
    "SelfCriticalObjective",
    "train",
]
