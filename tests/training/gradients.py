"""Each objective's gradient on one batch of unequal captions, however that batch is shared."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from capblocks import CiderDReward, VisualSemanticEmbedding, sample
from capblocks.models import AoANet, ContextAwareCaptioner
from capblocks.ops.trees import map_tensors
from capblocks.tokens import EOS
from capblocks.training import (
    CrossEntropyObjective,
    EmbeddingObjective,
    LoopSettings,
    SelfCriticalObjective,
)
from capblocks.training.corpus import Corpus
from capblocks.training.learner import Learner
from capblocks.training.optimizers import optimizer_of
from capblocks.training.plan import Phase

TEXTS = [
    ["a dog", "dog"],
    ["a cat"],
    ["the cat on a mat", "a cat"],
    ["a red dog runs on the wet grass by a cat", "the dog runs on and on", "a dog on the grass"],
    ["the wet cat runs by the red mat on the grass"],
]
_RANDOM = torch.Generator().manual_seed(0)
ITEMS = [(torch.randn(2 + n, 6, generator=_RANDOM), texts) for n, texts in enumerate(TEXTS)]
CORPUS = Corpus(ITEMS, None, min_count=1)
OBJECTIVES = ["xe", "attention", "embedding", "scst"]


def build(name, **rules):
    """An objective with no dropout, and the module that it trains."""
    torch.manual_seed(0)
    words, ids = len(CORPUS.vocabulary), CORPUS.vocabulary.ids
    if name == "embedding":
        network = VisualSemanticEmbedding(words, 6, 16, word_dim=8)
        return EmbeddingObjective(network), network
    if name == "attention":
        model = ContextAwareCaptioner.from_preset("tiny", words, 6, dropout=0, relation_dropout=0)
        classes = {"entities": ids(["dog", "cat"]), "interactions": ids(["on"])}
        return CrossEntropyObjective(model, **classes), model
    model = AoANet.from_preset("tiny", words, 6, dropout=0, attention_dropout=0)
    if name == "xe":
        return CrossEntropyObjective(model, label_smoothing=0.1), model
    return SelfCriticalObjective(model, CiderDReward(CORPUS.references, EOS), **rules), model


def sample_by_image(model, inputs, samples, **options):
    """An image's samples depend on the image alone, not on which others are beside it."""
    drawn = []
    for row, features in enumerate(inputs.features):
        regions = features if inputs.mask is None else features[inputs.mask[row]]
        generator = torch.Generator(features.device).manual_seed(len(regions))
        drawn.append(sample(model, regions[None], samples, generator=generator, **options))
    return map_tensors(lambda *parts: torch.cat(parts), *drawn)


def batch_on(device, indices):
    return map_tensors(lambda tensor: tensor.to(device), CORPUS.batch(indices))


@contextmanager
def learning(objective, module, team, **settings):
    sizes = {"items": 100, "epochs": 1, "batch_size": 1, "rate": 1e-2}
    phase = Phase(name="", objective=objective.to(team.device), module=module, read=None, **sizes)
    with optimizer_of(phase, 0.0) as optimizer:
        yield Learner(phase, optimizer, LoopSettings(**settings), team)


def flat_gradient(module):
    return torch.cat([p.grad.flatten() for p in module.parameters() if p.grad is not None]).cpu()


@patch("capblocks.training.objectives.sample", sample_by_image)
def plain_gradient(name, device="cpu"):
    """Samples differ between kinds of device, so compare it with a gradient from the same kind."""
    objective, module = build(name)
    batch = batch_on(device, range(len(CORPUS)))
    objective.to(device)(*batch)["loss"].backward()
    return flat_gradient(module)


@patch("capblocks.training.objectives.sample", sample_by_image)
def gradient_in_parts(name, team, parts, **attributes):
    objective, module = build(name)
    vars(objective).update(attributes)
    with learning(objective, module, team, precision="float32") as learner:
        learner.backward([batch_on(team.device, part) for part in parts])
    return flat_gradient(module)
