"""``train``: from a user's data and settings to a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from capblocks.data.examples import Examples
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.errors import InputError
from capblocks.files import digest
from capblocks.metrics.image_text import DEFAULT_JUDGE, ImageTextScore
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.settings import check_names
from capblocks.text import Vocabulary
from capblocks.training.assembly import (
    fit_to_data,
    load_start,
    load_word_vectors,
    read_word_classes,
    weights_digest,
    word_class_ids,
)
from capblocks.training.building import build_model, reference_name, resolved
from capblocks.training.corpus import Corpus
from capblocks.training.defaults import (
    as_started,
    as_version_1_built,
    enough_epochs,
    starting_vocabulary,
    with_decoding,
)
from capblocks.training.identity import module_identity
from capblocks.training.loop import Loop
from capblocks.training.phases import Phases
from capblocks.training.plan import Event
from capblocks.training.recipe import Recipe
from capblocks.training.rewards import for_tokens, language_reward, reward_identity
from capblocks.training.run import Run, earlier_run, is_version_1
from capblocks.training.team import Team

_MANY_NEW_WORDS = 0.05  # SCST alone can't teach them
_STRETCHED = {"small": {"xe_epochs", "patience"}, "tiny": {"patience"}}  # for few images


def train(
    data: str | Path | PreparedDataset | Mapping[str, Examples],
    out: str | Path,
    *,
    model: Any = None,
    preset: str = "small",
    model_options: Mapping[str, Any] | None = None,
    start_from: str | Path | None = None,
    vocabulary: Vocabulary | None = None,
    tokenizer: Any = None,
    word_vectors: str | Path | None = None,
    word_classes: str | Path | Mapping[str, Any] | None = None,
    reward: str | Callable[..., Any] | None = None,
    make_reward: Callable[[Reward, Vocabulary], Reward] | None = None,
    photos: str | Path | Sequence[Any] | None = None,
    judge: str | Path | None = None,
    optimizer: Any = None,
    device: torch.device | str | None = None,
    workers: int = 0,
    callbacks: Sequence[Callable[[Event], Any]] = (),
    trackers: Any = (),
    progress: bool = True,
    **settings: Any,
) -> Any:
    """Train a captioner, and return its best epoch, which is also saved in ``out/model``.

    The same call again resumes from the last checkpoint, or returns the finished model. Under
    ``torchrun`` or ``accelerate launch``, every process makes the same call. ``optimizer``,
    ``workers``, ``callbacks`` and ``trackers`` are those of :func:`fit`.

    Args:
        data: A prepared dataset, or ``{"train": dataset, "val": dataset}`` of
            :class:`~capblocks.data.Example`. Without ``val`` the last epoch is kept.
        model: ``"aoanet"`` (the default), ``"scene-graph-aoa"`` or ``"context-aware"``; or your own
            :class:`~capblocks.Captioner`, as a module, a class or ``"package.module:Class"``. A
            class is given ``vocab_size``, ``feature_dim`` and the ``model_options``.
        preset: The model's size, and the :class:`Recipe` that goes with it.
        model_options: Changes to the preset's model.
        start_from: A saved model to train further. Its vocabulary grows by any new words.
            ``xe_epochs`` is then 0, unless you set it or over a twentieth of all words are new.
        vocabulary: By default, built from the training captions. A module that you have built
            needs the one that it was built for.
        tokenizer: That of the :class:`~capblocks.Vocabulary` that is built.
        word_vectors: A GloVe file to start the triplet encoder from.
        word_classes: ``{"entities": [...], "interactions": [...]}`` or a JSON file of that, for
            the attention losses.
        reward: ``"cider"``, ``"multi-modal"`` or ``"image-text"``; a text scorer, or a
            :class:`~capblocks.MultiModalReward` of them; or any :class:`~capblocks.Reward`, whose
            ``image_index`` counts the items of the training split.
        make_reward: In place of ``reward``, a function that is given the training captions'
            CIDEr-D reward and the vocabulary, and returns the reward to use.
        photos: For a reward that looks at them: the folder or dataset that holds the training
            photos, or a list of them in the training split's order.
        judge: The model of the ``"image-text"`` reward, for an
            :class:`~capblocks.metrics.ImageTextScore`.
        settings: Changes to the preset's :class:`Recipe`.
    """
    model = resolved("aoanet" if model is None and start_from is None else model)
    if start_from is not None:
        model = load_start(start_from, model, vocabulary)
    if (name := reference_name(model)) is None:  # a reference model checks the preset itself
        check_names([preset], ["tiny", "small", "paper", *getattr(model, "presets", ())], "preset")
    if reward is not None and make_reward is not None:
        raise InputError("give either reward or make_reward, not both")
    if reward is not None or make_reward is not None:
        is_own = make_reward is not None or callable(reward)
        settings["reward"], reward = ("cider", reward) if is_own else (reward, None)
    is_new = not isinstance(model, nn.Module)
    name = name if is_new or start_from is not None else None
    team = Team(device)
    earlier = team.on_main(lambda: earlier_run(Path(out))).get("identity", {})
    recipe = Recipe.of(name, preset, as_started(earlier) | settings)
    if word_classes is not None and not recipe.attention_weight:
        raise InputError(
            "word classes serve only the attention losses; set attention_weight above 0"
        )
    if judge is not None and recipe.reward != "image-text":
        raise InputError("a judge serves only the image-text reward (--reward image-text)")
    if photos is not None and recipe.reward != "image-text" and not (make_reward or reward):
        raise InputError("photos serve only the image-text reward, or a reward of your own")
    classes = None if word_classes is None else read_word_classes(word_classes)
    train_split, val_split = _splits(data)
    prepared = train_split.dataset if isinstance(train_split, Split) else None
    known = vocabulary or getattr(model, "vocabulary", None)
    grows = known is None or (start_from is not None and not vocabulary and hasattr(model, "grown"))
    stretched = _STRETCHED.get(preset, set()) - settings.keys() if name else set()
    if is_version_1(earlier):
        tokenizer, grows, stretched = "ptb", known is None, set()
        model_options = as_version_1_built(name if is_new else None, preset) | dict(
            model_options or {}
        )
    known = starting_vocabulary(known, tokenizer, grows)
    corpus = Corpus(train_split, known, recipe.min_count, grows=grows)
    recipe = enough_epochs(recipe, corpus, stretched)
    if start_from is not None and corpus.share_of_words_beyond(len(known)) <= _MANY_NEW_WORDS:
        recipe = replace(recipe, xe_epochs=settings.get("xe_epochs", 0))
    _check_sizes(recipe, corpus, team)
    val = (
        None if val_split is None else Corpus(val_split, corpus.vocabulary, 1, learns_habits=False)
    )

    torch.manual_seed(recipe.seed)
    if is_new:
        model = build_model(model, preset, model_options or {}, corpus)
    elif model_options or word_vectors:
        raise InputError(
            "model_options and word_vectors apply only to a new model given as a name or a class"
        )
    elif grows and start_from is not None:
        labels = model.triplet_vocabulary and corpus.label_vocabulary(model.triplet_vocabulary)
        model = model.grown(corpus.vocabulary, labels)
    vectors = None if word_vectors is None else load_word_vectors(model, Path(word_vectors))
    fit_to_data(model, corpus, prepared)
    recipe = with_decoding(model, recipe, corpus, is_version_1(earlier))
    ids = word_class_ids(model, corpus.vocabulary, classes) if recipe.attention_weight else {}
    identity = {
        "data": digest([prepared and prepared.fingerprint, corpus.fingerprint]),
        "validation data": val and val.fingerprint,
        "inputs": digest([corpus.inputs_fingerprint, val and val.inputs_fingerprint]),
        "tokenizer": digest(corpus.vocabulary.to_dict()["tokenizer"]),
        **module_identity(model, optimizer),
        "starting weights": weights_digest(model) if start_from else vectors,
        "word_classes": classes and digest(classes),
        **recipe.identity(),
    }
    own: Any = make_reward(language_reward(corpus), corpus.vocabulary) if make_reward else reward
    if recipe.reward == "image-text":
        vision = ImageTextScore(
            judge or DEFAULT_JUDGE, device=team.device, precision=recipe.precision
        )
        own = MultiModalReward(
            language_reward(corpus), vision, recipe.alpha, standardize=recipe.standardize
        )
    if make_reward or own is not None:
        own = for_tokens(own, corpus, photos)
        identity |= reward_identity(own, corpus, team.device, earlier)
    run = Run(Path(out), identity, team, trackers, recipe.tensorboard)
    loop = Loop(team, run, recipe, workers, callbacks, progress)
    return loop.complete(model, Phases(loop, recipe, model, corpus, val, ids, optimizer, own))


def _splits(
    data: str | Path | PreparedDataset | Mapping[str, Examples],
) -> tuple[Examples, Examples | None]:
    data = PreparedDataset(data) if isinstance(data, str | Path) else data
    names = data.splits if isinstance(data, PreparedDataset) else data
    if not isinstance(names, Mapping) or "train" not in names:
        raise InputError('the data has no "train" split')
    val = data["val"] if "val" in names else None
    if val is not None and len(val) < 2:
        raise InputError("CIDEr-D needs at least two validation images")
    return data["train"], val


def _check_sizes(recipe: Recipe, corpus: Corpus, team: Team) -> None:
    if recipe.scst_epochs and len(corpus) < 2:
        raise InputError("SCST needs at least two training images; set scst_epochs to 0")
    if "embedding" in recipe.phases() and corpus.feature_dim is None:
        raise InputError("the multi-modal reward needs features [N, D]; give a reward of your own")
    for phase in recipe.phases():
        team.check_share(len(corpus), recipe.sizes(phase)["batch_size"], f"{phase}_batch_size")
