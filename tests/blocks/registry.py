"""Every block, and every option that changes a block's equations."""

from dataclasses import replace

import torch

import capblocks
from capblocks.tokens import PAD
from tests.blocks import equations
from tests.blocks.cases import Case
from tests.blocks.loops import padded, per_caption, per_image, real, real_triplets


def _aoa(block, query, attended):
    return per_caption(lambda b, g: equations.aoa(block, query[b, g], attended[b, g]), query)


def _attention(equation, *, output_per_region=False):
    def literal(block, query, mask, features=None, candidates=None, **options):
        def one(b, g):
            vectors = features[b] if candidates is None else candidates[b, g]
            output = equation(block, query[b, g], real(vectors, mask, b), **options)
            return padded(output, mask, b) if output_per_region else output

        return per_caption(one, query)

    return literal


def _multihead(block, query, key, value, key_padding_mask):
    mask = None if key_padding_mask is None else ~key_padding_mask

    def one(b, g):
        keys, values = (real(x[b], mask, b) for x in (key, value))
        return equations.aoa_multihead(block, query[b, g], keys, values)

    return per_caption(one, query)


def _multihead_inputs(b):
    b = replace(b, filler=0.5)  # as in PyTorch, padding must be finite
    return {
        "query": b.query(b.dim),
        "key": b.features(b.feature_dim),
        "value": b.features(b.dim).flip(-1),
        "key_padding_mask": ~b.mask() if b.masked else None,
    }


def _refiner(block, features, mask, **options):
    def one(b):
        return padded(equations.refiner(block, real(features[b], mask, b), **options), mask, b)

    return per_image(one, features)


def _triplet_encoder(block, triplets, **options):
    mask = real_triplets(triplets)

    def one(b):
        return equations.triplet_encoder(block, real(triplets[b], mask, b), **options)

    features = per_image(lambda b: padded(one(b)[0], mask, b), triplets)
    return features, mask, per_image(lambda b: one(b)[1], triplets)


def _two_sets(features, mask):
    """The second is the first without its first region, rescaled."""
    return [features, 2 * features[:, 1:]], [mask, mask if mask is None else mask[:, 1:]]


def _aoa_decoder(block, tokens, features, mask, sets=1):
    pairs = list(zip(*_two_sets(features, mask), strict=True))[:sets]

    def one(b, g):
        return equations.aoa_decoder(block, tokens[b, g], [real(x[b], m, b) for x, m in pairs])

    return per_caption(one, tokens)


def _call_aoa_decoder(block, tokens, features, mask):
    if len(block.attentions) == 1:
        return block(tokens, features, mask)
    return block(tokens, *_two_sets(features, mask))


def _toy_attention(query):
    return torch.cat([query.sin(), query[..., :1]], -1)


def _gru_gelu_decoder(block, tokens, summary):
    def one(b, g):
        return equations.gru_gelu_decoder(block, tokens[b, g], summary[b], _toy_attention)

    return per_caption(one, tokens)


def _embedding(block, features, tokens, mask):
    def image(b):
        return equations.image_embedding(block, real(features[b], mask, b))

    def caption(b, g):
        return equations.caption_embedding(block, tokens[b, g][tokens[b, g] != PAD])

    return per_image(image, features), per_caption(caption, tokens)


def _bilinear_sizes(b):
    return {"feature_dim": b.feature_dim, "query_dim": b.query_dim, "rank": b.dim, "heads": b.heads}


def _region_inputs(b):
    return {"query": b.query(b.query_dim), "features": b.features(b.feature_dim), "mask": b.mask()}


def _candidate_inputs(b):
    return {"query": b.query(b.query_dim), "candidates": b.candidates(b.dim), "mask": b.mask()}


