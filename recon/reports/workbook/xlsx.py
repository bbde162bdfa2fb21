"""Writes frames as the sheets of an .xlsx file.

The cells' XML is made with Polars expressions: a library that takes a cell at a time needs ten
times as long as the reconciliation did. Text is always an inline string, which is never a formula.
"""

import html
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

MOST_ROWS = 1_048_576
MOST_DIGITS = 15
MOST_CHARACTERS = 32_767

_SLICE_ROWS = 20_000
_FIRST_DAY, _DAY_ZERO = date(1900, 3, 1), date(1899, 12, 30)  # Excel miscounts the days before the first.
_CUT = "… [cut]"
_HEADER, _WHOLE, _MONEY, _DATE, _SHARE, _TITLE = range(1, 7)  # Places in the styles' cellXfs.

_XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _RELATIONS = f"{_SCHEMAS}/spreadsheetml/2006/main", f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
# XML cannot hold these, so Excel spells them _x0001_; text that looks like that gets its underscore spelt out.
_UNWRITABLE = [*range(9), *range(11, 32), 0xFFFE, 0xFFFF]
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {chr(code): f"_x{code:04X}_" for code in _UNWRITABLE}


@dataclass(frozen=True)
class Block:
    """A table on a sheet. Its column names are its header; floats are shares."""

    rows: pl.DataFrame
    title: str | None = None
    has_header: bool = True


class Workbook:
    def __init__(self, path: Path, scale: int) -> None:
        self._zip = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._scale, self._sheets = scale, list[tuple[str, int]]()
        self.altered = Counter[str]()  # Cells that Excel cannot hold as they are: "digits", "dates" and "text".

    def add_table(self, name: str, rows: pl.DataFrame) -> None:
        """A sheet of one table, with filters and a frozen header. It must fit in `MOST_ROWS`."""
        frozen = '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
        filters = f'<autoFilter ref="A1:{_letters(rows.width - 1)}{rows.height + 1}"/>'
        self._add(name, [Block(rows)], frozen, filters, len(self._sheets) + 1)

    def add_front_sheet(self, name: str, blocks: Sequence[Block]) -> None:
        """Tables one under another. The sheet goes first, but may be written last and speak of the others."""
        self._add(name, blocks, "", "", 0)

    def count_altered(self, rows: pl.DataFrame) -> None:
        """Add to `altered` for a table that is yet to be written."""
        self._xml(rows)

    def _add(self, name: str, blocks: Sequence[Block], view: str, filters: str, place: int) -> None:
        self._sheets.insert(place, (name, len(self._sheets) + 1))
        columns = "".join(
            f'<col min="{n}" max="{n}" width="{width}" customWidth="1"/>' for n, width in enumerate(_widths(blocks), 1)
        )
        with self._zip.open(f"xl/worksheets/sheet{len(self._sheets)}.xml", "w") as sheet:
            views = f'<sheetViews><sheetView workbookViewId="0">{view}</sheetView></sheetViews>'
            size = sum(block.rows.height + block.has_header + 2 * bool(block.title) for block in blocks)
            used = f'<dimension ref="A1:{_letters(max(block.rows.width for block in blocks) - 1)}{size}"/>'
            sheet.write(f'{_XML}<worksheet xmlns="{_MAIN}">{used}{views}<cols>{columns}</cols><sheetData>'.encode())
            for block in blocks:
                for rows in self._rows_of(block):
                    sheet.write(rows)
            sheet.write(f"</sheetData>{filters}</worksheet>".encode())

    def _rows_of(self, block: Block) -> Iterable[bytes]:
        if block.title:
            yield self._xml(pl.DataFrame([[block.title]], orient="row"), _TITLE)
        if block.has_header:
            yield self._xml(pl.DataFrame([block.rows.columns], orient="row"), _HEADER)
        yield from map(self._xml, block.rows.iter_slices(_SLICE_ROWS))
        if block.title:
            yield b"<row/>"

    def _xml(self, rows: pl.DataFrame, style: int = 0) -> bytes:
        lines = pl.DataFrame({str(n): self._cells(column, style) for n, column in enumerate(rows)})
        return lines.select(pl.concat_str(pl.lit("<row>"), pl.all(), pl.lit("</row>")).str.join()).item().encode()

    def _cells(self, values: pl.Series, style: int) -> pl.Series:
        """The XML of a column's cells. What a number cell would change is written as text."""
        dtype, value = values.dtype, pl.first()
        text = value.cast(pl.String)
        if dtype == pl.Date:
            number = (value - _DAY_ZERO).dt.total_days()
            style, kind, fits = _DATE, "dates", value.is_between(_FIRST_DAY, date.max)
        elif dtype.is_float():
            number, style, kind, fits = value, _SHARE, "digits", value.is_finite()
        elif dtype.is_numeric():
            number, style, kind = value, _MONEY if dtype.is_decimal() else _WHOLE, "digits"
            fits = pl.lit(True)
            if (values.to_physical().cast(pl.Float64).abs() >= 1e15).any():
                fits = text.str.replace(".", "", literal=True).str.strip_chars("-0").str.len_bytes() <= MOST_DIGITS
        else:
            return self._text_cells(values, style)
        cells = pl.format(f'<c s="{style}"><v>{{}}</v></c>', number).fill_null("<c/>")
        made = values.to_frame().select(cells=cells, is_misfit=~fits.fill_null(True))
        if not (misfits := made["is_misfit"]).any():
            return made["cells"]
        self.altered[kind] += int(misfits.sum())
        return self._text_cells(values, 0).zip_with(misfits, made["cells"])

    def _text_cells(self, values: pl.Series, style: int) -> pl.Series:
        text = values.cast(pl.String, strict=False)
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
        cells = pl.format(f'<c t="inlineStr"{styled}><is><t{spaces}>{{}}</t></is></c>', pl.first())
        return text.to_frame().select(cells.fill_null("<c/>")).to_series()

    def __enter__(self) -> "Workbook":
        return self

    def __exit__(self, *_: object) -> None:
        with self._zip:
            for name, content in _package(self._sheets, self._scale).items():
                self._zip.writestr(name, _XML + content)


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
                longest = max(column.head(1000).cast(pl.String, strict=False).str.len_chars().fill_null(0), default=0)
            widths[n] = max(widths[n], min(max(longest, len(column.name) + 2) + 2, 50))
    return widths


