"""Beam search over a whole batch at once."""

from typing import Any

import torch
from torch import Tensor

from capblocks.decoding.attention import attentive_step
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.protocol import Captioner, Decoded, leading_tensor
from capblocks.decoding.teacher_forcing import previous_tokens
from capblocks.decoding.trellis import Trellis
from capblocks.errors import InputError
from capblocks.ops.scan import scan
from capblocks.ops.trees import select
from capblocks.tuned import recurrence
from capblocks.tuned.mode import untuned
from capblocks.tuned.unfinished import images_to_keep, steps_while
from capblocks.tuned.words import log_softmax

# Dividing by a higher power of the length would make a forbidden ending look likely.
_MOST_LENGTH_PENALTY = 5


@torch.no_grad()
def beam_search(
    model: Captioner,
    inputs: Any,
    beams: int = 5,
    constraints: Constraints | None = None,
    *,
    n_best: int = 1,
    length_penalty: float = 0.0,
    return_attention: bool = False,
    **changes: Any,
) -> Decoded:
    r"""Each image's ``n_best`` captions, best first, ranked by :math:`\log p\,/\,l^\alpha`.

    :math:`l` counts a caption's tokens with its EOS. A hypothesis may end when its EOS is among
    the step's ``beams`` best continuations, and the search goes on with a full beam until no
    hypothesis can overtake the results. Those that reach ``max_length`` compete as they are.
    If fewer than ``n_best`` captions exist, the rest are empty and score −∞.

    Put the model in eval mode first. Other keywords set fields of the :class:`Constraints`.

    Args:
        beams: How many hypotheses to keep for each image.
        n_best: How many captions to return, at most ``beams``.
        length_penalty: :math:`\alpha`, from −5 to 5. Larger values favour longer captions.
        return_attention: Fill in :attr:`Decoded.attention`, by one more pass along the results.

    Example:
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32).eval()
        >>> beam_search(model, torch.randn(2, 36, 32), beams=5, n_best=3).tokens.shape
        torch.Size([2, 3, 20])
    """
    rules = Constraints.of(constraints, changes)
    if not 1 <= n_best <= beams:
        raise ValueError(f"n_best must be from 1 to beams, got {n_best} with beams={beams}")
    check_length_penalty(length_penalty)
    step = attentive_step(model) if return_attention else None
    with recurrence(inputs):
        memory = model.encode(inputs)
        found = _search(model, memory, Trellis(beams, n_best, length_penalty, rules))
        if step is None:
            return found
        # Going over the winners again spares the search from keeping everyone's weights.
        previous = previous_tokens(found.tokens, found.mask, bos=rules.bos, pad=rules.pad)
        _, attention = scan(step, previous, model.start(memory, n_best), memory, found.mask)
    return found._replace(attention=attention)


def _search(model: Captioner, memory: Any, trellis: Trellis) -> Decoded:
    rules, anchor = trellis.rules, leading_tensor(memory)
    images = torch.arange(anchor.shape[0], device=anchor.device)[:, None]
    # The first step takes one hypothesis an image, since all of them would be alike.
    state, words = model.start(memory, 1), torch.full_like(images, rules.bos)
    history = words[..., None][..., :0]
    for hopeful in steps_while(trellis.hopeful, rules.max_length, words, rules.min_length):
        if hopeful is not None and (kept := images_to_keep(hopeful)) is not None:
            memory, state, words, history = select((memory, state, words, history), kept)
            images = images[: len(kept)]
            trellis.keep(kept)
        hidden, state = model.step(words, state, memory)
        words, state, history = _choose(trellis, model.head(hidden), state, history, images)
    return trellis.best()


@untuned
def _choose(trellis: Trellis, logits: Tensor, state: Any, history: Tensor, images: Tensor) -> Any:
    """The next words, each with the state and the history of the hypothesis that it follows."""
    words, parents = trellis.extend(trellis.rules.apply_(log_softmax(logits), history))
    state, history = select((state, history), images, parents)
    return words, state, torch.cat([history, words[..., None]], -1)


def check_length_penalty(length_penalty: float) -> None:
    if not abs(length_penalty) <= _MOST_LENGTH_PENALTY:
        raise InputError(
            f"length_penalty must be from -{_MOST_LENGTH_PENALTY} to {_MOST_LENGTH_PENALTY}, "
            f"got {length_penalty}; it is an exponent, and usually from 0 to 1"
        )
