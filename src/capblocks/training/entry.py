"""``train``: from a user's data and settings to a run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from capblocks.data.examples import Examples
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.errors import InputError, import_extra
from capblocks.files import digest
from capblocks.models import MODELS
from capblocks.text import Vocabulary
from capblocks.training.assembly import (
    build_model,
    fit_to_data,
    load_start,
    load_word_vectors,
    read_word_classes,
    weights_digest,
    word_class_ids,
)
from capblocks.training.corpus import Corpus
from capblocks.training.defaults import (
    as_started,
    enough_epochs,
    starting_vocabulary,
    with_decoding,
)
from capblocks.training.loop import Loop
from capblocks.training.objectives import CrossEntropyObjective
from capblocks.training.phases import run_phases
from capblocks.training.recipe import Recipe, check_names
from capblocks.training.run import earlier_run, open_run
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
    progress: bool = True,
    **settings: Any,
) -> Any:
    """Train a captioner, and return its best epoch, which is also saved in ``out/model``.

    The same call again resumes from the last checkpoint, or returns the finished model. Under
    ``torchrun`` or ``accelerate launch``, every process makes the same call.

    Args:
        data: A prepared dataset, or ``{"train": dataset, "val": dataset}`` of
            :class:`~capblocks.data.Example`. Without ``val`` the last epoch is kept.
        model: ``"aoanet"`` (the default), ``"scene-graph-aoa"`` or ``"context-aware"``; or your own
            module, a :class:`~capblocks.Captioner` whose ``encode`` takes
            :class:`~capblocks.models.Inputs`.
        preset: The model's size, and the :class:`Recipe` that goes with it.
        model_options: Changes to the preset's model.
        start_from: A saved model to train further. Its vocabulary grows by any new words.
            ``xe_epochs`` is then 0, unless you set it or over a twentieth of all words are new.
        vocabulary: By default, built from the training captions. Your own module needs one.
        tokenizer: That of the :class:`~capblocks.Vocabulary` that is built.
        word_vectors: A GloVe file to start the triplet encoder from.
        word_classes: ``{"entities": [...], "interactions": [...]}`` or a JSON file of that, for
            the attention losses.
        settings: Changes to the preset's :class:`Recipe`.
    """
    model = "aoanet" if model is None and start_from is None else model
    name = model if isinstance(model, str) else None
    check_names({name: None} if name is not None else {}, list(MODELS), "model")
    if start_from is not None:
        name, model = load_start(start_from, model, vocabulary)
    recipe = Recipe.of(name, preset, settings)
    if word_classes is not None and not recipe.attention_weight:
        raise InputError(
            "word classes serve only the attention losses; set attention_weight above 0"
        )
    classes = None if word_classes is None else read_word_classes(word_classes)
    train_split, val_split = _splits(data)
    prepared = train_split.dataset if isinstance(train_split, Split) else None
    team = _team(recipe, Path(out))
    earlier = team.on_main(lambda: earlier_run(Path(out))).get("identity", {})
    known = vocabulary or getattr(model, "vocabulary", None)
    grows = known is None or (start_from is not None and vocabulary is None)
    stretched = _STRETCHED.get(preset, set()) - settings.keys() if name else set()
    if is_version_1 := bool(earlier) and "tokenizer" not in earlier:  # it goes on as it began
        tokenizer, grows, stretched = "ptb", known is None, set()
    recipe, known = as_started(recipe, earlier), starting_vocabulary(known, tokenizer, grows)
    corpus = Corpus(train_split, known, recipe.min_count, grows=grows)
    recipe = enough_epochs(recipe, corpus, stretched)
    if start_from is not None and corpus.share_of_words_beyond(len(known)) <= _MANY_NEW_WORDS:
        recipe = replace(recipe, xe_epochs=settings.get("xe_epochs", 0))
    _check_sizes(recipe, corpus, team)
    val = None if val_split is None else Corpus(val_split, corpus.vocabulary, 1)

    torch.manual_seed(recipe.seed)
    if isinstance(model, str):
        model = build_model(model, preset, model_options or {}, corpus)
    elif model_options or word_vectors:
        raise InputError("model_options and word_vectors apply only to a new model chosen by name")
    elif grows and start_from is not None:
        labels = model.triplet_vocabulary and corpus.label_vocabulary(model.triplet_vocabulary)
        model = model.grown(corpus.vocabulary, labels)
    vectors = None if word_vectors is None else load_word_vectors(model, Path(word_vectors))
    fit_to_data(model, corpus, prepared)
    recipe = with_decoding(model, recipe, corpus, is_version_1)
    cross_entropy = CrossEntropyObjective(
        model,
        label_smoothing=recipe.label_smoothing,
        attention_weight=recipe.attention_weight,
        **word_class_ids(model, corpus.vocabulary, classes) if recipe.attention_weight else {},
    )
    identity = {
        "data": digest([prepared and prepared.fingerprint, corpus.fingerprint]),
        "validation data": val and val.fingerprint,
        "inputs": digest([corpus.inputs_fingerprint, val and val.inputs_fingerprint]),
        "tokenizer": digest(corpus.vocabulary.to_dict()["tokenizer"]),
        "model": type(model).__name__,
        **{f"model.{option}": value for option, value in getattr(model, "config", {}).items()},
        "weight shapes": digest({key: value.shape for key, value in model.state_dict().items()}),
        # Never random weights, which another build of torch may draw differently.
        "starting weights": weights_digest(model) if start_from else vectors,
        "word_classes": classes and digest(classes),
        **recipe.identity(),
    }
    with open_run(Path(out), identity, team) as run:
        if not run.finished:
            loop = Loop(team, run, recipe, corpus, progress and team.is_main)
            run_phases(loop, cross_entropy, val)
            run.finish()
        run.restore("model", model)
    return model.to(team.device).eval()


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


def _team(recipe: Recipe, out: Path) -> Team:
    if recipe.tensorboard:
        import_extra("tensorboard", extra="logs")
    return Team(log_with="tensorboard" if recipe.tensorboard else None, project_dir=out)


def _check_sizes(recipe: Recipe, corpus: Corpus, team: Team) -> None:
    if recipe.scst_epochs and len(corpus) < 2:
        raise InputError("SCST needs at least two training images; set scst_epochs to 0")
    for phase in recipe.phases().values():
        if (smallest := len(corpus) // corpus.steps(phase.batch_size)) < team.size:
            raise InputError(
                f"{team.size} processes can't share a batch of {smallest}; "
                f"raise {phase.name}_batch_size, which counts all of their images"
            )
