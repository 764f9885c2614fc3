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
_BLANK = f"\n {_SEPARATORS}"
_LINES_SEARCHED = 30
# A photo's name, and the separator after it or, at the end of a line, before it.
_BESIDE_PHOTO = re.compile(
    rf'{PHOTO_ENDING}"?(?: *([,\t;|])| )|([,\t;|])[^,\t;|]*{PHOTO_ENDING}"? *$'
)

# Flickr's name.jpg#0, perhaps with a language as in #en#0; then the same without the number.
_NUMBERED_LINE = re.compile(
    r'(?P<quote>"?)(?P<image>[^\t"#]+\.\w++|\w+)(?:#(?P<language>[a-zA-Z_-]+))?#\d+(?P=quote)'
    r"(?P<separator> *[\t,;|]| |$)(?P<caption>.*)"
)
_PLAIN_LINE = re.compile(
    rf'(?P<quote>"?)(?P<image>[^\t,;|"]+?{PHOTO_ENDING}|[^\s,;|"]+(?="? *\t))(?P<language>)'
    r"(?P=quote)(?P<separator> *+\t| (?! *[,;|]))(?P<caption>[^\t]*)"
)
_COULD_BE_HEADER = re.compile(r"(?!.*://)\S*(?: \S+){0,2}")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_NUMBER_THEN_CAPTION = re.compile(r"(\d+)\s+(.+)", re.DOTALL)
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_OBJECT = re.compile(
    rf"(\[\s*)?\{{\s*{_STRING}\s*:|\[\s*{_STRING}\s*,(?!.*\]\s*\w[^\]'\"]*$)|\({_STRING},\s*(?:{_STRING}[\s,]*)*\)$"
)
_LIST_OF_STRINGS = re.compile(rf"\[\s*+(?:(?:{_STRING}|nan|NaN|None|null|<NA>)[\s,]*+)*+\]")


class _Unreadable:
    def __repr__(self) -> str:
        return "a damaged list or object"


def table_records(text: str, path: Path, columns: Columns) -> Records:
    """Find the header, which may lie below a title, or else the first row."""
    lines, given = io.StringIO(text).readlines(), set(map(plain, columns.values()))
    head = {n: line for n, line in enumerate(lines[:_LINES_SEARCHED]) if line.strip(_BLANK)}
    for index, line in head.items():
        if _NUMBERED_LINE.fullmatch(line.strip()):
            return _line_records(lines, _NUMBERED_LINE, path)
        for separator in () if _BESIDE_PHOTO.search(line) else _SEPARATORS:
            cells = _cells(line, separator)
            if len(cells) > 1 and any(_is_header(cell, given) for cell in cells):
                return list(_csv_records(lines, index, True, separator, path))
    first = next(iter(head), 0)
    for index, line in head.items():
        if found := _BESIDE_PHOTO.search(line):
            separator = found[1] or found[2] or "\t"
            above = [n for n in head if n < index and len(_cells(head[n], separator)) > 1]
            if above and all(
                _COULD_BE_HEADER.fullmatch(c) for c in _cells(head[above[-1]], separator)
            ):
                return list(_csv_records(lines, above[-1], True, separator, path))
            if not above and not re.search(PHOTO_ENDING, "".join(lines[:index])):
                first = index  # below a title
            if separator in line and not _PLAIN_LINE.fullmatch(lines[first].strip()):
                return list(_csv_records(lines, first, False, separator, path))
            break
    if _PLAIN_LINE.fullmatch(lines[first].strip()):
        return _line_records([""] * first + lines[first:], _PLAIN_LINE, path)
    raise InputError(
        f"{path}: not a known caption format. Expected JSON, Parquet, a table whose header names "
        f"the image, or lines of a name and a caption; the file starts with {lines[first][:60]!r}"
    )


def _is_header(cell: str, given: set[str]) -> bool:
    return names_images(cell) or plain(cell) in given or plain(cell) == "caption"


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in line.rstrip(f"\n {separator}").split(separator)]


def _line_records(lines: list[str], form: re.Pattern, path: Path) -> Records:
    rows = []
    for number, line in enumerate(lines, start=1):
        if not line.strip(_BLANK):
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
        rows.append((where, parts["image"], parts["language"] or "caption", _unpacked(caption)))
    blank: dict[str, Any] = {language: [] for _, _, language, _ in rows}
    return [(where, {"file_name": name, **blank, key: text}) for where, name, key, text in rows]


def _csv_records(
    lines: list[str], start: int, has_header: bool, separator: str, path: Path
) -> Iterator[tuple[str, dict]]:
    # Flickr30k's edition with bars has no quoting: a quote after "| " belongs to the caption.
    reader = csv.reader(
        lines[start:], delimiter=separator, skipinitialspace=separator != "|", strict=True
    )
    keys: list[str] = []
    where = f"{path}, line {start + 1}"
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            is_header = has_header and not keys
            keys = keys or _keys(cells, is_header)
            if any(cells) and not is_header:
                _refuse_swallowed_rows(cells, separator, where)
                fitted = _fit(cells, len(keys), separator, where)
                yield where, dict(zip(keys, map(_unpacked, fitted), strict=True))
            where = f"{path}, line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{where}: a quote is misplaced or never closed, the file is truncated, "
            f"or a field is too long ({error})"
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
            row = rf"[\n{mark}]\S*{PHOTO_ENDING} *{mark}|{mark}[^\n{mark}]*{PHOTO_ENDING}\n"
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
    if cell[:1] in "[{(" and ((is_list := _LIST_OF_STRINGS.fullmatch(cell)) or _OBJECT.match(cell)):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            strings = re.findall(_STRING, cell)
            return list(map(ast.literal_eval, strings)) if is_list else ast.literal_eval(cell)
        return _Unreadable()
    return cell
