"""Adding attention on attention to a model that is already trained."""

from collections import Counter
from typing import TypeVar, overload

from torch import Tensor, nn

from capblocks.blocks.aoa import AoABlock
from capblocks.blocks.aoa_multihead import AoAMultiheadAttention

Model = TypeVar("Model", bound=nn.Module)

_CONVERTED = {
    *("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight", "in_proj_bias"),
    *("bias_k", "bias_v", "out_proj.weight", "out_proj.bias"),
}


@overload
def add_aoa(model: nn.MultiheadAttention) -> AoAMultiheadAttention: ...
@overload
def add_aoa(model: Model) -> Model: ...
def add_aoa(model: nn.Module) -> nn.Module:
    """Swap each ``nn.MultiheadAttention`` for an :class:`AoAMultiheadAttention` that equals it.

    The model is changed in place and returned; for a bare attention, its replacement is returned.
    Outputs stay as they were until the gates are trained. The parameters are new ones, so build
    the optimiser afterwards.

    Raises:
        ValueError: If there is no attention to convert, or one that would lose something. The model
            is then unchanged.

    Example:
        >>> layer = add_aoa(nn.TransformerDecoderLayer(64, 8))
        >>> type(layer.self_attn).__name__
        'AoAMultiheadAttention'
    """
    places = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, nn.MultiheadAttention)
    }
    if not places and not any(isinstance(m, AoAMultiheadAttention) for m in model.modules()):
        raise ValueError(
            f"{type(model).__name__} has no nn.MultiheadAttention. For another kind of attention, "
            "replace its output projection with AoABlock.from_projection"
        )
    owners = Counter(
        id(part) for m in model.modules() for part in (*m.parameters(recurse=False), *m.children())
    )
    for name, attention in places.items():
        if obstacle := _obstacle(attention, owners):
            raise ValueError(f"can't convert {name or type(attention).__name__}: {obstacle}")

    replacements = {attention: _converted(attention) for attention in set(places.values())}
    if isinstance(model, nn.MultiheadAttention):
        return replacements[model]
    for name, attention in places.items():
        model.set_submodule(name, replacements[attention])
    return model


def _obstacle(attention: nn.MultiheadAttention, owners: Counter[int]) -> str | None:
    """What a replacement would lose, if anything."""
    if getattr(attention.forward, "__func__", None) is not nn.MultiheadAttention.forward:
        return "it has a forward of its own. Derive its class from AoAMultiheadAttention instead"
    if extra := sorted(attention.state_dict().keys() - _CONVERTED):
        return f"it would lose {', '.join(extra)}. Add pruning or adapters after converting"
    parts = (*attention.named_parameters(), *attention.named_children())
    if tied := [name for name, part in parts if owners[id(part)] > 1]:
        return f"it shares {', '.join(tied)} with another module. Tie weights after converting"
    return None


def _converted(old: nn.MultiheadAttention) -> AoAMultiheadAttention:
    new = AoAMultiheadAttention(
        old.embed_dim,
        old.num_heads,
        old.dropout,
        bias=old.in_proj_bias is not None,
        add_zero_attn=old.add_zero_attn,
        kdim=old.kdim,
        vdim=old.vdim,
        batch_first=old.batch_first,
        device="meta",
    )
    separate = old.q_proj_weight, old.k_proj_weight, old.v_proj_weight
    weights = separate if old.in_proj_weight is None else old.in_proj_weight.chunk(3)
    for index, projection in enumerate((new.query, new.key, new.value)):
        projection.weight = _copy(weights[index])
        if old.in_proj_bias is not None:
            projection.bias = _copy(old.in_proj_bias.chunk(3)[index])
    if old.bias_k is not None and old.bias_v is not None:
        new.bias_k, new.bias_v = _copy(old.bias_k), _copy(old.bias_v)
    new.aoa = AoABlock.from_projection(old.out_proj)
    return new.train(old.training)


def _copy(weight: Tensor) -> nn.Parameter:
    return nn.Parameter(weight.detach().clone(), weight.requires_grad)
