"""Opening files, so that whatever goes wrong becomes an InputError that names the file."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capblocks.errors import InputError

# The header of protocols 2 to 5, or the first member of the zip file that torch.save writes.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|PK\x03\x04.{26}[ -~]*data\.pkl", re.DOTALL)
HEAD_BYTES = 512


def pickle_error(where: Path | str) -> InputError:
    return InputError(
        f"{where}: this holds a pickle, which could run code and so is never loaded; "
        "save its contents as JSON or as plain NumPy arrays"
    )


def refuse_pickle(head: bytes, where: Path | str) -> None:
    if _PICKLE.match(head):
        raise pickle_error(where)


@contextmanager
def reading(path: Any) -> Iterator[None]:
    """Report the faults that can strike any file, whatever its format."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from error
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path}: truncated or corrupt ({error})") from error
    except OSError as error:
        is_folder = isinstance(error, IsADirectoryError)
        reason = "this is a folder, not a file" if is_folder else error.strerror or error
        raise InputError(f"{path}: can't be read: {reason}") from error


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Open a file for streaming: unzipped if it is a .gz, and past any byte-order mark."""
    with reading(path), _open(path) as file:
        head = file.peek(HEAD_BYTES)
        refuse_pickle(head, path)
        if head.startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        yield file


def read_head(path: Path) -> bytes:
    """Enough of a file's start to recognise its format."""
    with reading(path), path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    refuse_pickle(head, path)
    return head


def read_text(path: Path) -> str:
    """The whole of a text file that isn't empty, with every line ending turned into \\n."""
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig") as lines:
        text = lines.read()
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty")
    return text


def read_lines(path: Path) -> Iterator[tuple[str, bytes]]:
    """Stream the lines that aren't blank, undecoded, each after its place for messages."""
    with open_bytes(path) as file:
        # A binary file ends its lines at \n alone, and would join those that end in \r.
        lines = (line for run in file for line in (run.splitlines() if b"\r" in run else [run]))
        for number, line in enumerate(lines, start=1):
            if line and not line.isspace():
                yield f"{path}, line {number}", line


def files_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files in a folder and below it, through links too; and what is hidden or unreachable."""
    files: list[Path] = []
    skipped, visited, waiting = [], set(), deque([folder])
    while waiting:
        if (real := (inside := waiting.popleft()).resolve()) in visited:
            continue
        visited.add(real)
        with reading(inside), os.scandir(inside) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") or not (entry.is_file() or entry.is_dir()):
                    skipped.append(inside / entry.name)
                elif entry.is_file():
                    files.append(inside / entry.name)
                else:  # links last, so that a folder goes by its own name
                    (waiting.append if entry.is_symlink() else waiting.appendleft)(Path(entry))
    return sorted(files, key=lambda file: file.parts), skipped


def decode(text: bytes, where: str) -> str:
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(where, error) from error


def _open(path: Path) -> io.BufferedReader | gzip.GzipFile:
    if path.suffix.lower() == ".gz":
        return gzip.open(path)
    # Rows of features are hundreds of kilobytes long, which the default buffer reads slowly.
    return path.open("rb", buffering=1 << 18)  # type: ignore[return-value]


def _not_utf8(where: Path | str, error: UnicodeDecodeError) -> InputError:
    context = error.object[max(0, error.start - 20) : error.end + 10]
    return InputError(f"{where}: not UTF-8 text, near {context!r}; save the file as UTF-8")
