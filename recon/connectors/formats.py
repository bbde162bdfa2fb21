"""The file formats: how each is known, opened and sized. A new format is one more entry in `FORMATS`."""

import math
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from recon.connectors.base import FileGroup, ReadOptions, Size
from recon.connectors.csv import CsvFiles
from recon.connectors.csv_layout import find_head
from recon.connectors.excel import Workbook
from recon.connectors.json_lines import JsonLinesFile
from recon.connectors.parquet import ArrowStreamFile, TypedFiles
from recon.connectors.text import TextFile
from recon.errors import ReconError
from recon.paths import is_url, redact_url

_JSON_LINES = (".jsonl", ".ndjson")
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
    # A typed file that is cut short should be called damaged, and not be tried as text.
    by_name = next((format for format in (PARQUET, ARROW_FILE) if name.endswith(format.endings)), TEXT)
    return next((format for format in FORMATS if start.startswith(format.first_bytes)), by_name)


def open_file(path: str, options: ReadOptions) -> list[FileGroup]:
    return find_format(path).open(path, options)


def _open_workbook(path: str, options: ReadOptions) -> list[FileGroup]:
    if is_url(path):
        raise ReconError(f"{redact_url(path)}: workbooks are read from disk only. Download it first.")
    return [Workbook(path, options)]


def _open_text(path: str, options: ReadOptions) -> list[FileGroup]:
    return [_open_one_text(each, options) for each in (_expand_url(path, options) if is_url(path) else [path])]


def _open_one_text(path: str, options: ReadOptions) -> FileGroup:
    file = TextFile(path, options)
    data, is_whole = file.read_head()
    start = data[:64].lstrip()
    if start.startswith((b"%PDF", b"<?xml", b"<!DOCTYPE", b"<html", b"[{", b"[\n", b"[\r")):
        kind = "PDF" if start[:1] == b"%" else "XML or HTML" if start[:1] == b"<" else "a JSON array"
        raise ReconError(f"{file.name} is {kind}. Export it as CSV, Excel, JSON Lines or Parquet.")
    is_named_json = file.name.lower().removesuffix(".gz").endswith(_JSON_LINES)
    if start.startswith((b'{"', b'{ "')) or (is_named_json and data.strip()):
        return JsonLinesFile(file, data, options)
    return CsvFiles(file, find_head(data, file.name, options), len(data) if is_whole else None, options)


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


def _estimate_text(path: str, columns: int) -> Size:
    """Count the lines at the start of the file, and take the rest to be alike."""
    length = os.path.getsize(path)
    with open(path, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if sample.startswith(b"\x1f\x8b"):
        unpacker = zlib.decompressobj(wbits=31)
        packed, sample = len(sample), unpacker.decompress(sample, _SAMPLE_BYTES)
        length = length * len(sample) // max(packed - len(unpacker.unconsumed_tail) - len(unpacker.unused_data), 1)
    rows = math.ceil(max(sample.count(b"\n"), sample.count(b"\r"), 1) * length / max(len(sample), 1))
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
TEXT = FileFormat((), (".csv", ".tsv", ".txt", ".psv", *_JSON_LINES), _open_text, _estimate_text)
FORMATS = (PARQUET, ARROW_FILE, ARROW_STREAM, WORKBOOK, TEXT)
