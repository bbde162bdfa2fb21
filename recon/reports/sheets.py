"""Writes frames to the sheets of a workbook, with XlsxWriter in its constant-memory mode.

Numbers and dates are typed cells. What such a cell would change is written as exact text instead, and the Summary
says how often. Users' text is always written as a string, and so never becomes a formula or a link.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from recon import tuning
from recon.column_text import format_as_text
from recon.stages import count_done, expect_rows

# These two limits are Excel's own.
MAX_DIGITS = 15
MAX_CHARACTERS = 32_767

_FIRST_DAY = date(1900, 3, 1)  # Excel miscounts the days before it.
_EPOCH = 25_569  # This is Excel's number for 1970-01-01.
_CUT_MARK = "… [cut]"
_MIN_WIDTH, _INPUT_WIDTH, _MAX_WIDTH = 10, 16, 50

_TOO_MANY_DIGITS = f"Numbers written as text, since Excel would round them to {MAX_DIGITS} digits"
_OUTSIDE_CALENDAR = "Dates written as text, since Excel's calendar does not have them"
_TOO_LONG = f"Texts cut at Excel's {MAX_CHARACTERS:,} characters, and marked [cut]"

# This finds a character that XML cannot hold, an underscore that Excel would take for the start of an escape, and the
# start of text that some releases of XlsxWriter would take for their own rich-text markup.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})|^<(?=r>)")


@dataclass(frozen=True)
class Block:
    """A table on a sheet. Its column names are its header."""

    rows: pl.DataFrame
    title: str | None = None
    has_header: bool = True
    has_percentages: bool = False  # Its floats are fractions, to be shown as percentages.
    # The columns that people are to fill in, each with a hint and with what its drop-down offers, if it has one.
    inputs: Mapping[str, tuple[str, Sequence[str]]] = field(default_factory=dict)

    @classmethod
    def of_lines(cls, title: str, lines: list[str]) -> "Block":
        return cls(pl.DataFrame({"text": lines}), title, has_header=False)


# From values to cells.


def _convert_column(values: pl.Series, altered: Counter[str]) -> list[float | str | None]:
    """Turn a column into what its cells hold, and count in `altered` the values that Excel cannot take as they are.

    value                   cell
    1234567890123.4500      the number 1234567890123.45
    123456789012345.6700    the text 123456789012345.6700
    2026-03-01              the number 46082, which a date format shows as that day
    1899-01-01              the text 1899-01-01
    """
    value, dtype = pl.first(), values.dtype
    if dtype == pl.Date:
        number = value.to_physical().cast(pl.Float64) + _EPOCH
        fits, reason = value.is_between(_FIRST_DAY, date.max), _OUTSIDE_CALENDAR
    elif _is_naive_time(dtype):
        number = value.dt.epoch("s") / 86_400 + _EPOCH
        fits, reason = value.cast(pl.Date).is_between(_FIRST_DAY, date.max), _OUTSIDE_CALENDAR
    elif dtype.is_float():
        number = value.cast(pl.String).cast(pl.Float64)  # By way of text, a 32-bit 0.1 stays 0.1.
        fits, reason = value.is_finite(), _TOO_MANY_DIGITS
    elif dtype.is_numeric():
        number = value.cast(pl.String).cast(pl.Float64)
        digits = value.cast(pl.String).str.replace(".", "", literal=True).str.strip_chars("-0")
        fits, reason = digits.str.len_bytes() <= MAX_DIGITS, _TOO_MANY_DIGITS
    else:
        return _cut_long_text(_spell(values), altered).to_list()

    converted = values.to_frame().select(number=number, fits=fits.fill_null(True))
    cells = converted["number"].to_list()
    if not converted["fits"].all():
        misfits = (~converted["fits"]).arg_true()
        altered[reason] += len(misfits)
        for position, text in zip(misfits, _spell(values.gather(misfits)), strict=True):
            cells[position] = text
    return cells


def _is_naive_time(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Datetime) and dtype.time_zone is None


def _spell(values: pl.Series) -> pl.Series:
    return values.to_frame().select(format_as_text(values.name, values.dtype)).to_series()


def _cut_long_text(text: pl.Series, altered: Counter[str]) -> pl.Series:
    if not (text.str.len_bytes() > MAX_CHARACTERS).any():
        return text
    # Excel counts UTF-16 units, of which a character beyond U+FFFF takes two.
    doubles = text.str.count_matches(r"[\x{10000}-\x{10FFFF}]").cast(pl.Int64)
    is_long = (text.str.len_chars() + doubles > MAX_CHARACTERS).fill_null(False)
    if is_long.any():
        altered[_TOO_LONG] += int(is_long.sum())
    length = (MAX_CHARACTERS - doubles).clip(lower_bound=MAX_CHARACTERS // 2) - len(_CUT_MARK)
    return (text.str.head(length) + _CUT_MARK).zip_with(is_long, text)


def count_altered(blocks: Sequence[Block]) -> Counter[str]:
    altered: Counter[str] = Counter()
    for block in blocks:
        for column in block.rows:
            _convert_column(column, altered)
    return altered


def describe_altered(altered: Counter[str]) -> list[str]:
    return [f"{reason}: {count:,}." for reason, count in altered.items()]


def _measure_widths(blocks: Sequence[Block]) -> list[int]:
    """Size each column by its first texts, or by its extreme numbers, since a number that is too wide shows as ####."""
    widths = [_MIN_WIDTH] * max(block.rows.width for block in blocks)
    for block in blocks:
        if not block.has_header:  # Lines of prose run on over the empty cells beside them.
            continue
        for position, column in enumerate(block.rows):
            if column.dtype.is_numeric():
                extremes: list[Any] = [column.min() or 0, column.max() or 0]
                longest = max(len(f"{number:,.2f}") for number in extremes) + 2
            else:
                longest = max(_spell(column.head(1000)).str.len_chars().fill_null(0), default=0)
            heading = len(column.name) + 2  # The filter's button stands beside it.
            widths[position] = max(widths[position], min(max(longest, heading) + 2, _MAX_WIDTH))
    return widths


