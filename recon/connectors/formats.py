"""The file formats: how each is known, opened and sized. A new format is one more entry in `FORMATS`."""

import contextlib
import dataclasses
import itertools
import math
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from recon.connectors.archive import is_archive, list_members, measure_unpacked
from recon.connectors.base import FileGroup, ReadOptions, Size
from recon.connectors.copies import CopiedFiles, naming_copy
from recon.connectors.csv import CsvFiles
from recon.connectors.csv_layout import find_head
from recon.connectors.excel import Workbook
from recon.connectors.html_table import SEPARATOR, HtmlTables, is_html
from recon.connectors.json_lines import JsonLinesFile
from recon.connectors.parquet import ArrowStreamFile, TypedFiles
from recon.connectors.statements.files import StatementFiles, find_statement_format
from recon.connectors.text import GZIP, TextFile
from recon.errors import ReconError
from recon.paths import is_url, redact_url

_JSON_LINES = (".jsonl", ".ndjson")
_STATEMENTS = (".xml", ".sta", ".mt940", ".mt942", ".940", ".942", ".bai", ".bai2", ".ofx", ".qfx", ".qbo")
_ROW_MARKS = (b"\n", b"\r", b"Ntry>", b"<STMTTRN>", b"<tr", b"<TR", b"/16,")  # Markup and BAI2 may have no lines.
_SAMPLE_BYTES = 1 << 18
_CELL_BYTES = 16  # Polars adds this much to each value of text.
_PACKED_ROW_BYTES = 20  # A guess, on the low side, for formats whose rows cannot be counted without reading them.


@dataclass(frozen=True)
class FileFormat:
    """A local file's format is known by its first bytes, and a URL's by its ending."""

    first_bytes: tuple[bytes, ...]
    endings: tuple[str, ...]
    open: Callable[[str, ReadOptions], list[FileGroup]]  # Gives one group, except for a glob of URLs.
    estimate: Callable[[str, int], Size]  # From a local path and the number of its columns.


def find_format(path: str) -> FileFormat:
    name = redact_url(path).lower().removesuffix(".gz")
    if is_url(path):
        return next((format for format in FORMATS if name.endswith(format.endings)), PARQUET)
    with open(path, "rb", buffering=0) as file:
        start = file.read(8)
    if start.startswith(b"PK") and is_archive(path):
        return ARCHIVE
    # A typed file that is cut short should be called damaged, and not be tried as text.
    by_name = next((format for format in (PARQUET, ARROW_FILE) if name.endswith(format.endings)), TEXT)
    return next((format for format in FORMATS if start.startswith(format.first_bytes)), by_name)


def open_file(path: str, options: ReadOptions) -> list[FileGroup]:
    return find_format(path).open(path, options)


def _open_workbook(path: str, options: ReadOptions) -> list[FileGroup]:
    if is_url(path):
        raise ReconError(f"{redact_url(path)}: workbooks are read from disk only. Download it first.")
    return [Workbook(path, options)]


def _open_archive(path: str, options: ReadOptions) -> list[FileGroup]:
    """Return a group for each stretch of members that are alike."""
    if is_url(path):
        raise ReconError(f"{redact_url(path)}: archives are read from disk only. Download it first.")
    members, opened = list_members(path, options.temp_dir), []
    for index, (name, copy) in enumerate(members):
        with naming_copy(name, copy):
            opened.append((members.indexes[index], open_file(copy, options)[0]))
    groups: list[FileGroup] = []
    for _, stretch in itertools.groupby(opened, lambda member: (type(member[1]), member[1].schema)):
        indexes, (like, *_) = zip(*stretch, strict=True)
        alike = dataclasses.replace(members, indexes=indexes)
        if isinstance(like, StatementFiles):
            groups.append(StatementFiles(path, alike, options))
        else:
            groups.append(CopiedFiles(path, alike, like, open_file, options))
    groups[0].unread += members.unread
    return groups


def _open_text(path: str, options: ReadOptions) -> list[FileGroup]:
    return [_open_one_text(each, options) for each in (_expand_url(path, options) if is_url(path) else [path])]


