"""Precomputed region and grid features."""

import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path

from capblocks.data.readers.features.arrays import NPY_SIGNATURE, NPZ_SIGNATURE, array_entries
from capblocks.data.readers.features.regions import Entry, Regions
from capblocks.data.readers.features.stores import hdf5_entries, lmdb_entries
from capblocks.data.readers.features.tsv import tsv_entries
from capblocks.data.readers.files import files_under, pickle_error, read_head
from capblocks.data.readers.keys import ARRAY_SUFFIXES, first_time, image_key
from capblocks.errors import InputError

__all__ = ["Regions", "read_features"]

# The official download numbers its parts after the suffix: train.tsv.0, train.tsv.1.
_FEATURE_FILE = re.compile(r"\.(?:np[yz]|h5|hdf5|l?mdb|tsv(?:\.\d+)?(?:\.gz)?)$", re.IGNORECASE)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")
_HDF5_SIGNATURE = b"\x89HDF"
_LMDB_SIGNATURE = b"\xde\xc0\xef\xbe"


def read_features(
    path: Path | str, wanted: Container[str] | None = None, key: Callable[[str], str] = image_key
) -> Iterator[tuple[str, Regions]]:
    """Stream (image key, regions) from a TSV, npz, npy, HDF5 or LMDB, or a folder of them.

    Images whose keys aren't in `wanted` are skipped without being decoded. With `key=str`, names
    stay whole, with their folders.
    """
    seen: dict[str, int | str] = {}
    width, found = None, False
    for entry in _entries(Path(path)):
        found = True
        if wanted is not None and key(entry.name) not in wanted:
            continue
        name = first_time(seen, key(entry.name), entry.name, entry.where)
        regions = entry.load()
        if width is None:
            width, first = regions.features.shape[1], entry.name
        if regions.features.shape[1] != width:
            raise InputError(
                f"{entry.where}: the features are {regions.features.shape[1]} wide, "
                f"but those of {first} are {width} wide"
            )
        yield name, regions
    if not found:
        raise InputError(f"{path}: holds no features")


def _entries(path: Path) -> Iterator[Entry]:
    if not path.is_dir():
        yield from _reader_for(path)(path)
        return
    # Files of arrays may lie in sub-folders, as their photos do. Those directly inside come first.
    files, depth = sorted(files_under(path)[0], key=lambda file: len(file.parts)), len(path.parts)
    features = [
        (file, folders)
        for file in files
        if _FEATURE_FILE.search(file.name) and file.name != "lock.mdb"
        if not (folders := file.parts[depth:-1])
        or file.suffix.lower() in ARRAY_SUFFIXES
        or folders[0].endswith(".lmdb")  # which holds data.mdb and lock.mdb
    ]
    if not features:
        if pickled := next((file for file in files if file.suffix in _PICKLE_SUFFIXES), None):
            raise pickle_error(pickled)
        raise InputError(f"{path}: no .npz, .npy, .tsv, HDF5 or LMDB file is in this folder")
    for file, folders in features:
        inside = "".join(f"{folder}/" for folder in folders if not folder.endswith(".lmdb"))
        yield from (e._replace(name=inside + e.name) for e in _reader_for(file)(file))


def _reader_for(file: Path) -> Callable[[Path], Iterator[Entry]]:
    # Trusting these suffixes lets unwanted images go unopened.
    if file.suffix.lower() in ARRAY_SUFFIXES and file.is_file():
        return array_entries
    head = read_head(file)
    if head.startswith((NPY_SIGNATURE, NPZ_SIGNATURE)):
        return array_entries
    if head.startswith(_HDF5_SIGNATURE) or file.suffix.lower() in (".h5", ".hdf5"):
        return hdf5_entries
    if _LMDB_SIGNATURE in head[:32] or file.suffix.lower() in (".mdb", ".lmdb"):
        return lmdb_entries
    return tsv_entries
