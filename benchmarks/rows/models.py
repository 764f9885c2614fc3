"""Whole training steps, and beam search."""

import copy
import math
from dataclasses import replace
from functools import partial

import torch

from benchmarks.contest import Contest, gradients, replayed
from benchmarks.conventional import decoding
from benchmarks.conventional.aoa import AoAModel
from benchmarks.conventional.cider import DictionaryCider
from benchmarks.conventional.context_aware import ContextAwareModel
from benchmarks.workload import FEATURE_DIM, references
from capblocks import CiderDReward, beam_search, sample
from capblocks.decoding.modes import evaluating
from capblocks.models import AoANet, ContextAwareCaptioner, SceneGraphAoA
from capblocks.ops.trees import tensors_of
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


def updated_by(optimizer):
    return tensors_of([list(optimizer.state), list(optimizer.state.values())])


def training_steps(w, ours, theirs, *batch):
    """A contest's sides, from each one's model and its loss for a batch.

    Both get the same fused optimiser, at a learning rate too low to change the work.
    """

    def step(optimizer, loss, *batch):
        with w.autocast():
            value = loss(*batch)
        value.backward()
        if w.optimize:
            optimizer.step()
        optimizer.zero_grad()

    adam = partial(torch.optim.Adam, lr=1e-8, fused=True, capturable=w.device.type == "cuda")
    optimizer = adam(ours[0].parameters())
    our_step = partial(step, optimizer, ours[1])
    eager = partial(our_step, *batch)
    sides = {
        "ours": eager,
        "baseline": partial(step, adam(theirs[0].parameters()), theirs[1], *batch),
    }
    if w.graphed:
        graph = replayed(our_step, *batch, changes=partial(updated_by, optimizer))
        sides |= {"ours": graph, "eager": eager}
    return sides


def outcome(w, model, loss, *batch):
    torch.manual_seed(0)
    with evaluating(model), w.autocast():
        value = loss(*batch)
    return [value, gradients(value, model.parameters())]


def cross_entropy(w, work, model, conventional, inputs):
    network, batch = conventional(copy.deepcopy(model)), (inputs, w.captions())
    objective = CrossEntropyObjective(model, label_smoothing=LABEL_SMOOTHING)
    ours = model, lambda *batch: objective(*batch)["loss"]
    theirs = network.model, lambda *batch: decoding.cross_entropy(network, *batch, LABEL_SMOOTHING)
    return Contest(
        f"{work}; {w.describe()} × 5 captions, {w.vocab_size:,} words",
        results=lambda: (outcome(w, *ours, *batch), outcome(w, *theirs, *batch)),
        **training_steps(w, ours, theirs, *batch),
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

    def ours(inputs, index):
        return objective(inputs, None, index)["loss"]

    def theirs(inputs, index, choose=decoding.multinomial):
        return decoding.self_critical(network, inputs, reward, index, SAMPLES, shortest, choose)

    def results():
        # The sides draw differently, so the baseline is made to repeat our samples.
        torch.manual_seed(0)
        with evaluating(model), w.autocast():
            drawn = sample(model, inputs, SAMPLES, min_length=shortest).tokens.flatten(0, 1)
        repeated = outcome(w, network.model, theirs, inputs, index, lambda _, t: drawn[:, t])
        return outcome(w, model, ours, inputs, index), repeated

    return Contest(
        f"5 samples, greedy baseline, CIDEr-D; {w.describe()}, {w.vocab_size:,} words",
        results=results,
        **training_steps(w, (model, ours), (network.model, theirs), inputs, index),
    )


def aoanet_beam5(w):
    model, inputs, words = talkative(aoanet(w)).eval(), w.inputs(), w.words or BEAM_WORDS

    @w.autocast()
    def search(inputs):
        return beam_search(model, inputs, BEAMS, min_length=words)

    ours = replayed(search, inputs) if w.graphed else partial(search, inputs)
    theirs = w.autocast()(lambda: decoding.beam_search(AoAModel(model), inputs, BEAMS, words))
    return Contest(
        f"Captions of {words} words, limit 20; {w.describe()}, {w.vocab_size:,} words",
        ours,
        theirs,
        lambda: ([ours().scores.cpu()], [[score for score, _ in theirs()]]),
        eager=partial(search, inputs),
    )


def aoanet_beam5_to_the_limit(w):
    return aoanet_beam5(replace(w, words=decoding.MAX_LENGTH))


def aoanet_beam5_one_image(w):
    return aoanet_beam5(replace(w, images=1, ragged=False))
