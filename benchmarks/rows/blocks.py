"""Each block's forward and backward pass, over a whole caption where it belongs to a decoder."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F

import capblocks
from benchmarks.contest import Contest, gradients, replayed
from benchmarks.conventional import aoa, context_aware
from benchmarks.conventional.layers import linear, repeat
from benchmarks.workload import CAPTIONS_PER_IMAGE as G
from capblocks.bench import Size

DIM, WORDS = Size.dim, Size.words


def passes(w, work, tensors, ours, theirs, compiled=None, **options):
    """Each side returns a tensor, or a list with one a step; the gradients go to ``tensors``."""
    tensors = list(tensors)

    def run(function):
        with w.autocast():
            result = function()
        return result if isinstance(result, list) else [result]

    with torch.no_grad():
        # Random weights: the gradient of a plain sum is zero through a softmax or a norm.
        (weights,) = [w.randn(x.numel()).to(x.dtype) for x in run(ours)[:1]]

    def timed(function, weights=weights):
        outputs = run(function)
        upstream = [weights.view(x.shape).to(x.dtype) for x in outputs]
        return outputs, torch.autograd.grad(outputs, tensors, upstream)

    def outcome(function):
        return [torch.cat([x.flatten() for x in part]) for part in timed(function)]

    contest = Contest(
        work,
        partial(timed, ours),
        partial(timed, theirs),
        lambda: (outcome(ours), outcome(theirs)),
        compiled=compiled and partial(timed, compiled),
        **options,
    )
    if not w.graphed:
        return contest
    graph = replayed(contest.ours, weights, changes=list)
    return replace(contest, ours=graph, eager=contest.ours, compiled=None, weigh_memory=False)


def over_a_caption(w, block, features, mask):
    """Our side of an attention block: prepared once, then queried for each word."""
    queries = [w.randn(len(features), G, DIM).requires_grad_() for _ in range(WORDS)]

    def ours():
        memory = block.prepare(features, mask)
        with capblocks.recurrence(features):
            return [block.attend(query, memory).output for query in queries]

    return queries, ours


def relation_attention(w, regions=None, backend="auto"):
    regions = regions or w.regions
    w = replace(w, regions=regions, images=min(w.images, 16 if regions < 100 else 4))
    block, _ = w.case("BilinearRelationAttention")
    block.backend = backend
    features, mask, _ = w.inputs()
    queries, ours = over_a_caption(w, block, features, mask)

    def equations(step=context_aware.relation_attention):
        memory = repeat([*context_aware.relation_pairs(block, features), mask], G)
        outputs = [step(block, query.flatten(0, 1), *memory) for query in queries]
        return outputs if mask is None else [x * memory[-1][..., None] for x in outputs]

    return passes(
        w,
        f"12 words, rank 256; {w.describe()} × 5 captions",
        [*block.parameters(), *queries],
        ours,
        equations,
        compiled=partial(
            equations,
            torch.compile(context_aware.relation_attention, dynamic=False, fullgraph=True),
        ),
        against="printed equations",
        weigh_memory=True,
    )


def relation_attention_triton(w, regions=None):
    return relation_attention(w, regions, "triton") if w.device.type == "cuda" else None


def triton_against_compiled(w, regions=None):
    """Our two kernels for pair scores, on the same weights and inputs."""
    if w.device.type != "cuda":
        return None
    contests = []
    for backend in "triton", "compiled":
        torch.manual_seed(0)
        contests.append(relation_attention(w, regions, backend))
    triton, compiled = contests
    return replace(
        triton,
        baseline=compiled.ours,
        results=lambda: (triton.results()[0], compiled.results()[0]),
        against="our compiled kernel",
        compiled=None,
    )


def region_attention(w):
    block, _ = w.case("BilinearRegionAttention")
    features, mask, _ = w.inputs()
    queries, ours = over_a_caption(w, block, features, mask)

    def theirs():
        memory = repeat([linear(block.regions, features).relu(), mask], G)
        return [context_aware.region_attention(block, q.flatten(0, 1), *memory) for q in queries]

    return passes(w, "12 words, rank 256", [*block.parameters(), *queries], ours, theirs)


def aoa_attention(w):
    (block, (_, features)), mask = w.case("AoAAttention"), w.inputs().mask
    queries, ours = over_a_caption(w, block, features, mask)

    def theirs():
        memory = repeat([linear(block.key_value, features), mask], G)
        return [aoa.aoa_attention(block, q.flatten(0, 1)[:, None], *memory) for q in queries]

    return passes(w, "12 words, width 512", [*block.parameters(), *queries], ours, theirs)


def aoa_pytorch(w):
    """One call of the package's cross-attention, given our weights."""
    if not find_spec("aoa_pytorch"):
        return None
    from aoa_pytorch import AoA

    block, inputs = w.case("AoAAttention", groups=w.regions)
    peer = AoA(dim=DIM, heads=8, dim_head=DIM // 8).to(w.device)
    with torch.no_grad():
        # The package gates with the projected query and has no biases in its projections.
        block.query.weight.copy_(torch.eye(DIM))
        block.query.bias.zero_(), block.key_value.bias.zero_()
        peer.to_q.weight.copy_(block.query.weight)
        peer.to_kv.weight.copy_(block.key_value.weight)
        peer.aoa[0].weight.copy_(block.aoa.linear.weight.roll(DIM, 1))
        peer.aoa[0].bias.copy_(block.aoa.linear.bias)
    query, features = (x.requires_grad_() for x in inputs)
    contest = passes(
        w,
        "One call, width 512",
        [query, features],
        lambda: block(query, features),
        lambda: peer(query, context=features),
        against="aoa-pytorch",
    )

    def timed(module, **context):
        with w.autocast():
            output = module(query, **context)
        return gradients(output.sum(), [query, features, *module.parameters()])

    ours, theirs = partial(timed, block, features=features), partial(timed, peer, context=features)
    return replace(contest, ours=ours, baseline=theirs)


def one_call(w, name, work, plain, grouped=False, **sizes):
    """A case as it is catalogued. With ``grouped``, the plain form takes a row for each caption."""
    block, inputs = w.case(name, **sizes)
    tensors = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    flat = (lambda x: x.flatten(0, 1)) if grouped else (lambda x: x)
    return passes(
        w,
        work,
        [*block.parameters(), *tensors],
        lambda: output[0] if isinstance(output := block(*inputs), tuple) else output,
        lambda: plain(block, *map(flat, inputs)),
    )


def aoa_block(w):
    return one_call(w, "AoABlock", "Width 512", aoa.aoa, groups=w.regions)


def refiner(w):
    return one_call(w, "MultiHeadRefiner", "2 layers, width 512", partial(aoa.refine, mask=None))


def co_attention(w):
    plain = partial(context_aware.co_attention, mask=None)
    return one_call(w, "CoAttention", "Width 256", plain, grouped=True)


def adaptive_attention(w):
    plain = partial(context_aware.adapt, mask=None)
    return one_call(w, "SigsoftmaxAdaptiveAttention", "Width 256", plain, grouped=True)


def triplet_encoder(w):
    work = "20 triplets, width 512"
    return one_call(w, "TripletEncoder", work, aoa.encode_triplets, vocab_size=200)


def sigsoftmax(w):
    ours, (z,) = w.case("sigsoftmax", regions=w.vocab_size - 1)
    sides = partial(ours, z.requires_grad_()), partial(context_aware.sigsoftmax, z)
    return passes(w, "Over a vocabulary", [z], *sides)


def _unrolled(step, tokens, state):
    outputs = []
    for words in tokens.flatten(0, 1).unbind(1):
        output, state = step(words, state)
        outputs.append(output)
    return torch.stack(outputs, 1)


def aoa_decoder(w):
    (block, (_, features)), tokens = w.case("AoADecoder"), w.captions()[..., :WORDS]

    def theirs():
        memory = repeat(aoa.decoder_memory(block, [features], [None]), G)
        step = partial(aoa.decoder_step, block, memory=memory)
        return _unrolled(step, tokens, aoa.decoder_start(block, memory))

    return passes(
        w, "12 words, width 512", block.parameters(), lambda: block(tokens, features), theirs
    )


def gru_gelu_decoder(w):
    (block, (_, summary, _)), tokens = w.case("GRUGELUDecoder"), w.captions()[..., :WORDS]

    def theirs():
        (repeated,), weight = repeat([summary], G), context_aware.gru_weight(block)
        step = partial(context_aware.gru_gelu_step, block, weight, summary=repeated, attend=F.relu)
        return _unrolled(step, tokens, context_aware.gru_gelu_start(block, repeated))

    ours = partial(block, tokens, summary, F.relu)
    return passes(w, "12 words, width 512", block.parameters(), ours, theirs)


def embedding_network(w):
    """Against ``nn.LSTM``'s whole-sequence kernel."""
    block, _ = w.case("VisualSemanticEmbedding")
    tokens, features = w.captions(), w.inputs().features
    lstm = torch.nn.LSTM(block.lstm.input_size, DIM, batch_first=True, device=w.device)
    for name, parameter in block.lstm.named_parameters():
        setattr(lstm, f"{name}_l0", parameter)

    def theirs():
        flat = tokens.flatten(0, 1)
        outputs = lstm(F.embedding(flat, block.embedding.weight))[0]
        last = outputs[torch.arange(len(flat)), (flat != 0).sum(1) - 1]
        images = linear(block.image_projection, features.mean(1))
        return F.normalize(torch.cat([images, linear(block.caption_projection, last)]))

    def ours():
        images, captions = block(features, tokens)
        return torch.cat([images, captions.flatten(0, 1)])

    return passes(w, "Width 512", block.parameters(), ours, theirs)
