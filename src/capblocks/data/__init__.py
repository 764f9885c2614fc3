"""From the files people have to datasets that training reads."""

from capblocks.data.examples import Example, collate_captions
from capblocks.data.extractors import SceneGraphGenerator
from capblocks.data.preparation import prepare
from capblocks.data.prepared import PreparedDataset
from capblocks.data.readers import Triplet

__all__ = [
    "Example",
    "PreparedDataset",
    "SceneGraphGenerator",
    "Triplet",
    "collate_captions",
    "prepare",
]
