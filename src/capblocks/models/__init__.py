"""The papers' models, assembled from the blocks."""

from capblocks.inputs import Inputs
from capblocks.models.aoanet import AoANet
from capblocks.models.base import CaptionModel
from capblocks.models.context_aware import ContextAwareCaptioner
from capblocks.models.scene_graph_aoa import SceneGraphAoA

MODELS: dict[str, type[CaptionModel]] = {
    "aoanet": AoANet,
    "scene-graph-aoa": SceneGraphAoA,
    "context-aware": ContextAwareCaptioner,
}

__all__ = ["MODELS", "AoANet", "CaptionModel", "ContextAwareCaptioner", "Inputs", "SceneGraphAoA"]
