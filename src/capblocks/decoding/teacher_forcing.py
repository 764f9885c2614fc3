"""Running a captioner along known captions."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.decoding.attention import attentive_step
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.protocol import Captioner, leading_tensor
from capblocks.ops.masked import wide_dtype, zero_padding
from capblocks.ops.scan import Step, scan
from capblocks.ops.shapes import check_shape
from capblocks.tokens import BOS, EOS, PAD, caption_mask
from capblocks.tuned import recurrence
from capblocks.tuned.words import draw


def teacher_force(
    model: Captioner,
    inputs: Any,
    captions: Tensor,
    *,
    scheduled_sampling: float | Tensor = 0.0,
    return_attention: bool = False,
    trace: Callable[[Any], Any] | None = None,
    bos: int = BOS,
    eos: int = EOS,
    pad: int = PAD,
) -> Any:
    """The hidden vector that predicts each token of ``captions``, given the tokens before it.

    Args:
        captions: ``[B, G, T]``: words, EOS, then PAD, with no BOS. An image with fewer than G
            captions has rows of PAD.
        scheduled_sampling: The chance of feeding the model a word drawn from its own last
            prediction in place of the true one. As a tensor, it can change under a CUDA graph.
        return_attention: Add the weights of an :class:`AttentiveCaptioner`.
        trace: Picks tensors from the state after each step.

    Returns:
        ``[B, G, T, D]``, zero past each caption's end, ready for ``model.head``. With
        ``return_attention`` it is an :class:`Attended`, as from the blocks. ``trace`` makes a tuple
        with its picks last. Weights and picks are stacked as ``[B, G, T, ...]``.

    Example:
        >>> from capblocks import MaskedCrossEntropy
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32)
        >>> captions = torch.tensor([[[5, 6, 7, EOS], [8, EOS, PAD, PAD]]])
        >>> hidden = teacher_force(model, torch.randn(1, 36, 32), captions)
        >>> MaskedCrossEntropy()(hidden, captions, head=model.head).backward()
    """
    is_number = not isinstance(scheduled_sampling, Tensor)
    if is_number and not 0 <= scheduled_sampling <= 1:
        raise ValueError(f"scheduled_sampling must be between 0 and 1, got {scheduled_sampling}")
    feeds_itself = not is_number or scheduled_sampling > 0
    with recurrence(captions):
        memory = model.encode(inputs)
        check_shape("captions", captions, leading_tensor(memory).shape[0], "G", "T")
        mask = caption_mask(captions, eos=eos, pad=pad)
        previous = previous_tokens(captions, mask, bos=bos, pad=pad)
        if hasattr(model, "unroll") and not (feeds_itself or return_attention) and trace is None:
            return zero_padding(model.unroll(previous, memory), mask)

        step: Step = attentive_step(model) if return_attention else model.step
        state = model.start(memory, captions.shape[1])
        if trace is not None:
            step = _traced(step, trace)
        if feeds_itself:
            rules = Constraints(banned=[eos], bos=bos, eos=eos, pad=pad, unk=None)
            step, state = _self_fed(step, model, scheduled_sampling, rules), (state, None)
        return scan(step, previous, state, memory, mask)


def previous_tokens(captions: Tensor, mask: Tensor, *, bos: int, pad: int) -> Tensor:
    """What the model reads before it writes each token."""
    return F.pad(captions[..., :-1], (1, 0), value=bos).where(mask, pad)


def _traced(step: Step, trace: Callable[[Any], Any]) -> Step:
    def traced(tokens: Tensor, state: Any, memory: Any) -> tuple[Any, Any]:
        output, state = step(tokens, state, memory)
        outputs = (output,) if isinstance(output, Tensor) else output
        return (*outputs, trace(state)), state

    return traced


def _self_fed(step: Step, model: Captioner, chance: float | Tensor, rules: Constraints) -> Step:
    """Carries the last hidden vector in the state, to draw the next input from."""

    def self_fed(tokens: Tensor, carried: Any, memory: Any) -> tuple[Any, Any]:
        state, hidden = carried
        if hidden is not None:
            with torch.no_grad():
                logits = model.head(hidden)
                logits = rules.apply_(logits.to(wide_dtype(logits)), tokens[..., None][..., :0])
                replaced = torch.rand(tokens.shape, device=tokens.device) < chance
                tokens = draw(logits)[0].where(replaced, tokens)
        output, state = step(tokens, state, memory)
        return output, (state, (output if isinstance(output, Tensor) else output[0]).detach())

    return self_fed
