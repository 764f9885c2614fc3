"""Reading and writing the library's own files, so that a crash never leaves half of one."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capblocks.errors import InputError

FORMAT_VERSION = 2
_DIGEST_LENGTH = 16
_WAITS_FOR_A_READER = 0.01, 0.1, 0.5, 1, 2, 4, 8, 16


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.capblocks-draft")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        _replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while any program has the file open, as a virus scanner briefly does."""
    for seconds in _WAITS_FOR_A_READER:
        try:
            draft.replace(path)
            return
        except PermissionError:
            time.sleep(seconds)
    draft.replace(path)


def json_text(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent) + "\n"


def write_json(path: Path, value: Any, *, indent: int | None = 2) -> None:
    with replacing(path) as draft:
        draft.write_text(json_text(value, indent), encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"can't read {path}: {getattr(error, 'strerror', error)}") from error


def describes(path: Path, kind: str) -> bool:
    """Whether this is the JSON file that describes a saved ``kind`` of thing, in any version."""
    return path.is_file() and _is_kind(read_json(path), kind)


def _is_kind(content: Any, kind: str) -> bool:
    return isinstance(content, dict) and content.get("format") == f"capblocks-{kind}"


def read_versioned(path: Path, kind: str) -> dict[str, Any]:
    """That file's content, if this release knows its format."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a capblocks {kind}: it has no {path.name}")
    content = read_json(path)
    if not _is_kind(content, kind):
        raise InputError(f"{path} does not describe a capblocks {kind}")
    if content.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {content.get('format_version')} and this release reads "
            f"up to {FORMAT_VERSION}; upgrade capblocks"
        )
    return content


def versioned(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": f"capblocks-{kind}", "format_version": FORMAT_VERSION, **content}


def digest(value: Any) -> str:
    """A short fingerprint of a JSON value."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def bytes_digest(content: Any) -> str:
    """The same for bytes, or for a contiguous array's."""
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    """The same for a file's bytes, however many."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
