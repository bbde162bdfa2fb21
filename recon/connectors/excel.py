"""Workbooks: one sheet's cells as the text that was typed into them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from recon.connectors.base import Chunk, FileGroup
from recon.connectors.footers import Lines, skip_other_lines
from recon.connectors.headers import MAX_TITLE_LINES, HeaderFinder, find_header, name_columns
from recon.errors import ReconError, first_line, require, suggest_names
from recon.feeds.feed import Feed
from recon.parsing.amounts import never_ambiguous, number_text
from recon.schema import SKIPPED

_DATE_CELL = r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?$"


class Sheet(FileGroup):
    has_headers = True

    def __init__(self, path: str, feed: Feed, finder: HeaderFinder) -> None:
        self._path, self._feed = path, feed
        found = []
        with self._opened() as book:
            if feed.sheet is not None and feed.sheet not in book.sheet_names:
                raise ReconError(f"{path} has no sheet {feed.sheet!r}. {suggest_names(feed.sheet, book.sheet_names)}")
            for name in book.sheet_names if feed.sheet is None else [feed.sheet]:
                sheet = _load(book, name, "string", n_rows=MAX_TITLE_LINES + 1)
                if lines := sheet.to_polars().fill_null("").rows():
                    fit, index = finder.find_best_line(lines)
                    names = name_columns(lines[index] if feed.has_header else [""] * len(lines[index]))
                    found.append(
                        (finder.has_date_and_amount(names), sheet.visible == "visible", fit, name, index, names)
                    )
        if not found:
            raise ReconError(f"{path} is empty. Check the export that made it.")
        best = max(found, key=lambda sheet: sheet[:3])
        if len(rivals := [repr(sheet[3]) for sheet in found if sheet[0] and sheet[1] == best[1]]) > 1:
            raise ReconError(f"{path} has the columns on several sheets: {', '.join(rivals)}. Name one with sheet.")
        self._sheet, index, names = best[3:]
        self._lines_above = index + 1 if feed.has_header else 0
        super().__init__([path], pl.Schema(dict.fromkeys(names, pl.String)))

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        feed, names = self._feed, self.schema.names()
        amounts, dates, labels = (
            {find_header(name, names) for name in feed.columns_of(*fields)}
            for fields in (feed.amount_fields, ("date",), ("id", "reference"))
        )
        with self._opened() as book:
            batch, errors = _load(book, self._sheet, "string").to_arrow_with_errors()
            cells = pl.DataFrame(batch).get_columns()
            numbers = _load(book, self._sheet, "float").to_polars()
            is_number = _load(book, self._sheet, "boolean").to_polars().select(pl.all().is_not_null())
        broken = defaultdict(list)
        for error in errors.errors if errors else ():
            broken[error.offset_position[1]].append(error.offset_position[0])
        for number, name in enumerate(names):
            # As text, the library rounds to nine decimals; as floats, it reads the text "007" as 7.
            typed = number_text(numbers.to_series(number).set(~is_number.to_series(number), None))
            typed = typed.set(cells[number].is_in(["true", "false"]), None)
            if name in amounts:
                is_among_text = cells[number].filter(typed.is_null()).str.contains("[0-9][.,][0-9]").any()
                typed = never_ambiguous(typed, feed.decimal_mark, is_among_text)
            text = typed.fill_null(cells[number])
            if broken[number] and name not in labels:  # A cell such as #N/A is no blank, which could count as zero.
                text = text.scatter(broken[number], "#ERROR")
            cells[number] = _dates_as_typed(text, feed.date_format if name in dates else None).alias(name)
        sheet = pl.DataFrame(cells)
        titles = sheet.head(max(self._lines_above - 1, 0)).select(
            file=pl.lit(self._path),
            line=pl.int_range(pl.len()) + 1,
            text=pl.concat_str(pl.all(), separator="\t", ignore_nulls=True),
        )
        body = sheet.slice(self._lines_above)
        skipped = titles.filter(pl.col("text").str.strip_chars() != "").cast(pl.Schema(SKIPPED))
        chunk = Chunk(body, self.paths, skipped=skipped, conventions=frozenset({("format", "Excel")}))
        lines = [Lines(chunk, 0, lambda: pl.int_range(body.height, eager=True) + self._lines_above + 1)]
        return skip_other_lines(lambda: lines, feed, names, "\t")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        fastexcel = require("fastexcel", "excel", "Reading a workbook")
        try:
            yield fastexcel.read_excel(Path(self._path).read_bytes())  # By its content, whatever its name says.
        except fastexcel.FastExcelError as error:
            raise ReconError(
                f"{self._path} is not a workbook that can be read ({first_line(error)}). If it is an archive, "
                "unpack it; if it has a password, save it without."
            ) from None


def _load(book: Any, sheet: str, dtype: str, n_rows: int | None = None) -> Any:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype, n_rows=n_rows)


def _dates_as_typed(text: pl.Series, date_format: str | None) -> pl.Series:
    """Date cells without a midnight that nobody typed; or in the feed's format, which the cells of text are in."""
    is_date = text.str.contains(_DATE_CELL).fill_null(False)
    if not is_date.any():
        return text
    spelt = text.str.strip_suffix(" 00:00:00")
    if date_format is not None:
        with contextlib.suppress(pl.exceptions.PolarsError):
            spelt = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False).dt.to_string(date_format)
    return spelt.zip_with(is_date, text)
