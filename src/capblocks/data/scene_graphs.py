"""Building a dataset's inventory of triplets, and ranking it for each of its photos."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from capblocks.data.extractors.image_text import ImageTextModel
from capblocks.data.extractors.inventory import Inventory, packed, unpacked
from capblocks.data.prepared import TripletTable
from capblocks.data.readers import CaptionedImage, read_triplets
from capblocks.errors import InputError
from capblocks.files import digest
from capblocks.provenance import Source
from capblocks.text.relations import Phrase, parser, relations

_FEWEST_IMAGES, _LEAST_SHARE = 3, 1 / 5000  # that a phrase must have been seen with
_TRIPLETS_OF_AN_IMAGE, _PHRASES_AT_ONCE = 1000, 256


def count_phrases(file: str | Path, labels: str | Path | None) -> tuple[Counter[Phrase], int]:
    """With how many of a file's images each phrase was seen, and the number of its images."""
    counts, images = Counter[Phrase](), 0
    for _, graph in read_triplets(file, top=_TRIPLETS_OF_AN_IMAGE, labels=labels, key=str):
        counts.update(triplet[:3] for triplet in graph)
        images += 1
    return counts, images


class SceneGraphs:
    """The phrases that were ``counted`` in a file, or else those of the training captions.

    ``photos`` holds the digest of each image's photo, so that copies of a photo count as one.
    """

    def __init__(
        self,
        images: Sequence[CaptionedImage],
        photos: Sequence[str],
        counted: tuple[Counter[Phrase], int] | None,
        progress: bool,
    ) -> None:
        self.images, self.photos, self.progress = images, photos, progress
        self.own = {} if counted else self._stated()
        self.counts, total = counted or (Counter(chain(*self.own.values())), len(self.own))
        self.least = max(_FEWEST_IMAGES, round(total * _LEAST_SHARE))
        self.phrases = sorted(phrase for phrase, n in self.counts.items() if n >= self.least)
        if not self.phrases:
            raise InputError(
                f"no triplet was seen with {self.least} of the {total:,} images; for few photos, "
                "or captions that aren't in English, give a larger file of triplets as --inventory"
            )

    def _stated(self) -> dict[str, set[Phrase]]:
        """For each training photo, the phrases in its captions."""
        pairs = zip(self.images, self.photos, strict=True)
        said = [
            (text, x) for image, x in pairs if image.split == "train" for text in image.captions
        ]
        parsed, own = parser().pipe(said, as_tuples=True), defaultdict[str, set[Phrase]](set)
        for sentence, photo in tqdm(parsed, "captions", len(said), disable=not self.progress):
            own[photo] |= relations(sentence)
        return own

    def embed_phrases(self, source: Source, device: torch.device) -> None:
        hub = {"revision": source["revision"]}
        model = ImageTextModel(source["name"], device, source["precision"], None, hub)
        parts = range(0, len(self.phrases), _PHRASES_AT_ONCE)
        vectors = [
            model.texts([" ".join(phrase) for phrase in self.phrases[n : n + _PHRASES_AT_ONCE]])
            for n in tqdm(parts, "phrases", disable=not self.progress)
        ]
        self.vectors, self.scale = packed(torch.cat(vectors).numpy()), model.scale

    def ranked(self, vectors: Mapping[str, Any]) -> tuple[Source, TripletTable]:
        """What is saved of the inventory, and the triplets, given each photo's vector."""
        pairs = zip(self.images, self.photos, strict=True)
        training = [photo for image, photo in pairs if image.split == "train"] or self.photos
        mean: Any = sum(unpacked(vectors[photo]).astype(float) for photo in training)
        inventory = Inventory(
            phrases=list(map(list, self.phrases)),
            counts=[self.counts[phrase] for phrase in self.phrases],
            least=self.least,
            scale=self.scale,
            vectors=self.vectors,
            mean_photo=packed(mean / len(training)),
        )
        table = TripletTable(len(self.photos))
        for place, photo in enumerate(self.photos):
            table.put(place, inventory.ranked(vectors[photo], self.own.get(photo, ())))
        known = digest([inventory.phrases, inventory.counts])
        return {"phrases": known, "inventory": asdict(inventory)}, table
