"""Every model, and each of its ablations."""

import torch.nn.functional as F

from capblocks.models import AoANet, ContextAwareCaptioner, Inputs, SceneGraphAoA
from capblocks.tokens import BOS, PAD
from tests.blocks.cases import Case
from tests.blocks.equations import affine
from tests.blocks.loops import padded, per_caption, real, real_triplets
from tests.models import equations


def _teacher_forced(equation):
    def literal(
        model, captions, features, mask, triplets=None, standardize_features=False, **options
    ):
        def one(b, g):
            image = [real(features[b], mask, b)]
            if standardize_features:
                scale = 8 * features.shape[-1] ** -0.5 if equation is equations.context_aware else 1
                image[0] = scale * equations.standardized(image[0])
            if triplets is not None:
                image.append(real(triplets[b], real_triplets(triplets), b))
            written = captions[b] != PAD
            previous = F.pad(captions[b, g], (1, 0), value=BOS)[: written[g].sum()]
            hidden = equation(model, previous, *image, **options)
            return affine(model.head, padded(hidden, written, g))

        return per_caption(one, captions)

    return literal


def _call(model, captions, **inputs):
    return model(Inputs(**inputs), captions)


def _inputs(b):
    return {"captions": b.captions(), "features": b.features(b.feature_dim), "mask": b.mask()}


def _sizes(b):
    return {"vocab_size": b.vocab, "feature_dim": b.feature_dim, "dim": b.dim}


AOANET = Case(
    AoANet,
    lambda b: _sizes(b) | {"heads": b.heads},
    _inputs,
    _teacher_forced(equations.aoanet),
    _call,
    {"layers": 1},
)
SCENE_GRAPH_AOA = Case(
    SceneGraphAoA,
    lambda b: _sizes(b) | {"triplet_vocab_size": b.vocab, "heads": b.heads, "word_dim": 4},
    lambda b: _inputs(b) | {"triplets": b.triplets()},
    _teacher_forced(equations.scene_graph_aoa),
    _call,
)
CONTEXT_AWARE = Case(
    ContextAwareCaptioner,
    lambda b: {
        **_sizes(b),
        "region_rank": 2 * b.dim,
        "region_heads": 2 * b.heads,
        "relation_rank": b.dim + b.heads,
        "relation_heads": b.heads,
        "adapter_dim": b.query_dim,
    },
    _inputs,
    _teacher_forced(equations.context_aware),
    _call,
)

MODELS = [AOANET, SCENE_GRAPH_AOA, CONTEXT_AWARE]
MODEL_VARIANTS = [
    *(model.having(standardize_features=True) for model in MODELS),
    AOANET.having(layers=0),
    AOANET.having(layers=2, norm_first=False),
    SCENE_GRAPH_AOA.having(aggregation="lstm"),
    SCENE_GRAPH_AOA.having(as_printed=True),
    SCENE_GRAPH_AOA.having(ordered=True, layers=2),
    CONTEXT_AWARE.having(relations=False),
    CONTEXT_AWARE.having(self_attention=False),
    CONTEXT_AWARE.having(hadamard=False),
    CONTEXT_AWARE.having(self_attention=False, hadamard=False),
    CONTEXT_AWARE.having(adapter_tanh=False),
    CONTEXT_AWARE.having(normalizer="softmax"),
]
