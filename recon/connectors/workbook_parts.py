"""Looks through the parts of a workbook before the library reads them.

The library holds a sheet as one rectangle of cells, so a stray cell far away could take all memory. It also reads a
formula that was never calculated as a blank, and refuses a whole sheet over an error value that it does not know.
"""

import contextlib
import io
import posixpath
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

import polars as pl

from recon.connectors.archive import describe_expansion
from recon.errors import ReconError, first_line, require
from recon.parsing.words import UNCALCULATED

MAX_UNPACKED_BYTES = 2**31
MAX_CELLS_PER_VALUE = 20

# The limits on a workbook's expansion and on a sheet's cells apply only from these sizes up.
_MIN_LIMITED_BYTES = 2**26
_MIN_LIMITED_CELLS = 12_000_000

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, ValueError, ElementTree.ParseError)
_BINARY_SHEET = re.compile(r"xl/worksheets/[^/]*\.bin")
_ROW_RECORD, _EXTENT_RECORD, _VALUE_RECORDS = 0, 148, range(2, 12)  # Of an `.xlsb`.
_XLS_END_RECORD, _XLS_PASSWORD_RECORD, _XLS_NUMBERS_RECORD = 0x0A, 0x2F, 0xBD
_XLS_VALUE_RECORDS = {0x06, _XLS_NUMBERS_RECORD, 0xD6, 0xFD, 0x203, 0x204, 0x205, 0x27E}
_STRINGS = "xl/sharedstrings.xml"
_PREFIX = r"(?:[\w.-]+:)?"  # Of an XML namespace.
_FORMULA = rf"<{_PREFIX}f\b[^>]*?(?:/>|>(?P<formula>[^<]*)</{_PREFIX}f>)"
_FORMULA_CELL = (
    rf"<{_PREFIX}c\b(?P<attributes>[^>]*)>\s*{_FORMULA}\s*"
    rf"(?P<value><{_PREFIX}v\s*/>|<{_PREFIX}v>(?P<zero>0|0\.0)?</{_PREFIX}v>)?\s*</{_PREFIX}c>"
).encode()
_ERROR_VALUE = rf"""(\st=["']e["'][^>/]*>\s*(?:{_FORMULA})?\s*<{_PREFIX}v>)[^<]*""".encode()
# A cell that does not plainly lie within A1:Z399999. A sheet without one is within the limit.
_FAR_CELL = rb'c(?<=[<:]c)[\s>/](?!r="[A-Z][1-3]?[0-9]{1,5}")'
_CONSTANT = rb'(?P<number>-?[0-9]+(?:\.[0-9]+)?)|(?:"|&quot;)(?P<text>[^"&]*)(?:"|&quot;)'


class CheckedWorkbook(NamedTuple):
    data: bytes
    refusals: dict[str, str]  # For each sheet that must not be loaded, why not.


def check_workbook(data: bytes, name: str) -> CheckedWorkbook:
    """Hold a workbook to the limits, and mend the cells that the library would misread."""
    if not data.startswith(b"PK"):
        if refusal := _check_xls_extents(_read_xls_stream(data)):
            raise ReconError(f"{name}: a sheet {refusal}")
        return CheckedWorkbook(data, {})
    try:
        parts = _unpack(data, name)
        sheets = _find_sheets(parts)
        for part in filter(_BINARY_SHEET.fullmatch, parts):
            if refusal := _check_binary_extent(parts[part]):
                raise ReconError(f"{name}: a sheet {refusal}")
    except _DAMAGE as error:
        raise ReconError(f"{name} is cut short or damaged ({first_line(error)}). Fetch it again.") from None
    if "content.xml" in parts and (refusal := _check_extent(_list_ods_tags(parts["content.xml"]))):
        raise ReconError(f"{name}: a sheet {refusal}")

    is_uncalculated = bool(re.search(rb"""fullCalcOnLoad=["'](?:1|true)""", parts.get("xl/workbook.xml", b"")))
    refusals, mended = {}, {}
    for sheet, part in sheets.items():
        if re.search(_FAR_CELL, parts[part]) and (refusal := _check_extent(_list_xlsx_tags(parts[part]))):
            refusals[sheet] = f"{name}: sheet {sheet!r} {refusal}"
        elif (xml := _mend_cells(parts[part], is_uncalculated)) != parts[part]:
            mended[part] = xml
    strings = parts.get(_STRINGS, b"")  # The library sets memory aside for as many as this part claims to hold.
    if (claim := re.search(rb"""uniqueCount\s*=\s*["']([0-9]+).""", strings)) and float(claim[1]) > len(strings):
        mended[_STRINGS] = strings.replace(claim[0], b"", 1)
    return CheckedWorkbook(_pack(parts | mended) if mended else data, refusals)


