"""What every scene graph format is read into, and how the best triplets are chosen."""

from collections.abc import Iterable
from typing import NamedTuple

from capblocks.errors import InputError


class Triplet(NamedTuple):
    """A relationship such as man, riding, horse. Labels are lower-case and may be several words."""

    subject: str
    predicate: str
    object: str
    score: float


def checked_label(label: object, where: str) -> str:
    if not isinstance(label, str):
        raise InputError(f"{where}: a label should be text, not {label!r:.60}")
    return " ".join(label.lower().split())


def first_distinct(ranked: Iterable[Triplet], top: int) -> list[Triplet]:
    """Take the first `top`. Overlapping boxes repeat a triplet, which adds nothing as words."""
    chosen: dict[tuple[str, str, str], Triplet] = {}
    for triplet in ranked:
        if len(chosen) == top:
            break
        chosen.setdefault(triplet[:3], triplet)
    return list(chosen.values())
