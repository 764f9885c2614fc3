"""The images of a caption file, found under whichever ids or names another file uses."""

import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, TypeVar

from capblocks.data.names import Name, Names
from capblocks.data.readers import CaptionedImage, read_results
from capblocks.data.readers.keys import is_photo_name
from capblocks.errors import InputError

T = TypeVar("T")
Join = Literal["auto", "id", "name"]

_name = lru_cache(maxsize=1)(Name.of)  # a record is asked about just before it is joined


def name_of(image: CaptionedImage) -> str:
    return image.file_name or str(image.id)


class Catalogue:
    """All of a file's images. Those that aren't ``wanted`` still keep their names to themselves."""

    def __init__(
        self,
        images: Sequence[CaptionedImage],
        join: Join = "auto",
        wanted: Collection[int] | None = None,
    ) -> None:
        if join not in ("auto", "id", "name"):
            raise InputError(f"join must be auto, id or name, got {join!r}")
        self.images, self.join = images, join
        self.wanted = range(len(images)) if wanted is None else wanted

    @cached_property
    def names(self) -> Names:
        return Names(map(name_of, self.images))

    @cached_property
    def ids(self) -> Names:
        alike = all(image.file_name in (None, image.id) for image in self.images)
        return self.names if alike else Names(image.id for image in self.images)

    def __contains__(self, name: object) -> bool:
        return any(row in self.wanted for row in self.candidates(str(name)))

    def candidates(self, id_or_name: int | str, join: Join | None = None) -> list[int]:
        """The positions of the images that an id or a name could mean."""
        name, join = _name(id_or_name), join or self.join
        if is_photo_name(name.file):
            ids = [row for row in self.ids.closest(name) if self.ids.names[row] == name]
            return ids or self.names.closest(name)
        indexes = {"id": [self.ids], "name": [self.names], "auto": [self.ids, self.names]}[join]
        return list(dict.fromkeys(row for index in indexes for row in index.closest(name)))

    def find(self, name: int | str, where: str | Path, join: Join | None = None) -> int | None:
        """The position of the one image that an id or a name means, or ``None`` if none has it."""
        if len(rows := self.candidates(name, join)) > 1:
            choices = " or ".join(_described(self.images[row]) for row in rows[:2])
            settled = rows not in (self.candidates(name, "id"), self.candidates(name, "name"))
            hint = "; say which with --join id or name" if settled else ""
            raise InputError(f"{where}: image {name!r} is ambiguous: it could be {choices}{hint}")
        return rows[0] if rows else None

    def each_once(
        self, records: Iterable[tuple[str, T]], source: Path, what: str
    ) -> Iterator[tuple[int, T]]:
        """Pass on the records of the wanted images, and require exactly one for each."""
        taken: dict[int, str] = {}
        for name, record in records:
            if name not in self or (row := self.find(name, source)) is None:
                continue
            if row not in taken:
                taken[row] = name
                yield row, record
            elif Names([taken[row], name]).closest(self.names.names[row]) != [0]:
                raise InputError(
                    f"{source}: {name_of(self.images[row])} has {what} twice, "
                    f"as {taken[row]} and as {name}"
                )
        if lacking := [row for row in self.wanted if row not in taken]:
            others = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
            raise InputError(f"{source}: no {what} for {name_of(self.images[lacking[0]])}{others}")

    def matches(self, others: Sequence[str], source: Path) -> dict[int, int]:
        """For each wanted image that has one, which of these file names is its own.

        Each of the two must be the other's closest.
        """
        theirs, found = Names(others), {}
        for row in self.wanted:
            name = self.names.names[row]
            closest = theirs.closest(name)
            rivals = {other: self.names.closest(theirs.names[other]) for other in closest[:2]}
            if not any(row in rows for rows in rivals.values()):
                continue
            if len(closest) > 1:
                raise InputError(
                    f"{source}: {name_of(self.images[row])} could be "
                    f"{others[closest[0]]} or {others[closest[1]]}"
                )
            if different := [r for r in rivals[closest[0]] if self.names.names[r] != name]:
                raise InputError(
                    f"{source}: {others[closest[0]]} could be "
                    f"{name_of(self.images[row])} or {name_of(self.images[different[0]])}"
                )
            found[row] = closest[0]
        return found

    def results(self, path: Path, captions: Path) -> dict[int | str, str]:
        """The captions of a results file, under these images' ids."""
        results = read_results(path)
        # In COCO results a bare 7 is an id. Only if some aren't ids could it also mean 7.jpg.
        stems = any(self.candidates(n, "name") and not self.candidates(n, "id") for n in results)
        join = "id" if self.join == "auto" and not stems else self.join
        joined: dict[int | str, str] = {}
        unusable = set()
        for number, (name, caption) in enumerate(results.items(), 1):
            where = f"{path}, result {number}"
            if (row := self.find(name, where, join)) is None:
                raise InputError(f"{where}: image {name!r} isn't in {captions}")
            if (image := self.images[row]).id in joined:
                raise InputError(
                    f"{where}: image {name!r} is id {image.id!r}, which already has a result"
                )
            if not (image.captions or image.flagged):
                raise InputError(f"{where}: image {name!r} has no reference captions in {captions}")
            joined[image.id] = caption
            if not image.captions:
                unusable.add(image.id)
        self._refuse_parted_references(joined, captions)
        if unusable:
            why = f"all of their references in {captions} are flagged"
            warnings.warn(f"{path}: left out {len(unusable):,} results, as {why}", stacklevel=2)
        return {image: caption for image, caption in joined.items() if image not in unusable}

    def _refuse_parted_references(self, scored: Collection[int | str], captions: Path) -> None:
        """A slip in one row's id makes another image, and takes a reference from the scored one."""

        def loosely(image: int | str) -> str:
            return unicodedata.normalize("NFKC", str(image)).casefold().rstrip(".")

        meant = {loosely(image): image for image in scored}
        for other in self.images:
            image = meant.get(loosely(other.id))
            is_named_apart = other.file_name not in (None, other.id)
            if image is not None and other.id not in scored and not is_named_apart:
                raise InputError(
                    f"{captions}: {other.id!r} has no result, and may be {image!r} spelt another "
                    "way; spell them alike, or rename one"
                )


def _described(image: CaptionedImage) -> str:
    has_both = image.file_name not in (None, image.id)
    return f"id {image.id!r} ({image.file_name})" if has_both else name_of(image)
