"""Reads the cells of CSV files and their relatives as text.

Polars parses a file if it can. If it refuses, because of a stray quote or a line with too many cells, or if the cells
are padded with spaces, Python's lenient `csv` module does. Both give `_Records`, which are treated alike from there on.
"""

import csv
import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TextIO

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from recon import tuning
from recon.connectors.base import TOO_MANY_CELLS, Chunk, FileGroup, ReadOptions
from recon.connectors.csv_layout import FIGURE, MAX_LINE_BYTES, CsvHead, CsvLayout, check_lines
from recon.connectors.footers.lines import Lines
from recon.connectors.footers.table import skip_other_lines
from recon.connectors.text import TextFile
from recon.errors import ReconError
from recon.schema import SKIPPED

_MIN_DATE_AND_AMOUNT_BYTES = 7
_DATE = r"[0-9]{1,4}[-/. ]\w{1,9}[-/. ][0-9]{2}"


class _File(NamedTuple):
    text: TextFile
    head: CsvHead


@dataclass(frozen=True)
class _Records:
    """Some records as a parser gives them. A record is a line, or several where a quoted cell spans them."""

    cells: pl.DataFrame  # As many columns as the layout is wide.
    line_numbers: Callable[[], pl.Series]  # Each one's first line in its file. It is seldom needed.
    has_quotes: bool  # If the text has none, no cell spans lines or is a formula.
    is_well_formed: bool = True  # Whether Polars parsed it.
    file: NDArray[np.integer] | None = None  # Each one's file, where there are several.
    too_long: pl.Series | None = None  # The text of those that have more cells than `cells` can hold.
    all_cells: pl.Series | None = None  # Each one's cells as a list, from the lenient parser.


_Parse = Callable[[], Iterable[_Records]]  # Goes through all the records, as often as it is called.


class CsvFiles(FileGroup):
    """One large file, or many small ones of one layout."""

    has_headers = True

    def __init__(self, file: TextFile, head: CsvHead, size: int | None, options: ReadOptions) -> None:
        """`size` is the length of the file's text in bytes, if its head was all of it."""
        super().__init__([file.path], _make_schema(head.layout.names))
        self._files, self._layout, self._options = [_File(file, head)], head.layout, options
        self._is_small = size is not None and size <= tuning.SMALL_TEXT_FILE_BYTES
        self._size = size or 0
        self._can_stream: bool | None = None  # Whether Polars takes the large file, once that has been tried.

    def absorbs(self, other: FileGroup) -> bool:
        if not (isinstance(other, CsvFiles) and self._is_small and other._is_small):
            return False
        if other._layout != self._layout or self._size > tuning.TEXT_GROUP_BYTES:
            return False
        self.paths += other.paths
        self._files += other._files
        self._size += other._size
        return True

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        if self._is_small:
            yield from self._read_small(self._files, [_read_body(file) for file in self._files])
            return
        with self._files[0].text.as_utf8() as path:
            yield from self._read_large(self._files[0], path, rows)

    def _read_small(self, files: Sequence[_File], bodies: Sequence[bytes]) -> Iterator[Chunk]:
        """Parse all the files at once. If Polars refuses, halving finds those that need the lenient parser."""
        if records := _parse_together(files, bodies, self._layout):
            yield from self._to_chunks(files, lambda: [records], keep=True)
        elif len(files) == 1:
            lenient = functools.partial(_parse_leniently, files[0], lambda: io.StringIO(bodies[0].decode(), None), 0)
            yield from self._to_chunks(files, lenient, keep=True)
        else:
            half = len(files) // 2
            yield from self._read_small(files[:half], bodies[:half])
            yield from self._read_small(files[half:], bodies[half:])

    def _read_large(self, file: _File, path: str, rows: int | None) -> Iterator[Chunk]:
        has_quotes = check_lines(path, file.text.name)
        scan = _scan(path, self._layout, file.head.lines)
        batches: Callable[[], Iterable[pl.DataFrame]] | None = None
        if rows is None:
            if (cells := _try_collect(scan, self._layout)) is not None:
                batches = functools.partial(iter, [cells])
        else:
            # This must be known before the first chunk is handed on. Polars sees a long line only in a full read.
            if self._can_stream is None:
                self._can_stream = _try_collect(scan.select(pl.all().null_count()), self._layout) is not None
            if self._can_stream:
                batches = functools.partial(scan.collect_batches, chunk_size=rows)
        if batches is None:
            open_text = functools.partial(open, path, encoding="utf-8-sig")
            parse = functools.partial(_parse_leniently, file, open_text, file.head.lines)
        else:
            parse = functools.partial(_number_batches, batches, scan.collect_schema(), file.head.lines + 1, has_quotes)
        return self._to_chunks([file], parse, keep=rows is None)

    def _to_chunks(self, files: Sequence[_File], parse: _Parse, keep: bool) -> Iterator[Chunk]:
        """Telling rows from footers may take several passes. With `keep`, they share one parse in memory."""

        def lines() -> Iterator[Lines]:
            start = 0
            for number, records in enumerate(parse()):
                _check_quotes(records, files, self._layout)
                chunk = _make_chunk(records, files, with_titles=number == 0)
                yield Lines(chunk, start, records.line_numbers, records.all_cells)
                start += records.cells.height

        passes = functools.partial(iter, list(lines())) if keep else lines
        return skip_other_lines(passes, self._options, self._layout.names, self._layout.separator)


