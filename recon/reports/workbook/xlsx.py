"""Writes frames as the sheets of an .xlsx file.

The cells' XML is made with Polars expressions: a library that takes a cell at a time needs ten
times as long as the reconciliation did. Text is always an inline string, which is never a formula.
"""

import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from recon.reports.subjects.subject import as_text
from recon.reports.workbook.package import MAIN, XML, Sheet, Style, package

MOST_ROWS = 1_048_576
MOST_DIGITS = 15
MOST_CHARACTERS = 32_767

_SLICE_ROWS = 20_000
_FIRST_DAY = date(1900, 3, 1)  # Excel miscounts the days before it.
_EPOCH = 25_569  # Excel's number for 1970-01-01.
_CUT = "… [cut]"

# XML cannot hold these, so Excel spells them _x0001_; text that looks like that gets its underscore spelt out.
_UNWRITABLE = [*range(9), *range(11, 32), 0xFFFE, 0xFFFF]
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {chr(code): f"_x{code:04X}_" for code in _UNWRITABLE}


@dataclass(frozen=True)
class Block:
    """A table on a sheet. Its column names are its header."""

    rows: pl.DataFrame
    title: str | None = None
    has_header: bool = True
    has_shares: bool = False  # Its floats are shown as percentages.

    @property
    def height(self) -> int:
        """A title brings an empty row after the table."""
        return self.rows.height + self.has_header + 2 * bool(self.title)


