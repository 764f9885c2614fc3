"""NumPy's npy and npz files, on disk or as the values of a database."""

import io
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from capblocks.data.readers.features.regions import Entry, Regions, checked_regions, named_regions
from capblocks.data.readers.files import pickle_error, reading, refuse_pickle
from capblocks.errors import InputError

NPY_SIGNATURE = b"\x93NUMPY"
NPZ_SIGNATURE = b"PK"
_READ_WHOLE = 2**16  # mapping a smaller file costs more than reading it

# What NumPy's header parser and the zip reader raise on damaged data.
_LOADING_ERRORS = (
    ValueError,
    EOFError,
    OSError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    BadZipFile,
    zlib.error,
)


def array_entries(path: Path) -> Iterator[Entry]:
    yield Entry(path.name, str(path), partial(load_arrays, path, str(path)))


def load_arrays(source: Path | bytes, where: str) -> Regions:
    if isinstance(source, Path):
        with reading(source), source.open("rb") as file:
            head = file.read(_READ_WHOLE)
        source = head if len(head) < _READ_WHOLE else source
    else:
        head = source
    refuse_pickle(head, where)
    if not head.startswith((NPY_SIGNATURE, NPZ_SIGNATURE)):
        raise InputError(f"{where}: not an npy or npz file")
    try:
        return _load(source, head, where)
    except InputError:
        raise
    except _LOADING_ERRORS as error:
        # NumPy's own message for an array of objects advises switching pickles on.
        if "Object arrays" in str(error) or "Python objects" in str(error):
            raise pickle_error(where) from error
        raise InputError(f"{where}: truncated or corrupt ({error})") from error


def _load(source: Path | bytes, head: bytes, where: str) -> Regions:
    if isinstance(source, Path) and head.startswith(NPY_SIGNATURE):
        # Mapped, so that a whole data set saved as one array is refused before it is read.
        return checked_regions(np.load(source, mmap_mode="r", allow_pickle=False), None, where)
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return checked_regions(loaded, None, where)
        return named_regions(loaded, where)
