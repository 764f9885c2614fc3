"""A captioner small enough to list every caption of, and the decoding rules in plain Python."""

from functools import partial

import torch
from torch import nn

from capblocks import beam_search, greedy, sample
from capblocks.models import AoANet, ContextAwareCaptioner, Inputs, SceneGraphAoA
from capblocks.tokens import BOS, EOS, PAD, UNK

MODELS = [AoANet, SceneGraphAoA, ContextAwareCaptioner]
DECODERS = {
    "greedy": greedy,
    "sample": partial(sample, samples=8),
    "beam": partial(beam_search, beams=4, n_best=2),
}
RULES = [
    {},
    {"min_length": 2},
    {"no_repeat_ngram": 1},
    {"no_repeat_ngram": 2},
    {"banned": [5]},
    {"banned": [EOS]},
    {"bad_endings": [4, 6]},
    {"unk": None},
    {"min_length": 1, "no_repeat_ngram": 2, "bad_endings": [5]},
]


class Toy(nn.Module):
    """Its words are 4, 5 and 6 by default. An image is a vector ``[8]``."""

    def __init__(self, vocab_size=7, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.mix = nn.Embedding(vocab_size, 8), nn.Linear(8, 8)
        self.head = nn.Linear(8, vocab_size)
        nn.init.normal_(self.head.weight, std=0.7)
        self.double()

    def encode(self, inputs):
        return inputs

    def start(self, memory, groups):
        return memory.new_zeros(len(memory), groups, 8)

    def step(self, tokens, state, memory):
        state = (self.embed(tokens) + 2 * self.mix(state) + memory[:, None]).tanh()
        return state, state

    def logits_after(self, image, prefix):
        state = self.start(image[None], 1)
        for token in (BOS, *prefix):
            hidden, state = self.step(torch.tensor([[token]]), state, image[None])
        return self.head(hidden)[0, 0]


def toy_images(count):
    return torch.randn(count, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def allowed(
    prefix, word, max_length, min_length=0, no_repeat_ngram=0, banned=(), bad_endings=(), unk=UNK
):
    if word in (PAD, BOS, unk, *banned):
        return False
    if word == EOS:
        return len(prefix) >= min_length and not (prefix and prefix[-1] in bad_endings)
    caption, n = (*prefix, word), no_repeat_ngram
    ngrams = [caption[i : i + n] for i in range(len(caption) - n + 1)] if n else []
    dangles = len(caption) == max_length and word in bad_endings
    return caption[-n:] not in ngrams[:-1] and not dangles


def every_caption(next_log_probs, max_length, prefix=(), total=0.0):
    """Each caption and its log-probability, given ``prefix -> {word: log-probability}``."""
    if len(prefix) == max_length or EOS in prefix:
        return {prefix: total}
    captions = {}
    for word, log_prob in next_log_probs(prefix).items():
        captions |= every_caption(next_log_probs, max_length, (*prefix, word), total + log_prob)
    return captions


def allowed_log_probs(model, image, prefix, **rules):
    log_probs = model.logits_after(image, prefix).log_softmax(0).tolist()
    return {word: x for word, x in enumerate(log_probs) if allowed(prefix, word, **rules)}


def captions_of(decoded):
    """``[image][group]``: a tuple of the real tokens."""
    return [
        [tuple(tokens[mask].tolist()) for tokens, mask in zip(*image, strict=True)]
        for image in zip(decoded.tokens, decoded.mask, strict=True)
    ]


def tiny_model(kind, **options):
    torch.manual_seed(0)
    sizes = (12, 6, 9) if kind is SceneGraphAoA else (12, 6)
    return kind.from_preset("tiny", *sizes, **options).eval()


def tiny_inputs(padding=0, dtype=torch.float32, device="cpu"):
    """Four images of one to five regions. Padding holds values that would be noticed."""
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(4, 5, 6, generator=generator)
    mask = torch.arange(5 + padding) < torch.tensor([[5], [3], [1], [4]])
    features = nn.functional.pad(features, (0, 0, 0, padding), value=100)
    triplets = torch.randint(4, 9, (4, 3, 3), generator=generator)
    triplets = nn.functional.pad(triplets, (0, 0, 0, padding), value=PAD)
    return Inputs(features.to(device, dtype), mask.to(device), triplets.to(device))