def _open_one_text(path: str, options: ReadOptions) -> FileGroup:
    file = TextFile(path, options)
    data, is_whole = file.read_head()
    start = data if is_whole or is_url(path) else file.read_head(whole_lines=False)[0]  # Markup may be one long line.
    if find_statement_format(start):
        return StatementFiles(path, [(file.name, path)], options)
    if is_html(start):
        return _open_html(path, options)
    start = start[:64].lstrip()
    if start.startswith((b"%PDF", b"<?xml", b"<!DOCTYPE", b"<Document", b"[{", b"[\n", b"[\r")):
        kind = "PDF" if start[:1] == b"%" else "XML, but no bank statement" if start[:1] == b"<" else "a JSON array"
        formats = "CSV, Excel, JSON Lines, Parquet, camt, MT940, BAI2 or OFX"
        raise ReconError(f"{file.name} is {kind}. Export it as {formats}.")
    is_named_json = file.name.lower().removesuffix(".gz").endswith(_JSON_LINES)
    if start.startswith((b'{"', b'{ "')) or (is_named_json and data.strip()):
        return JsonLinesFile(file, data, is_whole, options)
    return _open_csv(file, data, is_whole, options)


def _open_csv(file: TextFile, head: bytes, is_whole: bool, options: ReadOptions) -> FileGroup:
    return CsvFiles(file, find_head(head, file.name, options), len(head) if is_whole else None, options)


def _open_html(path: str, options: ReadOptions) -> FileGroup:
    tables, as_csv = HtmlTables(path, options), dataclasses.replace(options, separator=SEPARATOR, encoding="utf-8")
    for name, copy in tables:
        with naming_copy(name, copy):
            (like,) = _open_table(copy, as_csv)
    return CopiedFiles(path, tables, like, _open_table, as_csv)


def _open_table(path: str, options: ReadOptions) -> list[FileGroup]:
    file = TextFile(path, options)
    return [_open_csv(file, *file.read_head(), options)]


def _expand_url(url: str, options: ReadOptions) -> list[str]:
    if not any(wildcard in redact_url(url) for wildcard in "*["):
        return [url]
    lines = pl.scan_lines(url, storage_options=options.storage_options, include_file_paths="path")
    urls = lines.select("path").unique().collect()["path"].sort().to_list()
    if not urls:
        raise ReconError(f"No file matches {redact_url(url)}. Check the path, or wait for the delivery.")
    return urls


def _estimate_packed(path: str, columns: int) -> Size:
    length = os.path.getsize(path)
    rows = length // _PACKED_ROW_BYTES
    return Size(rows, length + rows * columns * _CELL_BYTES)


def _estimate_archive(path: str, columns: int) -> Size:
    """Take the rows to be as long as those of the first member."""
    sizes = ((find_format(copy).estimate(copy, columns), os.path.getsize(copy)) for _, copy in list_members(path, None))
    with contextlib.closing(sizes):
        size, length = next(sizes)
    return Size(*(part * measure_unpacked(path) // max(length, 1) for part in size))


def _estimate_text(path: str, columns: int) -> Size:
    """Count the lines at the start of the file, and take the rest to be alike."""
    length = os.path.getsize(path)
    with open(path, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if sample.startswith(GZIP):
        unpacker = zlib.decompressobj(wbits=31)
        packed, sample = len(sample), unpacker.decompress(sample, _SAMPLE_BYTES)
        length = length * len(sample) // max(packed - len(unpacker.unconsumed_tail) - len(unpacker.unused_data), 1)
    rows = math.ceil(max(*map(sample.count, _ROW_MARKS), 1) * length / max(len(sample), 1))
    return Size(rows, length + rows * columns * _CELL_BYTES)


PARQUET = FileFormat(
    (b"PAR1",),
    (".parquet",),
    lambda path, options: [TypedFiles(path, options, is_parquet=True)],
    lambda path, _: Size.of_scan(pl.scan_parquet(path, glob=False)),
)
ARROW_FILE = FileFormat(
    (b"ARROW1",),
    (".arrow", ".ipc", ".feather"),
    lambda path, options: [TypedFiles(path, options, is_parquet=False)],
    lambda path, _: Size.of_scan(pl.scan_ipc(path, glob=False)),
)
ARROW_STREAM = FileFormat((b"\xff\xff\xff\xff",), (), lambda path, _: [ArrowStreamFile(path)], _estimate_packed)
WORKBOOK = FileFormat(
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _open_workbook, _estimate_packed
)
ARCHIVE = FileFormat((), (".zip",), _open_archive, _estimate_archive)
TEXT = FileFormat(
    (), (".csv", ".tsv", ".txt", ".psv", ".html", ".htm", *_JSON_LINES, *_STATEMENTS), _open_text, _estimate_text
)
FORMATS = (PARQUET, ARROW_FILE, ARROW_STREAM, WORKBOOK, ARCHIVE, TEXT)
