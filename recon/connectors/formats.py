"""Which format a file has: a local one by its content, a URL by its ending.

The modules for text and workbooks are loaded on first use, so that a run on typed files does not wait for them.
"""

import polars as pl
import pyarrow as pa

from recon.connectors.base import FileGroup, polars_options
from recon.connectors.headers import HeaderFinder
from recon.connectors.parquet import ArrowStream, Columnar
from recon.errors import ReconError, first_line
from recon.feeds.feed import Feed
from recon.paths import Location, is_url, redact_url

_JSON_LINES = (".jsonl", ".ndjson")
_TEXT = (".csv", ".tsv", ".txt", ".psv", *_JSON_LINES)
_IPC = (".arrow", ".ipc", ".feather")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def parts_of(path: str, feed: Feed, temp_dir: Location | None) -> list[FileGroup]:
    """One part, unless the path is a glob of text files in an object store."""
    name = redact_url(path).lower().removesuffix(".gz")
    if is_url(path):
        if name.endswith(_WORKBOOKS):
            raise ReconError(f"{redact_url(path)}: workbooks are read from disk only. Download it first.")
        if not name.endswith(_TEXT):
            return [Columnar(path, feed, is_parquet=not name.endswith(_IPC))]
        return [_text(url, feed, temp_dir) for url in _urls(path, feed)]
    with open(path, "rb", buffering=0) as file:
        start = file.read(8)
    if start.startswith((b"PAR1", b"ARROW1")) or name.endswith(".parquet"):
        return [Columnar(path, feed, is_parquet=not start.startswith(b"ARROW1"))]
    if start.startswith(b"\xff\xff\xff\xff") or name.endswith(_IPC):
        try:
            return [ArrowStream(path)]
        except pa.ArrowException as error:
            raise pl.exceptions.ComputeError(first_line(error)) from None
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from recon.connectors.excel import Sheet

        return [Sheet(path, feed, HeaderFinder(feed))]
    return [_text(path, feed, temp_dir)]


def _text(path: str, feed: Feed, temp_dir: Location | None) -> FileGroup:
    from recon.connectors.csv import Delimited, head_of
    from recon.connectors.json_lines import JsonLines
    from recon.connectors.text import TextFile

    file = TextFile(path, feed, temp_dir)
    data, is_whole = file.head()
    if (start := data[:64].lstrip()).startswith((b"%PDF", b"<?xml", b"<!DOCTYPE", b"<html", b"[{", b"[\n", b"[\r")):
        kind = "PDF" if start[:1] == b"%" else "XML or HTML" if start[:1] == b"<" else "a JSON array"
        raise ReconError(f"{file.name} is {kind}. Export it as CSV, Excel, JSON Lines or Parquet.")
    is_named_json = file.name.lower().removesuffix(".gz").endswith(_JSON_LINES)
    if start.startswith((b'{"', b'{ "')) or (is_named_json and data.strip()):
        return JsonLines(file, data, feed)
    return Delimited(file, head_of(data, file.name, feed, HeaderFinder(feed)), len(data) if is_whole else None, feed)


def _urls(url: str, feed: Feed) -> list[str]:
    if not any(wildcard in redact_url(url) for wildcard in "*["):
        return [url]
    lines = pl.scan_lines(url, storage_options=polars_options(feed), include_file_paths="path")
    if not (urls := lines.select("path").unique().collect()["path"].sort().to_list()):
        raise ReconError(f"No file matches {redact_url(url)}. Check the path, or wait for the delivery.")
    return urls
