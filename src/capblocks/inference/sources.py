"""The examples to caption, and whether they suit a model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import Subset
from tqdm.auto import tqdm

from capblocks.data.catalogue import Catalogue
from capblocks.data.examples import Example, Examples, caption_texts, example_at
from capblocks.data.photo_folder import expand_photos
from capblocks.data.prepared import PreparedDataset, Split
from capblocks.data.readers import CaptionedImage
from capblocks.errors import InputError
from capblocks.inference.loading import feature_dim_of, vocabulary_of
from capblocks.models import CaptionModel
from capblocks.provenance import EXTERNAL, described, same_source


def photo_paths(photos: str | Path | Iterable[str | Path], progress: bool) -> list[Path]:
    return list(expand_photos([photos] if isinstance(photos, str | Path) else photos, progress))


def open_split(
    model: CaptionModel, data: str | Path | PreparedDataset | Examples, split: str
) -> Examples:
    data = PreparedDataset(data) if isinstance(data, str | Path) else data
    examples = data[split] if isinstance(data, PreparedDataset) else data
    if (prepared := prepared_behind(examples)) is not None:
        check_same_extractors(model, prepared)
    return examples


def prepared_behind(examples: Examples) -> PreparedDataset | None:
    if isinstance(examples, Subset):
        return prepared_behind(examples.dataset)  # type: ignore[arg-type]
    return examples.dataset if isinstance(examples, Split) else None


def captioned_examples(
    model: CaptionModel, examples: Examples, progress: bool
) -> Iterator[Example]:
    """A dataset's examples, each with an id of its own and its captions as texts."""
    seen = set()
    for index in tqdm(range(len(examples)), "captions", leave=False, disable=not progress):
        example = example_at(examples, index)
        if example.id in seen:
            raise InputError(f"two images have the id {example.id!r}")
        seen.add(example.id)
        yield example._replace(captions=caption_texts(example, vocabulary_of(model)))


def check_width(model: CaptionModel, width: int, source: str | Path) -> None:
    if (wanted := feature_dim_of(model)) not in (None, width):
        raise InputError(f"{source}: the features are {width} wide, and the model takes {wanted}")


def check_same_extractors(model: CaptionModel, dataset: PreparedDataset) -> None:
    for what, trained_on in (getattr(model, "preprocessing", None) or {}).items():
        check_source(what, trained_on, dataset.preprocessing[what], dataset.folder)
    check_width(model, dataset.feature_dim, dataset.folder)


def check_source(what: str, trained_on: Any, given: Any, where: str | Path) -> None:
    # Triplets are words, which a model can read whoever wrote them.
    if not (trained_on and given) or (what == "triplets" and EXTERNAL in (trained_on, given)):
        return
    if not same_source(trained_on, given):
        raise InputError(
            f"the model was trained on {what} from {described(trained_on)}, "
            f"but {where} has them from {described(given)}"
        )


def catalogue_of(paths: Sequence[Path]) -> Catalogue:
    """By their whole paths, so that a name with more folders than were typed still finds them."""
    names = [os.path.abspath(path) for path in paths]  # noqa: PTH100 (links keep their names)
    return Catalogue([CaptionedImage(name, name, (), None) for name in names], "name")
