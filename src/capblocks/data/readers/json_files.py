"""Parsing JSON, whole or as a stream, and taking checked fields from its records."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from capblocks.data.readers.files import open_bytes, read_text
from capblocks.errors import InputError

_NOT_SPACE = re.compile(r"\S")
_KIND_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


def parse_documents(
    text: str, path: Path, object_hook: Callable[[dict], dict] | None = None
) -> Iterator[tuple[str, Any]]:
    """Each top-level value, after its place: one for a JSON file, many for JSON Lines."""
    decoder = json.JSONDecoder(object_hook=object_hook, strict=False)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _invalid_json(path, str(error)) from error
        yield f"{path}, line {line}", document


def read_json(path: Path) -> Any:
    """The value in a JSON file; JSON Lines give a list of their values."""
    documents = [document for _, document in parse_documents(read_text(path), path)]
    return documents[0] if len(documents) == 1 else documents


def stream_json(path: Path) -> Iterator[tuple[str | None, Any]]:
    """Stream a top-level object's (key, value) pairs, or a list's items as (None, item)."""
    import ijson

    with open_bytes(path) as file:
        while (opening := file.peek(1)[:1]).isspace():
            file.read(1)
        if not opening:
            raise InputError(f"{path}: the file is empty or truncated")
        if opening not in (b"{", b"["):
            raise InputError(f"{path}: expected a JSON object or list, saved as UTF-8")
        count = 0
        try:
            if opening == b"{":
                entries = ijson.kvitems(file, "", use_float=True)
            else:
                entries = ((None, item) for item in ijson.items(file, "item", use_float=True))
            for entry in entries:
                yield entry
                count += 1
        except ijson.JSONError as error:
            # The lines after the first draw an arrow under the fault.
            reason = re.split(r"\n|\\n", str(error))[0].removeprefix("b'")
            raise _invalid_json(f"{path}, record {count + 1}", reason) from error


def field(record: object, name: str, where: str, kind: type = object) -> Any:
    """The value that a record must have under `name`."""
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected an object with {name!r}, found {record!r:.60}")
    if name not in record:
        raise InputError(f"{where}: {name!r} is missing; the keys are {list(record)!r:.120}")
    value = record[name]
    if not isinstance(value, kind):
        raise InputError(f"{where}: {name!r} should be {_KIND_NAMES[kind]}, not {value!r:.60}")
    return value


def numbered(records: list, prefix: str) -> Iterator[tuple[str, Any]]:
    """Each record after its place for messages, counting from 1."""
    return ((f"{prefix} {number}", record) for number, record in enumerate(records, start=1))


def _invalid_json(where: Path | str, reason: str) -> InputError:
    return InputError(f"{where}: invalid or truncated JSON ({reason})")
