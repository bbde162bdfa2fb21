"""Turns a web page's tables into CSV. Many banks' "Excel" downloads are such pages, with a name that ends in .xls.

As in a spreadsheet that opens the page, the rows of all its tables stand one below the other. So titles, headers and
totals are found as in any CSV file, and a line's number is that of its row.
"""

import collections
import csv
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recon.connectors.base import ReadOptions
from recon.connectors.text import TextFile
from recon.errors import ReconError, first_line
from recon.scratch import ScratchFolder

if TYPE_CHECKING:
    from lxml.etree import _Element

MAX_COLUMNS = 1000
SEPARATOR = "\t"

_START = re.compile(
    rb"\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype\s+html|html|head|meta|style|title|body|table|div|h[1-6]|p|b|br"
    rb"|center|font|span|link|script)[\s>/]",
    re.IGNORECASE | re.DOTALL,
)
_ROW_OR_END = re.compile(rb"<(?:(tr)[\s>]|/(?:table|body|html)\s*>)", re.IGNORECASE)
_NUMBER = re.compile(r"\D{0,5}(?![0-9]{1,4}\.[0-9]{1,2}\.[0-9]{2}|[0-9]{8}$)[0-9][0-9.,' ]*\D{0,5}")  # But no date.

Spanning = dict[int, tuple[int, str]]  # For a column, how many more rows a cell above it covers, and with what text.


def is_html(start: bytes) -> bool:
    return _START.match(start) is not None


@dataclass(frozen=True)
class HtmlTables:
    """Iterating gives the page's name, once, with the path of its rows as tab-separated UTF-8."""

    path: str
    options: ReadOptions

    def __iter__(self) -> Iterator[tuple[str, str]]:
        file = TextFile(self.path, self.options)
        file.read_head()
        with ScratchFolder(self.options.temp_dir) as scratch:
            with file.as_utf8() as page, open(scratch.path / "table", "w", encoding="utf-8", newline="") as table:
                csv.writer(table, delimiter=SEPARATOR, lineterminator="\n").writerows(_read_rows(page, file.name))
                if not table.tell():
                    raise ReconError(f"{file.name} is a web page without a table. Check the export that made it.")
            yield file.name, table.name


def _read_rows(path: str, name: str) -> Iterator[list[str]]:
    from lxml import etree

    _check_whole(path, name)
    spanning: Spanning = {}
    with open(path, "rb") as page:
        events = etree.iterparse(page, tag=("tr", "table"), html=True, encoding="utf-8", remove_comments=True)
        try:
            for _, element in events:
                if element.tag == "tr":
                    yield _read_row(element, spanning, name)
                else:
                    spanning.clear()
                # A table within a cell has given its rows by now, and must not count as that cell's text too.
                element.clear(keep_tail=True)
                while element.tag == "tr" and element.getprevious() is not None:
                    del element.getparent()[0]
        except etree.XMLSyntaxError as error:
            raise ReconError(f"{name} is not a web page that can be read ({first_line(error)}).") from None
        # The parser mends what it can, but gives up without raising at one of its limits.
        for failure in events.error_log.filter_from_fatals():
            raise ReconError(f"{name} cannot be read past line {failure.line} ({failure.message.strip()}).")


def _check_whole(path: str, name: str) -> None:
    """The parser would close a table that has been cut short, whose last amount might then have lost digits."""
    with open(path, "rb") as page, mmap.mmap(page.fileno(), 0, access=mmap.ACCESS_READ) as text:
        last = collections.deque(_ROW_OR_END.finditer(text), maxlen=1)
        is_cut = bool(last) and last.pop()[1] is not None
    if is_cut:
        raise ReconError(f"{name} ends inside a table, so it is cut short. Fetch it again.")


def _read_row(row: "_Element", spanning: Spanning, name: str) -> list[str]:
    """A cell that spans columns stands in the first of them.

    One that spans rows, such as a day's date, stands in each. A number does so only once, since it may be money.
    """
    cells = {column: text for column, (_, text) in spanning.items()}
    for column, (rows, text) in list(spanning.items()):
        if rows > 1:
            spanning[column] = rows - 1, text
        else:
            del spanning[column]
    column = 0
    for cell in row.iter("td", "th"):
        while column in cells:
            column += 1
        text, columns, rows = _read_text(cell), _read_span(cell, "colspan"), _read_span(cell, "rowspan")
        if column + columns > MAX_COLUMNS:
            raise ReconError(f"{name}: the row on line {cell.sourceline} is wider than {MAX_COLUMNS:,} columns.")
        for step in range(columns):
            cells[column + step] = "" if step else text
            if rows > 1:
                spanning[column + step] = rows - 1, "" if step or _NUMBER.fullmatch(text) else text
    return [cells.get(column, "") for column in range(max(cells, default=-1) + 1)]


def _read_text(cell: "_Element") -> str:
    if not len(cell):
        return " ".join((cell.text or "").split())
    return " ".join("".join(_iterate_text(cell)).split())


def _iterate_text(element: "_Element") -> Iterator[str]:
    gap = " " if element.tag in ("br", "p", "div", "li") else ""
    yield gap
    if element.tag not in ("script", "style"):
        yield element.text or ""
    for child in element:
        yield from _iterate_text(child)
        yield child.tail or ""
    yield gap


def _read_span(cell: "_Element", name: str) -> int:
    span = cell.get(name)
    return max(int(span), 1) if span and re.fullmatch(r"\s*[0-9]{1,9}\s*", span) else 1
