"""Cells as spreadsheets save them in any language: the encoding, separator, decimal mark and currency all vary."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from berth.model.errors import BadInput

_NUMBER = re.compile(r"(?P<number>[0-9.,][0-9.,\s']*(?:[eE][+-]?[0-9]{1,2})?)\s*(?P<unit>[A-Za-z/ ]*)")
_CURRENCY = re.compile(r"[A-Z]{0,2}\$|[¢-¥₠-₿元円]|(?<![A-Za-z])(?:[A-Z]{3}|zł|Kč|kr\.?|Ft)(?![A-Za-z])")
# No thousands are written like these: 0,125 or 3,75 or 1,2345.
_CLEAR_FRACTION = re.compile(r"(?<![0-9.,])0([.,])[0-9]|[0-9]([.,])(?:[0-9]{1,2}|[0-9]{4,})(?![0-9.,])")
_LINES_FOR_THE_SEPARATOR = 10


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    rows: list[Row]  # but the blank ones
    separator: str


def read_sheet(data: bytes) -> Sheet:
    text = _decoded(data)
    hint = re.match(r"\s*sep=(.)\r?\n", text)  # Excel's
    # A title may come first, and a row may have decimal commas. The headings have the most separators between words.
    lines = re.split("[\r\n]+", text.strip(), maxsplit=_LINES_FOR_THE_SEPARATOR)[:_LINES_FOR_THE_SEPARATOR]
    headings = max(lines, key=lambda line: len(re.findall(r"[^\d\s,;][ ]*[,;\t][ \"]*[^\W\d]", line)))
    separator = hint[1] if hint else max(",;\t", key=headings.count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise BadInput(str(error), f"line {reader.line_num}") from None
    return Sheet(rows[1:] if hint else rows, separator)


def decimal_mark(numbers: Iterable[str], separator: str) -> str:
    """As the cells that leave no doubt have it. Without any, semicolons go with decimal commas."""
    marks = Counter(found[1] or found[2] for cell in numbers if (found := _CLEAR_FRACTION.search(cell)))
    return marks.most_common(1)[0][0] if marks else "," if separator == ";" else "."


def without_currency(text: str) -> str:
    return _CURRENCY.sub("", text).strip()


def number_and_unit(cell: str, mark: str, *, may_be_thousands: bool) -> tuple[str, str] | None:
    """The number with a decimal point and no grouping, and the unit after it. None if the cell is no number."""
    if not (parts := _NUMBER.fullmatch(cell)):
        return None
    number, grouping = re.sub(r"[\s']", "", parts["number"]), "." if mark == "," else ","
    is_grouped = re.fullmatch(rf"[1-9][0-9]{{0,2}}(\{grouping}[0-9]{{3}})+([.,][0-9]+)?", number)
    if is_grouped and (may_be_thousands or mark in number):
        number = number.replace(grouping, "")
    number = number.replace(",", ".")
    is_a_number = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", number)
    return (number, parts["unit"].strip()) if is_a_number else None


def _decoded(data: bytes) -> str:
    if data.startswith(b"PK\x03\x04"):
        raise BadInput("this is a workbook: save it as CSV")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
