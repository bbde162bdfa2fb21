"""Works out the layout of a CSV file from its first lines: the separator, the header, and the titles above it."""

import contextlib
import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recon.connectors.base import ReadOptions
from recon.connectors.headers import MAX_TITLE_LINES, HeaderFinder, Score, name_columns
from recon.errors import ReconError

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class CsvLayout:
    """What files must share to be parsed together."""

    separator: str
    names: tuple[str, ...]
    width: int  # The cells in a line. There are more than names where the lines end in a separator.
    is_padded: bool  # Whether a space follows each separator.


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
    layout = _describe_layout(best, "".join(lines[title_lines:][:_SAMPLE_ROWS]), options.has_header)
    return CsvHead(layout, head_lines, sum(len(line) + 1 for line in raw_lines[:head_lines]), titles)


def _describe_layout(candidate: _Candidate, sample: str, has_header: bool) -> CsvLayout:
    """`sample` is the text of the header and the first rows."""
    _, separator, records, header = candidate
    cells = records[header].cells
    names = name_columns(cells if has_header else [""] * len(cells))
    rows = records[header + 1 : header + _SAMPLE_ROWS]
    widths = Counter(len(row.cells) for row in rows if len(row.cells) >= len(names))
    width = widths.most_common(1)[0][0] if widths else len(names)
    is_padded = len(names) > 1 and sample.count(f"{separator} ") > 0.75 * sample.count(separator)
    return CsvLayout(separator, names, width, is_padded)


def _split_records(lines: Sequence[str], separator: str) -> list[_Record]:
    """Split lines into records, up to the first that makes no sense with this separator."""
    reader, records = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with contextlib.suppress(csv.Error):
        for cells in reader:
            records.append(_Record(reader.line_num, cells))
    return records
