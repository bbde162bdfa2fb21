"""Reads one sheet of a workbook, with each cell as the text that was typed into it."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from recon.connectors.base import Chunk, FileGroup, ReadOptions
from recon.connectors.footers.lines import Lines
from recon.connectors.footers.table import skip_other_lines
from recon.connectors.headers import MAX_TITLE_LINES, HeaderFinder, Score, find_header, fold_name, name_columns
from recon.connectors.workbook_parts import check_workbook
from recon.errors import ReconError, first_line, require, suggest_names
from recon.parsing.amounts import number_text, spell_unambiguously
from recon.parsing.words import UNCALCULATED
from recon.schema import SKIPPED

ERROR_CELL = "#ERROR"  # What a cell such as #N/A reads as.
_DATE_CELL = r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?$"


class _Sheet(NamedTuple):
    name: str
    has_columns: bool  # Whether it has the feed's date and amount.
    is_visible: bool
    score: Score
    lines_above: int  # The titles and the header.
    columns: tuple[str, ...]


class Workbook(FileGroup):
    has_headers = True

    def __init__(self, path: str, options: ReadOptions) -> None:
        self._path, self._options = path, options
        self._sheet = _choose_sheet(path, options)
        super().__init__([path], pl.Schema(dict.fromkeys(self._sheet.columns, pl.String)))

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        cells, lines_above = self._read_cells(), self._sheet.lines_above
        titles = cells.head(max(lines_above - 1, 0)).select(
            file=pl.lit(self._path),
            line=pl.int_range(pl.len()) + 1,
            text=pl.concat_str(pl.all(), separator="\t", ignore_nulls=True),
        )
        skipped = titles.filter(pl.col("text").str.strip_chars() != "").cast(pl.Schema(SKIPPED))
        body = cells.slice(lines_above)
        chunk = Chunk(body, self.paths, skipped=skipped, conventions=frozenset({("format", "Excel")}))
        lines = [Lines(chunk, 0, lambda: pl.int_range(body.height, eager=True) + lines_above + 1)]
        return skip_other_lines(lambda: lines, self._options, self._sheet.columns, "\t")

    def _read_cells(self) -> pl.DataFrame:
        """Read the whole sheet as text.

        The library has to read it three times. As text, it rounds numbers to nine decimals. As floats, it reads the
        text `007` as 7. As booleans, it gives null for all text, which tells the two kinds of cell apart.
        """
        options, names = self._options, self._sheet.columns
        amounts, dates, references = (
            {find_header(name, names) for name in columns}
            for columns in (options.amount_columns, options.columns_of("date"), options.columns_of("reference"))
        )
        ids = {find_header(name, names) for name in options.columns_of("id")} - references
        with _open(self._path) as book:
            batch, errors = _load(book, self._sheet.name, "string").to_arrow_with_errors()
            floats = _load(book, self._sheet.name, "float").to_polars()
            booleans = _load(book, self._sheet.name, "boolean").to_polars()
        error_rows = defaultdict(list)
        for error in errors.errors if errors else ():
            row, position = error.offset_position
            error_rows[position].append(row)

        columns = []
        for position, (name, text) in enumerate(zip(names, pl.DataFrame(batch), strict=False)):
            is_text = booleans.to_series(position).is_null() | text.is_in(["true", "false"])
            numbers = number_text(floats.to_series(position).set(is_text, None))
            if name in amounts:
                is_among_text = text.filter(numbers.is_null()).str.contains("[0-9][.,][0-9]").any()
                numbers = spell_unambiguously(numbers, options.decimal_mark, is_among_text)
            cells = numbers.fill_null(text)
            # A cell such as #N/A must not pass for a blank, which could count as zero.
            if error_rows[position] and name not in ids | references:
                cells = cells.scatter(error_rows[position], ERROR_CELL)
            if name in ids:
                cells = cells.replace(UNCALCULATED, None)
            columns.append(_respell_dates(cells, options.date_format if name in dates else None).alias(name))
        return pl.DataFrame([*columns, *pl.DataFrame(batch).get_columns()[len(names) :]])


def read_named_sheets(
    path: str, usual: re.Pattern[str], keys: Sequence[str], wanted: Sequence[str]
) -> pl.DataFrame | None:
    """Return the `wanted` columns of a table that recon wrote and people have edited, or None if it is not there.

    The table is on the sheets with the `usual` names or, if those are gone, on any. Its header is the first line that
    has all the `keys`. Cells come as text, and each line has its `recon_sheet` and `recon_line`.
    """
    with _open(path) as book:
        tables = []
        for sheet in [name for name in book.sheet_names if usual.fullmatch(name)] or book.sheet_names:
            batch, errors = _load(book, sheet, "string").to_arrow_with_errors()
            cells = pl.DataFrame(batch)
            lines = ([fold_name(it or "") for it in line] for line in cells.head(MAX_TITLE_LINES + 1).iter_rows())
            index, header = next(((n, it) for n, it in enumerate(lines) if set(keys) <= set(it)), (0, []))
            if repeated := [name for name in wanted if header.count(name) > 1]:
                raise ReconError(f"{path}: sheet {sheet!r} has two columns named {repeated[0]!r}. Rename one.")
            columns = {
                header.index(name): cells[:, header.index(name)].alias(name) for name in wanted if name in header
            }
            for error in errors.errors if errors else ():
                row, position = error.offset_position
                if position in columns:
                    columns[position] = columns[position].scatter(row, ERROR_CELL)
            if columns:
                table = pl.DataFrame(list(columns.values())).with_row_index("recon_line", 1)
                tables.append(table.slice(index + 1).with_columns(recon_sheet=pl.lit(sheet)))
    return pl.concat(tables, how="diagonal") if tables else None


def _choose_sheet(path: str, options: ReadOptions) -> _Sheet:
    """Choose the sheet that has the feed's columns, a visible one before a hidden one. Two such sheets are an error."""
    finder, sheets = HeaderFinder(options), []
    with _open(path) as book:
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise ReconError(f"{path} has no sheet {options.sheet!r}. {suggest_names(options.sheet, book.sheet_names)}")
        for name in book.sheet_names if options.sheet is None else [options.sheet]:
            head = _load(book, name, "string", n_rows=MAX_TITLE_LINES + 1)
            if lines := head.to_polars().fill_null("").rows():
                score, index = finder.find_best_line(lines)
                columns = name_columns(lines[index] if options.has_header else [""] * len(lines[index]))
                has_columns, is_visible = finder.has_date_and_amount(columns), head.visible == "visible"
                lines_above = index + 1 if options.has_header else 0
                sheets.append(_Sheet(name, has_columns, is_visible, score, lines_above, columns))
    if not sheets:
        raise ReconError(f"{path} is empty. Check the export that made it.")
    best = max(sheets, key=lambda sheet: (sheet.has_columns, sheet.is_visible, sheet.score))
    rivals = [repr(sheet.name) for sheet in sheets if sheet.has_columns and sheet.is_visible == best.is_visible]
    if len(rivals) > 1:
        raise ReconError(f"{path} has the columns on several sheets: {', '.join(rivals)}. Name one with sheet.")
    return best


