"""Delimited text, with a header or without."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from capblocks.data.readers.captions.fields import Columns, Records, names_images, plain
from capblocks.data.readers.keys import PHOTO_ENDING, is_photo_name
from capblocks.errors import InputError

_SEPARATORS = ",\t;|"
_LINES_SEARCHED_FOR_HEADER = 30

# Flickr's name.jpg#0, perhaps with a language as in #en#0; then the same without the number.
_NUMBERED_LINE = re.compile(
    r'(?P<quote>"?)(?P<image>[^\t"#]+\.\w++|\w+)(?:#(?P<language>[a-zA-Z_-]+))?#\d+(?P=quote)'
    r"(?P<separator> *[\t,;|]| |$)(?P<caption>.*)"
)
_PLAIN_LINE = re.compile(
    rf'(?P<quote>"?)(?P<image>[^\t,;|"]+?{PHOTO_ENDING}|[^\s,;|"]+(?="? *\t))(?P<language>)'
    r"(?P=quote)(?P<separator> *+\t| (?! *[,;|]))(?P<caption>[^\t]*)"
)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_NUMBER_THEN_CAPTION = re.compile(r"(\d+)\s+(.+)", re.DOTALL)
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_OBJECT = re.compile(r"""(\[\s*)?\{\s*["']""")
_LIST_OF_STRINGS = re.compile(rf"\[\s*+(?:(?:{_STRING}|nan|NaN|None|null|<NA>)[\s,]*+)*+\]")


def table_records(text: str, path: Path, columns: Columns) -> Records:
    """Find the header, which may lie below a title, or else the first row."""
    lines, given = io.StringIO(text).readlines(), set(map(plain, columns.values())) - {"none"}
    above: dict[str, int] = {}  # by separator, the last line that could be a header
    for index, line in enumerate(lines[:_LINES_SEARCHED_FOR_HEADER]):
        if _NUMBERED_LINE.fullmatch(line.strip()):
            return list(_line_records(lines, _NUMBERED_LINE, path))
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            if len(cells := _cells(line, separator)) < 2:
                continue
            if any(map(is_photo_name, cells)) and (above or not _PLAIN_LINE.match(line.strip())):
                return list(_csv_records(lines, above.get(separator), index, separator, path))
            if any(names_images(cell) or plain(cell) in given for cell in cells):
                return list(_csv_records(lines, index, index, separator, path))
            if all(len(cell.split()) <= 3 and not is_photo_name(cell) for cell in cells):
                above[separator] = index
        if not above and re.match(rf"[^\t,;|]+{PHOTO_ENDING}\s+\S", line):
            break
    if _PLAIN_LINE.fullmatch(first := text.lstrip().partition("\n")[0].strip()):
        return list(_line_records(lines, _PLAIN_LINE, path))
    if "\t" in first and any(map(is_photo_name, _cells(first, "\t"))):
        return list(_csv_records(lines, None, 0, "\t", path))
    raise InputError(
        f"{path}: not a known caption format. Expected JSON, Parquet, a table whose header names "
        f"the image, or lines of a name and a caption; the file starts with {first[:60]!r}"
    )


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in line.rstrip(f"\n {separator}").split(separator)]


def _line_records(lines: list[str], form: re.Pattern, path: Path) -> Iterator[tuple[str, dict]]:
    for number, line in enumerate(lines, start=1):
        if not line.strip(f"\n {_SEPARATORS}"):
            continue
        where = f"{path}, line {number}"
        if (parts := form.fullmatch(line.strip())) is None:
            expected = "name.jpg#0" if form is _NUMBERED_LINE else "name"
            raise InputError(f"{where}: expected '{expected}<tab>caption', found {line[:60]!r}")
        caption, separator = parts["caption"].strip(), parts["separator"].strip(" ") or "\t"
        # The format has no quoting, so quotes are a spreadsheet's only where it would add them.
        quoted = _QUOTED.fullmatch(caption)
        if quoted and (parts["quote"] or '""' in caption or separator in caption):
            caption = quoted[1].replace('""', '"')
        elif "\t" in caption:
            raise InputError(f"{where}: a tab inside the caption; remove it, or any third column")
        yield where, {"file_name": parts["image"], parts["language"] or "caption": caption}


def _csv_records(
    lines: list[str], header: int | None, first: int, separator: str, path: Path
) -> Iterator[tuple[str, dict]]:
    start = first if header is None else header
    # Flickr30k's edition with bars has no quoting: a quote after "| " belongs to the caption.
    reader = csv.reader(
        lines[start:], delimiter=separator, skipinitialspace=separator != "|", strict=True
    )
    keys: list[str] = []
    where = f"{path}, line {start + 1}"
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            is_header = header is not None and not keys
            keys = keys or _keys(cells, is_header)
            if any(cells) and not is_header:
                _refuse_swallowed_rows(cells, separator, where)
                fitted = _fit(cells, len(keys), separator, where)
                yield where, dict(zip(keys, map(_unpacked, fitted), strict=True))
            where = f"{path}, line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{where}: a quote is misplaced or never closed, or the file is truncated ({error})"
        ) from error


def _keys(cells: list[str], is_header: bool) -> list[str]:
    """A name for each column. One that has none, or repeats another's, gets its number."""
    keys: list[str] = []
    for number, cell in enumerate(cells[: max(n for n, c in enumerate(cells, 1) if c)], 1):
        name = cell.strip('"') if is_header else ""
        keys.append(name if name and name not in keys else f"{name} {number}".strip())
    return keys


def _refuse_swallowed_rows(cells: list[str], separator: str, where: str) -> None:
    """A stray quote runs on to the next one, and takes the rows between them with it."""
    for cell in cells:
        if "\n" in cell:
            mark, word = re.escape(separator), rf"[^\s{re.escape(separator)}]*+"
            row = rf"{PHOTO_ENDING} *{mark}|{mark}[^\n{mark}]*{PHOTO_ENDING}\n"
            if not any(map(is_photo_name, cells)):
                row += rf"|\n{word}\t|\n(?=\S{{0,80}}\d){word}{mark}"
            if re.search(row, cell):
                raise InputError(
                    f"{where}: a quote opens here and isn't closed before the next row; "
                    'put the whole caption in quotes, and write "" for each quote inside it'
                )


def _fit(cells: list[str], width: int, separator: str, where: str) -> list[str]:
    """Give a row as many cells as the first has."""
    if len(cells) == 2 and width == 3 and separator == "|":
        # One row of the common Flickr30k copy lacks its second bar.
        merged = _NUMBER_THEN_CAPTION.fullmatch(cells[1])
        cells = [cells[0], *merged.groups()] if merged else cells
    if len(cells) < width:
        raise InputError(f"{where}: only {len(cells)} of the table's {width} fields are there")
    if any(cells[width:]):
        raise InputError(
            f"{where}: more fields than the table's {width}; "
            f"put quotes around a caption that contains {separator!r}"
        )
    return cells[:width]


def _unpacked(cell: str) -> Any:
    """A list or an object, as JSON, Python or NumPy (without commas) would print it."""
    if cell[:1] in "[{" and ((is_list := _LIST_OF_STRINGS.fullmatch(cell)) or _OBJECT.match(cell)):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            strings = re.findall(_STRING, cell)
            return list(map(ast.literal_eval, strings)) if is_list else ast.literal_eval(cell)
    return cell
