"""Whole training steps, and beam search."""

import copy
import math
from dataclasses import replace
from functools import partial

import torch

from benchmarks.contest import Contest, gradients
from benchmarks.conventional import decoding
from benchmarks.conventional.aoa import AoAModel
from benchmarks.conventional.cider import DictionaryCider
from benchmarks.conventional.context_aware import ContextAwareModel
from benchmarks.workload import FEATURE_DIM, references
from capblocks import CiderDReward, CudaGraphed, beam_search, sample
from capblocks.decoding.modes import evaluating
from capblocks.models import AoANet, ContextAwareCaptioner, SceneGraphAoA
from capblocks.tokens import EOS
from capblocks.training import CrossEntropyObjective, SelfCriticalObjective
from examples.up_down import UpDown

LABEL_SMOOTHING, SAMPLES, BEAMS = 0.1, 5, 5
SHORTEST_SAMPLE, BEAM_WORDS = 8, 12


def aoanet(w):
    return AoANet(w.vocab_size, FEATURE_DIM, dim=512, device=w.device)


@torch.no_grad()
def talkative(model):
    """Give a new model a trained one's habits: it favours frequent words, and its captions end.

    EOS gets a chance of about 0.28 at each step, so after a minimum of 8 words the lengths of
    samples are distributed like COCO's, with a mean of 10.5.
    """
    bias = model.head.bias
    bias -= torch.arange(1, len(bias) + 1, device=bias.device).log()
    bias[EOS] = bias[EOS + 2 :].logsumexp(0) + math.log(0.28 / 0.72)
    return model


def training_step(w, model, loss):
    """Both sides get the same fused optimiser, at a rate too low to change the work."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-8, fused=True)

    def step():
        with w.autocast():
            value = loss()
        value.backward()
        if w.optimize:
            optimizer.step()
        optimizer.zero_grad()

    return step


def outcome(w, model, loss):
    torch.manual_seed(0)
    with evaluating(model), w.autocast():
        value = loss()
    return [value, gradients(value, model.parameters())]


def cross_entropy(w, work, model, conventional, inputs):
    network, captions = conventional(copy.deepcopy(model)), w.captions()
    objective = CrossEntropyObjective(model, label_smoothing=LABEL_SMOOTHING)
    ours = model, lambda: objective(inputs, captions)["loss"]
    theirs = (
        network.model,
        lambda: decoding.cross_entropy(network, inputs, captions, LABEL_SMOOTHING),
    )
    return Contest(
        f"{work}; {w.describe()} × 5 captions, {w.vocab_size:,} words",
        training_step(w, *ours),
        training_step(w, *theirs),
        lambda: (outcome(w, *ours), outcome(w, *theirs)),
    )


def aoanet_xe(w):
    return cross_entropy(w, "Width 512, 6 refiner layers", aoanet(w), AoAModel, w.inputs())


def scene_graph_xe(w):
    model = SceneGraphAoA(w.vocab_size, FEATURE_DIM, 200, device=w.device)
    triplets = torch.randint(4, 200, (w.images, 20, 3, 2), device=w.device)
    inputs = w.inputs()._replace(triplets=triplets)
    return cross_entropy(w, "The paper's size, 20 triplets", model, AoAModel, inputs)


def up_down_xe(w):
    """A user's own model, which knows nothing of the tuned paths."""
    model = UpDown(w.vocab_size, FEATURE_DIM).to(w.device)
    return cross_entropy(w, "The Up-Down example, width 512", model, decoding.Looped, w.inputs())


def context_aware_xe(w):
    # The baseline keeps gigabytes of pair tensors, which bounds the batch.
    w = replace(w, images=min(w.images, 16))
    sizes = {"dim": 512, "region_rank": 256, "relation_rank": 256, "adapter_dim": 256}
    model = ContextAwareCaptioner(w.vocab_size, FEATURE_DIM, **sizes, device=w.device)
    contest = cross_entropy(w, "Width 512, ranks 256", model, ContextAwareModel, w.inputs())
    return replace(contest, against="printed equations")


def aoanet_scst(w):
    model, inputs, index = talkative(aoanet(w)), w.inputs(), w.image_index()
    network, reward = AoAModel(copy.deepcopy(model)), DictionaryCider(references())
    shortest = w.words or SHORTEST_SAMPLE
    objective = SelfCriticalObjective(
        model,
        CiderDReward(references(), EOS),
        samples=SAMPLES,
        baseline="greedy",
        min_length=shortest,
    )

    def ours():
        return objective(inputs, None, index)["loss"]

    def theirs(choose=decoding.multinomial):
        return decoding.self_critical(network, inputs, reward, index, SAMPLES, shortest, choose)

    def results():
        # The sides draw differently, so the baseline is made to repeat our samples.
        torch.manual_seed(0)
        with evaluating(model), w.autocast():
            drawn = sample(model, inputs, SAMPLES, min_length=shortest).tokens.flatten(0, 1)
        replayed = outcome(w, network.model, lambda: theirs(lambda _, t: drawn[:, t]))
        return outcome(w, model, ours), replayed

    return Contest(
        f"5 samples, greedy baseline, CIDEr-D; {w.describe()}, {w.vocab_size:,} words",
        training_step(w, model, ours),
        training_step(w, network.model, theirs),
        results,
    )


def aoanet_beam5(w, graphed=False):
    model, inputs, words = talkative(aoanet(w)).eval(), w.inputs(), w.words or BEAM_WORDS

    def search(inputs):
        return beam_search(model, inputs, BEAMS, min_length=words)

    ours = w.autocast()(partial(CudaGraphed(search) if graphed else search, inputs))
    theirs = w.autocast()(lambda: decoding.beam_search(AoAModel(model), inputs, BEAMS, words))
    return Contest(
        f"Captions of {words} words, limit 20; {w.describe()}, {w.vocab_size:,} words",
        ours,
        theirs,
        lambda: ([ours().scores.cpu()], [[score for score, _ in theirs()]]),
    )


def aoanet_beam5_to_the_limit(w):
    return aoanet_beam5(replace(w, words=decoding.MAX_LENGTH))


def aoanet_beam5_one_image(w):
    return aoanet_beam5(replace(w, images=1, ragged=False))


def aoanet_beam5_graphed(w):
    return aoanet_beam5(w, graphed=True) if w.device.type == "cuda" else None
