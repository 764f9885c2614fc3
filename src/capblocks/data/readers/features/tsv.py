"""The bottom-up attention TSV: image_id, image_w, image_h, num_boxes, boxes, features."""

import base64
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from capblocks.data.readers.features.regions import Entry, Regions, checked_regions
from capblocks.data.readers.files import decode, read_lines
from capblocks.data.readers.keys import checked_id
from capblocks.errors import InputError

_FIELDS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
# LXMERT puts four columns of labels and confidences before the last three.
_WIDTHS = len(_FIELDS), len(_FIELDS) + 4
_SEPARATORS = (b"\t", b",", b";", b"|", b" ")  # None of them occurs in base64.
_PRINTED_BYTES = re.compile(rb"b'(.*)'")
_FLOAT32 = np.dtype("<f4")


def tsv_entries(path: Path) -> Iterator[Entry]:
    """A damaged row matters only if its image is wanted: the official files have a few."""
    first, any_whole = None, False
    # Rows are split by hand: they exceed the csv module's field limit, which is process-wide.
    for where, line in read_lines(path):
        separator = next((mark for mark in _SEPARATORS if mark in line), b"\t")
        fields = line.rstrip(b"\r\n " + separator).split(separator)
        if fields == [b""] or _unwrapped(fields[-1]).lower() == b"features":
            continue
        name = str(checked_id(decode(_unwrapped(fields[0]), where), where))
        where = f"{where} (image {name:.60})"
        yield (entry := Entry(name, where, partial(_regions, fields, where)))
        first, any_whole = first or entry, any_whole or len(fields) in _WIDTHS
    if first and not any_whole:
        first.load()  # for its error


def _unwrapped(field: bytes) -> bytes:
    """Drop quotes, and the b'...' that the original Python 2 script writes under Python 3."""
    field = field.strip(b' "')
    printed = _PRINTED_BYTES.fullmatch(field)
    return printed[1] if printed else field


def _regions(fields: list[bytes], where: str) -> Regions:
    if len(fields) not in _WIDTHS:
        raise InputError(
            f"{where}: truncated, or not a bottom-up TSV: expected the fields "
            f"{', '.join(_FIELDS)}; found {len(fields)}"
        )
    count, boxes, features = map(_unwrapped, fields[-3:])
    if not re.fullmatch(rb"[1-9][0-9]{0,8}", count):
        raise InputError(f"{where}: num_boxes should be a positive integer, not {count[:20]!r}")

    def rows(text: bytes, role: str) -> np.ndarray:
        try:
            values = np.frombuffer(base64.b64decode(text, validate=True), _FLOAT32)
            return values.reshape(int(count), -1)
        except ValueError as error:
            raise InputError(
                f"{where}: the {role} are truncated or corrupt base64, "
                f"or aren't {int(count)} rows of float32"
            ) from error

    return checked_regions(rows(features, "features"), rows(boxes, "boxes"), where)