@functools.lru_cache(16)
def _make_schema(names: tuple[str, ...]) -> pl.Schema:
    """Thousands of files may have one header, and a schema is slow to make."""
    return pl.Schema(dict.fromkeys(names, pl.String))


def _read_body(file: _File) -> bytes:
    """Read the lines below a small file's header."""
    body = file.text.read_head()[0][file.head.size :]
    return body + b"\n" if body and not body.endswith(b"\n") else body


def _scan(source: str | bytes, layout: CsvLayout, skip_lines: int) -> pl.LazyFrame:
    return pl.scan_csv(
        source,
        has_header=False,
        separator=layout.separator,
        skip_lines=skip_lines,
        schema={str(number): pl.String for number in range(layout.width)},
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
    )


def _try_collect(query: pl.LazyFrame, layout: CsvLayout) -> pl.DataFrame | None:
    """Run a query on a scan. None means that the text needs the lenient parser."""
    try:
        return None if layout.is_padded or layout.text_runs_on else query.collect()
    except pl.exceptions.PolarsError:
        return None


def _number_batches(
    batches: Callable[[], Iterable[pl.DataFrame]], schema: pl.Schema, line: int, has_quotes: bool
) -> Iterator[_Records]:
    """Give line numbers to the batches of one file, whose first record is on `line`."""
    previous = None
    for cells in batches():
        if previous is not None:
            line += int(_count_lines_before(previous)[-1]) if has_quotes else previous.height
        yield _Records(cells, functools.partial(_number_lines, cells, line, has_quotes), has_quotes)
        previous = cells
    if previous is None:  # The titles may still state a total.
        yield _Records(pl.DataFrame(schema=schema), lambda: pl.Series(dtype=pl.Int64), has_quotes)


def _parse_together(files: Sequence[_File], bodies: Sequence[bytes], layout: CsvLayout) -> _Records | None:
    """Have Polars parse small files as one text. None means that some file needs the lenient parser."""
    width_setter = layout.separator.join("x" * layout.width).encode() + b"\n"  # Polars goes by the first line.
    text = b"".join([width_setter, *bodies])
    if (cells := _try_collect(_scan(text, layout, 0), layout)) is None:
        return None
    cells = cells.slice(1)
    # Lines are counted from 0 through all the bodies here.
    file_bounds = np.cumsum([0, *(body.count(b"\n") for body in bodies)])
    record_bounds = np.arange(cells.height + 1)
    if cells.height != file_bounds[-1]:
        record_bounds = _count_lines_before(cells)
        if not np.isin(file_bounds[:-1], record_bounds).all():
            return None  # A quote runs on from one file into the next.
    line = record_bounds[:-1]
    file = np.searchsorted(file_bounds[1:], line, "right").astype(np.uint32)
    offsets = np.array([each.head.lines + 1 for each in files]) - file_bounds[:-1]
    return _Records(cells, lambda: pl.Series(line + offsets[file]), b'"' in text, file=file if len(files) > 1 else None)


