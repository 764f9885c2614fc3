"""Training one trial, and what is recorded of it."""

from math import isqrt

import torch
import torch.nn.functional as F

from benchmarks.study.trials import TRIALS, WORD_CLASSES
from capblocks import MaskedCrossEntropy, teacher_force
from capblocks.files import read_json
from capblocks.inference import evaluate
from capblocks.ops.trees import map_tensors
from capblocks.tokens import PAD
from capblocks.training import train
from capblocks.training.assembly import read_word_classes
from capblocks.training.corpus import Corpus
from capblocks.training.run import HISTORY

BATCH_SIZE = 64


class CoarseGrid:
    """A split whose square grids of features are pooled to ``side`` × ``side``."""

    def __init__(self, split, side):
        self.split, self.side = split, side

    def __len__(self):
        return len(self.split)

    def __getitem__(self, index):
        example = self.split[index]
        cells = torch.tensor(example.features).float()
        grid = cells.T.unflatten(1, (isqrt(len(cells)), -1))
        features = F.adaptive_avg_pool2d(grid, self.side).flatten(1).T
        return example._replace(features=features, boxes=None)


def splits_of(trial, data):
    splits = {name: data[name] for name in ("train", "val")}
    return {name: CoarseGrid(x, trial.grid) for name, x in splits.items()} if trial.grid else splits


def trained(name, data, runs, **changes):
    """The trial's best model. ``train`` resumes a stopped run, and keeps a finished one."""
    trial, start = TRIALS[name], None
    if trial.start:
        trained(trial.start, data, runs, **changes)
        start = runs / trial.start / "model"
    return train(splits_of(trial, data), runs / name, start_from=start, **trial.settings | changes)


def measure(name, data, runs, **changes):
    model, val = trained(name, data, runs, **changes), splits_of(TRIALS[name], data)["val"]
    _, scores = evaluate(model, val, progress=False)
    history = read_json(runs / name / HISTORY)
    recalls = [epoch["val"] for epoch in history if epoch["saved_as"] == "embedding"]
    corpus = Corpus(val, model.vocabulary, min_count=1)
    corpus.triplet_vocabulary = model.triplet_vocabulary
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "seconds": round(sum(epoch["seconds"] for epoch in history)),
        "BLEU-4": scores["BLEU-4"],
        "diagnostics": scores.diagnostics._asdict(),
        "signature": scores.signature,
        "recalls": recalls[-1] if recalls else None,
        "region_shares": region_shares(model, corpus)
        if getattr(model, "has_relations", 0)
        else None,
        "images": {
            "CIDEr-D": [round(image["CIDEr-D"], 4) for image in scores.per_image.values()],
            "loss": [round(loss, 4) for loss in image_losses(model, corpus)],
        },
    }


@torch.no_grad()
def image_losses(model, corpus):
    """Each image's cross-entropy per token, which is far less noisy than its CIDEr-D."""
    losses, cross_entropy = [], MaskedCrossEntropy(reduction="none")
    for inputs, captions in _batches(model, corpus):
        tokens = cross_entropy(teacher_force(model, inputs, captions), captions, head=model.head)
        losses += (tokens.sum((1, 2)) / (captions != PAD).sum((1, 2))).tolist()
    return losses


@torch.no_grad()
def region_shares(model, corpus):
    """The adapter's mean weight on the region feature while it writes each class of words."""
    classes = read_word_classes(WORD_CLASSES)
    shares = {name: [] for name in classes}
    for inputs, captions in _batches(model, corpus):
        _, balance = teacher_force(model, inputs, captions, trace=lambda state: state.balance)
        for name, words in classes.items():
            chosen = torch.isin(captions, captions.new_tensor(model.vocabulary.ids(words)))
            shares[name].append(balance[..., 0][chosen])
    return {name: float(torch.cat(parts).mean()) for name, parts in shares.items()}


def _batches(model, corpus):
    device = model.head.weight.device
    for images in torch.arange(len(corpus)).split(BATCH_SIZE):
        batch = corpus.batch(images.tolist())
        yield map_tensors(lambda tensor: tensor.to(device), (batch.inputs, batch.captions))