def _unpack(data: bytes, name: str) -> dict[str, bytes]:
    """Return the parts by their names in lower case. `zipfile` refuses a part that is longer than it claims."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if excess := describe_expansion(archive, len(data), _MIN_LIMITED_BYTES, MAX_UNPACKED_BYTES):
            raise ReconError(f"{name} {excess}. Export it as CSV.")
        return {part.filename.lower(): archive.open(part).read(part.file_size + 1) for part in archive.infolist()}


def _pack(parts: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return packed.getvalue()


def _find_sheets(parts: dict[str, bytes]) -> dict[str, str]:
    """Map the name of each sheet of an `.xlsx` to the name of its part."""
    book, links = parts.get("xl/workbook.xml"), parts.get("xl/_rels/workbook.xml.rels")
    if book is None or links is None:
        return {}
    targets = {link.get("Id"): link.get("Target", "") for link in ElementTree.fromstring(links.strip())}
    sheets = {}
    for sheet in ElementTree.fromstring(book.strip()).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        part = posixpath.join("xl", targets.get(link, "").lower().removeprefix("/").removeprefix("xl/"))
        if part in parts:
            sheets[sheet.get("name", "")] = part
    return sheets


def _check_extent(tags: pl.LazyFrame) -> str | None:
    """Say what is wrong with a sheet whose values are too few for the rectangle that they span.

    Each tag either states its `row` and `column`, or moves on from the tag before by `down` and `across`.
    """

    def follow(stated: str, step: str) -> pl.Expr:
        moved = pl.col(step).cast(pl.Float64).cum_sum()
        return (moved + (pl.col(stated) - moved).forward_fill().fill_null(0)).alias(stated)

    cells = tags.select(follow("row", "down"), follow("column", "across"), "has_value").filter("has_value")
    rows, columns, values = cells.select(pl.max("row", "column").fill_null(0), pl.len()).collect().row(0)
    return _describe_excess(rows, columns, values)


def _check_binary_extent(sheet: bytes) -> str | None:
    """Do the same for a sheet of an `.xlsb`. Its cells are gone through unless it declares an extent that is small."""
    row = rows = columns = values = 0
    for kind, body in _list_records(sheet):
        if kind == _EXTENT_RECORD and len(body) == 16:
            _, last_row, _, last_column = struct.unpack("<4I", body)
            if 1 < (last_row + 1) * (last_column + 1) <= _MIN_LIMITED_CELLS:
                return None
        elif kind == _ROW_RECORD:
            row = int.from_bytes(body[:4], "little") + 1
        elif kind in _VALUE_RECORDS:
            rows, columns, values = max(rows, row), max(columns, int.from_bytes(body[:4], "little") + 1), values + 1
    return _describe_excess(rows, columns, values)


def _list_records(sheet: bytes) -> Iterator[tuple[int, bytes]]:
    """A record has a kind and a length, and then its body. Both numbers have seven bits in each byte, lowest first."""
    at = 0
    while at < len(sheet):
        numbers = [0, 0]
        for index in (0, 1):
            for shift in range(0, 28, 7):
                numbers[index] |= (sheet[at] & 0x7F) << shift
                at += 1
                if sheet[at - 1] < 0x80:
                    break
        kind, length = numbers
        yield kind, sheet[at : at + length]
        at += length


def _read_xls_stream(data: bytes) -> bytes:
    """An `.xls` is a compound file, with all its sheets in one stream. Damage is left for the library to report."""
    olefile = require("olefile", "excel", "Reading a workbook")
    with (
        contextlib.suppress(OSError, ValueError, LookupError, struct.error),
        olefile.OleFileIO(io.BytesIO(data)) as file,
    ):
        return bytes(file.openstream("Workbook" if file.exists("Workbook") else "Book").read())
    return b""


def _check_xls_extents(stream: bytes) -> str | None:
    """Do the same for each sheet of an `.xls`. A record of cells starts with its row and its first column."""
    at = rows = columns = values = 0
    while at + 4 <= len(stream):
        kind, length = struct.unpack_from("<HH", stream, at)
        if kind in _XLS_VALUE_RECORDS and at + 8 <= len(stream):
            row, column = struct.unpack_from("<HH", stream, at + 4)
            count = length // 6 - 1 if kind == _XLS_NUMBERS_RECORD else 1
            rows, columns, values = max(rows, row + 1), max(columns, column + count), values + count
        elif kind == _XLS_PASSWORD_RECORD:  # All that follows is encrypted.
            return None
        elif kind == _XLS_END_RECORD:
            if refusal := _describe_excess(rows, columns, values):
                return refusal
            rows = columns = values = 0
        at += 4 + length
    return _describe_excess(rows, columns, values)


def _describe_excess(rows: float, columns: float, values: int) -> str | None:
    if rows * columns <= max(_MIN_LIMITED_CELLS, MAX_CELLS_PER_VALUE * values):
        return None
    return (
        f"spans {rows:,.0f} rows and {columns:,.0f} columns, but has only {values:,} values. "
        "Delete the stray cells outside its table, or name another sheet with sheet."
    )


def _list_tags(xml: bytes, pattern: str) -> pl.LazyFrame:
    text = pl.LazyFrame({"tag": [xml.decode(errors="replace")]})
    return text.select(pl.col("tag").str.extract_all(pattern)).explode("tag").drop_nulls()


def _list_xlsx_tags(xml: bytes) -> pl.LazyFrame:
    """Rows and cells usually state their places, as in `<row r="7">` and `<c r="AB7">`."""
    tag = pl.col("tag")
    is_row = tag.str.contains(rf"^<{_PREFIX}row")
    place = tag.str.extract(r"""\sr\s*=\s*["']([A-Za-z0-9]+)""")
    letters = pl.col("place").str.strip_chars_end("0123456789").str.to_uppercase()
    digits = [(letters.str.slice(-n, 1).str.to_integer(base=36, strict=False) - 9) for n in (1, 2, 3)]
    column = pl.sum_horizontal(
        pl.when(letters.str.len_bytes() > n).then(digit * 26**n) for n, digit in enumerate(digits)
    ) * 26.0 ** (letters.str.len_bytes().cast(pl.Int64) - 3).clip(0)
    tags = _list_tags(xml, rf"<{_PREFIX}(?:row|c)(?:\s[^>]*|/)?>(?:</)?").with_columns(place=place, down=is_row)
    return tags.with_columns(
        row=pl.col("place").str.replace("^[A-Za-z]+", "").cast(pl.Float64, strict=False),
        column=pl.when("down").then(0).when(letters != "").then(column),
        across=~pl.col("down"),
        has_value=~(pl.col("down") | tag.str.ends_with("/>") | tag.str.ends_with("</")),
    )