def _parse_leniently(file: _File, open_text: Callable[[], TextIO], skip_lines: int) -> Iterator[_Records]:
    """Parse with the `csv` module. The rows start after `skip_lines` of the text."""
    layout, size = file.head.layout, tuning.LENIENT_CHUNK_ROWS
    columns = [
        pl.col("cells").list.get(number, null_on_oob=True).replace("", None).alias(str(number))
        for number in range(layout.width)
    ]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # Both parsers must take the same cells.
    with open_text() as text:
        reader = csv.reader(itertools.islice(text, skip_lines, None), delimiter=layout.separator, skipinitialspace=True)
        while True:
            first_line = file.head.lines + reader.line_num + 1
            try:
                records = pl.Series(pa.array(list(itertools.islice(reader, size)), pa.list_(pa.string())))
            except csv.Error:  # A cell has outgrown the module's limit.
                raise _open_quote_error(file, f"above line {file.head.lines + reader.line_num:,}") from None
            whole = records.list.join(layout.separator)
            if layout.text_runs_on:
                records = _join_last_cells(records, layout)
            yield _Records(
                records.to_frame("cells").select(columns),
                functools.partial(_number_lines, whole.to_frame(), first_line),
                has_quotes=True,
                is_well_formed=False,
                too_long=whole.set(records.list.len() <= layout.width, None),
                all_cells=records,
            )
            if len(records) < size:
                return


def _join_last_cells(records: pl.Series, layout: CsvLayout) -> pl.Series:
    """Give the cells past the header's end to its last column, unless an amount may be among them."""
    cells, last = pl.col("cells"), layout.width - 1
    joined = pl.concat_list(cells.list.head(last), cells.list.slice(last).list.join(" ").str.strip_chars())
    may_be_shifted = cells.list.get(last, null_on_oob=True).str.contains(FIGURE)
    runs_on = (cells.list.len() > layout.width) & ~may_be_shifted
    return records.to_frame("cells").select(pl.when(runs_on).then(joined).otherwise(cells)).to_series()


def _check_quotes(records: _Records, files: Sequence[_File], layout: CsvLayout) -> None:
    """Stop if a stray quote has taken the next payments into its cell.

    The sign is a record with a separator inside a cell, and a later line that has a date and a row's worth of cells.
    Text that is well formed gets the benefit of the doubt, unless its first and last lines are both exactly rows.

    | Record, under the header `id,memo,date`    | Verdict                                      |
    | ------------------------------------------ | -------------------------------------------- |
    | `1,"Rent⏎March",2026-03-02`                | It is a memo of two lines.                   |
    | `1,"Rent⏎flat 2, March",2026-03-02`        | So is this, since its first line is no row.  |
    | `1,"Joe,2026-03-02⏎2,a 27",2026-03-03`     | Stop: two stray quotes have joined two rows. |
    | `1,"Joe⏎2,Ann,2026-03-03⏎3,Bob,2026-03-04` | Stop: the quote is never closed.             |
    """
    if not records.has_quotes:
        return
    cells = records.cells if records.too_long is None else records.cells.with_columns(too_long=records.too_long)
    min_bytes = len(layout.names) + _MIN_DATE_AND_AMOUNT_BYTES  # A shorter cell cannot hold a row, whole or in halves.
    wide = [column for column in cells if (column.str.len_bytes() >= min_bytes).any()]
    spans_lines = pl.select(pl.any_horizontal(False, *(column.str.contains("\n", literal=True) for column in wide)))
    rows = spans_lines.to_series().arg_true()
    if rows.is_empty():
        return
    # A separator in a cell of one line was quoted on purpose, and is not counted.
    cell = pl.all()
    tidy = (
        pl.when(cell.str.contains("\n")).then(cell).otherwise(cell.str.replace_all(layout.separator, "", literal=True))
    )
    text = records.cells[rows].select(tidy).select(_join_cells(layout)).to_series()
    if records.too_long is not None:
        text = records.too_long.gather(rows).fill_null(text)

    def count_cells(line: pl.Expr) -> pl.Expr:
        return line.str.count_matches(layout.separator, literal=True) + 1

    record, line = pl.col("record"), pl.element()
    lines = record.str.split("\n")
    is_row = (count_cells(line) >= len(layout.names)) & line.str.contains(_DATE)
    has_rows = lines.list.slice(1).list.eval(is_row).list.any() & (count_cells(record) > layout.width)
    if records.is_well_formed:
        for outer in (lines.list.first(), lines.list.last()):
            has_rows &= (count_cells(outer) == layout.width) & outer.str.contains(_DATE)
    found = rows.filter(text.to_frame("record").select(has_rows).to_series())
    if not found.is_empty():
        file = files[0 if records.file is None else records.file[found[0]]]
        raise _open_quote_error(file, f"on line {records.line_numbers()[found[0]]:,}")


