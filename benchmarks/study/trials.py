"""The runs of the study, each named and described by its arguments to ``train``."""

from pathlib import Path
from typing import NamedTuple

SEEDS, ALPHA, SWEEP = (0, 1, 2), 0.7, (0.4, 0.1)
WORD_CLASSES = Path(__file__).with_name("word_classes.json")


class Trial(NamedTuple):
    settings: dict
    start: str | None = None  # the trial whose model this one trains further
    grid: int | None = None  # the side to pool the features' grid to


def _cross_entropy(model, seed=0, **options):
    epochs = {"xe_epochs": 4, "scst_epochs": 0}
    return Trial({"model": model, "model_options": options, "seed": seed, **epochs})


def _self_critical(seed, alpha=None):
    vision = {"reward": "multi-modal", "alpha": alpha, "embedding_dim": 256}
    settings = {"seed": seed, "scst_epochs": 2} | ({} if alpha is None else vision)
    return Trial(settings, start=f"aoanet-{seed}")


def _context_aware(supervised=False, **options):
    # Pairs of regions are costly, hence the coarse grid. Leaving regions out instead would train
    # the adapter on fewer candidates than it is tested on.
    settings = {"xe_epochs": 3, "region_dropout": 0.0, "beams": 1}
    if supervised:
        settings |= {"attention_weight": 0.2, "word_classes": WORD_CLASSES}
    return Trial(_cross_entropy("context-aware", **options).settings | settings, grid=4)


TRIALS = {
    **{f"aoanet-{seed}": _cross_entropy("aoanet", seed) for seed in SEEDS},
    "graph-mean": _cross_entropy("scene-graph-aoa"),
    "graph-lstm": _cross_entropy("scene-graph-aoa", aggregation="lstm"),
    **{f"scst-{seed}": _self_critical(seed) for seed in SEEDS},
    **{f"alpha-{ALPHA}-{seed}": _self_critical(seed, ALPHA) for seed in SEEDS},
    **{f"alpha-{alpha}-0": _self_critical(0, alpha) for alpha in SWEEP},
    "context-regions": _context_aware(relations=False),
    "context-relations": _context_aware(self_attention=False, hadamard=False),
    "context-full": _context_aware(),
    "context-losses": _context_aware(supervised=True),
    "context-softmax": _context_aware(normalizer="softmax"),
    "context-printed": _context_aware(adapter_tanh=False),
}
