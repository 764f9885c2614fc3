"""Scene graphs that spell out their labels: Visual Genome's, and plain lists of triplets."""

import math
from collections.abc import Iterator
from contextlib import suppress

from capblocks.data.readers.json_files import field, numbered
from capblocks.data.readers.triplets.ranking import Triplet, checked_label
from capblocks.errors import InputError


def visual_genome_triplets(image: dict, where: str) -> Iterator[Triplet]:
    """People wrote these, so all score 1 and they keep the file's order."""
    relationships = field(image, "relationships", where, list)
    for at, relationship in numbered(relationships, f"{where}, relationship"):
        labels = (
            _end_name(field(relationship, "subject", at, dict), at),
            checked_label(field(relationship, "predicate", at), at),
            _end_name(field(relationship, "object", at, dict), at),
        )
        # The annotations are crowd-sourced, so a blank label isn't the user's to mend.
        if all(labels):
            yield Triplet(*labels, score=1.0)


def plain_triplets(rows: object, where: str) -> list[Triplet]:
    """Rank [subject, predicate, object] rows by their optional score, which defaults to 1."""
    if not isinstance(rows, list):
        raise InputError(f"{where}: expected a list of triplets, found {rows!r:.60}")
    triplets = [_plain_triplet(row, at) for at, row in numbered(rows, f"{where}, triplet")]
    return sorted(triplets, key=lambda triplet: -triplet.score)


def _end_name(end: dict, where: str) -> str:
    if "names" in end and not end.get("name"):
        return checked_label(next(iter(field(end, "names", where, list)), ""), where)
    return checked_label(field(end, "name", where), where)


def _plain_triplet(row: object, where: str) -> Triplet:
    if isinstance(row, list) and len(row) in (3, 4):
        subject, predicate, target = (checked_label(label, where) for label in row[:3])
        with suppress(TypeError, ValueError):
            score = float(row[3]) if len(row) == 4 else 1.0
            if subject and predicate and target and math.isfinite(score):
                return Triplet(subject, predicate, target, score)
    raise InputError(
        f"{where}: expected [subject, predicate, object] and an optional score, found {row!r:.80}"
    )