def _package(sheets: Sequence[tuple[str, int]], scale: int) -> dict[str, str]:
    """The parts that tie the sheets together."""
    parts = {f"worksheets/sheet{number}.xml": "worksheet" for _, number in sorted(sheets, key=lambda s: s[1])}
    parts["styles.xml"] = "styles"
    types = "".join(
        f'<Override PartName="/xl/{part}" ContentType="{_TYPE}.{kind}+xml"/>' for part, kind in parts.items()
    )
    listed = "".join(f'<sheet name="{html.escape(name)}" sheetId="{n}" r:id="rId{n}"/>' for name, n in sheets)
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        '<Default Extension="xml" ContentType="application/xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>{types}</Types>',
        "_rels/.rels": _relationships({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": _relationships(parts),
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}">'
        f"<bookViews><workbookView/></bookViews><sheets>{listed}</sheets></workbook>",
        "xl/styles.xml": _styles(scale),
    }


def _relationships(parts: dict[str, str]) -> str:
    listed = (
        f'<Relationship Id="rId{n}" Type="{_RELATIONS}/{kind}" Target="{part}"/>'
        for n, (part, kind) in enumerate(parts.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(listed)}</Relationships>'


def _styles(scale: int) -> str:
    money = "#,##0" + ("." + "0" * min(scale, 2) + "#" * (scale - 2) if scale else "")
    formats = {164: money, 165: "yyyy\\-mm\\-dd", 166: "0.0%"}
    fonts = ['<sz val="11"/>', '<b/><sz val="11"/><color rgb="FFFFFFFF"/>', '<b/><sz val="13"/>']
    fills = ['"none">', '"gray125">', '"solid"><fgColor rgb="FF1F3A5F"/>']
    cells = [(0, 0, 0), (0, 1, 2), (1, 0, 0), (164, 0, 0), (165, 0, 0), (166, 0, 0), (0, 2, 0)]  # Format, font, fill.
    xf = '<xf numFmtId="{}" fontId="{}" fillId="{}" borderId="0"'
    sections = {
        "numFmts": [f'<numFmt numFmtId="{n}" formatCode="{code}"/>' for n, code in formats.items()],
        "fonts": [f'<font>{font}<name val="Calibri"/></font>' for font in fonts],
        "fills": [f"<fill><patternFill patternType={fill}</patternFill></fill>" for fill in fills],
        "borders": ["<border><left/><right/><top/><bottom/><diagonal/></border>"],
        "cellStyleXfs": [xf.format(0, 0, 0) + "/>"],
        "cellXfs": [xf.format(*ids) + ' xfId="0" applyNumberFormat="1" applyFont="1" applyFill="1"/>' for ids in cells],
        "cellStyles": ['<cellStyle name="Normal" xfId="0" builtinId="0"/>'],
    }
    listed = "".join(f'<{name} count="{len(items)}">{"".join(items)}</{name}>' for name, items in sections.items())
    return f'<styleSheet xmlns="{_MAIN}">{listed}</styleSheet>'
