"""Precomputed region and grid features."""

import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path

from capblocks.data.readers.features.arrays import NPY_SIGNATURE, NPZ_SIGNATURE, array_entries
from capblocks.data.readers.features.regions import Entry, Regions
from capblocks.data.readers.features.stores import hdf5_entries, lmdb_entries
from capblocks.data.readers.features.tsv import tsv_entries
from capblocks.data.readers.files import pickle_error, read_head, reading
from capblocks.data.readers.keys import ARRAY_SUFFIXES, SeenImages, image_key
from capblocks.errors import InputError

__all__ = ["Regions", "read_features"]

# The official download numbers its parts after the suffix: train.tsv.0, train.tsv.1.
_FEATURE_FILE = re.compile(r"\.(?:np[yz]|h5|hdf5|l?mdb|tsv(?:\.\d+)?(?:\.gz)?)$", re.IGNORECASE)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")
_HDF5_SIGNATURE = b"\x89HDF"
_LMDB_SIGNATURE = b"\xde\xc0\xef\xbe"


def read_features(
    path: Path | str, wanted: Container[str] | None = None
) -> Iterator[tuple[str, Regions]]:
    """Stream (image key, regions) from a TSV, npz, npy, HDF5 or LMDB, or a folder of them.

    Images whose keys aren't in `wanted` are skipped without being decoded.
    """
    seen = SeenImages()
    width, found = None, False
    for file in _feature_files(Path(path)):
        for entry in _reader_for(file)(file):
            found = True
            if wanted is not None and image_key(entry.name) not in wanted:
                continue
            key = seen.add(entry.name, entry.where)
            regions = entry.load()
            if width is None:
                width, first = regions.features.shape[1], entry.name
            if regions.features.shape[1] != width:
                raise InputError(
                    f"{entry.where}: the features are {regions.features.shape[1]} wide, "
                    f"but those of {first} are {width} wide"
                )
            yield key, regions
    if not found:
        raise InputError(f"{path}: holds no features")


def _feature_files(path: Path) -> list[Path]:
    with reading(path):
        if not path.is_dir():
            return [path]
        # Archives made on macOS put a hidden ._42.npz beside 42.npz.
        files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    features = [file for file in files if _FEATURE_FILE.search(file.name)]
    if features:
        return [
            # An LMDB folder holds data.mdb and lock.mdb.
            file / "data.mdb" if file.suffix == ".lmdb" and file.is_dir() else file
            for file in features
            if file.name != "lock.mdb"
        ]
    if pickled := next((file for file in files if file.suffix in _PICKLE_SUFFIXES), None):
        raise pickle_error(pickled)
    raise InputError(f"{path}: no .npz, .npy, .tsv, HDF5 or LMDB file is directly in this folder")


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
