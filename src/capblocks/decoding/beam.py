"""Beam search over a whole batch at once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from capblocks.decoding.attention import attentive_step
from capblocks.decoding.constraints import LAST_RESORT, Constraints
from capblocks.decoding.protocol import Captioner, Decoded, leading_tensor
from capblocks.decoding.teacher_forcing import previous_tokens
from capblocks.errors import InputError
from capblocks.ops.choose import top_k
from capblocks.ops.eager import is_eager_cpu
from capblocks.ops.log_probs import head_logits, log_normalizer
from capblocks.ops.masked import wide_dtype
from capblocks.ops.recurrence import recurrence
from capblocks.ops.scan import scan
from capblocks.ops.trees import select
from capblocks.ops.unfinished import images_to_keep

# Dividing by a higher power of the length would make a forbidden ending look likely.
_MOST_LENGTH_PENALTY = 5


@torch.no_grad()
def beam_search(
    model: Captioner,
    inputs: Any,
    beams: int = 5,
    *,
    n_best: int = 1,
    length_penalty: float = 0.0,
    return_attention: bool = False,
    **constraints: Any,
) -> Decoded:
    r"""Each image's ``n_best`` captions, best first, ranked by :math:`\log p\,/\,l^\alpha`.

    :math:`l` counts a caption's tokens with its EOS. A hypothesis may end when its EOS is among
    the step's ``beams`` best continuations, and the search goes on with a full beam until no
    hypothesis can overtake the results. Those that reach ``max_length`` compete as they are.
    If fewer than ``n_best`` captions exist, the rest are empty and score −∞.

    Put the model in eval mode first. The other options are those of :class:`Constraints`.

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
    rules = Constraints(**constraints)
    if not 1 <= n_best <= beams:
        raise ValueError(f"n_best must be from 1 to beams, got {n_best} with beams={beams}")
    check_length_penalty(length_penalty)
    if not return_attention:
        return _search(model, inputs, beams, n_best, length_penalty, rules)
    # Going over the winners again spares the search from keeping and reordering everyone's weights.
    step = attentive_step(model)
    found = _search(model, inputs, beams, n_best, length_penalty, rules)
    previous = previous_tokens(found.tokens, found.mask, bos=rules.bos, pad=rules.pad)
    memory = model.encode(inputs)
    _, attention = scan(step, previous, model.start(memory, n_best), memory, found.mask)
    return found._replace(attention=attention)


def check_length_penalty(length_penalty: float) -> None:
    if not abs(length_penalty) <= _MOST_LENGTH_PENALTY:
        raise InputError(
            f"length_penalty must be from -{_MOST_LENGTH_PENALTY} to {_MOST_LENGTH_PENALTY}, "
            f"got {length_penalty}; it is an exponent, and usually from 0 to 1"
        )


