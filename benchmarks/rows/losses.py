"""The losses, the reward and the metrics."""

import contextlib
import io
import shutil
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F

import capblocks
from benchmarks.contest import Contest
from benchmarks.conventional.cider import DictionaryCider
from benchmarks.conventional.decoding import MAX_LENGTH, scst_loss
from benchmarks.rows.blocks import DIM, passes
from benchmarks.workload import COCO, REFERENCES, references
from capblocks import metrics
from capblocks.data.examples import collate_captions
from capblocks.data.readers import read_captions, read_results
from capblocks.text import tokenize
from capblocks.tokens import EOS, PAD

EXACT = {torch.float32: 1e-6, torch.bfloat16: 1e-6}


def cross_entropy(w):
    captions, head = w.captions(), torch.nn.Linear(DIM, w.vocab_size, device=w.device)
    hidden, (loss, _) = w.randn(*captions.shape, DIM).requires_grad_(), w.case("MaskedCrossEntropy")

    def theirs():
        logits = head(hidden).flatten(0, 2)
        return F.cross_entropy(logits, captions.flatten(), ignore_index=PAD, label_smoothing=0.1)

    tensors = [hidden, *head.parameters()]
    return passes(w, "With the head", tensors, lambda: loss(hidden, captions, head=head), theirs)


def scst(w):
    mask, (loss, _) = w.captions() != PAD, w.case("SCSTLoss")
    log_probs = w.randn(*mask.shape).requires_grad_()
    rewards, greedy = w.randn(*mask.shape[:2]), w.randn(w.images, 1)
    return passes(
        w,
        "5 samples",
        [log_probs],
        lambda: loss(log_probs, rewards, greedy, mask=mask),
        lambda: scst_loss(log_probs, rewards - greedy, mask),
    )


def hinge(w):
    ids, (loss, inputs) = w.image_index().repeat_interleave(5), w.case("HingeVSELoss")
    images, captions = (F.normalize(x).requires_grad_() for x in inputs)

    def theirs():
        scores = (images @ captions.T).float()
        matching, same = scores.diag(), ids[:, None] == ids
        for_images = (0.2 + scores - matching[:, None]).clamp(min=0).masked_fill(same, 0)
        for_captions = (0.2 + scores - matching).clamp(min=0).masked_fill(same, 0)
        return for_images.sum() + for_captions.sum()

    return passes(w, "Width 512", [images, captions], lambda: loss(images, captions, ids), theirs)


def attention_loss(w):
    captions, (loss, _) = w.captions(), w.case("AttentionLoss")
    # As the context-aware model gives it: the weight on the region, and on all relations.
    logits = w.randn(*captions.shape, 2).requires_grad_()

    def theirs():
        region = logits.softmax(-1)[..., 0]
        entity = -region[loss.is_entity[captions]].clamp_min(1e-12).log().mean()
        return entity - (1 - region)[loss.is_interaction[captions]].clamp_min(1e-12).log().mean()

    return passes(
        w, "Both terms", [logits], lambda: sum(loss(logits.softmax(-1), captions)), theirs
    )


def cider_reward(w):
    w = replace(w, images=2 * w.images)
    # As from a model in training: half of one caption of the image, and half of another's.
    corpus = references()
    spliced = [
        [(corpus[i][g % 5][:6] + corpus[-1 - i - g][0][6:])[: MAX_LENGTH - 1] for g in range(6)]
        for i in range(w.images)
    ]
    tokens, index = collate_captions(spliced).to(w.device), w.image_index()
    tokens = F.pad(tokens, (0, MAX_LENGTH - tokens.shape[-1]))
    ours, theirs = capblocks.CiderDReward(corpus, EOS), DictionaryCider(corpus)
    return Contest(
        f"{w.images} images × 6 captions",
        lambda: ours(tokens, index),
        lambda: theirs(tokens, index),
        lambda: ([ours(tokens, index)], [theirs(tokens, index)]),
        against="dictionaries",
        tolerances=EXACT,
    )


def cider_text(w):
    """The peer is given tokens, so only our side's time includes tokenizing."""
    has_peer = find_spec("pycocoevalcap") and REFERENCES.exists()
    if not has_peer or (w.device.type, w.dtype) != ("cpu", torch.float32):
        return None
    from pycocoevalcap.cider.cider import Cider

    corpus = {image.id: image.captions for image in read_captions(REFERENCES)}
    images, results = list(corpus)[: 2 * w.images], read_results(COCO / "ersan_results.json")
    written = [results[image] for image in images]
    candidates = [written[(n + g * g) % len(images)] for n in range(len(images)) for g in range(6)]
    references = [corpus[image] for image in images for _ in range(6)]
    # The peer takes its frequencies from the references that it is given, one document a candidate.
    ours = partial(metrics.CiderD(references), candidates, references)
    truths = {n: [" ".join(tokenize(x)) for x in texts] for n, texts in enumerate(references)}
    tokenized = {n: [" ".join(tokenize(text))] for n, text in enumerate(candidates)}
    theirs = partial(Cider().compute_score, truths, tokenized)
    return Contest(
        f"{len(images)} images × 6 strings",
        ours,
        theirs,
        lambda: ([ours()], [torch.tensor(theirs()[1])]),
        against="pycocoevalcap",
        tolerances=EXACT,
    )


def score(w):
    """From raw text to BLEU, ROUGE-L and CIDEr-D. Precision and device make no difference."""
    has_peer = find_spec("pycocoevalcap") and shutil.which("java") and REFERENCES.exists()
    if not has_peer or (w.device.type, w.dtype) != ("cpu", torch.float32):
        return None
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    truths = {image.id: image.captions for image in read_captions(REFERENCES)}
    results = {int(key): text for key, text in read_results(COCO / "ersan_results.json").items()}

    def ours():
        return list(metrics.score(truths, results).values())

    def theirs():
        tokenized = [
            PTBTokenizer().tokenize({key: [{"caption": c} for c in texts(key)] for key in results})
            for texts in (truths.get, lambda key: [results[key]])
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            bleu, *rest = (m.compute_score(*tokenized)[0] for m in (Bleu(), Rouge(), Cider()))
        return [*bleu, *rest]

    return Contest(
        "Tokenizing and scoring 5,000 images",
        ours,
        theirs,
        lambda: (ours(), theirs()),
        against="pycocoevalcap",
        tolerances=EXACT,
    )
