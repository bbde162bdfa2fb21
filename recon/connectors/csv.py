"""CSV and its relatives: their cells as text."""

import csv
import dataclasses
import functools
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO, cast

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from recon.connectors.base import Chunk, FileGroup
from recon.connectors.footers import Body, Lines
from recon.connectors.headers import MOST_TITLE_LINES, HeaderFinder, column_names
from recon.connectors.text import TextFile
from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.schema import SKIPPED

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


_LENIENT_ROWS = 65_536
_SHORTEST_DATE_AND_AMOUNT = 7
_MOST_BYTES_TOGETHER = 1 << 25
_ROW_INSIDE_CELL = r"[0-9]{1,4}[-/. ]\w{1,9}[-/. ][0-9]{2}"


class Delimited(FileGroup):
    """One large file, or many small ones of one layout."""

    has_headers = True

    def __init__(self, file: TextFile, head: Head, size: int | None, feed: Feed) -> None:
        """`size` is None for a file that is too large to be read together with others."""
        super().__init__([file.path], pl.Schema(dict.fromkeys(head.layout.names, pl.String)))
        self._files, self._layout, self._size, self._feed = [(file, head)], head.layout, size, feed
        self._is_regular: bool | None = None
        self._has_quotes = True  # Found out at each read. Without any, no cell spans lines.

    def absorbs(self, other: FileGroup) -> bool:
        if not isinstance(other, Delimited) or self._size is None or other._size is None:
            return False
        if other._layout != self._layout or self._size > _MOST_BYTES_TOGETHER:
            return False
        self.paths += other.paths
        self._files += other._files
        self._size += other._size
        return True

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        if self._size is not None:
            files = [(file, head, file.head()[0][len(head.text) :]) for file, head in self._files]
            self._has_quotes = any(b'"' in body for *_, body in files)
            yield from self._small(files)
            return
        file, head = self._files[0]
        with file.as_utf8() as path:
            scan = self._scan(path, head.lines)
            with open(path, "rb") as text:
                self._has_quotes = any(b'"' in block for block in iter(lambda: text.read(1 << 18), b""))
            if rows is None and (cells := self._strictly(scan)) is not None:
                lines = list(self._numbered(file, head, iter([cells])))
                yield from self._table(lambda: lines)
            elif rows is not None and self._can_stream(scan, path):
                yield from self._table(lambda: self._numbered(file, head, scan.collect_batches(chunk_size=rows)))
            else:
                yield from self._leniently(file, head, functools.partial(open, path, encoding="utf-8-sig"), not rows)

    def _strictly(self, query: pl.LazyFrame) -> pl.DataFrame | None:
        """None where Polars' parser would not do."""
        try:
            return None if self._layout.is_padded else query.collect()
        except pl.exceptions.PolarsError:
            return None

    def _can_stream(self, scan: pl.LazyFrame, path: str) -> bool:
        """Found out before the first batch is handed on. Polars sees a ragged line only if it reads every column."""
        if self._is_regular is None:
            self._is_regular = self._strictly(scan.select(pl.all().null_count())) is not None
        return self._is_regular

    def _scan(self, source: str | bytes, skip_lines: int) -> pl.LazyFrame:
        return pl.scan_csv(
            source,
            has_header=False,
            separator=self._layout.separator,
            skip_lines=skip_lines,
            schema={str(number): pl.String for number in range(self._layout.width)},
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
        )

    def _small(self, files: Sequence[tuple[TextFile, Head, bytes]]) -> Iterator[Chunk]:
        """One parse for all. If Polars refuses, halving finds the files that need the lenient one."""
        bodies = [body if body.endswith(b"\n") or not body else body + b"\n" for _, _, body in files]
        first = self._layout.separator.join("x" * self._layout.width).encode() + b"\n"  # Sets the width.
        ends = np.cumsum([body.count(b"\n") for body in bodies])
        if (cells := self._strictly(self._scan(b"".join([first, *bodies]), 0))) is not None:
            cells = cells.slice(1)
            starts = np.arange(cells.height + 1) if cells.height == ends[-1] else _lines_before(cells)
            if cells.height < ends[-1] and not np.isin(ends[:-1], starts).all():
                cells = None  # A quote runs on from one file into the next.
        if cells is None:
            if len(files) > 1:
                yield from itertools.chain(self._small(files[: len(files) // 2]), self._small(files[len(files) // 2 :]))
            else:
                file, head, body = files[0]
                yield from self._leniently(file, head, lambda: io.StringIO((head.text + body).decode(), None), True)
            return
        line = starts[:-1]
        number = np.searchsorted(ends, line, "right").astype(np.uint32)
        offsets = np.array([head.lines + 1 for _, head, _ in files]) - np.concatenate([[0], ends[:-1]])
        chunk = self._chunk(cells, [(file, head) for file, head, _ in files], True, None)
        chunk = chunk if len(files) == 1 else dataclasses.replace(chunk, file=number)
        lines = [Lines(chunk, 0, lambda: pl.Series(line + offsets[number]))]
        yield from self._table(lambda: lines)

    def _numbered(self, file: TextFile, head: Head, batches: Iterator[pl.DataFrame]) -> Iterator[Lines]:
        start, line, last = 0, head.lines + 1, None
        for cells in batches:
            if last is not None:
                line += int(_lines_before(last)[-1]) if self._has_quotes else last.height
            chunk = self._chunk(cells, [(file, head)], last is None, None)
            yield Lines(chunk, start, functools.partial(_line_numbers, cells, line))
            start, last = start + cells.height, cells

    def _leniently(
        self, file: TextFile, head: Head, open_text: Callable[[], TextIO], is_whole: bool
    ) -> Iterator[Chunk]:
        """For stray quotes, spaces around quotes and lines with too many cells, which Polars' parser refuses."""

        def read() -> Iterator[Lines]:
            with open_text() as text:
                separator, start, line = self._layout.separator, 0, head.lines + 1
                reader = csv.reader(
                    itertools.islice(text, head.lines, None), delimiter=separator, skipinitialspace=True
                )
                while True:
                    try:
                        records = pl.Series(
                            pa.array(list(itertools.islice(reader, _LENIENT_ROWS)), pa.list_(pa.string()))
                        )
                    except csv.Error:
                        raise _unclosed(file.name, f"above line {head.lines + reader.line_num:,}") from None
                    joined = records.list.join(separator)
                    numbers = _line_numbers(joined.to_frame(), line)
                    self._check_quotes(file, joined, numbers)
                    cells = records.to_frame("cells").select(
                        pl.col("cells").list.get(n, null_on_oob=True).replace("", None).alias(str(n))
                        for n in range(self._layout.width)
                    )
                    too_long = joined.set(records.list.len() <= self._layout.width, None)
                    yield Lines(self._chunk(cells, [(file, head)], start == 0, too_long), start, numbers.clone)
                    if len(records) < _LENIENT_ROWS:
                        return
                    start, line = start + len(records), head.lines + reader.line_num + 1

        whole = list(read()) if is_whole else None
        return self._table(read if whole is None else lambda: whole)

    def _check_quotes(self, file: TextFile, records: pl.Series, numbers: pl.Series) -> None:
        """A quote that is never closed swallows the payments after it."""
        lines = (
            records.to_frame("text").with_columns(line=numbers).filter(pl.col("text").str.contains("\n", literal=True))
        )
        text = pl.col("text")
        is_row = text.str.count_matches(self._layout.separator, literal=True) >= len(self._layout.names) - 1
        inside = lines.with_columns(text.str.split("\n").list.slice(1)).explode("text")
        swallowed = inside.filter(is_row & text.str.contains(_ROW_INSIDE_CELL))
        total = lines.filter(text.str.count_matches(self._layout.separator, literal=True) >= self._layout.width)
        if (found := swallowed.join(total, on="line", how="semi")).height:
            raise _unclosed(file.name, f"on line {found['line'].sort()[0]:,}")

    def _chunk(
        self, cells: pl.DataFrame, files: Sequence[tuple[TextFile, Head]], is_first: bool, too_long: pl.Series | None
    ) -> Chunk:
        layout, flaws = self._layout, None
        if layout.width > len(layout.names):
            has_more = pl.any_horizontal(pl.nth(range(len(layout.names), layout.width)).str.strip_chars() != "")
            text = pl.concat_str(pl.all().fill_null(""), separator=layout.separator)
            filled = cells.select(pl.when(has_more).then(text)).to_series()
            too_long = filled if too_long is None else too_long.fill_null(filled)
        if too_long is not None and too_long.is_not_null().any():
            reason = pl.lit(f"line has more than the {len(layout.names)} cells of the header; a quote may be missing")
            flaws = too_long.to_frame("value").with_columns(reason=pl.when(pl.col("value").is_not_null()).then(reason))
        if layout.has_formulas:
            cells = cells.select(pl.all().str.replace(r'^="([^"]*)"$', "${1}"))
        titles = [(file.name, *title) for file, head in files for title in head.titles if is_first]
        used = {("encoding", file.encoding) for file, _ in files}
        return Chunk(
            pl.DataFrame(dict(zip(layout.names, cells, strict=False))),
            [file.name for file, _ in files],
            flaws=flaws,
            skipped=pl.DataFrame(titles, SKIPPED, orient="row") if titles else pl.DataFrame(schema=SKIPPED),
            conventions=frozenset({*used, ("separator", layout.separator)}),
        )

    def _table(self, lines: Callable[[], Iterable[Lines]]) -> Iterator[Chunk]:
        return Body(
            lambda: map(self._checked, lines()), self._feed, self._layout.names, self._layout.separator
        ).chunks()

    def _checked(self, lines: Lines) -> Lines:
        """Two stray quotes in one column make a well-formed cell, of the end of one row and the start of another."""
        chunk, width, gap = lines.chunk, self._layout.width, f"\\x{ord(self._layout.separator):02x}"
        cell = f"[^{gap}\\n]*"
        for before, column in enumerate(chunk.rows if self._has_quotes else ()):
            if cast(int, column.str.len_bytes().max() or 0) < width + _SHORTEST_DATE_AND_AMOUNT:
                continue
            if (has_lines := column.str.contains("\n", literal=True)).any():
                ends = rf"^(?:{cell}{gap}){{{width - 1 - before}}}{cell}\n(?s:.*\n)?(?:{cell}{gap}){{{before}}}{cell}$"
                texts = column.filter(has_lines)
                has_rows = texts.str.contains(ends) & texts.str.contains(_ROW_INSIDE_CELL)
                for row in has_lines.arg_true().filter(has_rows).head(1):
                    raise _unclosed(chunk.files[chunk.file_of_rows()[row]], f"on line {lines.numbers()[row]:,}")
        return lines


def _lines_before(cells: pl.DataFrame) -> NDArray[np.int64]:
    """For each record, and for the end: how many lines precede it, since a quoted cell may span several."""
    breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True).fill_null(0)).cast(pl.Int64)
    return np.concatenate([[0], cells.lazy().select((breaks + 1).cum_sum()).collect().to_series().to_numpy()])


def _line_numbers(cells: pl.DataFrame, first: int) -> pl.Series:
    return pl.Series(_lines_before(cells)[:-1] + first)


def _unclosed(file: str, where: str) -> ReconError:
    return ReconError(f"{file} opens a quote {where} that runs on into the lines after it. Close or remove it.")
