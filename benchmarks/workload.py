"""The sizes and the data that the rows work on."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

from capblocks import Vocabulary
from capblocks.bench import CASES, Size
from capblocks.data.examples import collate_captions
from capblocks.data.readers import read_captions
from capblocks.models import Inputs
from capblocks.ops.trees import map_tensors

COCO = Path(__file__).parents[2] / "shared" / "data" / "coco"
REFERENCES = COCO / "karpathy_test_references.json"
CAPTIONS_PER_IMAGE, FEATURE_DIM = Size.groups, Size.feature_dim


@dataclass(frozen=True)
class Workload:
    device: torch.device
    dtype: torch.dtype
    images: int = 32
    regions: int = 36
    vocab_size: int = 9500
    ragged: bool = False
    words: int | None = None  # the length of each batch's longest caption; by default, as it comes
    graphed: bool = False  # whether our side is replayed as a CUDA graph
    optimize: bool = True  # whether a training step includes the optimiser's

    def autocast(self):
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def randn(self, *shape):
        return torch.randn(*shape, device=self.device)

    def case(self, name, **changes):
        """A block from the catalogue of ``capblocks bench``, and its inputs, on the device."""
        sizes = {"batch": self.images, "regions": self.regions, "vocab_size": self.vocab_size}
        block, inputs = CASES[name](Size(name, **sizes | changes))
        if isinstance(block, torch.nn.Module):
            block.to(self.device)
        return block, map_tensors(lambda x: x.to(self.device), inputs)

    def inputs(self):
        features = self.randn(self.images, self.regions, FEATURE_DIM).relu()
        if not self.ragged:
            return Inputs(features)
        counts = torch.linspace(10, self.regions, self.images, device=self.device).round()
        mask = torch.arange(self.regions, device=self.device) < counts[:, None]
        return Inputs(features * mask[..., None], mask)

    def image_index(self):
        return torch.arange(self.images, device=self.device)

    def captions(self):
        chosen = [captions[:CAPTIONS_PER_IMAGE] for captions in references()[: self.images]]
        if self.words:
            chosen = [[caption[: self.words - 1] for caption in image] for image in chosen]
            chosen[0][0] = (chosen[0][0] * self.words)[: self.words - 1]
        return collate_captions(chosen).to(self.device)

    def describe(self):
        regions = f"10 to {self.regions}" if self.ragged else self.regions
        return f"{self.images} images × {regions} regions"


def caption_source():
    return "COCO's Karpathy test references" if REFERENCES.exists() else "generated captions"


@cache
def references():
    """5,000 images' captions as ids: COCO's if they are at hand, else made up to resemble them."""
    if REFERENCES.exists():
        texts = [image.captions for image in read_captions(REFERENCES)]
        vocabulary = Vocabulary.build((text for image in texts for text in image), min_count=1)
        return vocabulary.encode_references(texts)
    random = np.random.default_rng(0)
    lengths = 7 + random.negative_binomial(5, 0.59, (5000, CAPTIONS_PER_IMAGE))
    return [[(4 + random.zipf(1.3, n) % 7000).tolist() for n in image] for image in lengths]
