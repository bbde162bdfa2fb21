"""The layout of a delimited file, from its first lines: separator, titles and header."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.feeds.headers import MOST_TITLE_LINES, HeaderFinder, column_names

_SEPARATORS = ",;\t|"
_ROWS_SAMPLED = 20


@dataclass(frozen=True)
class TextLayout:
    """What files must share to be read together."""

    separator: str
    names: tuple[str, ...]
    width: int  # The cells in a line: more than there are names, where lines end in a separator.
    is_padded: bool  # With a space after each separator.
    has_formulas: bool  # With cells such as ="007", which keep a spreadsheet from dropping zeros.


@dataclass(frozen=True)
class Head:
    layout: TextLayout
    lines: int  # Titles and header.
    titles: tuple[tuple[int, str], ...]
    text: bytes  # Of those lines.


def head_of(data: bytes, name: str, feed: Feed, finder: HeaderFinder) -> Head:
    """Most headers are among the first few lines, and looking no further keeps thousands of files quick."""
    if not data.strip():
        raise ReconError(f"{name} is empty, or is not text in lines. Check the export that made it.")
    head = _head_within(_ROWS_SAMPLED, data, name, feed, finder)
    is_found = not feed.has_header or finder.is_header(head.layout.names)
    return head if is_found else _head_within(MOST_TITLE_LINES + 1, data, name, feed, finder)


def _head_within(most_lines: int, data: bytes, name: str, feed: Feed, finder: HeaderFinder) -> Head:
    lines = data.split(b"\n", most_lines + _ROWS_SAMPLED)[: most_lines + _ROWS_SAMPLED]
    text = [line.decode() + "\n" for line in lines]
    separators = sorted(_SEPARATORS, key=lambda separator: -data.count(separator.encode(), 0, 4096))
    best: tuple[tuple[int, ...], str, int, list[tuple[int, list[str]]]] | None = None
    for separator in [feed.separator] if feed.separator else separators:
        records = _records(text, separator)
        fit, index = finder.best_header([cells for _, cells in records[:most_lines]])
        if records and (best is None or fit > best[0]):
            best = fit, separator, index, records
        if records and feed.has_header and finder.is_header(records[index][1]):
            break
    if best is None:
        raise ReconError(f"{name} does not start with lines of cells. Check the export that made it.")
    _, separator, index, records = best
    header, skip, titles = records[index][1], 0, 0
    if feed.has_header:
        skip, titles = records[index][0], records[index - 1][0] if index else 0
    names = column_names(header if feed.has_header else [""] * len(header))
    widths = Counter(len(cells) for _, cells in records[index + 1 : index + _ROWS_SAMPLED] if len(cells) >= len(names))
    body = b"\n".join(lines[titles:][:_ROWS_SAMPLED])
    layout = TextLayout(
        separator,
        names,
        widths.most_common(1)[0][0] if widths else len(names),
        is_padded=len(header) > 1 and body.count(f"{separator} ".encode()) * 4 > body.count(separator.encode()) * 3,
        has_formulas=b'="' in data,
    )
    listed = [(n, line.rstrip("\r\n")) for n, line in enumerate(text[:titles], 1) if line.strip(f'{separator}" \t\r\n')]
    return Head(layout, skip, tuple(listed), b"".join(line + b"\n" for line in lines[:skip]))


def _records(lines: Sequence[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each record's last line and cells, as far as they can be told."""
    reader, records = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    try:
        for cells in reader:
            records.append((reader.line_num, cells))
    except csv.Error:
        pass
    return records
