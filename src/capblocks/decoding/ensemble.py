"""Several captioners as one."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import eq
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.decoding.attention import Weights, attentive_step
from capblocks.decoding.protocol import Captioner
from capblocks.errors import InputError
from capblocks.ops.masked import wide_dtype
from capblocks.provenance import same_source


class Ensemble(nn.Module):
    r"""A :class:`Captioner` whose probability for each word is the mean of its members'.

    .. math:: p(w_t \mid w_{<t}) = \frac{1}{M} \sum_m p_m(w_t \mid w_{<t})

    The members may differ in kind and size. They get the same inputs, so those that have a
    vocabulary or a record of their extractors must agree on it. The first one's decoding holds.

    Example:
        >>> from capblocks import beam_search
        >>> from capblocks.models import AoANet, ContextAwareCaptioner
        >>> members = [m.from_preset("tiny", 100, 32) for m in (AoANet, ContextAwareCaptioner)]
        >>> beam_search(Ensemble(members).eval(), torch.randn(2, 36, 32)).tokens.shape
        torch.Size([2, 1, 20])
    """

    def __init__(self, members: Sequence[Captioner]) -> None:
        super().__init__()
        if not members:
            raise InputError("an ensemble needs at least one member")
        self.members: Any = nn.ModuleList(members)  # type: ignore[arg-type]
        self.head: Any = _MeanOfHeads([member.head for member in members])
        self.vocabulary, self.triplet_vocabulary = (
            _common(name, [getattr(member, name, None) for member in members])
            for name in ("vocabulary", "triplet_vocabulary")
        )
        records = [getattr(member, "preprocessing", None) or {} for member in members]
        self.preprocessing = {
            what: _common(f"source of {what}", [one.get(what) for one in records], same_source)
            for what in ("features", "triplets")
        }
        self.decoding = getattr(members[0], "decoding", None)
        widths = [getattr(member, "config", None) for member in members]
        widths = [config.get("feature_dim") for config in widths if isinstance(config, dict)]
        self.config = {"feature_dim": _common("width of features", widths)}

    def encode(self, inputs: Any) -> list[Any]:
        return [member.encode(inputs) for member in self.members]

    def start(self, memory: list[Any], groups: int) -> list[Any]:
        return [member.start(own, groups) for member, own in zip(self.members, memory, strict=True)]

    def step(self, tokens: Tensor, state: list[Any], memory: list[Any]) -> tuple[Tensor, list[Any]]:
        parts = zip(self.members, state, memory, strict=True)
        hiddens, states = zip(*(member.step(tokens, *own) for member, *own in parts), strict=True)
        return torch.cat(hiddens, -1), list(states)

    def step_with_attention(
        self, tokens: Tensor, state: list[Any], memory: list[Any]
    ) -> tuple[Tensor, list[Any], Weights]:
        """Adds each kind of weights, averaged over the members that have it."""
        hiddens, states, found = [], [], defaultdict(list)
        for member, *own in zip(self.members, state, memory, strict=True):
            (hidden, weights), after = attentive_step(member)(tokens, *own)
            hiddens.append(hidden)
            states.append(after)
            for name, tensor in weights.items():
                found[name].append(tensor)
        means = {name: torch.stack(tensors).mean(0) for name, tensors in found.items()}
        return torch.cat(hiddens, -1), states, means


class _MeanOfHeads(nn.Module):
    """From the members' hidden vectors, side by side, to the log of their mean probabilities."""

    def __init__(self, heads: list[nn.Linear]) -> None:
        super().__init__()
        self._heads = heads  # a plain list, as they are already the members' submodules
        self.in_features = sum(head.in_features for head in heads)
        self.out_features = _common("number of words", [head.out_features for head in heads])

    def forward(self, hidden: Tensor) -> Tensor:
        parts = hidden.split([head.in_features for head in self._heads], -1)
        logits = torch.stack([head(x) for head, x in zip(self._heads, parts, strict=True)])
        return logits.log_softmax(-1, dtype=wide_dtype(logits)).logsumexp(0) - math.log(len(logits))


def _common(what: str, values: list[Any], same: Callable[[Any, Any], bool] = eq) -> Any:
    known = [value for value in values if value is not None]
    if not all(same(value, known[0]) for value in known):
        raise InputError(f"the members of an ensemble must have the same {what.replace('_', ' ')}")
    return known[0] if known else None
