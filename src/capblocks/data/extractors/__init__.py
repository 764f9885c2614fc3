"""From photos to region features and triplets."""

from capblocks.data.extractors.pipeline import DEFAULT_BACKBONE, PhotoPipeline
from capblocks.data.extractors.protocol import Extracted, SceneGraphGenerator
from capblocks.data.extractors.spatial import spatial_triplets

__all__ = [
    "DEFAULT_BACKBONE",
    "Extracted",
    "PhotoPipeline",
    "SceneGraphGenerator",
    "spatial_triplets",
]
