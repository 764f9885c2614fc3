"""Reading and writing the library's own files, so that a crash never leaves half of one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from capblocks.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any, *, indent: int | None = 2) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"can't read {path}: {getattr(error, 'strerror', error)}") from error


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The JSON file that describes a saved ``kind`` of thing, in a format this release knows."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a capblocks {kind}: it has no {path.name}")
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != f"capblocks-{kind}":
        raise InputError(f"{path} does not describe a capblocks {kind}")
    if content.get("format_version") != version:
        raise InputError(
            f"{path} has format version {content.get('format_version')} and this release reads "
            f"{version}; upgrade capblocks"
        )
    return content


def versioned(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": f"capblocks-{kind}", "format_version": version, **content}


def digest(value: Any) -> str:
    """A short fingerprint of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def claimed(folder: Path, *markers: str) -> Iterator[None]:
    """Work alone in a folder that is new, empty, or already ours by one of its marker files."""
    lock = folder / ".lock"
    if folder.exists() and not any((folder / marker).exists() for marker in markers):
        strangers = folder.is_file() or any(not p.name.startswith(".") for p in folder.iterdir())
        if strangers:
            raise InputError(f"{folder} already holds other files; choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another process is writing to {folder}") from error
    with held:
        yield
