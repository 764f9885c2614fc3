"""The one rule for writing: an output replaces only an earlier output of its own kind."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from capblocks.errors import InputError
from capblocks.files import json_text, write_json


class Kind(NamedTuple):
    """A kind of output, as a file or a folder."""

    name: str
    recognises: Callable[[Path], bool]
    """Whether we wrote what is at a path, judged by its content. It may raise if we didn't."""
    members: tuple[str, ...] = ()
    """For a folder, the patterns of the names that it needs for itself."""


VISIBLE = ("[!.]*",)


def check_output(path: Path, kind: Kind, called: str | None = None) -> None:
    """Refuse a path where writing this kind of output would lose something else."""
    if not path.exists():
        return
    if not (path.is_dir() if kind.members else path.is_file()):
        wanted = "folder" if kind.members else "file"
        found = "a folder" if path.is_dir() else "a file" if path.is_file() else "a device or pipe"
        raise InputError(f"{path} is {found}; for {kind.name}, choose a new {wanted}")
    held = next((found for pattern in kind.members for found in path.glob(pattern)), None)
    if not (held if kind.members else path.stat().st_size):
        return
    with suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        if kind.recognises(path):
            return
    if held:
        raise InputError(
            f"{called or path} already holds other files, such as {held.name}, and is not "
            f"{kind.name} that capblocks wrote; choose a new {'one' if called else 'folder'}"
        )
    raise InputError(
        f"{path} exists, and is not {kind.name} that capblocks wrote; "
        "choose another name, or delete it first"
    )


@contextmanager
def claimed(folder: Path, kind: Kind) -> Iterator[None]:
    """Work alone in a folder that is new, empty, or an earlier output of this kind."""
    check_output(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".capblocks-lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another process is writing to {folder}") from error
    with held:
        yield


def starts_with(path: Path, signature: bytes) -> bool:
    """Whichever line endings the system wrote."""
    with path.open("rb") as file:
        return file.read(2 * len(signature)).replace(b"\r", b"").startswith(signature)


def image_rows(name: str, keys: str) -> Kind:
    """A list of objects, each with an ``image_id`` and then keys that match the pattern ``keys``.

    Users' files can look alike, so one counts only if it is, letter for letter, what
    :func:`write_rows` would write, and gives no image twice.
    """

    def recognises(path: Path) -> bool:
        if not starts_with(path, b'[\n  {\n    "image_id"'):
            return False
        rows = json.loads(text := path.read_text("utf-8"))
        values = (pair for row in rows for pair in row.items() if pair[0] != "image_id")
        return (
            all(re.fullmatch(keys, key) and isinstance(x, str | float) for key, x in values)
            and len({row["image_id"] for row in rows if len(row) > 1}) == len(rows)
            and text == json_text(rows)
        )

    return Kind(name, recognises)


def write_rows(path: Path, kind: Kind, rows: list[dict[str, Any]]) -> None:
    check_output(path, kind)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, rows)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from error
