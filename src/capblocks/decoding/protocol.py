"""What the library needs from a model."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from capblocks.ops.trees import tensors_of


@runtime_checkable
class Captioner(Protocol):
    """Three methods and a head. Teacher forcing, decoding and training work on any such object.

    ``head`` is an ``nn.Linear`` from a hidden vector to the vocabulary's logits.

    Memory and state are tensors, or tuples, lists and dictionaries of them. G counts an image's
    captions, samples or beams. The library reorders and drops rows of both, so keep nothing on
    the module between calls and take B and G from the arguments.

    A model may add ``unroll(tokens, memory)``, from previous tokens ``[B, G, T]`` to hidden vectors
    ``[B, G, T, D]``, which teacher forcing then calls in place of a loop over ``step``. To show
    where it looks, it may add the method of :class:`AttentiveCaptioner`.
    """

    # From Python 3.12, isinstance doesn't see a submodule, so it is asked only about the methods.
    if TYPE_CHECKING:
        head: nn.Linear

    def encode(self, inputs: Any) -> Any:
        """The memory: all that depends on the images alone, each tensor ``[B, ...]``."""

    def start(self, memory: Any, groups: int) -> Any:
        """The state before the first word, each tensor ``[B, G, ...]``."""

    def step(self, tokens: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]:
        """From previous tokens ``[B, G]`` to hidden vectors ``[B, G, D]`` and the next state."""


class Decoded(NamedTuple):
    """Generated captions: their words, EOS unless cut off at the limit, then PAD."""

    tokens: Tensor
    """``[B, G, max_length]``."""
    log_probs: Tensor
    """Of each token, and zero where the mask is False."""
    mask: Tensor
    """True through each caption's EOS."""
    scores: Tensor
    """``[B, G]``: the sum of the log-probabilities, after any length penalty."""
    attention: dict[str, Tensor] | None = None
    """With ``return_attention``: the weights behind each token, ``[B, G, max_length, ...]`` and
    zero where the mask is False, named as in :class:`AttentiveCaptioner`."""


def leading_tensor(memory: Any) -> Tensor:
    """A tensor of the memory, which gives the number of images and the device."""
    if not (tensors := tensors_of(memory)):
        raise TypeError(
            "encode must return a tensor, or tuples, lists and dictionaries that hold one; "
            f"got {type(memory).__name__}"
        )
    return tensors[0]


def a_weight_of(model: Any) -> Tensor:
    """One that gives the model's device and type. A quantized head has none to show."""
    weight = getattr(model.head, "weight", None)
    return weight if isinstance(weight, Tensor) else next(model.parameters(), torch.empty(0))
