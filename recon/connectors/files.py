"""The connector for files, folders, globs and object-store URLs. It gives files that differ one schema."""

import dataclasses
import functools
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from recon import tuning
from recon.connectors.base import Chunk, Connector, FileGroup, ReadOptions, Size
from recon.connectors.formats import find_format, open_file
from recon.connectors.frames import Scan
from recon.connectors.headers import find_header, fold_name
from recon.connectors.parquet import TypedFiles
from recon.errors import LIBRARY_ERRORS, ReconError, suggest_names
from recon.parsing.amounts import number_text, spell_unambiguously, widen_floats
from recon.paths import FileStamp, hide_secrets, is_url, redact_url, stamp_file
from recon.schema import SKIPPED, Dtypes


class Files(Connector):
    """A feed's files, read in order. They are opened when their columns are first asked for."""

    def __init__(self, paths: list[str], options: ReadOptions) -> None:
        self.paths, self._options = paths, options
        self.name = redact_url(self.paths[0]) + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")
        self._failed_part = self.name
        self._groups: list[FileGroup] = []
        self._stamps: dict[str, FileStamp] = {}  # Of the local files, from when they were opened.
        self._schema: dict[str, pl.DataType] = {}
        self._clashes: dict[str, str] = {}  # For each column that no one type can hold, why not.
        self._needed: list[str] = []

    def schema(self) -> pl.Schema:
        """Return the columns of all the files. One that differs in type gets a type that holds both."""
        if not self._groups:
            self._open()
        if not self._schema:
            for group in self._groups:
                for name, column in self._column_names(group).items():
                    ours, theirs = self._schema.setdefault(column, group.schema[name]), group.schema[name]
                    dtype = _widen_dtype(ours, theirs, self._options.timezone)
                    if dtype is None:
                        self._clashes[column] = (
                            f"{theirs} in {redact_url(group.paths[0])}, but {ours} in the files before it"
                        )
                    self._schema[column] = ours if dtype is None else dtype
        return pl.Schema(self._schema)

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        return self.coded_chunks(columns, rows, by_file, {})

    def coded_chunks(
        self, columns: list[str] | None, rows: int | None, by_file: bool, coded: Dtypes
    ) -> Iterator[Chunk]:
        schema = self.schema()
        wanted = {name: schema[name] for name in columns or schema}
        for group in self._groups:
            names = {column: name for name, column in self._column_names(group).items() if column in wanted}
            read, unread = group.chunks, group.unread
            if isinstance(group, TypedFiles) and len(self._groups) == 1:
                read, wanted = functools.partial(group.chunks, coded=coded), wanted | coded
            with self._finding_failed_file(group):
                for chunk in read(None if columns is None else list(names.values()), rows, by_file):
                    if unread:
                        chunk, unread = _list_as_skipped(chunk, unread), []
                    yield chunk.with_rows(self._conform(chunk.rows, names, wanted))

    def estimate(self, columns: list[str] | None) -> Size:
        """Typed files are counted. Among others, the largest of each ending stands for the rest."""
        scan = self._scan()
        if scan is not None:
            return Scan(scan).estimate(columns)
        if len(self._stamps) < len(self.paths):  # Polars does not tell the length of an object.
            return Size.total(Size.of_frame(chunk.rows) for chunk in self.chunks(None, tuning.STREAM_CHUNK_ROWS))
        by_ending: dict[str, dict[str, int]] = defaultdict(dict)
        for path, stamp in self._stamps.items():
            by_ending[os.path.splitext(path)[1]][path] = stamp.size
        sizes = []
        for lengths in by_ending.values():
            largest = max(lengths, key=lengths.__getitem__)
            size = find_format(largest).estimate(largest, len(self._schema))
            sizes.append(Size(*(part * sum(lengths.values()) // max(lengths[largest], 1) for part in size)))
        return Size.total(sizes)

    def split(self, count: int, by_row: bool, by_file: bool) -> Sequence[Connector]:
        scan = self._scan(categoricals_as_text=True)
        if by_row and scan is not None:
            return Scan(scan, self.name).split(count, by_row, by_file)
        if not by_file or self.may_overlap:
            return [self]
        step = math.ceil(len(self.paths) / count)
        parts = [self.only(self.paths[start : start + step]) for start in range(0, len(self.paths), step)]
        # Files that differ get their common columns and types only together.
        return parts if all(part.schema() == self.schema() for part in parts) else [self]

    def files(self) -> list[str]:
        return self.paths

    def bytes_on_disk(self) -> int | None:
        return sum(stamp.size for stamp in self._stamps.values()) if len(self._stamps) == len(self.paths) else None

    def only(self, paths: list[str]) -> "Files":
        return Files(paths, self._options)

    @property
    def may_overlap(self) -> bool:
        """Whether files may repeat each other's rows, and so must be read together."""
        return any(group.may_overlap for group in self._groups)

    def by_group(self) -> list["Files"]:
        """Return each stretch of files that are alike as a connector of its own, with its own columns and types."""
        self._open()
        parts = []
        for group in self._groups:
            parts.append(self.only(group.paths))
            parts[-1]._adopt([group], {path: self._stamps[path] for path in group.paths if path in self._stamps})
        return parts

    def check_columns(self, columns: Iterable[str], side: str) -> None:
        self._needed = list(columns)
        for group in self._groups:
            having = set(self._column_names(group).values())
            for column in self._needed:
                if column not in having:
                    where = f"The {side} ({group.name})"
                    raise ReconError(
                        f"{where} has no column {column!r}, unlike other files. {suggest_names(column, having)}"
                    )
                if column in self._clashes:
                    advice = "Give them one type; for timestamps, setting timezone is enough."
                    raise ReconError(f"The {side}'s column {column!r} holds {self._clashes[column]}. {advice}")

    @contextmanager
    def watch(self) -> Iterator[None]:
        """A file may be opened several times in a run, and all of those must find the same file."""
        if self._find_changed():  # It was delivered again after its columns were checked.
            self._open()
            if not all(map(self._fits_schema, self._groups)):
                raise ReconError(f"The columns of {self.name} changed after they were checked. Run again.")
        remote_rows = self._count_remote_rows()
        yield
        changed = self._find_changed() or (self.name if self._count_remote_rows() != remote_rows else None)
        if changed:
            raise ReconError(f"{changed} changed while it was being read. Run again once it is complete.")

    def failed_part(self) -> str:
        return self._failed_part

    def hide_secrets(self, text: str) -> str:
        for url in filter(is_url, self.paths):
            text = hide_secrets(text, url, self._options.storage_options)
        return text

    def _fits_schema(self, group: FileGroup) -> bool:
        """Say whether a group has the columns that are needed, in types that the schema holds without loss."""
        dtypes = {column: group.schema[name] for name, column in self._column_names(group).items()}
        return all(column in dtypes for column in self._needed) and all(
            _widen_dtype(dtype, dtypes[column], self._options.timezone) == dtype
            for column, dtype in self._schema.items()
            if column in dtypes and column not in self._clashes
        )

    def _find_changed(self) -> str | None:
        return next((path for path, stamp in self._stamps.items() if stamp_file(path) != stamp), None)

    def _count_remote_rows(self) -> int | None:
        """Count the rows of remote files, which have no stamps.

        An object that arrives under a glob during the run would shift the slices of a scan, and the count shows it.
        """
        scan = None if self._stamps else self._scan()
        return None if scan is None else scan.select(pl.len()).collect().item()

    def _scan(self, categoricals_as_text: bool = False) -> pl.LazyFrame | None:
        self.schema()
        return self._groups[0].scan(categoricals_as_text) if len(self._groups) == 1 else None

    def _open(self) -> None:
        stamps = {path: stamp_file(path) for path in self.paths if not is_url(path)}
        groups: list[FileGroup] = []
        for path in self.paths:
            self._failed_part = redact_url(path)
            for group in open_file(path, self._options):
                hosts = reversed(groups) if group.may_overlap else groups[-1:]
                if host := next((host for host in hosts if host.absorbs(group)), None):
                    host.unread += group.unread
                else:
                    groups.append(group)
        self._adopt(groups, stamps)

    def _adopt(self, groups: list[FileGroup], stamps: dict[str, FileStamp]) -> None:
        self._groups, self._stamps, self._failed_part = groups, stamps, self.name
        self.has_headers = any(group.has_headers for group in groups)

    @contextmanager
    def _finding_failed_file(self, group: FileGroup) -> Iterator[None]:
        """If a group of files cannot be read, read them one by one, so that the error names the right one."""
        self._failed_part = redact_url(group.paths[0])
        try:
            yield
        except LIBRARY_ERRORS:
            if len(group.paths) > 1:
                for path in group.paths:
                    self._failed_part = redact_url(path)
                    for alone in open_file(path, self._options):
                        list(alone.chunks(None, None, by_file=False))
            raise
        self._failed_part = self.name

    def _column_names(self, group: FileGroup) -> dict[str, str]:
        """Map each of a group's columns to its name in the whole, which is the first file's spelling."""
        if not self.has_headers:
            return {name: name for name in group.schema}
        known = {fold_name(column): column for column in self._schema if column not in group.schema}
        return {name: name if name in self._schema else known.pop(fold_name(name), name) for name in group.schema}

    def _conform(self, rows: pl.DataFrame, names: dict[str, str], schema: dict[str, pl.DataType]) -> pl.DataFrame:
        """Give one group's rows the names and types of the whole. Columns that it lacks are null."""
        if list(rows.schema.items()) == list(schema.items()):
            return rows
        amounts = {find_header(name, schema) for name in self._options.amount_columns}
        columns = {}
        for column, dtype in schema.items():
            values = rows[names[column]] if column in names else None
            if values is None or (column in self._clashes and values.dtype != dtype):
                values = pl.Series(dtype=dtype).clear(rows.height)
            columns[column] = (
                values if values.dtype == dtype else _widen(values, dtype, column in amounts, self._options)
            )
        return pl.DataFrame(columns)


def _list_as_skipped(chunk: Chunk, files: Sequence[tuple[str, str]]) -> Chunk:
    listed = pl.DataFrame([(file, 1, f"Not read: {why}.") for file, why in files], SKIPPED, orient="row")
    return dataclasses.replace(chunk, skipped=pl.concat([listed, chunk.skipped]))


def _widen_dtype(one: pl.DataType, other: pl.DataType, timezone: str | None) -> pl.DataType | None:
    """Return a type that holds the values of both unchanged, or None if there is none."""
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    both = (one, other)
    if any(dtype.is_nested() or dtype in (pl.Binary, pl.Object) for dtype in both):
        return None
    if all(dtype.is_integer() for dtype in both):
        return pl.Decimal(38, 0) if {pl.UInt64(), pl.Int128()} & {one, other} else pl.Int64()
    if all(dtype.is_integer() or dtype.is_decimal() for dtype in both):
        return pl.Decimal(38, max(getattr(dtype, "scale", 0) for dtype in both))
    if all(dtype.is_float() for dtype in both):
        return pl.Float64()
    zones = {getattr(dtype, "time_zone", None) for dtype in both}
    if len(zones) > 1 and timezone is None:
        return None  # Each would count on its day in its own zone.
    if all(dtype in (pl.Date, pl.Datetime) for dtype in both):
        return pl.Datetime("us", None if None in zones else zones.pop() if len(zones) == 1 else timezone)
    return pl.String()


def _widen(values: pl.Series, dtype: pl.DataType, is_amount: bool, options: ReadOptions) -> pl.Series:
    """Cast values to their column's common type, so that they will still be read as what they are."""
    given = values.dtype
    if isinstance(given, pl.Datetime) and given.time_zone and given.time_zone != getattr(dtype, "time_zone", None):
        values = values.dt.convert_time_zone(options.timezone or given.time_zone)
        values = values if getattr(dtype, "time_zone", None) else values.dt.replace_time_zone(None)
    if dtype == pl.String and given.is_numeric():
        return spell_unambiguously(number_text(values), options.decimal_mark) if is_amount else number_text(values)
    if dtype == pl.String and given.is_temporal() and options.date_format is not None:
        return values.cast(pl.Datetime).dt.to_string(options.date_format)  # The other files' dates are written so.
    return widen_floats(values) if given.is_float() else values.cast(dtype)
