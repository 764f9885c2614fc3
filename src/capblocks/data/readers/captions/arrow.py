"""Hugging Face datasets, which hold their photos: in memory, saved to disk, or as Parquet."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from capblocks.data.readers.captions.fields import Columns, names_images, plain
from capblocks.data.readers.captions.records import Row, split_in
from capblocks.data.readers.captions.rows import rows_of
from capblocks.data.readers.files import files_under, read_head
from capblocks.errors import InputError, import_extra
from capblocks.files import bytes_digest, digest, file_digest

_SAVED = "dataset_dict.json", "state.json"
_LONGEST_CHECKSUM = 64
_NAME = "the photo's name"


@dataclass(frozen=True, eq=False)
class TablePhoto:
    """A photo inside a table, which is read only when it is needed."""

    column: Any
    row: int
    where: str

    def cell(self) -> dict[str, Any]:
        cell = self.column[self.row].as_py()
        cell = next(iter(cell), None) if isinstance(cell, list) else cell  # the first of its views
        return cell if isinstance(cell, dict) else {"bytes": cell}

    def is_photo(self) -> bool:
        """Rather than a checksum, say."""
        return "path" in (cell := self.cell()) or len(cell.get("bytes") or b"") > _LONGEST_CHECKSUM

    def read_bytes(self) -> bytes:
        if not ((cell := self.cell())["bytes"] or cell.get("path")):
            raise InputError(f"{self.where}: the row has no photo")
        return cell["bytes"] or Path(cell["path"]).read_bytes()

    def __str__(self) -> str:
        return self.where


class _Entry(NamedTuple):
    where: str
    record: dict[str, Any]
    part: str
    photo: Any


def is_dataset(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return True
    if not (path := Path(source)).is_dir():
        return read_head(path).startswith(b"PAR1")
    return any((path / name).exists() for name in _SAVED) or bool(_parquet_files(path))


def dataset_rows(source: Any, columns: Columns) -> Iterator[Row]:
    entries = _entries(source, columns)
    columns = {**columns, "image": _NAME} if any(entry.photo for entry in entries) else columns
    parts = [list(part) for _, part in groupby(entries, key=lambda entry: entry.part)]
    for part in parts:
        given, records = split_in([part[0].part]), [entry[:2] for entry in part]
        if len(parts) > 1 and not given and columns.get("split") != "none":
            raise InputError(
                f"the dataset's split {part[0].part!r} is unknown; call it train, validation or "
                "test, or pass --column split=none to train on all"
            )
        # A test split may withhold its captions.
        rows = rows_of(
            records, "the dataset", columns, need_text=given != "test" or len(parts) == 1
        )
        for row, entry in zip(rows, part, strict=True):
            # A dataset of one split may keep the true ones in a field. Among several, a row is
            # trained on only if both say so.
            split = row.split or given if len(parts) == 1 or given == "train" else given
            captions = [c for c in row.captions if c or given != "test" or len(parts) == 1]
            split = None if columns.get("split") == "none" else split
            yield row._replace(photo=entry.photo, captions=captions, split=split)


def photos_in(source: Any) -> dict[str, TablePhoto]:
    """The photos that a dataset holds, by the names that its images get."""
    return {entry.record[_NAME]: entry.photo for entry in _entries(source, {}) if entry.photo}


def _entries(source: Any, columns: Columns) -> list[_Entry]:
    datasets = import_extra("datasets", extra="datasets")
    try:
        with ExitStack() as stack:  # its progress bars would call every split "train"
            if not datasets.are_progress_bars_disabled():
                stack.callback(datasets.enable_progress_bars)
                datasets.disable_progress_bars()
            tables = _tables(datasets, source)
    except (ValueError, OSError, datasets.exceptions.DatasetsError) as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise InputError(f"can't read {source} as a dataset: {reason}") from error
    entries = [e for item in tables.items() for e in _rows(*item, columns.get("image"))]
    _name_photos([entry for entry in entries if entry.photo], columns.get("image"))
    return entries


def _parquet_files(folder: Path) -> list[Path]:
    return [file for file in files_under(folder)[0] if file.suffix.lower() == ".parquet"]


def _tables(datasets: Any, source: Any) -> Mapping[str, Any]:
    """By the name of the split, or by "" where there is none."""
    if isinstance(source, str | os.PathLike):
        if any((Path(source) / name).exists() for name in _SAVED):
            source = datasets.load_from_disk(str(source))
        else:
            source = _parquet_files(Path(source)) if Path(source).is_dir() else [source]
    if isinstance(source, list | tuple):
        source = _parquet_tables(datasets, [Path(file).absolute() for file in source])
    tables = source if isinstance(source, Mapping) else {getattr(source, "split", 0) or "": source}
    if not all(isinstance(table, datasets.Dataset) for table in tables.values()):
        raise ValueError(
            "expected a file, a Dataset or a DatasetDict; a stream can't be read twice"
        )
    return {str(split): table for split, table in tables.items()}


def _parquet_tables(datasets: Any, files: list[Path]) -> dict[str, Any]:
    root, by_split = os.path.commonpath([file.parent for file in files]), defaultdict(list)
    for file in files:
        by_split[split_in([file.name]) or split_in(file.relative_to(root).parts) or ""].append(file)
    if any(len({file.parent for file in group}) > 1 for group in by_split.values()):
        raise ValueError("its folders hold several configurations; name the folder of one")
    # The library would trust a cached copy for as long as the files keep their dates.
    cache = Path(datasets.config.HF_DATASETS_CACHE, "capblocks", digest([*map(file_digest, files)]))
    return {
        split: datasets.Dataset.from_parquet([*map(str, group)], cache_dir=str(cache))
        for split, group in by_split.items()
    }


def _rows(split: str, dataset: Any, image: str | None) -> Iterator[_Entry]:
    table = dataset.with_format("arrow")[:]
    binary = [field.name for field in table.schema if "binary" in str(field.type)]
    held = [name for name in binary if len(table) and TablePhoto(table[name], 0, "").is_photo()]
    if len(held := [image] if image in held else held) > 1:
        raise InputError(f"several fields hold photos; choose with --column image=NAME from {held}")
    labels = {k: kind for k, kind in dataset.features.items() if hasattr(kind, "int2str")}
    for row, record in enumerate(table.drop_columns(binary).to_pylist()):
        record |= {k: labels[k].int2str(record[k]) for k in labels if record[k] not in (None, -1)}
        where = " ".join(f"the dataset's {split} row {row + 1}".split())
        photo = TablePhoto(table[held[0]], row, where) if held else None
        yield _Entry(where, record, split, photo)


def _name_photos(entries: list[_Entry], image: str | None) -> None:
    """By the table's name for a photo, if no other photo has it, and else by its digest."""
    contents, names = [bytes_digest(entry.photo.read_bytes()) for entry in entries], []
    for _, record, _, photo in entries:
        keys = [image] if image in record else filter(names_images, record)
        given = (record[key] for key in keys if not plain(key).endswith("id"))
        names.append(
            next(
                (name for name in given if name and isinstance(name, str)), photo.cell().get("path")
            )
        )
    meanings = Counter(name for name, _ in set(zip(names, contents, strict=True)))
    for (_, record, part, _), name, content in zip(entries, names, contents, strict=True):
        own = f"{split}/{content}" if (split := split_in([part])) else content
        record[_NAME] = name if name and meanings[name] == 1 else own