# Writing the file.


@contextmanager
def open_workbook(path: Path) -> Iterator[Workbook]:
    """Give a workbook that is saved if the block succeeds.

    Until then XlsxWriter keeps each sheet's rows in a temporary file. Those files lie beside the workbook, in a folder
    that only this user can open and that is removed whatever happens.
    """
    with tempfile.TemporaryDirectory(prefix=".recon-", dir=path.parent) as folder:
        options = {
            "constant_memory": True,
            "tmpdir": folder,
            "use_zip64": True,
            "strings_to_formulas": False,
            "strings_to_urls": False,
            "strings_to_numbers": False,
        }
        book = Workbook(path, options)
        try:
            yield book
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # This is the OSError that XlsxWriter has wrapped, such as a full disk.
        finally:
            for sheet in book.worksheets():  # XlsxWriter closes its files only when it saves.
                with suppress(OSError):
                    sheet.row_data_fh.close()


class _ExactWorksheet(Worksheet):  # type: ignore[misc]
    """A worksheet whose text reads back exactly.

    Excel spells a control character as `_x0001_`, so text that looks like that must have its underscore spelt out.
    XlsxWriter does so, but misses a second one that shares an underscore with the first, as in `_x0041_x0042_`.
    """

    @staticmethod
    def _escape_control_characters(text: str) -> str:
        return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


