"""The model of "Context-aware and co-attention network based image captioning model"."""

from typing import Any, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.blocks.adaptive_attention import SigsoftmaxAdaptiveAttention
from capblocks.blocks.attention import Attended, Attention
from capblocks.blocks.co_attention import CoAttention
from capblocks.blocks.factory import Device, Factory
from capblocks.blocks.gru_gelu_decoder import GRUGELUDecoder, GRUGELUState
from capblocks.blocks.region_attention import BilinearRegionAttention, RegionMemory
from capblocks.blocks.relation_attention import BilinearRelationAttention, RelationMemory
from capblocks.decoding.attention import Weights
from capblocks.inputs import Inputs
from capblocks.models.base import CaptionModel
from capblocks.ops.masked import checked_features, masked_mean
from capblocks.ops.standardize import standardize
from capblocks.tuned.recomputing import recomputed_when

_AS_PRINTED = {"adapter_tanh": False, "dropout": 0.0, "query_dropout": 0.4}
# Of standardized features. Pairs grow with its square: far more saturates their tanh in training.
_LENGTH = 8


class ContextMemory(NamedTuple):
    decoder: Tensor
    regions: RegionMemory
    relations: RelationMemory | None
    candidate_mask: Tensor | None  # [B, K + 1]


class ContextState(NamedTuple):
    decoder: GRUGELUState
    shares: Tensor  # [B, G, K + 1]: the adapter's weight on each candidate

    @property
    def balance(self) -> Tensor:
        """``[B, G, 2]``: the weight on the region feature, and on all relations."""
        return torch.stack([self.shares[..., 0], self.shares[..., 1:].sum(-1)], -1)


