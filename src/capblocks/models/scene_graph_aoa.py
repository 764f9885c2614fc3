"""The model of "Multi-modal reward for visual relationships-based image captioning"."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from capblocks.blocks.aoa_decoder import AoADecoder, AoAMemory, AoAState
from capblocks.blocks.factory import Device, Factory
from capblocks.blocks.triplet_encoder import TripletEncoder
from capblocks.decoding.attention import Weights
from capblocks.inputs import Inputs
from capblocks.models.base import CaptionModel
from capblocks.models.region_encoder import RegionEncoder
from capblocks.ops.masked import masked_mean
from capblocks.ops.shapes import check_shape


class SceneGraphAoA(CaptionModel):
    """Regions and scene-graph triplets, each refined, -> one AoA decoder over both -> words.

    Args:
        vocab_size: Number of token ids.
        feature_dim: Width of the region features.
        triplet_vocab_size: Number of ids for the words of triplet labels.
        dim: Width of both paths and of the LSTM.
        heads: Of every attention.
        layers: Each refiner's depth.
        word_dim: Width of the label words' vectors.
        ordered: Tell a triplet's subject from its object, which the paper's mean does not.
        aggregation: How the triplets are summed up: ``"mean"`` or ``"lstm"``.
        standardize_features: Pass the features through :func:`~capblocks.ops.standardize` first.
        dropout: On the projected regions, the words, the fed-back context and the output.
        attention_dropout: On attention weights, the refiners' updates and the projected triplets.
        aoa_dropout: On the inputs of the region refiner's AoA blocks.
        as_printed: The first paper's decoder, with no ReLU on the words, no norm on the
            attention's query and no bias in the head.

    Example:
        >>> model = SceneGraphAoA.from_preset("tiny", 100, feature_dim=32, triplet_vocab_size=50)
        >>> inputs = Inputs(torch.randn(2, 49, 32), triplets=torch.randint(4, 50, (2, 20, 3)))
        >>> model(inputs, torch.randint(4, 100, (2, 5, 12))).shape
        torch.Size([2, 5, 12, 100])
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"as_printed": True},
        "paper-lstm": {"as_printed": True, "aggregation": "lstm"},
        "small": {
            "dim": 256,
            "ordered": True,
            "standardize_features": True,
            "dropout": 0.25,
            "aoa_dropout": 0.1,
        },
        "tiny": {
            "dim": 64,
            "heads": 4,
            "word_dim": 32,
            "ordered": True,
            "dropout": 0.1,
            "aoa_dropout": 0.0,
        },
    }

    def __init__(
        self,
        vocab_size: int,
        feature_dim: int,
        triplet_vocab_size: int,
        *,
        dim: int = 512,
        heads: int = 8,
        layers: int = 1,
        word_dim: int = 300,
        ordered: bool = False,
        aggregation: Literal["mean", "lstm"] = "mean",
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
            norm_first=False,
            dropout=dropout,
            attention_dropout=attention_dropout,
            aoa_dropout=aoa_dropout,
            **factory,
        )
        self.triplets = TripletEncoder(
            triplet_vocab_size,
            dim,
            heads,
            word_dim=word_dim,
            ordered=ordered,
            aggregation=aggregation,
            layers=layers,
            dropout=attention_dropout,
            **factory,
        )
        self.decoder = AoADecoder(
            vocab_size,
            dim,
            heads,
            sets=2,
            dropout=dropout,
            attention_dropout=attention_dropout,
            as_printed=as_printed,
            **factory,
        )
        self.head = nn.Linear(self.decoder.output_dim, vocab_size, bias=not as_printed, **factory)

    def encode(self, inputs: Inputs) -> AoAMemory:
        features, mask, triplets = Inputs.of(inputs)
        if triplets is None:
            raise ValueError("SceneGraphAoA needs triplets: pass Inputs(features, mask, triplets)")
        check_shape("triplets", triplets, features.shape[0], *triplets.shape[1:])
        regions, relations = self.regions(features, mask), self.triplets(triplets)
        return self.decoder.prepare(
            [regions, relations.features],
            [mask, relations.mask],
            summary=torch.cat([masked_mean(regions, mask), relations.summary], -1),
        )

    def start(self, memory: AoAMemory, groups: int) -> AoAState:
        return self.decoder.start(memory, groups)

    def step(self, tokens: Tensor, state: AoAState, memory: AoAMemory) -> tuple[Tensor, AoAState]:
        return self.decoder.step(tokens, state, memory)

    def step_with_attention(
        self, tokens: Tensor, state: AoAState, memory: AoAMemory
    ) -> tuple[Tensor, AoAState, Weights]:
        """Adds the weights on ``regions`` and ``triplets``, averaged over heads."""
        hidden, state, (regions, triplets) = self.decoder.step_with_weights(tokens, state, memory)
        return hidden, state, {"regions": regions.mean(2), "triplets": triplets.mean(2)}
