"""Fitting a model to the data, and the parts that come from the user's files."""

import hashlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from capblocks.data.prepared import PreparedDataset
from capblocks.data.readers import read_word_vectors
from capblocks.errors import InputError
from capblocks.files import digest, read_json
from capblocks.inference.loading import load_model
from capblocks.inference.sources import check_same_extractors, check_width
from capblocks.text import Vocabulary
from capblocks.training.corpus import Corpus
from capblocks.weights import weight_bytes


def load_word_vectors(model: Any, path: Path) -> str:
    """Start the triplet encoder from a GloVe file, and return a digest of the vectors used."""
    labels = model.triplet_vocabulary
    if labels is None or not hasattr(getattr(model, "triplets", None), "load_word_vectors"):
        raise InputError("word vectors start the triplet encoder, which only scene-graph-aoa has")
    vectors = read_word_vectors(path, set(labels.words))
    if not vectors:
        raise InputError(f"{path} has none of the triplets' words")
    try:
        model.triplets.load_word_vectors(labels.tokens, vectors)
    except ValueError as error:
        raise InputError(f"{path}: {error}; set the model's word_dim to match") from error
    return digest({word: vector.tolist() for word, vector in vectors.items()})


def load_start(source: str | Path, kind: Any, vocabulary: Vocabulary | None) -> Any:
    """A saved model to train further."""
    if isinstance(kind, nn.Module):
        raise InputError("start_from takes the model's class, and not an instance")
    loaded = load_model(source, "cpu", model_class=kind)
    if (vocabulary is None) == (loaded.vocabulary is None):
        raise InputError(f"give a vocabulary if {source} was saved without one, and only then")
    return loaded


def fit_to_data(model: Any, corpus: Corpus, prepared: PreparedDataset | None) -> None:
    """Check that they suit each other, and tell the model what its inputs and outputs are."""
    if lacking := [x for x in ("encode", "start", "step", "head") if not hasattr(model, x)]:
        raise InputError(f"{type(model).__name__} is not a captioner: it has no {lacking[0]}")
    if not hasattr(model, "constructor_arguments"):
        # Of a plain module that was built elsewhere, only these can be known.
        sizes = {"vocab_size": len(corpus.vocabulary), "feature_dim": corpus.feature_dim}
        taken = inspect.signature(model.__init__).parameters
        model.constructor_arguments = {k: x for k, x in sizes.items() if x and k in taken}
    if model.head.out_features != len(corpus.vocabulary):
        raise InputError(
            f"the model's head has {model.head.out_features} outputs and the vocabulary "
            f"{len(corpus.vocabulary)} ids; pass the vocabulary that the model was built for"
        )
    model.vocabulary = corpus.vocabulary
    corpus.triplet_vocabulary = getattr(model, "triplet_vocabulary", None)
    if prepared is None:
        if corpus.feature_dim:
            check_width(model, corpus.feature_dim, "the training data")
    else:
        check_same_extractors(model, prepared)
        unused = {} if corpus.triplet_vocabulary else {"triplets": None}
        model.preprocessing = prepared.preprocessing | unused


def weights_digest(model: nn.Module) -> str:
    return hashlib.sha256(weight_bytes(model.state_dict())).hexdigest()[:16]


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


def word_class_ids(
    model: Any, vocabulary: Vocabulary, classes: dict[str, list[str]] | None
) -> dict[str, Any]:
    """The attention losses' arguments to the cross-entropy objective."""
    if classes is None:
        raise InputError("attention_weight needs a table of word classes (--word-classes)")
    if not getattr(model, "has_relations", False):
        raise InputError("attention_weight needs the context-aware model with its relation branch")
    ids = {name: vocabulary.ids(words) for name, words in classes.items()}
    if not any(ids.values()):
        raise InputError("none of the word classes' words is in the vocabulary")
    return ids
