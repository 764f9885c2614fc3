"""``train``: cross-entropy, then the embedding network, then self-critical training."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.data.examples import Examples
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.errors import InputError
from capblocks.files import claimed, digest
from capblocks.models import MODELS
from capblocks.rewards.cider import CiderDReward
from capblocks.rewards.embedding import EmbeddingReward
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.text import Vocabulary
from capblocks.tokens import EOS
from capblocks.training.assembly import attention_loss, build_model, read_word_classes
from capblocks.training.corpus import Corpus
from capblocks.training.loop import Loop
from capblocks.training.objectives import (
    CrossEntropyObjective,
    EmbeddingObjective,
    SelfCriticalObjective,
)
from capblocks.training.recipe import Recipe, check_names
from capblocks.training.run import DESCRIPTION, Run
from capblocks.training.validation import caption_scores, embed_images, recalls


def train(
    data: str | Path | PreparedDataset | Mapping[str, Examples],
    out: str | Path,
    *,
    model: Any = "aoanet",
    preset: str = "small",
    model_options: Mapping[str, Any] | None = None,
    vocabulary: Vocabulary | None = None,
    word_vectors: str | Path | None = None,
    word_classes: str | Path | Mapping[str, Any] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Any:
    """Train a captioner, and return its best epoch, which is also saved in ``out/model``.

    The same call again resumes from the last finished epoch, or returns the finished model.

    Args:
        data: A prepared dataset, or ``{"train": dataset, "val": dataset}`` of
            :class:`~capblocks.data.Example`. Without ``val`` the last epoch is kept.
        model: ``"aoanet"``, ``"scene-graph-aoa"`` or ``"context-aware"``; or your own module, a
            :class:`~capblocks.Captioner` whose ``encode`` takes :class:`~capblocks.models.Inputs`.
        preset: The model's size, and the :class:`Recipe` that goes with it.
        model_options: Changes to the preset's model.
        vocabulary: By default, built from the training captions. Your own module needs one.
        word_vectors: A GloVe file to start the triplet encoder from.
        word_classes: ``{"entities": [...], "interactions": [...]}`` or a JSON file of that, for
            the attention losses.
        settings: Changes to the preset's :class:`Recipe`.
    """
    name = model if isinstance(model, str) else None
    check_names({name: None} if name is not None else {}, list(MODELS), "model")
    recipe = Recipe.of(name, preset, settings)
    if word_classes is not None and not recipe.attention_loss:
        raise InputError("word classes serve only the attention losses; set attention_loss above 0")
    classes = None if word_classes is None else read_word_classes(word_classes)
    data = PreparedDataset(data) if isinstance(data, str | Path) else data
    train_split, val_split = _splits(data)
    prepared = train_split.dataset if isinstance(train_split, Split) else None
    corpus = Corpus(train_split, vocabulary or getattr(model, "vocabulary", None), recipe.min_count)
    if recipe.scst_epochs and len(corpus) < 2:
        raise InputError("SCST needs at least two training images; set scst_epochs to 0")
    val = None if val_split is None else Corpus(val_split, corpus.vocabulary, 1)

    torch.manual_seed(recipe.seed)
    vectors = None if word_vectors is None else Path(word_vectors)
    if name is not None:
        model = build_model(name, preset, model_options or {}, corpus, vectors)
    elif model_options or vectors:
        raise InputError("model_options and word_vectors apply only to a model chosen by name")
    if model.head.out_features != len(corpus.vocabulary):
        raise InputError(
            f"the model's head has {model.head.out_features} outputs and the vocabulary "
            f"{len(corpus.vocabulary)} ids; pass the vocabulary that the model was built for"
        )
    model.vocabulary = corpus.vocabulary
    corpus.triplet_vocabulary = getattr(model, "triplet_vocabulary", None)
    if prepared is not None:
        unused = {} if corpus.triplet_vocabulary else {"triplets": None}
        model.preprocessing = prepared.preprocessing | unused
    cross_entropy = CrossEntropyObjective(
        model,
        label_smoothing=recipe.label_smoothing,
        attention_loss=attention_loss(model, corpus.vocabulary, classes)
        if recipe.attention_loss
        else None,
        attention_weight=recipe.attention_loss,
    )

    accelerator = Accelerator()
    if accelerator.num_processes > 1:
        raise InputError(
            "train runs in one process; start it without torchrun or accelerate launch"
        )
    identity = {
        "data": digest([prepared and prepared.fingerprint, corpus.fingerprint]),
        "validation data": val and val.fingerprint,
        "model": type(model).__name__,
        **{f"model.{option}": value for option, value in getattr(model, "config", {}).items()},
        "weight shapes": digest({key: value.shape for key, value in model.state_dict().items()}),
        "word_vectors": vectors and vectors.name,
        "word_classes": classes and digest(classes),
        **asdict(recipe),
    }
    with claimed(Path(out), DESCRIPTION):
        run = Run(Path(out), identity)
        if not run.finished:
            _run_phases(Loop(accelerator, run, recipe, corpus, progress), cross_entropy, val)
            run.finish()
        run.restore("model", model)
    return model.to(accelerator.device).eval()


def _splits(data: PreparedDataset | Mapping[str, Examples]) -> tuple[Examples, Examples | None]:
    names = data.splits if isinstance(data, PreparedDataset) else data
    if not isinstance(names, Mapping) or "train" not in names:
        raise InputError('the data has no "train" split')
    val = data["val"] if "val" in names else None
    if val is not None and len(val) < 2:
        raise InputError("CIDEr-D needs at least two validation images")
    return data["train"], val


def _run_phases(loop: Loop, cross_entropy: CrossEntropyObjective, val: Corpus | None) -> None:
    recipe, corpus = loop.recipe, loop.corpus
    model: Any = cross_entropy.model
    decoding = recipe.decoding()
    validate = None if val is None else partial(caption_scores, model, val.examples, decoding)
    loop.fit(recipe.phase("xe"), cross_entropy, model, "model", validate)
    if not recipe.scst_epochs:
        return
    reward: Reward = CiderDReward(corpus.references, EOS)
    if recipe.reward == "multi-modal":
        reward = MultiModalReward(reward, _vision_reward(loop, val), recipe.alpha)
    self_critical = SelfCriticalObjective(
        model,
        reward,
        samples=recipe.samples,
        baseline=recipe.baseline,
        **decoding.constraints(corpus.vocabulary),
    )
    loop.fit(recipe.phase("scst"), self_critical, model, "model", validate)


def _vision_reward(loop: Loop, val: Corpus | None) -> EmbeddingReward:
    recipe, corpus = loop.recipe, loop.corpus
    torch.manual_seed(recipe.seed)
    dim = recipe.embedding_dim
    network = VisualSemanticEmbedding(
        len(corpus.vocabulary), corpus.feature_dim, dim, word_dim=min(300, dim), dropout=0.1
    )
    validate = None if val is None else partial(recalls, network, val)
    loop.fit(recipe.phase("embedding"), EmbeddingObjective(network), network, "embedding", validate)
    return EmbeddingReward(network, embed_images(network, corpus))
