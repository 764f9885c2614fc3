"""Visual relationships as features."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from capblocks.blocks.factory import Device, Factory
from capblocks.blocks.refiner import MultiHeadRefiner
from capblocks.ops.masked import masked_mean
from capblocks.ops.scan import zero_state
from capblocks.ops.shapes import check_shape
from capblocks.tokens import PAD
from capblocks.tuned import recurrence


class EncodedTriplets(NamedTuple):
    features: Tensor  # [B, M, dim]
    mask: Tensor  # [B, M]
    summary: Tensor  # [B, dim]


class TripletEncoder(nn.Module):
    r"""Encodes an image's (subject, predicate, object) triplets, and sums them up in one vector.

    Each label is the mean of its words' vectors. Then

    .. math::
        r_m = W\,\tfrac13 (s_m + p_m + o_m) + b, \quad
        R' = \mathrm{Refiner}(R), \quad
        \bar r = \mathrm{mean}(R') \ \text{or}\ \mathrm{LSTM}(R')

    The mean can't tell "man rides horse" from "horse rides man". With ``ordered``,
    :math:`r_m = W [s_m; p_m; o_m] + b`, which can.

    Args:
        vocab_size: Number of label words. Id 0 is padding.
        dim: Width of the output.
        heads: The refiner's heads.
        word_dim: Width of the word vectors.
        ordered: Concatenate the three parts rather than average them.
        aggregation: ``"mean"``, or ``"lstm"`` for an LSTM over the triplets in the order given.
        layers: The refiner's depth.
        dropout: On the projected triplets and in the refiner.

    Shapes:
        triplets ``[B, M, 3, W]``, the ids of each label's up to W words, or ``[B, M, 3]``
        -> features ``[B, M, dim]``, mask ``[B, M]``, summary ``[B, dim]``.
        A triplet of nothing but padding is masked.

    Example:
        >>> man_riding_horse, nothing = [[4, 0], [5, 6], [7, 0]], [[0, 0]] * 3
        >>> features, mask, summary = TripletEncoder(10, 64)(
        ...     torch.tensor([[man_riding_horse, nothing]])
        ... )
        >>> mask.tolist(), summary.shape
        ([[True, False]], torch.Size([1, 64]))
    """

    def __init__(
        self,
        vocab_size: int,
        dim: int,
        heads: int = 8,
        *,
        word_dim: int = 300,
        ordered: bool = False,
        aggregation: Literal["mean", "lstm"] = "mean",
        layers: int = 1,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if aggregation not in ("mean", "lstm"):
            raise ValueError(f"aggregation must be 'mean' or 'lstm', got {aggregation!r}")
        factory = Factory(device=device, dtype=dtype)
        self.ordered = ordered
        self.embedding = nn.Embedding(vocab_size, word_dim, **factory)
        self.projection = nn.Linear(3 * word_dim if ordered else word_dim, dim, **factory)
        self.dropout = nn.Dropout(dropout)
        self.refiner = MultiHeadRefiner(dim, heads, layers=layers, dropout=dropout, **factory)
        self.lstm = nn.LSTMCell(dim, dim, **factory) if aggregation == "lstm" else None

    @torch.no_grad()
    def load_word_vectors(self, words: Sequence[str], vectors: Mapping[str, Any]) -> int:
        """Start from pretrained vectors such as GloVe's, and return how many words had one.

        ``words[i]`` is the word with id i. Words without a vector keep their random one, rescaled
        to the size of the others.
        """
        table = self.embedding.weight
        if len(words) != len(table):
            raise ValueError(f"words must name all {len(table)} ids, got {len(words)}")
        found = {
            index: torch.asarray(vectors[word], dtype=table.dtype, copy=True, requires_grad=False)
            for index, word in enumerate(words)
            if word in vectors
        }
        for index, vector in found.items():
            check_shape(f"vectors[{words[index]!r}]", vector, table.shape[1])
        if found:
            rows = torch.stack(list(found.values())).to(table.device)
            table *= rows.square().mean().sqrt() / table.square().mean().sqrt()
            table[list(found)] = rows
        return len(found)

    def forward(self, triplets: Tensor) -> EncodedTriplets:
        if triplets.ndim == 3:
            triplets = triplets[..., None]
        check_shape("triplets", triplets, "B", "M", 3, "W")
        is_word = triplets != PAD
        mask = is_word.flatten(2).any(-1)
        labels = masked_mean(self.embedding(triplets), is_word)
        vectors = labels.flatten(2) if self.ordered else labels.mean(2)
        features = self.refiner(self.dropout(self.projection(vectors)), mask)
        if self.lstm is None:
            return EncodedTriplets(features, mask, masked_mean(features, mask))
        return EncodedTriplets(features, mask, _last_hidden(self.lstm, features, mask))


def _last_hidden(lstm: nn.LSTMCell, sequence: Tensor, mask: Tensor) -> Tensor:
    """An LSTM's output after the real entries of ``[B, N, D]``; zeros if there are none."""
    hidden = cell = zero_state(lstm, sequence, sequence.shape[0], lstm.hidden_size)
    with recurrence(sequence):
        for x, real in zip(sequence.unbind(1), mask[..., None].unbind(1), strict=True):
            after = lstm(x, (hidden, cell))
            hidden, cell = after[0].where(real, hidden), after[1].where(real, cell)
    return hidden
