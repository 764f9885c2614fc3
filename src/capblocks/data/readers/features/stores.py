"""HDF5 and LMDB, which need the `stores` extra."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from capblocks.data.readers.features.arrays import load_arrays
from capblocks.data.readers.features.regions import (
    FEATURE_NAMES,
    Entry,
    Regions,
    checked_regions,
    named_regions,
)
from capblocks.data.readers.files import decode
from capblocks.errors import InputError, import_extra

# Writers often keep a pickled index beside the images.
_LMDB_INDEX_KEYS = (b"__keys__", b"__len__", b"keys")
_HDF5_ERRORS = (OSError, KeyError, RuntimeError)


def hdf5_entries(path: Path) -> Iterator[Entry]:
    h5py = import_extra("h5py", extra="stores")
    try:
        with h5py.File(path, "r") as store:
            yield from _hdf5_group(store, "", path)
    except _HDF5_ERRORS as error:
        raise InputError(f"{path}: can't be read as HDF5; is it truncated? ({error})") from error


def _hdf5_group(group: Any, folder: str, path: Path) -> Iterator[Entry]:
    members = list(group)
    # Beside <id>_features, members such as <id>_boxes and <id>_cls_prob aren't images.
    for member in [member for member in members if member.endswith("_features")] or members:
        where, name = f"{path}, dataset {folder + member!r}", member.removesuffix("_features")
        yield Entry(folder + name, where, partial(_hdf5_regions, group, member, name, where))
        # A name with a slash in it makes a group for its folder.
        if isinstance(held := group.get(member), Mapping) and not set(held) & set(FEATURE_NAMES):
            yield from _hdf5_group(held, f"{folder}{member}/", path)


def _hdf5_regions(store: Any, member: str, name: str, where: str) -> Regions:
    try:
        stored = store[member]
        if isinstance(stored, Mapping):
            return named_regions(stored, where)
        return checked_regions(stored, store.get(f"{name}_boxes"), where)
    except _HDF5_ERRORS as error:
        raise InputError(f"{where}: truncated or corrupt ({error})") from error


def lmdb_entries(path: Path) -> Iterator[Entry]:
    """Read the data file itself, without a lock file, so that read-only folders work."""
    lmdb = import_extra("lmdb", extra="stores")
    try:
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as store:
            # LMDB maps its file, and touching a page past the end would kill the process.
            expected = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
            if (size := path.stat().st_size) < expected:
                raise InputError(f"{path}: truncated: {size:,} of {expected:,} bytes are there")
            with store.begin() as transaction:
                for key in transaction.cursor().iternext(values=False):
                    if key not in _LMDB_INDEX_KEYS:
                        name = decode(key, str(path))
                        where = f"{path}, key {name!r}"
                        yield Entry(name, where, partial(_lmdb_regions, transaction, key, where))
    except lmdb.Error as error:
        raise InputError(f"{path}: can't be read as LMDB; is it truncated? ({error})") from error


def _lmdb_regions(transaction: Any, key: bytes, where: str) -> Regions:
    lmdb = import_extra("lmdb", extra="stores")
    try:
        return load_arrays(transaction.get(key), where)
    except lmdb.Error as error:
        raise InputError(f"{where}: corrupt ({error})") from error