class _Book(NamedTuple):
    reader: Any
    refusals: dict[str, str]

    @property
    def sheet_names(self) -> list[str]:
        return self.reader.sheet_names


@contextlib.contextmanager
def _open(path: str) -> Iterator[_Book]:
    fastexcel = require("fastexcel", "excel", "Reading a workbook")
    data, refusals = check_workbook(Path(path).read_bytes(), path)
    try:
        yield _Book(fastexcel.read_excel(data), refusals)  # Given bytes, it goes by the content and not the name.
    except fastexcel.FastExcelError as error:
        advice = "Export it again." if data.startswith(b"PK") else "If it has a password, save it without."
        raise ReconError(f"{path} is not a workbook that can be read ({first_line(error)}). {advice}") from None


def _load(book: _Book, sheet: str, dtype: str, n_rows: int | None = None) -> Any:
    if sheet in book.refusals:
        raise ReconError(book.refusals[sheet])
    return book.reader.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype, n_rows=n_rows)


def _respell_dates(text: pl.Series, date_format: str | None) -> pl.Series:
    """Drop the midnight that nobody typed from date cells, or write them in the format of the column's text cells."""
    is_date = text.str.contains(_DATE_CELL).fill_null(False)
    if not is_date.any():
        return text
    dates = text.str.strip_suffix(" 00:00:00")
    if date_format is not None:
        with contextlib.suppress(pl.exceptions.PolarsError):
            dates = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False).dt.to_string(date_format)
    return dates.zip_with(is_date, text)