class SheetWriter:
    """Writes frames to a workbook's sheets. In constant-memory mode, each sheet must be filled from the top down."""

    def __init__(self, book: Workbook, scale: int) -> None:
        self._book = book
        self.altered: Counter[str] = Counter()  # This counts the cells so far that differ from their values, by reason.
        header = {"bold": True, "font_color": "#FFFFFF", "bg_color": "#1F3A5F"}
        decimals = ("00" + "#" * scale)[:scale]  # Two are always shown, and the others only if they are not zero.
        styles = {
            "title": {"bold": True, "font_size": 13},
            "header": header,
            "number_header": {**header, "align": "right"},
            "input_header": {"bold": True, "bg_color": "#FFD966"},
            "input": {"num_format": "@"},  # What is typed there stays text, so that 007 keeps its zeros.
            "whole": {"num_format": "0"},
            "money": {"num_format": f"#,##0.{decimals}" if decimals else "#,##0"},
            "percentage": {"num_format": "0.0%"},
            "date": {"num_format": r"yyyy\-mm\-dd"},
            "time": {"num_format": r"yyyy\-mm\-dd\ hh:mm:ss"},
        }
        self._formats = {name: book.add_format(style) for name, style in styles.items()}

    def add_sheet(self, name: str) -> Worksheet:
        """Add a sheet, unless its place has been kept for it already."""
        return self._book.get_worksheet_by_name(name) or self._book.add_worksheet(name, worksheet_class=_ExactWorksheet)

    def add_table_sheet(self, name: str, table: Block) -> None:
        """Add a sheet that holds one table, with filters and a frozen header."""
        sheet, rows = self.add_sheet(name), table.rows
        sheet.freeze_panes(1, 1 if table.inputs else 0)
        sheet.autofilter(0, 0, rows.height, rows.width - 1)
        for column, (hint, choices) in table.inputs.items():
            position = rows.get_column_index(column)
            rule = {"validate": "list", "source": list(choices)} if choices else {"validate": "any"}
            sheet.data_validation(1, position, max(rows.height, 1), position, {**rule, "input_message": hint})
        self.write_blocks(sheet, [table])

    def write_blocks(self, sheet: Worksheet, blocks: Sequence[Block]) -> None:
        """Write tables one under another, with an empty row between them."""
        inputs = {block.rows.get_column_index(name) for block in blocks for name in block.inputs}
        for position, width in enumerate(_measure_widths(blocks)):
            width, style = (max(width, _INPUT_WIDTH), self._formats["input"]) if position in inputs else (width, None)
            sheet.set_column_pixels(position, position, 7 * width, style)  # A digit of the default font is 7 wide.
        expect_rows(sum(block.rows.height for block in blocks))
        row = 0
        for block in blocks:
            if block.title:
                sheet.write_string(row, 0, block.title, self._formats["title"])
                row += 1
            if block.has_header:
                self._write_header(sheet, row, block)
                row += 1
            self._write_rows(sheet, row, block)
            row += block.rows.height + 1

    def _write_header(self, sheet: Worksheet, row: int, block: Block) -> None:
        for position, (name, dtype) in enumerate(block.rows.schema.items()):
            # A table without a title has filters, whose buttons would cover the end of a heading set to the right.
            style = "number_header" if block.title and dtype.is_numeric() else "header"
            sheet.write_string(row, position, name, self._formats["input_header" if name in block.inputs else style])

    def _write_rows(self, sheet: Worksheet, row: int, block: Block) -> None:
        formats = [self._choose_number_format(dtype, block.has_percentages) for dtype in block.rows.dtypes]
        for chunk in block.rows.iter_slices(tuning.WORKBOOK_SLICE_ROWS):
            columns = [_convert_column(column, self.altered) for column in chunk]
            for cells in zip(*columns, strict=True):
                for position, cell in enumerate(cells):
                    if isinstance(cell, str):
                        sheet.write_string(row, position, cell)
                    elif cell is not None:
                        sheet.write_number(row, position, cell, formats[position])
                row += 1
            count_done(chunk.height)

    def _choose_number_format(self, dtype: pl.DataType, has_percentages: bool) -> object:
        if dtype.is_float():
            return self._formats["percentage"] if has_percentages else None
        if dtype.is_numeric():
            return self._formats["money" if dtype.is_decimal() else "whole"]
        return self._formats["date" if dtype == pl.Date else "time"]
