"""Delimited text: the Flickr token file, the Flickr CSVs and Hugging Face's metadata.csv."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from capblocks.data.readers.captions.rows import EXPECTED_COLUMNS, Columns, Row, find_columns
from capblocks.errors import InputError

_SEPARATORS = ",\t;|"
_LINES_SEARCHED_FOR_HEADER = 30

_TOKEN_LINE = re.compile(
    r'(?P<quote>"?)(?P<image>[^\t"#]+\.\w++|\w+)#\d+(?P=quote)'
    r"(?P<separator> *[\t,;|]| |$)(?P<caption>.*)"
)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_NUMBER_THEN_CAPTION = re.compile(r"(\d+)\s+(.+)", re.DOTALL)
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_LIST_OF_STRINGS = re.compile(rf"\[\s*+(?:{_STRING}[\s,]*+)*+\]")


def table_rows(text: str, path: Path) -> Iterator[Row]:
    """Recognise a table by its header, which may lie below a title, or by its `name#0` lines."""
    lines = io.StringIO(text).readlines()
    for index, line in enumerate(lines[:_LINES_SEARCHED_FOR_HEADER]):
        if _TOKEN_LINE.fullmatch(line.strip()):
            return _token_rows(lines, path)
        for separator in _SEPARATORS:
            headers = tuple(line.rstrip(f"\n {separator}").split(separator))
            if len(headers) > 1 and (columns := find_columns(headers, f"{path}, line {index + 1}")):
                return _csv_rows(lines, index + 1, separator, len(headers), columns, path)
    raise InputError(
        f"{path}: not a known caption format. Expected JSON, lines of 'name.jpg#0<tab>caption', "
        f"or a header with {EXPECTED_COLUMNS}; the file starts with {text.lstrip()[:60]!r}"
    )


def _token_rows(lines: list[str], path: Path) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        if not line.strip(f"\n {_SEPARATORS}"):
            continue
        where = f"{path}, line {number}"
        parts = _TOKEN_LINE.fullmatch(line.strip())
        if parts is None:
            raise InputError(f"{where}: expected 'name.jpg#0<tab>caption', found {line[:60]!r}")
        yield Row(where, parts["image"], [_token_caption(parts, where)])


def _token_caption(parts: re.Match[str], where: str) -> str:
    caption = parts["caption"].strip()
    separator = parts["separator"].strip(" ") or "\t"
    # The format has no quoting, so quotes are a spreadsheet's only where it would add them.
    quoted = _QUOTED.fullmatch(caption)
    if quoted and (parts["quote"] or '""' in caption or separator in caption):
        return quoted[1].replace('""', '"')
    if "\t" in caption:
        raise InputError(f"{where}: a tab inside the caption; remove it, or any third column")
    return caption


def _csv_rows(
    lines: list[str], start: int, separator: str, width: int, columns: Columns, path: Path
) -> Iterator[Row]:
    # Flickr30k's edition with bars has no quoting: a quote after "| " belongs to the caption.
    reader = csv.reader(
        islice(lines, start, None),
        delimiter=separator,
        skipinitialspace=separator != "|",
        strict=True,
    )
    where = f"{path}, line {start + 1}"
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            if any(cells):
                values = [
                    _caption_or_list(cell) if position in columns.texts else cell
                    for position, cell in enumerate(_fit(cells, width, separator, where))
                ]
                yield columns.row(values, where)
            where = f"{path}, line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{where}: a quote is misplaced or never closed, or the file is truncated ({error})"
        ) from error


def _fit(cells: list[str], width: int, separator: str, where: str) -> list[str]:
    """Give a row as many cells as the header has."""
    if len(cells) == 2 and width == 3 and separator == "|":
        # One row of the common Flickr30k copy lacks its second bar.
        merged = _NUMBER_THEN_CAPTION.fullmatch(cells[1])
        cells = [cells[0], *merged.groups()] if merged else cells
    if len(cells) < width:
        raise InputError(f"{where}: only {len(cells)} of the header's {width} fields are there")
    if any(cells[width:]):
        raise InputError(
            f"{where}: more fields than the header's {width}; "
            f"put quotes around a caption that contains {separator!r}"
        )
    return cells[:width]


def _caption_or_list(cell: str) -> str | list[str]:
    """Unpack a list of captions, as JSON, Python or NumPy (without commas) would print it."""
    if _LIST_OF_STRINGS.fullmatch(cell):
        with suppress(ValueError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(string) for string in re.findall(_STRING, cell)]
    return cell
