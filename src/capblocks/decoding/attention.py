"""Asking a captioner where it looked."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from capblocks.blocks.attention import Attended
from capblocks.decoding.protocol import Captioner
from capblocks.ops.scan import Step
from capblocks.ops.shapes import check_shape

Weights = dict[str, Tensor]


@runtime_checkable
class AttentiveCaptioner(Captioner, Protocol):
    """A :class:`Captioner` with one more method, which ``return_attention=True`` calls.

    The weights may have any names. :mod:`capblocks.viz` draws these, without an axis for heads:

    ============  ================  ==========================================================
    ``regions``   ``[B, G, N]``     On each region
    ``triplets``  ``[B, G, M]``     On each triplet
    ``pairs``     ``[B, G, N, N]``  On region i's relation to region j
    ``balance``   ``[B, G, 2]``     On the region feature, and on all relations
    ============  ================  ==========================================================

    Example:
        >>> import torch
        >>> from capblocks import beam_search
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32).eval()
        >>> best = beam_search(model, torch.randn(2, 36, 32), n_best=3, return_attention=True)
        >>> best.tokens.shape, best.attention["regions"].shape
        (torch.Size([2, 3, 20]), torch.Size([2, 3, 20, 36]))
    """

    def step_with_attention(
        self, tokens: Tensor, state: Any, memory: Any
    ) -> tuple[Tensor, Any, Weights]:
        """What ``step`` returns, then the weights behind that hidden vector, by name."""


def attentive_step(model: Captioner) -> Step:
    """The model's step, with a pair of the hidden vectors and the weights as its output."""
    if not hasattr(model, "step_with_attention"):
        raise TypeError(
            f"return_attention needs {type(model).__name__} to have a method "
            "step_with_attention(tokens, state, memory) -> (hidden, state, weights)"
        )

    def step(tokens: Tensor, state: Any, memory: Any) -> tuple[Attended, Any]:
        match model.step_with_attention(tokens, state, memory):
            case hidden, state, Mapping() as weights:
                for name, tensor in weights.items():
                    sizes = getattr(tensor, "shape", ())[2:]
                    check_shape(f"weights[{name!r}]", tensor, *tokens.shape, *sizes)
                return Attended(hidden, dict(weights)), state
        raise TypeError("step_with_attention must return (hidden, state, a dictionary of weights)")

    return step