AOA = Case(
    capblocks.AoABlock,
    lambda b: {"dim": b.dim, "attended_dim": b.feature_dim},
    lambda b: {"query": b.query(b.dim), "attended": b.query(b.feature_dim).flip(-1)},
    _aoa,
)
AOA_ATTENTION = Case(
    capblocks.AoAAttention,
    lambda b: {"dim": b.dim, "heads": b.heads},
    lambda b: {"query": b.query(b.dim), "features": b.features(b.dim), "mask": b.mask()},
    _attention(equations.aoa_attention),
)
MULTIHEAD = Case(
    capblocks.AoAMultiheadAttention,
    lambda b: {
        "embed_dim": b.dim,
        "num_heads": b.heads,
        "kdim": b.feature_dim,
        "add_zero_attn": True,  # or the keys' bias would have no gradient
        "batch_first": True,
    },
    _multihead_inputs,
    _multihead,
    lambda block, **inputs: block(**inputs, need_weights=False)[0],
)
REFINER = Case(
    capblocks.MultiHeadRefiner,
    lambda b: {"dim": b.dim, "heads": b.heads},
    lambda b: {"features": b.features(b.dim), "mask": b.mask()},
    _refiner,
)
TRIPLET_ENCODER = Case(
    capblocks.TripletEncoder,
    lambda b: {"vocab_size": b.vocab, "dim": b.dim, "heads": b.heads, "word_dim": b.query_dim},
    lambda b: {"triplets": b.triplets()},
    _triplet_encoder,
)
AOA_DECODER = Case(
    capblocks.AoADecoder,
    lambda b: {"vocab_size": b.vocab, "dim": b.dim, "heads": b.heads},
    lambda b: {"tokens": b.tokens(), "features": b.features(b.dim), "mask": b.mask()},
    _aoa_decoder,
    _call_aoa_decoder,
)
RELATION_ATTENTION = Case(
    capblocks.BilinearRelationAttention,
    _bilinear_sizes,
    _region_inputs,
    _attention(equations.relation_attention, output_per_region=True),
)
REGION_ATTENTION = Case(
    capblocks.BilinearRegionAttention,
    _bilinear_sizes,
    _region_inputs,
    _attention(equations.region_attention),
)
CO_ATTENTION = Case(
    capblocks.CoAttention,
    lambda b: {"dim": b.dim, "query_dim": b.query_dim, "heads": b.heads},
    _candidate_inputs,
    _attention(equations.co_attention, output_per_region=True),
)
ADAPTER = Case(
    capblocks.SigsoftmaxAdaptiveAttention,
    lambda b: {"dim": b.dim, "query_dim": b.query_dim, "hidden_dim": b.feature_dim},
    _candidate_inputs,
    _attention(equations.adapter),
)
GRU_GELU_DECODER = Case(
    capblocks.GRUGELUDecoder,
    lambda b: {
        "vocab_size": b.vocab,
        "feature_dim": b.feature_dim,
        "context_dim": b.dim + 1,
        "dim": b.dim,
        "word_dim": b.query_dim,
    },
    lambda b: {"tokens": b.tokens(), "summary": b.summary(b.feature_dim)},
    _gru_gelu_decoder,
    lambda block, tokens, summary: block(tokens, summary, _toy_attention),
)
EMBEDDING = Case(
    capblocks.VisualSemanticEmbedding,
    lambda b: {
        "vocab_size": b.vocab,
        "feature_dim": b.feature_dim,
        "dim": b.dim,
        "word_dim": b.query_dim,
    },
    lambda b: {"features": b.features(b.feature_dim), "tokens": b.captions(), "mask": b.mask()},
    _embedding,
)

BLOCKS = [
    AOA,
    AOA_ATTENTION,
    MULTIHEAD,
    REFINER,
    TRIPLET_ENCODER,
    AOA_DECODER,
    RELATION_ATTENTION,
    REGION_ATTENTION,
    CO_ATTENTION,
    ADAPTER,
    GRU_GELU_DECODER,
    EMBEDDING,
]
BLOCK_VARIANTS = [
    AOA_ATTENTION.having(norm_query=True),
    REFINER.having(layers=2),
    REFINER.having(layers=2, causal=True),
    REFINER.having(layers=2, norm_first=True),
    TRIPLET_ENCODER.having(ordered=True, layers=2),
    TRIPLET_ENCODER.having(aggregation="lstm"),
    AOA_DECODER.having(sets=2),
    CO_ATTENTION.having(self_attention=False),
    CO_ATTENTION.having(hadamard=False),
    ADAPTER.having(tanh=False),
    ADAPTER.having(normalizer="softmax"),
]