class Workbook:
    def __init__(self, path: Path, scale: int) -> None:
        self._zip = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._scale, self._sheets = scale, list[Sheet]()
        self.altered = Counter[str]()  # Cells that Excel cannot hold as they are: "digits", "dates" and "text".

    def add_table(self, name: str, rows: pl.DataFrame) -> None:
        """A sheet of one table, with filters and a frozen header. It must fit in `MOST_ROWS`."""
        self._add(name, [Block(rows)], f"$A$1:${_letters(rows.width - 1)}${rows.height + 1}")

    def add_front_sheet(self, name: str, blocks: Sequence[Block]) -> None:
        """Tables one under another. The sheet goes first, but may be written last and speak of the others."""
        self._add(name, blocks, None)

    def count_altered(self, rows: pl.DataFrame) -> None:
        """Add to `altered` for a table that is yet to be written."""
        for column in rows:
            self._cells(column, _style(column.dtype, False))

    def _add(self, name: str, blocks: Sequence[Block], filtered: str | None) -> None:
        self._sheets.insert(len(self._sheets) if filtered else 0, Sheet(name, len(self._sheets) + 1, filtered))
        view = '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>' if filtered else ""
        filters = f'<autoFilter ref="{filtered.replace("$", "")}"/>' if filtered else ""
        columns = "".join(
            f'<col min="{n}" max="{n}" width="{width}" customWidth="1"/>' for n, width in enumerate(_widths(blocks), 1)
        )
        with self._zip.open(f"xl/worksheets/sheet{len(self._sheets)}.xml", "w") as sheet:
            views = f'<sheetViews><sheetView workbookViewId="0">{view}</sheetView></sheetViews>'
            size = sum(block.height for block in blocks)
            used = f'<dimension ref="A1:{_letters(max(block.rows.width for block in blocks) - 1)}{size}"/>'
            sheet.write(f'{XML}<worksheet xmlns="{MAIN}">{used}{views}<cols>{columns}</cols><sheetData>'.encode())
            first = 1
            for block in blocks:
                sheet.writelines(self._rows_of(block, first))
                first += block.height
            sheet.write(f"</sheetData>{filters}</worksheet>".encode())

    def _rows_of(self, block: Block, first: int) -> Iterable[bytes]:
        """`first` is the number of the block's first row on its sheet."""
        rows = block.rows
        if block.title:
            yield self._xml(pl.DataFrame([[block.title]], orient="row"), first, [Style.TITLE])
        if block.has_header:
            # A filter's button would cover the end of a heading set to the right.
            styles = [Style.NUMBER_HEADER if block.title and t.is_numeric() else Style.HEADER for t in rows.dtypes]
            yield self._xml(pl.DataFrame([rows.columns], orient="row"), first + bool(block.title), styles)
        first += bool(block.title) + block.has_header
        styles = [_style(dtype, block.has_shares) for dtype in rows.dtypes]
        for start in range(0, rows.height, _SLICE_ROWS):
            yield self._xml(rows.slice(start, _SLICE_ROWS), first + start, styles)

    def _xml(self, rows: pl.DataFrame, first: int, styles: Sequence[Style]) -> bytes:
        cells = {_letters(n): self._cells(column, styles[n]) for n, column in enumerate(rows)}
        numbers = pl.int_range(first, first + rows.height, eager=True).cast(pl.String)
        placed = (pl.concat_str(pl.lit(f'<c r="{letters}'), "number", letters) for letters in cells)
        line = pl.concat_str(pl.lit('<row r="'), "number", pl.lit('">'), *placed, pl.lit("</row>"), ignore_nulls=True)
        return pl.DataFrame({**cells, "number": numbers}).select(line.str.join()).item().encode()

    def _cells(self, values: pl.Series, style: Style) -> pl.Series:
        """The XML of a column's cells, from after their address. What a number cell would change is written as text."""
        dtype, value = values.dtype, pl.first()
        if style in (Style.DATE, Style.TIME):
            number = value.dt.epoch("d") if style == Style.DATE else value.dt.epoch("s") / 86_400
            number, kind, fits = number + _EPOCH, "dates", value.dt.date().is_between(_FIRST_DAY, date.max)
        elif dtype.is_float():
            number, kind, fits = value, "digits", value.is_finite()
        elif dtype.is_numeric():
            number, kind, fits = value, "digits", pl.lit(True)
            if (values.to_physical().cast(pl.Float64).abs() >= 10.0**MOST_DIGITS).any():
                digits = value.cast(pl.String).str.replace(".", "", literal=True).str.strip_chars("-0")
                fits = digits.str.len_bytes() <= MOST_DIGITS
        else:
            return self._text_cells(values, style)
        cells = pl.format(f'" s="{style}"><v>{{}}</v></c>', number)
        made = values.to_frame().select(cells=cells, is_misfit=~fits.fill_null(True))
        if not (misfits := made["is_misfit"]).any():
            return made["cells"]
        self.altered[kind] += int(misfits.sum())
        return self._text_cells(values, Style.PLAIN).zip_with(misfits, made["cells"])

    def _text_cells(self, values: pl.Series, style: Style) -> pl.Series:
        text = _as_text(values)
        if (text.str.len_bytes() > MOST_CHARACTERS).any():
            # Excel counts UTF-16 units, of which a character beyond U+FFFF takes two.
            wide = text.str.count_matches(r"[\x{10000}-\x{10FFFF}]")
            is_long = (text.str.len_chars() + wide > MOST_CHARACTERS).fill_null(False)
            kept = (MOST_CHARACTERS - len(_CUT) - wide.cast(pl.Int64)).clip(MOST_CHARACTERS // 2 - len(_CUT))
            self.altered["text"] += int(is_long.sum())
            text = (text.str.head(kept) + _CUT).zip_with(is_long, text)
        if text.str.contains(r"[&<>\x00-\x1f\x{FFFE}\x{FFFF}]|_x").any():
            text = text.str.replace_all("_(x[0-9A-Fa-f]{4})", "_x005F_${1}").str.replace_many(_ESCAPES)
        styled = f' s="{style}"' if style else ""
        spaces = ' xml:space="preserve"' if text.str.contains(r"^\s|\s$|\n").any() else ""
        cells = pl.format(f'" t="inlineStr"{styled}><is><t{spaces}>{{}}</t></is></c>', pl.first())
        return text.to_frame().select(cells).to_series()

    def __enter__(self) -> "Workbook":
        return self

    def __exit__(self, *_: object) -> None:
        with self._zip:
            for name, content in package(self._sheets, self._scale).items():
                self._zip.writestr(name, XML + content)


def _as_text(values: pl.Series) -> pl.Series:
    return values.to_frame().select(as_text(values.name, values.dtype)).to_series()


def _style(dtype: pl.DataType, has_shares: bool) -> Style:
    if dtype.is_float():
        return Style.SHARE if has_shares else Style.PLAIN
    if dtype.is_numeric():
        return Style.MONEY if dtype.is_decimal() else Style.WHOLE
    if isinstance(dtype, pl.Datetime) and dtype.time_zone is None:
        return Style.TIME
    return Style.DATE if dtype == pl.Date else Style.PLAIN


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _widths(blocks: Sequence[Block]) -> list[int]:
    """From the first rows and the extremes: a number that does not fit its column shows as ####."""
    widths = [10] * max(block.rows.width for block in blocks)
    for block in blocks:
        for n, column in enumerate(block.rows if block.has_header else []):
            if column.dtype.is_numeric():
                longest = max(len(f"{value or 0:,.2f}") for value in (column.min(), column.max())) + 2  # type: ignore[str-bytes-safe]
            else:
                longest = max(_as_text(column.head(1000)).str.len_chars().fill_null(0), default=0)
            widths[n] = max(widths[n], min(max(longest, len(column.name) + 2) + 2, 50))
    return widths