def _open_quote_error(file: _File, where: str) -> ReconError:
    return ReconError(
        f"{file.text.name} opens a quote {where} that runs on into the lines after it. Close or remove it."
    )


def _make_chunk(records: _Records, files: Sequence[_File], with_titles: bool) -> Chunk:
    layout = files[0].head.layout
    columns = records.cells.get_columns()
    if records.has_quotes:
        columns = [_unwrap_formulas(column) for column in columns]
    titles = [(file.text.name, *title) for file in files for title in file.head.titles] if with_titles else []
    encodings = {("encoding", file.text.encoding) for file in files}
    return Chunk(
        pl.DataFrame(dict(zip(layout.names, columns, strict=False))),
        [file.text.name for file in files],
        records.file,
        malformed_lines=_find_long_lines(records, layout),
        skipped=pl.DataFrame(titles, SKIPPED, orient="row") if titles else pl.DataFrame(schema=SKIPPED),
        conventions=frozenset({*encodings, ("separator", layout.separator)}),
    )


def _unwrap_formulas(column: pl.Series) -> pl.Series:
    """Read `="007"` as `007`. Exports write that to keep a spreadsheet from dropping the zeros."""
    return column.str.replace(r'^="([^"]*)"$', "${1}") if column.str.starts_with('="').any() else column


def _find_long_lines(records: _Records, layout: CsvLayout) -> pl.DataFrame | None:
    """Give the text and a reason for each record that has more cells than the header, or None if none has."""
    too_long = records.too_long
    if layout.width > len(layout.names):  # The lines end in a separator, and nothing may follow it.
        has_more = pl.any_horizontal(pl.nth(range(len(layout.names), layout.width)).str.strip_chars() != "")
        overfull = records.cells.select(pl.when(has_more).then(_join_cells(layout))).to_series()
        too_long = overfull if too_long is None else too_long.fill_null(overfull)
    if too_long is None or too_long.is_null().all():
        return None
    reason = pl.lit(TOO_MANY_CELLS.format(len(layout.names)))
    return too_long.to_frame("value").with_columns(reason=pl.when(pl.col("value").is_not_null()).then(reason))


def _join_cells(layout: CsvLayout) -> pl.Expr:
    return pl.concat_str(pl.all().fill_null(""), separator=layout.separator)


def _count_lines_before(cells: pl.DataFrame) -> NDArray[np.int64]:
    """Count the lines that precede each record, and then all the lines."""
    breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True).fill_null(0)).cast(pl.Int64)
    return np.concatenate([[0], cells.lazy().select((breaks + 1).cum_sum()).collect().to_series().to_numpy()])


def _number_lines(cells: pl.DataFrame, first: int, may_span_lines: bool = True) -> pl.Series:
    if not may_span_lines:
        return pl.int_range(first, first + cells.height, eager=True)
    return pl.Series(_count_lines_before(cells)[:-1] + first)