def _search(
    model: Captioner,
    inputs: Any,
    beams: int,
    n_best: int,
    length_penalty: float,
    rules: Constraints,
) -> Decoded:
    memory = model.encode(inputs)
    # The first step takes one hypothesis an image, since all of them would be alike.
    state, anchor = model.start(memory, 1), leading_tensor(memory)
    images = torch.arange(anchor.shape[0], device=anchor.device)[:, None]
    live = _Hypotheses.none(images, beams, rules, wide_dtype(model.head.weight))
    live.scores[:, 0] = 0  # the other beams would only repeat the first
    done = _Hypotheses.none(images, n_best, rules, live.scores.dtype)
    results, places = done.at(images[:, 0]), images[:, 0]  # for images that leave the search early
    words = torch.full_like(images, rules.bos)
    with recurrence():
        for t in range(rules.max_length):
            hidden, state = model.step(words, state, memory)
            logits = head_logits(model.head, hidden)
            if t == 0:
                first = images.new_zeros(images.shape[0], beams)
                logits, state = select((logits, state), images, first)
            normalizer = log_normalizer(logits)
            rules.apply_(logits, live.tokens[..., :t])

            ended = live.extended(t, rules.eos, logits[..., rules.eos] - normalizer[..., 0])
            logits[..., rules.eos] = -torch.inf
            logits, words = top_k(logits, min(beams, logits.shape[-1]))
            log_probs = logits - normalizer
            # A forbidden EOS is only for a hypothesis that has no word left.
            needless = (ended.scores < LAST_RESORT / 2) & (log_probs[..., 0] > -torch.inf)
            ended.scores.masked_fill_(needless, -torch.inf)
            best = (live.scores[..., None] + log_probs).flatten(1).topk(beams).indices
            parents = best // words.shape[-1]
            words, log_probs = (
                words.flatten(1).gather(1, best),
                log_probs.flatten(1).gather(1, best),
            )
            live = live.at(images, parents).extended(t, words, log_probs)
            state = select(state, images, parents)

            cutoff = torch.cat([live.scores, ended.scores], 1).topk(beams).values[:, -1:]
            ended.scores.masked_fill_(ended.scores < cutoff, -torch.inf)
            done = done.merged(ended.penalised(t + 1, length_penalty), images)
            # Log-probabilities only fall, so the kindest length bounds what a hypothesis can score.
            kindest = max((t + 1) ** length_penalty, rules.max_length**length_penalty)
            if not is_eager_cpu(words):
                continue
            hopeful = live.scores[:, 0] / kindest > done.scores[:, -1]
            if not hopeful.any():
                break
            if (kept := images_to_keep(hopeful)) is not None:
                results.put(places, done)
                searching = memory, state, words, live, done, places
                memory, state, words, live, done, places = select(searching, kept)
                images = images[: len(kept)]
        else:
            done = done.merged(live.penalised(rules.max_length, length_penalty), images)
    done = results.put(places, done)
    # A caption that had to break the rules may stand in for the best one, but not pad the list.
    runners_up = done.scores[:, 1:]
    runners_up.masked_fill_(runners_up < -((-LAST_RESORT) ** 0.5), -torch.inf)
    mask = done.mask & (done.scores > -torch.inf)[..., None]
    tokens, log_probs = done.tokens.where(mask, rules.pad), done.log_probs.where(mask, 0)
    return Decoded(tokens, log_probs, mask, done.scores)


class _Hypotheses(NamedTuple):
    tokens: Tensor  # [B, G, max_length]
    log_probs: Tensor
    mask: Tensor
    scores: Tensor  # [B, G]

    @staticmethod
    def none(images: Tensor, groups: int, rules: Constraints, dtype: torch.dtype) -> "_Hypotheses":
        tokens = images.new_full((images.shape[0], groups, rules.max_length), rules.pad)
        log_probs = torch.zeros_like(tokens, dtype=dtype)
        return _Hypotheses(tokens, log_probs, log_probs.bool(), log_probs[..., 0] - torch.inf)

    def extended(self, t: int, words: Tensor | int, log_probs: Tensor) -> "_Hypotheses":
        longer = _Hypotheses(*(part.clone() for part in self))
        longer.tokens[..., t] = words
        longer.log_probs[..., t] = log_probs
        longer.mask[..., t] = True
        longer.scores.add_(log_probs)
        return longer

    def penalised(self, length: int, length_penalty: float) -> "_Hypotheses":
        return self._replace(scores=self.scores / length**length_penalty)

    def merged(self, other: "_Hypotheses", images: Tensor) -> "_Hypotheses":
        """The best of both, as many as this holds."""
        both = _Hypotheses(*(torch.cat(parts, 1) for parts in zip(self, other, strict=True)))
        return both.at(images, both.scores.topk(self.scores.shape[1]).indices)

    def put(self, places: Tensor, other: "_Hypotheses") -> "_Hypotheses":
        return _Hypotheses(*(a.index_copy_(0, places, b) for a, b in zip(self, other, strict=True)))

    def at(self, *index: Tensor) -> "_Hypotheses":
        return _Hypotheses(*(part[index] for part in self))
