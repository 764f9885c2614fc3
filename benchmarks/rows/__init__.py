"""Every row, by name. A row builds a contest for a workload, or ``None`` where it can't run."""

from functools import partial

from benchmarks.rows import blocks, losses, models

HEADLINE = [
    ("aoanet-xe", models.aoanet_xe),
    ("aoanet-scst", models.aoanet_scst),
    ("aoanet-beam5", models.aoanet_beam5),
    ("relation-attention", blocks.relation_attention),
    ("context-aware-xe", models.context_aware_xe),
    ("cider-reward", losses.cider_reward),
]
ROWS = [
    *HEADLINE[:4],
    ("relation-attention", partial(blocks.relation_attention, regions=100)),
    *HEADLINE[4:],
    ("aoanet-beam5-to-the-limit", models.aoanet_beam5_to_the_limit),
    ("aoanet-beam5-one-image", models.aoanet_beam5_one_image),
    ("relation-attention-triton", blocks.relation_attention_triton),
    ("relation-attention-triton", partial(blocks.relation_attention_triton, regions=100)),
    ("triton-against-compiled", blocks.triton_against_compiled),
    ("triton-against-compiled", partial(blocks.triton_against_compiled, regions=100)),
    ("scene-graph-aoa-xe", models.scene_graph_xe),
    ("up-down-xe", models.up_down_xe),
    ("score", losses.score),
    ("cider-text", losses.cider_text),
    ("aoa-pytorch", blocks.aoa_pytorch),
    ("aoa-block", blocks.aoa_block),
    ("aoa-attention", blocks.aoa_attention),
    ("refiner", blocks.refiner),
    ("triplet-encoder", blocks.triplet_encoder),
    ("aoa-decoder", blocks.aoa_decoder),
    ("region-attention", blocks.region_attention),
    ("co-attention", blocks.co_attention),
    ("adaptive-attention", blocks.adaptive_attention),
    ("sigsoftmax", blocks.sigsoftmax),
    ("gru-gelu-decoder", blocks.gru_gelu_decoder),
    ("embedding-network", blocks.embedding_network),
    ("cross-entropy", losses.cross_entropy),
    ("scst-loss", losses.scst),
    ("hinge-loss", losses.hinge),
    ("attention-loss", losses.attention_loss),
]
# The headline rows again, at sizes unlike those that they were tuned on.
OTHER_SIZES = {"images": 7, "regions": 53, "vocab_size": 30_000, "ragged": True}
ALL = [(name, build, {}) for name, build in ROWS]
ALL += [(f"{name}-other-sizes", build, OTHER_SIZES) for name, build in HEADLINE]
GRAPHED = [
    *HEADLINE[:5],
    ("aoanet-beam5-one-image", models.aoanet_beam5_one_image),
    ("up-down-xe", models.up_down_xe),
    ("triton-against-compiled", blocks.triton_against_compiled),
    ("triton-against-compiled", partial(blocks.triton_against_compiled, regions=100)),
]
ALL += [(f"{name}-cuda-graph", build, {"graphed": True}) for name, build in GRAPHED]
