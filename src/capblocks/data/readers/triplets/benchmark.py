"""Predictions of Scene-Graph-Benchmark and its forks, whose labels are kept in another file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capblocks.data.readers.json_files import field, read_json
from capblocks.data.readers.keys import checked_id
from capblocks.data.readers.triplets.ranking import Triplet, checked_label
from capblocks.errors import InputError

_DATA_INFO = "custom_data_info.json"
_BACKGROUND = 0


@dataclass(frozen=True)
class Legend:
    """What the numbers in a prediction file stand for."""

    source: Path
    classes: dict[int, str]
    predicates: dict[int, str]
    files: list | None

    def image_name(self, key: str, where: str) -> int | str:
        """The original keys its predictions by position in `idx_to_files`; forks, by path."""
        if not key.isdecimal():
            return key
        if self.files is None:
            raise InputError(
                f"{where}: this key is a position, not an image id; "
                f"put the {_DATA_INFO} that lists the photos beside the predictions"
            )
        if len(key) > 18 or int(key) >= len(self.files):
            raise InputError(f"{where}: {_DATA_INFO} lists only {len(self.files)} photos")
        return checked_id(self.files[int(key)], where)


def find_legend(predictions: Path, labels: Path | None) -> Legend:
    info = predictions.with_name(_DATA_INFO)
    beside = [info] if info.exists() else sorted(predictions.parent.glob("VG-SGG-dicts*.json"))
    if labels is None and not beside:
        raise InputError(
            f"{predictions}: the labels are numbers; put {_DATA_INFO} or "
            "VG-SGG-dicts-with-attri.json beside this file, or pass one as the labels"
        )
    source = labels or beside[0]
    document = read_json(source)
    if isinstance(document, dict) and "idx_to_label" in document:
        classes, predicates = "idx_to_label", "idx_to_predicate"
    else:
        classes, predicates = "ind_to_classes", "ind_to_predicates"
    return Legend(
        source,
        _label_names(document, classes, source),
        _label_names(document, predicates, source),
        _photo_list(document, source)
        or (_photo_list(read_json(info), info) if info.exists() else None),
    )


def predicted_triplets(prediction: dict, legend: Legend, where: str) -> Iterator[Triplet]:
    """Rank by subject × predicate × object score; the file is sorted by the predicate's alone."""
    classes = _indices(prediction, "bbox_labels", where)
    class_scores = _numbers(prediction, "bbox_scores", where)
    pairs = _indices(prediction, "rel_pairs", where)
    predicates = _indices(prediction, "rel_labels", where)
    predicate_scores = _numbers(prediction, "rel_scores", where)
    if not pairs.any():  # No pairs, or only the placeholder [0, 0].
        return
    if classes.ndim != 1 or class_scores.shape != classes.shape:
        raise InputError(f"{where}: bbox_labels and bbox_scores should have one entry a box")
    if pairs.shape[1:] != (2,) or not predicates.shape == predicate_scores.shape == (len(pairs),):
        raise InputError(
            f"{where}: rel_pairs, rel_labels and rel_scores should have one entry a pair"
        )
    if pairs.max() >= len(classes):
        raise InputError(
            f"{where}: rel_pairs names box {pairs.max()}, but there are {len(classes)}"
        )
    for role, used, names in (
        ("class", classes, legend.classes),
        ("predicate", predicates, legend.predicates),
    ):
        if unknown := set(used.tolist()) - names.keys() - {_BACKGROUND}:
            raise InputError(f"{where}: {role} {min(unknown)} has no name in {legend.source}")

    scores = class_scores[pairs].prod(axis=1) * predicate_scores
    for pair in np.argsort(-scores, kind="stable"):
        (subject, target), predicate = classes[pairs[pair]], predicates[pair]
        if pairs[pair, 0] != pairs[pair, 1] and _BACKGROUND not in (subject, predicate, target):
            yield Triplet(
                legend.classes[subject],
                legend.predicates[predicate],
                legend.classes[target],
                float(scores[pair]),
            )


def _photo_list(document: object, source: Path) -> list | None:
    if isinstance(document, dict) and "idx_to_files" in document:
        return field(document, "idx_to_files", str(source), list)
    return None


def _label_names(document: object, name: str, source: Path) -> dict[int, str]:
    names, where = field(document, name, str(source)), f"{source}, {name}"
    if isinstance(names, list):
        return {index: checked_label(label, where) for index, label in enumerate(names)}
    if isinstance(names, dict) and all(index.isdecimal() for index in names):
        return {int(index): checked_label(label, where) for index, label in names.items()}
    raise InputError(f"{where}: expected a list of labels, or labels keyed by number")


def _numbers(prediction: dict, name: str, where: str) -> np.ndarray:
    values = field(prediction, name, where, list)
    with suppress(TypeError, ValueError):
        numbers = np.array(values, dtype=np.float64)
        if np.isfinite(numbers).all():
            return numbers
    raise InputError(f"{where}: {name} should be an array of finite numbers")


def _indices(prediction: dict, name: str, where: str) -> np.ndarray:
    numbers = _numbers(prediction, name, where)
    indices = numbers.clip(0, np.iinfo(np.int32).max).astype(np.int64)
    if (indices != numbers).any():
        raise InputError(f"{where}: {name} should hold whole numbers, counted from 0")
    return indices
