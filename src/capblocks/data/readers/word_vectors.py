"""Word vectors in GloVe's text format."""

from collections.abc import Container
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path

import numpy as np

from capblocks.data.readers.files import decode, read_lines
from capblocks.errors import InputError


def read_word_vectors(
    path: Path | str, words: Container[str] | None = None
) -> dict[str, np.ndarray]:
    """Read float32 vectors from a text file or its .gz, keeping only `words` if given.

    A word that is listed again keeps its first vector.
    """
    # Lines stay bytes so that only ASCII spaces split them: tokens hold other kinds of space.
    lines = read_lines(Path(path))
    first = next(lines, None)
    if first is None:
        raise InputError(f"{path}: the file is empty")
    where, line = first
    fields = line.split()
    if len(fields) == 2 and all(field.isdigit() and len(field) < 10 for field in fields):
        promised, width = map(int, fields)
    else:
        promised, width = None, len(list(takewhile(_is_number, reversed(fields[1:]))))
        lines = chain([first], lines)
    if width == 0:
        raise InputError(
            f"{where}: expected a word and its numbers, separated by spaces, "
            f"found {decode(line, where)[:60]!r}"
        )

    vectors, count = {}, 0
    for where, line in lines:
        word, numbers = _split(line, width, where)
        count += 1
        if word not in vectors and (words is None or word in words):
            vectors[word] = _vector(numbers, f"{where} ({word!r:.60})")
    if promised not in (None, count):
        raise InputError(
            f"{path}: the header promises {promised:,} words but {count:,} follow; is it truncated?"
        )
    return vectors


def _split(line: bytes, width: int, where: str) -> tuple[str, list[bytes]]:
    """Take the numbers from the right, since a token such as ". . ." holds spaces."""
    token, *numbers = line.strip().rsplit(None, width)
    if len(numbers) < width:
        raise InputError(f"{where}: only {len(numbers)} of {width} numbers; is it truncated?")
    pieces = token.split()
    if len(pieces) > 1 and b"." in pieces[-1] and _is_number(pieces[-1]):
        raise InputError(f"{where}: more than the {width} numbers that the first line sets")
    return decode(token, where), numbers


def _vector(numbers: list[bytes], where: str) -> np.ndarray:
    with suppress(ValueError), np.errstate(over="ignore"):
        vector = np.array([float(number) for number in numbers], dtype=np.float32)
        if np.isfinite(vector).all():
            return vector
    raise InputError(f"{where}: the vector should hold only finite numbers")


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
