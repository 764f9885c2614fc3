"""The catalogue: each block, loss and reward at a given size, with typical inputs for it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import capblocks as cb
from capblocks.bench.sizes import Size
from capblocks.tokens import EOS, PAD, UNK

Inputs = tuple[Any, ...] | dict[str, Any]
Case = Callable[[Size], tuple[Callable[..., Any], Inputs]]

_FIRST_WORD = UNK + 1
_TRIPLETS, _REFERENCES = 20, 5  # an image


def _queries(s: Size) -> Tensor:
    return torch.randn(s.batch, s.groups, s.dim)


def _regions(s: Size) -> Tensor:
    return torch.randn(s.batch, s.regions, s.dim)


def _candidates(s: Size) -> Tensor:
    return torch.randn(s.batch, s.groups, s.regions + 1, s.rank)


def _features(s: Size) -> Tensor:
    return torch.randn(s.batch, s.regions, s.feature_dim)


def _words(s: Size, *shape: int) -> Tensor:
    if s.vocab_size <= _FIRST_WORD:
        raise ValueError(f"vocab_size must be above {_FIRST_WORD}, the number of special tokens")
    return torch.randint(_FIRST_WORD, s.vocab_size, shape)


def _captions(s: Size) -> Tensor:
    """Captions whose lengths run evenly from the longest down to half of that."""
    shortfall = torch.arange(s.batch * s.groups).view(s.batch, s.groups, 1) % (s.words // 2 + 1)
    left = s.words - 1 - shortfall - torch.arange(s.words)
    tokens = _words(s, s.batch, s.groups, s.words)
    return tokens.masked_fill(left == 0, EOS).masked_fill(left < 0, PAD)


def _per_word(s: Size, *shape: int) -> Tensor:
    return torch.rand(s.batch, s.groups, s.words, *shape)


def _embedding_network(s: Size) -> cb.VisualSemanticEmbedding:
    return cb.VisualSemanticEmbedding(s.vocab_size, s.feature_dim, s.dim)


def _cider(s: Size) -> cb.CiderDReward:
    return cb.CiderDReward(_words(s, s.batch, _REFERENCES, s.words).tolist(), eos=EOS)


def _vision(s: Size) -> cb.EmbeddingReward:
    return cb.EmbeddingReward(_embedding_network(s), torch.randn(s.batch, s.dim))


def _samples(s: Size) -> Inputs:
    return _captions(s), torch.arange(s.batch)


CASES: dict[str, Case] = {
    "AoABlock": lambda s: (cb.AoABlock(s.dim), (_queries(s), _queries(s))),
    "AoAAttention": lambda s: (cb.AoAAttention(s.dim, s.heads), (_queries(s), _regions(s))),
    "AoAMultiheadAttention": lambda s: (
        cb.AoAMultiheadAttention(s.dim, s.heads, batch_first=True),
        (_queries(s), _regions(s), _regions(s), None, False),
    ),
    "MultiHeadRefiner": lambda s: (cb.MultiHeadRefiner(s.dim, s.heads, layers=2), (_regions(s),)),
    "TripletEncoder": lambda s: (
        cb.TripletEncoder(s.vocab_size, s.dim, s.heads),
        (_words(s, s.batch, _TRIPLETS, 3, 2),),
    ),
    "AoADecoder": lambda s: (
        cb.AoADecoder(s.vocab_size, s.dim, s.heads),
        (_captions(s), _regions(s)),
    ),
    "BilinearRelationAttention": lambda s: (
        cb.BilinearRelationAttention(s.feature_dim, s.dim, s.rank, heads=2),
        (_queries(s), _features(s)),
    ),
    "BilinearRegionAttention": lambda s: (
        cb.BilinearRegionAttention(s.feature_dim, s.dim, s.rank, s.heads),
        (_queries(s), _features(s)),
    ),
    "CoAttention": lambda s: (
        cb.CoAttention(s.rank, s.dim, heads=2),
        (_queries(s), _candidates(s)),
    ),
    "SigsoftmaxAdaptiveAttention": lambda s: (
        cb.SigsoftmaxAdaptiveAttention(s.rank, s.dim),
        (_queries(s), _candidates(s)),
    ),
    "sigsoftmax": lambda s: (cb.sigsoftmax, (torch.randn(s.batch, s.groups, s.regions + 1),)),
    "GRUGELUDecoder": lambda s: (
        cb.GRUGELUDecoder(s.vocab_size, s.feature_dim, s.dim, s.dim),
        (_captions(s), _features(s).mean(1), torch.tanh),  # a stand-in for the attention
    ),
    "VisualSemanticEmbedding": lambda s: (_embedding_network(s), (_features(s), _captions(s))),
    "MaskedCrossEntropy": lambda s: (
        cb.MaskedCrossEntropy(label_smoothing=0.1),
        (_per_word(s, s.vocab_size), _captions(s)),
    ),
    "SCSTLoss": lambda s: (
        cb.SCSTLoss(),
        (_per_word(s), torch.rand(s.batch, s.groups), torch.rand(s.batch)),
    ),
    "GRPOLoss": lambda s: (cb.GRPOLoss(), (_per_word(s), torch.rand(s.batch, s.groups))),
    "HingeVSELoss": lambda s: (
        cb.HingeVSELoss(),
        (torch.randn(s.batch * s.groups, s.dim), torch.randn(s.batch * s.groups, s.dim)),
    ),
    "AttentionLoss": lambda s: (
        cb.AttentionLoss(s.vocab_size, *(range(_FIRST_WORD + n, s.vocab_size, 3) for n in (0, 1))),
        (_per_word(s, s.regions + 1), _captions(s)),
    ),
    "CiderDReward": lambda s: (_cider(s), _samples(s)),
    "EmbeddingReward": lambda s: (_vision(s), _samples(s)),
    "MultiModalReward": lambda s: (cb.MultiModalReward(_cider(s), _vision(s)), _samples(s)),
}

# The compiler unrolls these blocks' loops over a caption's words, which takes it minutes.
SLOW_TO_COMPILE = frozenset(
    {
        "AoADecoder",
        "GRUGELUDecoder",
        "VisualSemanticEmbedding",
        "EmbeddingReward",
        "MultiModalReward",
    }
)
