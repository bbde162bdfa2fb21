"""Works out the layout of a CSV file from its first lines: the separator, the header, and the titles above it."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recon.connectors.base import ReadOptions
from recon.connectors.headers import MAX_TITLE_LINES, HeaderFinder, Score, find_header, name_columns
from recon.errors import ReconError

MAX_LINE_BYTES = 2**20
MAX_EMPTY_BYTES = 2**20  # Of nothing but line ends, one after the other.
FIGURE = r"^\W*[0-9][0-9.,' ]*\W*$"

_BLOCK_BYTES = 2**18
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class CsvLayout:
    """What files must share to be parsed together."""

    separator: str
    names: tuple[str, ...]
    width: int  # The cells in a line. There are more than names where the lines end in a separator.
    is_padded: bool  # Whether a space follows each separator.
    text_runs_on: bool = False  # Whether the last column is text that most lines spread over further cells.


@dataclass(frozen=True)
class CsvHead:
    """What stands above a file's rows."""

    layout: CsvLayout
    lines: int  # How many lines the titles and the header take up.
    size: int  # The same in bytes of UTF-8.
    titles: tuple[tuple[int, str], ...]  # The line number and the text of each.


class _Record(NamedTuple):
    last_line: int  # A quoted cell may span several.
    cells: list[str]


class _Candidate(NamedTuple):
    """The first lines as one separator splits them."""

    score: Score
    separator: str
    records: list[_Record]
    header: int  # Its index in `records`.


def find_head(data: bytes, name: str, options: ReadOptions) -> CsvHead:
    """Find the head in the first bytes of the file `name`."""
    if not data.strip():
        raise ReconError(f"{name} is empty, or is not text in lines. Check the export that made it.")
    finder = HeaderFinder(options)
    # Most headers are among the first few lines, and looking no further keeps thousands of files quick.
    head = _find_head_within(_SAMPLE_ROWS, data, name, options, finder)
    if not options.has_header or finder.is_header(head.layout.names):
        return head
    return _find_head_within(MAX_TITLE_LINES + 1, data, name, options, finder)


def _find_head_within(max_lines: int, data: bytes, name: str, options: ReadOptions, finder: HeaderFinder) -> CsvHead:
    raw_lines = data.split(b"\n", max_lines + _SAMPLE_ROWS)[: max_lines + _SAMPLE_ROWS]
    lines = [line.decode() + "\n" for line in raw_lines]
    commonest_first = sorted(_SEPARATORS, key=lambda separator: -data.count(separator.encode(), 0, 4096))
    candidates = []
    for separator in [options.separator] if options.separator else commonest_first:
        if records := _split_records(lines, separator):
            score, header = finder.find_best_line([record.cells for record in records[:max_lines]])
            candidates.append(_Candidate(score, separator, records, header))
            if options.has_header and finder.is_header(records[header].cells):
                break
    if not candidates:
        raise ReconError(f"{name} does not start with lines of cells. Check the export that made it.")
    best = max(candidates, key=lambda candidate: candidate.score)

    head_lines = best.records[best.header].last_line if options.has_header else 0
    title_lines = best.records[best.header - 1].last_line if options.has_header and best.header else 0
    titles = tuple(
        (number, line.rstrip("\r\n"))
        for number, line in enumerate(lines[:title_lines], 1)
        if line.strip(f'{best.separator}" \t\r\n')
    )
    layout = _describe_layout(best, "".join(lines[title_lines:][:_SAMPLE_ROWS]), options)
    return CsvHead(layout, head_lines, sum(len(line) + 1 for line in raw_lines[:head_lines]), titles)


def _describe_layout(candidate: _Candidate, sample: str, options: ReadOptions) -> CsvLayout:
    """`sample` is the text of the header and the first rows.

    The width decides which lines have a cell too many, as an unquoted separator gives them.

    | Header               | Most rows           | Width | Since                                          |
    | -------------------- | ------------------- | ----- | ---------------------------------------------- |
    | `date,amount`        | `02.03.,5,`         | 3     | The rows end in a separator.                   |
    | `date,debit,credit,` | `02.03.,5,`         | 3     | Only the header does.                          |
    | `date,amount,text`   | `02.03.,5,Ann,Rent` | 3     | The text runs on, and its cells can be joined. |
    """
    _, separator, records, header = candidate
    cells = records[header].cells
    names = name_columns(cells if options.has_header else [""] * len(cells))
    rows = [record.cells for record in records[header + 1 : header + _SAMPLE_ROWS]]
    titled = len(names)
    while options.has_header and titled > 1 and not cells[titled - 1].strip():
        if any(find_header(name, names) == names[titled - 1] for name in options.columns_of(*options.columns)):
            break
        titled -= 1
    rows = [row for row in rows if len(row) >= titled]
    widths = Counter(map(len, rows))
    width = min(widths, key=lambda width: (-widths[width], width), default=len(names))
    if not any(cell.strip() for row in rows for cell in row[width : len(names)] if not re.match(FIGURE, cell)):
        names = names[:width]
    is_padded = len(names) > 1 and sample.count(f"{separator} ") > 0.75 * sample.count(separator)
    if options.has_header and _does_text_run_on(rows, names, options):
        return CsvLayout(separator, names, len(names), is_padded, text_runs_on=True)
    return CsvLayout(separator, names, max(width, len(names)), is_padded)


def _does_text_run_on(rows: Sequence[Sequence[str]], names: Sequence[str], options: ReadOptions) -> bool:
    """Whether most rows have text past the header's end, and no text that could have pushed a debit to the credits."""
    longer = [row for row in rows if len(row) > len(names) and "".join(row[len(names) :]).strip()]
    if len(longer) < 2 or 2 * len(longer) <= len(rows):
        return False
    found = [find_header(name, names) for name in options.columns_of(*(options.columns.keys() - {"description"}))]
    amounts = [names.index(name) for it in options.amount_columns if (name := find_header(it, names)) is not None]
    if names[-1] in found or not amounts:
        return False
    if any(re.fullmatch("[0-9]{1,3}(?:[.][0-9]+)?", row[n + 1]) for row in longer for n in amounts[-1:]):
        return False  # These may be the decimals or the thousands of an amount that lacks its quotes.
    return len(amounts) == 1 or not any(re.search(r"[^\W\d]", cell) for row in longer for cell in row[: max(amounts)])


def check_lines(path: str, name: str) -> bool:
    """Refuse a file whose lines would take memory beyond all measure, and say whether it has any quote."""
    has_quotes, line_bytes, empty_bytes = False, 0, 0
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            has_quotes = has_quotes or b'"' in block
            first_end = block.find(b"\n")
            line_bytes += len(block) if first_end < 0 else first_end
            empty_bytes = 0 if block.strip(b"\r\n") else empty_bytes + len(block)
            if line_bytes > MAX_LINE_BYTES or empty_bytes > MAX_EMPTY_BYTES:
                what = "a line" if line_bytes > MAX_LINE_BYTES else "a run of empty lines"
                raise ReconError(f"{name} has {what} of more than 1 MiB. Check the export that made it.")
            if first_end >= 0:
                line_bytes = len(block) - block.rfind(b"\n") - 1
    return has_quotes


def _split_records(lines: Sequence[str], separator: str) -> list[_Record]:
    """Split lines into records, up to the first that makes no sense with this separator."""
    reader, records = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with contextlib.suppress(csv.Error):
        for cells in reader:
            records.append(_Record(reader.line_num, cells))
    return records
