"""Building the model that a run trains, and the parts that come from the user's files."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capblocks.data.readers import read_word_vectors
from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.losses.attention import AttentionLoss
from capblocks.models import MODELS, CaptionModel, SceneGraphAoA
from capblocks.text import Vocabulary
from capblocks.training.corpus import Corpus
from capblocks.training.recipe import check_names


def build_model(
    name: str, preset: str, options: Mapping[str, Any], corpus: Corpus, word_vectors: Path | None
) -> CaptionModel:
    """A reference model sized for the corpus, carrying its vocabularies."""
    kind = MODELS[name]
    parameters = inspect.signature(kind.__init__).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default not in (p.empty, None)}
    check_names(options, list(defaults), f"{kind.__name__} option")
    for option, value in options.items():
        wanted = type(defaults[option])
        if type(value) is not wanted and (type(value), wanted) != (int, float):
            raise InputError(f"{option} must be like {defaults[option]!r}, got {value!r}")
    labels = corpus.label_vocabulary() if kind is SceneGraphAoA else None
    sizes = [len(corpus.vocabulary), corpus.feature_dim, *([len(labels)] if labels else [])]
    try:
        model = kind.from_preset(preset, *sizes, **options)
    except (ValueError, RuntimeError) as error:
        raise InputError(str(error)) from error
    model.triplet_vocabulary = labels
    if word_vectors is not None:
        if not isinstance(model, SceneGraphAoA) or labels is None:
            raise InputError(
                "word vectors start the triplet encoder, which only scene-graph-aoa has"
            )
        try:
            found = model.triplets.load_word_vectors(
                labels.tokens, read_word_vectors(word_vectors, set(labels.words))
            )
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"{word_vectors}: {error}; set the model's word_dim to match"
            ) from error
        if not found:
            raise InputError(f"{word_vectors} has none of the triplets' words")
    return model


def read_word_classes(source: str | Path | Mapping[str, Any]) -> dict[str, list[str]]:
    """``{"entities": [words], "interactions": [words]}``, as given or from a JSON file."""
    table = source if isinstance(source, Mapping) else read_json(Path(source))
    where = "word_classes" if table is source else source
    classes = {}
    for name in "entities", "interactions":
        words = table.get(name) if isinstance(table, Mapping) else None
        if not isinstance(words, list | tuple | set) or not all(isinstance(w, str) for w in words):
            raise InputError(f"{where} must have a list of words under {name!r}")
        classes[name] = sorted({word.strip().lower() for word in words})
    if both := set(classes["entities"]) & set(classes["interactions"]):
        raise InputError(f"{where} lists {min(both)!r} as an entity and as an interaction")
    return classes


def attention_loss(
    model: Any, vocabulary: Vocabulary, classes: dict[str, list[str]] | None
) -> AttentionLoss:
    if classes is None:
        raise InputError("attention_loss needs a table of word classes (--word-classes)")
    if not getattr(model, "has_relations", False):
        raise InputError("attention_loss needs the context-aware model with its relation branch")
    entities, interactions = (vocabulary.ids(words) for words in classes.values())
    if not entities and not interactions:
        raise InputError("none of the word classes' words is in the vocabulary")
    return AttentionLoss(len(vocabulary), entities, interactions)
