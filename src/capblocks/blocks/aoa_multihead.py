"""Attention on attention in the place of ``nn.MultiheadAttention``."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from capblocks.blocks.aoa import AoABlock
from capblocks.blocks.factory import Device, Factory
from capblocks.blocks.stand_in import MultiheadStandIn, merged_masks, nest, unnest
from capblocks.ops.attention import biased_attention, merge_heads, score_bias, split_heads
from capblocks.ops.shapes import check_heads, check_shape


class AoAMultiheadAttention(MultiheadStandIn):
    r"""``nn.MultiheadAttention`` with an :class:`AoABlock` for its output projection.

    .. math::
        \hat v = \big[\mathrm{softmax}(Q_h K_h^\top / \sqrt d + M_h)\, V_h\big]_{h=1}^H, \quad
        y = \mathrm{AoA}(q, \hat v)

    The constructor and ``forward`` take PyTorch's arguments, with PyTorch's meanings: a boolean
    mask is True where attention is *not* allowed, and a floating one is added to the scores.
    Two cases that fail there work here. ``is_causal`` needs no ``attn_mask``, and a query that may
    see no key gets zero weights rather than NaN.

    Shapes:
        query ``[L, B, embed_dim]``, key ``[S, B, kdim]``, value ``[S, B, vdim]``,
        key_padding_mask ``[B, S]``, attn_mask ``[L, S]`` or ``[B · num_heads, L, S]``
        -> ``[L, B, embed_dim]``, and the weights ``[B, L, S]``, ``[B, num_heads, L, S]`` or None.
        With ``batch_first``, B leads in the inputs and the output; unbatched, there is no B

    Example:
        >>> attention = AoAMultiheadAttention(64, 8, batch_first=True)
        >>> x = torch.randn(2, 10, 64)
        >>> output, weights = attention(x, x, x, is_causal=True)
        >>> output.shape, weights.shape
        (torch.Size([2, 10, 64]), torch.Size([2, 10, 10]))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_heads("embed_dim", embed_dim, num_heads)
        factory = Factory(device=device, dtype=dtype)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self.query = nn.Linear(embed_dim, embed_dim, bias, **factory)
        self.key = nn.Linear(self.kdim, embed_dim, bias, **factory)
        self.value = nn.Linear(self.vdim, embed_dim, bias, **factory)
        self.aoa = AoABlock(embed_dim, bias=bias, **factory)
        self.bias_k, self.bias_v = (
            nn.Parameter(nn.init.xavier_normal_(torch.empty(1, 1, embed_dim, **factory)))
            if add_bias_kv
            else None
            for _ in range(2)
        )
        # PyTorch draws projections of one shape as a single matrix, which halves their variance.
        gain = 0.5**0.5 if self.kdim == self.vdim == embed_dim else 1.0
        for projection in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(projection.weight, gain)
            if bias:
                nn.init.zeros_(projection.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        lengths = None
        if query.is_nested:
            masked = key_padding_mask is not None or attn_mask is not None
            if masked or not (self.batch_first and query is key is value):
                raise ValueError("a nested tensor needs self-attention, batch_first and no mask")
            query, key_padding_mask, lengths = unnest(query)
            key = value = query
        batched = query.ndim != 2
        layout = ("b n d" if self.batch_first else "n b d") if batched else "n d"
        self._check(layout, query, key, value, key_padding_mask)
        # PyTorch's output lies in memory in this order. A dropout that follows draws by that order.
        inner = "n b d" if batched else "n 1 d"
        query, key, value = (rearrange(x, f"{layout} -> {inner}") for x in (query, key, value))

        output, weights = self._attend(
            query, key, value, key_padding_mask, attn_mask, is_causal, need_weights
        )
        output = rearrange(output, f"{inner} -> {layout}")
        if weights is not None:
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        return output if lengths is None else nest(output, lengths), weights

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        padding: Tensor | None,
        mask: Tensor | None,
        causal: bool,
        need_weights: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """For inputs ``[N, B, D]``."""
        q = self._heads(self.query(query))
        k = self._heads(self._with_extras(self.key(key), self.bias_k))
        v = self._heads(self._with_extras(self.value(value), self.bias_v))
        # As in PyTorch, the hint replaces the mask if the fused kernel can do the rest.
        fused_causal = causal and padding is None and not need_weights
        bias = occupied = None
        if not fused_causal and (causal or padding is not None or mask is not None):
            merged = merged_masks(q, key.shape[0], padding, mask, causal)
            bias, occupied = score_bias(F.pad(merged, (0, k.shape[2] - key.shape[0])), q.dtype)
        attended, weights = biased_attention(
            q,
            k,
            v,
            bias,
            occupied,
            causal=fused_causal,
            dropout_p=self.dropout if self.training else 0.0,
            need_weights=need_weights,
            as_pytorch=True,
        )
        return self.aoa(query, rearrange(merge_heads(attended), "b n d -> n b d")), weights

    def _heads(self, x: Tensor) -> Tensor:
        return split_heads(rearrange(x, "n b d -> b n d"), self.num_heads)

    def _with_extras(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Append the entries of ``add_bias_kv`` and ``add_zero_attn``, which no mask hides."""
        if learned is not None:
            x = torch.cat([x, learned.to(x.dtype).expand(-1, x.shape[1], -1)])
        return F.pad(x, (0, 0, 0, 0, 0, 1)) if self.add_zero_attn else x

    def _check(
        self, layout: str, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None
    ) -> None:
        axes = layout.split()[:-1]
        check_shape("query", query, *("B" if a == "b" else "L" for a in axes), self.embed_dim)
        batch = [query.shape[axes.index("b")]] if "b" in axes else []
        check_shape("key", key, *(batch[0] if a == "b" else "S" for a in axes), self.kdim)
        check_shape("value", value, *key.shape[:-1], self.vdim)
        if padding is not None:
            check_shape("key_padding_mask", padding, *batch, key.shape[axes.index("n")])
