"""Beam search's record of its choices, from which the best captions are read back at the end."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.decoding.constraints import LAST_RESORT, Constraints
from capblocks.decoding.protocol import Decoded
from capblocks.tuned.mode import untuned
from capblocks.tuned.words import top_k


class Trellis:
    """A step only notes what it chose, which leaves a GPU few kernels to launch.

    Each table is ``[B, max_length + 1, beams]``, and its row t is about the hypotheses of t words.
    """

    scores: Tensor  # the sum of their words' log-probabilities
    words: Tensor  # the last word
    log_probs: Tensor  # of that word
    parents: Tensor  # the hypothesis in the row before that it follows
    endings: Tensor  # the log-probability of EOS next
    rivals: Tensor  # and of the likeliest word

    def __init__(self, beams: int, n_best: int, length_penalty: float, rules: Constraints) -> None:
        self.beams, self.n_best, self.alpha, self.rules = beams, n_best, length_penalty, rules
        self.images: Any = slice(None)  # those that are still searched
        self.steps = 0

    def _allocate(self, like: Tensor) -> None:
        shape = like.shape[0], self.rules.max_length + 1, self.beams
        self.scores, self.endings, self.rivals, self.log_probs = (
            like.new_full(shape, fill) for fill in (-torch.inf, 0, -torch.inf, 0)
        )
        self.words, self.parents = (like.new_zeros(shape, dtype=torch.long) for _ in range(2))
        self.scores[:, 0, 0] = 0

    def keep(self, images: Tensor) -> None:
        """Go on with only these of the images that are still searched."""
        self.images = torch.arange(len(self.scores), device=images.device)[self.images][images]

    def extend(self, log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """The next words and their parents, both ``[B, beams]``, from ``[B, beams or 1, V]``."""
        if (t := self.steps) == 0:
            self._allocate(log_probs)
        here, after, self.steps = (self.images, t), (self.images, t + 1), t + 1
        self.endings[here] = log_probs[..., self.rules.eos]
        log_probs[..., self.rules.eos].fill_(-torch.inf)
        log_probs, words = top_k(log_probs, width := min(self.beams, log_probs.shape[-1]))
        self.rivals[here] = log_probs[..., 0]
        totals = (self.scores[here][..., None] + log_probs).flatten(1)
        self.scores[after], best = totals.topk(self.beams)
        if t == 0:  # every place follows the one hypothesis; any beyond its words score −∞
            best = best % width
        words, parents = words.flatten(1).gather(1, best), best // width
        self.words[after], self.parents[after] = words, parents
        self.log_probs[after] = log_probs.flatten(1).gather(1, best)
        return words, parents

    def _ended(self) -> Tensor:
        """The final scores of the hypotheses that ended at each step so far, or −∞."""
        steps = self.steps
        endings, rivals = self.endings[:, :steps], self.rivals[:, :steps]
        # A forbidden EOS is only for a hypothesis that has no word left.
        is_needless = (endings < LAST_RESORT / 2) & (rivals > -torch.inf)
        ended = self.scores[:, :steps] + endings.masked_fill(is_needless, -torch.inf)
        cutoff = torch.cat([self.scores[:, 1 : steps + 1], ended], -1).topk(self.beams).values
        lengths = torch.arange(1, steps + 1, dtype=ended.dtype, device=ended.device)
        return ended.where(ended >= cutoff[..., -1:], -torch.inf) / lengths[:, None] ** self.alpha

    @untuned
    def hopeful(self) -> Tensor:
        """For each image still searched, whether a hypothesis could still win."""
        t = self.steps
        to_beat = self._ended().flatten(1).topk(self.n_best).values[:, -1]
        # Log-probabilities only fall, so the kindest length bounds what a hypothesis can score.
        kindest = max(t**self.alpha, self.rules.max_length**self.alpha)
        return (self.scores[:, t, 0] / kindest > to_beat)[self.images]

    @untuned
    def best(self) -> Decoded:
        rules, limit = self.rules, self.rules.max_length
        cut_off = self.scores[:, self.steps] / limit**self.alpha  # they compete only at the limit
        cut_off = cut_off if self.steps == limit else torch.full_like(cut_off, -torch.inf)
        scores, found = torch.cat([self._ended().flatten(1), cut_off], 1).topk(self.n_best)
        # A caption that had to break the rules may stand in for the best one, but not pad the list.
        runners_up = scores[:, 1:]
        runners_up.masked_fill_(runners_up < -((-LAST_RESORT) ** 0.5), -torch.inf)

        lengths = (found // self.beams)[..., None]  # in words
        places = torch.arange(limit, device=found.device)
        is_word, mask = places < lengths, (places <= lengths) & (scores > -torch.inf)[..., None]
        path = self._path(found % self.beams, is_word)
        words, log_probs = (x[:, 1:].gather(2, path).mT for x in (self.words, self.log_probs))
        log_probs = log_probs.where(is_word, self.endings.flatten(1).gather(1, found)[..., None])
        tokens = words.where(is_word, rules.eos).where(mask, rules.pad)
        return Decoded(tokens.contiguous(), log_probs.where(mask, 0).contiguous(), mask, scores)

    def _path(self, last: Tensor, is_word: Tensor) -> Tensor:
        """The place in the beam of each of these hypotheses' words, ``[B, max_length, n_best]``."""
        path = [last]
        for t in range(self.steps, 1, -1):
            path.append(self.parents[:, t].gather(1, path[-1]).where(is_word[..., t - 1], last))
        return F.pad(torch.stack(path[::-1], 1), (0, 0, 0, self.rules.max_length - self.steps))
