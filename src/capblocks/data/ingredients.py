"""All that goes into a dataset, joined image by image and known by its content."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from capblocks.data.catalogue import Catalogue, Join, name_of
from capblocks.data.extractors.pipeline import PhotoPipeline
from capblocks.data.extractors.protocol import TOP_TRIPLETS, Extracted, SceneGraphGenerator
from capblocks.data.photo_folder import locate_photos
from capblocks.data.prepared import TripletTable
from capblocks.data.readers import CaptionedImage, read_captions, read_features, read_triplets
from capblocks.data.readers.keys import spelling
from capblocks.data.readers.photos import Photo, photo_digest
from capblocks.data.region_store import RegionStore, Stored
from capblocks.data.splits import given_splits, held_out, splits_of_folders
from capblocks.errors import InputError
from capblocks.files import bytes_digest, digest
from capblocks.provenance import EXTERNAL, identity


class Ingredients:
    """The chosen ``images``. Every other list here is in their order."""

    def __init__(
        self,
        captions: Any,
        columns: Mapping[str, str] | None,
        split_lists: Mapping[str, str | Path],
        join: Join,
        folder: str | Path | None,
        features: str | Path | None,
        progress: bool,
    ) -> None:
        listed, is_path = read_captions(captions, columns), isinstance(captions, str | Path)
        source = captions if is_path else "the dataset"
        self.catalogue = Catalogue(listed, join)
        by_folder = (columns or {}).get("split", "").lower() != "none"
        splits = self.catalogue.wanted = given_splits(
            self.catalogue, split_lists, source, by_folder
        )
        self._by_folder = by_folder and not split_lists and not any(i.split for i in listed)
        if not splits:
            raise InputError(f"{source}: there are no captioned images to prepare")
        self._places = {row: place for place, row in enumerate(splits)}
        self.images = [replace(listed[row], split=split) for row, split in splits.items()]
        self.folder = folder or (captions if is_path and Path(captions).is_dir() else None)
        self.features, self.progress = features, progress
        self.photos: list[Photo] = []
        self.photo_digests: list[str] = []
        self.feature_digests: list[str] = []
        self.triplets: TripletTable | None = None

    def find_photos(self, *, needed: bool) -> None:
        """Beside precomputed features, photos serve only to decide which images are held out."""
        if not needed and any(image.split == "val" for image in self.images):
            return
        if self.images[0].photo is not None:
            self.photos = [image.photo for image in self.images]
        elif self.folder is not None:
            self.photos = [*(found := locate_photos(Path(self.folder), self.catalogue))]
            inside = {n: photo.relative_to(self.folder).as_posix() for n, photo in enumerate(found)}
            # Bare names leave it to the photos' own folders to say.
            for place, split in splits_of_folders(inside if self._by_folder else {}).items():
                self.images[place] = replace(self.images[place], split=split)
        elif needed and self.features is None:
            raise InputError("give a folder of photos (--images) or precomputed --features")
        elif needed:
            raise InputError("computing triplets needs the photos (--images)")
        with ThreadPoolExecutor() as pool:
            self.photo_digests = list(pool.map(photo_digest, self.photos))

    def read_triplets(
        self,
        source: str | Path | SceneGraphGenerator | None,
        labels: str | Path | None,
        running: dict[str, Any],
    ) -> None:
        """A generator runs every time: only what it gives can show that it is the same one."""
        if source is None:
            return
        if callable(source):
            found = PhotoPipeline(None, source, **running)(self.photos)
            graphs: Any = enumerate(extracted.triplets for extracted in found)
        else:
            records = read_triplets(source, top=TOP_TRIPLETS, labels=labels, key=str)
            graphs = self._joined(records, Path(source), "triplets")
        self.triplets = TripletTable(len(self.images))
        for place, graph in tqdm(graphs, "triplets", len(self.images), disable=not self.progress):
            self.triplets.put(place, graph)

    def store_in(
        self, store: RegionStore, preprocessing: dict[str, Any], running: dict[str, Any]
    ) -> tuple[list[Stored], TripletTable | None]:
        """Extract or copy the features. Returns where each image's are, and all the triplets."""
        sources = [None if source == EXTERNAL else source for source in preprocessing.values()]
        stored: list[Any] = [None] * len(self.images)
        table = self.triplets
        if any(sources):
            photos = dict(zip(self.photo_digests, self.photos, strict=True))
            if todo := [stamp for stamp in photos if stamp not in store.stored]:
                found = PhotoPipeline(*sources, **running)([photos[stamp] for stamp in todo])
                done, hidden = len(photos) - len(todo), not self.progress
                bar = tqdm(found, "photos", len(photos), initial=done, disable=hidden)
                for extracted, stamp in zip(bar, todo, strict=True):
                    kept = extracted if sources[0] else _only_triplets(extracted)
                    store.add(stamp, kept, str(photos[stamp]))
            stored = [store.stored[stamp] for stamp in self.photo_digests]
        if sources[1]:
            table = TripletTable(len(self.images))
            for place, entry in enumerate(stored):
                table.put(place, entry.triplets or ())
        for place, regions in self.read_features():
            stored[place] = store.append(regions, f"{self.features}: {self.images[place].id}")
        return stored, table

    def read_features(self) -> Iterator[tuple[int, Extracted]]:
        """Any precomputed features, whose digests it notes."""
        if self.features is None:
            return
        digests = [""] * len(self.images)
        records = read_features(self.features, self.catalogue, key=str)
        joined = self._joined(records, Path(self.features), "features")
        for place, regions in tqdm(joined, "features", len(digests), disable=not self.progress):
            digests[place] = "".join(bytes_digest(part) for part in regions if part is not None)
            yield place, Extracted(*regions)
        self.feature_digests = digests

    def fingerprint(self, preprocessing: dict[str, Any]) -> str:
        """Of the content alone, wherever the files are and whenever they were written."""
        if not self.feature_digests:
            for _ in self.read_features():
                pass
        records = [(i.id, i.file_name, i.captions, i.split) for i in self.images]
        sources = list(map(identity, preprocessing.values()))
        triplets = self.triplets and self.triplets.digest()
        return digest([records, sources, self.photo_digests, self.feature_digests, triplets])

    def with_splits(self) -> tuple[list[CaptionedImage], list[str]]:
        """The images with their final splits, and notes on what was left out or moved."""
        pairs = list(zip(self.images, self.photo_digests or self.feature_digests, strict=True))
        notes = self._left_out()
        others = {content for image, content in pairs if image.split != "train"}
        training = [(image, content) for image, content in pairs if image.split == "train"]
        if twins := [name_of(image) for image, content in training if content in others]:
            notes.append(
                f"{len(twins):,} training images are identical to images of the other splits, "
                f"as {twins[0]} is"
            )
        if any(image.split == "val" for image in self.images):
            return self.images, notes
        # Features aren't the photo, and another kind of them should hold out the same images.
        keys = [own if self.photos else spelling(name_of(image)) for image, own in training]
        held = held_out(keys, [content for _, content in training])
        images = [
            replace(image, split="val") if image.split == "train" and content in held else image
            for image, content in pairs
        ]
        if count := sum(image.split == "val" for image in images):
            notes.append(f"held out {count:,} training images as val, since none were given")
        return images, notes

    def _left_out(self) -> list[str]:
        listed, notes = self.catalogue.images, []
        unused = [image for row, image in enumerate(listed) if row not in self._places]
        if unsplit := [len(image.captions) for image in unused if image.captions]:
            counts = f"{sum(unsplit):,} captions of {len(unsplit):,} images"
            notes.append(f"left out {counts} that are in no split")
        if flagged := sum(image.flagged for image in listed):
            notes.append(f"left out {flagged:,} captions that are flagged as rejected or canned")
        if blank := len(unused) - len(unsplit):
            notes.append(f"left out {blank:,} images that have no captions")
        return notes

    def _joined(self, records: Any, source: Path, what: str) -> Iterator[tuple[int, Any]]:
        joined = self.catalogue.each_once(records, source, what)
        return ((self._places[row], record) for row, record in joined)


def _only_triplets(found: Extracted) -> Extracted:
    return Extracted(found.features[:0], triplets=found.triplets, vector=found.vector)
