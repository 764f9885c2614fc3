"""The path from region features to the decoder that both AoA models take."""

import torch
from torch import Tensor, nn

from capblocks.blocks.factory import Device, Factory
from capblocks.blocks.refiner import MultiHeadRefiner
from capblocks.ops.masked import checked_features
from capblocks.ops.standardize import standardize


class RegionEncoder(nn.Module):
    """A linear layer with ReLU, then the refiner: ``[B, N, feature_dim] -> [B, N, dim]``."""

    def __init__(
        self,
        feature_dim: int,
        dim: int,
        heads: int,
        *,
        standardize_features: bool,
        layers: int,
        norm_first: bool,
        dropout: float,
        attention_dropout: float,
        aoa_dropout: float,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.standardize_features = standardize_features
        self.projection = nn.Linear(feature_dim, dim, **factory)
        self.dropout = nn.Dropout(dropout)
        self.refiner = MultiHeadRefiner(
            dim,
            heads,
            layers=layers,
            norm_first=norm_first,
            dropout=attention_dropout,
            aoa_dropout=aoa_dropout,
            **factory,
        )

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        features = checked_features(features, mask, self.projection.in_features)
        features = standardize(features) if self.standardize_features else features
        return self.refiner(self.dropout(self.projection(features).relu()), mask)