def _list_ods_tags(xml: bytes) -> pl.LazyFrame:
    """Rows and cells state no places, but one tag may stand for any number of equal ones."""
    tag = pl.col("tag")
    is_row, is_cell = tag.str.starts_with("<table:table-row"), tag.str.contains("^<[^ ]*-cell")
    repeats = tag.str.extract(r"""-repeated\s*=\s*["']([0-9]+)""").cast(pl.Float64).fill_null(1)
    return _list_tags(xml, r"<table:(?:covered-)?table(?:-row|-cell)?(?:\s[^>]*|/)?>").select(
        row=pl.when(~is_row & ~is_cell).then(0),
        column=pl.when(is_row).then(0),
        down=repeats * is_row,
        across=repeats * is_cell,
        has_value=is_cell & tag.str.contains("office:|table:formula"),
    )


def _mend_cells(xml: bytes, is_uncalculated: bool) -> bytes:
    """Make every error value `#N/A`, and give a value to each formula that has none.

    | Formula          | Stored value                                    | Is read as     |
    | ---------------- | ----------------------------------------------- | -------------- |
    | `=IF(A1, "", 2)` | Empty text                                      | Blank          |
    | `=400*2`         | None                                            | `UNCALCULATED` |
    | `=400*2`         | 0, in a workbook that asks to be calculated     | `UNCALCULATED` |
    | `=12.5`, `="07"` | Either of those                                 | 12.5, `07`     |
    """

    def mend(cell: re.Match[bytes]) -> bytes:
        is_empty_text = cell["value"] and not cell["zero"] and re.search(rb"""\st=["']str""", cell["attributes"])
        if is_empty_text or (cell["zero"] and not is_uncalculated):
            return cell[0]
        constant = re.fullmatch(_CONSTANT, (cell["formula"] or b"").strip())
        attributes = re.sub(rb"""\st=["']\w*["']""", b"", cell["attributes"])
        if constant and constant["number"]:
            return b"<c%b><v>%b</v></c>" % (attributes, constant["number"])
        text = constant["text"] if constant else UNCALCULATED.encode()
        return b'<c%b t="str"><v>%b</v></c>' % (attributes, text)

    if b't="e"' in xml or b"t='e'" in xml:
        xml = re.sub(_ERROR_VALUE, rb"\1#N/A", xml)
    has_formulas = b"<f" in xml or b":f>" in xml or b":f " in xml
    return re.sub(_FORMULA_CELL, mend, xml) if has_formulas else xml