class ContextAwareCaptioner(CaptionModel):
    """GRU -> region and relation attention -> co-attention -> adapter -> GELU layer -> words.

    The adapter chooses among K + 1 candidates: the attended region feature, then each region's
    relation feature. The paper's text and its Table 2 give different sizes; the defaults and the
    ``paper`` preset have the text's, and ``paper-table`` the table's. Both presets also have the
    adapter's equation and the dropout as printed.

    Args:
        vocab_size: Number of token ids.
        feature_dim: Width of the region features.
        dim: Width of the decoder and the word vectors.
        region_rank: Width of the region attention.
        region_heads: Its heads.
        relation_rank: Width of the relation attention, and of the candidates.
        relation_heads: Its heads, and the co-attention's.
        adapter_dim: Width inside the adapter.
        relations: False leaves region attention alone, with no co-attention and no adapter.
        self_attention: The co-attention's first half.
        hadamard: Its second half.
        adapter_tanh: False gives the adapter's equation as printed.
        normalizer: The adapter's: ``"sigsoftmax"`` or ``"softmax"``.
        standardize_features: Pass the features through :func:`~capblocks.ops.standardize` first,
            and scale them to length 8.
        dropout: On the word vectors and the GELU layer's output.
        query_dropout: On the GRU's output.
        relation_dropout: In the relation attention.
        recompute_above: When a step's largest activation has more elements than this, the region
            attention, co-attention and adapter run again in the backward pass to save memory.

    Example:
        >>> model = ContextAwareCaptioner.from_preset("tiny", vocab_size=100, feature_dim=32)
        >>> model(torch.randn(2, 36, 32), torch.randint(4, 100, (2, 5, 12))).shape
        torch.Size([2, 5, 12, 100])
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": _AS_PRINTED,
        "paper-table": _AS_PRINTED | {"dim": 2048, "region_rank": 1024, "relation_rank": 256},
        "small": {
            "dim": 256,
            "region_rank": 128,
            "relation_rank": 128,
            "adapter_dim": 128,
            "standardize_features": True,
            "dropout": 0.25,
            "relation_dropout": 0.25,
        },
        "tiny": {
            "dim": 64,
            "region_rank": 32,
            "region_heads": 2,
            "relation_rank": 32,
            "adapter_dim": 32,
            "dropout": 0.1,
            "relation_dropout": 0.1,
        },
    }

    def __init__(
        self,
        vocab_size: int,
        feature_dim: int,
        *,
        dim: int = 1024,
        region_rank: int = 2048,
        region_heads: int = 8,
        relation_rank: int = 512,
        relation_heads: int = 2,
        adapter_dim: int = 2048,
        relations: bool = True,
        self_attention: bool = True,
        hadamard: bool = True,
        adapter_tanh: bool = True,
        normalizer: Literal["sigsoftmax", "softmax"] = "sigsoftmax",
        standardize_features: bool = False,
        dropout: float = 0.4,
        query_dropout: float = 0.0,
        relation_dropout: float = 0.5,
        recompute_above: int = 2**24,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.has_relations, self.recompute_above = relations, recompute_above
        self.standardize_features = standardize_features
        self.widest = max(region_rank, adapter_dim * relations)
        self.decoder = GRUGELUDecoder(
            vocab_size, feature_dim, relation_rank, dim, dropout=dropout, **factory
        )
        self.query_dropout = nn.Dropout(query_dropout)
        self.regions = BilinearRegionAttention(
            feature_dim, dim, region_rank, region_heads, **factory
        )
        self.region_candidate = nn.Linear(region_rank, relation_rank, bias=False, **factory)  # Woe
        if relations:
            self.relations = BilinearRelationAttention(
                feature_dim, dim, relation_rank, relation_heads, dropout=relation_dropout, **factory
            )
            self.co_attention = CoAttention(
                relation_rank,
                dim,
                relation_heads,
                self_attention=self_attention,
                hadamard=hadamard,
                **factory,
            )
            self.adapter = SigsoftmaxAdaptiveAttention(
                relation_rank, dim, adapter_dim, tanh=adapter_tanh, normalizer=normalizer, **factory
            )
        self.head = nn.Linear(dim, vocab_size, **factory)

    def encode(self, inputs: Inputs | Tensor) -> ContextMemory:
        features, mask, _ = Inputs.of(inputs)
        if self.standardize_features:
            dim = self.config["feature_dim"]
            features = standardize(checked_features(features, mask, dim)) * (_LENGTH / dim**0.5)
        return ContextMemory(
            regions=self.regions.prepare(features, mask),
            relations=self.relations.prepare(features, mask) if self.has_relations else None,
            decoder=self.decoder.prepare(masked_mean(features, mask)),
            candidate_mask=None if mask is None else F.pad(mask, (1, 0), value=True),
        )

    def start(self, memory: ContextMemory, groups: int) -> ContextState:
        state = self.decoder.start(memory.decoder, groups)
        relations = memory.regions.keys.shape[1] if self.has_relations else 0
        return ContextState(state, F.pad(torch.ones_like(state.query[..., :1]), (0, relations)))

    def step(
        self, tokens: Tensor, state: ContextState, memory: ContextMemory
    ) -> tuple[Tensor, ContextState]:
        asked = self.decoder.ask(tokens, state.decoder, memory.decoder)
        query = self.query_dropout(asked)
        pairs = memory.relations
        relations = None if pairs is None else self.relations.attend(query, pairs).output
        context, shares = self._context(query, memory, relations)
        output, answered = self.decoder.answer(query, context, state.decoder)
        shares = state.shares if shares is None else shares
        return output, ContextState(answered._replace(query=asked), shares)

    def _is_large(self, query: Tensor, memory: ContextMemory, _: Tensor | None) -> bool:
        candidates = query.shape[0] * query.shape[1] * memory.regions.keys.shape[1]
        return candidates * self.widest > self.recompute_above

    @recomputed_when(_is_large)
    def _context(self, query: Tensor, memory: ContextMemory, relations: Tensor | None) -> Attended:
        """The attended region and the relations as one vector, and the adapter's weights."""
        region = self.region_candidate(self.regions.attend(query, memory.regions).output)
        if relations is None:
            return Attended(region, None)
        candidates = torch.cat([region[:, :, None], relations], 2)
        candidates = self.co_attention(query, candidates, memory.candidate_mask)
        return self.adapter(query, candidates, memory.candidate_mask, return_weights=True)

    def step_with_attention(
        self, tokens: Tensor, state: ContextState, memory: ContextMemory
    ) -> tuple[Tensor, ContextState, Weights]:
        """Adds the weights on ``regions`` and, with relations, ``pairs`` and the ``balance``.

        Heads are averaged. A pair's weight is the relation attention's, times the adapter's weight
        on its first region's candidate, so all pairs add up to the relations' side of the balance.
        """
        output, state = self.step(tokens, state, memory)

        def weights_of(block: Attention, own: Any) -> Tensor:
            return block.attend(state.decoder.query, own, return_weights=True).weights.mean(2)

        weights = {"regions": weights_of(self.regions, memory.regions)}
        if memory.relations is not None:
            pairs = state.shares[..., 1:, None] * weights_of(self.relations, memory.relations)
            weights |= {"pairs": pairs, "balance": state.balance}
        return output, state, weights
