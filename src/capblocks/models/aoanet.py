"""AoANet (Huang et al., 2019)."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from capblocks.blocks.aoa_decoder import AoADecoder, AoAMemory, AoAState
from capblocks.blocks.factory import Device, Factory
from capblocks.decoding.attention import Weights
from capblocks.inputs import Inputs
from capblocks.models.base import CaptionModel
from capblocks.models.region_encoder import RegionEncoder


class AoANet(CaptionModel):
    """Regions -> refiner -> AoA decoder -> words, following the authors' released code.

    The ``paper`` preset has that code's sizes. ``paper-baseline`` is as wide as
    :class:`SceneGraphAoA`, whose paper compares the two so.

    Args:
        vocab_size: Number of token ids.
        feature_dim: Width of the region features.
        dim: Width of everything else.
        heads: Of every attention.
        layers: The refiner's depth; 0 leaves it out.
        norm_first: The refiner's norm position.
        standardize_features: Pass the features through :func:`~capblocks.ops.standardize` first.
        dropout: On the projected regions, the words, the fed-back context and the output.
        attention_dropout: On attention weights and the refiner's updates.
        aoa_dropout: On the inputs of the refiner's AoA blocks.
        as_printed: The first paper's decoder, with no ReLU on the words, no norm on the
            attention's query and no bias in the head.

    Example:
        >>> model = AoANet.from_preset("small", vocab_size=100, feature_dim=2048)
        >>> model(torch.randn(2, 36, 2048), torch.randint(4, 100, (2, 5, 12))).shape
        torch.Size([2, 5, 12, 100])
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "paper-baseline": {"dim": 512},
        "small": {
            "dim": 256,
            "layers": 1,
            "standardize_features": True,
            "dropout": 0.25,
            "aoa_dropout": 0.1,
        },
        "tiny": {"dim": 64, "heads": 4, "layers": 1, "dropout": 0.1, "aoa_dropout": 0.0},
    }

    def __init__(
        self,
        vocab_size: int,
        feature_dim: int,
        *,
        dim: int = 1024,
        heads: int = 8,
        layers: int = 6,
        norm_first: bool = True,
        standardize_features: bool = False,
        dropout: float = 0.5,
        attention_dropout: float = 0.1,
        aoa_dropout: float = 0.3,
        as_printed: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.regions = RegionEncoder(
            feature_dim,
            dim,
            heads,
            standardize_features=standardize_features,
            layers=layers,
            norm_first=norm_first,
            dropout=dropout,
            attention_dropout=attention_dropout,
            aoa_dropout=aoa_dropout,
            **factory,
        )
        self.decoder = AoADecoder(
            vocab_size,
            dim,
            heads,
            dropout=dropout,
            attention_dropout=attention_dropout,
            as_printed=as_printed,
            **factory,
        )
        self.head = nn.Linear(dim, vocab_size, bias=not as_printed, **factory)

    def encode(self, inputs: Inputs | Tensor) -> AoAMemory:
        features, mask, _ = Inputs.of(inputs)
        return self.decoder.prepare(self.regions(features, mask), mask)

    def start(self, memory: AoAMemory, groups: int) -> AoAState:
        return self.decoder.start(memory, groups)

    def step(self, tokens: Tensor, state: AoAState, memory: AoAMemory) -> tuple[Tensor, AoAState]:
        return self.decoder.step(tokens, state, memory)

    def step_with_attention(
        self, tokens: Tensor, state: AoAState, memory: AoAMemory
    ) -> tuple[Tensor, AoAState, Weights]:
        """Adds the weights on ``regions``, averaged over heads."""
        hidden, state, (regions,) = self.decoder.step_with_weights(tokens, state, memory)
        return hidden, state, {"regions": regions.mean(2)}
