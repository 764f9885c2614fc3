"""The bottom-up attention TSV: image_id, image_w, image_h, num_boxes, boxes, features."""

import base64
import binascii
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
_FIELDS_WITH_LABELS = 10
_SEPARATORS = (b"\t", b",", b";", b"|", b" ")  # None of them occurs in base64.
_PRINTED_BYTES = re.compile(rb"b'(.*)'")
_FLOAT32 = np.dtype("<f4")


def tsv_entries(path: Path) -> Iterator[Entry]:
    # Rows are split by hand: they exceed the csv module's field limit, which is process-wide.
    for where, line in read_lines(path):
        separator = next((mark for mark in _SEPARATORS if mark in line), b"\t")
        fields = line.rstrip(b"\r\n " + separator).split(separator)
        if fields == [b""]:
            continue
        if len(fields) not in (len(_FIELDS), _FIELDS_WITH_LABELS):
            raise InputError(
                f"{where}: truncated, or not a bottom-up TSV: expected the fields "
                f"{', '.join(_FIELDS)}; found {len(fields)}"
            )
        image, count, boxes, features = map(_unwrapped, (fields[0], *fields[-3:]))
        if features.lower() == b"features":
            continue
        name = str(checked_id(decode(image, where), where))
        where = f"{where} (image {name:.60})"
        if not re.fullmatch(rb"[1-9][0-9]{0,8}", count):
            raise InputError(f"{where}: num_boxes should be a positive integer, not {count[:20]!r}")
        # Lengths cost nothing to check, so a cut is noticed even in a row that isn't wanted.
        for role, text in (("boxes", boxes), ("features", features)):
            size = len(text) // 4 * 3 - text[-2:].count(b"=")
            if len(text) % 4 or size % (int(count) * _FLOAT32.itemsize):
                raise InputError(
                    f"{where}: the {role} are truncated, or aren't {int(count)} rows of float32"
                )
        yield Entry(name, where, partial(_regions, features, boxes, int(count), where))


def _unwrapped(field: bytes) -> bytes:
    """Drop quotes, and the b'...' that the original Python 2 script writes under Python 3."""
    field = field.strip(b' "')
    printed = _PRINTED_BYTES.fullmatch(field)
    return printed[1] if printed else field


def _regions(features: bytes, boxes: bytes, count: int, where: str) -> Regions:
    def rows(text: bytes) -> np.ndarray:
        return np.frombuffer(base64.b64decode(text, validate=True), _FLOAT32).reshape(count, -1)

    try:
        return checked_regions(rows(features), rows(boxes), where)
    except binascii.Error as error:
        raise InputError(f"{where}: corrupt base64 ({error})") from error
